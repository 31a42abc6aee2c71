#include "backend/cpu/index/lines.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/staging.h"

#include <math.h>

#define ADD(a, b) ((a) + (b))
#define MUL(a, b) ((a) * (b))
#define MAX(a, b) ((a) > (b) || (a) != (a) ? (a) : (b))
#define MIN(a, b) ((a) < (b) || (a) != (a) ? (a) : (b))

#define DEFINE_SCAN(name, type, total, fold, identity)                                                       \
    static void name(const void *context, const bxi_bundle *bundle) {                                        \
        (void)context;                                                                                       \
        const bxi_tile target = bundle->tiles[0], source = bundle->tiles[1];                                 \
        const int64_t lines = bundle->lines, length = bundle->end;                                           \
        __typeof__(type) *out = target.data;                                                                 \
        const type *in = source.data;                                                                        \
        if (lines == 1) {                                                                                    \
            total sum = identity;                                                                            \
            for (int64_t j = 0; j < length; j++)                                                             \
                out[j * target.row] = (type)(sum = fold(sum, in[j * source.row]));                           \
            return;                                                                                          \
        }                                                                                                    \
        total sums[BXI_MOST_BUNDLE_LINES];                                                                   \
        for (int64_t x = 0; x < lines; x++) sums[x] = identity;                                              \
        for (int64_t j = 0; j < length; j++)                                                                 \
            for (int64_t x = 0; x < lines; x++)                                                              \
                out[j * target.row + x * target.column] =                                                    \
                    (type)(sums[x] = fold(sums[x], in[j * source.row + x * source.column]));                 \
    }

/* Floats accumulate in f64, so that a long line does not drift. */
#define DEFINE_SCANS(name, fold, integer, of_floats, of_integers)                                            \
    DEFINE_SCAN(name##_f64, double, double, fold, of_floats)                                                 \
    DEFINE_SCAN(name##_f32, float, double, fold, of_floats)                                                  \
    DEFINE_SCAN(name##_i64, integer, integer, fold, of_integers)
#define BY_DTYPE(name) [BX_F64] = name##_f64, [BX_F32] = name##_f32, [BX_I64] = name##_i64

DEFINE_SCANS(add, ADD, uint64_t, 0, 0)
DEFINE_SCANS(mul, MUL, uint64_t, 1, 1)
DEFINE_SCANS(max, MAX, int64_t, -HUGE_VAL, INT64_MIN)
DEFINE_SCANS(min, MIN, int64_t, HUGE_VAL, INT64_MAX)
DEFINE_SCAN(add_i32, uint32_t, uint32_t, ADD, 0)

static bx_status scan(const bxi_launch *launch) {
    static void (*const scans[][BXI_DTYPE_COUNT])(const void *, const bxi_bundle *) = {
        [BXI_COMBINE_ADD] = {BY_DTYPE(add), [BX_I32] = add_i32},
        [BXI_COMBINE_MUL] = {BY_DTYPE(mul)},
        [BXI_COMBINE_MAX] = {BY_DTYPE(max)},
        [BXI_COMBINE_MIN] = {BY_DTYPE(min)},
    };
    const bxi_axis_attrs *attrs = launch->attrs;
    int64_t count = bxi_array_numel(launch->out);
    bxi_walk_lines(&(bxi_line_walk){
        .arrays = {launch->out, launch->in},
        .axis = attrs->axis,
        .threads = bxi_threads_for(count / launch->out->shape.dims[attrs->axis], 8 * (double)count),
        .visit = scans[attrs->combine ? attrs->combine : BXI_COMBINE_ADD][launch->out->dtype]});
    return BX_OK;
}

bx_status bxi_cpu_cumsum(const bxi_launch *launch) {
    return bxi_run_staged(launch, (bxi_form){.widens = true, .takes = bxi_any_strides}, scan);
}

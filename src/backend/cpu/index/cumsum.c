#include "backend/cpu/index/lines.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/staging.h"

/* Floats are summed in f64, so that a long line does not drift. */
#define DEFINE_SCAN(name, type, total)                                                                       \
    static void name(const void *context, const bxi_bundle *bundle) {                                        \
        (void)context;                                                                                       \
        const bxi_tile target = bundle->tiles[0], source = bundle->tiles[1];                                 \
        const int64_t lines = bundle->lines, length = bundle->end;                                           \
        __typeof__(type) *out = target.data;                                                                 \
        const type *in = source.data;                                                                        \
        if (lines == 1) {                                                                                    \
            total sum = 0;                                                                                   \
            for (int64_t j = 0; j < length; j++) out[j * target.row] = (type)(sum += in[j * source.row]);    \
            return;                                                                                          \
        }                                                                                                    \
        total sums[BXI_MOST_BUNDLE_LINES] = {0};                                                             \
        for (int64_t j = 0; j < length; j++)                                                                 \
            for (int64_t x = 0; x < lines; x++)                                                              \
                out[j * target.row + x * target.column] =                                                    \
                    (type)(sums[x] += in[j * source.row + x * source.column]);                               \
    }

DEFINE_SCAN(scan_f64, double, double)
DEFINE_SCAN(scan_f32, float, double)
DEFINE_SCAN(scan_i64, uint64_t, uint64_t)
DEFINE_SCAN(scan_i32, uint32_t, uint32_t)

static bx_status scan(const bxi_launch *launch) {
    static void (*const scans[BXI_DTYPE_COUNT])(const void *, const bxi_bundle *) = {
        [BX_F64] = scan_f64, [BX_F32] = scan_f32, [BX_I64] = scan_i64, [BX_I32] = scan_i32};
    const bxi_axis_attrs *attrs = launch->attrs;
    int64_t count = bxi_array_numel(launch->out);
    bxi_walk_lines(&(bxi_line_walk){
        .arrays = {launch->out, launch->in},
        .axis = attrs->axis,
        .threads = bxi_threads_for(count / launch->out->shape.dims[attrs->axis], 8 * (double)count),
        .visit = scans[launch->out->dtype]});
    return BX_OK;
}

bx_status bxi_cpu_cumsum(const bxi_launch *launch) {
    return bxi_run_staged(launch, (bxi_form){.widens = true, .takes = bxi_any_strides}, scan);
}

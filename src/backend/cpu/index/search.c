#include "backend/cpu/index/lines.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/parallel.h"

typedef struct search {
    int64_t length;
    bool after_equals;
} search;

/* NaN is the largest value, as it is to a sort. */
#define IS_BELOW(a, b) ((a) < (b) || ((b) != (b) && (a) == (a)))

#define DEFINE_SEARCH(name, type)                                                                            \
    static void name(const void *context, const bxi_bundle *bundle) {                                        \
        const search job = *(const search *)context;                                                         \
        const bxi_tile places = bundle->tiles[0], values = bundle->tiles[1], lines = bundle->tiles[2];       \
        for (int64_t j = bundle->begin; j < bundle->end; j++)                                                \
            for (int64_t x = 0; x < bundle->lines; x++) {                                                    \
                const type *line = (const type *)lines.data + x * lines.column;                              \
                const type value = ((const type *)values.data)[j * values.row + x * values.column];          \
                int64_t low = 0, high = job.length;                                                          \
                while (low < high) {                                                                         \
                    int64_t middle = low + (high - low) / 2;                                                 \
                    const type element = line[middle * lines.row];                                           \
                    bool passes = job.after_equals ? !IS_BELOW(value, element) : IS_BELOW(element, value);   \
                    low = passes ? middle + 1 : low;                                                         \
                    high = passes ? high : middle;                                                           \
                }                                                                                            \
                ((int64_t *)places.data)[j * places.row + x * places.column] = low;                          \
            }                                                                                                \
    }

// NOLINTBEGIN(misc-redundant-expression): a number differs from itself if it is NaN
DEFINE_SEARCH(search_f64, double)
DEFINE_SEARCH(search_f32, float)
DEFINE_SEARCH(search_i64, int64_t)
// NOLINTEND(misc-redundant-expression)

bx_status bxi_cpu_search(const bxi_launch *launch) {
    const bxi_axis_attrs *attrs = launch->attrs;
    bx_dtype dtype = launch->in->dtype;
    int64_t count = bxi_array_numel(launch->out);
    bxi_walk_lines(&(bxi_line_walk){.arrays = {launch->out, &launch->in[1], &launch->in[0]},
                                    .axis = attrs->axis,
                                    .divisible = true,
                                    .threads = bxi_threads_for(count, 64 * (double)count),
                                    .visit = dtype == BX_F64   ? search_f64
                                             : dtype == BX_F32 ? search_f32
                                                               : search_i64,
                                    .context = &(search){.length = launch->in->shape.dims[attrs->axis],
                                                         .after_equals = attrs->descending}});
    return BX_OK;
}

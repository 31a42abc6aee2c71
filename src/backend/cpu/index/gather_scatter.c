/* Gather, scatter, and max pooling's gradient, which is a scatter over each plane. */
#include "backend/cpu/index/lines.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/staging.h"
#include "base/error.h"

#include <inttypes.h>

enum {
    ELEMENT_COST = 8 /* in vectorised additions */
};

typedef struct index_fault {
    atomic_bool found;
    int64_t index;
} index_fault;

/* A bundle's tiles are the array that is walked in order, the indices, and the array that they point into. */
typedef struct indexing {
    int64_t size;  /* of the axis that is indexed */
    bool wide;     /* i64 indices */
    bool has_gaps; /* -1 means no element, instead of the last */
    index_fault *fault;
} indexing;

/* The position that an index stands for, or -1 to skip it. */
static inline int64_t resolve(const indexing *job, const void *indices, int64_t offset) {
    int64_t index = job->wide ? ((const int64_t *)indices)[offset] : ((const int32_t *)indices)[offset];
    if ((uint64_t)index < (uint64_t)job->size) return index;
    if (job->has_gaps && index == -1) return -1;
    if (!job->has_gaps && index < 0 && index >= -job->size) return index + job->size;
    if (!atomic_exchange(&job->fault->found, true)) job->fault->index = index;
    return -1;
}

/* `statement` works on *walked and *indexed. One index for a whole row, as in an embedding, is vectorised. */
#define DEFINE_VISIT(name, type, statement)                                                                  \
    static void name(const void *context, const bxi_bundle *given) {                                         \
        const indexing job = *(const indexing *)context;                                                     \
        const bxi_bundle bundle = *given;                                                                    \
        const bxi_tile a = bundle.tiles[0], indices = bundle.tiles[1], b = bundle.tiles[2];                  \
        const bool by_rows = bundle.lines > 1 && !indices.column && a.column == 1 && b.column == 1;          \
        for (int64_t j = bundle.begin; j < bundle.end; j++)                                                  \
            for (int64_t line = 0; line < bundle.lines; line++) {                                            \
                int64_t position = resolve(&job, indices.data, j * indices.row + line * indices.column);     \
                if (position < 0) continue;                                                                  \
                __typeof__(type) *walked = (type *)a.data + j * a.row + line * a.column;                     \
                __typeof__(type) *indexed = (type *)b.data + position * b.row + line * b.column;             \
                if (by_rows) {                                                                               \
                    _Pragma("omp simd") for (int64_t x = 0; x < bundle.lines; x++)                           \
                        statement(walked[x], indexed[x]);                                                    \
                    break;                                                                                   \
                }                                                                                            \
                statement(*walked, *indexed);                                                                \
            }                                                                                                \
    }

#define GET(result, element) ((result) = (element))
#define SET(update, element) ((element) = (update))
#define ADD(update, element) ((element) += (update))
#define MUL(update, element) ((element) *= (update))
#define MAX(update, element)                                                                                 \
    ((element) = (element) > (update) || (element) != (element) ? (element) : (update))
#define MIN(update, element)                                                                                 \
    ((element) = (element) < (update) || (element) != (element) ? (element) : (update))

#define DEFINE_MOVES(bits)                                                                                   \
    DEFINE_VISIT(get_##bits, uint##bits##_t, GET)                                                            \
    DEFINE_VISIT(set_##bits, uint##bits##_t, SET)
#define DEFINE_COMBINES(name, type, wrapping)                                                                \
    DEFINE_VISIT(add_##name, wrapping, ADD)                                                                  \
    DEFINE_VISIT(mul_##name, wrapping, MUL)                                                                  \
    DEFINE_VISIT(max_##name, type, MAX)                                                                      \
    DEFINE_VISIT(min_##name, type, MIN)

DEFINE_MOVES(8)
DEFINE_MOVES(16)
DEFINE_MOVES(32)
DEFINE_MOVES(64)
DEFINE_COMBINES(f64, double, double)
DEFINE_COMBINES(f32, float, float)
DEFINE_COMBINES(i64, int64_t, uint64_t)
DEFINE_COMBINES(i32, int32_t, uint32_t)

typedef void visitor(const void *context, const bxi_bundle *bundle);

#define BY_SIZE(name)                                                                                        \
    { [1] = name##_8, [2] = name##_16, [4] = name##_32, [8] = name##_64 }
#define BY_DTYPE(name)                                                                                       \
    { [BX_F64] = name##_f64, [BX_F32] = name##_f32, [BX_I64] = name##_i64, [BX_I32] = name##_i32 }

static visitor *const getters[] = BY_SIZE(get);
static visitor *const setters[] = BY_SIZE(set);
static visitor *const combiners[][BXI_DTYPE_COUNT] = {
    [BXI_COMBINE_ADD] = BY_DTYPE(add),
    [BXI_COMBINE_MUL] = BY_DTYPE(mul),
    [BXI_COMBINE_MAX] = BY_DTYPE(max),
    [BXI_COMBINE_MIN] = BY_DTYPE(min),
};

typedef enum negative_index {
    COUNTS_FROM_END,
    MEANS_NO_ELEMENT,
} negative_index;

static bx_status run_indexed(bxi_line_walk walk, negative_index negative) {
    index_fault fault = {false};
    indexing job = {.size = walk.arrays[2]->shape.dims[walk.axis],
                    .wide = walk.arrays[1]->dtype == BX_I64,
                    .has_gaps = negative == MEANS_NO_ELEMENT,
                    .fault = &fault};
    int64_t count = bxi_array_numel(walk.arrays[0]);
    walk.context = &job;
    walk.threads = bxi_threads_for(walk.divisible ? count : count / walk.arrays[0]->shape.dims[walk.axis],
                                   ELEMENT_COST * (double)count);
    bxi_walk_lines(&walk);
    if (!fault.found) return BX_OK;
    return bxi_fail(BX_ERROR_INDEX, "index %" PRId64 " is out of range for an axis of size %" PRId64,
                    fault.index, job.size);
}

bx_status bxi_cpu_gather(const bxi_launch *launch) {
    const bxi_axis_attrs *attrs = launch->attrs;
    return run_indexed((bxi_line_walk){.arrays = {launch->out, &launch->in[1], &launch->in[0]},
                                       .axis = attrs->axis,
                                       .divisible = true,
                                       .visit = getters[bxi_element_size(launch->out->dtype)]},
                       COUNTS_FROM_END);
}

static bx_status scatter_into_base(const bxi_launch *launch) {
    const bxi_axis_attrs *attrs = launch->attrs;
    bx_dtype dtype = launch->out->dtype;
    if (bxi_array_data(launch->out) != bxi_array_data(&launch->in[0]))
        BXI_TRY(bxi_cpu_copy(launch->out, &launch->in[0]));
    visitor *visit = attrs->combine == BXI_COMBINE_SET ? setters[bxi_element_size(dtype)]
                                                       : combiners[attrs->combine][dtype];
    return run_indexed((bxi_line_walk){.arrays = {&launch->in[2], &launch->in[1], launch->out},
                                       .axis = attrs->axis,
                                       .visit = visit},
                       COUNTS_FROM_END);
}

bx_status bxi_cpu_scatter(const bxi_launch *launch) {
    const bxi_axis_attrs *attrs = launch->attrs;
    return bxi_run_staged(launch,
                          (bxi_form){.widens = attrs->combine != BXI_COMBINE_SET, .takes = bxi_any_strides},
                          scatter_into_base);
}

static bxi_array planes_of(const bxi_array *images) {
    bxi_array planes = *images;
    int64_t batch = images->shape.dims[0], channels = images->shape.dims[1];
    bxi_array_reshape(&planes,
                      &(bx_shape){3, {batch, channels, bxi_array_numel(images) / (batch * channels)}});
    return planes;
}

static bx_status scatter_over_planes(const bxi_launch *launch) {
    bxi_array dy = planes_of(&launch->in[0]), positions = planes_of(&launch->in[1]),
              dx = planes_of(launch->out);
    BXI_TRY(bxi_cpu_clear(&dx));
    return run_indexed((bxi_line_walk){.arrays = {&dy, &positions, &dx},
                                       .axis = 2,
                                       .visit = combiners[BXI_COMBINE_ADD][dx.dtype]},
                       MEANS_NO_ELEMENT);
}

bx_status bxi_cpu_max_pool_grad(const bxi_launch *launch) {
    return bxi_run_staged(launch,
                          (bxi_form){.widens = true,
                                     .layout = bxi_array_nearest_layout(launch->out),
                                     .takes = bxi_has_either_layout},
                          scatter_over_planes);
}

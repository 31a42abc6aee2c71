/*
 * Convolution as matrix products over channels-last arrays. For a block of output pixels, the windows that
 * they read are unfolded into the rows of a matrix, with a column for each tap and channel of one group.
 */
#include "backend/cpu/allocator.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/product/bias.h"
#include "backend/cpu/product/finite.h"
#include "base/error.h"

enum {
    BLOCK_PIXELS = 128,
    BLOCK_FILTERS = 128,
    LEAST_COLUMNS = 256, /* taps are unfolded together until they make this many */
};

/* Against the direct method, which copies no windows. */
#define SLOWDOWN 4.0

typedef struct convolution {
    bx_dtype dtype;
    const bxi_window *window;
    int spatial;
    const int64_t *in, *out, *kernel; /* spatial sizes */
    int64_t in_pixels, out_pixels;    /* of one image */
    int64_t images, groups, taps, block_taps;
    int64_t channels, filters; /* of one group */
    void *x, *w, *y;
    bool has_bias;
    char *scratch;
    size_t scratch_bytes; /* for one thread */
} convolution;

/* Some output pixels, counted through the whole batch, and some taps of one group. */
typedef struct block {
    int64_t group, pixel, pixels, tap, taps;
    bxi_tile unfolded;
} block;

static block block_at(const convolution *conv, int thread, int64_t group, int64_t pixel, int64_t end,
                      int64_t tap) {
    int64_t taps = bxi_smaller(conv->block_taps, conv->taps - tap);
    return (block){.group = group,
                   .pixel = pixel,
                   .pixels = bxi_smaller(BLOCK_PIXELS, end - pixel),
                   .tap = tap,
                   .taps = taps,
                   .unfolded = (bxi_tile){.data = conv->scratch + (size_t)thread * conv->scratch_bytes,
                                          .row = taps * conv->channels,
                                          .column = 1}};
}

static void split_position(const convolution *conv, const int64_t *sizes, int64_t position, int64_t *index) {
    for (int axis = conv->spatial - 1; axis >= 0; axis--) {
        index[axis] = position % sizes[axis];
        position /= sizes[axis];
    }
}

static void step_position(const convolution *conv, const int64_t *sizes, int64_t *index) {
    for (int axis = conv->spatial - 1; axis >= 0 && ++index[axis] == sizes[axis]; axis--) index[axis] = 0;
}

/* The pixel of the image that an output reads through a tap, or -1 in the padding. */
static int64_t source_pixel(const convolution *conv, const int64_t *output, const int64_t *tap) {
    const bxi_window *window = conv->window;
    int64_t pixel = 0;
    for (int axis = 0; axis < conv->spatial; axis++) {
        int64_t at =
            output[axis] * window->stride[axis] - window->pad_lo[axis] + tap[axis] * window->dilation[axis];
        if (at < 0 || at >= conv->in[axis]) return -1;
        pixel = pixel * conv->in[axis] + at;
    }
    return pixel;
}

static void add_cells(const convolution *conv, void *target, const void *source) {
    if (conv->dtype == BX_F64)
        for (int64_t i = 0; i < conv->channels; i++) ((double *)target)[i] += ((const double *)source)[i];
    else
        for (int64_t i = 0; i < conv->channels; i++) ((float *)target)[i] += ((const float *)source)[i];
}

typedef enum direction {
    UNFOLD, /* fills the block's matrix from x */
    FOLD,   /* adds it into x */
} direction;
static void exchange(const convolution *conv, const block *part, direction way) {
    size_t bytes = (size_t)conv->channels * bxi_element_size(conv->dtype);
    char *cells = part->unfolded.data;
    int64_t output[BXI_MAX_SPATIAL] = {0}, first_tap[BXI_MAX_SPATIAL] = {0}, tap[BXI_MAX_SPATIAL];
    split_position(conv, conv->out, part->pixel, output);
    split_position(conv, conv->kernel, part->tap, first_tap);
    for (int64_t row = 0; row < part->pixels; row++, step_position(conv, conv->out, output)) {
        int64_t image_start = (part->pixel + row) / conv->out_pixels * conv->in_pixels;
        memcpy(tap, first_tap, sizeof tap);
        for (int64_t i = 0; i < part->taps; i++, cells += bytes, step_position(conv, conv->kernel, tap)) {
            int64_t pixel = source_pixel(conv, output, tap);
            if (pixel < 0) {
                memset(cells, 0, bytes);
                continue;
            }
            char *x = (char *)conv->x + (size_t)((image_start + pixel) * conv->groups + part->group) * bytes;
            if (way == FOLD)
                add_cells(conv, x, cells);
            else
                memcpy(cells, x, bytes);
        }
    }
}

/* [pixels, filters] of y, and [filters, columns] of w, from a given filter of the group on. */

static bxi_tile outputs_of(const convolution *conv, const block *part, int64_t filter) {
    int64_t row = conv->groups * conv->filters;
    return (bxi_tile){
        .data = bxi_advance(conv->y, part->pixel * row + part->group * conv->filters + filter, conv->dtype),
        .row = row,
        .column = 1};
}

static bxi_tile weights_of(const convolution *conv, const block *part, int64_t filter) {
    int64_t row = conv->taps * conv->channels;
    int64_t offset = (part->group * conv->filters + filter) * row + part->tap * conv->channels;
    return (bxi_tile){.data = bxi_advance(conv->w, offset, conv->dtype), .row = row, .column = 1};
}

/* A task is a block of pixels of one group. */
static void forward(const void *context, int thread, int64_t begin, int64_t end) {
    const convolution *conv = context;
    for (int64_t task = begin; task < end; task++)
        for (int64_t tap = 0; tap < conv->taps; tap += conv->block_taps) {
            block part = block_at(conv, thread, task % conv->groups, task / conv->groups * BLOCK_PIXELS,
                                  conv->images * conv->out_pixels, tap);
            exchange(conv, &part, UNFOLD);
            bxi_gemm(conv->dtype, &(bxi_gemm_problem){.m = part.pixels,
                                                      .n = conv->filters,
                                                      .k = part.unfolded.row,
                                                      .a = part.unfolded,
                                                      .b = bxi_tile_transposed(weights_of(conv, &part, 0)),
                                                      .c = outputs_of(conv, &part, 0),
                                                      .accumulate = conv->has_bias || tap > 0});
        }
}

/* A task is one group of one image, so no two threads add into one element. */
static void data_gradient(const void *context, int thread, int64_t begin, int64_t end) {
    const convolution *conv = context;
    for (int64_t task = begin; task < end; task++) {
        int64_t first = task / conv->groups * conv->out_pixels, last = first + conv->out_pixels;
        for (int64_t pixel = first; pixel < last; pixel += BLOCK_PIXELS)
            for (int64_t tap = 0; tap < conv->taps; tap += conv->block_taps) {
                block part = block_at(conv, thread, task % conv->groups, pixel, last, tap);
                bxi_gemm(conv->dtype, &(bxi_gemm_problem){.m = part.pixels,
                                                          .n = part.unfolded.row,
                                                          .k = conv->filters,
                                                          .a = outputs_of(conv, &part, 0),
                                                          .b = weights_of(conv, &part, 0),
                                                          .c = part.unfolded,
                                                          .accumulate = false});
                exchange(conv, &part, FOLD);
            }
    }
}

/* A task is a block of filters and a block of taps of one group. */
static void weight_gradient(const void *context, int thread, int64_t begin, int64_t end) {
    const convolution *conv = context;
    int64_t tap_blocks = bxi_divide_up(conv->taps, conv->block_taps), last = conv->images * conv->out_pixels;
    for (int64_t task = begin; task < end; task++) {
        int64_t group = task % conv->groups, tap = task / conv->groups % tap_blocks * conv->block_taps;
        int64_t filter = task / conv->groups / tap_blocks * BLOCK_FILTERS;
        for (int64_t pixel = 0; pixel < last; pixel += BLOCK_PIXELS) {
            block part = block_at(conv, thread, group, pixel, last, tap);
            exchange(conv, &part, UNFOLD);
            bxi_gemm(conv->dtype,
                     &(bxi_gemm_problem){.m = bxi_smaller(BLOCK_FILTERS, conv->filters - filter),
                                         .n = part.unfolded.row,
                                         .k = part.pixels,
                                         .a = bxi_tile_transposed(outputs_of(conv, &part, filter)),
                                         .b = part.unfolded,
                                         .c = weights_of(conv, &part, filter),
                                         .accumulate = pixel > 0});
        }
    }
}

static int64_t cells_of(const bxi_array *array) {
    return bxi_array_numel(array) / (array->shape.dims[0] * array->shape.dims[1]);
}

static convolution describe(const bxi_product *product) {
    const bxi_conv_attrs *attrs = &product->conv;
    const bxi_array *x = bxi_conv_x(product), *w = bxi_conv_w(product), *y = bxi_conv_y(product);
    convolution conv = {
        .dtype = w->dtype,
        .window = &attrs->window,
        .spatial = x->shape.rank - 2,
        .in = x->shape.dims + 2,
        .out = y->shape.dims + 2,
        .kernel = w->shape.dims + 2,
        .in_pixels = cells_of(x),
        .out_pixels = cells_of(y),
        .images = x->shape.dims[0],
        .groups = attrs->groups,
        .taps = cells_of(w),
        .channels = w->shape.dims[1],
        .filters = w->shape.dims[0] / attrs->groups,
        .x = bxi_array_data(x),
        .w = bxi_array_data(w),
        .y = bxi_array_data(y),
        .has_bias = bxi_product_array(product, BXI_ROLE_BIAS) != NULL,
    };
    conv.block_taps = bxi_smaller(conv.taps, bxi_divide_up(LEAST_COLUMNS, conv.channels));
    conv.scratch_bytes = bxi_whole_lines((size_t)(BLOCK_PIXELS * conv.block_taps * conv.channels) *
                                         bxi_element_size(conv.dtype));
    return conv;
}

static bx_status run(const bxi_cpu_problem *problem, const bxi_cpu_candidate *candidate,
                     bxi_outcome *outcome) {
    (void)candidate;
    const bxi_product *product = &problem->product;
    BXI_TRY(bxi_check_weights(product, outcome));
    if (*outcome != BXI_DONE) return BX_OK;
    convolution conv = describe(product);
    bxi_task_range *work = forward;
    int64_t tasks = conv.groups;
    if (product->kernel == BXI_KERNEL_CONV_DATA_GRAD) {
        work = data_gradient;
        tasks *= conv.images;
    } else if (product->kernel == BXI_KERNEL_CONV_WEIGHT_GRAD) {
        work = weight_gradient;
        tasks *= bxi_divide_up(conv.taps, conv.block_taps) * bxi_divide_up(conv.filters, BLOCK_FILTERS);
    } else {
        tasks *= bxi_divide_up(conv.images * conv.out_pixels, BLOCK_PIXELS);
    }
    if (conv.has_bias || work == data_gradient) BXI_TRY(bxi_start_sums(product));
    int threads = bxi_threads_for(tasks, bxi_product_multiplications(product));
    conv.scratch = bxi_cpu_allocate((size_t)threads * conv.scratch_bytes);
    if (!conv.scratch) return BX_ERROR_MEMORY;
    bxi_parallel(threads, tasks, work, &conv);
    bxi_cpu_free(conv.scratch);
    return BX_OK;
}

static int offer(const bxi_product *conv, bxi_cpu_candidate *candidates) {
    const bxi_form *form = &bxi_channels_last_form;
    *candidates = (bxi_cpu_candidate){
        .name = "unfold",
        .cost = SLOWDOWN * bxi_product_multiplications(conv),
        .forms = {[BXI_ROLE_LEFT] = form, [BXI_ROLE_RIGHT] = form, [BXI_ROLE_RESULT] = form}};
    return 1;
}

const bxi_cpu_method bxi_cpu_unfold = {.name = "unfold", .offer = offer, .run = run};

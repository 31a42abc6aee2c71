#include "backend/cuda/hopper/problem.h"

#include "backend/cuda/jit/tensor_map.h"
#include "backend/cuda/kernels.h"

enum {
    MOST_STRIDE = 8, /* that the copy engine takes */
    MOST_PHASES = 64,
    NARROWEST_STRIP = 4,
    FEWEST_COLUMNS = 8,
    MOST_ROWS = INT32_MAX / 2, /* with room for strips and for the last tile */
};

/* ---- Factors ---- */

static int64_t elements_per_pack(const bxi_array *array) {
    return BXI_CUDA_PACK_BYTES / (int64_t)bx_dtype_size(array->dtype);
}

/* False if no map can describe the array in that shape. */
static bool take_map_shape(bxi_array *array, const bx_shape *shape) {
    if (!bxi_array_reshape(array, shape)) return false;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (shape->dims[axis] == 1)
            array->strides[axis] = axis == shape->rank - 1 ? 1 : elements_per_pack(array);
        if (array->strides[axis] == 0) return false;
    }
    return bxi_cuda_can_map(array);
}

/* Row-major, with every line aligned. */
static bxi_array with_padded_lines(const bxi_array *model) {
    bx_shape padded = model->shape;
    int64_t *length = &padded.dims[padded.rank - 1];
    *length = bxi_cuda_divide_up(*length, elements_per_pack(model)) * elements_per_pack(model);
    return bxi_array_dense(model->dtype, model->device, &padded, BX_LAYOUT_ROW_MAJOR);
}

static bxi_tile_factor factor_of(const bxi_array *array, const int *order, const bx_shape *shape) {
    bxi_tile_factor factor = {.source = *array};
    bxi_array_permute(&factor.source, order);
    factor.mapped = factor.source;
    factor.needs_copy = !take_map_shape(&factor.mapped, shape ? shape : &factor.source.shape);
    if (factor.needs_copy) factor.mapped.shape = shape ? *shape : factor.source.shape;
    return factor;
}

static bx_status place_factor(bxi_launcher *launcher, bxi_tile_factor *factor) {
    if (!factor->needs_copy) return BX_OK;
    bxi_array copy = with_padded_lines(&factor->source);
    BXI_TRY(bxi_cuda_scratch_array(launcher, &copy));
    copy.shape = factor->source.shape;
    BXI_TRY(bxi_cuda_copy(launcher, &copy, &factor->source));
    take_map_shape(&copy, &factor->mapped.shape);
    factor->mapped = copy;
    return BX_OK;
}

bx_status bxi_tile_place_factors(bxi_launcher *launcher, bxi_tile_problem *problem) {
    for (int i = 0; i < problem->pair_count; i++) {
        BXI_TRY(place_factor(launcher, &problem->pairs[i].left));
        BXI_TRY(place_factor(launcher, &problem->pairs[i].right));
    }
    return BX_OK;
}

static bool can_transpose(const bxi_array *array) {
    return bx_dtype_size(array->dtype) == sizeof(uint16_t);
}

/* Of matrices [layer, ., .], whose terms lie along `term_axis`. */
static bxi_tile_factor matrices_of(bxi_array array, int term_axis, bxi_factor_form *form) {
    int other_axis = 3 - term_axis;
    if (array.strides[0] == 0) array.shape.dims[0] = 1;
    bool is_across = can_transpose(&array) && array.strides[term_axis] != 1 && array.strides[other_axis] == 1;
    *form = is_across ? BXI_FACTOR_ACROSS_TERMS : BXI_FACTOR_ALONG_TERMS;
    const int order[] = {0, is_across ? term_axis : other_axis, is_across ? other_axis : term_axis};
    return factor_of(&array, order, NULL);
}

static bxi_tile_factor images_of(const bxi_array *images, bool as_matrix) {
    int rank = images->shape.rank, order[BX_MAX_RANK] = {0};
    for (int axis = 1; axis < rank; axis++) order[axis] = axis + 1 < rank ? axis + 1 : 1;
    int64_t channels = images->shape.dims[1];
    return factor_of(images, order,
                     as_matrix ? &BX_SHAPE(1, bxi_array_numel(images) / channels, channels) : NULL);
}

/* A layer for each tap. */
static bxi_tile_factor weights_of(const bxi_array *w, int last_axis) {
    int rank = w->shape.rank, order[BX_MAX_RANK] = {0};
    for (int axis = 0; axis < rank - 2; axis++) order[axis] = axis + 2;
    order[rank - 2] = 1 - last_axis;
    order[rank - 1] = last_axis;
    const int64_t *dims = w->shape.dims;
    return factor_of(w, order,
                     &BX_SHAPE(bxi_array_numel(w) / dims[0] / dims[1], dims[1 - last_axis], dims[last_axis]));
}

/* ---- Windows ---- */

/* x meets the weights in their order. */
static bxi_tile_axis forward_axis(const bxi_tile_factors *pair, int axis, int64_t pixels) {
    const bxi_window *window = &pair->conv.window;
    int64_t taps = pair->weights.dims[2 + axis];
    return (bxi_tile_axis){.taps = taps,
                           .stride = pixels > 1 ? window->stride[axis] : 1,
                           .tap_step = taps > 1 ? window->dilation[axis] : 1,
                           .lower = -window->pad_lo[axis],
                           .weight_step = 1};
}

/* dy meets them backwards, and only those that reach the pixels `remainder`, `remainder + step` and so on. */
static bxi_tile_axis backward_axis(const bxi_tile_factors *pair, int axis, int64_t remainder, int64_t step) {
    const bxi_window *window = &pair->conv.window;
    int64_t stride = window->stride[axis];
    bxi_tile_axis result = {.stride = step / stride, .tap_step = 1};
    for (int64_t tap = pair->weights.dims[2 + axis] - 1; tap >= 0; tap--) {
        int64_t place = remainder + window->pad_lo[axis] - tap * window->dilation[axis];
        if (place % stride) continue;
        if (result.taps == 0) {
            result.lower = place / stride;
            result.first_weight = tap;
        } else if (result.taps == 1) {
            result.tap_step = place / stride - result.lower;
            result.weight_step = tap - result.first_weight;
        }
        result.taps++;
    }
    return result;
}

void bxi_tile_enter_phase(bxi_tile_problem *problem, int64_t phase) {
    const bxi_product *product = problem->product;
    if (!problem->spatial) return;
    bool is_backward = product->kernel == BXI_KERNEL_CONV_DATA_GRAD;
    const bx_shape *grid = &(is_backward ? bxi_conv_x(product) : bxi_conv_y(product))->shape;
    int64_t count = grid->dims[0];
    for (int axis = problem->spatial - 1; axis >= 0; axis--) {
        int64_t step = problem->phase_steps[axis], remainder = problem->remainders[axis] = phase % step;
        phase /= step;
        count *= problem->pixels[axis] = bxi_cuda_divide_up(grid->dims[2 + axis] - remainder, step);
        for (bxi_tile_factors *pair = problem->pairs; pair < problem->pairs + problem->pair_count; pair++)
            pair->axes[axis] = is_backward ? backward_axis(pair, axis, remainder, step)
                                           : forward_axis(pair, axis, problem->pixels[axis]);
    }
    if (problem->pools) {
        problem->pixels[1] *= 2;
        count *= 2;
        problem->pairs->axes[0].stride *= 2;
        problem->pairs->axes[1].stride = problem->pairs->conv.window.stride[1];
    }
    if (problem->left_form == BXI_FACTOR_PATCHES) problem->rows = count;
}

static const bxi_array *images_in(const bxi_tile_problem *problem, const bxi_tile_factors *pair) {
    return problem->left_form == BXI_FACTOR_PATCHES ? &pair->left.mapped : &pair->right.mapped;
}

/* Where the last window starts, counted from the images' last cell. */
static int64_t upper_corner(const bxi_tile_problem *problem, const bxi_tile_factors *pair, int axis,
                            int64_t pixels) {
    const bxi_tile_axis *windows = &pair->axes[axis];
    return windows->lower + (pixels - 1) * windows->stride -
           (images_in(problem, pair)->shape.dims[1 + axis] - 1);
}

/* The copy engine has 16 bits for the corners of all axes together, and as many for the taps. */
static bool is_within_reach(const bxi_tile_problem *problem, const bxi_tile_factors *pair, int axis,
                            int64_t pixels) {
    const bxi_tile_axis *windows = &pair->axes[axis];
    int64_t values = INT64_C(1) << (16 / problem->spatial), upper = upper_corner(problem, pair, axis, pixels);
    int64_t farthest =
        (windows->taps - 1) * windows->tap_step + (problem->pools ? pair->conv.window.stride[axis] : 0);
    return windows->stride <= MOST_STRIDE && farthest < values - 1 &&
           bxi_cuda_min(windows->lower, upper) >= -values / 2 &&
           bxi_cuda_max(windows->lower, upper) < values / 2;
}

static bool can_load_patches(bxi_tile_problem *problem) {
    bool can = problem->phases <= MOST_PHASES;
    for (int64_t phase = problem->phases - 1; phase >= 0 && can; phase--) {
        bxi_tile_enter_phase(problem, phase);
        for (int i = 0; i < problem->pair_count; i++)
            for (int axis = 0; axis < problem->spatial; axis++)
                can &= problem->pixels[axis] > 0 &&
                       is_within_reach(problem, &problem->pairs[i], axis, problem->pixels[axis]);
    }
    return can;
}

int64_t bxi_tile_strip_width(const bxi_tile_problem *problem) {
    if (problem->left_form != BXI_FACTOR_PATCHES || problem->phases > 1 || problem->pair_count > 1) return 0;
    int last = problem->spatial - 1;
    const bxi_tile_factors *pair = problem->pairs;
    const bxi_tile_axis *windows = &pair->axes[last];
    if (windows->taps < 2 || windows->stride > 1 || windows->lower > 0 ||
        problem->pixels[last] < NARROWEST_STRIP)
        return 0;
    /* The zeros before the next row serve as those after this one. */
    int64_t after =
        upper_corner(problem, pair, last, problem->pixels[last]) + (windows->taps - 1) * windows->tap_step;
    int64_t width = pair->left.mapped.shape.dims[1 + last] + bxi_cuda_max(-windows->lower, after);
    width = bxi_cuda_max(width, problem->pixels[last]);
    if (problem->pools) width += width % 2;
    bool fits = is_within_reach(problem, pair, last, width) &&
                problem->rows / problem->pixels[last] * width <= MOST_ROWS;
    return fits ? width : 0;
}

/* ---- The three kinds of product ---- */

static bool has_addend(const bxi_product *product) {
    return product->joins && product->joins->has_addend;
}

static bxi_tile_factors pair_of_matrices(const bxi_array *left, const bxi_array *right,
                                         bxi_factor_form *forms) {
    return (bxi_tile_factors){.left = matrices_of(*left, 2, &forms[BXI_ROLE_LEFT]),
                              .right = matrices_of(*right, 1, &forms[BXI_ROLE_RIGHT]),
                              .channels = left->shape.dims[2]};
}

static bool describe_matmul(bxi_tile_problem *problem) {
    const bxi_array *arrays = problem->product->arrays;
    const int64_t *dims = arrays[BXI_ROLE_RESULT].shape.dims;
    bxi_factor_form forms[2], added_forms[2];
    problem->layers = dims[0];
    problem->rows = dims[1];
    problem->columns = dims[2];
    problem->pairs[0] = pair_of_matrices(&arrays[BXI_ROLE_LEFT], &arrays[BXI_ROLE_RIGHT], forms);
    problem->left_form = forms[BXI_ROLE_LEFT];
    problem->right_form = forms[BXI_ROLE_RIGHT];
    if (!has_addend(problem->product)) return true;
    problem->pairs[problem->pair_count++] =
        pair_of_matrices(&arrays[BXI_ROLE_ADDED_LEFT], &arrays[BXI_ROLE_ADDED_RIGHT], added_forms);
    return problem->layers == 1 && !memcmp(forms, added_forms, sizeof forms);
}

static bool pools_by_two(const bxi_product *conv) {
    const bxi_pool_attrs *pooling = &conv->joins->pooling;
    const bx_shape *pooled = &bxi_conv_y(conv)->shape;
    bool does =
        conv->kernel == BXI_KERNEL_CONV && pooled->rank == 4 && !pooling->adaptive && !has_addend(conv);
    for (int axis = 0; axis < 2 && does; axis++)
        does = pooling->size[axis] == 2 && pooling->window.stride[axis] == 2 &&
               pooling->window.dilation[axis] == 1 && !pooling->window.pad_lo[axis] &&
               2 * pooled->dims[2 + axis] <= conv->joins->unpooled[axis];
    return does;
}

static void add_images_and_weights(bxi_tile_problem *problem, const bxi_array *images, const bxi_array *w,
                                   const bxi_conv_attrs *attrs) {
    bool is_backward = problem->product->kernel == BXI_KERNEL_CONV_DATA_GRAD;
    problem->left_form = BXI_FACTOR_PATCHES;
    problem->right_form = is_backward && can_transpose(w) ? BXI_FACTOR_ACROSS_TERMS : BXI_FACTOR_ALONG_TERMS;
    problem->pairs[problem->pair_count++] =
        (bxi_tile_factors){.left = images_of(images, false),
                           .right = weights_of(w, is_backward && !can_transpose(w) ? 0 : 1),
                           .conv = *attrs,
                           .weights = w->shape,
                           .channels = images->shape.dims[1]};
    for (int axis = 0; is_backward && axis < problem->spatial; axis++)
        problem->phase_steps[axis] = bxi_cuda_max(problem->phase_steps[axis], attrs->window.stride[axis]);
}

static bool describe_images(bxi_tile_problem *problem) {
    const bxi_product *conv = problem->product;
    const bxi_array *result = &conv->arrays[BXI_ROLE_RESULT];
    problem->pair_count = 0;
    problem->columns = result->shape.dims[1];
    add_images_and_weights(problem, &conv->arrays[BXI_ROLE_LEFT], bxi_conv_w(conv), &conv->conv);
    if (has_addend(conv))
        add_images_and_weights(problem, &conv->arrays[BXI_ROLE_ADDED_LEFT],
                               &conv->arrays[BXI_ROLE_ADDED_RIGHT], &conv->joins->addend);
    problem->pools = conv->joins && conv->joins->has_pooling;
    bool fits =
        bxi_array_has_layout(result, BX_LAYOUT_CHANNELS_LAST) && (!problem->pools || pools_by_two(conv));
    for (int axis = 0; axis < problem->spatial; axis++)
        problem->phases *= bxi_cuda_min(problem->phase_steps[axis], MOST_PHASES + 1);
    for (const bxi_tile_factors *pair = problem->pairs; pair < problem->pairs + problem->pair_count; pair++) {
        fits &= pair->conv.groups == 1;
        for (int axis = 0; axis < problem->spatial && conv->kernel == BXI_KERNEL_CONV_DATA_GRAD; axis++)
            fits &= problem->phase_steps[axis] % pair->conv.window.stride[axis] == 0;
    }
    return fits;
}

/* Its columns are whole chunks at each tap, so they have gaps. */
static bool describe_weight_gradient(bxi_tile_problem *problem) {
    const bxi_product *conv = problem->product;
    const bxi_array *w = bxi_conv_w(conv);
    problem->left_form = BXI_FACTOR_ACROSS_TERMS;
    problem->right_form = BXI_FACTOR_PATCHES;
    problem->pairs[0] = (bxi_tile_factors){.left = images_of(bxi_conv_y(conv), true),
                                           .right = images_of(bxi_conv_x(conv), false),
                                           .conv = conv->conv,
                                           .weights = w->shape,
                                           .channels = w->shape.dims[1]};
    problem->rows = w->shape.dims[0];
    problem->columns = bxi_array_numel(w) / problem->rows / w->shape.dims[1] *
                       bxi_tile_chunks(problem->pairs) * BXI_TILE_PANEL;
    return can_transpose(w) && !conv->joins;
}

bool bxi_tile_problem_init(bxi_tile_problem *problem, const bxi_product *product) {
    *problem = (bxi_tile_problem){
        .product = product, .pair_count = 1, .layers = 1, .phases = 1, .phase_steps = {1, 1, 1}};
    if (product->kernel == BXI_KERNEL_MATMUL) {
        if (!describe_matmul(problem)) return false;
    } else {
        problem->spatial = bxi_conv_x(product)->shape.rank - 2;
        bool is_of_weights = product->kernel == BXI_KERNEL_CONV_WEIGHT_GRAD;
        if (product->conv.groups > 1 ||
            !(is_of_weights ? describe_weight_gradient : describe_images)(problem) ||
            bxi_array_numel(bxi_conv_x(product)) / bxi_conv_x(product)->shape.dims[1] > MOST_ROWS ||
            !can_load_patches(problem))
            return false;
    }
    return problem->columns >= FEWEST_COLUMNS && problem->columns <= MOST_ROWS &&
           problem->rows * problem->layers <= MOST_ROWS && bxi_product_terms(product) <= MOST_ROWS;
}

/* ---- Arguments ---- */

static int64_t terms_per_step(const bxi_tile_factors *pair) {
    return BXI_TILE_STEP_BYTES / (int64_t)bx_dtype_size(pair->left.source.dtype);
}

int64_t bxi_tile_chunks(const bxi_tile_factors *pair) {
    return bxi_cuda_divide_up(pair->channels, terms_per_step(pair));
}

static int64_t steps_of(const bxi_tile_problem *problem, const bxi_tile_factors *pair) {
    if (problem->right_form == BXI_FACTOR_PATCHES)
        return bxi_cuda_divide_up(pair->left.mapped.shape.dims[1], terms_per_step(pair));
    int64_t steps = bxi_tile_chunks(pair);
    for (int axis = 0; axis < problem->spatial; axis++) steps *= pair->axes[axis].taps;
    return steps;
}

int64_t bxi_tile_steps(const bxi_tile_problem *problem) {
    int64_t steps = 0;
    for (int i = 0; i < problem->pair_count; i++) steps += steps_of(problem, &problem->pairs[i]);
    return steps;
}

static int64_t pixels_along(const bxi_tile_problem *problem, int axis, bxi_tile_loads loads) {
    return axis == problem->spatial - 1 && loads.strip_width ? loads.strip_width : problem->pixels[axis];
}

static bx_status map_factor(const bxi_launcher *launcher, bxi_cuda_tensor_map *map,
                            const bxi_tile_problem *problem, const bxi_tile_factors *pair, bxi_role role,
                            bxi_tile_loads loads) {
    bool is_left = role == BXI_ROLE_LEFT;
    const bxi_array *array = is_left ? &pair->left.mapped : &pair->right.mapped;
    bxi_factor_form form = is_left ? problem->left_form : problem->right_form;
    int terms = (int)terms_per_step(pair), count = is_left ? loads.rows : loads.width;
    if (form != BXI_FACTOR_PATCHES) {
        bxi_cuda_tiles tiles = {.sizes = {1, form == BXI_FACTOR_ALONG_TERMS ? count : terms, terms},
                                .swizzle_bytes = BXI_TILE_STEP_BYTES,
                                .rounds_to_tf32 = array->dtype == BX_F32};
        return bxi_cuda_map_tiles(launcher, map, array, &tiles);
    }
    bxi_cuda_patches patches = {.pixels = is_left ? count : terms,
                                .channels = terms,
                                .swizzle_bytes = BXI_TILE_STEP_BYTES,
                                .rounds_to_tf32 = array->dtype == BX_F32};
    for (int axis = 0; axis < problem->spatial; axis++) {
        patches.stride[axis] = (int)pair->axes[axis].stride;
        patches.lower[axis] = (int)pair->axes[axis].lower;
        patches.upper[axis] = (int)upper_corner(problem, pair, axis, pixels_along(problem, axis, loads));
    }
    return bxi_cuda_map_patches(launcher, map, array, &patches);
}

static void describe_walk(bxi_tile_pair *walk, const bxi_tile_problem *problem,
                          const bxi_tile_factors *pair) {
    walk->steps = (int)steps_of(problem, pair);
    walk->line_step = (int)pair->conv.window.stride[0];
    walk->chunks = bxi_cuda_axis_of(bxi_tile_chunks(pair));
    int64_t layers = 1;
    for (int i = 0, axis = problem->spatial - 1; axis >= 0; i++, axis--) {
        const bxi_tile_axis *windows = &pair->axes[axis];
        walk->taps[i] = bxi_cuda_axis_of(windows->taps);
        walk->stride[i] = (int)windows->stride;
        walk->lower[i] = (int)windows->lower;
        walk->tap_step[i] = (int)windows->tap_step;
        walk->first_layer += (int)(windows->first_weight * layers);
        walk->layer_steps[i] = (int)(windows->weight_step * layers);
        layers *= pair->weights.dims[2 + axis];
    }
}

bx_status bxi_tile_describe_factors(const bxi_launcher *launcher, bxi_tile_arguments *arguments,
                                    const bxi_tile_problem *problem, bxi_tile_loads loads) {
    for (int i = 0, axis = problem->spatial - 1; axis >= 0; i++, axis--)
        arguments->pixels[i] = bxi_cuda_axis_of(pixels_along(problem, axis, loads));
    arguments->left_layer_step = problem->layers > 1 && problem->pairs->left.mapped.shape.dims[0] > 1;
    arguments->right_layer_step = problem->layers > 1 && problem->pairs->right.mapped.shape.dims[0] > 1;
    for (int i = 0; i < problem->pair_count; i++) {
        bxi_tile_pair *walk = &arguments->pairs[i];
        describe_walk(walk, problem, &problem->pairs[i]);
        if (walk->steps == 0) continue;
        BXI_TRY(map_factor(launcher, &walk->left, problem, &problem->pairs[i], BXI_ROLE_LEFT, loads));
        BXI_TRY(map_factor(launcher, &walk->right, problem, &problem->pairs[i], BXI_ROLE_RIGHT, loads));
    }
    return BX_OK;
}

/* vmap and mapslices. */
#include "support/tensors.h"

static bx_tensor *identity(bx_tensor *x, void *context) {
    (void)context;
    return x;
}

/* The slice's sum, in the shape that the context gives. */
static bx_tensor *total_as(bx_tensor *x, void *shape) {
    return bx_broadcast(bx_sum(x, NULL), *(const bx_shape *)shape);
}

static const bx_mapslices_opts both_ways[] = {{sizeof(bx_mapslices_opts), false},
                                              {sizeof(bx_mapslices_opts), true}};

DEVICE_TEST(results_fill_the_slices_axes) {
    bx_tensor *x = sample_tensor(device, BX_SHAPE(2, 5, 3), 1);
    for (const bx_mapslices_opts *opts = both_ways; opts < both_ways + 2; opts++) {
        bx_tensor *y = bx_mapslices(total_as, &BX_SHAPE(1, 4), x, BX_AXES(0, 1), opts);
        assert_matches(y, bx_broadcast(bx_sum(x, BX_OVER_KEEP(0, 1)), BX_SHAPE(1, 4, 3)));
        assert_matches(bx_mapslices(total_as, &BX_RANK0, x, BX_AXES(0, 2), opts),
                       bx_sum(x, BX_OVER_KEEP(0, 2)));
        y = bx_mapslices(total_as, &BX_SHAPE(7), x, BX_AXES(-1, 0), opts);
        assert_matches(y, bx_broadcast(bx_sum(x, BX_OVER_KEEP(0, 2)), BX_SHAPE(1, 5, 7)));
        assert_identical(bx_mapslices(identity, NULL, x, BX_AXES(0, 1, 2), opts), x);
        assert_identical(bx_mapslices(identity, NULL, x, (bx_axes){0}, opts), x);
        assert_refused(bx_mapslices(total_as, &BX_SHAPE(2, 2), x, BX_AXES(1), opts), BX_ERROR_SHAPE,
                       "mapslices", "[2, 2]");
    }
    assert_refused(bx_mapslices(identity, NULL, x, BX_AXES(3), NULL), BX_ERROR_SHAPE, "mapslices", "axis 3");
    bx_tensor *none = bx_mapslices(total_as, &BX_SHAPE(7), bx_slice(x, 1, 0, 0, 1), BX_AXES(0, 2), NULL);
    assert_kind(none, BX_F32, device, BX_SHAPE(1, 0, 7));
}

DEVICE_TEST(the_gradient_passes_through_to_a_kernel) {
    bx_tensor *image =
        bx_reshape(bx_arange(0, 25, 1, BX_OPTS(tensor, .device = device)), BX_SHAPE(1, 1, 5, 5));
    bx_tensor *kernel = bx_ones(BX_SHAPE(1, 1, 3, 3), BX_LIKE(image)),
              *ones = bx_ones(BX_SHAPE(2, 2), BX_LIKE(image));
    bx_tape *tape = bx_record(BX_LIST(kernel, ones));
    bx_tensor *y = bx_mapslices(identity, NULL, bx_conv(image, kernel, NULL, NULL), BX_AXES(0, 2, 3), NULL);
    assert_kind(y, BX_F32, device, BX_SHAPE(1, 1, 3, 3));
    bx_tensor *other = bx_mapslices(identity, NULL, ones, BX_AXES(0), NULL);
    bx_grads *grads = bx_backward(tape, bx_add(bx_sum(y, NULL), bx_sum(other, NULL)));
    assert_kind(bx_grad(grads, kernel), BX_F32, device, BX_SHAPE(1, 1, 3, 3));
    assert_elements(bx_grad(grads, kernel), 54, 63, 72, 99, 108, 117, 144, 153, 162);
    assert_elements(bx_grad(grads, ones), 1, 1, 1, 1);
}

static bx_tensor *project(bx_tensor *x, void *weight) {
    return bx_softmax(bx_matmul(weight, bx_sub(x, bx_mean(x, NULL))), 0);
}

static uint64_t launches_for(bx_device device, int64_t slices) {
    bx_tensor *x = sample_tensor(device, BX_SHAPE(slices, 8), 1),
              *weight = sample_tensor(device, BX_SHAPE(8, 8), 2);
    uint64_t before = bx_launch_count();
    bx_tape *tape = bx_record(BX_LIST(x, weight));
    bx_tensor *y = bx_mapslices(project, weight, x, BX_AXES(1), NULL);
    assert_ok(bx_grads_check(bx_backward(tape, bx_sum(bx_square(y), NULL))));
    return bx_launch_count() - before;
}

DEVICE_TEST(launches_do_not_grow_with_the_slices) {
    assert_int_equal(launches_for(device, 200), launches_for(device, 8));
}

static bx_tensor *scale_by_host_value(bx_tensor *x, void *context) {
    (void)context;
    return bx_mul_scalar(x, bx_item(bx_max(x, NULL)));
}

DEVICE_TEST(host_reads_need_slice_by_slice) {
    bx_tensor *x = TENSOR(device, BX_SHAPE(2, 2), 1, 2, 4, 3);
    assert_refused(bx_mapslices(scale_by_host_value, NULL, x, BX_AXES(1), NULL), BX_ERROR_TRANSFORM, "item",
                   "slice by slice");
    bx_tape *tape = bx_record(BX_LIST(x));
    bx_tensor *y = bx_mapslices(scale_by_host_value, NULL, x, BX_AXES(1), &both_ways[1]);
    assert_elements(y, 2, 4, 16, 12);
    assert_elements(bx_grad(bx_backward(tape, bx_sum(y, NULL)), x), 2, 2, 4, 4);
}

static void per_sample_gradient(bx_list inputs, bx_tensor **outputs, void *weight) {
    bx_tape *tape = bx_record(BX_LIST(weight));
    outputs[0] = bx_grad(bx_backward(tape, bx_square(bx_matmul(weight, inputs.items[0]))), weight);
}

DEVICE_TEST(per_sample_gradients_of_a_variable) {
    bx_tensor *weight = bx_variable(VECTOR(device, 1, -1)), *grads;
    bx_tensor *samples = TENSOR(device, BX_SHAPE(2, 3), 1, 2, 5, 0, 3, 1);
    assert_ok(bx_vmap(per_sample_gradient, weight, BX_LIST(samples), &grads, 1,
                      BX_OPTS(vmap, .in_axes = (int[]){1}, .out_axes = (int[]){-1})));
    assert_elements(grads, 2, -4, 40, 0, -6, 8);
    bx_free(weight);
}

static void add_noise(bx_list inputs, bx_tensor **outputs, void *generator) {
    outputs[0] = bx_add(inputs.items[0], bx_uniform(generator, BX_RANK0, 0, 1, NULL));
}

static void add_noise_to_each(bx_list inputs, bx_tensor **outputs, void *generator) {
    bx_vmap(add_noise, generator, inputs, outputs, 1, NULL);
}

DEVICE_TEST(each_slice_gets_its_own_draws) {
    bx_tensor *generator = bx_generator(5, device), *twin = bx_generator(5, device), *noise;
    assert_ok(bx_vmap(add_noise_to_each, generator,
                      BX_LIST(bx_zeros(BX_SHAPE(3, 4), BX_OPTS(tensor, .device = device))), &noise, 1, NULL));
    assert_identical(noise, bx_uniform(twin, BX_SHAPE(3, 4), 0, 1, NULL));
    assert_identical(generator, twin);
    bx_free(generator);
    bx_free(twin);
}

static void assign_slice(bx_list inputs, bx_tensor **outputs, void *variable) {
    bx_assign(variable, inputs.items[0]);
    outputs[0] = inputs.items[0];
}

static void leak_slice(bx_list inputs, bx_tensor **outputs, void *leaked) {
    *(bx_tensor **)leaked = bx_keep(bx_neg(inputs.items[0]));
    outputs[0] = inputs.items[0];
}

static void set_nothing(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)inputs, (void)outputs, (void)context;
}

TEST(misuse_is_named) {
    bx_tensor *x = TENSOR(BX_CPU, BX_SHAPE(2, 1), 1, 2), *variable = bx_variable(VECTOR(BX_CPU, 7)), *y,
              *leaked = NULL;
    assert_error(bx_vmap(assign_slice, variable, BX_LIST(x), &y, 1, NULL), BX_ERROR_TRANSFORM, "assign",
                 "vmap");
    assert_elements(variable, 7);
    assert_ok(bx_vmap(leak_slice, &leaked, BX_LIST(x), &y, 1, NULL));
    assert_refused(bx_exp(leaked), BX_ERROR_TRANSFORM, "exp", "escaped");
    assert_error(bx_vmap(set_nothing, NULL, BX_LIST(x), &y, 1, NULL), BX_ERROR_ARGUMENT, "output 0");
    assert_error(bx_vmap(leak_slice, NULL, BX_LIST(x, VECTOR(BX_CPU, 1, 2, 3)), &y, 1, NULL), BX_ERROR_SHAPE,
                 "3 slices");
    assert_error(bx_vmap(NULL, NULL, BX_LIST(x), &y, 1, NULL), BX_ERROR_ARGUMENT, "NULL");
    assert_int_equal(bx_status_of(y), BX_ERROR_ARGUMENT);
    bx_free(leaked);
    bx_free(variable);
}

static void drop_half(bx_list inputs, bx_tensor **outputs, void *generator) {
    outputs[0] = bx_dropout(inputs.items[0], generator, 0.5, NULL);
}

typedef struct taped {
    bx_tape *tape;
    bx_tensor *x, *y;
} taped;

static void pull_back(bx_list upstream, bx_tensor **outputs, void *context) {
    const taped *run = context;
    outputs[0] = bx_grad(bx_pullback(run->tape, BX_LIST(run->y), upstream, NULL), run->x);
}

DEVICE_TEST(a_mapped_pullback_sees_the_draws_of_its_checkpoint) {
    bx_tensor *generator = bx_generator(3, device), *rows;
    taped run = {.x = bx_ones(BX_SHAPE(32), BX_OPTS(tensor, .device = device))};
    run.tape = bx_record(BX_LIST(run.x));
    assert_ok(bx_checkpoint(drop_half, generator, BX_LIST(run.x), &run.y, 1, NULL));
    assert_ok(bx_vmap(pull_back, &run, BX_LIST(bx_ones(BX_SHAPE(3, 32), BX_LIKE(run.x))), &rows, 1, NULL));
    assert_identical(rows, bx_broadcast(run.y, BX_SHAPE(3, 32)));
    bx_free(generator);
}

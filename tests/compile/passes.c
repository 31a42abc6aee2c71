/* Each pass alone: it keeps the result, and it does what it is for. */
#include "compile/plans.h"

#include <string.h>

static void check_launches(int line, trial *self, const char *wanted, long expected) {
    static plan_report report;
    compile_with(self, wanted, &report);
    if (report.launches != expected)
        test_fail_at(__FILE__, line, "expected %ld launches:\n%s", expected, report.text);
}

#define assert_launches(self, wanted, expected) check_launches(__LINE__, (self), (wanted), (expected))

FUNCTION(repeats, bx_add(bx_mul_scalar(bx_sin(x), 2), bx_mul_scalar(bx_sin(x), 2)))
FUNCTION(nearly_repeats, bx_add(bx_mul_scalar(x, 2), bx_mul_scalar(x, 3)))

DEVICE_TEST(share) {
    trial self = {repeats, sample_tensor(device, BX_SHAPE(8), 1)};
    assert_launches(&self, "", 5);
    assert_launches(&self, "share", 3);
    self.f = nearly_repeats;
    assert_launches(&self, "share", 3);
}

FUNCTION(wasteful, (bx_exp(bx_matmul(x, x)), bx_neg(x)))

DEVICE_TEST(dead_code) {
    trial self = {wasteful, sample_tensor(device, BX_SHAPE(4, 4), 1)};
    assert_launches(&self, "", 3);
    assert_launches(&self, "dead-code", 1);
}

FUNCTION(with_table, bx_add(x, bx_sin(bx_matmul(c[0], c[0]))))

DEVICE_TEST(fold_constants) {
    trial self = {
        with_table, sample_tensor(device, BX_SHAPE(4, 4), 1), {sample_tensor(device, BX_SHAPE(4, 4), 2)}};
    assert_launches(&self, "", 3);
    assert_launches(&self, "fold-constants", 1);
}

static bx_tensor *residual_block(bx_tensor *x, bx_tensor *const *c) {
    bx_tensor *y = bx_conv(x, c[0], c[1], BX_OPTS(conv, .pad = {1, 1}));
    return bx_relu(bx_add(x, bx_batch_norm(y, c[2], c[3], c[4], c[5], NULL)));
}

static trial block_trial(bx_device device, bx_layout layout) {
    trial self = {residual_block,
                  bx_to_layout(sample_tensor(device, BX_SHAPE(2, 8, 5, 5), 1), layout),
                  {sample_tensor(device, BX_SHAPE(8, 8, 3, 3), 2)}};
    for (int i = 1; i < 6; i++)
        self.captured[i] = bx_exp(sample_tensor(device, BX_SHAPE(8), (uint64_t)i + 2));
    return self;
}

DEVICE_TEST(fold_norms_and_epilogues) {
    trial self = block_trial(device, BX_LAYOUT_CHANNELS_LAST);
    assert_launches(&self, "dead-code fold-constants", 4);
    assert_launches(&self, "dead-code fold-constants fold-norms", 3);
    assert_launches(&self, "dead-code fold-constants fold-norms fuse-loops epilogues", 1);
}

FUNCTION(dense_block, bx_relu(bx_add(bx_linear(x, c[0], c[1]), x)))

DEVICE_TEST(epilogues_reach_through_a_reshape) {
    trial self = {dense_block,
                  sample_tensor(device, BX_SHAPE(2, 3, 8), 1),
                  {sample_tensor(device, BX_SHAPE(8, 8), 2), sample_tensor(device, BX_SHAPE(8), 3)}};
    assert_launches(&self, "dead-code", 3);
    assert_launches(&self, "dead-code fuse-loops epilogues", 1);
}

DEVICE_TEST(layout) {
    static plan_report report;
    trial self = block_trial(device, BX_LAYOUT_ROW_MAJOR);
    compile_with(&self, "", &report);
    assert_null(strstr(report.text, "/200,1,40,8"));
    compile_with(&self, "layout", &report);
    assert_non_null(strstr(report.text, "/200,1,40,8"));
}

FUNCTION(logistic, bx_sigmoid(bx_linear(x, c[0], c[1])))

GPU_TEST(thin_products) {
    trial self = {logistic,
                  sample_tensor(device, BX_SHAPE(50, 13), 1),
                  {sample_tensor(device, BX_SHAPE(1, 13), 2), sample_tensor(device, BX_SHAPE(1), 3)}};
    assert_launches(&self, "fuse-loops", 2);
    assert_launches(&self, "fuse-loops thin-products", 1);
}

static bx_tensor *standardise(bx_tensor *x, void *context) {
    (void)context;
    return bx_tanh(bx_div(bx_sub(x, bx_mean(x, NULL)), bx_std(x, NULL)));
}

static bx_tensor *total(bx_tensor *x, void *context) {
    return bx_sum(bx_mapslices(standardise, context, x, BX_AXES(1, 2), NULL), NULL);
}

FUNCTION(gradient_over_slices, bx_gradient(total, NULL, x))
FUNCTION(through_views,
         bx_exp(bx_flip(bx_reshape(bx_sin(bx_transpose(x, 0, 2)), BX_SHAPE(-1, 4)), BX_AXES(1))))

DEVICE_TEST(fuse_loops) {
    trial self = {gradient_over_slices, sample_tensor(device, BX_SHAPE(4, 6, 10), 1)};
    assert_launches(&self, "fuse-loops", 1);
    self.f = through_views;
    assert_launches(&self, "", 3);
    assert_launches(&self, "fuse-loops", 1);
}

FUNCTION(normalised, bx_relu(bx_batch_norm(x, NULL, NULL, NULL, NULL, NULL)))

DEVICE_TEST(split_loops) {
    trial self = {normalised, sample_tensor(device, BX_SHAPE(5000, 8), 1)};
    assert_launches(&self, "", 2);
    assert_launches(&self, "split-loops", 4);
    assert_launches(&self, "split-loops fuse-loops", 3);
    self.x = bx_cast(self.x, BX_BF16);
    assert_launches(&self, "split-loops fuse-loops", 2);
}

/* Each part is made from all the channels before it. */
static bx_tensor *growing(bx_tensor *x, bx_tensor *const *c) {
    x = bx_sin(x);
    for (int i = 0; i < 3; i++) {
        bx_tensor *scaled = bx_mul(x, bx_slice(c[0], 0, 0, bx_dim(x, 1), 1));
        x = bx_concat(BX_LIST(x, bx_slice(bx_cos(bx_flip(scaled, BX_AXES(1))), 1, 0, 16, 1)), 1);
    }
    return bx_neg(x);
}

DEVICE_TEST(nest_buffers) {
    for (int rows = 1; rows <= 5; rows += 4) {
        trial self = {
            growing, sample_tensor(device, BX_SHAPE(rows, 32), 1), {sample_tensor(device, BX_SHAPE(64), 2)}};
        assert_launches(&self, "", 14);
        assert_launches(&self, "nest-buffers", 11);
    }
}

FUNCTION(narrow_parts, bx_concat(BX_LIST(bx_sin(x), x, bx_cos(x)), 1))

DEVICE_TEST(narrow_parts_of_a_concatenation_share_a_loop) {
    for (int width = 1; width <= 5; width += 4) {
        trial self = {narrow_parts, sample_tensor(device, BX_SHAPE(7, width), 1)};
        assert_launches(&self, "fuse-loops", 1);
    }
}

/* As a U-Net joins an enlarged image to one that it has also pooled. */
static bx_tensor *skipping(bx_tensor *x, bx_tensor *const *c) {
    (void)c;
    bx_tensor *skip = bx_sin(x), *small = bx_max_pool(skip, BX_SHAPE(2, 2), NULL);
    bx_tensor *joined = bx_concat(BX_LIST(bx_resize(small, BX_OPTS(resize, .scale = {2, 2})), skip), 1);
    return bx_cumsum(joined, 1);
}

GPU_TEST(pooling_and_resizing_work_within_a_concatenation) {
    for (bx_layout layout = BX_LAYOUT_ROW_MAJOR; layout <= BX_LAYOUT_CHANNELS_LAST; layout++) {
        trial self = {skipping, bx_to_layout(sample_tensor(device, BX_SHAPE(2, 32, 12, 12), 1), layout)};
        assert_launches(&self, "nest-buffers", 4);
    }
}

/* The base is needed as it was, after its copy has been changed. */
static bx_tensor *overwriting(bx_tensor *x, bx_tensor *const *c) {
    bx_tensor *base = bx_sin(x);
    bx_tensor *padded = bx_pad(base, BX_SHAPE(4), BX_SHAPE(4), NULL);
    return bx_add(bx_sum(bx_mul(padded, c[0]), NULL), base);
}

DEVICE_TEST(nested_buffers_are_never_overwritten) {
    trial self = {
        overwriting, sample_tensor(device, BX_SHAPE(3, 32), 1), {sample_tensor(device, BX_SHAPE(1), 2)}};
    static plan_report report;
    compile_with(&self, "", &report);
    assert_launches(&self, "nest-buffers", report.launches);
}

static uint64_t joining_seed;

static int64_t choose(uint64_t *state, int64_t count) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)(*state >> 33U) % count;
}

static bx_tensor *random_view(bx_tensor *x, uint64_t *state) {
    int axis = (int)choose(state, 3);
    switch (choose(state, 6)) {
    case 0: return bx_flip(x, BX_AXES(axis));
    case 1: return bx_slice(x, axis, 1, bx_dim(x, axis), 2);
    case 2: return bx_slice(bx_reshape(x, BX_SHAPE(-1)), 0, 5, 60, 3);
    case 3: return bx_transpose(x, axis, 2);
    default: return x;
    }
}

/* Joins values, some twice, and reads them through views before and after. */
static bx_tensor *joining(bx_tensor *x, bx_tensor *const *c) {
    (void)c;
    uint64_t state = joining_seed;
    int axis = (int)choose(&state, 3);
    bx_tensor *values[7] = {bx_sin(x), bx_cos(x)}, *total = bx_mean(x, NULL);
    for (int count = 2; count < 7; count++) {
        bx_tensor *first = values[choose(&state, count)], *second = values[choose(&state, count)];
        if (choose(&state, 2)) second = bx_mul(second, total);
        if (!choose(&state, 4)) first = bx_slice_update(first, total, axis, 0, 1, 1);
        values[count] = bx_concat(BX_LIST(first, second), axis);
        bx_tensor *view = random_view(values[choose(&state, count + 1)], &state);
        total = bx_sin(bx_add(total, bx_mean(bx_square(view), NULL)));
    }
    return bx_mul(values[6], total);
}

DEVICE_TEST(random_concatenations) {
    static plan_report report;
    trial self = {joining, sample_tensor(device, BX_SHAPE(2, 3, 16), 1)};
    for (joining_seed = 0; joining_seed < (device.kind == BX_DEVICE_CPU ? 200 : 4); joining_seed++)
        compile_with(&self, joining_seed % 2 ? "nest-buffers in-place" : "fuse-loops nest-buffers in-place",
                     &report);
}

/* The product in the middle reuses the memory of the pooling's input, once that is free. */
static bx_tensor *gradient_through_pooling(bx_tensor *x, bx_tensor *const *c) {
    bx_tape *tape = bx_record(BX_LIST(x));
    bx_tensor *pooled =
        bx_max_pool(bx_sin(x), BX_SHAPE(3, 3), BX_OPTS(pool, .stride = {2, 2}, .pad = {1, 1}));
    return bx_grad(bx_backward(tape, bx_sum(bx_square(bx_matmul(pooled, c[0])), NULL)), x);
}

GPU_TEST(mark_maxima) {
    static plan_report report;
    trial self = {gradient_through_pooling,
                  sample_tensor(device, BX_SHAPE(2, 8, 32, 32), 1),
                  {sample_tensor(device, BX_SHAPE(16, 64), 2)}};
    compile_with(&self, "fuse-loops", &report);
    long unmarked_bytes = report.arena_bytes;
    compile_with(&self, "fuse-loops mark-maxima", &report);
    assert_in_range(report.arena_bytes, 1, unmarked_bytes - 1);
}

FUNCTION(chain, bx_sum(bx_sin(bx_cos(bx_exp(bx_neg(bx_abs(x))))), NULL))

DEVICE_TEST(memory_is_reused) {
    static plan_report report;
    trial self = {chain, sample_tensor(device, BX_SHAPE(1024), 1)};
    compile_with(&self, "", &report);
    assert_int_equal(report.arena_bytes, 2 * 4096);
    compile_with(&self, "in-place", &report);
    assert_int_equal(report.arena_bytes, 4096);
}

enum {
    PARAMETERS = 40
};

/* The last parameter's update reads the first's, so those two cannot share a launch. */
static void decay_all(bx_list inputs, bx_tensor **outputs, void *context) {
    bx_tensor **parameters = context;
    for (int i = 0; i < PARAMETERS; i++) {
        bx_tensor *term = i == PARAMETERS - 1 ? bx_select(parameters[0], 0, 0) : inputs.items[0];
        bx_assign(parameters[i], bx_add(bx_mul_scalar(parameters[i], 0.5), term));
    }
    outputs[0] = inputs.items[0];
}

static bx_tensor *with_cast_variables(bx_tensor *x, bx_tensor *const *c) {
    for (int i = 0; i < 3; i++) {
        x = bx_matmul(x, bx_cast(c[i], BX_F32));
        bx_assign(c[i], bx_transpose(c[i], 0, 1));
        bx_assign(c[i], bx_transpose(c[i], 0, 1));
    }
    return x;
}

GPU_TEST(casts_of_variables_share_a_launch) {
    trial self = {with_cast_variables, sample_tensor(device, BX_SHAPE(4, 4), 1)};
    for (int i = 0; i < 3; i++)
        self.captured[i] =
            bx_variable(bx_cast(sample_tensor(device, BX_SHAPE(4, 4), (uint64_t)i + 2), BX_F64));
    static plan_report report;
    compile_with(&self, "batch-updates", &report);
    assert_non_null(strstr(report.text, "casts"));
    for (int i = 0; i < 3; i++) bx_free(self.captured[i]);
}

GPU_TEST(batch_updates) {
    bx_tensor *parameters[2][PARAMETERS], *x = TENSOR(device, BX_RANK0, 3), *y;
    for (int i = 0; i < 2 * PARAMETERS; i++) {
        int index = i / 2;
        parameters[i % 2][index] = bx_variable(
            sample_tensor(device, BX_SHAPE(index % 8 ? 2 + index : 8000 + index), (uint64_t)index));
    }
    bx_compiled *compiled = bx_compile(decay_all, parameters[0], 1, NULL);
    assert_ok(bx_call(compiled, BX_LIST(x), &y));
    bx_profile *profile = bx_profile_begin(NULL); /* so that each launch counts, rather than the graph */
    uint64_t before = bx_launch_count();
    bx_call(compiled, BX_LIST(x), &y);
    uint64_t launches = bx_launch_count() - before;
    bx_profile_free(profile);
    assert_int_equal(launches, 2);
    bx_compiled_free(compiled);
    for (int i = 0; i < 2; i++) decay_all(BX_LIST(x), &y, parameters[1]);
    for (int i = 0; i < PARAMETERS; i++) {
        assert_identical(parameters[0][i], parameters[1][i]);
        bx_free(parameters[0][i]);
        bx_free(parameters[1][i]);
    }
}

/* The captures are each edge's source, target and weight. */
static bx_tensor *pass_messages(bx_tensor *x, void *context) {
    bx_tensor *const *c = context;
    x = bx_index_add(x, c[1], bx_take(x, c[0], 0), 0);
    x = bx_index_add(bx_zeros(bx_shape_of(x), BX_LIKE(x)), c[1], bx_mul(c[2], bx_take(x, c[0], 0)), 0);
    return bx_sum(bx_square(x), NULL);
}

FUNCTION(message_gradient, bx_gradient(pass_messages, (void *)c, x))
FUNCTION(largest_message,
         bx_index_scatter(x, c[1], bx_take(x, c[0], 0), 0, BX_OPTS(scatter, .mode = BX_SCATTER_MAX)))

static int count_of(const char *text, const char *word) {
    int count = 0;
    for (; (text = strstr(text, word)); text++) count++;
    return count;
}

DEVICE_TEST(scatters) {
    enum {
        NODES = 150,
        EDGES = 600,
        FEATURES = 16
    };
    static plan_report report;
    bx_tensor *generator = bx_generator(1, device);
    const bx_tensor_opts *integers = BX_OPTS(tensor, .dtype = BX_I64, .device = device);
    trial self = {.f = message_gradient,
                  .x = sample_tensor(device, BX_SHAPE(NODES, FEATURES), 1),
                  .captured = {bx_random_integers(generator, BX_SHAPE(EDGES), -NODES, NODES, integers),
                               bx_random_integers(generator, BX_SHAPE(EDGES), 0, NODES, integers),
                               sample_tensor(device, BX_SHAPE(EDGES, 1), 2)}};
    bx_free(generator);
    compile_with(&self, "scatters dead-code", &report);
    if (device.kind != BX_DEVICE_CPU &&
        (count_of(report.text, "= sort_indices") != 2 || count_of(report.text, "= gather")))
        test_fail("expected a sort for each index, and no gather:\n%s", report.text);
    self.f = largest_message;
    assert_launches(&self, "scatters dead-code", 2);
}

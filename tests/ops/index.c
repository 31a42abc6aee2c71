/* Indexing, running sums and ordering. */
#include "support/harness.h"

#define ANY_DTYPE .traits = (OP_INTEGERS | OP_BOOLS)

typedef struct axis_case {
    int axis;
    bx_scatter_mode mode;
    bool exclude_base, descending;
    int64_t k; /* of top-k */
} axis_case;

/* The position in `x` of an element whose index along the axis is replaced. */
static int64_t position_with(const host_array *x, const bx_shape *shape, int64_t position, int axis,
                             double along) {
    int64_t index[BX_MAX_RANK];
    host_unravel(shape, position, index);
    index[axis] = (int64_t)along + (along < 0 ? x->shape.dims[axis] : 0);
    return host_position(&x->shape, index);
}

static bx_tensor *run_gather(bx_tensor *const *in, const void *data) {
    return bx_gather(in[0], in[1], ((const axis_case *)data)->axis);
}

static host_array gathered(const host_array *in, const void *data) {
    host_array result = host_zeros(in[1].shape);
    for (int64_t i = 0; i < result.count; i++)
        result.at[i] =
            in->at[position_with(in, &result.shape, i, ((const axis_case *)data)->axis, in[1].at[i])];
    return result;
}

static bx_tensor *run_take(bx_tensor *const *in, const void *data) {
    (void)data;
    return bx_take(in[0], in[1], -2);
}

static bx_tensor *run_embedding(bx_tensor *const *in, const void *data) {
    (void)data;
    return bx_embedding(in[0], in[1], NULL);
}

/* Takes a matrix of indices along the last axis but one. */
static host_array taken(const host_array *in, const void *data) {
    (void)data;
    bx_shape shape = in->shape;
    int64_t rows = shape.dims[shape.rank - 2], columns = shape.dims[shape.rank - 1];
    shape.dims[shape.rank - 2] = in[1].shape.dims[0];
    shape.dims[shape.rank - 1] = in[1].shape.dims[1];
    shape.dims[shape.rank++] = columns;
    host_array result = host_zeros(shape);
    for (int64_t i = 0; i < result.count; i++) {
        int64_t row = ((int64_t)in[1].at[i / columns % in[1].count] + rows) % rows;
        result.at[i] = in->at[(i / columns / in[1].count * rows + row) * columns + i % columns];
    }
    return result;
}

static bx_tensor *run_scatter(bx_tensor *const *in, const void *data) {
    const axis_case *self = data;
    return bx_scatter(in[0], in[1], in[2], self->axis, BX_OPTS(scatter, self->mode, self->exclude_base));
}

static host_array scattered(const host_array *in, const void *data) {
    const axis_case *self = data;
    host_array result = host_zeros(in->shape), counts = host_zeros(in->shape);
    for (int64_t i = 0; i < result.count; i++) result.at[i] = in->at[i], counts.at[i] = !self->exclude_base;
    for (int64_t i = 0; i < in[1].count; i++) {
        int64_t target = position_with(in, &in[1].shape, i, self->axis, in[1].at[i]);
        double old = result.at[target], update = in[2].at[i % in[2].count];
        double combined[] = {update,      old + update, old * update, fmax(old, update), fmin(old, update),
                             old + update};
        result.at[target] = counts.at[target]++ > 0 ? combined[self->mode] : update;
    }
    for (int64_t i = 0; self->mode == BX_SCATTER_MEAN && i < result.count; i++)
        result.at[i] /= fmax(counts.at[i], 1);
    return result;
}

static bx_tensor *run_index_scatter(bx_tensor *const *in, const void *data) {
    const axis_case *self = data;
    return bx_index_scatter(in[0], in[1], in[2], self->axis,
                            BX_OPTS(scatter, self->mode, self->exclude_base));
}

static bx_tensor *run_index_add(bx_tensor *const *in, const void *data) {
    return bx_index_add(in[0], in[1], in[2], ((const axis_case *)data)->axis);
}

/* Along the middle axis of three. The updates' shape is a tail of that of the slices. */
static host_array scattered_slices(const host_array *in, const void *data) {
    int64_t columns = in->shape.dims[2];
    host_array indices = host_zeros(BX_SHAPE(in->shape.dims[0], in[1].count, columns));
    for (int64_t i = 0; i < indices.count; i++) indices.at[i] = in[1].at[i / columns % in[1].count];
    return scattered((host_array[]){in[0], indices, in[2]}, data);
}

static bx_tensor *run_one_hot(bx_tensor *const *in, const void *data) {
    (void)data;
    return bx_one_hot(in[0], 5, BX_LIKE(in[1]));
}

static host_array one_hot(const host_array *in, const void *data) {
    (void)data;
    host_array result = host_zeros(BX_SHAPE(in->shape.dims[0], in->shape.dims[1], 5));
    for (int64_t i = 0; i < in->count; i++) result.at[i * 5 + (int64_t)in->at[i]] = 1;
    return result;
}

static bx_tensor *run_masked_select(bx_tensor *const *in, const void *data) {
    (void)data;
    return bx_masked_select(in[0], in[1]);
}

static host_array selected(const host_array *in, const void *data) {
    (void)data;
    host_array result = host_zeros(in->shape);
    result.count = 0;
    for (int64_t i = 0; i < in->count; i++)
        if (in[1].at[i % in[1].count] != 0) result.at[result.count++] = in->at[i];
    result.shape = BX_SHAPE(result.count);
    return result;
}

static bx_tensor *run_cumsum(bx_tensor *const *in, const void *data) {
    return bx_cumsum(in[0], ((const axis_case *)data)->axis);
}

static host_array running_sums(const host_array *in, const void *data) {
    int axis = ((const axis_case *)data)->axis;
    host_array result = host_zeros(in->shape);
    for (int64_t i = 0, index[BX_MAX_RANK]; i < result.count; i++) {
        host_unravel(&in->shape, i, index);
        for (int64_t j = 0; j <= index[axis]; j++)
            result.at[i] += in->at[position_with(in, &in->shape, i, axis, (double)j)];
    }
    return result;
}

static bx_tensor *run_sort(bx_tensor *const *in, const void *data) {
    const axis_case *self = data;
    return bx_sort(in[0], self->axis, BX_OPTS(sort, self->descending));
}

static bx_tensor *run_argsort(bx_tensor *const *in, const void *data) {
    const axis_case *self = data;
    return bx_argsort(in[0], self->axis, BX_OPTS(sort, self->descending));
}

static bx_tensor *run_top_k(bx_tensor *const *in, const void *data) {
    const axis_case *self = data;
    bx_tensor *values;
    bx_top_k(in[0], self->axis, self->k, &values, NULL, BX_OPTS(top_k, .smallest = !self->descending));
    return values;
}

/* An element's place is the number of those that must come before it. */
static host_array order(const host_array *in, const void *data) {
    const axis_case *self = data;
    bx_shape shape = in->shape;
    if (self->k) shape.dims[self->axis] = self->k;
    host_array result = host_zeros(shape);
    for (int64_t i = 0, index[BX_MAX_RANK]; i < in->count; i++) {
        host_unravel(&in->shape, i, index);
        int64_t place = 0;
        for (int64_t j = 0; j < in->shape.dims[self->axis]; j++) {
            double other = in->at[position_with(in, &in->shape, i, self->axis, (double)j)];
            place += other == in->at[i] ? j < index[self->axis] : (other > in->at[i]) == self->descending;
        }
        if (place < shape.dims[self->axis])
            result.at[position_with(&result, &in->shape, i, self->axis, (double)place)] =
                (double)index[self->axis];
    }
    return result;
}

static host_array sorted(const host_array *in, const void *data) {
    return gathered((host_array[]){*in, order(in, data)}, data);
}

// clang-format off
#define ALONG(...) .data = (&(axis_case){__VA_ARGS__})
#define SCATTER(...) run_scatter, scattered, ALONG(1, __VA_ARGS__), .inputs = {INPUT(ANY, 4, 2), {DIMS(ANY, 5, 2), -4, 4, BX_I64}, INPUT(ANY, 5, 2)}
#define SLICES(...) run_index_scatter, scattered_slices, ALONG(1, __VA_ARGS__), .inputs = {INPUT(ANY, 4, 2), {DIMS(5), -4, 4, BX_I64}, INPUT(ANY, 5, 2)}

static const op_row rows[] = {
    {"gather", run_gather, gathered, ALONG(1), .inputs = {INPUT(ANY, 4, 3), {DIMS(ANY, 6, 3), -4, 4, BX_I64}}, ANY_DTYPE},
    {"gather/any_count", run_gather, gathered, ALONG(0), .inputs = {INPUT(5, 2), {DIMS(ANY, 2), 0, 5, BX_U8}}},
    {"take", run_take, taken, .inputs = {INPUT(2, 4, 3), {DIMS(ANY, 2), -4, 4, BX_I32}}, ANY_DTYPE},
    {"embedding", run_embedding, taken, .inputs = {INPUT(6, 4), {DIMS(ANY, 3), 0, 6, BX_I64}}},
    {"scatter", SCATTER(BX_SCATTER_SET), ANY_DTYPE},
    {"scatter/add", SCATTER(BX_SCATTER_ADD), ANY_DTYPE},
    {"scatter/mul", SCATTER(BX_SCATTER_MUL), ANY_DTYPE},
    {"scatter/max", SCATTER(BX_SCATTER_MAX), ANY_DTYPE},
    {"scatter/min", SCATTER(BX_SCATTER_MIN), ANY_DTYPE},
    {"scatter/mean", SCATTER(BX_SCATTER_MEAN)},
    {"scatter/add_without_base", SCATTER(BX_SCATTER_ADD, true), ANY_DTYPE},
    {"scatter/mul_without_base", SCATTER(BX_SCATTER_MUL, true), ANY_DTYPE},
    {"scatter/max_without_base", SCATTER(BX_SCATTER_MAX, true), ANY_DTYPE},
    {"scatter/min_without_base", SCATTER(BX_SCATTER_MIN, true), ANY_DTYPE},
    {"scatter/mean_without_base", SCATTER(BX_SCATTER_MEAN, true)},
    {"scatter/any_count_broadcast", run_scatter, scattered, ALONG(0, BX_SCATTER_ADD), .inputs = {INPUT(4, 3), {DIMS(ANY, 3), 0, 4, BX_I32}, INPUT(3)}},
    {"index_scatter", SLICES(BX_SCATTER_SET), ANY_DTYPE},
    {"index_scatter/max", SLICES(BX_SCATTER_MAX)},
    {"index_scatter/mean_without_base", SLICES(BX_SCATTER_MEAN, true)},
    {"index_add", run_index_add, scattered_slices, ALONG(1, BX_SCATTER_ADD), .inputs = {INPUT(2, 4, 3), {DIMS(ANY, 2), -4, 4, BX_I32}, INPUT(2, ANY, 2, 3)}, ANY_DTYPE},
    {"index_add/sorted_and_broadcast", run_index_add, scattered_slices, ALONG(1, BX_SCATTER_ADD), .inputs = {INPUT(ANY, 20, 2), {DIMS(35), -20, 20, BX_I64}, INPUT(35, 2)}},
    {"one_hot", run_one_hot, one_hot, .inputs = {{DIMS(ANY, 2), 0, 5, BX_I64}, INPUT(1)}, ANY_DTYPE},
    {"masked_select", run_masked_select, selected, .inputs = {INPUT(2, ANY, 4), {DIMS(ANY, 4), 0, 2, BX_BOOL}}, .traits = OP_INTEGERS | OP_BOOLS | OP_DATA_DEPENDENT},
    {"cumsum", run_cumsum, running_sums, ALONG(1), .inputs = {INPUT(2, ANY, 3)}, ANY_DTYPE},
    {"cumsum/last_axis", run_cumsum, running_sums, ALONG(1), .inputs = {INPUT(ANY, 9)}},
    {"sort", run_sort, sorted, ALONG(1), .inputs = {INPUT(2, ANY, 3)}, ANY_DTYPE},
    {"sort/descending", run_sort, sorted, ALONG(1, .descending = true), .inputs = {INPUT(ANY, 7)}},
    {"argsort", run_argsort, order, ALONG(0, .descending = true), .inputs = {INPUT(ANY, 4)}, ANY_DTYPE, .result = BX_I64},
    {"top_k", run_top_k, sorted, ALONG(1, .descending = true, .k = 3), .inputs = {INPUT(ANY, 8)}, ANY_DTYPE},
    {"top_k/smallest", run_top_k, sorted, ALONG(0, .k = 2), .inputs = {INPUT(5, ANY)}},
};
// clang-format on
REGISTER_OP_ROWS(rows)

#define INDICES(...) host_upload(HOST_VALUES(__VA_ARGS__), BX_I64, device)

DEVICE_TEST(repeated_indices_add_their_gradients) {
    bx_tensor *x = VECTOR(device, 5, 6, 7), *indices = INDICES(2, 0, 2, 2),
              *upstream = VECTOR(device, 1, 2, 3, 4);
    bx_tape *tape = bx_record(BX_LIST(x));
    bx_grads *grads = bx_backward(tape, bx_sum(bx_mul(bx_take(x, indices, 0), upstream), NULL));
    assert_elements(bx_grad(grads, x), 2, 0, 8);
}

static bx_grads *scatter_gradients(bx_scatter_mode mode, bx_tensor *base, bx_tensor *indices,
                                   bx_tensor *updates) {
    bx_tape *tape = bx_record(BX_LIST(base, updates));
    return bx_backward(tape, bx_sum(bx_scatter(base, indices, updates, 0, BX_OPTS(scatter, mode)), NULL));
}

DEVICE_TEST(scatter_shares_the_gradient_among_ties) {
    bx_tensor *base = VECTOR(device, 3, 9), *updates = VECTOR(device, 3, 1, 3, 3, 2);
    bx_grads *grads = scatter_gradients(BX_SCATTER_MAX, base, INDICES(0, 0, 0, 0, 1), updates);
    assert_elements(bx_grad(grads, base), 0.25, 1);
    assert_elements(bx_grad(grads, updates), 0.25, 0, 0.25, 0.25, 0);
}

static void scatter_product(bx_list inputs, bx_tensor **outputs, void *indices) {
    outputs[0] = bx_scatter(inputs.items[0], indices, inputs.items[1], 0, BX_OPTS(scatter, BX_SCATTER_MUL));
}

DEVICE_TEST(scatter_differentiates_products_with_zeros) {
    bx_tensor *base = VECTOR(device, 2, 0, 0), *updates = VECTOR(device, 0, 3, 0, 5, 7),
              *indices = INDICES(0, 0, 1, 1, 2);
    bx_grads *grads = scatter_gradients(BX_SCATTER_MUL, base, indices, updates);
    assert_elements(bx_grad(grads, base), 0, 0, 7);
    assert_elements(bx_grad(grads, updates), 6, 0, 0, 0, 0);
    bx_list wide = BX_LIST(bx_cast(base, BX_F64), bx_cast(updates, BX_F64));
    assert_ok(bx_check_gradients(scatter_product, indices, wide, 1, BX_OPTS(check_gradients, .order = 2)));
}

DEVICE_TEST(scatter_rounds_the_mean_of_integers_down) {
    bx_tensor *base = TYPED_TENSOR(BX_I8, device, BX_SHAPE(3), 100, -1, 4);
    assert_elements(bx_scatter(base, INDICES(0, 1), INDICES(103, -2), 0, BX_OPTS(scatter, BX_SCATTER_MEAN)),
                    101, -2, 4);
}

DEVICE_TEST(c_numbers_serve_as_indices_and_updates) {
    bx_tensor *x = TENSOR(device, BX_SHAPE(2, 2), 1, 2, 3, 4);
    assert_elements(bx_take(x, bx_integer(-1), 1), 2, 4);
    assert_elements(bx_scatter(VECTOR(device, 1, 2), INDICES(1), bx_scalar(0.5), 0, NULL), 1, 0.5);
    assert_kind(bx_one_hot(bx_integer(1), 3, BX_OPTS(tensor, .device = device)), BX_F32, device, BX_SHAPE(3));
}

DEVICE_TEST(the_padding_row_of_an_embedding_gets_no_gradient) {
    bx_tensor *weight = TENSOR(device, BX_SHAPE(3, 1), 5, 6, 7), *indices = INDICES(2, 0, 2, 0);
    bx_tape *tape = bx_record(BX_LIST(weight));
    bx_tensor *found = bx_embedding(weight, indices, BX_OPTS(embedding, .padding_index = BX_SOME(-1)));
    assert_elements(bx_grad(bx_backward(tape, bx_sum(found, NULL)), weight), 2, 0, 0);
    assert_elements(found, 7, 5, 7, 5);
}

DEVICE_TEST(nan_sorts_as_the_largest_and_ties_keep_their_order) {
    bx_tensor *x = VECTOR(device, 1, NAN, INFINITY, 1, -3), *values, *indices;
    assert_elements(bx_argsort(x, 0, NULL), 4, 0, 3, 2, 1);
    assert_ok(bx_top_k(x, -1, 4, &values, &indices, NULL));
    assert_elements(values, NAN, INFINITY, 1, 1);
    assert_elements(indices, 1, 2, 0, 3);
}

/* A GPU makes elements from their keys, which both zeros share, and all NaNs. */
DEVICE_TEST(sorting_keeps_the_bits_of_elements) {
    static const int64_t lengths[] = {300, 5000};
    bx_tensor *special = VECTOR(device, 0.0, -0.0, NAN, -NAN, -INFINITY, 1e-7, -1e-7, -0.0, 0.0);
    for (bx_dtype dtype = BX_F64; dtype <= BX_BOOL; dtype++) {
        bx_tensor *numbers = bx_mul_scalar(sample_tensor(device, BX_SHAPE(lengths[dtype % 2]), 1), 100);
        bx_tensor *x = bx_cast(bx_concat(BX_LIST(special, numbers, special), 0), dtype);
        const bx_sort_opts *order = BX_OPTS(sort, .descending = dtype % 3 == 0);
        size_t bytes = (size_t)bx_numel(x) * bx_dtype_size(dtype);
        static double got[6000], expected[6000];
        assert_ok(bx_to_host(bx_sort(x, 0, order), got, bytes));
        assert_ok(bx_to_host(bx_gather(x, bx_argsort(x, 0, order), 0), expected, bytes));
        assert_memory_equal(got, expected, bytes);
    }
}

static bx_status status_after_waiting(bx_tensor *x, bx_device device) {
    return bx_status_of(x) != BX_OK ? bx_status_of(x) : bx_synchronize(device);
}

DEVICE_TEST(an_index_out_of_range_is_reported_and_leaves_the_device_usable) {
    bx_tensor *x = VECTOR(device, 5, 6, 7);
    assert_error(status_after_waiting(bx_take(x, INDICES(1, 17), 0), device), BX_ERROR_INDEX, "take", "17",
                 "3");
    assert_error(status_after_waiting(bx_scatter(x, INDICES(-4), bx_scalar(1), 0, NULL), device),
                 BX_ERROR_INDEX, "scatter", "-4");
    assert_error(status_after_waiting(bx_one_hot(INDICES(9), 9, NULL), device), BX_ERROR_INDEX, "one_hot",
                 "9");
    assert_elements(bx_take(x, INDICES(1), 0), 6);
}

static void embed(bx_list inputs, bx_tensor **outputs, void *table) {
    outputs[0] = bx_embedding(table, inputs.items[0], NULL);
}

DEVICE_TEST(a_negative_class_or_token_is_refused) {
    bx_tensor *table = TENSOR(device, BX_SHAPE(3, 1), 5, 6, 7), *found;
    assert_error(status_after_waiting(bx_one_hot(INDICES(0, -1), 3, NULL), device), BX_ERROR_INDEX, "range");
    assert_error(status_after_waiting(bx_embedding(table, bx_cast(INDICES(-3), BX_I8), NULL), device),
                 BX_ERROR_INDEX, "range");
    bx_compiled *compiled = bx_compile(embed, table, 1, NULL);
    assert_ok(bx_call(compiled, BX_LIST(INDICES(2, 0)), &found));
    assert_elements(found, 7, 5);
    bx_status status = bx_call(compiled, BX_LIST(INDICES(2, -1)), &found);
    assert_error(status ? status : bx_synchronize(device), BX_ERROR_INDEX, "range");
    bx_compiled_free(compiled);
}

/* Enough indices for a GPU to sort them, for sums of f64. The first is `first`, and the others are `rest`. */
static bx_tensor *many_indices(bx_device device, double first, double rest) {
    host_array indices = host_zeros(BX_SHAPE(100));
    for (int64_t i = 0; i < indices.count; i++) indices.at[i] = i ? rest : first;
    return host_upload(indices, BX_I64, device);
}

DEVICE_TEST(a_kept_sort_follows_its_indices_and_their_errors) {
    bx_tensor *x = bx_cast(VECTOR(device, 0, 0, 0), BX_F64), *one = bx_scalar(1),
              *indices = bx_variable(many_indices(device, -1, 1));
    assert_elements(bx_index_add(x, indices, one, 0), 0, 99, 1);
    assert_elements(bx_index_add(bx_slice(x, 0, 0, 2, 1), indices, one, 0), 0, 100);
    assert_ok(bx_assign(indices, many_indices(device, 1, 0)));
    assert_elements(bx_index_add(x, indices, one, 0), 99, 1, 0);
    assert_ok(bx_assign(indices, many_indices(device, 17, 0)));
    assert_error(status_after_waiting(bx_index_scatter(x, indices, one, 0, NULL), device), BX_ERROR_INDEX,
                 "17");
    for (int use = 0; use < 2; use++)
        assert_error(status_after_waiting(bx_index_add(x, indices, one, 0), device), BX_ERROR_INDEX,
                     "index_add", "17");
    bx_free(indices);
}

GPU_TEST(eager_code_sorts_an_index_once) {
    bx_tensor *x = bx_cast(VECTOR(device, 0, 0, 0), BX_F64), *indices = many_indices(device, 2, 0);
    bx_tensor *updates = bx_cast(sample_tensor(device, BX_SHAPE(100), 1), BX_F64);
    for (int use = 0; use < 2; use++) {
        uint64_t before = bx_launch_count();
        assert_ok(bx_status_of(bx_index_add(x, indices, updates, 0)));
        assert_int_equal(bx_launch_count() - before, use ? 1 : 2);
    }
}

static void pass_messages(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)context;
    outputs[0] =
        bx_index_add(inputs.items[0], inputs.items[2], bx_take(inputs.items[0], inputs.items[1], 0), 0);
}

DEVICE_TEST(a_plan_sorts_each_call_s_indices_and_checks_its_sources) {
    bx_compiled *compiled = bx_compile(pass_messages, NULL, 1, NULL);
    bx_tensor *x = VECTOR(device, 1, 10, 100), *sources = many_indices(device, 2, 0), *y;
    assert_ok(bx_call(compiled, BX_LIST(x, sources, many_indices(device, 0, 1)), &y));
    assert_elements(y, 101, 109, 100);
    assert_ok(bx_call(compiled, BX_LIST(x, sources, many_indices(device, 1, -1)), &y));
    assert_elements(y, 1, 110, 199);
    bx_call(compiled, BX_LIST(x, many_indices(device, 23, 0), sources), &y);
    assert_error(status_after_waiting(y, device), BX_ERROR_INDEX, "23");
    bx_compiled_free(compiled);
}

DEVICE_TEST(sums_of_many_terms_repeat_bit_for_bit) {
    enum {
        COUNT = 200000
    };
    bx_tensor *generator = bx_generator(1, device);
    bx_tensor *x = bx_normal(generator, BX_SHAPE(COUNT), 0, 1, BX_OPTS(tensor, .device = device));
    bx_free(generator);
    bx_tensor *indices = bx_cast(bx_square(x), BX_I64), *zeros = bx_zeros(BX_SHAPE(64), BX_LIKE(x));
    bx_tensor *first = NULL;
    for (int run = 0; run < 5; run++) {
        bx_tensor *sums = bx_concat(BX_LIST(bx_cumsum(x, 0), bx_index_add(zeros, indices, x, 0)), 0);
        if (!first) first = sums;
        assert_elements(bx_all(bx_equal(sums, first), NULL), 1);
    }
}

DEVICE_TEST(indexing_refuses_bad_arguments) {
    bx_tensor *x = sample_tensor(device, BX_SHAPE(2, 3), 1), *one = INDICES(0), *values;
    bx_tensor *column = bx_zeros(BX_SHAPE(2, 1), BX_LIKE(one));
    assert_refused(bx_take(x, x, 0), BX_ERROR_DTYPE, "take", "integers", "f32");
    assert_refused(bx_take(x, one, 2), BX_ERROR_SHAPE, "take", "axis 2");
    assert_refused(bx_take(x, bx_zeros(BX_SHAPE(1, 1, 1, 1, 1, 1, 1, 1), BX_LIKE(one)), 0), BX_ERROR_SHAPE,
                   "take", "rank 9");
    assert_refused(bx_take(bx_slice(x, 0, 0, 0, 1), one, 0), BX_ERROR_INDEX, "take", "[0, 3]");
    assert_refused(bx_gather(x, column, 0), BX_ERROR_SHAPE, "gather", "[2, 3]", "[2, 1]");
    assert_refused(bx_gather(x, NULL, 0), BX_ERROR_ARGUMENT, "gather", "NULL");
    assert_refused(bx_scatter(x, column, x, 1, NULL), BX_ERROR_SHAPE, "scatter", "[2, 3]", "[2, 1]");
    assert_refused(bx_scatter(x, column, column, 1, BX_OPTS(scatter, 9)), BX_ERROR_ARGUMENT, "scatter", "9");
    assert_refused(bx_index_add(x, one, x, 0), BX_ERROR_SHAPE, "index_add", "[2, 3]", "[1, 3]");
    assert_refused(bx_index_add(x, x, x, 0), BX_ERROR_DTYPE, "index_add", "integers");
    assert_refused(bx_index_scatter(x, one, bx_scalar(1), 2, NULL), BX_ERROR_SHAPE, "index_scatter",
                   "axis 2");
    assert_refused(bx_one_hot(one, -2, NULL), BX_ERROR_ARGUMENT, "one_hot", "-2");
    assert_refused(bx_one_hot(one, INT64_MAX, NULL), BX_ERROR_SHAPE, "one_hot", "too many");
    assert_refused(bx_masked_select(x, x), BX_ERROR_DTYPE, "masked_select", "bool", "f32");
    assert_refused(bx_masked_select(x, bx_cast(INDICES(1, 0), BX_BOOL)), BX_ERROR_SHAPE, "masked_select",
                   "[2, 3]", "[2]");
    assert_refused(bx_embedding(one, one, NULL), BX_ERROR_SHAPE, "embedding", "[1]");
    assert_refused(bx_embedding(x, one, BX_OPTS(embedding, BX_SOME(2))), BX_ERROR_INDEX, "embedding",
                   "index 2");
    assert_refused(bx_cumsum(x, -3), BX_ERROR_SHAPE, "cumsum", "-3");
    assert_refused(bx_sort(x, 5, NULL), BX_ERROR_SHAPE, "sort", "5");
    assert_error(bx_top_k(x, 1, 4, &values, NULL, NULL), BX_ERROR_ARGUMENT, "top_k", "4", "[2, 3]");
    assert_int_equal(bx_status_of(values), BX_ERROR_ARGUMENT);
}

GPU_TEST(indices_on_another_device_are_refused) {
    bx_tensor *x = VECTOR(device, 1, 2), *indices = bx_to_device(INDICES(0), BX_CPU);
    assert_refused(bx_take(x, indices, 0), BX_ERROR_DEVICE, "take", "cuda:0", "cpu");
    assert_refused(bx_scatter(x, indices, bx_scalar(1), 0, NULL), BX_ERROR_DEVICE, "scatter", "cuda:0",
                   "cpu");
    assert_refused(bx_one_hot(indices, 2, BX_LIKE(x)), BX_ERROR_DEVICE, "one_hot", "cuda:0", "cpu");
}

#include "support/harness.h"

#include "core/tensor.h"

/* Inputs are query, key and value, then the mask and the bias if there are such. */
typedef struct attention_case {
    bool causal, has_mask, has_bias, gives_weights;
    double scale;
} attention_case;

static bx_tensor *run_attention(bx_tensor *const *in, const void *data) {
    const attention_case *self = data;
    const bx_attention_opts *opts =
        BX_OPTS(attention, self->has_mask ? in[3] : NULL, self->has_bias ? in[3 + self->has_mask] : NULL,
                self->causal, {self->scale != 0, self->scale});
    return self->gives_weights ? bx_attention_weights(in[0], in[1], opts)
                               : bx_attention(in[0], in[1], in[2], opts);
}

/* An element of a matrix in a batch, which may broadcast. `at` starts with the two batch indices. */
static double element(const host_array *x, const int64_t *at, int64_t row, int64_t column) {
    int64_t index[] = {at[0], at[1], row, column};
    return x->at[host_position(&x->shape, index + 4 - x->shape.rank)];
}

static double exp_of_logit(const host_array *in, const attention_case *self, const int64_t *at, int64_t key) {
    int64_t query = at[2], features = in->shape.dims[3];
    if ((self->causal && key > query) || (self->has_mask && element(&in[3], at, query, key) == 0)) return 0;
    double score = 0;
    for (int64_t i = 0; i < features; i++)
        score += element(&in[0], at, query, i) * element(&in[1], at, key, i);
    score *= self->scale != 0 ? self->scale : pow(fmax((double)features, 1), -0.5);
    return exp(score + (self->has_bias ? element(&in[3 + self->has_mask], at, query, key) : 0));
}

static host_array attended(const host_array *in, const void *data) {
    const attention_case *self = data;
    int64_t keys = in[1].shape.dims[in[1].shape.rank - 2];
    bx_shape shape = in->shape;
    shape.dims[3] = self->gives_weights ? keys : in[2].shape.dims[in[2].shape.rank - 1];
    host_array result = host_zeros(shape);
    for (int64_t i = 0, at[BX_MAX_RANK]; i < result.count; i++) {
        host_unravel(&shape, i, at);
        double total = 0;
        for (int64_t key = 0; key < keys; key++) {
            double weight = exp_of_logit(in, self, at, key);
            total += weight;
            result.at[i] += weight * (self->gives_weights ? key == at[3] : element(&in[2], at, key, at[3]));
        }
        if (total > 0) result.at[i] /= total;
    }
    return result;
}

// clang-format off
#define ATTEND(...) run_attention, attended, .data = &(attention_case){__VA_ARGS__}
#define SMALL(...) {DIMS(__VA_ARGS__), -1, 1}
#define MASK(...) {DIMS(__VA_ARGS__), 0.4, 2, BX_BOOL}

static const op_row rows[] = {
    {"attention", ATTEND(false), .inputs = {SMALL(ANY, 2, 3, 8), SMALL(ANY, 2, 5, 8), SMALL(ANY, 2, 5, 8)}},
    {"attention/causal_any_length", ATTEND(.causal = true), .inputs = {SMALL(1, 2, ANY, 4), SMALL(1, 2, ANY, 4), SMALL(1, 2, ANY, 3)}},
    {"attention/shared_any_keys", ATTEND(.has_mask = true, .scale = 0.7), .inputs = {SMALL(2, 2, 4, 3), SMALL(2, 1, ANY, 3), SMALL(ANY, 2), MASK(4, ANY)}},
    {"attention/mask_and_bias", ATTEND(true, true, true), .inputs = {SMALL(ANY, 2, 4, 3), SMALL(2, 5, 3), SMALL(2, 5, 2), MASK(ANY, 1, 1, 5), SMALL(2, 4, 5)}},
    {"attention_weights", ATTEND(true, true, true, true), .inputs = {SMALL(ANY, 2, 4, 3), SMALL(2, 5, 3), SMALL(1), MASK(4, 5), SMALL(1, 5)}},
};
// clang-format on
REGISTER_OP_ROWS(rows)

DEVICE_TEST(a_masked_row_gives_zeros_and_no_gradient) {
    for (bx_dtype dtype = BX_F64; dtype <= BX_BF16; dtype++) {
        bx_tensor *bias =
            TYPED_TENSOR(dtype, device, BX_SHAPE(2, 3), 0, 0, -INFINITY, -INFINITY, -INFINITY, -INFINITY);
        bx_tensor *query = bx_zeros(BX_SHAPE(2, 3), BX_LIKE(bias)), *identity = bx_eye(3, 3, BX_LIKE(bias));
        /* Here the scores are the queries themselves, so both they and the bias get the softmax's gradient.
         */
        for (int i = 0; i < 2; i++) {
            bx_tensor *input = i ? bias : query;
            bx_tape *tape = bx_record(BX_LIST(input));
            bx_tensor *y = bx_attention(query, identity, identity,
                                        BX_OPTS(attention, .bias = bias, .scale = BX_SOME(1)));
            assert_elements(bx_grad(bx_backward(tape, bx_sum(bx_select(y, 1, 0), NULL)), input), 0.25, -0.25,
                            0, 0, 0, 0);
            assert_elements(y, 0.5, 0.5, 0, 0, 0, 0);
        }
    }
}

DEVICE_TEST(half_precision_scores_may_exceed_the_dtype) {
    bx_tensor *x = TYPED_TENSOR(BX_F16, device, BX_SHAPE(2, 1), 300, -300);
    assert_elements(bx_attention(x, x, x, NULL), 300, -300);
}

DEVICE_TEST(mixed_precision_lowers_attention) {
    bx_tensor *x = sample_tensor(device, BX_SHAPE(2, 3, 8), 1);
    bx_set_precision(BX_PRECISION_BF16);
    assert_kind(bx_attention(x, x, x, NULL), BX_BF16, device, BX_SHAPE(2, 3, 8));
    assert_kind(bx_attention_weights(x, x, NULL), BX_BF16, device, BX_SHAPE(2, 3, 3));
}

/* Inputs are query, key, value and bias. Unless `*is_grouped`, the two heads of keys are repeated by hand. */
static void attend_in_groups(bx_list inputs, bx_tensor **outputs, void *is_grouped) {
    bx_tensor *const *in = inputs.items, *shared[] = {in[1], in[2]};
    bx_device device = bx_device_of(in[0]);
    bx_attention_opts opts = {sizeof opts,
                              bx_greater(sample_tensor(device, BX_SHAPE(2, 1, 1, 5), 9), bx_scalar(-0.5)),
                              in[3],
                              .dropout = 0.2,
                              .generator = bx_generator(5, device),
                              .grouped_heads = *(bool *)is_grouped};
    for (int i = 0; i < 2 && !opts.grouped_heads; i++)
        shared[i] = bx_flatten(bx_stack(BX_LIST(shared[i], shared[i], shared[i]), 2), 1, 2);
    outputs[0] = bx_attention(in[0], shared[0], shared[1], &opts);
    bx_free(opts.generator);
}

DEVICE_TEST(grouped_heads_share_their_keys_and_values) {
    bx_tensor *query = sample_tensor(device, BX_SHAPE(2, 6, 4, 8), 1), *found[2][5];
    bx_tensor *key = sample_tensor(device, BX_SHAPE(2, 2, 5, 8), 2);
    bx_list inputs = BX_LIST(query, key, bx_neg(key), sample_tensor(device, BX_SHAPE(6, 4, 5), 3));
    for (int i = 0; i < 2; i++)
        assert_ok(bx_vjp(attend_in_groups, &(bool){i}, inputs, BX_LIST(query), found[i], found[i] + 1));
    for (int i = 0; i < 5; i++) assert_matches(found[1][i], found[0][i]);

    bx_attention_opts *opts = BX_OPTS(attention, .grouped_heads = true);
    assert_kind(bx_attention_weights(query, key, opts), BX_F32, device, BX_SHAPE(2, 6, 4, 5));
    bx_tensor *repeated = bx_flatten(bx_stack(BX_LIST(key, key, key), 2), 1, 2);
    opts->key_lengths = TYPED_TENSOR(BX_I64, device, BX_SHAPE(2, 6), 1, 2, 3, 4, 5, 4, 3, 2, 1, 0, 5, 5);
    assert_matches(
        bx_attention(query, key, key, opts),
        bx_attention(query, repeated, repeated, BX_OPTS(attention, .key_lengths = opts->key_lengths)));
    assert_refused(bx_attention(bx_slice(query, 1, 0, 5, 1), key, key, opts), BX_ERROR_SHAPE, "5 heads",
                   "key's 2");
    opts->bias = sample_tensor(device, BX_SHAPE(2, 4, 5), 3);
    assert_refused(bx_attention(query, key, key, opts), BX_ERROR_SHAPE, "bias", "[2, 4, 5]", "6 heads");
}

/* Of [batch, length, 3, heads, features]. */
static void attend_joined(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)context;
    bx_tensor *parts = bx_permute(inputs.items[0], BX_AXES(2, 0, 3, 1, 4));
    outputs[0] = bx_attention(bx_select(parts, 0, 0), bx_select(parts, 0, 1), bx_select(parts, 0, 2), NULL);
}

DEVICE_TEST(the_gradient_of_joined_projections_has_their_layout) {
    for (int64_t batch = 1; batch <= 2; batch++) {
        bx_tensor *x = sample_tensor(device, BX_SHAPE(batch, 5, 3, 2, 4), 1), *gradient;
        bx_tensor *upstream = sample_tensor(device, BX_SHAPE(batch, 2, 5, 4), 2);
        assert_ok(bx_vjp(attend_joined, NULL, BX_LIST(x), BX_LIST(upstream), NULL, &gradient));
        assert_true(bxi_array_has_layout(gradient->array, BX_LAYOUT_ROW_MAJOR));
        assert_ok(bx_check_gradients(attend_joined, NULL, BX_LIST(bx_cast(x, BX_F64)), 1, NULL));
    }
}

typedef struct seeded {
    bx_attention_opts opts;
    bool through_weights;
} seeded;

/* Every call drops the same weights. Inputs are query, key, value and bias. */
static void attend_with_dropout(bx_list inputs, bx_tensor **outputs, void *context) {
    const seeded *self = context;
    bx_tensor *const *in = inputs.items;
    bx_attention_opts opts = self->opts;
    opts.generator = bx_generator(5, bx_device_of(in[0]));
    opts.bias = in[3];
    outputs[0] = self->through_weights ? bx_matmul(bx_attention_weights(in[0], in[1], &opts), in[2])
                                       : bx_attention(in[0], in[1], in[2], &opts);
    bx_free(opts.generator);
}

DEVICE_TEST(attention_drops_its_share_of_weights) {
    bx_tensor *x = bx_zeros(BX_SHAPE(2, 100, 1), BX_OPTS(tensor, BX_F32, device)),
              *generator = bx_generator(1, device);
    bx_attention_opts *opts = BX_OPTS(attention, .dropout = 0.25, .generator = generator);
    bx_tensor *weights = bx_attention_weights(x, x, opts), *again = bx_attention_weights(x, x, opts);
    opts->dropout = 1;
    bx_tensor *none = bx_attention_weights(x, x, opts);
    bx_free(generator);
    assert_elements(bx_max(weights, NULL), 0.01 / 0.75);
    assert_true(fabs(bx_item(bx_mean(bx_equal(weights, bx_scalar(0)), NULL)) - 0.25) < 0.015);
    assert_elements(bx_any(none, NULL), 0);
    /* Independent draws agree with probability 0.25^2 + 0.75^2: between calls, heads, queries and keys. */
    bx_tensor *others[] = {again, bx_roll(weights, 0, 1), bx_roll(weights, 1, 1), bx_roll(weights, 2, 1)};
    for (int i = 0; i < 4; i++)
        assert_true(fabs(bx_item(bx_mean(bx_equal(weights, others[i]), NULL)) - 0.625) < 0.02);
}

DEVICE_TEST(attention_differentiates_through_dropout) {
    bx_tensor *in[4];
    for (int i = 0; i < 4; i++)
        in[i] = bx_cast(sample_tensor(device, BX_SHAPE(2, 4, 4), (uint64_t)i), BX_F64);
    seeded self = {{sizeof self.opts, .dropout = 0.4}};
    assert_ok(bx_check_gradients(attend_with_dropout, &self, (bx_list){4, in}, 1,
                                 BX_OPTS(check_gradients, .order = 2)));
}

static size_t peak_growth_since(bx_device device, size_t live) {
    bx_memory_info stats = {.size = sizeof stats};
    assert_ok(bx_memory_describe(device, &stats));
    assert_ok(bx_memory_reset_peak(device));
    return live ? stats.peak_bytes - live : stats.live_bytes;
}

/* Just over one block on the CPU, so that two blocks must agree with the whole matrix. */
TEST(blocks_of_queries_match_the_whole_and_take_less_memory) {
    enum {
        QUERIES = 4099,
        KEYS = 4100
    };
    bx_list inputs =
        BX_LIST(sample_tensor(device, BX_SHAPE(QUERIES, 2), 1), sample_tensor(device, BX_SHAPE(KEYS, 2), 2),
                sample_tensor(device, BX_SHAPE(KEYS, 2), 3), sample_tensor(device, BX_SHAPE(KEYS), 4));
    bx_tensor *mask = bx_greater(sample_tensor(device, BX_SHAPE(QUERIES, 1), 5), bx_scalar(-0.9)),
              *found[2][5];
    size_t peaks[2];
    for (int whole = 0; whole < 2; whole++) {
        seeded self = {{sizeof self.opts, mask, .causal = true, .dropout = 0.1}, whole};
        size_t live = peak_growth_since(device, 0);
        assert_ok(bx_vjp(attend_with_dropout, &self, inputs, BX_LIST(inputs.items[0]), found[whole],
                         found[whole] + 1));
        peaks[whole] = peak_growth_since(device, live);
    }
    for (int i = 0; i < 5; i++) assert_matches(found[0][i], found[1][i]);
    assert_true(peaks[0] < peaks[1] && peaks[0] < (size_t)QUERIES * KEYS * sizeof(float) * 5 / 2);
}

GPU_TEST(half_precision_attention_never_stores_its_scores) {
    bx_tensor *x = bx_cast(sample_tensor(device, BX_SHAPE(1, 2, 8192, 64), 1), BX_BF16);
    size_t live = peak_growth_since(device, 0), bytes = (size_t)bx_numel(x) * 2;
    bx_tape *tape = bx_record(BX_LIST(x));
    bx_tensor *y = bx_attention(x, x, x, NULL);
    assert_ok(bx_grads_check(bx_pullback(tape, BX_LIST(y), BX_LIST(x), NULL)));
    assert_true(peak_growth_since(device, live) < 10 * bytes);
}

DEVICE_TEST(attention_refuses_bad_arguments) {
    bx_tensor *x = sample_tensor(device, BX_SHAPE(2, 3, 4), 1),
              *other = sample_tensor(device, BX_SHAPE(2, 5, 6), 2);
    assert_refused(bx_attention(x, other, other, NULL), BX_ERROR_SHAPE, "attention", "[2, 5, 6]", "[2, 3, 4]",
                   "features");
    assert_refused(bx_attention(x, x, other, NULL), BX_ERROR_SHAPE, "attention", "[2, 5, 6]", "length");
    assert_refused(bx_attention(x, bx_tile(x, BX_SHAPE(2, 1, 1)), x, NULL), BX_ERROR_SHAPE, "attention",
                   "[4, 3, 4]");
    assert_refused(bx_attention(bx_flatten(x, 0, 2), x, x, NULL), BX_ERROR_SHAPE, "attention", "query",
                   "[24]");
    assert_refused(bx_attention(x, x, bx_cast(x, BX_I32), NULL), BX_ERROR_DTYPE, "attention", "value", "i32");
    assert_refused(bx_attention(x, x, x, BX_OPTS(attention, .mask = x)), BX_ERROR_DTYPE, "attention", "mask",
                   "f32");
    assert_refused(bx_attention(x, x, x, BX_OPTS(attention, .bias = x)), BX_ERROR_SHAPE, "attention",
                   "[2, 3, 4]", "[2, 3, 3]");
    assert_refused(bx_attention(x, x, x, BX_OPTS(attention, .scale = BX_SOME(NAN))), BX_ERROR_ARGUMENT,
                   "attention", "nan");
    assert_refused(bx_attention(x, x, x, BX_OPTS(attention, .dropout = 1.5)), BX_ERROR_ARGUMENT, "attention",
                   "1.5");
    assert_refused(bx_attention_weights(x, x, BX_OPTS(attention, .dropout = 0.5)), BX_ERROR_ARGUMENT,
                   "attention_weights", "generator");
}

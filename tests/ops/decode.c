/* Offsets and lengths that tensors hold, as a key-value cache needs them. */
#include "support/rows.h"

enum {
    LENGTH = 5,
    RUN = 2,
    FEATURES = 4,
    QUERIES = 2
};

ROW_FUNCTION(run_slice_at, bx_slice_at(in[0], in[1], 1, RUN))
ROW_FUNCTION(run_update_at, bx_update_at(in[0], in[2], in[1], 1))
ROW_FUNCTION(run_rotary, bx_rotary(in[0], BX_OPTS(rotary, .base = 4, .offsets = in[1], .interleaved = data)))
ROW_FUNCTION(run_attention,
             bx_attention(in[0], in[1], in[2],
                          BX_OPTS(attention, .causal = true, .key_lengths = in[3], .query_offsets = in[4],
                                  .bias = data ? bx_zeros(BX_SHAPE(1), BX_LIKE(in[0])) : NULL)))

static int64_t run_position(host_array offsets, int64_t i) {
    return i / RUN * LENGTH + (int64_t)offsets.at[i / RUN] + i % RUN;
}

REFERENCE(sliced) {
    host_array y = host_zeros(BX_SHAPE(in->shape.dims[0], RUN));
    for (int64_t i = 0; i < y.count; i++) y.at[i] = in->at[run_position(in[1], i)];
    return y;
}

REFERENCE(updated) {
    host_array y = host_zeros(in->shape);
    for (int64_t i = 0; i < y.count; i++) y.at[i] = in->at[i];
    for (int64_t i = 0; i < in[2].count; i++) y.at[run_position(in[1], i)] = in[2].at[i];
    return y;
}

REFERENCE(turned) {
    host_array y = host_zeros(in->shape);
    for (int64_t row = 0; row < y.count / FEATURES; row++)
        for (int64_t pair = 0; pair < 2; pair++) {
            double angle = (in[1].at[row / QUERIES] + (double)(row % QUERIES)) / (double)(1 + pair);
            int64_t a = row * FEATURES + (data ? 2 * pair : pair), b = a + (data ? 1 : 2);
            y.at[a] = in->at[a] * cos(angle) - in->at[b] * sin(angle);
            y.at[b] = in->at[b] * cos(angle) + in->at[a] * sin(angle);
        }
    return y;
}

REFERENCE(attended) {
    host_array y = host_zeros(in->shape);
    for (int64_t row = 0; row < y.count / FEATURES; row++) {
        int64_t sample = row / QUERIES,
                seen = (int64_t)fmin(in[3].at[sample], in[4].at[sample] + (double)(row % QUERIES + 1));
        double total = 0, *out = &y.at[row * FEATURES];
        for (int64_t key = sample * LENGTH; key < sample * LENGTH + seen; key++) {
            double score = 0;
            for (int k = 0; k < FEATURES; k++)
                score += in[0].at[row * FEATURES + k] * in[1].at[key * FEATURES + k] / 2;
            total += exp(score);
            for (int k = 0; k < FEATURES; k++) out[k] += exp(score) * in[2].at[key * FEATURES + k];
        }
        for (int k = 0; k < FEATURES && seen > 0; k++) out[k] /= total;
    }
    return y;
}

// clang-format off
#define OFFSETS {DIMS(ANY), 0, LENGTH - RUN + 1, BX_I64}
#define STEPS INPUT(ANY, QUERIES, FEATURES)
#define CACHE STEPS, INPUT(ANY, LENGTH, FEATURES), INPUT(ANY, LENGTH, FEATURES), {DIMS(ANY), 0, LENGTH + 1, BX_I32}, OFFSETS

static const op_row rows[] = {
    {"slice_at", run_slice_at, sliced, .inputs = {INPUT(ANY, LENGTH), OFFSETS}},
    {"update_at", run_update_at, updated, .inputs = {INPUT(ANY, LENGTH), OFFSETS, INPUT(ANY, RUN)}, .traits = OP_INTEGERS | OP_BOOLS},
    {"rotary", run_rotary, turned, .inputs = {STEPS, OFFSETS}},
    {"rotary/interleaved", run_rotary, turned, .inputs = {STEPS, OFFSETS}, .data = "interleaved"},
    {"attention/cached", run_attention, attended, .inputs = {CACHE}},
    {"attention/cached_with_bias", run_attention, attended, .inputs = {CACHE}, .data = "bias"},
};
// clang-format on
REGISTER_OP_ROWS(rows)

/* What is not filled holds NaN. Keys are shared by groups of heads. */
DEVICE_TEST(attention_reads_only_the_filled_part_of_a_long_cache) {
    static const struct {
        int64_t keys, filled, features;
        bx_dtype dtype;
        double tolerance;
    } cases[] = {{3000, 2777, 64, BX_F32, 1e-4},
                 {3000, 3, 64, BX_F32, 1e-4},
                 {900, 700, 128, BX_BF16, 2e-2},
                 {70, 70, 7, BX_F64, 1e-5},
                 {40, 33, 256, BX_F16, 4e-3}};
    for (size_t i = 0; i < BXI_COUNT(cases); i++) {
        bx_dtype dtype = cases[i].dtype;
        bx_tensor *query = bx_cast(sample_tensor(BX_CPU, BX_SHAPE(2, 3, 1, cases[i].features), 1), dtype),
                  *filled[2], *cache[2];
        for (int k = 0; k < 2; k++) {
            filled[k] = bx_cast(
                sample_tensor(BX_CPU, BX_SHAPE(2, 1, cases[i].filled, cases[i].features), 2 + k), dtype);
            bx_tensor *empty = bx_full(BX_SHAPE(2, 1, cases[i].keys, cases[i].features), NAN, BX_LIKE(query));
            cache[k] =
                bx_update_at(bx_to_device(empty, device), bx_to_device(filled[k], device), bx_integer(0), 2);
        }
        bx_tensor *actual = bx_attention(bx_to_device(query, device), cache[0], cache[1],
                                         BX_OPTS(attention, .key_lengths = bx_integer(cases[i].filled)));
        assert_within(bx_cast(bx_to_device(actual, BX_CPU), BX_F64),
                      bx_attention(bx_cast(query, BX_F64), filled[0], filled[1], NULL), cases[i].tolerance);
    }
}

typedef struct decoder {
    bx_tensor *cache, *position;
    int traces;
} decoder;

static void decode_one(bx_list in, bx_tensor **out, void *context) {
    decoder *self = context;
    self->traces++;
    bx_tensor *x = bx_rotary(in.items[0], BX_OPTS(rotary, .offsets = self->position));
    bx_assign(self->cache, bx_update_at(self->cache, x, self->position, 1));
    out[0] = bx_attention(x, self->cache, self->cache,
                          BX_OPTS(attention, .causal = true, .query_offsets = self->position));
    bx_assign(self->position, bx_add(self->position, bx_integer(1)));
}

DEVICE_TEST(one_plan_decodes_every_position_in_place) {
    enum {
        STEPS_TAKEN = 6,
        CAPACITY = 1 << 14
    };
    bx_tensor *x = sample_tensor(device, BX_SHAPE(2, STEPS_TAKEN, 8), 1), *all = bx_rotary(x, NULL);
    bx_tensor *expected = bx_attention(all, all, all, BX_OPTS(attention, .causal = true));
    decoder self = {bx_variable(bx_zeros(BX_SHAPE(2, CAPACITY, 8), BX_LIKE(x))),
                    bx_variable(bx_zeros(BX_RANK0, BX_OPTS(tensor, .dtype = BX_I64, .device = device)))};
    bx_compiled *step = bx_compile(decode_one, &self, 1, NULL);
    for (int t = 0; t < STEPS_TAKEN; t++) {
        bx_tensor *y;
        assert_ok(bx_call(step, BX_LIST(bx_add_scalar(bx_slice(x, 1, t, t + 1, 1), 0)), &y));
        assert_within(y, bx_slice(expected, 1, t, t + 1, 1), 1e-4);
    }
    assert_int_equal(self.traces, 1);
    bx_compiled_free(step);
    bx_free(self.cache);
    bx_free(self.position);
}

TEST(runs_outside_the_axis_are_refused) {
    bx_tensor *x = sample_tensor(BX_CPU, BX_SHAPE(2, 4), 1);
    assert_refused(bx_slice_at(x, bx_integer(3), 1, 2), BX_ERROR_INDEX, "slice_at", "4");
    assert_refused(bx_update_at(x, x, bx_integer(-1), 1), BX_ERROR_INDEX, "update_at");
    assert_refused(bx_slice_at(x, bx_cast(VECTOR(BX_CPU, 0, 0, 0), BX_I64), 1, 2), BX_ERROR_SHAPE, "[3]",
                   "[2, 4]");
    assert_refused(bx_attention(x, x, x, BX_OPTS(attention, .key_lengths = bx_integer(3))), BX_ERROR_INDEX,
                   "attention");
    assert_refused(bx_attention(x, x, x, BX_OPTS(attention, .query_offsets = bx_integer(0))),
                   BX_ERROR_ARGUMENT, "causal");
    assert_refused(bx_rotary(x, BX_OPTS(rotary, .features = 3)), BX_ERROR_SHAPE, "rotary", "pairs");
}

/* Running results, order statistics, searches, and selections whose size depends on the data. */
#include "support/rows.h"

enum {
    LINE = 5
};

static bx_tensor *extremes(bx_status (*find)(bx_tensor *, int, bx_tensor **, bx_tensor **), bx_tensor *x) {
    bx_tensor *values;
    find(x, 1, &values, NULL);
    return values;
}

static bx_tensor *distinct(bx_tensor *x) {
    bx_tensor *values;
    bx_unique(x, &values, NULL, NULL, NULL, NULL);
    return values;
}

ROW_FUNCTION(run_cumprod, bx_cumprod(in[0], 1))
ROW_FUNCTION(run_cummax, extremes(bx_cummax, in[0]))
ROW_FUNCTION(run_cummin, extremes(bx_cummin, in[0]))
ROW_FUNCTION(run_median, bx_median(in[0], BX_OVER(1)))
ROW_FUNCTION(run_quantile, bx_quantile(in[0], bx_scalar(0.3125), BX_OPTS(quantile, .axes = BX_AXES(1))))
ROW_FUNCTION(run_cdist, bx_cdist(in[0], in[1], NULL))
ROW_FUNCTION(run_search, bx_search_sorted(bx_sort(in[0], 1, NULL), in[1], NULL))
ROW_FUNCTION(run_unique, distinct(in[0]))
ROW_FUNCTION(run_nonzero, bx_nonzero(bx_relu(in[0])))
ROW_FUNCTION(run_take_where, bx_take_where(in[0], in[1], 0))
ROW_FUNCTION(run_repeat, bx_repeat_interleave(in[0], bx_integer(2), 1, NULL))
ROW_FUNCTION(run_bincount, bx_bincount(in[1], BX_OPTS(bincount, .bins = LINE, .weights = in[0])))
ROW_FUNCTION(run_gather_nd, bx_gather_nd(in[0], in[1]))
ROW_FUNCTION(run_scatter_nd, bx_scatter_nd(in[0], in[1], in[2], BX_OPTS(scatter, BX_SCATTER_ADD)))

static double times(double a, double b) {
    return a * b;
}

typedef struct fold {
    double (*of)(double, double);
} fold;

REFERENCE(running) {
    host_array y = host_zeros(in->shape);
    for (int64_t i = 0; i < y.count; i++)
        y.at[i] = i % LINE ? ((const fold *)data)->of(y.at[i - 1], in->at[i]) : in->at[i];
    return y;
}

static double of_rank(const double *line, int rank) {
    double best = INFINITY;
    for (int i = 0; i < LINE; i++) {
        int no_larger = 0;
        for (int j = 0; j < LINE; j++) no_larger += line[j] <= line[i];
        if (no_larger > rank) best = fmin(best, line[i]);
    }
    return best;
}

REFERENCE(at_place) {
    double place = *(const double *)data, beyond = place - floor(place);
    host_array y = host_zeros(BX_SHAPE(in->shape.dims[0]));
    for (int64_t i = 0; i < y.count; i++)
        y.at[i] = (1 - beyond) * of_rank(&in->at[i * LINE], (int)place) +
                  beyond * of_rank(&in->at[i * LINE], (int)place + 1);
    return y;
}

REFERENCE(distances) {
    host_array y = host_zeros(BX_SHAPE(in->shape.dims[0], 2));
    for (int64_t i = 0; i < y.count * LINE; i++)
        y.at[i / LINE] = hypot(y.at[i / LINE],
                               in[0].at[i / LINE / 2 * LINE + i % LINE] - in[1].at[i % (2 * (int64_t)LINE)]);
    return y;
}

REFERENCE(places) {
    host_array y = host_zeros(in[1].shape);
    for (int64_t i = 0; i < y.count * LINE; i++)
        y.at[i / LINE] += in[0].at[i / LINE / 2 * LINE + i % LINE] < in[1].at[i / LINE];
    return y;
}

REFERENCE(ascending_without_repeats) {
    host_array y = host_zeros(BX_SHAPE(in->count + 1));
    for (y.count = 0;; y.count++) {
        double next = INFINITY;
        for (int64_t i = 0; i < in->count; i++)
            if (!y.count || in->at[i] > y.at[y.count - 1]) next = fmin(next, in->at[i]);
        if (isinf(next)) break;
        y.at[y.count] = next;
    }
    y.shape = BX_SHAPE(y.count);
    return y;
}

REFERENCE(positive_places) {
    host_array y = host_zeros(BX_SHAPE(in->count, 2));
    y.count = 0;
    for (int64_t i = 0; i < in->count; i++) {
        if (in->at[i] <= 0) continue;
        y.at[y.count++] = floor((double)i / LINE);
        y.at[y.count++] = (double)(i % LINE);
    }
    y.shape.dims[0] = y.count / 2;
    return y;
}

REFERENCE(chosen_rows) {
    host_array y = host_zeros(in->shape);
    y.count = 0;
    for (int64_t i = 0; i < in->count; i++)
        if (in[1].at[i / LINE] != 0) y.at[y.count++] = in->at[i];
    y.shape.dims[0] = y.count / LINE;
    return y;
}

REFERENCE(doubled) {
    host_array y = host_zeros(BX_SHAPE(in->shape.dims[0], 2 * (int64_t)LINE));
    for (int64_t i = 0; i < y.count; i++) y.at[i] = in->at[i / 2];
    return y;
}

REFERENCE(bins) {
    host_array y = host_zeros(BX_SHAPE(LINE));
    for (int64_t i = 0; i < in->count; i++) y.at[(int)in[1].at[i]] += in->at[i];
    return y;
}

/* Of an element in [3, 3, LINE], by the tuple of its row. */
static int64_t tuple_position(host_array tuples, int64_t i) {
    const double *tuple = &tuples.at[i / LINE * 2];
    return (((int64_t)tuple[0] + 3) % 3 * 3 + ((int64_t)tuple[1] + 3) % 3) * LINE + i % LINE;
}

REFERENCE(by_tuples) {
    host_array y = host_zeros(BX_SHAPE(in[1].shape.dims[0], LINE));
    for (int64_t i = 0; i < y.count; i++) y.at[i] = in->at[tuple_position(in[1], i)];
    return y;
}

REFERENCE(added_by_tuples) {
    host_array y = host_zeros(in->shape);
    for (int64_t i = 0; i < y.count; i++) y.at[i] = in->at[i];
    for (int64_t i = 0; i < in[2].count; i++) y.at[tuple_position(in[1], i)] += in[2].at[i];
    return y;
}

// clang-format off
#define LINES INPUT(ANY, LINE)
#define TUPLES INPUT(3, 3, LINE), {DIMS(ANY, 2), -3, 3, BX_I64}

static const op_row rows[] = {
    {"cumprod", run_cumprod, running, .inputs = {LINES}, .data = &(const fold){times}},
    {"cummax", run_cummax, running, .inputs = {LINES}, .data = &(const fold){fmax}, .traits = OP_INTEGERS},
    {"cummin", run_cummin, running, .inputs = {LINES}, .data = &(const fold){fmin}},
    {"median", run_median, at_place, .inputs = {LINES}, .data = &(const double){2}, .traits = OP_INTEGERS},
    {"quantile", run_quantile, at_place, .inputs = {LINES}, .data = &(const double){1.25}},
    {"cdist", run_cdist, distances, .inputs = {LINES, INPUT(2, LINE)}},
    {"search_sorted", run_search, places, .inputs = {LINES, INPUT(ANY, 2)}, .traits = OP_INTEGERS, .result = BX_I64},
    {"unique", run_unique, ascending_without_repeats, .inputs = {LINES}, .traits = OP_INTEGERS | OP_DATA_DEPENDENT},
    {"nonzero", run_nonzero, positive_places, .inputs = {LINES}, .traits = OP_DATA_DEPENDENT, .result = BX_I64},
    {"take_where", run_take_where, chosen_rows, .inputs = {LINES, {DIMS(ANY), 0, 2, BX_BOOL}}, .traits = OP_DATA_DEPENDENT},
    {"repeat_interleave", run_repeat, doubled, .inputs = {LINES}},
    {"bincount", run_bincount, bins, .inputs = {INPUT(ANY, 3), {DIMS(ANY, 3), 0, LINE, BX_I32}}},
    {"gather_nd", run_gather_nd, by_tuples, .inputs = {TUPLES}},
    {"scatter_nd", run_scatter_nd, added_by_tuples, .inputs = {TUPLES, LINES}},
};
// clang-format on
REGISTER_OP_ROWS(rows)

#define INTEGERS(...) host_upload(HOST_VALUES(__VA_ARGS__), BX_I64, device)

static void assert_as_on_the_cpu(bx_tensor *actual, bx_tensor *expected) {
    assert_within(bx_to_device(actual, BX_CPU), expected, 1e-4);
}

GPU_TEST(running_results_and_searches_of_long_lines) {
    const bx_shape shapes[] = {BX_SHAPE(7, 3), BX_SHAPE(300000, 1), BX_SHAPE(3000, 20)};
    for (size_t i = 0; i < BXI_COUNT(shapes); i++) {
        bx_tensor *host =
            bx_add_scalar(bx_mul_scalar(bx_cast(sample_tensor(BX_CPU, shapes[i], 1), BX_F64), 1e-3), 1);
        bx_tensor *x = bx_to_device(host, device), *actual, *expected;
        assert_as_on_the_cpu(bx_cumprod(x, 0), bx_cumprod(host, 0));
        assert_as_on_the_cpu(bx_cumsum(x, 0), bx_cumsum(host, 0));
        assert_ok(bx_cummin(x, 0, NULL, &actual));
        assert_ok(bx_cummin(host, 0, NULL, &expected));
        assert_as_on_the_cpu(actual, expected);
        bx_tensor *sorted = bx_sort(bx_flatten(host, 0, -1), 0, NULL);
        assert_as_on_the_cpu(bx_search_sorted(bx_to_device(sorted, device), x, NULL),
                             bx_search_sorted(sorted, host, NULL));
    }
}

DEVICE_TEST(unique_says_where_and_how_often) {
    bx_tensor *values, *first, *inverse, *counts, *x = INTEGERS(2, 1, 0, 3, 2, 1);
    assert_ok(bx_unique(x, &values, &first, &inverse, &counts, NULL));
    assert_elements(bx_concat(BX_LIST(values, first, counts), 0), 0, 1, 2, 3, 2, 1, 0, 3, 1, 2, 2, 1);
    assert_elements(inverse, 2, 1, 0, 3, 2, 1);
    assert_ok(bx_unique(bx_reshape(x, BX_SHAPE(3, 2)), &values, NULL, &inverse, NULL,
                        BX_OPTS(unique, .slices = true)));
    assert_elements(values, 0, 3, 2, 1);
    assert_elements(inverse, 1, 0, 1);
}

DEVICE_TEST(counts_in_a_tensor_repeat_and_bin) {
    assert_elements(bx_repeat_interleave(VECTOR(device, 5, 6, 7), INTEGERS(2, 0, 1), 0, NULL), 5, 5, 7);
    assert_elements(bx_bincount(INTEGERS(3, 0, 3), NULL), 1, 0, 0, 2);
}

DEVICE_TEST(multinomial_draws_in_proportion) {
    bx_tensor *generator = bx_generator(1, device), *weights = VECTOR(device, 1, 0, 3, 4);
    bx_tensor *counts = bx_bincount(bx_multinomial(generator, weights, 40000, NULL), NULL);
    assert_elements(bx_round(bx_mul_scalar(counts, 1e-3)), 5, 0, 15, 20);
    bx_tensor *draws = bx_multinomial(generator, bx_broadcast(weights, BX_SHAPE(40000, 4)), 3,
                                      BX_OPTS(multinomial, .without_replacement = true));
    assert_elements(bx_bincount(draws, NULL), 40000, 0, 40000, 40000);
    assert_elements(bx_round(bx_mul_scalar(bx_bincount(bx_select(draws, 1, 0), NULL), 1e-3)), 5, 0, 15, 20);
    bx_free(generator);
}

TEST(everyday_ops_refuse_bad_arguments) {
    bx_tensor *x = VECTOR(device, 1, -2, 3), *generator = bx_generator(1, device);
    assert_refused(bx_multinomial(generator, x, 1, NULL), BX_ERROR_ARGUMENT, "multinomial", "negative");
    assert_refused(bx_repeat_interleave(x, INTEGERS(1, -1, 1), 0, NULL), BX_ERROR_ARGUMENT, "negative");
    assert_refused(bx_repeat_interleave(x, INTEGERS(1, 1, 1), 0, BX_OPTS(repeat_interleave, .total = 2)),
                   BX_ERROR_ARGUMENT, "total");
    assert_refused(bx_bincount(INTEGERS(1, -1), NULL), BX_ERROR_INDEX, "bincount", "-1");
    assert_refused(bx_gather_nd(x, INTEGERS(0, 0)), BX_ERROR_SHAPE, "gather_nd", "[2]", "[3]");
    assert_refused(bx_take_where(x, x, 0), BX_ERROR_DTYPE, "take_where", "f32");
    assert_refused(bx_quantile(x, bx_scalar(1.5), NULL), BX_ERROR_ARGUMENT, "quantile");
    assert_refused(bx_median(bx_slice(x, 0, 0, 0, 1), NULL), BX_ERROR_SHAPE, "median");
    assert_refused(bx_cdist(x, x, NULL), BX_ERROR_SHAPE, "cdist", "[3]");
    bx_free(generator);
}

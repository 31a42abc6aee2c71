#include "core/loop.h"
#include "cpu/arrays.h"

#include <math.h>

static int emit(bxi_loop *loop, bxi_opcode opcode, bx_dtype dtype, int a, int b, int c) {
    loop->program.code[loop->program.length] = (bxi_instruction){opcode, dtype, {a, b, c}};
    return loop->program.length++;
}

static int emit_load(bxi_loop *loop, const bxi_array *in, int slot) {
    return emit(loop, BXI_LOAD, in[slot].dtype, slot, 0, 0);
}

static void run_loop(const bxi_loop *loop, const bxi_array *in, int in_count, const bxi_array *out,
                     int out_count) {
    assert_ok(launch_on_cpu(BXI_KERNEL_LOOP, loop, in, in_count, out, out_count));
}

/* Sizes on both sides of every tile limit. */
static bx_shape draw_shape(int64_t most_elements) {
    static const int64_t sizes[] = {1, 2, 3, 5, 9, 17, 64, 67, 130, 600, 2049, 5000, 70000};
    bx_shape shape = {.rank = (int)draw(0, 4)};
    for (int64_t count = 1, axis = 0; axis < shape.rank; count *= shape.dims[axis++]) {
        do shape.dims[axis] = DRAW_FROM(sizes);
        while (count * shape.dims[axis] > most_elements);
    }
    return shape;
}

static bx_shape collapsed(bx_shape shape, bxi_axis_mask axes) {
    for (int axis = 0; axis < shape.rank; axis++)
        if (bxi_has_axis(axes, axis)) shape.dims[axis] = 1;
    return shape;
}

static bxi_array repeated_array(bx_dtype dtype, const bx_shape *shape, bxi_axis_mask axes, int64_t low,
                                int64_t high) {
    bx_shape small = collapsed(*shape, axes);
    bxi_array array = random_array(dtype, &small, low, high);
    bxi_array_broadcast(&array, shape);
    return array;
}

static bxi_axis_mask draw_repeats(void) {
    return draw(0, 1) ? 0 : (bxi_axis_mask)draw(0, 15);
}

static void copy_trial(void) {
    bx_shape shape = draw_shape(6000);
    bx_dtype from = draw_dtype();
    bxi_array source = repeated_array(from, &shape, draw_repeats(), 0, 100);
    bxi_array target = random_array(draw(0, 1) ? from : draw_dtype(), &shape, 0, 0);
    assert_ok(bxi_array_copy(&target, &source));
    expect_elements(&target, elements_of(&source), 0);
}

TEST(copies_convert_between_any_views) {
    run_trials(copy_trial, 200);
}

/* out0 = a * b + c, written over a; out1 = c < b ? a : 7; out2 = b as a bool. */
static void elementwise_trial(void) {
    bxi_loop loop = {.shape = draw_shape(24000), .scalars = {bxi_integer_number(7)}};
    bx_dtype dtype = (bx_dtype)draw(BX_F64, BX_I8);
    bxi_array in[] = {random_array(dtype, &loop.shape, -9, 9),
                      repeated_array(dtype, &loop.shape, draw_repeats(), -9, 9),
                      repeated_array(dtype, &loop.shape, draw_repeats(), -9, 9)};
    bxi_array out[] = {in[0], random_array(dtype, &loop.shape, 0, 0), dense_array(BX_F32, &loop.shape)};
    int a = emit_load(&loop, in, 0), b = emit_load(&loop, in, 1), c = emit_load(&loop, in, 2);
    loop.program.results[0] = emit(&loop, BXI_ADD, dtype, emit(&loop, BXI_MUL, dtype, a, b, 0), c, 0);
    int seven = emit(&loop, BXI_SCALAR, dtype, 0, 0, 0);
    loop.program.results[1] =
        emit(&loop, BXI_WHERE, dtype, emit(&loop, BXI_LESS, BX_BOOL, c, b, 0), a, seven);
    loop.program.results[2] = emit(&loop, BXI_CAST, BX_BOOL, b, 0, 0);

    double *values[] = {elements_of(&in[0]), elements_of(&in[1]), elements_of(&in[2])};
    for (int64_t i = 0; i < bxi_shape_numel(&loop.shape); i++) {
        double x = values[0][i], y = values[1][i], z = values[2][i];
        values[0][i] = x * y + z;
        values[1][i] = z < y ? x : 7;
        values[2][i] = y != 0;
    }
    run_loop(&loop, in, 3, out, 3);
    for (int j = 0; j < 3; j++) expect_elements(&out[j], values[j], 0);
}

TEST(elementwise_programs_broadcast_and_work_in_place) {
    run_trials(elementwise_trial, 120);
}

/* a, b = a * b + a, a: the last reader of `a` writes over it, unless `a` must still be stored. */
static void overwriting_trial(void) {
    bxi_loop loop = {.shape = draw_shape(12000)};
    bxi_array arrays[] = {random_array(BX_F32, &loop.shape, -9, 9), random_array(BX_F32, &loop.shape, -9, 9)};
    int a = emit_load(&loop, arrays, 0), b = emit_load(&loop, arrays, 1), out_count = (int)draw(1, 2);
    loop.program.results[0] = emit(&loop, BXI_ADD, BX_F32, emit(&loop, BXI_MUL, BX_F32, a, b, 0), a, 0);
    loop.program.results[1] = (uint8_t)a;
    double *as = elements_of(&arrays[0]), *sums = elements_of(&arrays[1]);
    for (int64_t i = 0; i < bxi_shape_numel(&loop.shape); i++) sums[i] = as[i] * sums[i] + as[i];
    run_loop(&loop, arrays, 2, arrays, out_count);
    expect_elements(&arrays[0], sums, 0);
    if (out_count == 2) expect_elements(&arrays[1], as, 0);
}

TEST(outputs_overwrite_inputs_only_after_their_last_use) {
    run_trials(overwriting_trial, 30);
}

/* m = max(x), d = (x - m) * w, s = sum(d); whole output d - s + r, and row output s + r written over r. */
static void reduction_trial(void) {
    static const bx_dtype dtypes[] = {BX_F32, BX_F64, BX_I32, BX_I64};
    bxi_loop loop = {.shape = draw_shape(draw(0, 3) ? 12000 : 220000), .program.row_outputs = 2};
    loop.reduced = (bxi_axis_mask)draw(0, (1 << loop.shape.rank) - 1);
    bx_dtype dtype = DRAW_FROM(dtypes);
    bxi_array in[] = {repeated_array(dtype, &loop.shape, draw_repeats(), -9, 9),
                      repeated_array(dtype, &loop.shape, draw_repeats(), -2, 2),
                      repeated_array(dtype, &loop.shape, loop.reduced, -9, 9)};
    bxi_array out[] = {dense_array(dtype, &loop.shape), in[2]};
    int x = emit_load(&loop, in, 0), w = emit_load(&loop, in, 1), r = emit_load(&loop, in, 2);
    int below = emit(&loop, BXI_SUB, dtype, x, emit(&loop, BXI_REDUCE_MAX, dtype, x, 0, 0), 0);
    int d = emit(&loop, BXI_MUL, dtype, below, w, 0), s = emit(&loop, BXI_REDUCE_SUM, dtype, d, 0, 0);
    loop.program.results[0] = emit(&loop, BXI_ADD, dtype, emit(&loop, BXI_SUB, dtype, d, s, 0), r, 0);
    loop.program.results[1] = emit(&loop, BXI_ADD, dtype, s, r, 0);

    int64_t count = bxi_shape_numel(&loop.shape);
    double *whole = elements_of(&in[0]), *weights = elements_of(&in[1]), *per_row = elements_of(&in[2]);
    double *rows = zeroed_values(count), *most = zeroed_values(count), *sums = zeroed_values(count);
    for (int64_t i = 0; i < count; i++) {
        int64_t index[BX_MAX_RANK] = {0};
        unravel(&loop.shape, i, index);
        for (int axis = 0; axis < loop.shape.rank; axis++) index[axis] *= !bxi_has_axis(loop.reduced, axis);
        int64_t row = ravel(&loop.shape, index);
        rows[i] = (double)row;
        most[row] = row == i ? whole[i] : fmax(most[row], whole[i]);
    }
    for (int64_t i = 0; i < count; i++) {
        whole[i] = (whole[i] - most[(int64_t)rows[i]]) * weights[i];
        sums[(int64_t)rows[i]] += whole[i];
    }
    for (int64_t i = 0; i < count; i++) {
        whole[i] += per_row[i] - sums[(int64_t)rows[i]];
        per_row[i] += sums[(int64_t)rows[i]];
    }
    run_loop(&loop, in, 3, out, 2);
    expect_elements(&out[0], whole, 0);
    expect_elements(&out[1], per_row, 0);
}

TEST(reductions_take_several_passes_over_any_axes) {
    run_trials(reduction_trial, 120);
}

static double reduce_all(bxi_opcode opcode, const bxi_array *x) {
    bxi_loop loop = {.shape = x->shape, .reduced = (1U << x->shape.rank) - 1, .program.row_outputs = 1};
    bxi_array total = repeated_array(x->dtype, &x->shape, loop.reduced, 5, 5);
    loop.program.results[0] = emit(&loop, opcode, x->dtype, emit_load(&loop, x, 0), 0, 0);
    run_loop(&loop, x, 1, &total, 1);
    return bxi_load_element(total.storage->data, total.dtype, total.offset);
}

static void special_reductions_trial(void) {
    bxi_array ones = repeated_array(BX_F32, &(bx_shape){1, {20000002}}, 1, 1, 1);
    require(reduce_all(BXI_REDUCE_SUM, &ones) == 20000002);

    bxi_array empty = dense_array(BX_F32, &(bx_shape){2, {0, 3}});
    require(reduce_all(BXI_REDUCE_SUM, &empty) == 0 && reduce_all(BXI_REDUCE_PROD, &empty) == 1);
    require(reduce_all(BXI_REDUCE_MAX, &empty) == -INFINITY &&
            reduce_all(BXI_REDUCE_MIN, &empty) == INFINITY);
    empty.dtype = BX_BOOL;
    require(reduce_all(BXI_REDUCE_MAX, &empty) == 0 && reduce_all(BXI_REDUCE_MIN, &empty) == 1);

    bxi_array x = random_array(BX_F32, &(bx_shape){1, {100000}}, 1, 1);
    set_element(&x, draw(0, 99999), -3);
    require(reduce_all(BXI_REDUCE_PROD, &x) == -3 && reduce_all(BXI_REDUCE_MIN, &x) == -3);
    set_element(&x, draw(0, 99999), NAN);
    require(isnan(reduce_all(BXI_REDUCE_MAX, &x)) && isnan(reduce_all(BXI_REDUCE_MIN, &x)));

    for (int64_t i = 0; i < 100000; i++) set_element(&x, i, sin((double)i));
    double sum = reduce_all(BXI_REDUCE_SUM, &x);
    assert_ok(bx_set_threads(3));
    require(reduce_all(BXI_REDUCE_SUM, &x) == sum);
}

TEST(reductions_are_accurate_repeatable_and_know_their_identities) {
    run_trials(special_reductions_trial, 1);
}

static const double special_values[] = {0,   -0.0, 1,    -1,   0.5,  -0.3,  2.5,      -7,        1e-30,
                                        -95, 80,   -200, -800, 1e20, -1e20, INFINITY, -INFINITY, NAN};

static double reference_value(bxi_opcode opcode, double a, double b) {
    typedef double T;
#define rsqrt(a) (1 / sqrt(a))
#define exp_of_gap(a) exp(a)
#define REFERENCE_CASE(name, arity, expression)                                                              \
    case BXI_##name: return (expression);
    switch (opcode) {
        BXI_FLOAT_ROWS(REFERENCE_CASE) /* NOLINT(bugprone-branch-clone): both kinds of exp are exact here */
    default: test_fail("opcode %d is not for floats", (int)opcode);
    }
}

static void float_rows_trial(void) {
    const int64_t count = BXI_COUNT(special_values);
    bx_dtype dtype = draw(0, 1) ? BX_F32 : BX_F64;
    bx_shape shape = {2, {count, count}};
    bxi_array in[] = {repeated_array(dtype, &shape, 1, 0, 0), repeated_array(dtype, &shape, 2, 0, 0)};
    for (int64_t i = 0; i < count; i++)
        for (int slot = 0; slot < 2; slot++) set_element(&in[slot], i * count + i, special_values[i]);
    bxi_array out = dense_array(dtype, &shape);
    double *as = elements_of(&in[0]), *bs = elements_of(&in[1]), *expected = zeroed_values(count * count);
    for (bxi_opcode opcode = BXI_NEG; opcode <= BXI_MINIMUM; opcode++) {
        bxi_loop loop = {.shape = shape};
        int a = emit_load(&loop, in, 0), b = emit_load(&loop, in, 1);
        loop.program.results[0] = emit(&loop, opcode, dtype, a, b, 0);
        for (int64_t i = 0; i < count * count; i++) expected[i] = reference_value(opcode, as[i], bs[i]);
        run_loop(&loop, in, 2, &out, 1);
        expect_elements(&out, expected, dtype == BX_F32 ? 1e-6 : 1e-15);
    }
}

TEST(float_instructions_match_libm_at_special_values) {
    run_trials(float_rows_trial, 6);
}

static void exp_trial(void) {
    bxi_loop loop = {.shape = BX_SHAPE(100003)};
    bxi_array x = dense_array(BX_F32, &loop.shape), y = dense_array(BX_F32, &loop.shape);
    float *xs = bxi_array_data(&x), *ys = bxi_array_data(&y);
    for (int64_t i = 0; i < loop.shape.dims[0]; i++) xs[i] = -110 + (float)i / 500;
    loop.program.results[0] = emit(&loop, BXI_EXP, BX_F32, emit_load(&loop, &x, 0), 0, 0);
    run_loop(&loop, &x, 1, &y, 1);
    for (int64_t i = 0; i < loop.shape.dims[0]; i++) {
        float nearest = (float)exp((double)xs[i]);
        if (!(ys[i] >= nextafterf(nearest, 0) && ys[i] <= nextafterf(nearest, INFINITY)))
            test_fail("exp(%.9g) is %.9g, not %.9g", xs[i], ys[i], nearest);
    }
}

TEST(exp_is_within_a_unit_in_the_last_place_from_underflow_to_overflow) {
    run_trials(exp_trial, 1);
}

static void saturation_trial(void) {
    static const double values[] = {NAN, 1e30, -1e30, 300.7, -1.9, INFINITY};
    static const struct {
        bx_dtype dtype;
        double low, high;
    } ranges[] = {
        {BX_I64, -0x1p63, 0x1p63}, {BX_I32, INT32_MIN, INT32_MAX}, {BX_I8, -128, 127}, {BX_U8, 0, 255}};
    bx_shape shape = {1, {50}};
    bxi_array source = dense_array(draw(0, 1) ? BX_F32 : BX_F64, &shape);
    for (int i = 0; i < 50; i++) set_element(&source, i, values[i % 6]);
    for (size_t r = 0; r < BXI_COUNT(ranges); r++) {
        bxi_array target = dense_array(ranges[r].dtype, &shape);
        assert_ok(bxi_array_copy(&target, &source));
        for (int i = 0; i < 50; i++)
            require(element_at(&target, i) ==
                    (i % 6 ? fmin(fmax(trunc(values[i % 6]), ranges[r].low), ranges[r].high) : 0));
    }
}

TEST(casts_to_integers_saturate) {
    run_trials(saturation_trial, 6);
}

static void philox_trial(void) {
    bxi_loop loop = {.shape = {1, {40}}};
    bxi_array counter = {.dtype = BX_I64, .shape = loop.shape, .strides = {1}, .offset = -20};
    bxi_array out = dense_array(BX_I64, &loop.shape);
    int zero = emit(&loop, BXI_SCALAR, BX_I64, 0, 0, 0), index = emit(&loop, BXI_INDEX, BX_I64, 0, 0, 0);
    loop.program.results[0] = emit(&loop, BXI_PHILOX, BX_I64, zero, zero, index);
    run_loop(&loop, &counter, 1, &out, 1);
    /* Random123's answer for a zero key and counter starts 6627e8d5 e169c58d. */
    assert_int_equal(((int64_t *)out.storage->data)[20], 0x6169c58d6627e8d5);
}

TEST(philox_gives_the_known_answer) {
    run_trials(philox_trial, 1);
}

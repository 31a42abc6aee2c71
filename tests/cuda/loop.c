/* Loop programs, at sizes on both sides of the limits between the ways of spreading them over threads. */
#include "cuda/mirror.h"

#include <math.h>

typedef struct loop_case {
    bxi_loop loop;
    bxi_array in[BXI_LOOP_MAX_INPUTS], out[BXI_LOOP_MAX_OUTPUTS];
    int in_count, out_count, scalar_count;
    bx_layout layout;
    bool is_tidy; /* every array is dense in `layout` */
} loop_case;

static int step(loop_case *test, bxi_opcode opcode, bx_dtype dtype, int a, int b) {
    bxi_program *program = &test->loop.program;
    program->code[program->length] = (bxi_instruction){opcode, dtype, {a, b, opcode == BXI_PHILOX ? a : 0}};
    return program->length++;
}

static int number(loop_case *test, bx_dtype dtype, double value) {
    test->loop.scalars[test->scalar_count] = bxi_real_number(value);
    return step(test, BXI_SCALAR, dtype, test->scalar_count++, 0);
}

static bxi_array operand(const loop_case *test, bx_dtype dtype, bxi_axis_mask repeated, int64_t most) {
    bx_shape shape = test->loop.shape;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dims[axis] = bxi_has_axis(repeated, axis) ? 1 : shape.dims[axis];
    bxi_array array = test->is_tidy ? drawn_dense(dtype, &shape, test->layout, -most, most)
                                    : drawn_array(dtype, &shape, -most, most);
    bxi_array_broadcast(&array, &test->loop.shape);
    return array;
}

static int input(loop_case *test, bx_dtype dtype, bxi_axis_mask repeated, int64_t most) {
    test->in[test->in_count] = operand(test, dtype, repeated, most);
    return step(test, BXI_LOAD, dtype, test->in_count++, 0);
}

static void output_to(loop_case *test, int value, bxi_array array, bool per_row) {
    test->loop.program.results[test->out_count] = (uint8_t)value;
    test->loop.program.row_outputs |= (uint8_t)(per_row << test->out_count);
    test->out[test->out_count++] = array;
}

static void output(loop_case *test, int value, bx_dtype dtype, bool per_row) {
    output_to(test, value, operand(test, dtype, per_row ? test->loop.reduced : 0, 0), per_row);
}

static void check(const loop_case *test, double tolerance) {
    mirror_launch((bxi_launch){BXI_KERNEL_LOOP, .attrs = &test->loop, .in = test->in,
                               .in_count = test->in_count, .out = test->out, .out_count = test->out_count},
                  tolerance);
}

static loop_case draw_case(int64_t most_points) {
    static const int64_t sizes[] = {1, 3, 8, 24, 49, 64, 197, 256, 768, 1000, 4096, 20000, 100001};
    loop_case test = {.layout = draw(0, 1) ? BX_LAYOUT_CHANNELS_LAST : BX_LAYOUT_ROW_MAJOR,
                      .is_tidy = draw(0, 2)};
    bx_shape *shape = &test.loop.shape;
    do {
        shape->rank = (int)draw(1, 4);
        for (int axis = 0; axis < shape->rank; axis++)
            shape->dims[axis] = sizes[draw(0, (int64_t)BXI_COUNT(sizes) + 1 - 2 * shape->rank)];
    } while (bxi_shape_numel(shape) > most_points || (bxi_shape_numel(shape) < 5000 && draw(0, 9)));
    return test;
}

static loop_case draw_reduction(void) {
    loop_case test = draw_case(400000);
    test.loop.reduced = (bxi_axis_mask)draw(1, (1 << test.loop.shape.rank) - 1);
    return test;
}

static void copy_trial(void) {
    loop_case test = draw_case(200000);
    test.is_tidy = false;
    output(&test, input(&test, draw_dtype(), draw(0, 2) ? 0 : (bxi_axis_mask)draw(0, 15), 300), draw_dtype(),
           false);
    check(&test, 0);
}

KERNEL_TEST(copies_match_the_cpu) {
    mirror_trials(device, copy_trial, 25);
}

static void elementwise_trial(void) {
    loop_case test = draw_case(800000);
    bx_dtype dtype = (bx_dtype)draw(BX_F64, BX_I8), wide = bxi_compute_dtype(dtype);
    int x = input(&test, dtype, 0, 9), scale = input(&test, wide, (bxi_axis_mask)draw(0, 15), 9);
    test.in[test.in_count] = operand(&test, BX_I64, 0, 0);
    test.in[test.in_count].storage = NULL;
    int position = step(&test, BXI_INDEX, BX_I64, test.in_count++, 0);
    output_to(&test,
              step(&test, BXI_ADD, dtype, step(&test, BXI_MUL, dtype, x, scale), number(&test, dtype, 7)),
              test.in[0], false);
    output(&test, step(&test, BXI_LESS, BX_BOOL, x, scale), BX_BOOL, false);
    if (draw(0, 1))
        output(&test, step(&test, BXI_PHILOX, BX_I64, position, number(&test, BX_I64, 0x1p40 + 5)), BX_I64,
               false);
    check(&test, 0);
}

KERNEL_TEST(elementwise_programs_match_the_cpu) {
    mirror_trials(device, elementwise_trial, 15);
}

/* Enough points for several steps per thread on the largest GPUs, with a value per channel. */
static void large_trial(void) {
    loop_case test = {
        .loop.shape = {3, {3, 8 * draw(4, 12), 30011}}, .layout = BX_LAYOUT_CHANNELS_LAST, .is_tidy = true};
    int x = input(&test, BX_BF16, 0, 9), scale = input(&test, BX_F32, 5, 9);
    output(&test, step(&test, BXI_MUL, BX_F32, x, scale), BX_BF16, false);
    check(&test, 0);
    test.in[1] = test.in[0];
    check(&test, 0);
}

GPU_TEST(large_elementwise_programs_match_the_cpu) {
    mirror_trials(device, large_trial, 1);
}

#define OPCODE_ROW(name, arity, expression) BXI_##name,

/* Each instruction, on pairs of small and special values. */
static void check_instructions(bx_dtype dtype, const bxi_opcode *opcodes, size_t count) {
    static const double values[] = {0, -0.0, 1, -1, 0.5, -2.5, 3, 7, -40, INFINITY, -INFINITY, NAN};
    int64_t size = (int64_t)BXI_COUNT(values) - (bxi_is_float(dtype) ? 0 : 3);
    for (size_t first = 0; first < count; first += BXI_LOOP_MAX_OUTPUTS) {
        loop_case test = {.loop.shape = {2, {size, size}}, .is_tidy = true};
        int a = input(&test, dtype, 0, 0), b = input(&test, dtype, 0, 0);
        for (int64_t i = 0; i < size * size; i++) {
            set_element(&test.in[0], i, values[i / size]);
            set_element(&test.in[1], i, values[i % size]);
        }
        for (size_t i = first; i < count && i < first + BXI_LOOP_MAX_OUTPUTS; i++) {
            bx_dtype result = bxi_opcode_is_comparison(opcodes[i]) ? BX_BOOL : dtype;
            output(&test, step(&test, opcodes[i], result, a, b), result, false);
        }
        check(&test, rounding_of(dtype));
    }
}

static void instructions_trial(void) {
    static const bxi_opcode floats[] = {BXI_FLOAT_ROWS(OPCODE_ROW) BXI_COMPARISON_ROWS(OPCODE_ROW)};
    static const bxi_opcode integers[] = {BXI_INTEGER_ROWS(OPCODE_ROW) BXI_COMPARISON_ROWS(OPCODE_ROW)};
    check_instructions(BX_F32, floats, BXI_COUNT(floats));
    check_instructions(BX_F64, floats, BXI_COUNT(floats));
    check_instructions(BX_I32, integers, BXI_COUNT(integers));
    check_instructions(BX_I64, integers, BXI_COUNT(integers));
}

KERNEL_TEST(every_instruction_matches_the_cpu) {
    mirror_trials(device, instructions_trial, 1);
}

/* Reductions in one pass, which may also store a whole output. Whole numbers keep the sums exact. */
static void reduction_trial(void) {
    loop_case test = draw_reduction();
    bx_dtype dtype = (bx_dtype)draw(BX_F64, BX_I8), wide = bxi_compute_dtype(dtype);
    int x = input(&test, dtype, 0, 9),
        y = input(&test, dtype, draw(0, 1) ? 0 : (bxi_axis_mask)draw(0, 15), 3);
    int product = step(&test, BXI_MUL, dtype, x, y);
    output(&test, step(&test, BXI_REDUCE_SUM, wide, product, 0), wide, true);
    output(&test, step(&test, (bxi_opcode)draw(BXI_REDUCE_MAX, BXI_REDUCE_MIN), dtype, product, 0), dtype,
           true);
    if (!draw(0, 2)) output_to(&test, product, test.in[0], false);
    check(&test, 0);
}

KERNEL_TEST(reductions_match_the_cpu) {
    mirror_trials(device, reduction_trial, 30);
}

/* A softmax times a running value, which is then updated in place. */
static void passes_trial(void) {
    loop_case test = draw_reduction();
    bx_dtype dtype = draw_float_dtype(), wide = bxi_compute_dtype(dtype);
    int x = input(&test, dtype, 0, 4), running = input(&test, wide, test.loop.reduced, 9);
    int largest = step(&test, BXI_REDUCE_MAX, wide, x, 0);
    int power = step(&test, BXI_EXP, wide, step(&test, BXI_SUB, wide, x, largest), 0);
    int total = step(&test, BXI_REDUCE_SUM, wide, power, 0);
    int scale = step(&test, BXI_ADD, wide, step(&test, BXI_LOG, wide, total, 0), running);
    output(&test, step(&test, BXI_MUL, wide, power, scale), dtype, false);
    if (draw(0, 1)) output_to(&test, scale, test.in[1], true);
    check(&test, rounding_of(dtype));
}

KERNEL_TEST(programs_of_several_passes_match_the_cpu) {
    mirror_trials(device, passes_trial, 30);
}

/* The split kernels, whatever the draws above. */
static void split_trial(void) {
    for (bxi_axis_mask reduced = 1; reduced <= 3; reduced++) {
        loop_case test = {.loop = {.shape = {2, {reduced == 2 ? 3 : 30000, reduced == 2 ? 100000 : 24}},
                                   .reduced = reduced},
                          .is_tidy = true};
        int x = input(&test, BX_F16, 0, 1), total = step(&test, BXI_REDUCE_SUM, BX_F32, x, 0);
        output(&test, step(&test, BXI_SUB, BX_F32, total, x), BX_F32, false);
        output(&test, total, BX_F32, true);
        check(&test, 0);
    }
}

KERNEL_TEST(few_long_rows_are_split_among_blocks) {
    mirror_trials(device, split_trial, 1);
}

/* ---- A case for each way of reaching rows that do not suit packs ---- */

typedef struct row_case {
    const char *name;
    bx_dtype dtype;
    bx_shape shape;
    bxi_axis_mask reduced;
    int64_t
        skipped; /* elements at the start of the input's rows, which puts it out of step with the output */
} row_case;

static const row_case *current_rows;

/* Each element less its row's maximum, plus the sum of the weighted differences; and the same again in place.
 */
static void rows_trial(void) {
    if (!current_rows) return;
    const row_case *rows = current_rows;
    current_rows = NULL;
    loop_case test = {.loop = {.shape = rows->shape, .reduced = rows->reduced}, .is_tidy = true};
    int last = rows->shape.rank - 1;
    test.loop.shape.dims[last] += rows->skipped;
    int x = input(&test, rows->dtype, 0, 3);
    test.in[0].offset += rows->skipped;
    test.in[0].shape = test.loop.shape = rows->shape;
    int value = step(&test, BXI_MUL, BX_F32, x, input(&test, BX_F32, (1U << last) - 1, 1));
    if (rows->reduced) {
        int lowered = step(&test, BXI_SUB, BX_F32, x, step(&test, BXI_REDUCE_MAX, BX_F32, value, 0));
        int total = step(&test, BXI_REDUCE_SUM, BX_F32, step(&test, BXI_MUL, BX_F32, lowered, value), 0);
        output(&test, total, BX_F32, true);
        value = step(&test, BXI_MUL, BX_F32, lowered, step(&test, BXI_SIGN, BX_F32, total, 0));
    }
    output(&test, value, rows->dtype, false);
    check(&test, 0);
    test.out[test.out_count - 1] = test.in[0];
    check(&test, 0);
}

static void run_rows(bx_device device, const void *data) {
    current_rows = data;
    mirror_trials(device, rows_trial, 1);
}

__attribute__((constructor)) static void register_rows(void) {
    // clang-format off
    static const row_case cases[] = {
        {"rows/of_three",            BX_F32,  {2, {50001, 3}},       .reduced = 2},
        {"rows/short_and_even",      BX_F16,  {2, {4001, 40}},       .reduced = 2},
        {"rows/odd",                 BX_BF16, {2, {701, 197}},       .reduced = 2},
        {"rows/odd_in_many_warps",   BX_F32,  {2, {70, 2001}},       .reduced = 2},
        {"rows/odd_with_gaps",       BX_F16,  {2, {141, 1001}},      .reduced = 2, .skipped = 3},
        {"rows/ragged_in_registers", BX_BF16, {2, {9, 5003}},        .reduced = 2},
        {"rows/long",                BX_BF16, {2, {5, 20011}},       .reduced = 2},
        {"rows/longer_than_a_stage", BX_F32,  {2, {150, 30011}},     .reduced = 2},
        {"rows/ragged_and_split",    BX_F16,  {2, {2, 200003}},      .reduced = 2},
        {"rows/of_odd_images",       BX_F16,  {3, {3, 99, 169}},     .reduced = 6},
        {"rows/of_channels",         BX_BF16, {3, {7, 5, 729}},      .reduced = 5},
        {"rows/short_columns",       BX_F16,  {3, {2, 21, 10000}},   .reduced = 2},
        {"rows/shared_columns",      BX_F32,  {3, {1, 75, 17001}},   .reduced = 2},
        {"rows/elementwise",         BX_BF16, {2, {31, 1001}}},
        {"rows/elementwise_shifted", BX_F32,  {2, {31, 1001}},       .skipped = 1},
    };
    // clang-format on
    for (size_t i = 0; i < BXI_COUNT(cases); i++)
        test_register(__FILE__, cases[i].name, TEST_KERNEL, run_rows, &cases[i]);
}

/* Two inputs that lie the other way from the output, in tiles that pass the ends of both axes. */
static void transposition_trial(void) {
    static const int64_t sides[] = {8, 24, 67, 96, 1001, 1024};
    loop_case test = {.loop.shape = {3, {draw(1, 3), DRAW_FROM(sides), DRAW_FROM(sides)}},
                      .layout = BX_LAYOUT_CHANNELS_LAST,
                      .is_tidy = true};
    bx_dtype dtype = draw_float_dtype();
    int x = input(&test, dtype, 0, 9), y = input(&test, dtype, 0, 9);
    test.layout = BX_LAYOUT_ROW_MAJOR;
    output(&test, step(&test, BXI_ADD, dtype, step(&test, BXI_MUL, dtype, x, y), input(&test, dtype, 0, 9)),
           dtype, false);
    check(&test, 0);
}

KERNEL_TEST(transpositions_match_the_cpu) {
    mirror_trials(device, transposition_trial, 6);
}

static void empty_rows_trial(void) {
    loop_case test = {.loop = {.shape = {2, {5, 5}}, .reduced = (bxi_axis_mask)draw(1, 2)}};
    test.loop.shape.dims[test.loop.reduced - 1] = 0;
    int x = input(&test, BX_F32, 0, 0);
    for (bxi_opcode opcode = BXI_REDUCE_SUM; opcode <= BXI_REDUCE_MIN; opcode++)
        output(&test, step(&test, opcode, BX_F32, x, 0), BX_F32, true);
    check(&test, 0);
}

KERNEL_TEST(empty_rows_give_identities) {
    mirror_trials(device, empty_rows_trial, 3);
}

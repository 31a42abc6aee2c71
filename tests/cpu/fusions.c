/* Every candidate with a random fusion gives what it gives alone, with the fusion's loops run beside it. */
#include "backend/cpu/product/sink.h"
#include "cpu/cases.h"

#include <math.h>
#include <stdlib.h>

enum {
    MOST_STEPS = 8,
    MOST_OUTPUTS = 3,
};

/* A loop being drawn. Its values have the compute dtype of its link. */
typedef struct drawn_loop {
    bxi_loop loop;
    bxi_array in[BXI_LOOP_MAX_INPUTS], out[MOST_OUTPUTS];
    int in_count, out_count, scalar_count;
    bx_dtype dtype;
    int values[MOST_STEPS + 1], value_count;
    bool is_gated; /* a multiplication and an addition may then round once instead of twice */
} drawn_loop;

static int emit_as(drawn_loop *self, bxi_opcode opcode, bx_dtype dtype, int a, int b) {
    bxi_program *program = &self->loop.program;
    program->code[program->length] = (bxi_instruction){.opcode = opcode, .dtype = dtype, .operands = {a, b}};
    return program->length++;
}

static int emit_either_way(drawn_loop *self, bxi_opcode opcode, int a, int b) {
    return draw(0, 1) ? emit_as(self, opcode, self->dtype, a, b) : emit_as(self, opcode, self->dtype, b, a);
}

static int emit_scalar(drawn_loop *self, double value) {
    self->loop.scalars[self->scalar_count] = bxi_real_number(value);
    return emit_as(self, BXI_SCALAR, self->dtype, self->scalar_count++, 0);
}

static int emit_input(drawn_loop *self, bxi_array array) {
    self->in[self->in_count] = array;
    int value = emit_as(self, BXI_LOAD, array.dtype, self->in_count++, 0);
    return bxi_compute_dtype(array.dtype) == self->dtype ? value
                                                         : emit_as(self, BXI_CAST, self->dtype, value, 0);
}

static bxi_array laid_out_as(const bxi_array *model) {
    bxi_array array = *model;
    array.offset = 0;
    array.storage = dense_array(model->dtype, &model->shape).storage;
    return array;
}

static bxi_array filled_like(const bxi_array *model) {
    bxi_array array = laid_out_as(model), values = random_array(model->dtype, &model->shape, -3, 3);
    assert_ok(bxi_array_copy(&array, &values));
    return array;
}

/* Laid out as the link is, or with any dtype, strides and broadcast. */
static bxi_array draw_side_input(const bxi_array *link) {
    if (!draw(0, 2)) return filled_like(link);
    bx_shape held = link->shape;
    for (int axis = 0, repeats = (int)draw(0, 2); axis < held.rank; axis++)
        if (repeats && draw(0, 1)) held.dims[axis] = 1;
    bxi_array array = random_array(draw(0, 2) ? link->dtype : draw_dtype(), &held, 0, 3);
    bxi_array_broadcast(&array, &link->shape);
    return array;
}

static int emit_position(drawn_loop *self) {
    bxi_array ramp = {.dtype = BX_I64, .shape = self->loop.shape, .offset = 1};
    ramp.strides[draw(0, ramp.shape.rank - 1)] = 1;
    self->in[self->in_count] = ramp;
    return emit_as(self, BXI_CAST, self->dtype, emit_as(self, BXI_INDEX, BX_I64, self->in_count++, 0), 0);
}

static int earlier_value(const drawn_loop *self) {
    return self->values[draw(0, self->value_count - 1)];
}

/* The first four kinds keep whole numbers whole. */
static int emit_step(drawn_loop *self, const bxi_array *link, int kind) {
    int last = self->values[self->value_count - 1];
    switch (kind) {
    case 0: return emit_either_way(self, BXI_ADD, last, emit_input(self, draw_side_input(link)));
    case 1: return emit_either_way(self, BXI_MUL, last, emit_input(self, draw_side_input(link)));
    case 2: return emit_either_way(self, BXI_MAXIMUM, last, emit_scalar(self, (double)draw(-1, 1)));
    case 3: return emit_either_way(self, BXI_SUB, last, emit_scalar(self, 2));
    case 4: return emit_as(self, BXI_TANH, self->dtype, last, 0);
    case 5: return emit_either_way(self, BXI_SUB, last, emit_position(self));
    case 6: return emit_either_way(self, BXI_MUL, last, earlier_value(self));
    default: {
        int is_less = emit_as(self, BXI_LESS, BX_BOOL, last, emit_input(self, draw_side_input(link)));
        int choice = emit_as(self, BXI_WHERE, self->dtype, is_less, earlier_value(self));
        self->loop.program.code[choice].operands[2] = (uint8_t)last;
        return choice;
    }
    }
}

static void start_loop(drawn_loop *self, const bxi_array *link, bxi_array first_input) {
    *self = (drawn_loop){.loop.shape = link->shape, .dtype = bxi_compute_dtype(link->dtype)};
    self->values[self->value_count++] = emit_input(self, first_input);
}

static void emit_steps(drawn_loop *self, const bxi_array *link, int64_t count, int last_kind) {
    for (int i = 0; i < count; i++) {
        int value = emit_step(self, link, (int)draw(0, last_kind));
        self->values[self->value_count++] = value;
    }
}

static void add_output(drawn_loop *self, int value, bxi_array array) {
    self->loop.program.results[self->out_count] = (uint8_t)value;
    self->out[self->out_count++] = array;
}

/* The inputs that outputs may overwrite are those with an element for each point. */
static bxi_array draw_output(const drawn_loop *self, const bxi_array *link) {
    const bxi_array *input = &self->in[draw(0, self->in_count - 1)];
    bool is_free = input->storage && bxi_array_distinct_bytes(input) == (double)bxi_array_bytes(input);
    for (int j = 0; j < self->out_count; j++) is_free &= self->out[j].storage != input->storage;
    if (is_free) return *input;
    return draw(0, 1) ? laid_out_as(link)
                      : random_array(draw(0, 1) ? link->dtype : draw_dtype(), &link->shape, 0, 0);
}

/* As the inner loops can apply: a residual, and then bounds or a gate. */
static void draw_finish(drawn_loop *self, const bxi_array *link) {
    bool has_residual = draw(0, 1);
    int sum = has_residual ? emit_either_way(self, BXI_ADD, 0, emit_input(self, filled_like(link))) : 0,
        value = sum;
    self->is_gated = !draw(0, 2);
    if (self->is_gated) value = emit_either_way(self, BXI_MUL, value, emit_scalar(self, 1.0 / 6));
    if (self->is_gated) value = emit_either_way(self, BXI_ADD, value, emit_scalar(self, 0.5));
    if (draw(0, 3)) value = emit_either_way(self, BXI_MAXIMUM, value, emit_scalar(self, (double)draw(-1, 0)));
    if (draw(0, 1)) value = emit_either_way(self, BXI_MINIMUM, value, emit_scalar(self, (double)draw(1, 6)));
    if (self->is_gated) value = emit_either_way(self, BXI_MUL, value, sum);
    add_output(self, value, has_residual && draw(0, 1) ? self->in[1] : laid_out_as(link));
}

static void add_channel_sums(drawn_loop *self, int channel_axis) {
    bx_shape shape = self->loop.shape;
    self->loop.reduced = ((1U << shape.rank) - 1) & ~(1U << channel_axis);
    for (int axis = 0; axis < shape.rank; axis++)
        if (axis != channel_axis) shape.dims[axis] = 1;
    bxi_array sums = dense_array(self->dtype, &shape);
    bxi_array_broadcast(&sums, &self->loop.shape);
    self->loop.program.row_outputs = (uint8_t)(1U << self->out_count);
    int whole = emit_as(self, BXI_ROUND, self->dtype,
                        emit_as(self, BXI_TANH, self->dtype, earlier_value(self), 0), 0);
    add_output(self, emit_as(self, BXI_REDUCE_SUM, self->dtype, whole, 0), sums);
}

static bxi_array link_like(const bxi_array *array) {
    bxi_array link = *array;
    link.storage = NULL;
    link.offset = 0;
    return link;
}

static void draw_epilogue(drawn_loop *self, const product_case *product) {
    bxi_array link = link_like(&product->out);
    start_loop(self, &link, link);
    if (!draw(0, 2)) {
        draw_finish(self, &link);
        return;
    }
    emit_steps(self, &link, draw(0, MOST_STEPS), 7);
    add_output(self, self->values[self->value_count - 1], draw_output(self, &link));
    if (!draw(0, 2)) {
        int value = draw(0, 1) ? BXI_CUT_NOTHING : earlier_value(self);
        add_output(self, value, draw_output(self, &link));
    }
    if (!draw(0, 5)) add_channel_sums(self, product->kernel == BXI_KERNEL_MATMUL ? link.shape.rank - 1 : 1);
}

/* The factor becomes a dense array of the prologue's results, and the prologue reads the old one. */
static void draw_prologue(drawn_loop *self, bxi_array *factor) {
    bxi_array made = dense_array(factor->dtype, &factor->shape), link = link_like(&made);
    start_loop(self, &link, *factor);
    emit_steps(self, &link, draw(0, 2), 3);
    add_output(self, self->values[self->value_count - 1], made);
    assert_ok(launch_on_cpu(BXI_KERNEL_LOOP, &self->loop, self->in, self->in_count, &made, 1));
    *factor = made;
}

typedef struct fused_case {
    bxi_launch launch;
    bxi_fusion fusion;
    bxi_array in[3 + 3 * BXI_LOOP_MAX_INPUTS];
} fused_case;

static void add_loop(fused_case *fused, bxi_fused_loop *place, const drawn_loop *drawn) {
    *place = (bxi_fused_loop){.loop = drawn->loop, .in_count = drawn->in_count};
    for (int i = 0; i < drawn->in_count; i++) fused->in[fused->launch.in_count++] = drawn->in[i];
}

/* A view of fresh memory that holds all that the array's does. */
static bxi_array twin_of(const bxi_array *array) {
    bxi_array twin = *array;
    twin.storage = dense_array(BX_U8, &BX_SHAPE((int64_t)array->storage->bytes)).storage;
    memcpy(twin.storage->data, array->storage->data, array->storage->bytes);
    return twin;
}

static void compare_candidate(const product_case *plain, const fused_case *fused, const drawn_loop *epilogue,
                              int number) {
    bxi_launch unfused = launch_of(plain);
    if (!run_candidate(&unfused, number)) return;
    bxi_array in[BXI_LOOP_MAX_INPUTS], before[MOST_OUTPUTS], expected[MOST_OUTPUTS];
    const int out_count = epilogue->out_count;
    memcpy(in, epilogue->in, sizeof in);
    in[0] = plain->out;
    for (int j = 0; j < out_count; j++) {
        before[j] = twin_of(&epilogue->out[j]);
        expected[j] = twin_of(&epilogue->out[j]);
    }
    assert_ok(launch_on_cpu(BXI_KERNEL_LOOP, &epilogue->loop, in, epilogue->in_count, expected, out_count));
    require(run_candidate(&fused->launch, number));
    for (int j = 0; j < out_count; j++) {
        const bxi_array *output = &epilogue->out[j];
        expect_elements(output, elements_of(&expected[j]),
                        epilogue->is_gated ? rounding_of(output->dtype) : 0);
        memcpy(output->storage->data, before[j].storage->data, output->storage->bytes);
    }
}

static int in_registers, with_prologue_taken;

static void count_fast_paths(const bxi_launch *launch) {
    bxi_cpu_problem problem;
    bxi_cpu_problem_init(&problem, launch);
    bxi_finish finish;
    in_registers += problem.product.epilogue.loop && bxi_recognise_finish(&problem.product.epilogue, &finish);
    with_prologue_taken += launch->fusion->prologues[BXI_ROLE_LEFT].in_count && bxi_cpu_fuses(launch);
}

static void check_with_random_fusion(product_case plain, int odds_against_prologue) {
    static fused_case fused;
    static drawn_loop prologue, epilogue;
    if (!draw(0, 19))
        set_element(&plain.in[0], draw(0, bxi_array_numel(&plain.in[0]) - 1), draw(0, 1) ? NAN : INFINITY);
    fused = (fused_case){.launch = launch_of(&plain)};
    memcpy(fused.in, plain.in, sizeof plain.in);
    for (bxi_role role = BXI_ROLE_LEFT; role <= BXI_ROLE_RIGHT; role++) {
        if (draw(0, role == BXI_ROLE_LEFT ? odds_against_prologue : 7)) continue;
        draw_prologue(&prologue, &plain.in[role]);
        add_loop(&fused, &fused.fusion.prologues[role], &prologue);
        fused.in[role] = link_like(&plain.in[role]);
    }
    draw_epilogue(&epilogue, &plain);
    add_loop(&fused, &fused.fusion.epilogue, &epilogue);
    fused.launch.fusion = &fused.fusion;
    fused.launch.in = fused.in;
    fused.launch.out = epilogue.out;
    fused.launch.out_count = epilogue.out_count;
    count_fast_paths(&fused.launch);
    for (int number = THE_CHEAPEST; number < count_candidates(&fused.launch); number++)
        compare_candidate(&plain, &fused, &epilogue, number);
}

static void large_pointwise_trial(void) {
    conv_shapes shapes = draw_pointwise_conv();
    shapes.x.dims[2] = shapes.y.dims[2] = 500 / (shapes.x.dims[0] * shapes.x.dims[3]) + 1;
    check_with_random_fusion(
        conv_case(shapes, draw(0, 2) ? BXI_KERNEL_CONV : BXI_KERNEL_CONV_DATA_GRAD, BX_F32), 0);
}

TEST(a_pointwise_convolution_computes_its_factor_chunk_by_chunk) {
    run_trials(large_pointwise_trial, 10);
    require(with_prologue_taken > 0);
}

static void fusion_trial(void) {
    check_with_random_fusion(draw_product(), 1);
}

TEST(every_candidate_gives_the_same_with_a_fusion_as_with_loops) {
    const char *asked = getenv("BORAX_GRAPHS");
    run_trials(fusion_trial, asked ? (int)strtol(asked, NULL, 10) : 50);
    require(in_registers > 0);
    for (bxi_kernel kernel = BXI_KERNEL_CONV; kernel <= BXI_KERNEL_CONV_DATA_GRAD; kernel++) {
        require_candidate_ran(kernel, "direct");
        require_candidate_ran(kernel, "winograd 4x4");
        require_candidate_ran(kernel, "winograd 2x2");
        require_candidate_ran(kernel, "depthwise");
    }
    require_candidate_ran(BXI_KERNEL_MATMUL, "blocks");
}

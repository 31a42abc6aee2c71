/*
 * Every ordered pair and triple of transforms, against a closed form.
 *
 * The function is elementwise, and each transform turns such a function into another: the mapping ones change
 * nothing, and the differentiating ones take a derivative. It also reads a variable and a captured tensor.
 */
#include "support/tensors.h"

#include <math.h>

typedef struct layer layer;

struct layer {
    bx_tensor *(*apply)(bx_tensor *x, const layer *inner);
    const layer *inner;
    bx_tensor *variable, *captured;
};

static bx_tensor *call_layer(bx_tensor *x, void *context) {
    const layer *self = context;
    if (self->apply) return self->apply(x, self->inner);
    return bx_mul(bx_sin(bx_mul(x, self->variable)), self->captured);
}

static void call_as_function(bx_list inputs, bx_tensor **outputs, void *context) {
    outputs[0] = call_layer(inputs.items[0], context);
}

static bx_tensor *by_tape(bx_tensor *x, const layer *inner) {
    x = bx_snapshot(x);
    bx_tape *tape = bx_record(BX_LIST(x));
    return bx_grad(bx_backward(tape, bx_sum(call_layer(x, (void *)inner), NULL)), x);
}

static bx_tensor *by_jvp(bx_tensor *x, const layer *inner) {
    bx_tensor *tangent;
    bx_jvp(call_as_function, (void *)inner, BX_LIST(x), BX_LIST(bx_ones(bx_shape_of(x), BX_LIKE(x))), NULL,
           &tangent, 1);
    return tangent;
}

static bx_tensor *by_jacobian(bx_tensor *x, const layer *inner) {
    bx_tensor *matrix = bx_jacobian(call_layer, (void *)inner, bx_flatten(x, 0, -1), NULL);
    return bx_reshape(bx_sum(matrix, BX_OVER(0)), bx_shape_of(x));
}

static bx_tensor *by_vmap(bx_tensor *x, const layer *inner) {
    bx_tensor *y;
    bx_vmap(call_as_function, (void *)inner, BX_LIST(bx_flatten(x, 0, -1)), &y, 1, NULL);
    return bx_reshape(y, bx_shape_of(x));
}

static bx_tensor *by_mapslices(bx_tensor *x, const layer *inner) {
    return bx_reshape(
        bx_mapslices(call_layer, (void *)inner, bx_reshape(x, BX_SHAPE(1, -1)), BX_AXES(0), NULL),
        bx_shape_of(x));
}

static bx_tensor *by_slices_in_turn(bx_tensor *x, const layer *inner) {
    bx_tensor *y = bx_mapslices(call_layer, (void *)inner, bx_reshape(x, BX_SHAPE(1, -1)), BX_AXES(0),
                                BX_OPTS(mapslices, .slice_by_slice = true));
    return bx_reshape(y, bx_shape_of(x));
}

static bx_tensor *by_checkpoint(bx_tensor *x, const layer *inner) {
    bx_tensor *y;
    bx_checkpoint(call_as_function, (void *)inner, BX_LIST(x), &y, 1, NULL);
    return y;
}

/* The second call reuses the plan, or the trace. */
static bx_tensor *by_compile(bx_tensor *x, const layer *inner) {
    bx_tensor *y;
    bx_compiled *compiled = bx_compile(call_as_function, (void *)inner, 1, NULL);
    bx_call(compiled, BX_LIST(bx_neg(x)), &y);
    bx_call(compiled, BX_LIST(x), &y);
    bx_compiled_free(compiled);
    return y;
}

static const struct {
    const char *name;
    bx_tensor *(*apply)(bx_tensor *x, const layer *inner);
    int derivatives;
} transforms[] = {
    {"nothing", NULL, 0},
    {"tape", by_tape, 1},
    {"jvp", by_jvp, 1},
    {"jacobian", by_jacobian, 1},
    {"vmap", by_vmap, 0},
    {"mapslices", by_mapslices, 0},
    {"slices in turn", by_slices_in_turn, 0},
    {"checkpoint", by_checkpoint, 0},
    {"compile", by_compile, 0},
};

enum {
    KINDS = sizeof transforms / sizeof transforms[0],
    DEPTH = 3
};

#define RATE 1.5
#define GAIN 0.75

static void check_nesting(bx_device device, bx_tensor *variable, int code) {
    bx_scope scope = bx_scope_begin();
    layer layers[DEPTH + 1] = {
        {.variable = variable, .captured = TYPED_TENSOR(BX_F64, device, BX_RANK0, GAIN)}};
    const layer *outermost = layers;
    const char *names[DEPTH];
    int order = 0;
    for (int i = 0; i < DEPTH; i++, code /= KINDS) {
        names[i] = transforms[code % KINDS].name;
        order += transforms[code % KINDS].derivatives;
        layers[i + 1] = (layer){transforms[code % KINDS].apply, outermost};
        if (layers[i + 1].apply) outermost = &layers[i + 1];
    }
    host_array x = HOST_VALUES(0.3, -1.1), expected = host_zeros(x.shape);
    for (int i = 0; i < x.count; i++)
        expected.at[i] = GAIN * pow(RATE, order) * sin(RATE * x.at[i] + order * M_PI_2);
    char what[128];
    (void)snprintf(what, sizeof what, "%s of %s of %s", names[2], names[1], names[0]);
    check_matches(__FILE__, __LINE__, what, call_layer(host_upload(x, BX_F64, device), (void *)outermost),
                  expected, tolerance_of(BX_F64));
    assert_ok(bx_scope_end(scope));
}

static void check_nestings(bx_device device, int count) {
    bx_tensor *variable = bx_variable(TYPED_TENSOR(BX_F64, device, BX_RANK0, RATE));
    for (int code = 0; code < count; code++) check_nesting(device, variable, code);
    bx_free(variable);
}

DEVICE_TEST(every_pair) {
    check_nestings(device, KINDS * KINDS);
}

TEST(every_triple) {
    check_nestings(BX_CPU, KINDS * KINDS * KINDS);
}

DEVICE_TEST(gradients_reach_captures_and_variables_through_each) {
    bx_tensor *rate = bx_variable(TYPED_TENSOR(BX_F64, device, BX_RANK0, RATE));
    layer function = {.variable = rate, .captured = TYPED_TENSOR(BX_F64, device, BX_RANK0, GAIN)};
    for (int i = 1; i < KINDS; i++) {
        bx_tape *tape = bx_record(BX_LIST(rate, function.captured));
        bx_tensor *y = transforms[i].apply(TYPED_TENSOR(BX_F64, device, BX_SHAPE(2), 0, 2), &function);
        bx_grads *grads = bx_backward(tape, bx_sum(y, NULL));
        double s = sin(2 * RATE), c = cos(2 * RATE);
        bool is_derivative = transforms[i].derivatives;
        assert_elements(bx_grad(grads, function.captured), is_derivative ? RATE * (1 + c) : s);
        assert_elements(bx_grad(grads, rate), GAIN * (is_derivative ? 1 + c - 2 * RATE * s : 2 * c));
    }
    bx_free(rate);
}

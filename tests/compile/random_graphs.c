/*
 * Seeded random programs give the same results compiled as eagerly. BORAX_GRAPHS=N tries more of them. Smooth
 * ones are differentiated, in f64. Exact ones mix every dtype, and sum whole numbers only, so no bit may
 * differ.
 */
#include "base/memory.h"
#include "support/tensors.h"

#include <stdlib.h>
#include <string.h>

enum {
    STEPS = 14,
    INPUTS = 2,
    VARIABLES = 2,
    OUTPUTS = 3 + INPUTS,
    MOST_VALUES = INPUTS + VARIABLES + STEPS + 1,
    MOST_ELEMENTS = 1 << 17,
};

typedef struct program {
    unsigned seed;
    bool is_exact;
    bx_tensor *captured, *generator, *variables[VARIABLES];
} program;

/* The same seed makes the same choices, since they depend on shapes alone. */
typedef struct builder {
    const program *source;
    unsigned state;
    bx_tensor *values[MOST_VALUES];
    int count;
} builder;

static int below(builder *self, int64_t limit) {
    return (int)((rand_r(&self->state) >> 8) % limit);
}

/* Recent values are likelier, which makes chains. */
static bx_tensor *pick(builder *self) {
    return self->values[below(self, 2) ? self->count - 1 : below(self, self->count)];
}

static bool broadcasts_to(bx_tensor *small, bx_tensor *large) {
    bool fits = bx_rank(small) <= bx_rank(large);
    for (int axis = -1; fits && axis >= -bx_rank(small); axis--)
        fits = bx_dim(small, axis) == 1 || bx_dim(small, axis) == bx_dim(large, axis);
    return fits;
}

/* Another value that broadcasts with `x`, or that can be reshaped to it. */
static bx_tensor *partner_for(builder *self, bx_tensor *x) {
    for (int attempt = 0; attempt < 8; attempt++) {
        bx_tensor *other = self->values[below(self, self->count)];
        if (broadcasts_to(other, x) || broadcasts_to(x, other)) return other;
        if (bx_numel(other) == bx_numel(x)) return bx_reshape(other, bx_shape_of(x));
    }
    return x;
}

static bx_tensor *view(builder *self, bx_tensor *x, int axis) {
    int64_t size = bx_dim(x, axis);
    switch (below(self, 7)) {
    case 0: return bx_transpose(x, axis, below(self, bx_rank(x)));
    case 1: return bx_flip(x, BX_AXES(axis));
    case 2: return bx_slice(x, axis, below(self, (size + 1) / 2), BX_END, 1 + below(self, 2));
    case 3: return bx_flatten(x, axis, -1);
    case 4: return bx_numel(x) % 6 ? x : bx_reshape(x, below(self, 2) ? BX_SHAPE(3, -1, 2) : BX_SHAPE(-1, 6));
    case 5: return bx_to_layout(x, (bx_layout)below(self, 2));
    default:
        return bx_rank(x) < 5 && bx_numel(x) < MOST_ELEMENTS ? bx_tile(bx_unsqueeze(x, axis), BX_SHAPE(2))
                                                             : x;
    }
}

static bx_tensor *reduce(builder *self, bx_tensor *x, int axis) {
    bx_reduce_opts opts = {sizeof opts, BX_AXES(axis), .keep_axes = bx_rank(x) < 3 || below(self, 3),
                           .correction = BX_SOME(0)};
    if (axis > 0 && below(self, 2)) opts.axes = BX_AXES(0, axis);
    switch (below(self, 6)) {
    case 0: return bx_mul_scalar(bx_sum(x, &opts), 0.25);
    case 1: return bx_max(x, &opts);
    case 2: return bx_var(x, &opts);
    case 3: return bx_softmax(x, axis);
    case 4: return bx_layer_norm(x, NULL, NULL, BX_OPTS(norm, .epsilon = BX_SOME(0.1), .axes = opts.axes));
    default: return bx_mean(x, &opts);
    }
}

static bx_tensor *assign(builder *self, bx_tensor *x) {
    bx_tensor *variable = self->source->variables[below(self, VARIABLES)];
    bx_tensor *change =
        bx_numel(x) == bx_numel(variable) ? bx_reshape(x, bx_shape_of(variable)) : bx_mean(x, NULL);
    bx_tensor *old = below(self, 2) ? bx_flip(variable, BX_AXES(0)) : variable;
    bx_assign(variable, bx_sub(bx_mul_scalar(old, 0.5), bx_sin(change)));
    return bx_snapshot(variable);
}

/* The elements of a variable, a capture or an input, as chance has it, repeated to fill the shape. */
static bx_tensor *recycled(builder *self, bx_shape shape) {
    bx_tensor *source = bx_flatten(self->values[below(self, 1 + VARIABLES + INPUTS)], 0, -1);
    int64_t count = bx_numel(bx_zeros(shape, NULL));
    source = bx_slice(bx_tile(source, BX_SHAPE(count / bx_numel(source) + 1)), 0, 0, count, 1);
    return bx_reshape(source, shape);
}

/* A product that keeps the shape of x, and that the loops on both sides of it may join. */
typedef struct layer {
    bool is_conv;
    int64_t width, groups;
    bx_shape weights;
} layer;

/* False if x is too wide. */
static bool choose_layer(builder *self, bx_tensor *x, layer *chosen) {
    bool is_conv = bx_rank(x) >= 3 && bx_rank(x) <= 4 && below(self, 3);
    int64_t width = bx_dim(x, is_conv ? 1 : -1), size = below(self, 2) ? 3 : 1;
    int64_t groups = is_conv && width > 0 && !below(self, 3) ? width : 1;
    *chosen = (layer){.is_conv = is_conv,
                      .width = width,
                      .groups = groups,
                      .weights = BX_SHAPE(width, width / groups, size, size)};
    chosen->weights.rank = is_conv ? bx_rank(x) : 2;
    return width <= 24 && bx_numel(x) > 0;
}

static bx_tensor *apply_layer(layer chosen, bx_tensor *x, bx_tensor *w, bx_tensor *bias) {
    if (!chosen.is_conv) return bx_linear(x, w, bias);
    return bx_conv(x, w, bias, BX_OPTS(conv, .same = BX_SAME_UPPER, .groups = chosen.groups));
}

static bx_tensor *smooth_product(builder *self, bx_tensor *x) {
    layer chosen;
    if (!choose_layer(self, x, &chosen)) return x;
    bx_tensor *bias = below(self, 2) ? recycled(self, BX_SHAPE(chosen.width)) : NULL;
    return apply_layer(chosen, x, bx_mul_scalar(recycled(self, chosen.weights), 0.25), bias);
}

static bx_tensor *step(builder *self) {
    bx_tensor *x = pick(self);
    int axis = below(self, bx_rank(x));
    bool may_grow = bx_numel(x) < MOST_ELEMENTS;
    switch (below(self, 19)) {
    case 0: return bx_tanh(x);
    case 1: return bx_relu(bx_add_scalar(x, 0.1));
    case 2:
    case 3: return bx_add(x, partner_for(self, x));
    case 4: return bx_sin(bx_mul(x, partner_for(self, x)));
    case 5: return bx_sub(partner_for(self, x), x);
    case 6:
    case 7:
    case 8: return view(self, x, axis);
    case 9:
    case 10:
    case 11: return reduce(self, x, axis);
    case 12: return assign(self, x);
    case 13: return bx_dropout(x, self->source->generator, 0.25, NULL);
    case 14:
        return may_grow ? bx_concat(BX_LIST(bx_cos(x), x), axis) : bx_cumsum(bx_mul_scalar(x, 0.01), axis);
    case 15: return bx_slice_update(x, bx_mean(pick(self), NULL), axis, 0, 1, 1);
    default: return smooth_product(self, x);
    }
}

/* ---- Exact programs ---- */

static bx_dtype any_dtype(builder *self) {
    return (bx_dtype)(BX_F64 + below(self, below(self, 2) ? BX_BF16 : BX_BOOL));
}

/* -1, 0 or 1, so that even half types hold the sums of a small product. */
static bx_tensor *ternary(bx_tensor *x, bx_dtype dtype) {
    return bx_cast(bx_sign(bx_cast(bx_mul_scalar(x, 3), BX_I8)), dtype);
}

static bx_tensor *as_numbers(bx_tensor *x) {
    return bx_dtype_of(x) == BX_BOOL ? bx_cast(x, BX_U8) : x;
}

/* Widens an image, and narrows it again, so that the CPU's methods for many channels have their turn. */
static bx_tensor *bottleneck(builder *self, bx_tensor *x, layer chosen) {
    bx_dtype dtype = bx_dtype_of(x);
    bx_shape wide = chosen.weights, narrow = chosen.weights;
    wide.dims[0] = narrow.dims[1] = 32;
    wide.dims[1] = chosen.width;
    narrow.dims[2] = narrow.dims[3] = 1;
    chosen.groups = 1;
    x = bx_round(apply_layer(chosen, x, ternary(recycled(self, wide), dtype), NULL));
    if (below(self, 2)) x = bx_sub(x, bx_max(x, BX_OVER_KEEP(0)));
    return apply_layer(chosen, ternary(x, dtype), ternary(recycled(self, narrow), dtype), NULL);
}

/* The result is rounded, since a vendor may choose a fast convolution that is not exact. */
static bx_tensor *exact_product(builder *self, bx_tensor *x) {
    layer chosen;
    if (!choose_layer(self, x, &chosen)) return x;
    bx_dtype dtype = (bx_dtype)(BX_F64 + below(self, BX_BF16));
    x = ternary(x, dtype);
    if (!below(self, 4)) x = bx_flip(x, BX_AXES(below(self, bx_rank(x))));
    bx_tensor *bias = below(self, 2) ? ternary(recycled(self, BX_SHAPE(chosen.width)), dtype) : NULL;
    bx_tensor *y = below(self, 3)
                       ? apply_layer(chosen, x, ternary(recycled(self, chosen.weights), dtype), bias)
                       : bottleneck(self, x, chosen);
    if (below(self, 2)) y = bx_add(y, ternary(partner_for(self, x), dtype));
    return bx_round(below(self, 2) ? bx_relu(y) : y);
}

static bx_tensor *reduce_exactly(builder *self, bx_tensor *x, int axis) {
    const bx_reduce_opts *opts = BX_OVER_KEEP(axis);
    switch (bx_dim(x, axis) ? below(self, 5) : below(self, 2)) {
    case 0: return bx_sum(ternary(x, any_dtype(self)), opts);
    case 1: return bx_any(x, opts);
    case 2: return bx_argmin(x, opts);
    default: return bx_max(x, opts);
    }
}

static bx_tensor *assign_exactly(builder *self, bx_tensor *x) {
    bx_tensor *variable = self->source->variables[below(self, VARIABLES)], *old = bx_snapshot(variable);
    bx_tensor *change =
        bx_numel(x) == bx_numel(old) ? bx_reshape(x, bx_shape_of(old)) : bx_sum(ternary(x, BX_F32), NULL);
    if (bx_rank(change) == 0 || below(self, 2)) change = bx_sub(bx_mul_scalar(old, 0.3), as_numbers(change));
    bx_assign(variable, bx_cast(change, bx_dtype_of(old)));
    return below(self, 2) ? old : bx_snapshot(variable);
}

static bx_tensor *exact_step(builder *self) {
    bx_tensor *x = pick(self), *other = partner_for(self, x);
    int axis = below(self, bx_rank(x));
    bool may_grow = bx_numel(x) < MOST_ELEMENTS && bx_rank(x) < 5;
    switch (below(self, 20)) {
    case 0:
    case 1: return bx_cast(x, any_dtype(self));
    case 2: return bx_cast(bx_mul_scalar(x, 97.3), any_dtype(self));
    case 3: return bx_sub(as_numbers(x), as_numbers(other));
    case 4: return bx_mul(as_numbers(x), other);
    case 5: return bx_div(x, bx_add_scalar(bx_abs(as_numbers(other)), 0.7));
    case 6: return bx_where(bx_less(x, other), bx_add_scalar(x, 0.1), other);
    case 7:
    case 8: return bx_numel(x) ? view(self, x, axis) : x;
    case 9: return may_grow ? bx_broadcast(x, bx_shape_of(bx_stack(BX_LIST(x, x), 0))) : x;
    case 10:
    case 11: return reduce_exactly(self, x, axis);
    case 12:
    case 13: return assign_exactly(self, x);
    case 14:
        return below(self, 4) && may_grow ? bx_concat(BX_LIST(x, bx_logical_not(x)), axis)
                                          : bx_slice(x, axis, 0, 0, 1);
    case 15:
        return bx_add(x, bx_arange(0, (double)bx_dim(x, -1), 1, BX_OPTS(tensor, BX_I32, bx_device_of(x))));
    default: return exact_product(self, x);
    }
}

/* ---- Running them ---- */

static void run_program(bx_list inputs, bx_tensor **outputs, void *context) {
    builder self = {context, ((const program *)context)->seed};
    bool is_exact = self.source->is_exact;
    bx_tape *tape = is_exact ? NULL : bx_record(inputs);
    self.values[self.count++] = self.source->captured;
    for (int i = 0; i < VARIABLES; i++) self.values[self.count++] = bx_snapshot(self.source->variables[i]);
    for (int i = 0; i < INPUTS; i++) self.values[self.count++] = inputs.items[i];
    for (int i = 0; i < STEPS && bx_scope_status() == BX_OK; i++) {
        bx_tensor *next = is_exact ? exact_step(&self) : step(&self);
        self.values[self.count++] = next;
    }
    outputs[0] = self.values[self.count - 1];
    outputs[1] = self.values[below(&self, self.count)];
    for (int i = 2; is_exact && i < OUTPUTS; i++) outputs[i] = self.values[below(&self, self.count)];
    if (is_exact) return;
    outputs[2] = bx_add(bx_sum(bx_sin(outputs[0]), NULL), bx_sum(bx_square(pick(&self)), NULL));
    bx_grads *grads = bx_backward(tape, outputs[2]);
    for (int i = 0; i < INPUTS; i++) outputs[3 + i] = bx_grad(grads, inputs.items[i]);
}

static bx_tensor *random_of(bx_dtype dtype, bx_device device, bx_shape shape, uint64_t seed) {
    return host_upload(host_random(shape, -1, 1, seed), dtype, device);
}

static bool has_fused_product(bx_compiled *compiled) {
    char *text = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&text, &length);
    require(stream);
    assert_ok(bx_compiled_print(compiled, stream));
    require(fclose(stream) == 0);
    bool found = strstr(text, " epilogue:") || strstr(text, " factor:");
    free(text);
    return found;
}

/* Gives whether the plan runs a loop inside a product. */
static bool check_program(bx_device device, unsigned seed, bool is_exact) {
    bx_dtype dtype = is_exact ? (bx_dtype)(BX_F32 + seed / 3 % 3) : BX_F64;
    bx_scope scope = bx_scope_begin();
    /* Some are large enough for their reductions to be split into passes. */
    bx_shape shape = seed % 16 == 15 ? BX_SHAPE(96, 60, 6) : BX_SHAPE(4, 2 + seed % 3, 6);
    program twins[2];
    for (int i = 0; i < 2; i++)
        twins[i] = (program){seed,
                             is_exact,
                             random_of(dtype, device, BX_SHAPE(6), 1),
                             bx_generator(seed, device),
                             {bx_variable(random_of(dtype, device, shape, 2)),
                              bx_variable(random_of(dtype, device, BX_SHAPE(6), 3))}};
    bx_compiled *compiled = bx_compile(run_program, &twins[1], OUTPUTS, NULL);
    for (uint64_t round = 0; round < 2; round++) {
        bx_list inputs = BX_LIST(random_of(dtype, device, BX_SHAPE(shape.dims[1], 1), 4 + round),
                                 random_of(dtype, device, shape, 6 + round));
        bx_tensor *eager[OUTPUTS], *found[OUTPUTS];
        run_program(inputs, eager, &twins[0]);
        bx_call(compiled, inputs, found);
        for (int i = 0; i < OUTPUTS + VARIABLES; i++) {
            char what[64];
            (void)snprintf(what, sizeof what, "%s seed %u, call %d, result %d", is_exact ? "exact" : "smooth",
                           seed, (int)round, i);
            check_matches(__FILE__, __LINE__, what, i < OUTPUTS ? found[i] : twins[1].variables[i - OUTPUTS],
                          host_read(i < OUTPUTS ? eager[i] : twins[0].variables[i - OUTPUTS]),
                          is_exact ? 0 : tolerance_of(BX_F64));
        }
    }
    bool is_fused = has_fused_product(compiled);
    bx_compiled_free(compiled);
    for (int i = 0; i < 2; i++) {
        bx_free(twins[i].generator);
        for (int k = 0; k < VARIABLES; k++) bx_free(twins[i].variables[k]);
    }
    assert_ok(bx_scope_end(scope));
    return is_fused;
}

enum {
    SHARDS = 8
};

static void check_shard(bx_device device, const void *data) {
    const char *asked = getenv("BORAX_GRAPHS");
    /* On a GPU each new loop has to be compiled. */
    unsigned long count = asked ? strtoul(asked, NULL, 10) : device.kind == BX_DEVICE_CPU ? 400 : 96;
    bxi_poison_allocations(true);
    unsigned long fused = 0;
    for (unsigned seed = *(const unsigned *)data; seed < count; seed += SHARDS) {
        fused += check_program(device, seed, false);
        fused += check_program(device, seed, true);
    }
    /* A GPU's methods take fewer kinds of loop. */
    if (device.kind == BX_DEVICE_CPU) require(fused >= count / SHARDS / 4);
}

__attribute__((constructor)) static void register_shards(void) {
    static unsigned firsts[SHARDS];
    for (unsigned i = 0; i < SHARDS; i++) {
        char name[48];
        (void)snprintf(name, sizeof name, "compiled_equals_eager/%u", firsts[i] = i);
        test_register(__FILE__, name, TEST_EACH_DEVICE, check_shard, &firsts[i]);
    }
}

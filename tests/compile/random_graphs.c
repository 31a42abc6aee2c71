/* Seeded random programs give the same results compiled as eagerly. BORAX_GRAPHS=N tries more of them. */
#include "base/memory.h"
#include "support/tensors.h"

#include <stdlib.h>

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

static bx_tensor *step(builder *self) {
    bx_tensor *x = pick(self);
    int axis = below(self, bx_rank(x));
    bool may_grow = bx_numel(x) < MOST_ELEMENTS;
    switch (below(self, 16)) {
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
    case 13: return bx_dropout(x, 0.25, self->source->generator, NULL);
    case 14:
        return may_grow ? bx_concat(BX_LIST(bx_cos(x), x), axis) : bx_cumsum(bx_mul_scalar(x, 0.01), axis);
    default: return bx_slice_update(x, bx_mean(pick(self), NULL), axis, 0, 1, 1);
    }
}

static void run_program(bx_list inputs, bx_tensor **outputs, void *context) {
    builder self = {context, ((const program *)context)->seed};
    bx_tape *tape = bx_record(inputs);
    self.values[self.count++] = self.source->captured;
    for (int i = 0; i < VARIABLES; i++) self.values[self.count++] = bx_snapshot(self.source->variables[i]);
    for (int i = 0; i < INPUTS; i++) self.values[self.count++] = inputs.items[i];
    for (int i = 0; i < STEPS && bx_scope_status() == BX_OK; i++) {
        bx_tensor *next = step(&self);
        self.values[self.count++] = next;
    }
    outputs[0] = self.values[self.count - 1];
    outputs[1] = self.values[below(&self, self.count)];
    outputs[2] = bx_add(bx_sum(bx_sin(outputs[0]), NULL), bx_sum(bx_square(pick(&self)), NULL));
    bx_grads *grads = bx_backward(tape, outputs[2]);
    for (int i = 0; i < INPUTS; i++) outputs[3 + i] = bx_grad(grads, inputs.items[i]);
}

static bx_tensor *random_f64(bx_device device, bx_shape shape, uint64_t seed) {
    return host_upload(host_random(shape, -1, 1, seed), BX_F64, device);
}

static void check_program(bx_device device, unsigned seed) {
    bx_scope scope = bx_scope_begin();
    /* Some are large enough for their reductions to be split into passes. */
    bx_shape shape = seed % 16 == 15 ? BX_SHAPE(96, 60, 6) : BX_SHAPE(4, 2 + seed % 3, 6);
    program twins[2];
    for (int i = 0; i < 2; i++)
        twins[i] = (program){
            seed,
            random_f64(device, BX_SHAPE(6), 1),
            bx_generator(seed, device),
            {bx_variable(random_f64(device, shape, 2)), bx_variable(random_f64(device, BX_SHAPE(6), 3))}};
    bx_compiled *compiled = bx_compile(run_program, &twins[1], OUTPUTS, NULL);
    for (uint64_t round = 0; round < 2; round++) {
        bx_list inputs = BX_LIST(random_f64(device, BX_SHAPE(shape.dims[1], 1), 4 + round),
                                 random_f64(device, shape, 6 + round));
        bx_tensor *eager[OUTPUTS], *found[OUTPUTS];
        run_program(inputs, eager, &twins[0]);
        bx_call(compiled, inputs, found);
        for (int i = 0; i < OUTPUTS + VARIABLES; i++) {
            char what[64];
            (void)snprintf(what, sizeof what, "seed %u, call %d, result %d", seed, (int)round, i);
            check_matches(__FILE__, __LINE__, what, i < OUTPUTS ? found[i] : twins[1].variables[i - OUTPUTS],
                          host_read(i < OUTPUTS ? eager[i] : twins[0].variables[i - OUTPUTS]),
                          tolerance_of(BX_F64));
        }
    }
    bx_compiled_free(compiled);
    for (int i = 0; i < 2; i++) {
        bx_free(twins[i].generator);
        for (int k = 0; k < VARIABLES; k++) bx_free(twins[i].variables[k]);
    }
    assert_ok(bx_scope_end(scope));
}

enum {
    SHARDS = 8
};

static void check_shard(bx_device device, const void *data) {
    const char *asked = getenv("BORAX_GRAPHS");
    /* On a GPU each new loop has to be compiled. */
    unsigned long count = asked ? strtoul(asked, NULL, 10) : device.kind == BX_DEVICE_CPU ? 400 : 96;
    bxi_poison_allocations(true);
    for (unsigned seed = *(const unsigned *)data; seed < count; seed += SHARDS) check_program(device, seed);
}

__attribute__((constructor)) static void register_shards(void) {
    static unsigned firsts[SHARDS];
    for (unsigned i = 0; i < SHARDS; i++) {
        char name[48];
        (void)snprintf(name, sizeof name, "compiled_equals_eager/%u", firsts[i] = i);
        test_register(__FILE__, name, TEST_EACH_DEVICE, check_shard, &firsts[i]);
    }
}

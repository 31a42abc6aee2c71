/*
 * Random draws. Element i of draw n from a seed is a function of (seed, n, i), wherever and however it is
 * computed: Philox or, for dropout, a hash that keeps up with the memory.
 */
#include "ops/random.h"
#include "ops/elementwise.h"

#include <borax/random.h>
#include <borax/sort.h>

#include <math.h>

/* ---- Positions: an op of its own, so that vmap can give each slice different ones ---- */

typedef struct positions_attrs {
    bxi_shape_attrs shape;
    bx_device device;
} positions_attrs;

static void compose_positions(const bxi_call *call) {
    bx_shape shape = bxi_shape_in(call);
    call->out[0] = bxi_iota(((const positions_attrs *)call->attrs)->device, &shape);
}

static bx_tensor *positions(bx_device device, const bx_shape *shape);

static void positions_vmap(const bxi_call *call, const bool *batched, int64_t size) {
    (void)batched;
    bx_shape shape = bxi_shape_in(call);
    if (bxi_shape_insert(&shape, 0, size) == BX_OK)
        call->out[0] = positions(((const positions_attrs *)call->attrs)->device, &shape);
}

static const bxi_op op_positions = {
    .name = "random_positions",
    .attrs_size = sizeof(positions_attrs),
    .flags = BXI_OP_PER_SLICE,
    .compose = compose_positions,
    .vmap = positions_vmap,
};

static bx_tensor *positions(bx_device device, const bx_shape *shape) {
    if (bxi_shape_check(shape)) return bxi_tensor_error();
    positions_attrs attrs = {bxi_pack_shape(shape), device};
    return bxi_apply(&op_positions, &attrs, BX_NO_TENSORS);
}

/* ---- Draws ---- */

enum {
    RANDOM_BITS = 63
};

typedef struct distribution distribution;

struct distribution {
    bx_tensor *(*from_bits)(bx_tensor *bits, const distribution *self);
    bxi_number first, second;
    int64_t dtype;
};

static bx_tensor *philox(bx_tensor *key, bx_tensor *high, bx_tensor *low) {
    static const bxi_elementwise row = {BXI_INSTRUCTION("philox", BXI_PHILOX)};
    return bxi_elementwise_apply(&row, BX_LIST(key, high, low), 0, 0);
}

static void draw_body(const bxi_call *call) {
    const distribution *self = call->attrs;
    bx_tensor *bits = philox(bx_select(call->in[0], 0, 0), bx_select(call->in[0], 0, 1), call->in[1]);
    call->out[0] = bxi_as_dtype(self->from_bits(bits, self), (bx_dtype)self->dtype);
}

static bx_status check_generator(const bx_tensor *generator) {
    const bxi_array *state = generator->array;
    if (generator->variable && state->dtype == BX_I64 && bxi_shape_equal(&state->shape, &BX_SHAPE(2)))
        return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT, "the generator must be a variable from bx_generator, not a %s %s %s",
                    bx_dtype_name(state->dtype), BXI_SHAPE_TEXT(state->shape),
                    generator->variable ? "variable" : "tensor");
}

/* A generator is [seed, count of draws]. Adding [0, 1] advances the count, and needs no upload. */
static void advance(bx_tensor *generator) {
    if (!bxi_failed())
        bx_assign(generator, bx_add(generator, bxi_iota(generator->array->device, &BX_SHAPE(2))));
}

/* Reads the options into `self`, whose dtype is the default. */
static bx_status check_draw(bx_tensor *generator, distribution *self, const bx_tensor_opts *opts) {
    BXI_TRY(bx_scope_status());
    BXI_TRY(check_generator(generator));
    const bxi_array *state = generator->array;
    bx_tensor_opts options;
    BXI_TRY(bxi_read_tensor_options(&options, opts, (bx_dtype)self->dtype));
    self->dtype = options.dtype;
    if (options.device.kind == BX_DEVICE_CPU || bx_device_equal(options.device, state->device)) return BX_OK;
    return bxi_fail(BX_ERROR_DEVICE, "the generator is on %s but the draw is for %s: move the generator",
                    bx_device_name(state->device), bx_device_name(options.device));
}

static bx_tensor *draw(bx_tensor *generator, const bx_shape *shape, const distribution *self) {
    bx_device device = generator->array->device;
    bx_tensor *result =
        bxi_fuse_one(draw_body, self, sizeof *self, BX_LIST(generator, positions(device, shape)));
    advance(generator);
    return result;
}

static bx_status check_float_draw(const distribution *self) {
    if (!bxi_is_float((bx_dtype)self->dtype))
        return bxi_fail(BX_ERROR_DTYPE, "it draws floats, not %s", bx_dtype_name((bx_dtype)self->dtype));
    return BX_OK;
}

bx_tensor *bx_generator(uint64_t seed, bx_device device) {
    bx_scope scope = bxi_scope_begin_op("generator");
    uint64_t state[2] = {seed, 0};
    bx_tensor *generator = bx_variable(bx_from_host(state, BX_SHAPE(2), BX_OPTS(tensor, BX_I64, device)));
    bxi_scope_finish(scope);
    return generator;
}

/* An integer of `count` bits as a float in [0, 1). */
static bx_tensor *fraction(bx_tensor *integer, int count, bx_dtype dtype) {
    return bx_mul_scalar(bx_cast(integer, dtype), ldexp(1, -count));
}

static bx_tensor *uniform(bx_tensor *bits, const distribution *self) {
    bx_dtype dtype = (bx_dtype)self->dtype;
    int digits = dtype == BX_F64 ? 53 : 24;
    bx_tensor *unit = fraction(bxi_shift_right(bits, RANDOM_BITS - digits), digits, bxi_compute_dtype(dtype));
    /*
     * The product is never negative. The abs only keeps a compiler from making it and the sum one fused
     * multiply-add, which would round differently from device to device.
     */
    bx_tensor *offset = bx_abs(bx_mul_scalar(unit, self->second.real - self->first.real));
    bx_tensor *value = bx_cast(bx_add_scalar(offset, self->first.real), dtype);
    return bx_where(bx_less(value, bx_scalar(self->second.real)), value, bx_scalar(self->first.real));
}

bx_tensor *bx_uniform(bx_tensor *generator, bx_shape shape, double low, double high,
                      const bx_tensor_opts *opts) {
    bx_scope scope = bxi_enter("uniform", BX_LIST(generator));
    distribution self = {uniform, bxi_real_number(low), bxi_real_number(high), BX_F32};
    if (check_draw(generator, &self, opts) || check_float_draw(&self)) return bx_scope_return(scope, NULL);
    if (!(low <= high && isfinite(high - low)))
        return bxi_reject(scope, BX_ERROR_ARGUMENT, "%g to %g is not a finite range", low, high);
    return bx_scope_return(scope, draw(generator, &shape, &self));
}

/* Box and Muller's transform, with 32 bits for the radius and 31 for the angle. */
static bx_tensor *normal(bx_tensor *bits, const distribution *self) {
    bx_dtype dtype = bxi_compute_dtype((bx_dtype)self->dtype);
    bx_tensor *tail = fraction(bx_add(bxi_shift_right(bits, 31), bx_integer(1)), 32, dtype);
    bx_tensor *turn = fraction(bxi_bitwise_and(bits, bx_integer(INT32_MAX)), 31, dtype);
    bx_tensor *radius = bx_sqrt(bx_mul_scalar(bx_log(tail), -2));
    bx_tensor *unit = bx_mul(radius, bx_cos(bx_mul_scalar(turn, 2 * M_PI)));
    return bx_add_scalar(bx_mul_scalar(unit, self->second.real), self->first.real);
}

bx_tensor *bx_normal(bx_tensor *generator, bx_shape shape, double mean, double deviation,
                     const bx_tensor_opts *opts) {
    bx_scope scope = bxi_enter("normal", BX_LIST(generator));
    distribution self = {normal, bxi_real_number(mean), bxi_real_number(deviation), BX_F32};
    if (check_draw(generator, &self, opts) || check_float_draw(&self)) return bx_scope_return(scope, NULL);
    if (!(deviation >= 0))
        return bxi_reject(scope, BX_ERROR_ARGUMENT, "the deviation must be zero or more, not %g", deviation);
    return bx_scope_return(scope, draw(generator, &shape, &self));
}

static bx_tensor *integers(bx_tensor *bits, const distribution *self) {
    return bx_add(bx_fmod(bits, bx_integer(self->second.integer)), bx_integer(self->first.integer));
}

static bx_status check_holds(bx_dtype dtype, int64_t lowest, int64_t highest) {
    if (bxi_round_number(bxi_integer_number(lowest), dtype).integer == lowest &&
        bxi_round_number(bxi_integer_number(highest), dtype).integer == highest)
        return BX_OK;
    return bxi_fail(BX_ERROR_DTYPE, "%" PRId64 " to %" PRId64 " does not fit in %s", lowest, highest,
                    bx_dtype_name(dtype));
}

bx_tensor *bx_random_integers(bx_tensor *generator, bx_shape shape, int64_t low, int64_t high,
                              const bx_tensor_opts *opts) {
    bx_scope scope = bxi_enter("random_integers", BX_LIST(generator));
    int64_t count = 0;
    if (low >= high || __builtin_sub_overflow(high, low, &count))
        return bxi_reject(scope, BX_ERROR_ARGUMENT, "the range from %" PRId64 " up to %" PRId64 " is %s", low,
                          high, low >= high ? "empty" : "too wide");
    distribution self = {integers, bxi_integer_number(low), bxi_integer_number(count), BX_I64};
    if (check_draw(generator, &self, opts) || check_holds((bx_dtype)self.dtype, low, high - 1))
        return bx_scope_return(scope, NULL);
    return bx_scope_return(scope, draw(generator, &shape, &self));
}

static bx_tensor *bernoulli(bx_tensor *bits, const distribution *self) {
    return bx_less(bxi_shift_right(bits, 1), bx_integer((int64_t)ldexp(self->first.real, RANDOM_BITS - 1)));
}

static bx_status check_probability(double probability) {
    if (probability >= 0 && probability <= 1) return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT, "a probability must be from 0 to 1, not %g", probability);
}

bx_tensor *bx_bernoulli(bx_tensor *generator, bx_shape shape, double probability,
                        const bx_tensor_opts *opts) {
    bx_scope scope = bxi_enter("bernoulli", BX_LIST(generator));
    distribution self = {bernoulli, bxi_real_number(probability), .dtype = BX_BOOL};
    if (check_draw(generator, &self, opts) || check_probability(probability))
        return bx_scope_return(scope, NULL);
    return bx_scope_return(scope, draw(generator, &shape, &self));
}

bx_tensor *bx_permutation(bx_tensor *generator, int64_t count, const bx_tensor_opts *opts) {
    bx_scope scope = bxi_enter("permutation", BX_LIST(generator));
    distribution self = {.dtype = BX_I64};
    if (check_draw(generator, &self, opts) || check_holds((bx_dtype)self.dtype, 0, count > 0 ? count - 1 : 0))
        return bx_scope_return(scope, NULL);
    bx_tensor *keys = bx_random_integers(generator, BX_SHAPE(count), 0, INT64_MAX, NULL);
    return bx_scope_return(scope, bxi_as_dtype(bx_argsort(keys, 0, NULL), (bx_dtype)self.dtype));
}

/* ---- Dropout ---- */

bx_tensor *bxi_quick_draw(bx_tensor *seed, bx_tensor *stream, bx_tensor *element) {
    static const bxi_elementwise row = {BXI_INSTRUCTION("quick_draw", BXI_QUICK_DRAW)};
    return bx_cast(bxi_elementwise_apply(&row, BX_LIST(seed, stream, element), 0, 0), BX_I32);
}

int32_t bxi_keep_below(double probability) {
    return (int32_t)fmin(floor(ldexp(1 - probability, 32)) + INT32_MIN, INT32_MAX);
}

/* The op's inputs, which have one shape. The gradient draws again, so no mask is stored. */
enum {
    DROPOUT_INPUT,
    DROPOUT_SEED,
    DROPOUT_COUNT,
    DROPOUT_POSITION
};

static void compose_dropout(const bxi_call *call) {
    double probability = *(const double *)call->attrs;
    bx_tensor *const *in = call->in;
    bx_tensor *draws = bxi_quick_draw(in[DROPOUT_SEED], in[DROPOUT_COUNT], in[DROPOUT_POSITION]);
    call->out[0] =
        bxi_only_where(bx_less(draws, bx_integer(bxi_keep_below(probability))),
                       bx_mul_scalar(in[DROPOUT_INPUT], probability < 1 ? 1 / (1 - probability) : 0));
}

static void dropout_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                        bx_tensor **grad_in) {
    (void)needed;
    bx_tensor *in[] = {grad_out[0], call->in[DROPOUT_SEED], call->in[DROPOUT_COUNT],
                       call->in[DROPOUT_POSITION]};
    bxi_reapply(call, NULL, in, &grad_in[DROPOUT_INPUT]);
}

static const bxi_op op_dropout = {
    .name = "dropout",
    .attrs_size = sizeof(double),
    .flags = BXI_OP_FUSED | BXI_OP_MEMOISED,
    .compose = compose_dropout,
    .vjp = dropout_vjp,
    .reads = {BXI_IN(DROPOUT_SEED) | BXI_IN(DROPOUT_COUNT) | BXI_IN(DROPOUT_POSITION)},
    .jvp = bxi_jvp_linear,
    .vmap = bxi_vmap_unchanged,
};

bx_tensor *bx_dropout(bx_tensor *x, bx_tensor *generator, double probability, const bx_dropout_opts *opts) {
    bx_scope scope = bxi_enter("dropout", BX_LIST(x, generator));
    bx_dropout_opts options;
    bxi_axis_mask axes;
    if (bxi_failed() || BXI_READ_OPTIONS(options, opts) ||
        bxi_axes_resolve(&options.axes, bx_rank(x), &axes) || check_probability(probability) ||
        bxi_check_float(x, "the input") || bxi_check_same_device(BX_LIST(x, generator)))
        return bx_scope_return(scope, NULL);
    if (probability == 0) return bx_scope_return(scope, x);
    if (check_generator(generator)) return bx_scope_return(scope, NULL);

    /* Positions count in the order of the axes, so that the layout changes no result. */
    const bx_shape whole = x->array->shape;
    bx_shape shape = whole;
    for (int axis = 0; axes && axis < shape.rank; axis++)
        if (!bxi_has_axis(axes, axis)) shape.dims[axis] = 1;
    bx_tensor *y = bxi_apply(&op_dropout, &probability,
                             BX_LIST(x, bxi_broadcast_to(bx_select(generator, 0, 0), &whole),
                                     bxi_broadcast_to(bx_select(generator, 0, 1), &whole),
                                     bxi_broadcast_to(positions(generator->array->device, &shape), &whole)));
    advance(generator);
    return bx_scope_return(scope, y);
}

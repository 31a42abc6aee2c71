/* Initialisers. */
#include "base/options.h"
#include "core/fuse.h"

#include <borax/elementwise.h>
#include <borax/init.h>
#include <borax/random.h>
#include <borax/shape.h>

#include <math.h>

/* The deviation of a unit normal that is cut at two deviations. */
static const double TRUNCATED_DEVIATION = 0.87962566103423978;

typedef struct request {
    bx_tensor *generator;
    bx_shape shape;
    bx_tensor_opts draws;
} request;

static double or_default(double value, double fallback) {
    return value != 0 ? value : fallback;
}

static double fan_along(const bx_shape *shape, int axis) {
    double fan = shape->rank == 0 ? 1 : (double)shape->dims[shape->rank == 1 ? 0 : axis];
    for (int i = 2; i < shape->rank; i++) fan *= (double)shape->dims[i];
    return fmax(fan, 1);
}

static bx_tensor *symmetric_uniform(const request *r, double bound) {
    return bx_uniform(r->generator, r->shape, -fabs(bound), fabs(bound), &r->draws);
}

static bx_tensor *normal(const request *r, double mean, double deviation) {
    return bx_normal(r->generator, r->shape, mean, deviation, &r->draws);
}

/* The inverse of erf: Winitzki's approximation, good to 2e-3, and two of Newton's steps. */
static void inverse_erf(const bxi_call *call) {
    const double a = 0.147;
    bx_tensor *y = call->in[0], *logarithm = bx_log1p(bx_neg(bx_square(y)));
    bx_tensor *t = bx_add_scalar(bx_mul_scalar(logarithm, 0.5), 2 / (M_PI * a));
    bx_tensor *root = bx_sqrt(bx_sub(bx_square(t), bx_mul_scalar(logarithm, 1 / a)));
    bx_tensor *x = bx_mul(bx_sign(y), bx_sqrt(bx_abs(bx_sub(root, t))));
    for (int step = 0; step < 2; step++)
        x = bx_sub(x, bx_mul(bx_sub(bx_erf(x), y), bx_mul_scalar(bx_exp(bx_square(x)), sqrt(M_PI) / 2)));
    call->out[0] = x;
}

static bx_tensor *truncated_normal(const request *r, double mean, double deviation, double low, double high) {
    double scale = deviation * M_SQRT2, from = erf((low - mean) / scale), to = erf((high - mean) / scale);
    if (!(to - from > 1e-9)) {
        bxi_raise(BX_ERROR_ARGUMENT, "a normal with mean %g and deviation %g has next to nothing in [%g, %g]",
                  mean, deviation, low, high);
        return NULL;
    }
    bx_tensor *x;
    if (to - from == 2) {
        x = normal(r, mean, deviation);
    } else {
        const double edge = 1 - 1e-12;
        bx_tensor *y = bx_uniform(r->generator, r->shape, fmax(from, -edge), fmin(to, edge),
                                  BX_OPTS(tensor, .dtype = BX_F64));
        x = bx_add_scalar(bx_mul_scalar(bxi_fuse_one(inverse_erf, NULL, 0, BX_LIST(y)), scale), mean);
    }
    return bx_clamp(x, bx_scalar(low), bx_scalar(high));
}

/* The elements of an f64 tensor, in memory that the scope owns. NULL on failure. */
static double *on_host(bx_tensor *x) {
    size_t count = (size_t)bx_numel(x);
    double *values = bxi_failed() ? NULL : bxi_scope_alloc(count, sizeof *values);
    return values && bx_to_host(x, values, count * sizeof *values) == BX_OK ? values : NULL;
}

static double dot(const double *a, const double *b, int64_t count) {
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; i++) sum += a[i] * b[i];
    return sum;
}

/* Gram-Schmidt on normal draws is their QR factorisation with the signs fixed, so the result is uniform. */
static bx_tensor *orthogonal(const request *r) {
    int64_t rows = r->shape.dims[0], columns = bxi_shape_numel(&r->shape) / rows;
    int64_t count = rows < columns ? rows : columns, length = rows < columns ? columns : rows;
    const bx_tensor_opts *f64 = BX_OPTS(tensor, .dtype = BX_F64, .device = r->draws.device);
    double *vectors = on_host(bx_normal(r->generator, BX_SHAPE(count, length), 0, 1, f64));
    if (!vectors) return NULL;
    for (double *v = vectors; v < vectors + count * length; v += length) {
        for (const double *earlier = vectors; earlier < v; earlier += length) {
            double overlap = dot(v, earlier, length);
            for (int64_t i = 0; i < length; i++) v[i] -= overlap * earlier[i];
        }
        double norm = sqrt(dot(v, v, length));
        for (int64_t i = 0; i < length; i++) v[i] /= norm;
    }
    bx_tensor *matrix = bx_from_host(vectors, BX_SHAPE(count, length), f64);
    return bx_reshape(rows <= columns ? matrix : bx_transpose(matrix, 0, 1), r->shape);
}

/* Selection sampling picks exactly the asked share of each column. */
static bx_tensor *sparse(const request *r, double sparsity, double deviation) {
    if (r->shape.rank != 2 || !(sparsity >= 0 && sparsity <= 1)) {
        bxi_raise(BX_ERROR_ARGUMENT,
                  "a sparse start needs a matrix and a sparsity from 0 to 1, not %s and %g",
                  BXI_SHAPE_TEXT(r->shape), sparsity);
        return NULL;
    }
    int64_t rows = r->shape.dims[0], columns = r->shape.dims[1];
    const bx_tensor_opts *f64 = BX_OPTS(tensor, .dtype = BX_F64, .device = r->draws.device);
    double *mask = on_host(bx_uniform(r->generator, r->shape, 0, 1, f64));
    if (!mask) return NULL;
    for (int64_t column = 0; column < columns; column++) {
        double zeros_left = ceil(sparsity * (double)rows);
        for (int64_t row = 0; row < rows; row++) {
            double *cell = &mask[row * columns + column];
            bool is_zero = *cell * (double)(rows - row) < zeros_left;
            zeros_left -= is_zero;
            *cell = !is_zero;
        }
    }
    return bx_mul(normal(r, 0, deviation), bx_from_host(mask, r->shape, f64));
}

static bx_tensor *identity(const request *r) {
    if (r->shape.rank < 2) return bx_zeros(r->shape, &r->draws);
    int64_t cells = 1, centre = 0;
    for (int i = 2; i < r->shape.rank; i++) {
        cells *= r->shape.dims[i];
        centre = centre * r->shape.dims[i] + r->shape.dims[i] / 2;
    }
    bx_tensor *tap = bx_equal(bxi_iota(r->draws.device, &BX_SHAPE(cells)), bx_integer(centre));
    bx_tensor *diagonal = bx_eye(r->shape.dims[0], r->shape.dims[1], &r->draws);
    return bx_reshape(bx_mul(bx_unsqueeze(diagonal, 2), tap), r->shape);
}

static bx_tensor *from_function(const request *r, const bx_init_opts *opts) {
    bx_scope scope = bxi_scope_begin_callback();
    bx_tensor *value = opts->function ? opts->function(r->generator, r->shape, opts->context) : NULL;
    return bx_broadcast(bx_to_device(bx_scope_return(scope, value), r->draws.device), r->shape);
}

static bx_tensor *draw(const request *r, const bx_init_opts *opts) {
    double fan = opts->fan > 0 ? (double)opts->fan : fan_along(&r->shape, opts->use_fan_out ? 0 : 1);
    double gain = or_default(opts->gain, 1), deviation = or_default(opts->deviation, 1);
    double glorot = gain * sqrt(2 / (fan_along(&r->shape, 0) + fan_along(&r->shape, 1)));
    double kaiming = or_default(opts->gain, M_SQRT2) / sqrt(fan);
    double lecun = gain / sqrt(fan) / TRUNCATED_DEVIATION;
    bool has_range = opts->low != 0 || opts->high != 0;

    switch (opts->rule) {
    case BX_INIT_DEFAULT: return symmetric_uniform(r, gain / sqrt(fan));
    case BX_INIT_CONSTANT: return bx_full(r->shape, opts->value, &r->draws);
    case BX_INIT_UNIFORM:
        return bx_uniform(r->generator, r->shape, opts->low, has_range ? opts->high : 1, &r->draws);
    case BX_INIT_NORMAL: return normal(r, opts->mean, deviation);
    case BX_INIT_TRUNCATED_NORMAL:
        return truncated_normal(r, opts->mean, deviation, has_range ? opts->low : -2,
                                has_range ? opts->high : 2);
    case BX_INIT_GLOROT_UNIFORM: return symmetric_uniform(r, sqrt(3) * glorot);
    case BX_INIT_GLOROT_NORMAL: return normal(r, 0, glorot);
    case BX_INIT_KAIMING_UNIFORM: return symmetric_uniform(r, sqrt(3) * kaiming);
    case BX_INIT_KAIMING_NORMAL: return normal(r, 0, kaiming);
    case BX_INIT_LECUN_NORMAL: return truncated_normal(r, 0, lecun, -2 * lecun, 2 * lecun);
    case BX_INIT_ORTHOGONAL:
        if (r->shape.rank >= 2) return bx_mul_scalar(orthogonal(r), gain);
        bxi_raise(BX_ERROR_SHAPE, "an orthogonal start needs two or more axes, not %s",
                  BXI_SHAPE_TEXT(r->shape));
        return NULL;
    case BX_INIT_SPARSE: return sparse(r, opts->sparsity, or_default(opts->deviation, 0.01));
    case BX_INIT_IDENTITY: return bx_mul_scalar(identity(r), gain);
    case BX_INIT_FUNCTION: return from_function(r, opts);
    }
    bxi_raise(BX_ERROR_ARGUMENT, "%d is not an initialiser's rule", opts->rule);
    return NULL;
}

/* An option that the rule ignores is a mistake, such as `gain` where `value` or `deviation` was meant. */
static bx_status check_options(const bx_init_opts *opts) {
    bx_init_rule rule = opts->rule;
    bool is_normal = rule == BX_INIT_NORMAL || rule == BX_INIT_TRUNCATED_NORMAL;
    bool is_unscaled = is_normal || rule == BX_INIT_CONSTANT || rule == BX_INIT_UNIFORM ||
                       rule == BX_INIT_SPARSE || rule == BX_INIT_FUNCTION;
    const struct {
        const char *name;
        bool is_set, is_used;
    } members[] = {
        {"gain", opts->gain != 0, !is_unscaled},
        {"value", opts->value != 0, rule == BX_INIT_CONSTANT},
        {"mean", opts->mean != 0, is_normal},
        {"deviation", opts->deviation != 0, is_normal || rule == BX_INIT_SPARSE},
        {"low", opts->low != 0, rule == BX_INIT_UNIFORM || rule == BX_INIT_TRUNCATED_NORMAL},
        {"high", opts->high != 0, rule == BX_INIT_UNIFORM || rule == BX_INIT_TRUNCATED_NORMAL},
        {"sparsity", opts->sparsity != 0, rule == BX_INIT_SPARSE},
    };
    for (size_t i = 0; i < BXI_COUNT(members); i++)
        if (members[i].is_set && !members[i].is_used)
            return bxi_fail(BX_ERROR_ARGUMENT,
                            "this initialiser has no use for the option `%s`: see bx_init_rule",
                            members[i].name);
    return BX_OK;
}

bx_tensor *bx_initialize(bx_tensor *generator, bx_shape shape, bx_dtype dtype, const bx_init_opts *opts) {
    bx_init_opts options;
    bx_scope scope = bxi_enter("initialize", BX_LIST(generator));
    if (bxi_failed() || BXI_READ_OPTIONS(options, opts) || check_options(&options) || bxi_shape_check(&shape))
        return bx_scope_return(scope, NULL);
    if (!dtype) dtype = BX_F32;
    if (!bxi_is_float(dtype) && options.rule != BX_INIT_CONSTANT && options.rule != BX_INIT_FUNCTION)
        return bxi_reject(scope, BX_ERROR_DTYPE, "this rule gives floats, not %s", bx_dtype_name(dtype));

    /* Half types get the values that f32 would, rounded. */
    request r = {
        generator, shape, {sizeof r.draws, bxi_is_half(dtype) ? BX_F32 : dtype, bx_device_of(generator)}};
    bx_tensor *value = bxi_shape_numel(&shape) ? draw(&r, &options) : bx_zeros(shape, &r.draws);
    return bx_scope_return(scope, bx_cast(value, dtype));
}

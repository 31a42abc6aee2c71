/* Numbers, constants and ranges. */
#include "ops/rules.h"

#include <math.h>

bx_tensor *bx_scalar(double value) {
    return bxi_weak_number(bxi_real_number(value), BX_F32);
}

bx_tensor *bx_integer(int64_t value) {
    return bxi_weak_number(bxi_integer_number(value), BX_I64);
}

static bx_status check_fits(double value, bx_dtype dtype) {
    if (!bxi_is_integer(dtype) || bxi_round_number(bxi_real_number(value), dtype).real == trunc(value))
        return BX_OK;
    return bxi_fail(BX_ERROR_DTYPE, "%g does not fit in %s", value, bx_dtype_name(dtype));
}

static bx_tensor *filled(const char *name, const bx_shape *shape, double value, const bx_tensor_opts *opts) {
    bx_scope scope = bxi_scope_begin_op(name);
    bx_tensor_opts options;
    if (bxi_read_tensor_options(&options, opts, BX_F32) || bxi_shape_check(shape) ||
        check_fits(value, options.dtype))
        return bx_scope_return(scope, NULL);
    bxi_number number = bxi_round_number(bxi_real_number(value), options.dtype);
    return bx_scope_return(scope, bxi_constant(number, options.dtype, options.device, shape));
}

bx_tensor *bx_full(bx_shape shape, double value, const bx_tensor_opts *opts) {
    return filled("full", &shape, value, opts);
}

bx_tensor *bx_zeros(bx_shape shape, const bx_tensor_opts *opts) {
    return filled("zeros", &shape, 0, opts);
}

bx_tensor *bx_ones(bx_shape shape, const bx_tensor_opts *opts) {
    return filled("ones", &shape, 1, opts);
}

typedef struct range {
    double start, stop, step;
    int64_t dtype;
} range;

static void arange_body(const bxi_call *call) {
    const range *attrs = call->attrs;
    bx_tensor *index = call->in[0], *values;
    if (bxi_is_integer(attrs->dtype) && attrs->start == trunc(attrs->start) &&
        attrs->step == trunc(attrs->step))
        values = bx_add(bx_mul(index, bx_integer(bxi_real_number(attrs->step).integer)),
                        bx_integer(bxi_real_number(attrs->start).integer));
    else
        values = bx_add_scalar(bx_mul_scalar(bx_cast(index, BX_F64), attrs->step), attrs->start);
    call->out[0] = bx_cast(values, attrs->dtype);
}

bx_tensor *bx_arange(double start, double stop, double step, const bx_tensor_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("arange");
    bx_tensor_opts options;
    if (bxi_read_tensor_options(&options, opts, BX_F32)) return bx_scope_return(scope, NULL);
    double count = ceil((stop - start) / step);
    if (!isfinite(count) || !isfinite(step))
        return bxi_reject(scope, BX_ERROR_ARGUMENT, "%g to %g in steps of %g is not a finite range", start,
                          stop, step);
    bx_shape shape = BX_SHAPE(bxi_real_number(fmax(count, 0)).integer);
    if (bxi_shape_check(&shape) || (count > 0 && (check_fits(start, options.dtype) ||
                                                  check_fits(start + (count - 1) * step, options.dtype))))
        return bx_scope_return(scope, NULL);
    return bx_scope_return(scope, bxi_fuse_one(arange_body, &(range){start, stop, step, options.dtype},
                                               sizeof(range), BX_LIST(bxi_iota(options.device, &shape))));
}

/* Each half counts from its own end, so that both ends are exact. */
static void linspace_body(const bxi_call *call) {
    const range *attrs = call->attrs;
    double last = (double)bx_numel(call->in[0]) - 1;
    bx_tensor *index = bx_cast(call->in[0], BX_F64);
    bx_tensor *from_start = bx_add_scalar(bx_mul_scalar(index, attrs->step), attrs->start);
    bx_tensor *from_stop =
        bx_add_scalar(bx_mul_scalar(bx_add_scalar(index, -last), attrs->step), attrs->stop);
    call->out[0] =
        bx_cast(bx_where(bx_less_equal(index, bx_scalar(last / 2)), from_start, from_stop), attrs->dtype);
}

bx_tensor *bx_linspace(double start, double stop, int64_t count, const bx_tensor_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("linspace");
    bx_tensor_opts options;
    if (bxi_read_tensor_options(&options, opts, BX_F32) || bxi_shape_check(&BX_SHAPE(count)) ||
        check_fits(start, options.dtype) || check_fits(stop, options.dtype))
        return bx_scope_return(scope, NULL);
    range attrs = {start, stop, count > 1 ? (stop - start) / (double)(count - 1) : 0, options.dtype};
    return bx_scope_return(scope, bxi_fuse_one(linspace_body, &attrs, sizeof attrs,
                                               BX_LIST(bxi_iota(options.device, &BX_SHAPE(count)))));
}

static void eye_body(const bxi_call *call) {
    call->out[0] = bx_cast(bx_equal(call->in[0], call->in[1]), *(const bx_dtype *)call->attrs);
}

bx_tensor *bx_eye(int64_t rows, int64_t columns, const bx_tensor_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("eye");
    bx_tensor_opts options;
    if (bxi_read_tensor_options(&options, opts, BX_F32) || bxi_shape_check(&BX_SHAPE(rows, columns)))
        return bx_scope_return(scope, NULL);
    return bx_scope_return(scope, bxi_fuse_one(eye_body, &options.dtype, sizeof options.dtype,
                                               BX_LIST(bxi_iota(options.device, &BX_SHAPE(rows, 1)),
                                                       bxi_iota(options.device, &BX_SHAPE(columns)))));
}

/* Linear quantisation to 8 bits, with the operators that ONNX Runtime's quantiser adds to the standard's. */
#include "onnx/operator.h"

#include "ops/quantise.h"
#include "ops/rules.h"

/* ---- To and from levels ---- */

/* A scale or a zero point, which may be NULL: one in all, one per position along an axis, or one per block.
 */
static bx_tensor *spread(const bxi_onnx_call *op, bx_tensor *parameter) {
    bx_tensor *x = op->in[0];
    if (!parameter || bx_rank(parameter) == 0) return parameter;
    if (bx_numel(parameter) == 1) return bx_reshape(parameter, BX_RANK0);
    int axis = bxi_attribute_axis(op, 1, bx_rank(x));
    if (!bxi_attribute_int(op, "block_size", 0)) return bxi_onnx_along(parameter, axis, bx_rank(x));
    bx_tensor *blocks = bx_floor_div(bxi_onnx_positions(op, bx_dim(x, axis)),
                                     bx_integer(bxi_attribute_size(op, "block_size")));
    return bx_take(parameter, blocks, axis);
}

static bx_tensor *quantise(const bxi_onnx_call *op) {
    bx_dtype dtype = op->in[2] ? bx_dtype_of(op->in[2]) : bxi_attribute_dtype(op, "output_dtype", BX_U8);
    if (dtype == BX_E4M3 && !bxi_attribute_int(op, "saturate", 1))
        return bxi_onnx_refuse(BX_ERROR_UNSUPPORTED, "Borax always saturates e4m3");
    bx_tensor *scale = spread(op, op->in[1]), *zero = spread(op, op->in[2]);
    /* A model that has been cast to a half type keeps the file's precision here. */
    bx_dtype own = bx_dtype_of(scale), precision = bxi_attribute_dtype(op, "precision", own);
    bool was_cast = own == op->run->own_float && own != op->run->file_float;
    if (bx_dtype_size(dtype) == 1 && precision == own && bxi_is_float(own) && (!bxi_is_half(own) || was_cast))
        return bx_quantize(op->in[0], scale, zero, dtype);
    return bxi_to_levels(bxi_widen(bx_div(bx_cast(op->in[0], precision), bx_cast(scale, precision))), zero,
                         dtype);
}

static bx_tensor *dequantise(const bxi_onnx_call *op) {
    bx_tensor *scale = spread(op, op->in[1]);
    bx_dtype dtype = bxi_attribute_dtype(op, "output_dtype", bx_dtype_of(scale));
    if (dtype != bx_dtype_of(scale)) scale = bxi_widen(scale);
    return bxi_as_dtype(bx_dequantize(op->in[0], scale, spread(op, op->in[2])), dtype);
}

typedef struct scaled_levels {
    bx_tensor *values, *scale, *zero;
} scaled_levels;

static scaled_levels fit_levels(bx_tensor *x) {
    /* The range always holds zero, which is all that it holds for an empty input. */
    bx_tensor *seen = bx_numel(x) ? bxi_widen(x) : bx_zeros(BX_RANK0, BX_LIKE(x)),
              *low = bx_minimum(bx_min(seen, NULL), bx_scalar(0));
    bx_tensor *range = bx_sub(bx_maximum(bx_max(seen, NULL), bx_scalar(0)), low);
    bx_tensor *scale =
        bx_where(bx_equal(range, bx_scalar(0)), bx_scalar(1), bx_div(range, bx_scalar(UINT8_MAX)));
    bx_tensor *zero = bx_quantize(bx_neg(low), scale, NULL, BX_U8);
    return (scaled_levels){.values = bx_quantize(x, scale, zero, BX_U8), .scale = scale, .zero = zero};
}

static bx_tensor *quantise_dynamically(const bxi_onnx_call *op) {
    scaled_levels fitted = fit_levels(op->in[0]);
    op->out[1] = bxi_as_dtype(fitted.scale, bx_dtype_of(op->in[0]));
    op->out[2] = fitted.zero;
    return fitted.values;
}

/* Most operators list each tensor with its scale and zero point. */
static scaled_levels input_at(const bxi_onnx_call *op, size_t first) {
    return (scaled_levels){.values = op->in[first], .scale = op->in[first + 1], .zero = op->in[first + 2]};
}

static bx_tensor *as_floats(scaled_levels x) {
    return bx_dequantize(x.values, bxi_widen(x.scale), x.zero);
}

/* ---- Products ---- */

/* A vector of parameters, or NULL, runs along that axis of `x`. */
static bx_tensor *along(bx_tensor *parameter, const bx_tensor *x, int axis) {
    if (!parameter || bx_rank(parameter) != 1 || bx_numel(parameter) == 1) return parameter;
    return bxi_onnx_along(parameter, bxi_onnx_axis(axis, bx_rank(x)), bx_rank(x));
}

static bx_tensor *matmul_sums(scaled_levels a, scaled_levels b, bx_tensor *bias) {
    return bxi_matmul_integer((bxi_levels){a.values, along(a.zero, a.values, -2)},
                              (bxi_levels){b.values, b.zero}, bias);
}

static bx_tensor *conv_sums(const bxi_onnx_call *op, scaled_levels x, scaled_levels w, bx_tensor *bias) {
    bx_conv_opts options = bxi_onnx_conv_options(op, w.values);
    return bxi_conv_integer((bxi_levels){x.values, x.zero}, (bxi_levels){w.values, w.zero}, bias, &options);
}

static scaled_levels integer_factor(const bxi_onnx_call *op, size_t side) {
    return (scaled_levels){.values = op->in[side], .zero = op->in[side + 2]};
}

static bx_tensor *matmul_integer(const bxi_onnx_call *op) {
    return matmul_sums(integer_factor(op, 0), integer_factor(op, 1), NULL);
}

static bx_tensor *conv_integer(const bxi_onnx_call *op) {
    return conv_sums(op, integer_factor(op, 0), integer_factor(op, 1), NULL);
}

/* The inputs of the operators on two tensors. */
enum {
    A = 0,
    B = 3,
    Y_SCALE = 6,
    Y_ZERO,
    BIAS,
};

static bx_tensor *times(bx_tensor *sums, bx_tensor *factor) {
    return bx_mul(bx_cast(sums, bx_dtype_of(factor)), factor);
}

static bx_tensor *joint_scale(bx_tensor *a, bx_tensor *b) {
    return bx_mul(bxi_widen(a), bxi_widen(b));
}

static bx_tensor *requantise(bx_tensor *sums, bx_tensor *scale, bx_tensor *y_scale, bx_tensor *y_zero) {
    return bxi_to_levels(times(sums, bx_div(scale, bxi_widen(y_scale))), y_zero, bx_dtype_of(y_zero));
}

static bx_tensor *quantised_matmul(const bxi_onnx_call *op) {
    scaled_levels a = input_at(op, A), b = input_at(op, B);
    return requantise(matmul_sums(a, b, NULL), joint_scale(along(a.scale, a.values, -2), b.scale),
                      op->in[Y_SCALE], op->in[Y_ZERO]);
}

static bx_tensor *quantised_conv(const bxi_onnx_call *op) {
    scaled_levels x = input_at(op, A), w = input_at(op, B);
    bx_tensor *sums = conv_sums(op, x, w, op->in[BIAS]);
    if (bxi_failed()) return NULL;
    return requantise(sums, joint_scale(x.scale, along(w.scale, sums, 1)), op->in[Y_SCALE], op->in[Y_ZERO]);
}

static bx_tensor *quantised_gemm(const bxi_onnx_call *op) {
    scaled_levels a = input_at(op, A), b = input_at(op, B);
    bx_tensor *added = op->in[6], *y_scale = op->in[7], *y_zero = op->in[8];
    if (bxi_attribute_int(op, "transA", 0)) a.values = bx_transpose(a.values, 0, 1);
    if (bxi_attribute_int(op, "transB", 0)) b.values = bx_transpose(b.values, 0, 1);
    bx_tensor *sums = bxi_add_terms(matmul_sums(a, b, NULL), added);
    bx_tensor *scale = bx_mul_scalar(joint_scale(a.scale, b.scale), bxi_attribute_real(op, "alpha", 1));
    if (!y_scale) return bxi_as_dtype(times(sums, scale), bx_dtype_of(a.scale));
    return requantise(sums, scale, y_scale, y_zero ? y_zero : bx_cast(bx_integer(0), bx_dtype_of(a.values)));
}

static bx_tensor *matmul_to_floats(scaled_levels a, scaled_levels b, bx_tensor *bias) {
    bx_tensor *y = times(matmul_sums(a, b, NULL), joint_scale(along(a.scale, a.values, -2), b.scale));
    return bxi_as_dtype(bxi_add_terms(y, bias), bx_dtype_of(b.scale));
}

static bx_tensor *matmul_integer_to_float(const bxi_onnx_call *op) {
    bx_tensor *const *in = op->in;
    return matmul_to_floats((scaled_levels){.values = in[0], .scale = in[2], .zero = in[4]},
                            (scaled_levels){.values = in[1], .scale = in[3], .zero = in[5]}, in[6]);
}

static bx_tensor *dynamic_matmul(const bxi_onnx_call *op) {
    return matmul_to_floats(fit_levels(op->in[0]), input_at(op, 1), op->in[4]);
}

/* ---- Float operators between a dequantisation and a quantisation ---- */

static bx_tensor *as_levels_like(bx_tensor *y, const bxi_onnx_call *op, size_t scale,
                                 const bx_tensor *model) {
    if (!op->in[scale]) return bxi_onnx_refuse(BX_ERROR_FORMAT, "its output has no scale");
    return bx_quantize(y, op->in[scale], op->in[scale + 1], bx_dtype_of(model));
}

static bx_status check_given(const bxi_onnx_call *op, size_t first) {
    return op->in[first] && op->in[first + 1]
               ? BX_OK
               : bxi_fail(BX_ERROR_FORMAT, "it lacks its input %zu or %zu", first, first + 1);
}

/* The standard operator of that name, with this node's attributes. `in` has the room of any call's inputs. */
static bx_tensor *run_standard(const bxi_onnx_call *op, const char *name, bx_tensor **in, size_t count) {
    bxi_onnx_node node = *op->node;
    bxi_onnx_call standard = *op;
    node.row = bxi_onnx_find_operator(name);
    standard.node = &node;
    standard.in = in;
    standard.in_count = count;
    standard.opset = bxi_attribute_int(op, "opset", op->opset);
    return bxi_failed() ? NULL : node.row->run(&standard);
}

static bx_tensor *quantised_binary(const bxi_onnx_call *op) {
    if (check_given(op, B)) return NULL;
    bx_tensor *y = op->node->row->binary(as_floats(input_at(op, A)), as_floats(input_at(op, B)));
    return as_levels_like(y, op, Y_SCALE, op->in[A]);
}

/* The operator is named as the standard one, after "QLinear". */
static bx_tensor *quantised_unary(const bxi_onnx_call *op) {
    const char *name = strstr(op->node->row->name, "QLinear") + strlen("QLinear");
    bool is_channels_last = bxi_attribute_int(op, "channels_last", 0);
    bx_tensor *in[BXI_ONNX_LEAST_ROOM] = {as_floats(input_at(op, 0))};
    if (is_channels_last) in[0] = bx_move_axis(in[0], -1, 1);
    bx_tensor *y = run_standard(op, name, in, 1);
    return as_levels_like(is_channels_last ? bx_move_axis(y, 1, -1) : y, op, 3, op->in[0]);
}

static bx_tensor *quantised_where(const bxi_onnx_call *op) {
    return as_levels_like(bx_where(op->in[0], as_floats(input_at(op, 1)), as_floats(input_at(op, 4))), op, 7,
                          op->in[1]);
}

static bx_tensor *quantised_concat(const bxi_onnx_call *op) {
    size_t count = (op->in_count - 2) / 3;
    if (op->in_count != 2 + 3 * count)
        return bxi_onnx_refuse(BX_ERROR_FORMAT, "each of its inputs needs a scale and a zero point");
    bx_tensor **parts = bxi_scope_tensors(count);
    if (!parts) return NULL;
    for (size_t i = 0; i < count; i++)
        parts[i] = as_levels_like(as_floats(input_at(op, 2 + 3 * i)), op, 0, op->in[2]);
    return bx_concat((bx_list){count, parts}, bxi_attribute_axis(op, 0, bx_rank(op->in[2])));
}

/* It keeps each weight as [direction, input, gate]. Only they are rounded: the states stay in float. */
static bx_tensor *dynamic_lstm(const bxi_onnx_call *op) {
    enum {
        STANDARD_INPUTS = 8
    };
    bx_tensor *in[BXI_ONNX_LEAST_ROOM] = {0};
    memcpy(in, op->in, STANDARD_INPUTS * sizeof(bx_tensor *));
    for (size_t i = 0; i < 2; i++) {
        bx_tensor *scale = op->in[STANDARD_INPUTS + 2 * i], *zero = op->in[STANDARD_INPUTS + 2 * i + 1];
        if (!scale || !zero)
            return bxi_onnx_refuse(BX_ERROR_FORMAT, "its weights lack a scale or a zero point");
        bx_shape shape = BX_SHAPE(bx_dim(in[1 + i], 0), 1, -1);
        if (bx_rank(zero)) zero = bx_reshape(zero, shape);
        in[1 + i] = bx_transpose(bx_dequantize(in[1 + i], bx_reshape(scale, shape), zero), 1, 2);
    }
    return run_standard(op, "LSTM", in, STANDARD_INPUTS);
}

#define CONV "auto_pad dilations group kernel_shape pads strides"
#define POOL "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"
#define FIXED .fixed_inputs = BXI_INPUTS_FROM(1)
#define PAIR(a, b) (BXI_INPUT(a) | BXI_INPUT(b))
#define MICROSOFT(name) "com.microsoft." name

const bxi_onnx_operator bxi_onnx_quantisation[] = {
    {"ConvInteger", conv_integer, 2, 4, CONV, .zero_inputs = PAIR(2, 3)},
    {"DequantizeLinear", dequantise, 2, 3, "axis block_size output_dtype", FIXED,
     .zero_inputs = BXI_INPUT(2)},
    {"DynamicQuantizeLinear", quantise_dynamically, 1, .most_outputs = 3},
    {"MatMulInteger", matmul_integer, 2, 4, .zero_inputs = PAIR(2, 3)},
    {"QLinearConv", quantised_conv, 8, 9, CONV, FIXED, .zero_inputs = PAIR(2, 5)},
    {"QLinearMatMul", quantised_matmul, 8, FIXED, .zero_inputs = PAIR(2, 5)},
    {"QuantizeLinear", quantise, 2, 3, "axis block_size output_dtype precision saturate", FIXED,
     .zero_inputs = BXI_INPUT(2)},
    {MICROSOFT("DequantizeLinear"), dequantise, 2, 3, "axis", FIXED, .zero_inputs = BXI_INPUT(2)},
    {MICROSOFT("DynamicQuantizeLSTM"), dynamic_lstm, 3, 12,
     "activation_alpha activation_beta activations clip direction hidden_size input_forget",
     .most_outputs = 3, .fixed_inputs = BXI_INPUTS_FROM(8)},
    {MICROSOFT("DynamicQuantizeMatMul"), dynamic_matmul, 3, 5, .fixed_inputs = BXI_INPUT(2),
     .zero_inputs = BXI_INPUT(3)},
    {MICROSOFT("MatMulIntegerToFloat"), matmul_integer_to_float, 4, 7,
     .fixed_inputs = BXI_INPUT(2) | BXI_INPUT(3), .zero_inputs = PAIR(4, 5)},
    {MICROSOFT("QGemm"), quantised_gemm, 6, 9, "alpha transA transB", FIXED, .zero_inputs = PAIR(2, 5)},
    {MICROSOFT("QLinearAdd"), quantised_binary, 2, 8, FIXED, .binary = bx_add},
    {MICROSOFT("QLinearAveragePool"), quantised_unary, 2, 5, POOL, FIXED},
    {MICROSOFT("QLinearConcat"), quantised_concat, 5, BXI_VARIADIC, "axis",
     .fixed_inputs = BXI_INPUTS_FROM(0)},
    {MICROSOFT("QLinearGlobalAveragePool"), quantised_unary, 2, 5, "channels_last", FIXED},
    {MICROSOFT("QLinearLeakyRelu"), quantised_unary, 2, 5, "alpha", FIXED},
    {MICROSOFT("QLinearMul"), quantised_binary, 2, 8, FIXED, .binary = bx_mul},
    {MICROSOFT("QLinearSigmoid"), quantised_unary, 2, 5, FIXED},
    {MICROSOFT("QLinearSoftmax"), quantised_unary, 2, 5, "axis opset", FIXED},
    {MICROSOFT("QLinearWhere"), quantised_where, 9, FIXED},
    {MICROSOFT("QuantizeLinear"), quantise, 2, 3, "axis", FIXED, .zero_inputs = BXI_INPUT(2)},
    {0},
};

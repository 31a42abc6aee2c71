#include "core/dtype.h"

#include <math.h>

static const struct {
    const char *name;
    size_t size;
} dtypes[BXI_DTYPE_COUNT] = {
    [BX_DTYPE_DEFAULT] = {"no dtype", 0},
    [BX_F64] = {"f64", 8},
    [BX_F32] = {"f32", 4},
    [BX_F16] = {"f16", 2},
    [BX_BF16] = {"bf16", 2},
    [BX_I64] = {"i64", 8},
    [BX_I32] = {"i32", 4},
    [BX_I8] = {"i8", 1},
    [BX_U8] = {"u8", 1},
    [BX_BOOL] = {"bool", 1},
};

size_t bx_dtype_size(bx_dtype dtype) {
    return (unsigned)dtype < BXI_DTYPE_COUNT ? dtypes[dtype].size : 0;
}

const char *bx_dtype_name(bx_dtype dtype) {
    return dtypes[(unsigned)dtype < BXI_DTYPE_COUNT ? dtype : BX_DTYPE_DEFAULT].name;
}

bool bx_dtype_is_float(bx_dtype dtype) {
    return bxi_is_float(dtype);
}

bx_dtype bxi_promote_dtypes(bx_dtype a, bx_dtype b) {
    /* The enum runs from widest to narrowest; two pairs of equal width need the next width up. */
    bx_dtype wider = a < b ? a : b, narrower = a < b ? b : a;
    if (wider == BX_F16 && narrower == BX_BF16) return BX_F32;
    if (wider == BX_I8 && narrower == BX_U8) return BX_I32;
    return wider;
}

bxi_number bxi_real_number(double value) {
    if (isnan(value)) return (bxi_number){value, 0};
    if (value >= 0x1p63) return (bxi_number){value, INT64_MAX};
    return (bxi_number){value, value < -0x1p63 ? INT64_MIN : (int64_t)value};
}

bxi_number bxi_integer_number(int64_t value) {
    return (bxi_number){(double)value, value};
}

bool bxi_is_same_number(bxi_number a, bxi_number b) {
    if (isnan(a.real) || isnan(b.real)) return isnan(a.real) && isnan(b.real);
    return a.real == b.real && a.integer == b.integer && !signbit(a.real) == !signbit(b.real);
}

static bxi_number saturate(int64_t value, int64_t lowest, int64_t highest) {
    return bxi_integer_number(value < lowest ? lowest : value > highest ? highest : value);
}

bxi_number bxi_round_number(bxi_number number, bx_dtype dtype) {
    switch (dtype) {
    case BX_F64: return number;
    case BX_F32: return bxi_real_number((float)number.real);
    case BX_F16: return bxi_real_number(bxi_f16_to_float(bxi_float_to_f16((float)number.real)));
    case BX_BF16: return bxi_real_number(bxi_bf16_to_float(bxi_float_to_bf16((float)number.real)));
    case BX_I64: return bxi_integer_number(number.integer);
    case BX_I32: return saturate(number.integer, INT32_MIN, INT32_MAX);
    case BX_I8: return saturate(number.integer, INT8_MIN, INT8_MAX);
    case BX_U8: return saturate(number.integer, 0, UINT8_MAX);
    default: return bxi_integer_number(number.real != 0);
    }
}

double bxi_load_element(const void *data, bx_dtype dtype, int64_t index) {
    switch (dtype) {
    case BX_F64: return ((const double *)data)[index];
    case BX_F32: return ((const float *)data)[index];
    case BX_F16: return bxi_f16_to_float(((const uint16_t *)data)[index]);
    case BX_BF16: return bxi_bf16_to_float(((const uint16_t *)data)[index]);
    case BX_I64: return (double)((const int64_t *)data)[index];
    case BX_I32: return ((const int32_t *)data)[index];
    case BX_I8: return ((const int8_t *)data)[index];
    default: return ((const uint8_t *)data)[index];
    }
}

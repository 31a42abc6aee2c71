#include "core/dtype.h"

#include <float.h>
#include <math.h>

const bxi_dtype_row bxi_dtypes[BXI_DTYPE_COUNT] = {
    /* name, size, class, compute, digits, lowest, highest */
    [BX_DTYPE_DEFAULT] = {"no dtype"},
    [BX_F64] = {"f64", 8, BXI_CLASS_FLOAT, BX_F64, 53, -DBL_MAX, DBL_MAX},
    [BX_F32] = {"f32", 4, BXI_CLASS_FLOAT, BX_F32, 24, -FLT_MAX, FLT_MAX},
    [BX_F16] = {"f16", 2, BXI_CLASS_FLOAT, BX_F32, 11, -65504, 65504},
    [BX_BF16] = {"bf16", 2, BXI_CLASS_FLOAT, BX_F32, 8, -0x1.fep127, 0x1.fep127},
    [BX_I64] = {"i64", 8, BXI_CLASS_INTEGER, BX_I64, 63, -0x1p63, 0x1p63},
    [BX_I32] = {"i32", 4, BXI_CLASS_INTEGER, BX_I32, 31, INT32_MIN, INT32_MAX},
    [BX_I8] = {"i8", 1, BXI_CLASS_INTEGER, BX_I32, 7, INT8_MIN, INT8_MAX},
    [BX_U8] = {"u8", 1, BXI_CLASS_INTEGER, BX_I32, 8, 0, UINT8_MAX},
    [BX_BOOL] = {"bool", 1, BXI_CLASS_BOOL, BX_I32, 1, 0, 1},
    [BX_CF32] = {"cf32", 8, BXI_CLASS_COMPLEX, BX_CF32, 24, -FLT_MAX, FLT_MAX, .part = BX_F32},
    [BX_CF64] = {"cf64", 16, BXI_CLASS_COMPLEX, BX_CF64, 53, -DBL_MAX, DBL_MAX, .part = BX_F64},
    [BX_E4M3] = {"e4m3", 1, BXI_CLASS_FLOAT, BX_F32, 4, -448, 448},
};

size_t bx_dtype_size(bx_dtype dtype) {
    return bxi_dtype_row_of(dtype)->size;
}

const char *bx_dtype_name(bx_dtype dtype) {
    return bxi_dtype_row_of(dtype)->name;
}

bool bx_dtype_is_float(bx_dtype dtype) {
    return bxi_is_float(dtype);
}

static bool holds(const bxi_dtype_row *wide, const bxi_dtype_row *narrow) {
    return wide->class == narrow->class && wide->digits >= narrow->digits && wide->lowest <= narrow->lowest &&
           wide->highest >= narrow->highest;
}

bx_dtype bxi_promote_dtypes(bx_dtype a, bx_dtype b) {
    if (a == b) return a;
    const bxi_dtype_row *first = bxi_dtype_row_of(a), *second = bxi_dtype_row_of(b);
    if (bxi_is_complex(a) || bxi_is_complex(b))
        return bxi_promote_dtypes(bxi_part_dtype(a), bxi_part_dtype(b)) == BX_F64 ? BX_CF64 : BX_CF32;
    if (first->class != second->class) return first->class > second->class ? a : b;
    bx_dtype smallest = BX_DTYPE_DEFAULT;
    for (bx_dtype dtype = 0; dtype < BXI_DTYPE_COUNT; dtype++) {
        const bxi_dtype_row *row = &bxi_dtypes[dtype];
        if (holds(row, first) && holds(row, second) && (!smallest || row->size < bxi_dtypes[smallest].size))
            smallest = dtype;
    }
    return smallest;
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
    switch (bxi_part_dtype(dtype)) {
    case BX_F64: return number;
    case BX_F32: return bxi_real_number((float)number.real);
    case BX_F16: return bxi_real_number(bxi_f16_to_float(bxi_float_to_f16((float)number.real)));
    case BX_BF16: return bxi_real_number(bxi_bf16_to_float(bxi_float_to_bf16((float)number.real)));
    case BX_E4M3: return bxi_real_number(bxi_e4m3_to_float(bxi_float_to_e4m3((float)number.real)));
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
    case BX_E4M3: return bxi_e4m3_to_float(((const uint8_t *)data)[index]);
    case BX_I64: return (double)((const int64_t *)data)[index];
    case BX_I32: return ((const int32_t *)data)[index];
    case BX_I8: return ((const int8_t *)data)[index];
    default: return ((const uint8_t *)data)[index];
    }
}

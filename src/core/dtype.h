/* Dtype classes, promotion, and the half-precision formats. */
#ifndef BORAX_CORE_DTYPE_H
#define BORAX_CORE_DTYPE_H

#include <borax/tensor.h>

#include <string.h>

#define BXI_DTYPE_COUNT (BX_E4M3 + 1)

/* In the order of promotion: a dtype of a later class wins over any of an earlier one. */
typedef enum bxi_dtype_class {
    BXI_CLASS_NONE = 0,
    BXI_CLASS_BOOL,
    BXI_CLASS_INTEGER,
    BXI_CLASS_FLOAT,
    BXI_CLASS_COMPLEX,
} bxi_dtype_class;

typedef struct bxi_dtype_row {
    const char *name;
    size_t size;
    bxi_dtype_class class;
    bx_dtype compute;       /* that arithmetic happens in */
    int digits;             /* the bits of a number that it keeps */
    double lowest, highest; /* finite */
    bx_dtype part;          /* of a complex dtype's real and imaginary parts */
} bxi_dtype_row;

/* By bx_dtype. */
extern const bxi_dtype_row bxi_dtypes[BXI_DTYPE_COUNT];

/* That of BX_DTYPE_DEFAULT for a number that is no dtype. */
static inline const bxi_dtype_row *bxi_dtype_row_of(bx_dtype dtype) {
    return &bxi_dtypes[(unsigned)dtype < BXI_DTYPE_COUNT ? dtype : BX_DTYPE_DEFAULT];
}

static inline bool bxi_is_float(bx_dtype dtype) {
    return bxi_dtype_row_of(dtype)->class == BXI_CLASS_FLOAT;
}

static inline bool bxi_is_integer(bx_dtype dtype) {
    return bxi_dtype_row_of(dtype)->class == BXI_CLASS_INTEGER;
}

/* No kernel takes these: dispatch splits an op on them into ops on their parts. */
static inline bool bxi_is_complex(bx_dtype dtype) {
    return bxi_dtype_row_of(dtype)->class == BXI_CLASS_COMPLEX;
}

static inline bool bxi_is_differentiable(bx_dtype dtype) {
    return bxi_dtype_row_of(dtype)->class >= BXI_CLASS_FLOAT;
}

/* A real dtype itself. */
static inline bx_dtype bxi_part_dtype(bx_dtype dtype) {
    return bxi_is_complex(dtype) ? bxi_dtypes[dtype].part : dtype;
}

/* f64, f32, i64 or i32, for a real dtype. */
static inline bx_dtype bxi_compute_dtype(bx_dtype dtype) {
    return bxi_dtype_row_of(dtype)->compute;
}

/* And e4m3, which is computed in f32 as they are. */
static inline bool bxi_is_half(bx_dtype dtype) {
    return bxi_is_float(dtype) && bxi_compute_dtype(dtype) != dtype;
}

/* Bools too. */
static inline bool bxi_is_narrow_integer(bx_dtype dtype) {
    return !bxi_is_float(dtype) && bxi_compute_dtype(dtype) != dtype;
}

/* The smallest dtype that holds both, as in PyTorch. */
bx_dtype bxi_promote_dtypes(bx_dtype a, bx_dtype b);

/* A C number, exact whichever kind of dtype reads it. */
typedef struct bxi_number {
    double real;
    int64_t integer;
} bxi_number;

bxi_number bxi_real_number(double value);
bxi_number bxi_integer_number(int64_t value);

/* Tells zeros of opposite sign apart, and finds NaN the same as itself. */
bool bxi_is_same_number(bxi_number a, bxi_number b);

/* The number as an element of that dtype would hold it: rounded, or truncated and saturated. */
bxi_number bxi_round_number(bxi_number number, bx_dtype dtype);

/* Element `index` of a host array. */
double bxi_load_element(const void *data, bx_dtype dtype, int64_t index);

/* The conversions below round to nearest even, and have no branches, so that loops over them vectorise. */

static inline uint32_t bxi_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float bxi_bits_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float bxi_bf16_to_float(uint16_t half) {
    return bxi_bits_float((uint32_t)half << 16);
}

static inline uint16_t bxi_float_to_bf16(float value) {
    uint32_t bits = bxi_float_bits(value);
    uint32_t rounded = (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
    return (uint16_t)((bits & 0x7fffffffU) > 0x7f800000U ? 0x7fc0U : rounded);
}

static inline float bxi_f16_to_float(uint16_t half) {
    uint32_t magnitude = half & 0x7fffU;
    uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00U ? 224U << 23 : 112U << 23);
    uint32_t subnormal = bxi_float_bits((float)(int32_t)magnitude * 0x1p-24F);
    return bxi_bits_float((magnitude < 0x400U ? subnormal : normal) | ((uint32_t)(half & 0x8000U) << 16));
}

static inline uint16_t bxi_float_to_f16(float value) {
    uint32_t bits = bxi_float_bits(value), magnitude = bits & 0x7fffffffU;
    uint32_t normal = (magnitude - (112U << 23) + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
    /* Floats near 0.5 are 2^-24 apart, as f16 subnormals are, so the addition does the rounding. */
    uint32_t subnormal = bxi_float_bits(bxi_bits_float(magnitude) + 0.5F) - bxi_float_bits(0.5F);
    uint32_t finite = magnitude < (113U << 23) ? subnormal : normal;
    uint32_t special = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
    return (uint16_t)((magnitude >= (143U << 23) ? special : finite) | ((bits >> 16) & 0x8000U));
}

static inline float bxi_e4m3_to_float(uint8_t byte) {
    uint32_t magnitude = byte & 0x7fU;
    uint32_t normal = magnitude == 0x7fU ? 0x7fc00000U : (magnitude << 20) + (120U << 23);
    uint32_t subnormal = bxi_float_bits((float)(int32_t)magnitude * 0x1p-9F);
    return bxi_bits_float((magnitude < 8U ? subnormal : normal) | ((uint32_t)(byte & 0x80U) << 24));
}

/* It has no infinity, so this saturates. */
static inline uint8_t bxi_float_to_e4m3(float value) {
    uint32_t bits = bxi_float_bits(value), given = bits & 0x7fffffffU, largest = bxi_float_bits(448.0F);
    uint32_t magnitude = given < largest ? given : largest;
    uint32_t normal = (magnitude - (120U << 23) + 0x7ffffU + ((magnitude >> 20) & 1U)) >> 20;
    /* As for f16: floats near 2^14 are 2^-9 apart. */
    uint32_t subnormal = bxi_float_bits(bxi_bits_float(magnitude) + 0x1p14F) - bxi_float_bits(0x1p14F);
    uint32_t finite = (magnitude < (121U << 23) ? subnormal : normal) | ((bits >> 24) & 0x80U);
    return (uint8_t)(given > 0x7f800000U ? 0x7fU : finite);
}

#endif

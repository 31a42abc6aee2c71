/* Defines the table named PRIMITIVES, for vectors of VECTOR_BYTES. */
#include "backend/cpu/vector/conversions.h"
#include "backend/cpu/vector/erf.h"
#include "backend/cpu/vector/exp.h"
#include "backend/cpu/vector/folds.h"
#include "backend/cpu/vector/gemm.h"
#include "backend/cpu/vector/libmvec.h"
#include "backend/cpu/vector/maps.h"
#include "backend/cpu/vector/spans.h"
#include "backend/cpu/vector/streams.h"

const bxi_primitives PRIMITIVES = {
    .maps = {[BX_F32] = maps_F32, [BX_F64] = maps_F64, [BX_I32] = maps_I32, [BX_I64] = maps_I64},
    .library_maps = LIBRARY_MAPS,
    .exp_f32 = inlined_EXP_F32,
    .erf_f32 = OWN_ERF,
    .conversions = {CONVERSION_ENTRIES},
    .moves = {[1] = move_8, [2] = move_16, [4] = move_32, [8] = move_64},
    .stream = stream_bytes,
    .largest_magnitude = largest_magnitude,
    .folds = {FOLD_ENTRIES},
    .multiply = {[BX_F32] = multiply_F32, [BX_F64] = multiply_F64},
    .dot_bf16 = dot_products_BF16,
    .span_sums = {[BX_F32] = span_sums_F32, [BX_F64] = span_sums_F64},
    .span_sums_with_gaps = {[BX_F32] = span_sums_with_gaps_F32, [BX_F64] = span_sums_with_gaps_F64},
    .span_maxima = {[BX_F32] = span_maxima_F32,
                    [BX_F64] = span_maxima_F64,
                    [BX_I32] = span_maxima_I32,
                    [BX_I64] = span_maxima_I64,
                    [BX_U8] = span_maxima_U8,
                    [BX_I8] = span_maxima_I8,
                    [BX_BF16] = span_maxima_BF16},
    .window_argmax = {[BX_F32] = window_argmax_F32,
                      [BX_F64] = window_argmax_F64,
                      [BX_I32] = window_argmax_I32,
                      [BX_I64] = window_argmax_I64},
};

/* Defines the table named PRIMITIVES, for vectors of VECTOR_BYTES. */
#include "backend/cpu/vector/conversions.h"
#include "backend/cpu/vector/folds.h"
#include "backend/cpu/vector/gemm.h"
#include "backend/cpu/vector/libmvec.h"
#include "backend/cpu/vector/maps.h"
#include "backend/cpu/vector/spans.h"
#include "backend/cpu/vector/streams.h"

const bxi_primitives PRIMITIVES = {
    .maps = {MAP_ENTRIES},
    .library_maps = {LIBRARY_MAP_ENTRIES},
    .conversions = {CONVERSION_ENTRIES},
    .moves = {MOVE_ENTRIES},
    .stream = stream_bytes,
    .largest_magnitude = largest_magnitude,
    .folds = {FOLD_ENTRIES},
    .multiply = {PRODUCT_ENTRIES},
    .span_sums = {SPAN_SUM_ENTRIES},
    .span_maxima = {SPAN_MAX_ENTRIES},
    .contests = {CONTEST_ENTRIES},
};

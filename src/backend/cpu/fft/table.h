/* The butterflies of both precisions, for the vectors of one instruction set. */
#include "backend/cpu/fft/butterflies.h"
#include "backend/cpu/vector/lanes.h"

#include <math.h>

/* Lists the lanes of a shuffle, each as INDEX gives it. */
#define LIST_2(INDEX, first) INDEX(first), INDEX((first) + 1)
#define LIST_4(INDEX, first) LIST_2(INDEX, first), LIST_2(INDEX, (first) + 2)
#define LIST_8(INDEX, first) LIST_4(INDEX, first), LIST_4(INDEX, (first) + 4)
#define LIST_16(INDEX, first) LIST_8(INDEX, first), LIST_8(INDEX, (first) + 8)
#define LIST_OF(lanes, INDEX) LIST_##lanes(INDEX, 0)
#define LIST(lanes, INDEX) LIST_OF(lanes, INDEX)

#ifdef __clang__
#define SHUFFLE(a, b, INDEX) __builtin_shufflevector(a, b, LIST(LANES, INDEX))
#else
#define SHUFFLE(a, b, INDEX) __builtin_shuffle(a, b, (INDICES){LIST(LANES, INDEX)})
#endif

#define EVENS(i) (2 * (i))
#define ODDS(i) (2 * (i) + 1)
#define LOW_HALVES(i) ((i) / 2 + (i) % 2 * LANES)
#define HIGH_HALVES(i) (LOW_HALVES(i) + LANES / 2)
#define BACKWARDS(i) (LANES - 1 - (i))

#define T F32
#define VECTOR F32_vector
#define INDICES I32_vector
#define LANES F32_LANES
#define TYPED(name) name##_F32
#include "backend/cpu/fft/typed_butterflies.h"

#define T F64
#define VECTOR F64_vector
#define INDICES I64_vector
#define LANES F64_LANES
#define TYPED(name) name##_F64
#include "backend/cpu/fft/typed_butterflies.h"

#define FUNCTIONS(type)                                                                                      \
    {                                                                                                        \
        .lanes = type##_LANES, .transform = transform_##type, .untangle = untangle_##type,                   \
        .multiply = multiply_##type, .widen = widen_##type, .take_real = take_real_##type                    \
    }

const bxi_butterflies BUTTERFLIES[2] = {FUNCTIONS(F32), FUNCTIONS(F64)};

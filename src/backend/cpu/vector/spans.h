/* Combining spans of cells along one axis: the inner loops of pooling and resizing. */
#ifndef BORAX_BACKEND_CPU_VECTOR_SPANS_H
#define BORAX_BACKEND_CPU_VECTOR_SPANS_H

#include "backend/cpu/vector/lanes.h"

enum {
    SPAN_VECTORS = 4
};

typedef enum span_kind {
    WEIGHTED_SUM,
    SUM_WITH_GAPS,
    MAXIMUM,
} span_kind;

#define T F32
#define POSITION I32
#define TYPED(name) name##_F32
#define IS_FLOAT 1
#include "backend/cpu/vector/typed_spans.h"

#define T F64
#define POSITION I64
#define TYPED(name) name##_F64
#define IS_FLOAT 1
#include "backend/cpu/vector/typed_spans.h"

#define T I32
#define POSITION I32
#define TYPED(name) name##_I32
#define IS_FLOAT 0
#include "backend/cpu/vector/typed_spans.h"

#define T I64
#define POSITION I64
#define TYPED(name) name##_I64
#define IS_FLOAT 0
#include "backend/cpu/vector/typed_spans.h"

#endif

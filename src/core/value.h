/* What a tensor handle refers to: counted, and never changed once others can see it. */
#ifndef BORAX_CORE_VALUE_H
#define BORAX_CORE_VALUE_H

#include "base/error.h"
#include "core/array.h"

typedef enum bxi_value_kind {
    BXI_VALUE_STORED,   /* its elements are in array.storage */
    BXI_VALUE_CONSTANT, /* every element is `number`; no memory */
    BXI_VALUE_IOTA,     /* each i64 element is its own offset; no memory */
    BXI_VALUE_SYMBOLIC, /* it belongs to a transform level or, with level zero, is a shape and no more */
    BXI_VALUE_ERROR,
} bxi_value_kind;

/* The function whose results a value holds, where a loss that expects logits would apply it again. */
typedef enum bxi_squash {
    BXI_SQUASH_NONE = 0,
    BXI_SQUASH_SIGMOID,
    BXI_SQUASH_SOFTMAX,
} bxi_squash;

typedef struct bxi_value {
    bxi_object object;
    bxi_value_kind kind;
    bool weak;      /* a C number, which takes the dtype and device of what it meets */
    uint8_t squash; /* a bxi_squash; views keep it */
    /* What differentiation knows it by. All of a variable's values have the variable's id. */
    uint64_t id;
    uint64_t origin; /* see core/lineage.h; dispatch sets it before anyone else sees the value */
    bxi_array array;
    bxi_number number;
    uint64_t level; /* the serial number of a symbolic value's level */
    size_t slot;    /* for that level's own use */
    void *inner;    /* counted: an error value's bxi_error, or the bxi_value that a level wraps */
} bxi_value;

/* A new identity: never zero, never repeated. */
uint64_t bxi_new_id(void);

/* Retains the array's storage. NULL on failure. */
bxi_value *bxi_value_create(bxi_value_kind kind, const bxi_array *array);

/* The same contents under a new identity. */
bxi_value *bxi_value_clone(const bxi_value *value);

/* A symbolic value with the array's dtype, device, shape and strides. */
bxi_value *bxi_value_symbol(const bxi_array *array, uint64_t level, size_t slot);

static inline bool bxi_value_belongs_to(const bxi_value *value, uint64_t level) {
    return value->kind == BXI_VALUE_SYMBOLIC && value->level == level;
}

#endif

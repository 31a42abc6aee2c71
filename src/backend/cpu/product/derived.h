/* Weights in the form that a kernel wants them, kept with their storage when that pays. */
#ifndef BORAX_BACKEND_CPU_PRODUCT_DERIVED_H
#define BORAX_BACKEND_CPU_PRODUCT_DERIVED_H

#include "core/array.h"

typedef struct bxi_derived {
    bxi_object object;
    void *data;
    float largest;     /* magnitude among weights that were packed into panels; NaN if any is */
    bxi_object *owned; /* released with it; may be NULL */
} bxi_derived;

/* Uninitialised. NULL, with an error raised, on failure. */
bxi_derived *bxi_derived_create(size_t bytes);

typedef enum bxi_weight_order {
    BXI_WEIGHTS_FOR_ONEDNN,
    BXI_WEIGHTS_BY_TAP,       /* [panel, tap, depth, width] */
    BXI_WEIGHTS_BY_POINT,     /* Winograd's [point, panel, depth, width] */
    BXI_WEIGHTS_BY_CHANNEL,   /* depthwise: [tap, channel] */
    BXI_WEIGHTS_BY_WORD,      /* of bytes or bf16: [panel, word, width] */
    BXI_WEIGHTS_BY_ROW,       /* for sparse vectors: [depth, columns] */
    BXI_WEIGHTS_FOUND_FINITE, /* no copy, but a note that they are */
} bxi_weight_order;

/* What a copy's layout depends on, besides the weights' shape. As part of a key, it has no padding. */
typedef struct bxi_weight_form {
    int64_t order; /* bxi_weight_order */
    int64_t groups, width, tile;
    int64_t is_backward; /* for a data gradient */
} bxi_weight_form;

typedef struct bxi_derived_key {
    bxi_weight_form form;
    int64_t offset, dims[BX_MAX_RANK], strides[BX_MAX_RANK];
} bxi_derived_key;

bxi_derived_key bxi_derived_key_of(const bxi_array *array, bxi_weight_form form);

/* A new reference, or NULL. */
bxi_derived *bxi_derived_find(const bxi_array *array, const bxi_derived_key *key);

/* Notes that long-lived weights were wanted in this form, and gives whether they had been before. */
bool bxi_derived_note_use(const bxi_array *array, const bxi_derived_key *key);

/*
 * Keeps what was made from long-lived storage, from the second offer on. So neither training, where weights
 * change after each use, nor a single forward pass holds a second copy of the model.
 */
void bxi_derived_offer(const bxi_array *array, const bxi_derived_key *key, bxi_derived *derived);

#endif

/* Weights of bytes or bf16 as panels of words, for the loops of vector/narrow_primitives.h. */
#ifndef BORAX_BACKEND_CPU_PRODUCT_NARROW_WEIGHTS_H
#define BORAX_BACKEND_CPU_PRODUCT_NARROW_WEIGHTS_H

#include "backend/cpu/product/panels.h"
#include "backend/cpu/vector/narrow_primitives.h"

/*
 * Groups of bytes that are too narrow to fill a vector are joined, with zeros between each filter and the
 * other groups' channels. The panels describe the joined groups.
 */
typedef struct bxi_narrow_panels {
    bxi_panels panels;
    int64_t joined; /* of the convolution's groups in each */
    int64_t words;  /* of a column, with the zeros that it ends in */
} bxi_narrow_panels;

/* `w` is [O, C / groups, window...], perhaps with no window. */
bxi_narrow_panels bxi_narrow_panels_of(const bxi_array *w, int64_t groups,
                                       const bxi_narrow_primitives *primitives);

/* A panel is [word, width], and then one more row: for bytes, the sum of each column. */
static inline int64_t bxi_narrow_panel_words(const bxi_narrow_panels *shape) {
    return (shape->words + 1) * shape->panels.width;
}

/* A new reference. `w` may have any strides. For bf16, `largest` says only whether all are finite. */
bx_status bxi_narrow_pack(const bxi_array *w, const bxi_narrow_panels *shape, bxi_derived **packed);

/*
 * Sets `count` sums to their first values: the bias, which may be NULL, and for bytes a correction, since the
 * loops take every left factor as unsigned, and some subtract 128 from it.
 */
void bxi_narrow_start(int32_t *sums, int64_t count, const int32_t *bias, const int32_t *column_sums,
                      bx_dtype left, const bxi_narrow_primitives *primitives);

#endif

/* Convolutions' weights as panels: strips of a few vectors' width, whose rows are contiguous. */
#ifndef BORAX_BACKEND_CPU_PRODUCT_PANELS_H
#define BORAX_BACKEND_CPU_PRODUCT_PANELS_H

#include "backend/cpu/parallel.h"
#include "backend/cpu/product/derived.h"
#include "backend/cpu/vector/packed_primitives.h"

/*
 * How weights [O, C / groups, window...] are cut up. As a matrix, they have a column for each channel that
 * the kernel writes, and for each tap a row for each channel that it reads. The latter count is the depth.
 */
typedef struct bxi_panels {
    int64_t groups, taps;
    int64_t depth, columns, per_group; /* of one group */
    int64_t width, count;
    bool is_backward; /* as in the data gradient: the columns are C */
} bxi_panels;

bxi_panels bxi_panels_of(const bxi_array *w, int64_t groups, bool is_backward);

/* Small layers ask often enough for a division to show. */
static inline int64_t bxi_panel_group(const bxi_panels *panels, int64_t panel) {
    return panel < panels->per_group ? 0 : panel / panels->per_group;
}

/* A panel's first column among those of all groups, and how many it has. */
static inline int64_t bxi_panel_start(const bxi_panels *panels, int64_t panel) {
    int64_t group = bxi_panel_group(panels, panel);
    return group * panels->columns + (panel - group * panels->per_group) * panels->width;
}

static inline int64_t bxi_panel_columns(const bxi_panels *panels, int64_t panel) {
    int64_t group_end = (bxi_panel_group(panels, panel) + 1) * panels->columns;
    return bxi_smaller(panels->width, group_end - bxi_panel_start(panels, panel));
}

/* The columns of some panels that follow each other. */
static inline bxi_range bxi_strip_columns(const bxi_panels *panels, bxi_range strip) {
    return (bxi_range){bxi_panel_start(panels, strip.begin), bxi_panel_start(panels, strip.end)};
}

static inline int64_t bxi_panel_size(const bxi_panels *panels) {
    return panels->taps * panels->depth * panels->width;
}

/* The stride between Winograd's points. The odd cache line keeps them out of each other's cache sets. */
static inline int64_t bxi_point_stride(int64_t elements) {
    return bxi_divide_up(elements, BXI_LINE_FLOATS) * BXI_LINE_FLOATS | BXI_LINE_FLOATS;
}

/* A new reference to `w` in panels, by point for a Winograd tile or else by tap. `w` may have any strides. */
bx_status bxi_weights_pack(const bxi_array *w, const bxi_panels *panels, int tile, bxi_derived **packed);

/* Writes the dense `dw` as the sum of `copies` arrays by tap, which follow each other. */
bx_status bxi_weights_unpack(const bxi_array *dw, const bxi_panels *panels, const float *packed,
                             int64_t copies);

#endif

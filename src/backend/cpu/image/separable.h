/* Filtering an image one spatial axis after another. */
#ifndef BORAX_BACKEND_CPU_IMAGE_SEPARABLE_H
#define BORAX_BACKEND_CPU_IMAGE_SEPARABLE_H

#include "backend/cpu/vector/filters.h"
#include "core/kernel.h"

typedef enum bxi_span_rule {
    BXI_ADD_WEIGHTED, /* for floats only */
    BXI_TAKE_MAXIMUM,
} bxi_span_rule;

/* Depth, height and width. Images of a lower rank have one cell along the first of these. */
typedef struct bxi_separable {
    bxi_axis_filter axes[BXI_MAX_SPATIAL];
    bxi_span_rule rule;
    bxi_number lowest;
} bxi_separable;

/* Fills in the filter of spatial axis `axis`, whose sizes are set and whose spans are zeroed. */
typedef bx_status bxi_axis_builder(bxi_axis_filter *filter, const bxi_launch *launch, int axis);

/* Makes the filters from the launch's input to its output. Clear them afterwards, even after a failure. */
bx_status bxi_separable_build(bxi_separable *filters, const bxi_launch *launch, bxi_axis_builder *build);
void bxi_separable_clear(bxi_separable *filters);

/* Builds the filters and applies them. */
bx_status bxi_separable_run(const bxi_launch *launch, bxi_axis_builder *build, bxi_span_rule rule);

#endif

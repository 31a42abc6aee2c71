/* Defines the table of convolutions' loops named PRIMITIVES, for vectors of VECTOR_BYTES. */
#include "backend/cpu/vector/depthwise.h"
#include "backend/cpu/vector/panels.h"
#include "backend/cpu/vector/winograd.h"

const bxi_packed_primitives PRIMITIVES = {
    .lanes = LANES,
    .panel_vectors = PANEL_VECTORS,
    .multiply = multiply_panel,
    .inputs_to_points = inputs_to_points,
    .points_to_outputs = points_to_outputs,
    .filters_to_points = filters_to_points,
    .outputs_to_points = outputs_to_points,
    .points_to_filters = points_to_filters,
    .depthwise = depthwise_row,
};

/* Defines the table of convolutions' loops named PRIMITIVES, for vectors of VECTOR_BYTES. */
#include "backend/cpu/vector/depthwise.h"
#include "backend/cpu/vector/panels.h"
#include "backend/cpu/vector/softmax.h"
#include "backend/cpu/vector/sparse.h"
#include "backend/cpu/vector/winograd.h"

const bxi_packed_primitives PRIMITIVES = {
    .lanes = LANES,
    .panel_vectors = PANEL_VECTORS,
    .multiply = multiply_panel,
    .multiply_sparse = multiply_sparse,
    .by_tile = {[BXI_SMALL_TILE] = {.inputs_to_points = small_inputs_to_points,
                                    .points_to_outputs = small_points_to_outputs,
                                    .filters_to_points = small_filters_to_points},
                [BXI_LARGE_TILE] = {.inputs_to_points = large_inputs_to_points,
                                    .points_to_outputs = large_points_to_outputs,
                                    .filters_to_points = large_filters_to_points}},
    .outputs_to_points = outputs_to_points,
    .points_to_filters = points_to_filters,
    .exponentiate = exponentiate_row,
    .depthwise = convolve_row,
    .depthwise_weight_gradient = correlate_row,
};

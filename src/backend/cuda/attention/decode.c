#include "core/decode.h"

#include "backend/cuda/index/walk.h"

#include "backend/cuda/attention/decode_shared.h"

enum {
    FEWEST_KEYS_IN_A_PART = 128, /* of a full cache */
    MOST_PARTS = 64,
    BLOCKS_FOR_A_PROCESSOR = 4,
    FEWEST_LANES = 4, /* or merging the groups would take longer than their work */
};

_Static_assert((int)BXI_DECODING_RESULT == (int)BXI_DECODE_INPUTS &&
                   (int)BXI_MOST_DECODED_FEATURES <= (int)BXI_CUDA_BLOCK,
               "the inputs come first, and a block has a thread for each value");

static int64_t width_of(const bxi_array *array) {
    return array->shape.dims[array->shape.rank - 1];
}

static bool has_packs(const bxi_array *array, int width) {
    int64_t strides[BX_MAX_RANK];
    for (int i = 0; i < array->shape.rank; i++) strides[i] = array->shape.dims[i] > 1 ? array->strides[i] : 0;
    return width_of(array) % width == 0 &&
           bxi_cuda_packs(array, strides, array->shape.rank, array->shape.rank - 1, width);
}

/* A point is a query's first feature. For keys and values it is that of the first key. */
static bxi_cuda_walk walk_of_queries(const bxi_array *arrays) {
    int last = arrays->shape.rank - 1;
    bxi_cuda_walk walk = {.shape = arrays[BXI_DECODING_COUNTS].shape, .axis = last - 1};
    for (int i = 0; i <= BXI_DECODING_RESULT; i++) {
        bxi_array first_features = arrays[i];
        walk.wide |= bxi_cuda_is_wide(&first_features);
        first_features.shape.dims[last] = 1;
        bool has_keys = i == BXI_DECODING_KEY || i == BXI_DECODING_VALUE;
        (has_keys ? bxi_cuda_add_lines : bxi_cuda_add_elements)(&walk, i, &first_features);
    }
    return walk;
}

bx_status bxi_cuda_decode(bxi_launcher *launcher, const bxi_launch *launch) {
    bxi_array arrays[BXI_DECODING_RESULT + 1] = {
        [BXI_DECODING_COUNTS] = launch->in[BXI_DECODE_COUNTS], [BXI_DECODING_RESULT] = *launch->out};
    bx_dtype dtype = launch->out->dtype;
    int width = BXI_CUDA_PACK_BYTES / (int)bx_dtype_size(dtype), last = launch->out->shape.rank - 1;
    for (int i = 0; i < BXI_DECODE_COUNTS; i++) {
        arrays[i] = launch->in[i];
        if (width_of(&arrays[i]) > 1 && arrays[i].strides[last] != 1)
            BXI_TRY(bxi_cuda_conform(launcher, &arrays[i], BX_LAYOUT_ROW_MAJOR));
        while (width > 1 && !has_packs(&arrays[i], width)) width /= 2;
    }
    bxi_cuda_walk walk = walk_of_queries(arrays);
    bxi_cuda_decode_arguments arguments = {.queries = bxi_cuda_points_of(&walk, BXI_DECODING_RESULT),
                                           .scale = ((const bxi_decode_attrs *)launch->attrs)->scale};
    int64_t features = width_of(&arrays[BXI_DECODING_KEY]), values = width_of(launch->out),
            queries = arguments.queries.count;
    int64_t parts = bxi_cuda_min(
        bxi_cuda_divide_up((int64_t)launcher->gpu->processors * BLOCKS_FOR_A_PROCESSOR, queries),
        bxi_cuda_divide_up(arrays[BXI_DECODING_KEY].shape.dims[last - 1], FEWEST_KEYS_IN_A_PART));
    parts = bxi_cuda_min(parts, MOST_PARTS);
    arguments.parts = bxi_cuda_axis_of(parts);
    if (parts > 1)
        BXI_TRY(bxi_cuda_scratch(
            launcher, (size_t)(queries * parts * (values + 2)) * bx_dtype_size(bxi_compute_dtype(dtype)),
            &arguments.partials));

    int64_t lanes = bxi_cuda_min(bxi_cuda_power_above(bxi_cuda_max(features, values) / width), BXI_CUDA_WARP);
    bxi_cuda_template kernel = {
        .name = "decode",
        .sources = {bxi_cuda_walk_shared_text, bxi_cuda_decode_shared_text, bxi_cuda_walk_text,
                    bxi_cuda_decode_text},
        .dtype = dtype,
        .wide = walk.wide,
        .numbers = {{"FEATURES", features},
                    {"VALUES", values},
                    {"WIDTH", width},
                    {"LANES", bxi_cuda_max(lanes, FEWEST_LANES)}},
    };
    BXI_TRY(bxi_cuda_run_template(launcher, &kernel,
                                  (bxi_cuda_grid){.blocks = queries * parts, .x = BXI_CUDA_BLOCK, .y = 1},
                                  &arguments));
    if (parts == 1) return BX_OK;
    kernel.name = "merge_parts";
    return bxi_cuda_run_template(launcher, &kernel,
                                 (bxi_cuda_grid){.blocks = queries, .x = (int)values, .y = 1}, &arguments);
}

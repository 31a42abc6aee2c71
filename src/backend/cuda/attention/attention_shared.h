/* The attention kernels' parameters. Both the host's C and the kernels' CUDA C++ read this file. */
#ifndef BORAX_CUDA_ATTENTION_ATTENTION_SHARED_H
#define BORAX_CUDA_ATTENTION_ATTENTION_SHARED_H

enum {
    BXI_ATTENTION_CHUNK = 16, /* the side of one tensor-core product, and the rows that a warp owns */
    BXI_ATTENTION_TILE = 64,  /* the rows that a block owns, and that it streams at a time */
    BXI_ATTENTION_THREADS = BXI_ATTENTION_TILE / BXI_ATTENTION_CHUNK * 32,
    BXI_ATTENTION_BATCH_RANK = 6,
    BXI_ATTENTION_ROW_STATE_BYTES = 16,
};

/* The gradient takes two passes, so that each of its results has one owner. */
typedef enum bxi_attention_pass {
    BXI_ATTENTION_FORWARD,
    BXI_ATTENTION_QUERY_GRAD,
    BXI_ATTENTION_KEY_GRAD, /* and the values' */
} bxi_attention_pass;

/* A row's elements in shared memory. The 8 extra ones put neighbouring rows in different banks. */
#define BXI_ATTENTION_PITCH(width) (((width) + 15) / 16 * 16 + 8)
#define BXI_ATTENTION_TILE_BYTES(width) (BXI_ATTENTION_TILE * BXI_ATTENTION_PITCH(width) * 2)

/* Shared memory holds two stages, then one more tile of values for the queries' gradient. */
#define BXI_ATTENTION_STAGE_BYTES(features, values)                                                          \
    (BXI_ATTENTION_TILE_BYTES(features) + BXI_ATTENTION_TILE_BYTES(values) +                                 \
     BXI_ATTENTION_TILE * BXI_ATTENTION_ROW_STATE_BYTES)

/* Strides are in elements, and zero along an axis that is broadcast. */
typedef struct bxi_cuda_matrices {
    void *data;
    long long batch_strides[BXI_ATTENTION_BATCH_RANK], row_stride, column_stride;
} bxi_cuda_matrices;

typedef struct bxi_cuda_attention_arguments {
    bxi_cuda_matrices query, key, value, bias, mask, seeds, y, peak, log_sum;
    bxi_cuda_matrices dy, dquery, dkey, dvalue;
    void *row_states; /* [batch][queries]: what the queries' gradient leaves for the keys' */
    bxi_cuda_axis tiles, batch[BXI_ATTENTION_BATCH_RANK];
    long long drop_below;
    int queries, keys;
    float scale, keep_scale;
} bxi_cuda_attention_arguments;

#endif

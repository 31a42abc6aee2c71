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

/* In two passes, each of the gradient's results has one owner. */
typedef enum bxi_attention_pass {
    BXI_ATTENTION_FORWARD,
    BXI_ATTENTION_QUERY_GRAD,
    BXI_ATTENTION_KEY_GRAD, /* and the values' */
    BXI_ATTENTION_MERGE,    /* of the forward pass's parts */
} bxi_attention_pass;

/* A row in shared memory, of elements of that size. The 16 extra bytes put neighbouring rows in other banks.
 */
#define BXI_ATTENTION_ROW_BYTES(width, size) (((width) + 15) / 16 * 16 * (size) + 16)
#define BXI_ATTENTION_TILE_BYTES(width, size) (BXI_ATTENTION_TILE * BXI_ATTENTION_ROW_BYTES(width, size))

/* Shared memory holds the stages, then one more tile of values for the queries' gradient. */
#define BXI_ATTENTION_STAGE_BYTES(features, values, size)                                                    \
    (BXI_ATTENTION_TILE_BYTES(features, size) + BXI_ATTENTION_TILE_BYTES(values, size) +                     \
     BXI_ATTENTION_TILE * BXI_ATTENTION_ROW_STATE_BYTES)

/* Strides are in elements, and zero along an axis that is broadcast. */
typedef struct bxi_cuda_matrices {
    void *data;
    long long batch_strides[BXI_ATTENTION_BATCH_RANK], row_stride, column_stride;
} bxi_cuda_matrices;

/* Few queries would leave most of the GPU idle, so blocks then share out the keys, and their results are
 * merged. */
typedef struct bxi_cuda_key_parts {
    bxi_cuda_axis count;
    void *y; /* [batch][queries][count][values] */
    float *peak,
        *log_sum; /* [batch][queries][count]. A part that a query sees nothing of has a sum of zero */
    int keys;     /* in each, as whole tiles */
} bxi_cuda_key_parts;

typedef struct bxi_cuda_attention_arguments {
    bxi_cuda_matrices query, key, value, bias, mask, seeds, y, peak, log_sum;
    bxi_cuda_matrices dy, dquery, dkey, dvalue, dbias;
    void *row_states; /* [batch][queries]: what the queries' gradient leaves for the keys' */
    bxi_cuda_axis tiles, batch[BXI_ATTENTION_BATCH_RANK];
    bxi_cuda_key_parts parts;
    int queries, keys, keep_below;
    float scale, keep_scale;
} bxi_cuda_attention_arguments;

#endif

/* The parameters of hopper_attention.cu, hopper_gradient.cu and attention_packing.cu. */
#ifndef BORAX_CUDA_ATTENTION_HOPPER_ATTENTION_SHARED_H
#define BORAX_CUDA_ATTENTION_HOPPER_ATTENTION_SHARED_H

enum {
    BXI_HOPPER_BATCH_RANK = 3,  /* what a tensor map has axes left for */
    BXI_HOPPER_GROUPS = 2,      /* warpgroups that compute. One more copies */
    BXI_HOPPER_GROUP_ROWS = 64, /* that one warpgroup owns */
    BXI_HOPPER_PANEL = 64,      /* the columns of a row that lie together in shared memory */
    BXI_HOPPER_WORD_BITS = 32,
    BXI_HOPPER_STATE_BYTES = 12, /* of a query, in the one-pass gradient */
    BXI_HOPPER_STATE_LANES = 8,  /* that work those out together */
    BXI_HOPPER_BARRIER_BYTES = 320,
};

/* What a backward pass makes. The keys' and values' gradients of very wide heads take a pass each. */
enum {
    BXI_MAKES_KEYS = 1 << 0,
    BXI_MAKES_VALUES = 1 << 1,
    BXI_MAKES_BIAS = 1 << 2, /* beside the queries' */
};

/* A block owns some rows, and rows of the other kind stream past them. Each kind has features and values. */
enum {
    BXI_OWNED_FEATURES,
    BXI_OWNED_VALUES,
    BXI_STREAMED_FEATURES,
    BXI_STREAMED_VALUES,
    BXI_HOPPER_OPERANDS
};

/*
 * A mask or a bias in squares, each of which has an item for each lane of a warp. The squares' rows are owned
 * ones, and strides count items. Squares beyond the last stand for the last.
 */
typedef struct bxi_cuda_squares {
    bxi_cuda_matrices items;
    int last_row, last_column;
} bxi_cuda_squares;

/* How the blocks of the one-pass gradient take turns at the queries' sums. See hopper_gradient.cu. */
typedef struct bxi_cuda_relay {
    float *sums;      /* [slots][query tiles][BXI_HOPPER_GROUPS parts] */
    unsigned *turns;  /* [slots][query tiles], and then the count of units that have been taken */
    int query_tiles;  /* of one head */
    int heads, slots; /* head h uses slot h % slots */
    int band; /* the heads whose units are taken in turn. It divides `slots`, unless each head has one */
} bxi_cuda_relay;

typedef struct bxi_cuda_hopper_attention_arguments {
    bxi_cuda_tensor_map maps[BXI_HOPPER_OPERANDS];
    bxi_cuda_attention_arguments common; /* its `tiles` counts the units of one head */
    unsigned char varies[BXI_HOPPER_OPERANDS]
                        [BXI_HOPPER_BATCH_RANK]; /* along a batch axis, unlike a broadcast */
    bxi_cuda_squares mask, bias;
    int units, tiles;   /* in all, and of one head */
    int padded_queries; /* of each head's row states */
    bxi_cuda_relay relay;
} bxi_cuda_hopper_attention_arguments;

typedef struct bxi_cuda_packing_arguments {
    bxi_cuda_matrices source;
    bxi_cuda_axis key_squares, query_squares, batch[BXI_HOPPER_BATCH_RANK];
    long long squares;
    void *by_query, *by_key; /* [matrix][streamed square][owned square][lane]. Either may be NULL */
    int queries, keys;
} bxi_cuda_packing_arguments;

#endif

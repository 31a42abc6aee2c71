/* The parameters of hopper_attention.cu and attention_bits.cu. */
#ifndef BORAX_CUDA_ATTENTION_HOPPER_ATTENTION_SHARED_H
#define BORAX_CUDA_ATTENTION_HOPPER_ATTENTION_SHARED_H

enum {
    BXI_HOPPER_BATCH_RANK = 3,  /* what a tensor map has axes left for */
    BXI_HOPPER_GROUPS = 2,      /* warpgroups that compute. One more copies */
    BXI_HOPPER_GROUP_ROWS = 64, /* that one warpgroup owns */
    BXI_HOPPER_PANEL = 64,      /* the columns of a row that lie together in shared memory */
    BXI_HOPPER_WORD_BITS = 32,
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
 * A bit for each pair of a row and a column. Word w of a row, which holds its columns from 32 w on, is
 * element (row, w). Rows and words beyond the last stand for the last.
 */
typedef struct bxi_cuda_bits {
    bxi_cuda_matrices words;
    int last_row, last_word;
} bxi_cuda_bits;

typedef struct bxi_cuda_hopper_attention_arguments {
    bxi_cuda_tensor_map maps[BXI_HOPPER_OPERANDS];
    bxi_cuda_attention_arguments common; /* its `tiles` counts the units of one head */
    unsigned char varies[BXI_HOPPER_OPERANDS]
                        [BXI_HOPPER_BATCH_RANK]; /* along a batch axis, unlike a broadcast */
    bxi_cuda_bits visible, kept;                 /* a row is an owned one */
    int units, tiles;                            /* in all, and of one head */
    int padded_queries;                          /* of each head's row states */
} bxi_cuda_hopper_attention_arguments;

typedef struct bxi_cuda_bits_arguments {
    bxi_cuda_matrices source; /* the mask, or the seeds */
    bxi_cuda_axis key_words, query_words, batch[BXI_HOPPER_BATCH_RANK];
    long long squares, drop_below;
    unsigned *by_query,
        *by_key; /* [matrix][word][row], with whole words' worth of rows. The second may be NULL */
    int queries, keys, is_causal;
} bxi_cuda_bits_arguments;

#endif

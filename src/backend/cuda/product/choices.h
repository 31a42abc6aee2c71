/* What a choice of candidate holds for, and its record in the kernel cache. */
#ifndef BORAX_CUDA_PRODUCT_CHOICES_H
#define BORAX_CUDA_PRODUCT_CHOICES_H

#include "backend/cuda/product/method.h"

enum {
    BXI_CUDA_KEY_WORDS =
        (sizeof(bxi_conv_attrs) + sizeof(bxi_joins) + 2 * sizeof(bxi_loop)) / sizeof(uint64_t) +
        (BXI_ROLES + 2 * BXI_LOOP_MAX_ARRAYS) * (1 + 2 * BX_MAX_RANK) + 8,
};

/* All of a product that a method may go by: no addresses, but their alignment. */
typedef struct bxi_cuda_key {
    size_t count;
    uint64_t words[BXI_CUDA_KEY_WORDS];
} bxi_cuda_key;

void bxi_cuda_key_init(bxi_cuda_key *key, const bxi_product *product);

/* Zeroed before it is filled in, since it is stored as bytes. */
typedef struct bxi_cuda_record {
    char method[BXI_CUDA_NAME_BYTES], candidate[BXI_CUDA_NAME_BYTES];
    int64_t is_timed; /* the fastest of the right ones, rather than the first */
} bxi_cuda_record;

/* What an earlier process found on such a GPU. Neither of these raises anything. */
bool bxi_cuda_recall_choice(const bxi_gpu *gpu, const bxi_cuda_key *key, bxi_cuda_record *record);
void bxi_cuda_remember_choice(const bxi_gpu *gpu, const bxi_cuda_key *key, const bxi_cuda_record *record);

#endif

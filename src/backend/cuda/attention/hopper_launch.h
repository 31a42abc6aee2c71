/* What the launchers of Hopper's attention kernels share. */
#ifndef BORAX_CUDA_ATTENTION_HOPPER_LAUNCH_H
#define BORAX_CUDA_ATTENTION_HOPPER_LAUNCH_H

#include "backend/cuda/attention/attention.h"
#include "backend/cuda/jit/template.h"

#include "backend/cuda/attention/hopper_attention_shared.h"

enum {
    BXI_HOPPER_SHARED_BYTES = 227 << 10,
    BXI_HOPPER_PANEL_ROW_BYTES = 2 * BXI_HOPPER_PANEL,
    BXI_HOPPER_OWNED_ROWS = BXI_HOPPER_GROUPS * BXI_HOPPER_GROUP_ROWS,
    BXI_HOPPER_WARPGROUP = 128,
    BXI_HOPPER_MOST_STAGES = 4,
    BXI_HOPPER_BACKWARD_CHUNK =
        16, /* a thread's registers for 16 streamed rows: their scores and gradients */
};

bool bxi_hopper_attention_fits(const bxi_gpu *gpu, const bxi_product *product);

static inline int64_t bxi_heads_of(const bxi_product *attention) {
    const bxi_array *query = &attention->arrays[BXI_ROLE_LEFT];
    return bxi_array_numel(query) / bxi_rows_of(query) / bxi_columns_of(query);
}

/* The shared memory that a row of that role takes. */
static inline int bxi_row_bytes_of(const bxi_product *attention, bxi_role role) {
    return (int)bxi_cuda_divide_up(bxi_columns_of(&attention->arrays[role]), BXI_HOPPER_PANEL) *
           BXI_HOPPER_PANEL_ROW_BYTES;
}

/* A thread's registers for 64 rows of that role. */
static inline int bxi_sums_of(const bxi_product *attention, bxi_role role) {
    return (int)bxi_cuda_divide_up(bxi_columns_of(&attention->arrays[role]), 32) * 16;
}

/* Whether the mask or the bias is present, and differs between queries. */
bool bxi_varies_by_query(const bxi_product *attention, bxi_role role);

/* For the passes that own queries, and for those that own keys. */
typedef struct bxi_hopper_packed {
    bool is_present;
    bxi_cuda_squares by_query, by_key;
} bxi_hopper_packed;

typedef struct bxi_hopper_launch {
    bxi_cuda_hopper_attention_arguments arguments;
    bxi_launcher *launcher;
    const bxi_product *attention;
    bxi_hopper_packed mask, bias;
} bxi_hopper_launch;

/* Packs the mask and the bias. A kernel that `only_owns_keys` reads those without rows where they are. */
bx_status bxi_hopper_launch_begin(bxi_hopper_launch *self, bxi_launcher *launcher,
                                  const bxi_product *attention, bool only_owns_keys);

/* The most streamed rows that so many registers hold, if 16 rows take `for_a_chunk` besides the bias's. */
int bxi_hopper_rows_in_registers(const bxi_hopper_launch *self, int registers, int for_a_chunk);

/* The tile of streamed rows, up to `widest`, that wastes least on the rows beyond the last. */
int bxi_hopper_streamed_rows(const bxi_hopper_launch *self, bxi_attention_pass pass, int widest);

/* Sets the arguments' maps, squares and `tiles`, and all of the kernel but its name, own sources and memory.
 */
bx_status bxi_hopper_describe_pass(bxi_hopper_launch *self, bxi_attention_pass pass, int streamed_rows,
                                   bxi_cuda_template *kernel);

void bxi_hopper_add_source(bxi_cuda_template *kernel, const char *source);

/* Runs one resident block on each multiprocessor that the arguments' `units` can keep busy. */
bx_status bxi_hopper_run_pass(bxi_hopper_launch *self, bxi_cuda_template *kernel);

#endif

/* What the passes that move loops into matmuls and convolutions share. */
#ifndef BORAX_COMPILE_SCHEDULE_PRODUCT_FUSER_H
#define BORAX_COMPILE_SCHEDULE_PRODUCT_FUSER_H

#include "compile/schedule/align.h"
#include "core/product.h"

#define BXI_NOWHERE SIZE_MAX

enum {
    BXI_MOST_FUSED_INPUTS = BXI_ROLES + 3 * BXI_LOOP_MAX_INPUTS
};

/* A product with one more loop than it had. */
typedef struct bxi_proposal {
    bxi_launch launch;
    bxi_fusion fusion;
    bxi_array in[BXI_MOST_FUSED_INPUTS], out[BXI_LOOP_MAX_OUTPUTS + 1];
} bxi_proposal;

typedef struct bxi_product_fuser {
    bxi_schedule *schedule;
    bxi_lifetime *lifetimes;
    bxi_proposal proposed;
    bxi_draft whole, head, rest, points;
} bxi_product_fuser;

/* In memory that the innermost scope frees. NULL on failure. */
bxi_product_fuser *bxi_product_fuser_create(bxi_schedule *schedule);

bxi_lifetime *bxi_fuser_lifetime(const bxi_product_fuser *self, const bxi_array *array);

bool bxi_can_take_loops(const bxi_step *step);

bool bxi_can_join_product(const bxi_step *loop, const bxi_step *product);

int bxi_count_reads(const bxi_step *step, const bxi_storage *buffer);

/* The first step after `position` that reads the array's buffer, or NOWHERE. */
size_t bxi_next_reader(const bxi_product_fuser *self, const bxi_array *array, size_t position);

/* Whether a buffer is needed by anything but the steps that read it. */
bool bxi_is_kept(const bxi_array *array);

bool bxi_is_needed_after(const bxi_product_fuser *self, const bxi_array *array, size_t position);

/* Takes over the step, which may be NULL, and frees the one that was there. */
void bxi_put_step(bxi_product_fuser *self, size_t position, bxi_step *step);

bxi_step *bxi_proposed_step(const bxi_product_fuser *self, const bxi_step *product);

/* Gives a loop the shape of `link`, which is dense, such that its array number `shared` becomes that view. */
bool bxi_take_shape_of(bxi_product_fuser *self, bxi_draft *loop, int shared, const bxi_array *link);

bxi_array bxi_without_storage(bxi_array array);

/* Proposes the product with `draft` as the loop `added` of the proposal. Gives the draft's inputs there. */
bxi_array *bxi_propose(bxi_proposal *proposed, const bxi_launch *product, bxi_fused_loop *added,
                       const bxi_draft *draft);

bool bxi_backend_fuses(const bxi_proposal *proposed);

#endif

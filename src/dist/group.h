/* The inside of a process group, and the messages that it has under way. */
#ifndef BORAX_DIST_GROUP_H
#define BORAX_DIST_GROUP_H

#include "base/error.h"
#include "core/array.h"
#include "dist/transport.h"

/* Counted: tapes, plans, CUDA graphs and modules keep a group's memory, though not its right to communicate.
 */
struct bx_dist {
    bxi_object object;
    bx_dist_opts opts;              /* with the defaults filled in */
    const bxi_transport *transport; /* NULL for a process that is alone */
    void *communicator;
    int rank, size, local_rank, machine;
    bool is_world, has_left;

    bxi_storage **busy; /* what the messages under way read and write */
    size_t busy_count, busy_capacity;
    struct bxi_gpu_link *gpu; /* NULL until a GPU's tensor is sent */
    int64_t captures;         /* of CUDA graphs, which its ranks make together */
    struct bx_dist *next_abandoned;
};

/* Refuses a group that is NULL or has been left, and any group once communication has ended. */
bx_status bxi_dist_check_open(const bx_dist *group);
static inline bx_status bxi_dist_check(const bx_dist *group) {
    return group ? bxi_dist_check_open(group) : bxi_fail(BX_ERROR_ARGUMENT, "the group is NULL");
}

/* Ends all communication, and raises the reason. `problem` may be NULL, which is BX_OK. */
bx_status bxi_dist_break(bx_dist *group, const char *library, const char *problem);

/* Writes why a rank gives up waiting. */
void bxi_dist_describe_timeout(const bx_dist *group, char *text, size_t capacity);

/* ---- messages.c ---- */

/* Starts a collective between dense arrays, on the CPU or on the group's GPU. */
bx_status bxi_dist_post(bx_dist *group, bxi_collective collective, const bxi_array *in, const bxi_array *out);

/* Waits for all that were posted. On a GPU it is the thread's stream that waits. */
bx_status bxi_dist_wait(bx_dist *group, bx_device device);

/* Whether all the ranks give the same value, which is not negative. */
bx_status bxi_dist_compare(bx_dist *group, int64_t value, bool *is_unanimous);

/* Refuses, on every rank, unless all give the same `step`: words that say what the rank is about to do. */
bx_status bxi_dist_agree(bx_dist *group, bx_status status, const char *step);

/* A collective on plain host memory, whatever transforms are in force. `bytes` is the size of `in`. */
bx_status bxi_dist_exchange(bx_dist *group, bxi_collective collective, bx_dtype dtype, const void *in,
                            size_t bytes, void *out);

/* Whether any rank gives true, or the exchange failed. The group may be NULL. */
bool bxi_dist_any(bx_dist *group, bool flag);

#endif

/* All that libborax knows of MPI and NCCL: the table that libborax_dist exports. */
#ifndef BORAX_DIST_TRANSPORT_H
#define BORAX_DIST_TRANSPORT_H

#include <borax/dist.h>

/* The name changes with the table, so that libraries from two builds are not taken for a pair. */
#define BXI_TRANSPORT bxi_transport_1
#define BXI_TRANSPORT_NAME "bxi_transport_1"

enum {
    BXI_GPU_ID_BYTES = 128
};

typedef enum bxi_collective_kind {
    BXI_ALL_REDUCE,
    BXI_BROADCAST,
    BXI_ALL_GATHER,
} bxi_collective_kind;

typedef struct bxi_collective {
    bxi_collective_kind kind;
    int argument; /* a bx_dist_reduction other than the mean, or the root */
} bxi_collective;

/* Two dense buffers that do not overlap. Half types are never reduced. */
typedef struct bxi_message {
    bxi_collective collective;
    bx_dtype dtype;
    size_t element_bytes;
    int count; /* of elements in `in`; not zero */
    const void *in;
    void *out;
} bxi_message;

/* A function that gives text gives NULL on success, and otherwise what went wrong. */
typedef struct bxi_transport {
    /* `machine` gets the lowest rank that shares this one's memory. */
    const char *(*start)(void **world, int *machine);
    const char *(*stop)(void);
    const char *(*split)(void *parent, int colour, void **communicator);
    void (*locate)(void *communicator, int *rank, int *size);
    void (*free)(void *communicator);

    /* A message's buffers are in use from `post` until `poll` says that all of them are done. */
    const char *(*post)(void *communicator, const bxi_message *message);
    const char *(*poll)(void *communicator, bool *done);

    /* NULLs in a build without NCCL. `load` finds the NCCL that the process has opened. */
    struct {
        const char *(*load)(void);
        const char *(*make_id)(void *id);
        const char *(*open)(const void *id, int rank, int size, void **communicator);
        const char *(*post)(void *communicator, const bxi_message *message, void *stream);
        const char *(*check)(void *communicator);
        void (*close)(void *communicator); /* ends its kernels, and waits until no graph holds one */
    } gpu;
} bxi_transport;

BX_API extern const bxi_transport BXI_TRANSPORT;

#endif

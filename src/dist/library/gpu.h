/* The GPU's half of the transport's table. */
#ifndef BORAX_DIST_LIBRARY_GPU_H
#define BORAX_DIST_LIBRARY_GPU_H

#include "dist/transport.h"

const char *bxi_nccl_load(void);
const char *bxi_nccl_make_id(void *id);
const char *bxi_nccl_open(const void *id, int rank, int size, void **communicator);
const char *bxi_nccl_post(void *communicator, const bxi_message *message, void *stream);
const char *bxi_nccl_check(void *communicator);
void bxi_nccl_close(void *communicator);

#endif

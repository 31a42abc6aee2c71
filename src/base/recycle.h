/* Small blocks that every op makes and drops, such as handles, kept by each thread for its next op. */
#ifndef BORAX_BASE_RECYCLE_H
#define BORAX_BASE_RECYCLE_H

#include <stddef.h>

#define BXI_MOST_RECYCLED_BYTES 256

/* As bxi_malloc, for a size of at most BXI_MOST_RECYCLED_BYTES. */
void *bxi_take_block(size_t bytes);

/* As free, on any thread, for a block that bxi_take_block gave for that size. */
void bxi_recycle_block(void *block, size_t bytes);

/* Frees the blocks that this thread keeps, as its exit does. */
void bxi_free_spare_blocks(void);

#endif

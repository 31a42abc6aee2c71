/*
 * Counting the host blocks that Borax's own code holds, on any thread. Those of the libraries under it, which
 * come and go as they please, are left out, and so are tensors' elements, which bx_memory_describe counts.
 */
#ifndef BORAX_TESTS_FAULTS_LEDGER_H
#define BORAX_TESTS_FAULTS_LEDGER_H

#include <stddef.h>

void ledger_open(void);
void ledger_close(void);

/* The blocks allocated since the ledger was opened and not yet freed, but for this thread's spare ones. */
size_t ledger_live_blocks(void);

#endif

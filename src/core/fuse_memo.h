/* Each thread's latest loops of BXI_OP_MEMOISED ops. Tracing a body costs more than launching a small loop.
 */
#ifndef BORAX_CORE_FUSE_MEMO_H
#define BORAX_CORE_FUSE_MEMO_H

#include "core/builder.h"

enum {
    BXI_MEMO_KEY_WORDS = 160
};

/* All that a body can see of a call. */
typedef struct bxi_memo_key {
    size_t count; /* zero if the call cannot be remembered */
    int64_t words[BXI_MEMO_KEY_WORDS];
} bxi_memo_key;

void bxi_memo_key_init(bxi_memo_key *key, const bxi_call *call);

/* Runs the loop that was kept under the key, on this call's inputs. False if there is none. */
bool bxi_memo_run(const bxi_memo_key *key, const bxi_call *call);

/* Takes a builder before it runs. Keeps nothing if it reads other memory than the inputs'. Never fails. */
void bxi_memo_keep(const bxi_memo_key *key, const bxi_call *call, const bxi_builder *builder,
                   const bxi_builder_result *results);

/* Frees what this thread keeps, as its exit does. */
void bxi_memo_clear(void);

#endif

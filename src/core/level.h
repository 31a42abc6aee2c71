/* A context's stack of transform levels that dispatch walks. */
#ifndef BORAX_CORE_LEVEL_H
#define BORAX_CORE_LEVEL_H

#include "core/op.h"
#include "core/variable.h"

typedef struct bxi_level bxi_level;

typedef struct bxi_level_kind {
    const char *state;   /* completes "a value that is ...", for errors about this level's symbolic values */
    const char *way_out; /* what to do instead of reading one on the host */

    /* Sets call->out. Ops that it calls meanwhile go to the levels below. */
    void (*apply)(bxi_level *level, const bxi_call *call);

    /* Optional. The topmost level that has them stands in for variables. `read` gives a new reference. */
    bxi_value *(*read)(bxi_level *level, bxi_variable *variable);
    bx_status (*write)(bxi_level *level, bxi_variable *variable, bxi_value *value);

    /* Optional. Hears of each flag that is read above it. */
    void (*observe)(bxi_level *level, bxi_flag *flag, int value);
} bxi_level_kind;

/* The first member of each transform's own struct. */
struct bxi_level {
    const bxi_level_kind *kind;
    bxi_level *below;
    uint64_t serial;
};

/* The levels, the sink and the precision of the context in force. */
#define bxi_context (bxi_current_context()->dispatch)

void bxi_level_push(bxi_level *level, const bxi_level_kind *kind);

/* Removes a level from wherever it is in the stack. False if it is not there. */
bool bxi_level_remove(bxi_level *level);

/* Turns off every transform and mixed precision. Assign the result to bxi_context to turn them on again. */
bxi_dispatch_context bxi_suspend_transforms(void);

/* Passes a call to the top of the stack: within a level's `apply`, that is the level below. */
void bxi_call_top(const bxi_call *call);

/* Runs an op's composed definition with `level` on top again, so that it sees each part. */
void bxi_compose_at(bxi_level *level, const bxi_call *call);

/* Composes the op at this level if it can be composed; otherwise raises an error that names the missing rule.
 */
void bxi_compose_for_rule(bxi_level *level, const bxi_call *call, const char *rule);

/* Refuses a change that a recording would not repeat. `call` names the public function. */
bx_status bxi_check_not_recording(const char *call);

/* Raises "a value that is <state> cannot <action>: <way out>" for a symbolic value. `way_out` may be NULL. */
bx_status bxi_check_concrete(const bxi_value *value, const char *action, const char *way_out);

#endif

/* The inside of scopes: what they own, and the scopes that the library opens for itself. */
#ifndef BORAX_BASE_SCOPE_H
#define BORAX_BASE_SCOPE_H

#include "base/context.h"

#define bxi_innermost (bxi_current_context()->innermost)

static inline void bxi_link_owned(bxi_owned *owned, bxi_frame *owner) {
    owned->owner = owner;
    owned->previous = owned->next = NULL;
    if (!owner) return;
    owned->next = &owner->owned;
    owned->previous = owner->owned.previous;
    owned->previous->next = owned;
    owner->owned.previous = owned;
}

/* Gives a new thing to the innermost scope, if there is one. */
static inline void bxi_own(bxi_owned *owned, void (*destroy)(bxi_owned *owned)) {
    owned->destroy = destroy;
    bxi_link_owned(owned, bxi_innermost);
}

static inline void bxi_disown(bxi_owned *owned) {
    if (!owned->owner) return;
    owned->previous->next = owned->next;
    owned->next->previous = owned->previous;
    bxi_link_owned(owned, NULL);
}

/* Whether the innermost scope is its owner. */
static inline bool bxi_is_local(const bxi_owned *owned) {
    return bxi_innermost && owned->owner == bxi_innermost;
}

/* Moves a thing from the innermost scope to its parent. False, with no change, if that scope is not its
 * owner. */
static inline bool bxi_hoist(bxi_owned *owned) {
    if (!bxi_is_local(owned)) return false;
    bxi_disown(owned);
    bxi_link_owned(owned, bxi_innermost->parent);
    return true;
}

/* Opens a scope whose errors are tagged `op`, unless an enclosing op has tagged them already. */
bx_scope bxi_scope_begin_op(const char *op);

/* Opens a scope for a user's callback, whose errors name the ops that it calls. */
bx_scope bxi_scope_begin_callback(void);

/* Ends a scope and raises its error, if any, in the parent. */
bx_status bxi_scope_finish(bx_scope scope);

/* Makes `scope` the innermost by ending those left open inside it. False, with an error, if it is not open.
 */
bool bxi_scope_unwind_to(bx_scope scope);

/* Whether the innermost scope has seen an error. */
static inline bool bxi_failed(void) {
    return bxi_innermost && bxi_innermost->error;
}

/* A scope for something that may fail without consequence: its errors reach neither hook nor caller. */
bx_scope bxi_attempt_begin(void);

/* Gives the attempt's status, and its message if `message` is not NULL. bx_last_error is as it was before. */
bx_status bxi_attempt_end(bx_scope scope, char *message, size_t capacity);

/* For context.c. */
void bxi_close_all_scopes(void);

/* For error.c. */
const char *bxi_scope_op(void);
bool bxi_scope_is_attempt(void);
bxi_error *bxi_scope_error(void);
void bxi_scope_note_error(bxi_error *error); /* NULL clears it */

#endif

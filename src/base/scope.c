#include "base/scope.h"

#include "base/memory.h"
#include "base/threads.h"

#include <stdio.h>

typedef struct frame {
    bxi_owned owned; /* the head of a circular list, oldest first */
    struct frame *parent;
    bx_scope token;
    int depth;
    bxi_error *error;
    const char *op;
    bool is_attempt;
    bxi_error *error_before_attempt;
} frame;

/* Scopes this shallow need no allocation, so opening one cannot fail. */
enum {
    RESERVED_FRAMES = 48
};

static _Thread_local struct {
    frame *innermost;
    bx_scope last_token;
    bxi_thread_exit exit;
    frame reserved[RESERVED_FRAMES];
} scopes;

static void link_owned(bxi_owned *owned, frame *owner) {
    owned->owner = owner;
    owned->previous = owned->next = NULL;
    if (!owner) return;
    owned->next = &owner->owned;
    owned->previous = owner->owned.previous;
    owned->previous->next = owned;
    owner->owned.previous = owned;
}

void bxi_own(bxi_owned *owned, void (*destroy)(bxi_owned *owned)) {
    owned->destroy = destroy;
    link_owned(owned, scopes.innermost);
}

void bxi_disown(bxi_owned *owned) {
    if (!owned->owner) return;
    owned->previous->next = owned->next;
    owned->next->previous = owned->previous;
    link_owned(owned, NULL);
}

bool bxi_is_local(const bxi_owned *owned) {
    return scopes.innermost && owned->owner == scopes.innermost;
}

bool bxi_hoist(bxi_owned *owned) {
    if (!bxi_is_local(owned)) return false;
    bxi_disown(owned);
    link_owned(owned, scopes.innermost->parent);
    return true;
}

/* Returns the scope's error, with its reference. */
static bxi_error *close_innermost(void) {
    frame *closing = scopes.innermost;
    while (closing->owned.previous != &closing->owned) {
        bxi_owned *newest = closing->owned.previous;
        bxi_disown(newest);
        newest->destroy(newest);
    }
    bxi_error *error = closing->error;
    if (closing->is_attempt) bxi_release(closing->error_before_attempt);
    scopes.innermost = closing->parent;
    if (closing->depth >= RESERVED_FRAMES) free(closing);
    return error;
}

static void close_all(void) {
    while (scopes.innermost) bxi_release(close_innermost());
}

bx_scope bx_scope_begin(void) {
    frame *parent = scopes.innermost;
    int depth = parent ? parent->depth + 1 : 0;
    frame *opened = depth < RESERVED_FRAMES ? &scopes.reserved[depth] : bxi_malloc(sizeof *opened);
    if (!opened) return 0;
    /* Member by member: zeroing the whole frame first is a measurable part of a small op. */
    opened->owned.previous = opened->owned.next = &opened->owned;
    opened->parent = parent;
    opened->token = ++scopes.last_token;
    opened->depth = depth;
    opened->error = opened->error_before_attempt = NULL;
    opened->op = parent ? parent->op : NULL;
    opened->is_attempt = parent && parent->is_attempt;
    if (!scopes.exit.registered) bxi_at_thread_exit(&scopes.exit, close_all);
    scopes.innermost = opened;
    return opened->token;
}

bx_scope bxi_scope_begin_op(const char *op) {
    bx_scope scope = bx_scope_begin();
    if (scope && !scopes.innermost->op) scopes.innermost->op = op;
    return scope;
}

bx_scope bxi_scope_begin_callback(void) {
    bx_scope scope = bx_scope_begin();
    if (scope) scopes.innermost->op = NULL;
    return scope;
}

bool bxi_scope_unwind_to(bx_scope scope) {
    if (!scope) {
        bxi_reraise(bxi_out_of_memory_error());
        return false;
    }
    const frame *target = scopes.innermost;
    while (target && target->token != scope) target = target->parent;
    if (!target) {
        bxi_raise(BX_ERROR_ARGUMENT, "the scope has already ended, or belongs to another thread");
        return false;
    }
    while (scopes.innermost != target) {
        bxi_error *error = close_innermost();
        if (error) bxi_scope_note_error(error);
        bxi_release(error);
    }
    return true;
}

bx_status bx_scope_end(bx_scope scope) {
    if (!bxi_scope_unwind_to(scope)) return bx_last_status();
    bxi_error *error = close_innermost();
    if (!error) return BX_OK;
    bx_status status = error->status;
    bxi_set_latest_error(error);
    bxi_release(error);
    return status;
}

bx_status bxi_scope_finish(bx_scope scope) {
    bx_status status = bx_scope_end(scope);
    if (status != BX_OK) bxi_reraise(bxi_latest_error());
    return status;
}

bx_scope bxi_attempt_begin(void) {
    bx_scope scope = bxi_scope_begin_callback();
    if (!scope) return 0;
    scopes.innermost->is_attempt = true;
    scopes.innermost->error_before_attempt = bxi_retain(bxi_latest_error());
    return scope;
}

bx_status bxi_attempt_end(bx_scope scope, char *message, size_t capacity) {
    bool is_open = bxi_scope_unwind_to(scope);
    bxi_error *before = is_open ? bxi_retain(scopes.innermost->error_before_attempt) : NULL;
    bx_status status = is_open ? bx_scope_end(scope) : bx_last_status();
    if (message) (void)snprintf(message, capacity, "%s", status == BX_OK ? "" : bx_last_error());
    if (is_open) bxi_set_latest_error(before);
    bxi_release(before);
    return status;
}

bxi_error *bxi_scope_error(void) {
    return scopes.innermost ? scopes.innermost->error : NULL;
}

bool bxi_failed(void) {
    return bxi_scope_error() != NULL;
}

bx_status bx_scope_status(void) {
    const bxi_error *error = bxi_scope_error();
    return error ? error->status : BX_OK;
}

const char *bxi_scope_op(void) {
    return scopes.innermost ? scopes.innermost->op : NULL;
}

bool bxi_scope_is_attempt(void) {
    return scopes.innermost && scopes.innermost->is_attempt;
}

void bxi_scope_note_error(bxi_error *error) {
    frame *innermost = scopes.innermost;
    if (!innermost || (error && innermost->error)) return;
    bxi_release(innermost->error);
    innermost->error = bxi_retain(error);
}

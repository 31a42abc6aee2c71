#include "base/scope.h"

#include "base/memory.h"

#include <stdio.h>

/* Returns the scope's error, with its reference. */
static bxi_error *close_innermost(void) {
    bxi_frame *closing = bxi_innermost;
    while (closing->owned.previous != &closing->owned) {
        bxi_owned *newest = closing->owned.previous;
        bxi_disown(newest);
        newest->destroy(newest);
    }
    bxi_error *error = closing->error;
    if (closing->is_attempt) bxi_release(closing->error_before_attempt);
    bxi_innermost = closing->parent;
    if (closing->depth >= BXI_RESERVED_FRAMES) free(closing);
    return error;
}

void bxi_close_all_scopes(void) {
    while (bxi_innermost) bxi_release(close_innermost());
}

bx_scope bx_scope_begin(void) {
    bx_context *context = bxi_current_context();
    bxi_frame *parent = context->innermost;
    int depth = parent ? parent->depth + 1 : 0;
    bxi_frame *opened = depth < BXI_RESERVED_FRAMES ? &context->reserved[depth] : bxi_malloc(sizeof *opened);
    if (!opened) return 0;
    /* Member by member: zeroing the whole frame first is a measurable part of a small op. */
    opened->owned.previous = opened->owned.next = &opened->owned;
    opened->parent = parent;
    opened->token = ++context->last_token;
    opened->depth = depth;
    opened->error = opened->error_before_attempt = NULL;
    opened->op = parent ? parent->op : NULL;
    opened->is_attempt = parent && parent->is_attempt;
    context->innermost = opened;
    return opened->token;
}

bx_scope bxi_scope_begin_op(const char *op) {
    bx_scope scope = bx_scope_begin();
    if (scope && !bxi_innermost->op) bxi_innermost->op = op;
    return scope;
}

bx_scope bxi_scope_begin_callback(void) {
    bx_scope scope = bx_scope_begin();
    if (scope) bxi_innermost->op = NULL;
    return scope;
}

bool bxi_scope_unwind_to(bx_scope scope) {
    if (!scope) {
        bxi_reraise(bxi_out_of_memory_error());
        return false;
    }
    const bxi_frame *target = bxi_innermost;
    while (target && target->token != scope) target = target->parent;
    if (!target) {
        bxi_raise(BX_ERROR_ARGUMENT, "the scope has already ended, or belongs to another thread or context");
        return false;
    }
    while (bxi_innermost != target) {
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
    bxi_innermost->is_attempt = true;
    bxi_innermost->error_before_attempt = bxi_retain(bxi_latest_error());
    return scope;
}

bx_status bxi_attempt_end(bx_scope scope, char *message, size_t capacity) {
    bool is_open = bxi_scope_unwind_to(scope);
    bxi_error *before = is_open ? bxi_retain(bxi_innermost->error_before_attempt) : NULL;
    bx_status status = is_open ? bx_scope_end(scope) : bx_last_status();
    if (message) (void)snprintf(message, capacity, "%s", status == BX_OK ? "" : bx_last_error());
    if (is_open) bxi_set_latest_error(before);
    bxi_release(before);
    return status;
}

bxi_error *bxi_scope_error(void) {
    return bxi_innermost ? bxi_innermost->error : NULL;
}

bx_status bx_scope_status(void) {
    const bxi_error *error = bxi_scope_error();
    return error ? error->status : BX_OK;
}

const char *bxi_scope_op(void) {
    return bxi_innermost ? bxi_innermost->op : NULL;
}

bool bxi_scope_is_attempt(void) {
    return bxi_innermost && bxi_innermost->is_attempt;
}

void bxi_scope_note_error(bxi_error *error) {
    bxi_frame *innermost = bxi_innermost;
    if (!innermost || (error && innermost->error)) return;
    bxi_release(innermost->error);
    innermost->error = bxi_retain(error);
}

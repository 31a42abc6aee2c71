#include "base/context.h"

#include "base/memory.h"
#include "base/options.h"
#include "base/scope.h"
#include "base/threads.h"

#include <string.h>
#include <unistd.h>

enum {
    /* Each context counts its scopes from a start of its own, so that one cannot end another's by mistake. */
    TOKEN_BITS = 40,
    STATIC_CONTEXTS = 8,
    RETRY_MICROSECONDS = 1000,
};

BXI_FAST_THREAD_LOCAL bx_context *bxi_thread_context;

static void initialize(bx_context *context) {
    static atomic_uint_fast64_t last_serial;
    memset(context, 0, offsetof(bx_context, reserved));
    context->serial = ++last_serial;
    context->last_token = context->serial << TOKEN_BITS;
    context->last_vmap_that_draws = UINT64_MAX;
}

static void push(bx_context *context) {
    context->outer = bxi_thread_context;
    bxi_thread_context = context;
}

static void pop(bx_context *context) {
    bxi_thread_context = context->outer;
    atomic_store_explicit(&context->is_in_use, false, memory_order_release);
}

/* Lets go of all that the context in force holds. */
static void empty(bx_context *context) {
    bxi_close_all_scopes();
    if (context->stop_tapes) context->stop_tapes();
    if (context->give_back_streams) context->give_back_streams();
    bxi_set_latest_error(NULL);
}

void bxi_run_in_own_context(void (*run)(void *argument), void *argument) {
    bx_context own;
    (void)bxi_current_context();
    initialize(&own);
    push(&own);
    run(argument);
    while (bxi_thread_context != &own) pop(bxi_thread_context);
    empty(&own);
    pop(&own);
}

/* ---- Each thread's default ---- */

/* The first serves the first thread. The others serve threads that start when there is no memory. */
static bx_context static_contexts[STATIC_CONTEXTS];
static atomic_bool is_taken[STATIC_CONTEXTS];

static bx_context *take_static_context(size_t candidates) {
    for (size_t i = 0; i < candidates; i++)
        if (!atomic_exchange(&is_taken[i], true)) return &static_contexts[i];
    return NULL;
}

static void end_default_context(void) {
    while (bxi_thread_context->outer) pop(bxi_thread_context);
    bx_context *context = bxi_thread_context;
    empty(context);
    bxi_thread_context = NULL;
    for (size_t i = 0; i < STATIC_CONTEXTS; i++) {
        if (context != &static_contexts[i]) continue;
        is_taken[i] = false;
        return;
    }
    free(context);
}

/* Without a context, a thread cannot even be told that there is no memory. So as a last resort it waits. */
bx_context *bxi_start_default_context(void) {
    static _Thread_local bxi_thread_exit at_exit;
    bx_context *context = take_static_context(1);
    while (!context && !(context = bxi_try_malloc(sizeof *context)) &&
           !(context = take_static_context(STATIC_CONTEXTS)))
        usleep(RETRY_MICROSECONDS);
    initialize(context);
    push(context);
    bxi_at_thread_exit(&at_exit, end_default_context);
    return context;
}

/* ---- Contexts that the program makes ---- */

bx_context *bx_context_new(const bx_context_opts *opts) {
    bx_context *context = bxi_check_no_options(opts) ? NULL : bxi_malloc(sizeof *context);
    if (context) initialize(context);
    return context;
}

static bx_status enter(const char *call, bx_context *context) {
    (void)bxi_current_context(); /* so that there is one to return to */
    if (atomic_exchange_explicit(&context->is_in_use, true, memory_order_acquire))
        return bxi_fail(
            BX_ERROR_ARGUMENT,
            "%s: the context is in use, on this thread or another: call bx_context_leave there first", call);
    push(context);
    return BX_OK;
}

bx_status bx_context_enter(bx_context *context) {
    if (!context) return bxi_fail(BX_ERROR_ARGUMENT, "context_enter: the context is NULL");
    return enter("context_enter", context);
}

bx_status bx_context_leave(bx_context *context) {
    if (!context || context != bxi_thread_context)
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "context_leave: this is not the context that the thread entered last");
    pop(context);
    return BX_OK;
}

bx_status bx_context_free(bx_context *context) {
    if (!context) return BX_OK;
    BXI_TRY(enter("context_free", context));
    empty(context);
    pop(context);
    free(context);
    return BX_OK;
}

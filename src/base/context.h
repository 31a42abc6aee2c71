/*
 * The inside of a context: all the state that belongs to a task. What is only a cache may belong to a thread
 * instead. Every op reads the context many times, too often for calls, so each layer's part of it is laid out
 * here.
 */
#ifndef BORAX_BASE_CONTEXT_H
#define BORAX_BASE_CONTEXT_H

#include "base/error.h"
#include "base/spelling.h"

#include <borax/context.h>

/*
 * For thread-locals that every op uses. This model makes each access one load rather than a call. In return,
 * a process that opens Borax with dlopen must fit all of Borax's thread-locals in the small space that glibc
 * keeps for that, so large ones belong in the context or on the heap. A test holds them to a limit.
 */
#ifdef __GLIBC__
#define BXI_FAST_THREAD_LOCAL __attribute__((tls_model("initial-exec"))) _Thread_local
#else
#define BXI_FAST_THREAD_LOCAL _Thread_local
#endif

/* The first member of anything that a scope can own. */
typedef struct bxi_owned {
    struct bxi_owned *previous, *next; /* NULL when the caller owns it */
    const void *owner;
    void (*destroy)(struct bxi_owned *owned);
} bxi_owned;

/* An open scope. */
typedef struct bxi_frame {
    bxi_owned owned; /* the head of a circular list, oldest first */
    struct bxi_frame *parent;
    bx_scope token;
    int depth;
    bxi_error *error;
    const char *op;
    bool is_attempt;
    bxi_error *error_before_attempt;
} bxi_frame;

/* Scopes this shallow need no allocation, so opening one cannot fail. */
#define BXI_RESERVED_FRAMES 48

/* What decides where an op goes; see core/level.h. */
typedef struct bxi_dispatch_context {
    struct bxi_level *top;
    struct bxi_sink *sink; /* where the bottom of the stack sends its work; NULL runs it */
    bx_precision precision;
    bool skips_lineage; /* results count as constants to later tapes; see core/lineage.h */
} bxi_dispatch_context;

struct bx_context {
    bxi_frame *innermost;
    bx_scope last_token;
    bxi_dispatch_context dispatch;
    bxi_error *latest_error;
    bxi_location *location;
    int thread_count; /* zero for the default */
    uint64_t launch_count;
    struct bxi_launch_watcher *watcher;
    struct bxi_observer *observer;
    uint64_t last_vmap_that_draws; /* see transform/vmap.h */
    struct bxi_stream **streams;   /* by GPU; NULL until one is used */

    /* Optional, and set by the layers that need them. They run as the context ends, while it is in force. */
    void (*stop_tapes)(void);
    void (*give_back_streams)(void);

    uint64_t serial; /* never repeated */
    atomic_bool is_in_use;
    bx_context *outer; /* the one that its thread had before entering it */

    bxi_misses misses;
    bxi_frame reserved[BXI_RESERVED_FRAMES];
};

extern BXI_FAST_THREAD_LOCAL bx_context *bxi_thread_context;

/* Gives this thread its default context, which ends when the thread does. */
__attribute__((cold, returns_nonnull)) bx_context *bxi_start_default_context(void);

static inline bx_context *bxi_current_context(void) {
    bx_context *context = bxi_thread_context;
    return context ? context : bxi_start_default_context();
}

/* Runs a function in a new context, which takes no memory from the heap, and then ends that. */
void bxi_run_in_own_context(void (*run)(void *argument), void *argument);

#endif

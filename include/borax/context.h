/*
 * Contexts, and a hook for garbage collectors: what a runtime with tasks of its own needs. C programs need
 * neither.
 *
 * A context holds whatever the other headers say is a thread's: its scopes, tapes, transforms in force,
 * latest error, precision, CPU thread count, GPU streams, launch count and profile. Each thread has one by
 * default. A runtime whose tasks share threads, or move between them, makes one for each task and enters it
 * around each call:
 *
 *     bx_context_enter(task->context);
 *     bx_tensor *y = bx_relu(x);
 *     bx_context_leave(task->context);
 */
#ifndef BORAX_CONTEXT_H
#define BORAX_CONTEXT_H

#include <borax/device.h>

BX_BEGIN_DECLS

typedef struct bx_context bx_context;

/** No options yet. */
typedef struct bx_context_opts {
    size_t size;
} bx_context_opts;

/** A context as a new thread has it, with every setting at its default. The caller frees it. NULL on failure.
 */
BX_API bx_context *bx_context_new(const bx_context_opts *opts);

/**
 * Makes it this thread's context until bx_context_leave. Entries nest. A context that is in use, on this
 * thread or another, is BX_ERROR_ARGUMENT, which is raised in the context that stays in force.
 */
BX_API bx_status bx_context_enter(bx_context *context);

/**
 * Returns this thread to the context that it had before. It is BX_ERROR_ARGUMENT unless `context` is the one
 * that this thread entered last. Any thread may then enter it, unless it was left inside a callback that
 * Borax has yet to return from. Its work on a GPU stays in order, without waiting.
 */
BX_API bx_status bx_context_leave(bx_context *context);

/**
 * Ends the scopes that are still open in it, stops its tapes, and frees it, on any thread. A context that is
 * in use is BX_ERROR_ARGUMENT, and stays. NULL is ignored.
 */
BX_API bx_status bx_context_free(bx_context *context);

/**
 * Asked to free tensors when `bytes` cannot be had on `device`. Returning true has the allocation tried
 * again; if it still fails, the hook is called with the next `attempt`, from 0 up to 2. So a collector can
 * start with a quick pass. Returning false gives up, with BX_ERROR_MEMORY.
 *
 * It runs in the middle of a call, on whichever thread allocates, which may be one of Borax's own. It has a
 * context to itself, and may free any object that no call in progress uses. It must not compute.
 */
typedef bool (*bx_memory_hook)(bx_device device, size_t bytes, int attempt, void *context);

/** For the whole process. NULL removes it. */
BX_API void bx_set_memory_hook(bx_memory_hook hook, void *context);

BX_END_DECLS

#endif

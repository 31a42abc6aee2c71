/*
 * Errors, scopes and options: the conventions that every other header relies on.
 *
 * Unless a function says otherwise:
 * - It borrows its arguments for the call, and copies any strings and options that it keeps.
 * - It fails with BX_ERROR_ARGUMENT for a NULL or an option out of range, and BX_ERROR_SHAPE, BX_ERROR_DTYPE
 *   or BX_ERROR_DEVICE for tensors that do not fit. Any call may fail with BX_ERROR_MEMORY.
 * - A failure marks the innermost scope and sets bx_last_error.
 * - It is safe on many threads at once, while none of them changes its arguments.
 * - What it calls a thread's, such as scopes and errors, belongs to that thread's context: see context.h.
 * - A `release` callback among its options is called exactly once, at once if the call fails.
 *
 * Later versions add functions, enumerators and members at the end of structs that start with `size`. Other
 * structs, and every enumerator's value, never change.
 */
#ifndef BORAX_BASE_H
#define BORAX_BASE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BX_VERSION_MAJOR 1
#define BX_VERSION_MINOR 0
#define BX_VERSION_PATCH 0

#define BX_API __attribute__((visibility("default")))

// clang-format off
#ifdef __cplusplus
#define BX_BEGIN_DECLS extern "C" {
#define BX_END_DECLS }
#else
#define BX_BEGIN_DECLS
#define BX_END_DECLS
#endif
// clang-format on

BX_BEGIN_DECLS

/** The loaded library's version, as "major.minor.patch". */
BX_API const char *bx_version(void);

/* ---- Errors ---- */

typedef enum bx_status {
    BX_OK = 0,
    BX_ERROR_ARGUMENT = 1,     /**< a missing input, or an option out of range */
    BX_ERROR_SHAPE = 2,        /**< shapes or axes that do not fit the op */
    BX_ERROR_DTYPE = 3,        /**< a dtype that the op does not take */
    BX_ERROR_DEVICE = 4,       /**< inputs on two devices, or a device that cannot be used */
    BX_ERROR_INDEX = 5,        /**< an index out of range */
    BX_ERROR_MEMORY = 6,       /**< out of host or device memory */
    BX_ERROR_FILE = 7,         /**< a file that cannot be read or written */
    BX_ERROR_FORMAT = 8,       /**< a damaged file, or one that does not hold what was expected */
    BX_ERROR_NETWORK = 9,      /**< a download that failed */
    BX_ERROR_UNSUPPORTED = 10, /**< something that this build or device lacks */
    BX_ERROR_TRANSFORM = 11,   /**< something that a transform in force does not allow */
    BX_ERROR_BACKEND = 12,     /**< a failure inside a vendor library, a driver or a kernel */
    BX_ERROR_CANCELED = 13,    /**< a callback asked to stop */
    BX_ERROR_NUMERIC = 14,     /**< numbers that have no answer, such as a singular matrix */
} bx_status;

/** This thread's latest error as one line, or "". Valid until the thread's next Borax call. */
BX_API const char *bx_last_error(void);

/** The status of this thread's latest error, or BX_OK. */
BX_API bx_status bx_last_status(void);

/** Marks an error as handled: forgets it in the innermost scope and in bx_last_error. */
BX_API void bx_clear_error(void);

/** Raises an error from user code, such as a callback, as Borax's own calls do. Returns `status`. */
BX_API bx_status bx_raise(bx_status status, const char *message);

typedef void (*bx_error_hook)(bx_status status, const char *message, void *context);

/** Calls `hook` on the failing thread as each error arises, which suits a breakpoint. NULL removes it. */
BX_API void bx_set_error_hook(bx_error_hook hook, void *context);

typedef enum bx_log_level {
    BX_LOG_DEBUG = 0,
    BX_LOG_INFO = 1,
    BX_LOG_WARNING = 2,
} bx_log_level;

typedef void (*bx_log_callback)(bx_log_level level, const char *message, void *context);

/** Receives the library's notes, from any thread. Without a callback they are dropped. */
BX_API void bx_set_log_callback(bx_log_callback callback, void *context);

/**
 * Turns on slow checks for the whole process, as BORAX_DEBUG=1 does: a tensor used after its scope's end is
 * reported, and so is a compiled function that would trace differently now. Freed handles are never reused.
 */
BX_API void bx_set_debug(bool enabled);

/* ---- Scopes ---- */

/**
 * A scope owns the tensors, tapes and gradient sets that its thread makes while it is innermost, and
 * remembers the first error. With no scope open, the caller owns them.
 */
typedef uint64_t bx_scope;

/** Opens a scope on this thread, which must also end it. */
BX_API bx_scope bx_scope_begin(void);

/**
 * Frees what the scope owns, after ending any scope left open inside it. Returns its first error, which
 * bx_last_error then describes; the scope around it is not marked. It does not wait for a GPU.
 */
BX_API bx_status bx_scope_end(bx_scope scope);

/** The first error of the innermost scope so far, or BX_OK. */
BX_API bx_status bx_scope_status(void);

/* ---- Options ---- */

/**
 * Options are structs whose first member is their own size. A zero member, or NULL for the whole struct,
 * means the default. BX_OPTS lives to the end of its block. From C++ or another language, zero the struct and
 * set `size` yourself.
 *
 *     bx_conv(x, w, NULL, BX_OPTS(conv, .stride = {2, 2}))
 */
#define BX_OPTS(name, ...) (&(bx_##name##_opts){.size = sizeof(bx_##name##_opts), __VA_ARGS__})

/** An option for which zero is a real value: `.momentum = BX_SOME(0)`. */
typedef struct bx_optional {
    bool is_set;
    double value;
} bx_optional;

#define BX_SOME(number) ((bx_optional){true, (number)})

BX_END_DECLS

#endif

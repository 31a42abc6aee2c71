/* Compiling a callback: traced once, planned, and replayed, on a GPU as one CUDA graph. */
#ifndef BORAX_COMPILE_H
#define BORAX_COMPILE_H

#include <borax/transform.h>

BX_BEGIN_DECLS

typedef struct bx_compiled bx_compiled;

typedef struct bx_compile_opts {
    size_t size;
    size_t max_plans; /**< how many plans to keep. By default 16, and rare calls beyond those run eagerly */
    /**
     * Optimising passes to leave out, separated by commas, or "all"; docs/compiler.md names them. By default,
     * the value of BORAX_SKIP_PASSES.
     */
    const char *skip_passes;
} bx_compile_opts;

/**
 * Wraps `f`, which may be inference or a whole training step. Nothing runs until bx_call. `context` must
 * outlive the result, which the caller frees. NULL on failure, which bx_call then reports.
 *
 * `f` runs once per plan. A plan is made for each combination of input shapes, layouts, dtypes and devices,
 * precision, and the module modes and frozen flags that `f` read. C values and captured tensors are
 * constants; whatever changes between calls must be an input or a variable. `f` cannot read its values on the
 * host, or initialise, load or move a module. A variable or a bx_scalar among the inputs reaches `f` as it
 * is, and so is part of that combination.
 */
BX_API bx_compiled *bx_compile(bx_function f, void *context, size_t output_count,
                               const bx_compile_opts *opts);

/**
 * Runs it, and fills `outputs` with fresh tensors that later calls leave alone, or with error tensors. Many
 * threads may call at once. Under a tape or another transform it replays its trace op by op.
 */
BX_API bx_status bx_call(bx_compiled *compiled, bx_list inputs, bx_tensor **outputs);

/** Set `size` before asking for it. */
typedef struct bx_compiled_info {
    size_t size;
    uint64_t calls;
    uint64_t traces; /**< plans made; if it grows with `calls`, a shape or a bx_scalar changes at each */
    size_t plans;    /**< those still kept. The log is warned when they first run out */
} bx_compiled_info;

/** BX_ERROR_ARGUMENT for NULL, here and in bx_compiled_print. */
BX_API bx_status bx_compiled_describe(bx_compiled *compiled, bx_compiled_info *info);

/** Writes the plan last used: its ops, its launches with their loop programs, and its memory. */
BX_API bx_status bx_compiled_print(bx_compiled *compiled, FILE *stream);

/** NULL is ignored. */
BX_API void bx_compiled_free(bx_compiled *compiled);

BX_END_DECLS

#endif

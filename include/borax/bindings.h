/*
 * What a binding for another language needs, beside the contexts and the memory hook of context.h.
 *
 * Ownership follows from a declaration, by rules that scripts/bindings reads:
 * - A result that points to const or to void, and a bx_list, are borrowed from the arguments. Any other
 *   pointer is a new reference, and so is one that is written through a `**` argument.
 * - Arguments are borrowed, except for bx_modules and the argument of a function whose name ends in "_free".
 * - A function whose name ends in "_keep" or "_hoist" returns its argument.
 * - A comment after the declaration marks an exception: "@borrowed" for the result, and "@takes NAME" for an
 *   argument that the function takes over, even if it fails.
 */
#ifndef BORAX_BINDINGS_H
#define BORAX_BINDINGS_H

#include <borax/compile.h>
#include <borax/data.h>
#include <borax/gradient.h>
#include <borax/module.h>
#include <borax/optimizer.h>
#include <borax/profile.h>

BX_BEGIN_DECLS

/** Takes a tape out of its scope, as bx_keep does a tensor. Once it has stopped, any thread may free it. */
BX_API bx_tape *bx_tape_keep(bx_tape *tape);

/* ---- Printing to a string. Each gives what its namesake writes to a stream, or NULL on failure. ---- */

/** No scope owns one. */
typedef struct bx_string bx_string;

BX_API bx_string *bx_print_to_string(bx_tensor *x, const bx_print_opts *opts);
BX_API bx_string *bx_compiled_print_to_string(bx_compiled *compiled);
BX_API bx_string *bx_profile_print_to_string(const bx_profile *profile);
BX_API bx_string *bx_module_summary_to_string(bx_module *module, bx_list inputs,
                                              const bx_module_summary_opts *opts);

/** Valid while the string lives. "" for NULL. */
BX_API const char *bx_string_text(const bx_string *string);

/** NULL is ignored. */
BX_API void bx_string_free(bx_string *string);

/* ---- Releasing the contexts of stored callbacks ---- */

typedef void (*bx_release)(void *context);

/**
 * Has `release` called once the object is gone, and with it the callbacks that it stores: a compiled
 * function's own, a module's function, join and initialisers, an optimiser's rule and schedule, or a data
 * set's map. Copies of a module, and sets made from a set, put that off until they are gone too.
 *
 * It is called exactly once, on any thread, and at once if this call fails. An object may have many.
 */
BX_API bx_status bx_compiled_on_free(bx_compiled *compiled, bx_release release, void *context);
BX_API bx_status bx_module_on_free(bx_module *module, bx_release release, void *context);
BX_API bx_status bx_optimizer_on_free(bx_optimizer *optimizer, bx_release release, void *context);
BX_API bx_status bx_dataset_on_free(bx_dataset *dataset, bx_release release, void *context);

BX_END_DECLS

#endif

/* Raising errors and writing to the log. */
#ifndef BORAX_BASE_ERROR_H
#define BORAX_BASE_ERROR_H

#include "base/object.h"

#include <borax/base.h>

#define BXI_PRINTF(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Returns from the calling function unless `call` gives BX_OK. */
#define BXI_TRY(call)                                                                                        \
    do {                                                                                                     \
        bx_status tried_ = (call);                                                                           \
        if (tried_ != BX_OK) return tried_;                                                                  \
    } while (0)

typedef struct bxi_error {
    bxi_object object;
    bx_status status;
    const char *message;
} bxi_error;

/* Raises an error, prefixed with the layer's path and the op's name, and marks the innermost scope. */
void bxi_raise(bx_status status, const char *format, ...) BXI_PRINTF(2);

/* bxi_raise as an expression with the value `status`, which analysers can then see is a failure. */
#define bxi_fail(status, ...) (bxi_raise((status), __VA_ARGS__), (status))

/* Raises an existing error again, unchanged and without calling the hook. */
bx_status bxi_reraise(bxi_error *error);

/*
 * Adds the message of `remark`, which is static, to the innermost scope's error. Without memory for that,
 * `remark` takes the error's place.
 */
void bxi_amend_error(bxi_error *remark);

/* Raises an error that needs no memory. */
void bxi_raise_out_of_memory(void);
bxi_error *bxi_out_of_memory_error(void);

/* The thread's latest error. Borrowed; may be NULL. */
bxi_error *bxi_latest_error(void);
void bxi_set_latest_error(bxi_error *error);

void bxi_log(bx_log_level level, const char *format, ...) BXI_PRINTF(2);

bool bxi_debug_enabled(void);

/* One step of the path that error messages start with, such as a layer's name. Lives on the caller's stack.
 */
typedef struct bxi_location {
    struct bxi_location *parent;
    const char *name; /* NULL or "" adds nothing to the path */
    const char *kind; /* optional: told with an op's error where the path is empty or ends in a number */
    /* Optional: writes the path from the location around this one, which then stands for `name`. */
    bool (*find_path)(const struct bxi_location *location, char *path, size_t capacity);
    /* Optional: the name of the variable here that has this identity or storage, or NULL. */
    const char *(*name_variable)(const struct bxi_location *location, uint64_t id, const void *storage);
    const void *context;
} bxi_location;

void bxi_location_push(bxi_location *location);
void bxi_location_pop(const bxi_location *location);

/* NULL outside any. */
const bxi_location *bxi_location_innermost(void);

/* Writes the dotted path that an error would start with, which may be "". */
void bxi_location_path(char *path, size_t capacity);

/* Forgets every location, for a test that jumped out of one. */
void bxi_location_reset(void);

/* Writes the dotted path of the variable that an enclosing location knows by this identity or storage. */
bool bxi_location_name_variable(uint64_t id, const void *storage, char *name, size_t capacity);

/* Replaces control characters. Every error's message gets this, as it may quote a file and must stay one
 * line. */
void bxi_mask_controls(char *text);

#endif

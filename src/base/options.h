/* Reading and filling the size-prefixed structs of the public API. */
#ifndef BORAX_BASE_OPTIONS_H
#define BORAX_BASE_OPTIONS_H

#include <borax/base.h>

/*
 * Copies the caller's options, which may be NULL or from another version, over `local`. Members that the
 * caller lacks are zero. A set member that this version lacks is an error, and leaves `local` zeroed.
 */
bx_status bxi_read_options(void *local, size_t local_size, const void *given);
#define BXI_READ_OPTIONS(local, given) bxi_read_options(&(local), sizeof(local), 1 ? (given) : &(local))

/* The same check for a struct that has no options yet. */
bx_status bxi_check_no_options(const void *given);

/* Copies as much of `local` as the caller's size-prefixed struct has room for. */
bx_status bxi_write_result(void *given, const void *local, size_t local_size);

static inline double bxi_value_or(bx_optional option, double fallback) {
    return option.is_set ? option.value : fallback;
}

#endif

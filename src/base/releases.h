/* The callbacks to call when an object goes, as a counted list that copies of the object may share. */
#ifndef BORAX_BASE_RELEASES_H
#define BORAX_BASE_RELEASES_H

#include <borax/base.h>

/* NULL is the empty list. bxi_release calls them, newest first. */
typedef struct bxi_releases bxi_releases;

/* A NULL `list` stands for a NULL object. On failure it calls `release` at once. */
bx_status bxi_releases_add(bxi_releases **list, void (*release)(void *context), void *context);

#endif

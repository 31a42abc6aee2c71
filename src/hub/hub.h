/* What the zoo needs of the hub beyond bx_hub_fetch. */
#ifndef BORAX_HUB_HUB_H
#define BORAX_HUB_HUB_H

#include <borax/hub.h>

/* Whether the text has the form "name" or "owner/name". */
bool bxi_is_repository_name(const char *text);

/* For a file that need not exist: if the hub says that it does not, this gives BX_OK and an empty path. */
bx_status bxi_hub_fetch_optional(const char *repository, const char *file, char path[BX_MAX_PATH],
                                 const bx_hub_opts *opts);

#endif

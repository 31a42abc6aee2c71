/* Which of a folder's images the runs of format 1 could see. They resume on those alone. */
#ifndef BORAX_DATA_FORMAT_1_H
#define BORAX_DATA_FORMAT_1_H

#include <borax/data.h>

/* Whether a file of this name counted towards a folder's fingerprint, readable or not. */
bool bxi_format_1_lists(const char *name);

/* Leaves the other images out of `*dataset`, which may be NULL, and adds their number to `left_out`. */
bx_status bxi_format_1_narrow(bx_dataset **dataset, int64_t *left_out);

#endif

/* The files of a zip archive, through libzip, as inputs for the other parsers. */
#ifndef BORAX_FORMATS_ZIP_H
#define BORAX_FORMATS_ZIP_H

#include "formats/input.h"

typedef struct bxi_zip bxi_zip;

/* Refuses an archive that is over the limits, before anything is unpacked. Close `*opened` after a failure
 * too.
 */
bx_status bxi_zip_open(const bxi_input *input, bxi_zip **opened);

/* NULL is ignored. */
void bxi_zip_close(bxi_zip *zip);

/* The files' names, in the archive's order. NULL past the last. */
const char *bxi_zip_name(const bxi_zip *zip, size_t index);

bool bxi_zip_has(const bxi_zip *zip, const char *name);

/*
 * Makes `file` an input that unpacks the named file as it is read, which is quick only from front to back. It
 * has the archive's name, is valid until the next call, and needs no closing.
 */
bx_status bxi_zip_select(bxi_zip *zip, const char *name, bxi_input *file);

/* Reads what is left of the selected file, and compares its checksum. */
bx_status bxi_zip_verify(bxi_zip *zip);

#endif

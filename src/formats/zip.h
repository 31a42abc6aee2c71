/* Where the files of a zip archive lie, so that those stored uncompressed can be read in place. */
#ifndef BORAX_FORMATS_ZIP_H
#define BORAX_FORMATS_ZIP_H

#include "formats/input.h"

typedef struct bxi_zip_entry {
    char *name;
    size_t header_offset, size;
    uint32_t checksum;
    bool stored; /* neither compressed nor encrypted */
} bxi_zip_entry;

/* Starts zeroed, but for `input`. */
typedef struct bxi_zip {
    const bxi_input *input;
    bxi_zip_entry *entries; /* sorted by name */
    size_t count, capacity;
} bxi_zip;

/* Close it whether or not this succeeds. */
bx_status bxi_zip_open(bxi_zip *zip);
void bxi_zip_close(bxi_zip *zip);

/* NULL if there is none. */
const bxi_zip_entry *bxi_zip_find(const bxi_zip *zip, const char *name);

/* Where an entry's bytes start in the input. A compressed one is refused. */
bx_status bxi_zip_locate(const bxi_zip *zip, const bxi_zip_entry *entry, size_t *offset);

/* Compares the checksum of an entry with that of its bytes, if they are `data`, or else of the input's. */
bx_status bxi_zip_verify(const bxi_zip *zip, const bxi_zip_entry *entry, const void *data);

#endif

/* A zip archive ends with a directory of its files. Numbers too large for their fields are kept in extras. */
#include "formats/zip.h"

#include "base/memory.h"

#include <string.h>
#include <zlib.h>

enum {
    END_SIZE = 22,
    LOCATOR_SIZE = 20,
    END64_SIZE = 56,
    ENTRY_SIZE = 46,
    LOCAL_SIZE = 30,
    MAX_COMMENT = 65535,
    MAX_DIRECTORY = 16 << 20,
    ZIP64_EXTRA = 1,
    ENCRYPTED = 1
};

static size_t field(const uint8_t *record, size_t offset, size_t width) {
    return bxi_load_unsigned(record + offset, width, false);
}

static bx_status damaged_directory(const bxi_zip *zip) {
    return bxi_damaged(zip->input, "its zip directory is damaged");
}

typedef struct extent {
    size_t offset, size;
} extent;

static bx_status read_end(const bxi_zip *zip, const uint8_t *tail, size_t size, extent *directory) {
    size_t past = size;
    while (past >= END_SIZE && memcmp(tail + past - END_SIZE, "PK\5\6", 4) != 0) past--;
    if (past < END_SIZE)
        return bxi_damaged(zip->input, "the file is cut short: its zip directory is missing");
    const uint8_t *end = tail + past - END_SIZE;
    *directory = (extent){field(end, 16, 4), field(end, 12, 4)};
    if (end - tail < LOCATOR_SIZE || memcmp(end - LOCATOR_SIZE, "PK\6\7", 4) != 0) return BX_OK;
    uint8_t end64[END64_SIZE];
    BXI_TRY(bxi_input_read(zip->input, field(end - LOCATOR_SIZE, 8, 8), end64, sizeof end64));
    *directory = (extent){field(end64, 48, 8), field(end64, 40, 8)};
    return memcmp(end64, "PK\6\6", 4) == 0 ? BX_OK : damaged_directory(zip);
}

/* The caller frees `*data`, after a failure too. */
static bx_status load(const bxi_zip *zip, extent range, uint8_t **data) {
    if (range.size > zip->input->size) return damaged_directory(zip);
    if (range.size > MAX_DIRECTORY)
        return bxi_unsupported(zip->input, "its zip directory takes %zu bytes, and the limit is 16 MiB",
                               range.size);
    *data = bxi_malloc(range.size);
    return *data ? bxi_input_read(zip->input, range.offset, *data, range.size) : BX_ERROR_MEMORY;
}

/* Each saturated field has its 64-bit value in the extra, in this order. */
static void widen(const uint8_t *extra, size_t size, bxi_zip_entry *entry, size_t packed_size) {
    size_t at = 0, *fields[] = {&entry->size, &packed_size, &entry->header_offset};
    while (at + 4 <= size && field(extra, at, 2) != ZIP64_EXTRA) at += 4 + field(extra, at + 2, 2);
    at += 4;
    for (size_t i = 0; i < BXI_COUNT(fields) && at + 8 <= size; i++) {
        if (*fields[i] != UINT32_MAX) continue;
        *fields[i] = field(extra, at, 8);
        at += 8;
    }
}

static bx_status read_entries(bxi_zip *zip, const uint8_t *directory, size_t size) {
    size_t stored_bytes = 0;
    for (size_t at = 0; at < size;) {
        const uint8_t *record = directory + at;
        if (size - at < ENTRY_SIZE || memcmp(record, "PK\1\2", 4) != 0) return damaged_directory(zip);
        size_t name_size = field(record, 28, 2), extra_size = field(record, 30, 2);
        at += ENTRY_SIZE + name_size + extra_size + field(record, 32, 2);
        if (at > size) return damaged_directory(zip);
        bxi_zip_entry entry = {.header_offset = field(record, 42, 4),
                               .size = field(record, 24, 4),
                               .checksum = (uint32_t)field(record, 16, 4),
                               .stored = field(record, 10, 2) == 0 && !(record[8] & ENCRYPTED)};
        widen(record + ENTRY_SIZE + name_size, extra_size, &entry, field(record, 20, 4));
        /* Entries that overlap could ask for any amount of memory. */
        if (entry.stored && entry.size > zip->input->size - stored_bytes) return damaged_directory(zip);
        stored_bytes += entry.stored ? entry.size : 0;
        BXI_TRY(bxi_reserve(&zip->entries, &zip->capacity, zip->count + 1, sizeof entry));
        entry.name = bxi_calloc(name_size + 1, 1);
        if (!entry.name) return BX_ERROR_MEMORY;
        memcpy(entry.name, record + ENTRY_SIZE, name_size);
        zip->entries[zip->count++] = entry;
    }
    return BX_OK;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const bxi_zip_entry *)a)->name, ((const bxi_zip_entry *)b)->name);
}

bx_status bxi_zip_open(bxi_zip *zip) {
    size_t size = zip->input->size, most = LOCATOR_SIZE + END_SIZE + MAX_COMMENT;
    extent last = size < most ? (extent){0, size} : (extent){size - most, most}, listed = {0};
    uint8_t *tail = NULL, *directory = NULL;
    bx_status status = load(zip, last, &tail);
    if (status == BX_OK) status = read_end(zip, tail, last.size, &listed);
    if (status == BX_OK) status = load(zip, listed, &directory);
    if (status == BX_OK) status = read_entries(zip, directory, listed.size);
    if (zip->count) qsort(zip->entries, zip->count, sizeof *zip->entries, compare_names);
    free(tail);
    free(directory);
    return status;
}

void bxi_zip_close(bxi_zip *zip) {
    for (size_t i = 0; i < zip->count; i++) free(zip->entries[i].name);
    free(zip->entries);
    *zip = (bxi_zip){zip->input};
}

const bxi_zip_entry *bxi_zip_find(const bxi_zip *zip, const char *name) {
    bxi_zip_entry key = {(char *)name};
    return zip->count ? bsearch(&key, zip->entries, zip->count, sizeof key, compare_names) : NULL;
}

bx_status bxi_zip_locate(const bxi_zip *zip, const bxi_zip_entry *entry, size_t *offset) {
    if (!entry->stored)
        return bxi_unsupported(zip->input, "\"%s\" in it is compressed or encrypted: repack it with zip -0",
                               entry->name);
    uint8_t header[LOCAL_SIZE];
    BXI_TRY(bxi_input_read(zip->input, entry->header_offset, header, sizeof header));
    *offset = entry->header_offset + sizeof header + field(header, 26, 2) + field(header, 28, 2);
    bool fits = *offset <= zip->input->size && entry->size <= zip->input->size - *offset;
    return fits && memcmp(header, "PK\3\4", 4) == 0 ? BX_OK : damaged_directory(zip);
}

static bx_status checksum_in_input(const bxi_zip *zip, const bxi_zip_entry *entry, uLong *checksum) {
    uint8_t block[1 << 14];
    size_t offset = 0;
    BXI_TRY(bxi_zip_locate(zip, entry, &offset));
    for (size_t done = 0; done < entry->size; done += sizeof block) {
        size_t count = entry->size - done < sizeof block ? entry->size - done : sizeof block;
        BXI_TRY(bxi_input_read(zip->input, offset + done, block, count));
        *checksum = crc32_z(*checksum, block, count);
    }
    return BX_OK;
}

bx_status bxi_zip_verify(const bxi_zip *zip, const bxi_zip_entry *entry, const void *data) {
    /* A writer that was told to skip checksums leaves zeros. */
    if (!entry->checksum) return BX_OK;
    uLong checksum = data ? crc32_z(0, data, entry->size) : 0;
    if (!data) BXI_TRY(checksum_in_input(zip, entry, &checksum));
    return checksum == entry->checksum
               ? BX_OK
               : bxi_damaged(zip->input, "it is damaged: \"%s\" does not match its checksum", entry->name);
}

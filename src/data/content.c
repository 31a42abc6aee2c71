/*
 * An image's key is that of its pixels, so that it survives being saved again, or in another lossless format.
 * JPEG and HEIF decoders may round differently from one version to the next, so there the key is that of the
 * coded bytes, less a JPEG's metadata.
 */
#include "data/content.h"

#include "base/memory.h"
#include "base/scope.h"

#include <string.h>
#include <xxhash.h>

enum {
    JPEG_MARKER = 0xff,
    JPEG_START_OF_IMAGE = 0xd8,
    JPEG_START_OF_SCAN = 0xda,
    JPEG_FIRST_APPLICATION = 0xe0, /* from here on, segments hold metadata and comments */
    HEIF_BRAND_OFFSET = 4,
    SIGNATURE_BYTES = 8,
    MOST_FILE_BYTES = 1 << 30
};

typedef enum coding {
    EXACT,
    JPEG,
    HEIF
} coding;

uint64_t bxi_key_of_bytes(const void *data, size_t bytes, uint64_t seed) {
    uint64_t hash = XXH3_64bits_withSeed(data, bytes, seed);
    return hash ? hash : 1;
}

static coding coding_of(const bxi_input *input) {
    uint8_t start[SIGNATURE_BYTES];
    if (input->size < sizeof start || bxi_input_try_read(input, 0, start, sizeof start)) return EXACT;
    if (start[0] == JPEG_MARKER && start[1] == JPEG_START_OF_IMAGE) return JPEG;
    return memcmp(start + HEIF_BRAND_OFFSET, "ftyp", strlen("ftyp")) == 0 ? HEIF : EXACT;
}

/* Each segment before the scan is a marker, its kind, and a length that counts its own two bytes. */
uint64_t bxi_key_of_jpeg(const uint8_t *data, size_t size) {
    uint64_t key = 0;
    size_t at = 2;
    while (size - at >= 4 && data[at] == JPEG_MARKER && data[at + 1] != JPEG_START_OF_SCAN) {
        size_t length = 2 + bxi_load_unsigned(data + at + 2, 2, true);
        if (data[at + 1] == JPEG_MARKER || length > size - at) break;
        if (data[at + 1] < JPEG_FIRST_APPLICATION) key = bxi_key_of_bytes(data + at, length, key);
        at += length;
    }
    return bxi_key_of_bytes(data + at, size - at, key);
}

static bx_status key_of_stored(bxi_input *input, coding kind, uint64_t *key) {
    if (input->size > MOST_FILE_BYTES) return bxi_damaged(input, "it is too large for an image");
    BXI_TRY(bxi_input_load(input));
    *key = kind == JPEG ? bxi_key_of_jpeg(input->data, input->size)
                        : bxi_key_of_bytes(input->data, input->size, 0);
    return BX_OK;
}

static uint64_t key_of_pixels(const bxi_pixels *image) {
    return bxi_key_of_bytes(image->data, (size_t)(image->height * image->stride), (uint64_t)image->width);
}

static bx_status decode(bxi_input *input, int64_t min_side, bxi_pixels *image, bxi_image_size *size,
                        uint64_t *key) {
    coding kind = coding_of(input);
    bxi_image_facts facts;
    BXI_TRY(bxi_decode_with_facts(
        input, BX_OPTS(decode_image, .min_side = kind == EXACT ? 0 : min_side, .pixels = BX_PIXELS_DEEP),
        image, &facts));
    *size = facts.size;
    bx_status status = BX_OK;
    if (key && kind == EXACT) *key = key_of_pixels(image);
    if (key && kind != EXACT) status = key_of_stored(input, kind, key);
    if (kind == EXACT) status = bxi_reduce_pixels(image, min_side);
    if (status != BX_OK) free(image->data);
    return status;
}

bx_status bxi_decode_file(const char *path, int64_t min_side, bxi_pixels *image, bxi_image_size *size,
                          uint64_t *key) {
    bxi_input input;
    bx_status status = bxi_input_open(&input, path);
    if (status == BX_OK) status = decode(&input, min_side, image, size, key);
    bxi_input_close(&input);
    return status;
}

static bx_status find_key(bxi_input *input, uint64_t *key) {
    coding kind = coding_of(input);
    if (kind != EXACT) return key_of_stored(input, kind, key);
    bxi_pixels image;
    bxi_image_size size;
    bx_status status = decode(input, 0, &image, &size, key);
    if (status == BX_OK) free(image.data);
    return status == BX_OK || status == BX_ERROR_MEMORY ? status : key_of_stored(input, kind, key);
}

uint64_t bxi_key_of_file(const char *path) {
    uint64_t key = bxi_key_of_bytes("", 0, 0);
    bx_scope attempt = bxi_attempt_begin();
    bxi_input input;
    bx_status status = bxi_input_open(&input, path);
    if (status == BX_OK) status = find_key(&input, &key);
    bxi_input_close(&input);
    (void)bxi_attempt_end(attempt, NULL, 0);
    return status == BX_ERROR_MEMORY ? 0 : key;
}

/* ---- Sets of keys ---- */

static int compare_keys(const void *a, const void *b) {
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

bx_status bxi_key_set_add(bxi_key_set *set, const uint64_t *keys, size_t count) {
    if (!count) return BX_OK;
    size_t total = set->count + count;
    BXI_TRY(bxi_reserve(&set->keys, &set->capacity, total, sizeof *keys));
    memcpy(set->keys + set->count, keys, count * sizeof *keys);
    qsort(set->keys, total, sizeof *keys, compare_keys);
    set->count = 1;
    for (size_t i = 1; i < total; i++)
        if (set->keys[i] != set->keys[set->count - 1]) set->keys[set->count++] = set->keys[i];
    return BX_OK;
}

bool bxi_key_set_has(const bxi_key_set *set, uint64_t key) {
    return set->count && bsearch(&key, set->keys, set->count, sizeof key, compare_keys);
}

void bxi_key_set_clear(bxi_key_set *set) {
    free(set->keys);
    *set = (bxi_key_set){0};
}

void bxi_sides_clear(bxi_sides *sides) {
    bxi_key_set_clear(&sides->trained);
    bxi_key_set_clear(&sides->held_out);
}

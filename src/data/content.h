/*
 * Knowing a sample by its content, whatever its file is called. A key is a 64-bit XXH3 hash. Keys are stored
 * in split.json and in checkpoints, so what goes into one is part of those formats.
 */
#ifndef BORAX_DATA_CONTENT_H
#define BORAX_DATA_CONTENT_H

#include "image/pixels.h"

/* Never zero. */
uint64_t bxi_key_of_bytes(const void *data, size_t bytes, uint64_t seed);

/* Decodes an image file as bxi_decode_pixels does, at its full depth. `key` may be NULL. */
bx_status bxi_decode_file(const char *path, int64_t min_side, bxi_pixels *image, bxi_image_size *size,
                          uint64_t *key);

/* Of a JPEG file in memory, which has at least its first marker. */
uint64_t bxi_key_of_jpeg(const uint8_t *data, size_t size);

/* The key alone, which a damaged file has too. It raises nothing, and gives 0 if memory ran out. */
uint64_t bxi_key_of_file(const char *path);

/* Sorted, and without repeats. Starts zeroed. */
typedef struct bxi_key_set {
    uint64_t *keys;
    size_t count, capacity;
} bxi_key_set;

bx_status bxi_key_set_add(bxi_key_set *set, const uint64_t *keys, size_t count);
bool bxi_key_set_has(const bxi_key_set *set, uint64_t key);
void bxi_key_set_clear(bxi_key_set *set);

/* What a model and its ancestors were trained on, and what they held out. A key in both counts as trained. */
typedef struct bxi_sides {
    bxi_key_set trained, held_out;
    uint64_t names_and_sizes; /* the folder's fingerprint, if these come from a split of format 1 */
} bxi_sides;

void bxi_sides_clear(bxi_sides *sides);

#endif

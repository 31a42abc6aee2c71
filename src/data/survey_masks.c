/* Telling images beside their masks from two classes. */
#include "base/map.h"
#include "base/memory.h"
#include "base/scope.h"
#include "data/content.h"
#include "data/survey.h"

#include <limits.h>
#include <string.h>

enum {
    MOST_FOLDERS = 6, /* more than these are classes */
    TRIED_PAIRS = 4,
    MOST_MASK_VALUES = 64,
    /* A picture has more colours than these, and than this many times its mask's. */
    LEAST_PICTURE_VALUES = 32,
    PICTURE_FACTOR = 4
};

/* ---- Pairs of names ---- */

/* Of a path within its folder, without its extension, and if asked without an ending such as "_mask". */
static uint64_t key_of_stem(const bxi_branch *folder, size_t index, bool drops_ending) {
    char stem[PATH_MAX];
    (void)snprintf(stem, sizeof stem, "%s", folder->images[index] + folder->prefix);
    char *name = strrchr(stem, '/') ? strrchr(stem, '/') + 1 : stem, *end = strrchr(name, '.');
    if (end) *end = '\0';
    if (drops_ending && ((end = strrchr(name, '_')) || (end = strrchr(name, '-')))) *end = '\0';
    return bxi_name_key(stem, 0);
}

static bool find_partner(const bxi_map *stems, const bxi_branch *masks, size_t index, size_t *partner) {
    return bxi_map_get(stems, key_of_stem(masks, index, false), partner) ||
           bxi_map_get(stems, key_of_stem(masks, index, true), partner);
}

/* ---- Pairs of images ---- */

typedef struct look {
    int64_t height, width;
    size_t colours; /* counted only as far as it matters; 0 if it cannot be read */
} look;

static bx_status look_at(const char *path, look *result) {
    bx_scope attempt = bxi_attempt_begin();
    bxi_pixels image = {0};
    bxi_map seen = {0};
    if (bxi_decode_file(path, 0, &image, &(bxi_image_size){0}, NULL) == BX_OK) {
        size_t bytes = (size_t)bxi_pixel_bytes(&image);
        for (int64_t i = 0; i < image.height * image.width && seen.count <= PICTURE_FACTOR * MOST_MASK_VALUES;
             i++) {
            uint64_t colour = 0;
            memcpy(&colour, image.data + (size_t)i * bytes, bytes);
            if (bxi_map_put(&seen, colour + 1, 0)) break;
        }
        free(image.data);
    }
    *result = (look){.height = image.height, .width = image.width, .colours = seen.count};
    bxi_map_clear(&seen);
    if (bxi_attempt_end(attempt, NULL, 0) != BX_ERROR_MEMORY) return BX_OK;
    return bxi_fail(BX_ERROR_MEMORY, "out of memory decoding %s", path);
}

/* Numbered files pair up by name in any two classes, so a mask must also look like one. */
static bx_status are_masks(const bxi_branch *pictures, const bxi_branch *masks, const bxi_map *stems,
                           bool *verdict) {
    size_t paired = 0, partner = 0;
    for (size_t i = 0; i < masks->image_count; i++) paired += find_partner(stems, masks, i, &partner);
    if (2 * paired <= masks->image_count) return BX_OK;
    bool marks_something = false;
    for (size_t i = 0, tried = 0; i < masks->image_count && tried < TRIED_PAIRS; i++) {
        if (!find_partner(stems, masks, i, &partner)) continue;
        look picture, mask;
        BXI_TRY(look_at(masks->images[i], &mask));
        if (!mask.colours || mask.colours > MOST_MASK_VALUES) return BX_OK;
        BXI_TRY(look_at(pictures->images[partner], &picture));
        if (picture.height != mask.height || picture.width != mask.width ||
            picture.colours <= LEAST_PICTURE_VALUES || picture.colours <= PICTURE_FACTOR * mask.colours)
            return BX_OK;
        marks_something |= mask.colours > 1;
        tried++;
    }
    *verdict = marks_something;
    return BX_OK;
}

static bx_status find_masks_of(const bxi_branch *pictures, const bxi_branch *folders, size_t count,
                               const char *way_out) {
    bxi_map stems = {0};
    for (size_t i = 0; i < pictures->image_count && !bxi_failed(); i++)
        bxi_map_put(&stems, key_of_stem(pictures, i, false), i);
    for (const bxi_branch *masks = folders; masks < folders + count && !bxi_failed(); masks++) {
        bool verdict = !strcasecmp(pictures->name, "images") && !strcasecmp(masks->name, "masks");
        if (!verdict && masks != pictures) are_masks(pictures, masks, &stems, &verdict);
        if (verdict)
            bxi_raise(BX_ERROR_UNSUPPORTED,
                      "%s holds the masks of the images in %s. For segmentation, call the folders images and "
                      "masks, and put them side by side. If they really are two classes, give `%s`",
                      masks->path, pictures->path, way_out);
    }
    bxi_map_clear(&stems);
    return bx_scope_status();
}

bx_status bxi_refuse_masks(const bxi_branch *folders, size_t count, const char *way_out) {
    for (size_t i = 0; count > 1 && count <= MOST_FOLDERS && i < count; i++)
        BXI_TRY(find_masks_of(&folders[i], folders, count, way_out));
    return BX_OK;
}

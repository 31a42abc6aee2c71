/*
 * A mask's value is its class index, and one value means unlabelled. But in a set of black-and-white masks
 * white is the second class, and any greys are edges that were smoothed or compressed. Masks of a few greys
 * that lie far apart have a class for each, named by its value.
 */
#include "data/mask_values.h"

#include "base/memory.h"
#include "base/options.h"
#include "base/text.h"
#include "core/tensor.h"

#include <inttypes.h>
#include <math.h>

/* Smoothed masks have at least this share of their pixels near black or white. */
#define LEAST_SHARP_SHARE 0.8

#define GREY "grey "

enum {
    VALUES = UINT16_MAX + 1,
    BYTE_VALUES = UINT8_MAX + 1,
    DEFAULT_IGNORE = 255,
    MOST_CLASSES = 4096,
    LEAST_GREY_STEP = 16, /* between the values of masks that are meant to be looked at, on average */
    COLOUR_BITS = 24,
    NEAR = 16,            /* levels from black or white */
    LEAST_NEAR_WHITES = 4 /* such greys that smoothing leaves, and that no list of classes has */
};

/* A file is noted as its index plus one, so that zero is none. */
typedef atomic_int_fast64_t first_file;

struct bxi_mask_survey {
    int64_t ignore;
    bool is_ignore_given;
    atomic_int_fast64_t pixels[VALUES];
    first_file first_with[VALUES];
    first_file first_jpeg;
    atomic_bool has_one_beside_white;
    _Atomic(uint64_t) colours[BYTE_VALUES]; /* of each palette index: the file, above the colour */
};

bxi_mask_survey *bxi_mask_survey_new(const bx_dataset_images_opts *opts) {
    double ignore = bxi_value_or(opts->ignore, DEFAULT_IGNORE);
    if (!(ignore >= 0 && ignore < VALUES && ignore == floor(ignore))) {
        bxi_raise(BX_ERROR_ARGUMENT, "`ignore` is a whole number from 0 to 65535, not %g", ignore);
        return NULL;
    }
    bxi_mask_survey *self = bxi_scope_alloc(1, sizeof *self);
    if (!self) return NULL;
    self->ignore = (int64_t)ignore;
    self->is_ignore_given = opts->ignore.is_set;
    return self;
}

/* ---- One mask ---- */

static void note_file(first_file *first, int64_t index) {
    int_fast64_t known = *first;
    while ((!known || known > index + 1) && !atomic_compare_exchange_weak(first, &known, index + 1)) continue;
}

/* Programs that optimise files reorder their palettes, and then an index means another class in each. */
static bx_status check_colour(bxi_mask_survey *self, const bx_strings *masks, int64_t index, size_t value,
                              const uint8_t *rgb) {
    uint64_t colour = bxi_load_unsigned(rgb, 3, true), known = 0;
    if (atomic_compare_exchange_strong(&self->colours[value], &known,
                                       (uint64_t)(index + 1) << COLOUR_BITS | colour) ||
        known % (1 << COLOUR_BITS) == colour)
        return BX_OK;
    return bxi_fail(BX_ERROR_FORMAT,
                    "index %zu is the colour #%06" PRIx64 " in %s but #%06" PRIx64
                    " in %s: save all the masks with one palette",
                    value, colour, masks->items[index], known % (1 << COLOUR_BITS),
                    masks->items[(known >> COLOUR_BITS) - 1]);
}

static bool is_jpeg(const char *name) {
    const char *extension = strrchr(name, '.');
    return extension && (!strcasecmp(extension, ".jpg") || !strcasecmp(extension, ".jpeg"));
}

bx_status bxi_mask_survey_add(bxi_mask_survey *self, bxi_image_files *files, int64_t index) {
    bxi_targets *targets = &files->source.targets;
    bxi_pixels mask;
    bxi_image_facts facts;
    BXI_TRY(bxi_image_files_decode_mask(files, index, &mask, &facts));
    size_t values = mask.is_deep ? VALUES : BYTE_VALUES;
    uint32_t *counts = bxi_scope_alloc(values, sizeof *counts);
    if (!counts) return BX_ERROR_MEMORY;
    for (int64_t i = 0; i < mask.height * mask.width; i++) counts[bxi_pixel_value(&mask, 0, i)]++;
    targets->keys[index] =
        bxi_key_of_bytes(mask.data, (size_t)(mask.height * mask.stride), (uint64_t)self->ignore);
    for (size_t value = 0; value < values; value++) {
        if (!counts[value]) continue;
        self->pixels[value] += counts[value];
        note_file(&self->first_with[value], index);
        if (facts.has_palette)
            BXI_TRY(check_colour(self, &targets->masks, index, value, facts.palette.colours[value]));
    }
    if (counts[1] && counts[UINT8_MAX]) self->has_one_beside_white = true;
    if (is_jpeg(targets->masks.items[index])) note_file(&self->first_jpeg, index);
    return BX_OK;
}

/* ---- All of them ---- */

static const char *mask_with(const bxi_mask_survey *self, const bxi_source *source, int64_t value) {
    return source->targets.masks.items[self->first_with[value] - 1];
}

/* The values from `low` to `high` that occur. */
typedef struct tally {
    int64_t values, pixels, highest;
} tally;

static tally count(const bxi_mask_survey *self, int64_t low, int64_t high, int64_t except) {
    tally found = {0};
    for (int64_t value = low; value <= high; value++) {
        if (!self->pixels[value] || value == except) continue;
        found.values++;
        found.pixels += self->pixels[value];
        found.highest = value;
    }
    return found;
}

/* White's value, or zero if the masks are not black and white. */
static int64_t find_white(const bxi_mask_survey *self) {
    int64_t white = self->pixels[UINT16_MAX] ? UINT16_MAX : UINT8_MAX;
    tally all = count(self, 0, UINT16_MAX, -1), greys = count(self, 1, white - 1, self->ignore);
    if (all.highest != white) return 0;
    if (!greys.values) return white;
    tally light = count(self, white - NEAR, white, -1), dark = count(self, 0, NEAR, -1);
    bool is_smoothed = light.values > LEAST_NEAR_WHITES &&
                       (double)(light.pixels + dark.pixels) >= LEAST_SHARP_SHARE * (double)all.pixels;
    return is_smoothed ? white : 0;
}

/* Pillow's usual palette has white at index 225. */
static int64_t find_white_in_palette(const bxi_mask_survey *self, tally used) {
    const uint64_t white = (1 << COLOUR_BITS) - 1;
    bool fits = used.values == 2 && used.highest > 1 && used.highest < BYTE_VALUES && self->colours[0] &&
                (self->colours[0] & white) == 0 && (self->colours[used.highest] & white) == white;
    return fits ? used.highest : 0;
}

static bx_status check_indices(const bxi_mask_survey *self, const bxi_source *source, tally used) {
    if (self->first_jpeg && used.highest)
        return bxi_fail(BX_ERROR_FORMAT,
                        "the mask %s of %s is a JPEG, which blurs class indices: make the masks again as PNG",
                        source->targets.masks.items[self->first_jpeg - 1], source->root);
    if (used.highest == 1 && self->pixels[UINT8_MAX] && !self->has_one_beside_white && !self->is_ignore_given)
        return bxi_fail(BX_ERROR_FORMAT,
                        "in %s, %s marks pixels with 1 and %s with 255. If both mean the object, save them "
                        "alike. If 255 means unlabelled, give that as `ignore`",
                        source->root, mask_with(self, source, 1), mask_with(self, source, UINT8_MAX));
    return BX_OK;
}

static bx_status refuse_value(const bxi_mask_survey *self, const bxi_source *source, int64_t value,
                              size_t classes) {
    return bxi_fail(
        BX_ERROR_FORMAT,
        "the mask %s of %s has the value %" PRId64
        ", which is none of the classes from 0 to %zu. If it means unlabelled, give it as `ignore`",
        mask_with(self, source, value), source->root, value, classes - 1);
}

static bx_status name_greys(const bxi_mask_survey *self, bxi_source *source, tally used) {
    if (self->pixels[self->ignore] && !self->is_ignore_given)
        return bxi_fail(BX_ERROR_FORMAT,
                        "the masks of %s have greys such as %" PRId64
                        ", and also 255, which may be a class or unlabelled. Give `ignore` as 255 if it is "
                        "unlabelled, and otherwise as a value that no mask has",
                        source->root, used.highest);
    for (int64_t value = 0; value <= used.highest; value++)
        if (self->pixels[value] && value != self->ignore)
            BXI_TRY(bxi_strings_adopt(&source->classes, bxi_format(GREY "%" PRId64, value)));
    return BX_OK;
}

static bx_status name_classes(const bxi_mask_survey *self, bxi_source *source, int64_t white, tally used) {
    if (white) {
        BXI_TRY(bxi_strings_adopt(&source->classes, bxi_strdup("background")));
        return bxi_strings_adopt(&source->classes, bxi_strdup("foreground"));
    }
    if (used.values < 2)
        return bxi_fail(BX_ERROR_FORMAT,
                        "the masks of %s mark nothing: every labelled pixel has the value %" PRId64,
                        source->root, used.highest);
    bool has_low_indices = count(self, 1, LEAST_GREY_STEP - 1, self->ignore).values > 0;
    if (!has_low_indices && used.highest >= LEAST_GREY_STEP * (used.values - 1))
        return name_greys(self, source, used);
    if (used.highest >= MOST_CLASSES) return refuse_value(self, source, used.highest, MOST_CLASSES);
    if (2 * used.values <= used.highest)
        bxi_log(BX_LOG_WARNING,
                "the masks use only %" PRId64 " of the values from 0 to %" PRId64
                ", each of which becomes a class. If %" PRId64 " means unlabelled, ignore it",
                used.values, used.highest, used.highest);
    return bxi_source_number_classes(source, used.highest + 1);
}

static bool has_greys(const bxi_source *source) {
    return source->classes.count && !strncmp(source->classes.items[0], GREY, strlen(GREY));
}

/* `*label` starts as the index that the value stands for in the data. */
static bx_status find_class(const bxi_mask_survey *self, bxi_source *source, const bx_strings *names,
                            int64_t value, int64_t *label) {
    const bx_strings *classes = &source->classes;
    if (has_greys(source) && !names->count) {
        char name[sizeof GREY "65535"];
        (void)snprintf(name, sizeof name, GREY "%d", (uint16_t)value);
        return bxi_source_find_class(source, name, mask_with(self, source, value), label);
    }
    const bx_strings *known = names->count ? names : classes;
    if ((size_t)*label >= known->count) return refuse_value(self, source, value, known->count);
    if ((size_t)*label < classes->count && !strcmp(known->items[*label], classes->items[*label]))
        return BX_OK;
    return bxi_source_find_class(source, known->items[*label], mask_with(self, source, value), label);
}

bx_status bxi_mask_survey_conclude(const bxi_mask_survey *self, bxi_source *source, const bx_strings *names) {
    tally used = count(self, 0, UINT16_MAX, self->ignore);
    int64_t white = 0;
    if (source->classes.count <= 2 && !has_greys(source) && !(white = find_white(self)))
        white = find_white_in_palette(self, used);
    if (!white) BXI_TRY(check_indices(self, source, used));
    if (!source->classes.count) BXI_TRY(name_classes(self, source, white, used));
    int32_t *classes = source->targets.mask_classes = bxi_calloc(VALUES, sizeof *classes);
    if (!classes) return BX_ERROR_MEMORY;
    for (int64_t value = 0; value < VALUES; value++) {
        int64_t label = white ? value > white / 2 : value;
        if (value == self->ignore && (!white || (value != white && self->is_ignore_given)))
            label = BX_UNLABELED;
        else if (!self->pixels[value])
            label = BXI_UNSEEN_VALUE;
        else
            BXI_TRY(find_class(self, source, names, value, &label));
        classes[value] = (int32_t)label;
    }
    return BX_OK;
}

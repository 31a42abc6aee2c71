/* Reading what transformers writes about a model's images and classes. */
#include "base/memory.h"
#include "formats/json.h"
#include "hub/config.h"

#include <math.h>
#include <string.h>

enum {
    MAX_SIDE = 1 << 14,
    /* From this size on, ConvNeXt's processor stretches the image and crops nothing. */
    CONVNEXT_UNCROPPED_SIDE = 384
};

/* What a processor does where its file is silent. Older files leave out whatever is the default. */
typedef struct processor_class {
    const char *name;         /* how its own starts */
    bool scales_shorter_side; /* when the size is one number */
    bool crops;
    bx_image_filter filter;
    double crop_pct;
} processor_class;

static const processor_class classes[] = {
    {"ConvNext", .scales_shorter_side = true, .filter = BX_FILTER_BILINEAR, .crop_pct = 0.875},
    {"PoolFormer", .scales_shorter_side = true, .crops = true, .filter = BX_FILTER_BICUBIC, .crop_pct = 0.9},
    {"Levit", .scales_shorter_side = true, .crops = true, .filter = BX_FILTER_BICUBIC, .crop_pct = 0.875},
    {"CLIP", .scales_shorter_side = true, .crops = true, .filter = BX_FILTER_BICUBIC},
    {"Bit", .scales_shorter_side = true, .crops = true, .filter = BX_FILTER_BICUBIC},
    {"Mobile", .scales_shorter_side = true, .crops = true, .filter = BX_FILTER_BILINEAR},
    {"DeiT", .crops = true, .filter = BX_FILTER_BICUBIC},
    {"Beit", .crops = true, .filter = BX_FILTER_BICUBIC},
    /* ViT's, which also serves a file that names no class. */
    {"", .filter = BX_FILTER_BILINEAR},
};

typedef struct processor {
    const bxi_input *input;
    const json_t *document;
    const processor_class *class;
    bx_status status; /* of the first key that was wrong */
} processor;

typedef struct extent {
    double height, width;
    bool is_shorter_side;
} extent;

bool bxi_is_image_processor(const json_t *document) {
    static const char *const keys[] = {"image_mean", "image_std", "image_processor_type", "do_rescale",
                                       "do_resize"};
    for (size_t i = 0; i < BXI_COUNT(keys); i++)
        if (bxi_json_field(document, keys[i])) return true;
    return false;
}

static const processor_class *find_class(const json_t *document) {
    const char *name = json_string_value(bxi_json_field(document, "image_processor_type"));
    if (!name) name = json_string_value(bxi_json_field(document, "feature_extractor_type"));
    const processor_class *class = classes;
    while (strncmp(name ? name : "", class->name, strlen(class->name)) != 0) class ++;
    return class;
}

/* The key's value, or NULL if it is absent. One that is not what it must be is noted as the failure. */
static const json_t *checked(processor *self, const char *key, bool is_valid, const char *must_be) {
    const json_t *value = bxi_json_field(self->document, key);
    if (!value || is_valid) return value;
    if (self->status == BX_OK) self->status = bxi_damaged(self->input, "\"%s\" must be %s", key, must_be);
    return NULL;
}

static bool flag(processor *self, const char *key, bool otherwise) {
    const json_t *value =
        checked(self, key, json_is_boolean(json_object_get(self->document, key)), "true or false");
    return value ? json_is_true(value) : otherwise;
}

static double positive(processor *self, const char *key, double otherwise) {
    const json_t *value =
        checked(self, key, json_number_value(json_object_get(self->document, key)) > 0, "a positive number");
    return value ? json_number_value(value) : otherwise;
}

static bool is_side(double side) {
    return side >= 1 && side <= MAX_SIDE && side == floor(side);
}

/* All zero if the key is absent. */
static extent read_extent(processor *self, const char *key, bool number_is_shorter_side) {
    const json_t *value = json_object_get(self->document, key), *height = value, *width = value;
    bool is_shorter_side = number_is_shorter_side && json_is_number(value);
    if (json_array_size(value) == 2) {
        height = json_array_get(value, 0);
        width = json_array_get(value, 1);
    } else if (bxi_json_field(value, "shortest_edge")) {
        height = width = bxi_json_field(value, "shortest_edge");
        is_shorter_side = true;
    } else if (json_is_object(value)) {
        height = bxi_json_field(value, "height");
        width = bxi_json_field(value, "width");
    }
    extent found = {json_number_value(height), json_number_value(width), is_shorter_side};
    return checked(self, key, is_side(found.height) && is_side(found.width),
                   "a side, a height and a width, or a shortest_edge")
               ? found
               : (extent){0};
}

/* The share that bx_preprocess turns back into exactly `scaled`, although it rounds down. */
static double share_of(double kept, double scaled) {
    double share = kept / scaled;
    return floor(kept / share) < scaled ? nextafter(share, 0) : share;
}

static bx_status read_geometry(processor *self, bx_preprocess_opts *opts) {
    double crop_pct = positive(self, "crop_pct", self->class->crop_pct);
    bool crops = flag(self, "do_center_crop", self->class->crops), resizes = flag(self, "do_resize", true);
    extent scaled = read_extent(self, "size", self->class->scales_shorter_side || crop_pct > 0);
    extent kept = crops ? read_extent(self, "crop_size", false) : scaled;
    BXI_TRY(self->status);
    if (crops && !resizes)
        return bxi_unsupported(self->input, "it crops without resizing, which Borax's preprocessing cannot");
    if (!kept.height) kept = scaled;
    if (crop_pct > 0 && !crops && scaled.height >= CONVNEXT_UNCROPPED_SIDE) {
        scaled.is_shorter_side = false;
    } else if (crop_pct > 0) {
        scaled.height = floor(scaled.height / crop_pct);
        scaled.width = floor(scaled.width / crop_pct);
    }
    opts->height = (int64_t)kept.height;
    opts->width = (int64_t)kept.width;
    opts->crop_mode = scaled.is_shorter_side ? BX_CROP_CENTER_FLOOR : BX_CROP_SQUASH;
    opts->crop_pct = scaled.height ? share_of(kept.height, scaled.height) : 1;
    if (scaled.height && floor(kept.width / opts->crop_pct) != scaled.width)
        return bxi_unsupported(
            self->input, "it crops its two sides by different shares, which Borax's preprocessing cannot");
    return BX_OK;
}

/* One number serves every channel. */
static void read_statistic(processor *self, const char *key, double values[3]) {
    const json_t *list = json_object_get(self->document, key);
    size_t count = json_array_size(list);
    bool is_valid = count == 1 || count == 3 || json_is_number(list);
    for (size_t c = 0; c < 3; c++) {
        const json_t *value = count ? json_array_get(list, c % count) : list;
        is_valid &= json_is_number(value);
        values[c] = json_number_value(value);
    }
    if (!checked(self, key, is_valid, "one number or three") && self->status == BX_OK)
        self->status = bxi_damaged(self->input, "it normalises images but has no \"%s\"", key);
}

/* Rescaling and normalising are both affine, so together they are one mean and one std of values from 0 to 1.
 */
static bx_status read_statistics(processor *self, bx_preprocess_opts *opts) {
    double mean[3] = {0, 0, 0}, std[3] = {1, 1, 1};
    bool rescales = flag(self, "do_rescale", true);
    double white = UINT8_MAX * (rescales ? positive(self, "rescale_factor", 1.0 / UINT8_MAX) : 1);
    double offset = rescales && flag(self, "rescale_offset", false);
    if (flag(self, "do_normalize",
             bxi_json_field(self->document, "image_std") || bxi_json_field(self->document, "image_mean"))) {
        read_statistic(self, "image_mean", mean);
        read_statistic(self, "image_std", std);
    }
    /* EfficientNet's processor divides a second time. */
    bool divides_twice = flag(self, "include_top", false);
    for (int c = 0; c < 3 && self->status == BX_OK; c++) {
        opts->mean[c] = (mean[c] + offset) / white;
        opts->std[c] = (divides_twice ? std[c] * std[c] : std[c]) / white;
        if (std[c] <= 0) return bxi_damaged(self->input, "\"image_std\" must be positive");
    }
    return self->status;
}

static bx_status read_filter(processor *self, bx_preprocess_opts *opts) {
    static const bx_image_filter by_pillows_number[] = {BX_FILTER_NEAREST, BX_FILTER_LANCZOS,
                                                        BX_FILTER_BILINEAR, BX_FILTER_BICUBIC};
    const json_t *value = json_object_get(self->document, "resample");
    size_t number = 0;
    while (number < BXI_COUNT(by_pillows_number) && json_number_value(value) != (double)number) number++;
    bool is_known = json_is_number(value) && number < BXI_COUNT(by_pillows_number);
    value = checked(self, "resample", is_known,
                    "0, 1, 2 or 3, for the nearest, Lanczos, bilinear or bicubic filter");
    opts->interpolation = value && is_known ? by_pillows_number[number] : self->class->filter;
    return self->status;
}

bx_status bxi_parse_image_processor(const bxi_input *input, const json_t *document,
                                    bx_preprocess_opts *preprocess) {
    processor self = {input, document, find_class(document)};
    *preprocess = (bx_preprocess_opts){sizeof *preprocess, .channels = 3};
    if (flag(&self, "do_flip_channel_order", false))
        return bxi_unsupported(input, "it puts blue before red, which Borax's preprocessing cannot");
    BXI_TRY(read_geometry(&self, preprocess));
    BXI_TRY(read_statistics(&self, preprocess));
    BXI_TRY(read_filter(&self, preprocess));
    bx_preprocess_opts resolved = *preprocess;
    return bxi_config_check_ranges(input, &resolved);
}

bx_status bxi_config_parse_labels(bx_config *config, const bxi_input *input, const json_t *labels) {
    size_t count = json_is_array(labels) ? json_array_size(labels) : json_object_size(labels), found = 0;
    const char **names = bxi_calloc(count, sizeof *names);
    if (!names) return BX_ERROR_MEMORY;
    for (char key[24]; found < count; found++) {
        (void)snprintf(key, sizeof key, "%zu", found);
        names[found] = json_string_value(json_is_array(labels) ? json_array_get(labels, found)
                                                               : json_object_get(labels, key));
        if (!names[found]) break;
    }
    bx_status status = count && found == count
                           ? bx_config_set_labels(config, names, count)
                           : bxi_damaged(input, "its labels have no name for class %zu", found);
    free((void *)names);
    return status;
}

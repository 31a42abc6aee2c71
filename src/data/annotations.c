/* Making a data set of annotations: checking their files, matching their classes, and mending their boxes. */
#include "data/annotations.h"

#include "base/file.h"
#include "base/memory.h"
#include "core/tensor.h"
#include "data/image_files.h"
#include "data/mask_values.h"

#include <inttypes.h>
#include <limits.h>
#include <math.h>

/* In pixels. Fractions written with a few digits pass the edge by less, which is no fault of the box. */
#define ROUNDING_ERROR 0.01F

bx_status bxi_annotations_add_image(bxi_annotations *self, const char *file, bxi_annotated_image image) {
    BXI_TRY(bxi_reserve(&self->images, &self->image_capacity, self->files.count + 1, sizeof image));
    image.first_box = self->box_count;
    image.box_count = 0;
    self->images[self->files.count] = image;
    return bxi_strings_adopt(&self->files, bxi_strdup(file));
}

bx_status bxi_annotations_add_box(bxi_annotations *self, bx_box box) {
    BXI_TRY(bxi_reserve(&self->boxes, &self->box_capacity, self->box_count + 1, sizeof box));
    self->boxes[self->box_count++] = box;
    self->images[self->files.count - 1].box_count++;
    return BX_OK;
}

void bxi_annotations_clear(bxi_annotations *self) {
    free(self->origin);
    free(self->root);
    bxi_strings_clear(&self->files);
    bxi_strings_clear(&self->classes);
    free(self->images);
    free(self->values);
    free(self->boxes);
    bxi_strings_clear(&self->masks);
    *self = (bxi_annotations){0};
}

typedef struct builder {
    bxi_source *source;
    bxi_annotations *given;
    int64_t *labels; /* for each of the annotations' classes: the source's, or BXI_NO_CLASS until it is met */
    bxi_mask_survey *masks;
} builder;

/* ---- Classes ---- */

static bx_status take_classes(builder *self, const bx_dataset_images_opts *opts) {
    const bx_strings *own = &self->given->classes;
    if (!(self->labels = bxi_scope_alloc(own->count, sizeof *self->labels))) return BX_ERROR_MEMORY;
    BXI_TRY(bxi_source_copy_classes(self->source, opts));
    bx_strings *classes = &self->source->classes;
    for (size_t i = 0; i < own->count; i++) {
        if (!opts->class_count) BXI_TRY(bxi_strings_adopt(classes, bxi_strdup(own->items[i])));
        bool is_in_place = i < classes->count && !strcmp(classes->items[i], own->items[i]);
        self->labels[i] = is_in_place ? (int64_t)i : BXI_NO_CLASS;
    }
    return BX_OK;
}

/* A class that no image has need not be known. */
static bx_status find_label(const builder *self, int64_t own, size_t image, int64_t *label) {
    if (self->labels[own] < 0) {
        char place[LINE_MAX];
        (void)snprintf(place, sizeof place, "%s: %s", self->given->origin, self->source->files.items[image]);
        BXI_TRY(
            bxi_source_find_class(self->source, self->given->classes.items[own], place, &self->labels[own]));
    }
    *label = self->labels[own];
    return BX_OK;
}

static bx_status take_labels(const builder *self) {
    bxi_source *source = self->source;
    if (!(source->labels = bxi_calloc(source->files.count, sizeof *source->labels))) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < source->files.count; i++)
        BXI_TRY(find_label(self, self->given->images[i].label, i, &source->labels[i]));
    return BX_OK;
}

static bx_status take_values(const builder *self) {
    bxi_targets *targets = &self->source->targets;
    size_t count = self->source->files.count, columns = self->source->classes.count,
           own = self->given->classes.count;
    if (targets->kind == BX_TARGETS_VALUES && own != columns)
        return bxi_fail(BX_ERROR_FORMAT, "%s has %zu targets, but %zu are needed, such as \"%s\"",
                        self->given->origin, own, columns, self->source->classes.items[0]);
    if (!(targets->values = bxi_calloc(count, columns * sizeof(double)))) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        double *row = targets->values + i * columns;
        for (size_t k = 0; k < own; k++) {
            int64_t label = 0;
            double value = self->given->values[i * own + k];
            if (value == 0 && targets->kind == BX_TARGETS_LABELS) continue;
            BXI_TRY(find_label(self, (int64_t)k, i, &label));
            row[label] = value;
        }
        targets->keys[i] = bxi_key_of_bytes(row, columns * sizeof *row, 0);
    }
    return BX_OK;
}

/* ---- Boxes ---- */

static bool is_stated_as(const bxi_annotated_image *image, int64_t height, int64_t width) {
    return image->stated_height == height && image->stated_width == width;
}

static bool is_stated_as_stored(const bxi_annotated_image *image, bxi_image_size size) {
    return bxi_turn_of(size.orientation).transposes && size.height != size.width &&
           is_stated_as(image, size.width, size.height);
}

static bx_status check_stated_size(const builder *self, int64_t index) {
    const bxi_annotated_image *image = &self->given->images[index];
    bxi_image_size size = self->source->sizes[index];
    if (!image->stated_height || !image->stated_width || is_stated_as(image, size.height, size.width) ||
        is_stated_as_stored(image, size))
        return BX_OK;
    return bxi_fail(BX_ERROR_FORMAT,
                    "%s is %d pixels wide and %d high, but its boxes were drawn on an image %" PRId64
                    " wide and %" PRId64 " high: use that image, or correct the annotation",
                    self->source->files.items[index], size.width, size.height, image->stated_width,
                    image->stated_height);
}

/* For an orientation that swaps the axes. */
static bx_box turn_upright(bx_box box, bxi_image_size size) {
    bxi_turn turn = bxi_turn_of(size.orientation);
    bx_box turned = box;
    turned.left = turn.from_bottom ? (float)size.width - box.bottom : box.top;
    turned.right = turn.from_bottom ? (float)size.width - box.top : box.bottom;
    turned.top = turn.from_right ? (float)size.height - box.right : box.left;
    turned.bottom = turn.from_right ? (float)size.height - box.left : box.right;
    return turned;
}

/* Puts the ends in order, and inside the image. True if they were not. */
static bool mend_ends(float *low, float *high, float side) {
    bool is_faulty = *low > *high || *low < -ROUNDING_ERROR || *high > side + ROUNDING_ERROR;
    float first = fmaxf(fminf(*low, *high), 0), last = fminf(fmaxf(*low, *high), side);
    *low = first;
    *high = last;
    return is_faulty;
}

/* False if it is skipped. */
static bool mend_box(const builder *self, size_t index, bx_box *box) {
    bxi_image_size size = self->source->sizes[index];
    float width = (float)size.width, height = (float)size.height;
    if (self->given->boxes_are_fractions) {
        box->left *= width, box->right *= width;
        box->top *= height, box->bottom *= height;
    } else if (is_stated_as_stored(&self->given->images[index], size)) {
        *box = turn_upright(*box, size);
    }
    if (!isfinite(box->left + box->top + box->right + box->bottom)) return false;
    bool is_mended = mend_ends(&box->left, &box->right, width);
    is_mended |= mend_ends(&box->top, &box->bottom, height);
    if (box->right <= box->left || box->bottom <= box->top) return false;
    if (!(box->area > 0)) box->area = (box->right - box->left) * (box->bottom - box->top);
    self->source->targets.mended_boxes += is_mended;
    return true;
}

static bx_status take_boxes_of(const builder *self, size_t index) {
    bxi_targets *targets = &self->source->targets;
    const bxi_annotated_image *image = &self->given->images[index];
    size_t end = targets->box_starts[index];
    int64_t label = 0;
    for (size_t i = image->first_box; i < image->first_box + image->box_count; i++) {
        bx_box box = self->given->boxes[i];
        BXI_TRY(find_label(self, box.label, index, &label));
        box.label = (int32_t)label;
        if (!mend_box(self, index, &box)) {
            targets->skipped_boxes++;
            continue;
        }
        targets->boxes[end++] = box;
        /* A sum, so that the boxes' order does not count. */
        const float content[] = {box.left,   box.top,          box.right,
                                 box.bottom, (float)box.label, (float)box.is_crowd};
        targets->keys[index] += bxi_key_of_bytes(content, sizeof content, 0);
    }
    targets->box_starts[index + 1] = end;
    int64_t count = (int64_t)(end - targets->box_starts[index]);
    targets->empty_images += count == 0;
    if (count > targets->most_boxes) targets->most_boxes = count;
    return BX_OK;
}

/* Fractions, read as pixels, would put every object in the image's first pixel or two. */
static bx_status check_box_units(const builder *self) {
    const bxi_targets *targets = &self->source->targets;
    size_t count = targets->box_starts[self->source->files.count];
    float farthest = 0;
    for (size_t i = 0; i < count; i++)
        farthest = fmaxf(farthest, fmaxf(targets->boxes[i].right, targets->boxes[i].bottom));
    if (!count || self->given->boxes_are_fractions || farthest >= 2) return BX_OK;
    return bxi_fail(BX_ERROR_FORMAT,
                    "the boxes of %s seem to be fractions of their images, since none reaches past %g: "
                    "multiply them by the images' widths and heights",
                    self->given->origin, farthest);
}

static bx_status take_boxes(const builder *self) {
    bxi_source *source = self->source;
    bxi_targets *targets = &source->targets;
    source->field_count = 3;
    targets->most_boxes = 1;
    targets->boxes = bxi_calloc(self->given->box_count, sizeof *targets->boxes);
    targets->box_starts =
        targets->boxes ? bxi_calloc(source->files.count + 1, sizeof *targets->box_starts) : NULL;
    if (!targets->box_starts) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < source->files.count; i++) BXI_TRY(take_boxes_of(self, i));
    BXI_TRY(check_box_units(self));
    return source->classes.count ? BX_OK
                                 : bxi_fail(BX_ERROR_FORMAT, "%s has no classes", self->given->origin);
}

/* ---- Files ---- */

static bx_status check_targets(bxi_image_files *files, int64_t index, void *context) {
    const builder *self = context;
    return self->masks ? bxi_mask_survey_add(self->masks, files, index) : check_stated_size(self, index);
}

static bx_status check_files(builder *self, bxi_image_files *files, const bx_dataset_images_opts *opts) {
    size_t count = self->source->files.count, first = 0, unusable = 0;
    char **faults = bxi_scope_alloc(count, sizeof *faults);
    if (!faults) return BX_ERROR_MEMORY;
    bx_status status = bxi_image_files_check(files, check_targets, self, opts, faults);
    for (size_t i = 0; i < count; i++)
        if (faults[i] && !unusable++) first = i;
    if (status == BX_OK && unusable)
        status = bxi_fail(BX_ERROR_FORMAT, "%zu of the %zu images of %s cannot be used%s %s", unusable, count,
                          self->given->origin, unusable > 1 ? ". The first:" : ":", faults[first]);
    for (size_t i = 0; i < count; i++) free(faults[i]);
    return status;
}

static bx_status build(bxi_image_files *files, bxi_annotations *given, const bx_dataset_images_opts *opts) {
    bxi_source *source = &files->source;
    bx_targets kind = source->targets.kind = given->targets;
    builder self = {.source = source, .given = given};
    if (!(source->root = realpath(given->root, NULL))) return bxi_file_fail("list", given->root, errno);
    source->files = given->files;
    source->targets.masks = given->masks;
    given->files = given->masks = (bx_strings){0};
    files->mask_colours = given->mask_colours;
    source->unlabelled = given->unlabelled;
    BXI_TRY(bxi_image_files_prepare(files, opts));
    BXI_TRY(take_classes(&self, opts));
    if (kind != BX_TARGETS_CLASS &&
        !(source->targets.keys = bxi_calloc(source->files.count, sizeof(uint64_t))))
        return BX_ERROR_MEMORY;
    if (kind != BX_TARGETS_MASK && kind != BX_TARGETS_BOXES) {
        BXI_TRY(kind == BX_TARGETS_CLASS ? take_labels(&self) : take_values(&self));
        return opts->skip_check ? BX_OK : check_files(&self, files, opts);
    }
    if (kind == BX_TARGETS_MASK && !(self.masks = bxi_mask_survey_new(opts))) return bx_last_status();
    BXI_TRY(check_files(&self, files, opts));
    return self.masks ? bxi_mask_survey_conclude(self.masks, source, &given->classes) : take_boxes(&self);
}

bx_dataset *bxi_dataset_from_annotations(bxi_annotations *annotations, const bx_dataset_images_opts *opts) {
    bx_scope scope = bx_scope_begin();
    bxi_image_files *files = bxi_image_files_create();
    if (files) build(files, annotations, opts);
    return bxi_dataset_finish(scope, (bxi_source *)files);
}

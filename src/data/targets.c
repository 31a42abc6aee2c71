/* A sample's targets as fields, with masks and boxes moved as its image is. */
#include "data/targets.h"

#include "core/tensor.h"
#include "data/image_files.h"

#include <math.h>

/* A box goes if less of it than this is in view: what is left seldom shows what the object is. */
#define LEAST_VISIBLE_SHARE 0.25

void bxi_targets_clear(bxi_targets *targets) {
    free(targets->keys);
    free(targets->values);
    free(targets->boxes);
    free(targets->box_starts);
    bxi_strings_clear(&targets->masks);
    free(targets->mask_classes);
}

typedef struct framing {
    bx_image_geometry at;
    bxi_rectangle extent;
} framing;

static framing framing_of(const bxi_view *view, bxi_image_size size) {
    if (view) return (framing){.at = bxi_view_geometry(view, size), .extent = bxi_view_extent(view)};
    return (framing){
        .at = {.input_height = size.height, .input_width = size.width, .scale_x = 1, .scale_y = 1},
        .extent = {.height = size.height, .width = size.width}};
}

static bx_status read_values(const bxi_source *source, int64_t index, bxi_field *field) {
    size_t count = source->classes.count;
    float *values = bxi_scope_alloc(count, sizeof *values);
    if (!values) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) values[i] = (float)source->targets.values[(size_t)index * count + i];
    *field = (bxi_field){.data = values, .dtype = BX_F32, .shape = BX_SHAPE((int64_t)count)};
    return BX_OK;
}

/* ---- Masks ---- */

/* The image's pixel under the centre of the input's. */
static int64_t pixel_under(int64_t input, double scale, double offset, int64_t side) {
    return (int64_t)fmin(fmax(((double)input + 0.5 - offset) / scale, 0), (double)side - 1);
}

static bx_status read_mask(bxi_source *source, int64_t index, const framing *to, bxi_field *field) {
    const bx_image_geometry *at = &to->at;
    const bxi_rectangle extent = to->extent;
    bxi_pixels mask;
    BXI_TRY(bxi_image_files_read_mask((bxi_image_files *)source, index, &mask));
    size_t count = (size_t)(at->input_height * at->input_width);
    int32_t *classes = bxi_scope_alloc(count, sizeof *classes);
    int64_t *columns = classes ? bxi_scope_alloc((size_t)extent.width, sizeof *columns) : NULL;
    if (!columns) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) classes[i] = BX_UNLABELED;
    for (int64_t x = 0; x < extent.width; x++)
        columns[x] = pixel_under(extent.left + x, at->scale_x, at->offset_x, mask.width);
    const int32_t *class_of = source->targets.mask_classes;
    bool has_changed = false;
    for (int64_t y = extent.top; y < extent.top + extent.height; y++) {
        int64_t row = pixel_under(y, at->scale_y, at->offset_y, mask.height);
        int32_t *target = classes + y * at->input_width + extent.left;
        for (int64_t x = 0; x < extent.width; x++) {
            target[x] = class_of[bxi_pixel_value(&mask, row, columns[x])];
            has_changed |= target[x] == BXI_UNSEEN_VALUE;
        }
    }
    if (has_changed)
        return bxi_fail(BX_ERROR_FORMAT, "%s has changed since it was checked",
                        source->targets.masks.items[index]);
    *field =
        (bxi_field){.data = classes, .dtype = BX_I32, .shape = BX_SHAPE(at->input_height, at->input_width)};
    return BX_OK;
}

/* ---- Boxes ---- */

/* Moves a box's two ends along one axis, and cuts them off at the extent. Gives the share that is left. */
static double move_ends(float *low, float *high, double scale, double offset, int64_t start, int64_t length) {
    double a = *low * scale + offset, b = *high * scale + offset;
    double first = fmax(fmin(a, b), (double)start), last = fmin(fmax(a, b), (double)(start + length));
    *low = (float)first;
    *high = (float)last;
    return *high > *low ? (last - first) / fabs(b - a) : 0;
}

static bx_status read_boxes(const bxi_targets *targets, int64_t index, const framing *to, bxi_field *fields) {
    int64_t most = targets->most_boxes, count = 0;
    float(*corners)[4] = bxi_scope_alloc((size_t)most, sizeof *corners);
    int64_t *labels = corners ? bxi_scope_alloc((size_t)most, sizeof *labels) : NULL;
    if (!labels) return BX_ERROR_MEMORY;
    /* The crowds follow the objects. */
    for (int crowds = false; crowds <= true; crowds++)
        for (size_t i = targets->box_starts[index]; i < targets->box_starts[index + 1]; i++) {
            bx_box box = targets->boxes[i];
            if (box.is_crowd != crowds) continue;
            double share = move_ends(&box.left, &box.right, to->at.scale_x, to->at.offset_x, to->extent.left,
                                     to->extent.width) *
                           move_ends(&box.top, &box.bottom, to->at.scale_y, to->at.offset_y, to->extent.top,
                                     to->extent.height);
            if (crowds ? share <= 0 : share < LEAST_VISIBLE_SHARE) continue;
            memcpy(corners[count], (const float[]){box.left, box.top, box.right, box.bottom},
                   sizeof *corners);
            labels[count++] = crowds ? BX_UNLABELED : box.label;
        }
    while (count < most) labels[count++] = BX_UNLABELED;
    fields[1] = (bxi_field){.data = corners, .dtype = BX_F32, .shape = BX_SHAPE(most, 4)};
    fields[2] = (bxi_field){.data = labels, .dtype = BX_I64, .shape = BX_SHAPE(most)};
    return BX_OK;
}

bx_status bxi_read_targets(bxi_source *source, int64_t index, const bxi_view *view, bxi_field *fields) {
    if (source->labels) {
        fields[1] = (bxi_field){.data = &source->labels[index], .dtype = BX_I64};
        return BX_OK;
    }
    if (source->targets.values) return read_values(source, index, &fields[1]);
    framing to = framing_of(view, source->sizes[index]);
    return source->targets.kind == BX_TARGETS_MASK ? read_mask(source, index, &to, &fields[1])
                                                   : read_boxes(&source->targets, index, &to, fields);
}

#include "data/view.h"

#include "data/draws.h"

#include <math.h>

enum {
    CROP_TRIES = 10
};

/* As in torchvision, with the ratio of sides taken relative to the frame's. */
static void draw_box(const bxi_view *view, const bx_augment_opts *augment, uint64_t *state, double *box) {
    double width = (double)view->image_width, height = (double)view->image_height;
    double shape = (double)view->frame.width / (double)view->frame.height, spread = log(augment->crop_aspect);
    for (int attempt = 0; attempt <= CROP_TRIES; attempt++) {
        double area = width * height * bxi_draw_uniform(state, augment->crop_area, 1);
        double ratio = shape * exp(bxi_draw_uniform(state, -spread, spread));
        double w = sqrt(area * ratio), h = sqrt(area / ratio);
        if (attempt == CROP_TRIES) {
            w = fmin(width, height * shape * augment->crop_aspect);
            h = fmin(height, width / shape * augment->crop_aspect);
        }
        if (w > width || h > height) continue;
        box[0] = bxi_draw_uniform(state, 0, width - w);
        box[1] = bxi_draw_uniform(state, 0, height - h);
        box[2] = fmin(box[0] + w, width);
        box[3] = fmin(box[1] + h, height);
        return;
    }
}

static bxi_rectangle draw_frame(int64_t height, int64_t width, double shrink, uint64_t *state) {
    bxi_rectangle frame = {.height = height, .width = width};
    /* Half of the images look just as they will in evaluation. */
    if (shrink == 0 || bxi_draw_uniform(state, 0, 1) >= 0.5) return frame;
    double scale = bxi_draw_uniform(state, 1 - shrink, 1);
    frame.height = llround(scale * (double)height);
    frame.width = llround(scale * (double)width);
    frame.top = (int64_t)bxi_draw_uniform(state, 0, (double)(height - frame.height + 1));
    frame.left = (int64_t)bxi_draw_uniform(state, 0, (double)(width - frame.width + 1));
    return frame;
}

static bxi_placement draw_place(const bxi_view *view, bx_preprocess_opts preprocess,
                                const bx_augment_opts *augment, uint64_t *state) {
    int64_t height = preprocess.height = view->frame.height, width = preprocess.width = view->frame.width;
    if (augment->crop_area == 0)
        return bxi_preprocess_place(view->image_height, view->image_width, &preprocess);
    bxi_placement place = {.scaled = {.height = height, .width = width, .filter = preprocess.interpolation},
                           .height = height,
                           .width = width};
    draw_box(view, augment, state, place.scaled.box);
    return place;
}

bxi_view bxi_draw_view(int64_t height, int64_t width, const bx_preprocess_opts *preprocess,
                       const bx_augment_opts *augment, uint64_t seed) {
    bxi_view view = {.image_height = height,
                     .image_width = width,
                     .height = preprocess->height,
                     .width = preprocess->width};
    view.frame = draw_frame(view.height, view.width, augment->shrink, &seed);
    view.place = draw_place(&view, *preprocess, augment, &seed);
    view.mirrors_columns = bxi_draw_uniform(&seed, 0, 1) < augment->flip;
    view.mirrors_rows = bxi_draw_uniform(&seed, 0, 1) < augment->flip_vertical;
    view.recolours = bxi_augment_recolours(augment);
    view.colour.brightness = 1 + bxi_draw_uniform(&seed, -1, 1) * augment->brightness;
    view.colour.contrast = 1 + bxi_draw_uniform(&seed, -1, 1) * augment->contrast;
    view.colour.saturation = 1 + bxi_draw_uniform(&seed, -1, 1) * augment->saturation;
    view.colour.angle = 2 * M_PI * bxi_draw_uniform(&seed, -1, 1) * augment->hue;
    return view;
}

static void mirror(double *scale, double *offset, int64_t side) {
    *scale = -*scale;
    *offset = (double)side - *offset;
}

bx_image_geometry bxi_view_geometry(const bxi_view *view, bxi_image_size size) {
    bx_image_geometry at = bxi_placement_geometry(&view->place, view->image_height, view->image_width);
    at.height = size.height;
    at.width = size.width;
    at.input_height = view->height;
    at.input_width = view->width;
    at.scale_x *= (double)view->image_width / size.width;
    at.scale_y *= (double)view->image_height / size.height;
    at.offset_x += (double)view->frame.left;
    at.offset_y += (double)view->frame.top;
    if (view->mirrors_columns) mirror(&at.scale_x, &at.offset_x, view->width);
    if (view->mirrors_rows) mirror(&at.scale_y, &at.offset_y, view->height);
    return at;
}

bxi_rectangle bxi_view_extent(const bxi_view *view) {
    bxi_rectangle extent = {.top = view->frame.top + view->place.top,
                            .left = view->frame.left + view->place.left,
                            .height = view->place.height,
                            .width = view->place.width};
    if (view->mirrors_columns) extent.left = view->width - extent.left - extent.width;
    if (view->mirrors_rows) extent.top = view->height - extent.top - extent.height;
    return extent;
}

/* Where an image lies in a model's input, and taking the model's results back to the image. */
#include "base/options.h"
#include "core/tensor.h"
#include "image/pixels.h"

#include <borax/elementwise.h>
#include <borax/index.h>
#include <borax/shape.h>

#include <inttypes.h>
#include <math.h>

bx_image_geometry bxi_placement_geometry(const bxi_placement *place, int64_t height, int64_t width) {
    const bxi_resampling *scaled = &place->scaled;
    const double *box = scaled->box;
    bool is_whole = box[2] == 0;
    double scale_x = (double)scaled->width / (is_whole ? (double)width : box[2] - box[0]);
    double scale_y = (double)scaled->height / (is_whole ? (double)height : box[3] - box[1]);
    return (bx_image_geometry){.size = sizeof(bx_image_geometry),
                               .height = height,
                               .width = width,
                               .scale_x = scale_x,
                               .scale_y = scale_y,
                               .offset_x = (double)(place->left - scaled->left) - box[0] * scale_x,
                               .offset_y = (double)(place->top - scaled->top) - box[1] * scale_y};
}

bx_status bx_preprocess_geometry(int64_t height, int64_t width, const bx_preprocess_opts *opts,
                                 bx_image_geometry *geometry) {
    bx_preprocess_opts resolved;
    BXI_TRY(bxi_preprocess_resolve(opts, &resolved));
    if (height < 1 || width < 1 || height > INT32_MAX || width > INT32_MAX)
        return bxi_fail(BX_ERROR_ARGUMENT, "preprocess_geometry: no image is %" PRId64 " x %" PRId64, height,
                        width);
    bxi_placement place = bxi_preprocess_place(height, width, &resolved);
    bx_image_geometry local = bxi_placement_geometry(&place, height, width);
    local.input_height = resolved.height;
    local.input_width = resolved.width;
    return bxi_write_result(geometry, &local, sizeof local);
}

static bx_status read_arguments(bx_tensor *results, const bx_image_geometry *given,
                                bx_image_geometry *geometry) {
    BXI_TRY(bx_scope_status());
    BXI_TRY(BXI_READ_OPTIONS(*geometry, given));
    if (!bxi_is_float(bx_dtype_of(results)))
        return bxi_fail(BX_ERROR_DTYPE, "it takes floats, not %s", bx_dtype_name(bx_dtype_of(results)));
    if (geometry->height < 1 || geometry->width < 1 || geometry->input_height < 1 ||
        geometry->input_width < 1 || !isnormal(geometry->scale_x) || !isnormal(geometry->scale_y) ||
        !isfinite(geometry->offset_x + geometry->offset_y))
        return bxi_fail(BX_ERROR_ARGUMENT, "the geometry is empty: take one from bx_preprocess_geometry");
    return BX_OK;
}

static bx_tensor *for_each_corner(double x, double y, bx_tensor *like) {
    bx_tensor *values =
        bx_from_host((const double[]){x, y, x, y}, BX_SHAPE(4), BX_OPTS(tensor, BX_F64, bx_device_of(like)));
    return bx_cast(values, bx_dtype_of(like));
}

bx_tensor *bx_boxes_to_image(bx_tensor *boxes, const bx_image_geometry *geometry) {
    bx_scope scope = bxi_enter("boxes_to_image", BX_LIST(boxes));
    bx_image_geometry at;
    if (read_arguments(boxes, geometry, &at)) return bx_scope_return(scope, NULL);
    bx_shape shape = bx_shape_of(boxes);
    if (bx_rank(boxes) < 1 || bx_dim(boxes, -1) != 4) {
        bxi_raise(BX_ERROR_SHAPE, "boxes are [..., 4], not %s", BXI_SHAPE_TEXT(shape));
        return bx_scope_return(scope, NULL);
    }
    boxes = bx_cast(boxes, bxi_compute_dtype(bx_dtype_of(boxes)));
    bx_tensor *moved = bx_div(bx_sub(boxes, for_each_corner(at.offset_x, at.offset_y, boxes)),
                              for_each_corner(at.scale_x, at.scale_y, boxes));
    return bx_scope_return(
        scope, bx_clamp(moved, bx_scalar(0), for_each_corner((double)at.width, (double)at.height, boxes)));
}

/* Pixel i of `count` has its centre at (i + 0.5) * step + start, among the cells of a negative axis. */
static bx_tensor *interpolate(bx_tensor *maps, int axis, int64_t count, double step, double start) {
    if (bxi_failed()) return NULL;
    int64_t last = bx_dim(maps, axis) - 1;
    int64_t *cells = bxi_scope_alloc((size_t)count, 2 * sizeof *cells);
    double *shares = cells ? bxi_scope_alloc((size_t)count, sizeof *shares) : NULL;
    if (!shares) return NULL;
    for (int64_t i = 0; i < count; i++) {
        double position = fmin(fmax(((double)i + 0.5) * step + start - 0.5, 0), (double)last);
        cells[i] = (int64_t)position;
        shares[i] = position - (double)cells[i];
        cells[count + i] = cells[i] + (shares[i] > 0);
    }
    bx_device device = bx_device_of(maps);
    bx_tensor *before =
        bx_take(maps, bx_from_host(cells, BX_SHAPE(count), BX_OPTS(tensor, BX_I64, device)), axis);
    bx_tensor *after =
        bx_take(maps, bx_from_host(cells + count, BX_SHAPE(count), BX_OPTS(tensor, BX_I64, device)), axis);
    bx_tensor *share = bx_from_host(shares, axis == -1 ? BX_SHAPE(count) : BX_SHAPE(count, 1),
                                    BX_OPTS(tensor, BX_F64, device));
    return bx_add(before, bx_mul(bx_sub(after, before), bx_cast(share, bx_dtype_of(maps))));
}

bx_tensor *bx_maps_to_image(bx_tensor *maps, const bx_image_geometry *geometry) {
    bx_scope scope = bxi_enter("maps_to_image", BX_LIST(maps));
    bx_image_geometry at;
    if (read_arguments(maps, geometry, &at)) return bx_scope_return(scope, NULL);
    bx_shape shape = bx_shape_of(maps);
    if (bx_rank(maps) < 2 || !bx_dim(maps, -1) || !bx_dim(maps, -2)) {
        bxi_raise(BX_ERROR_SHAPE, "maps are [..., height, width] and not empty, not %s",
                  BXI_SHAPE_TEXT(shape));
        return bx_scope_return(scope, NULL);
    }
    double across = (double)bx_dim(maps, -1) / (double)at.input_width,
           down = (double)bx_dim(maps, -2) / (double)at.input_height;
    maps = interpolate(maps, -1, at.width, at.scale_x * across, at.offset_x * across);
    return bx_scope_return(scope, interpolate(maps, -2, at.height, at.scale_y * down, at.offset_y * down));
}

/* Resizing and sampling in ONNX. */
#include "core/level.h"
#include "ops/axis.h"
#include "ops/onnx/rules.h"

#include <borax/index.h>

#include <math.h>

enum {
    ANTIALIAS_OPSET = 18,
    VOLUME_SAMPLE_OPSET = 20, /* which also renamed GridSample's modes */
    IMAGE_RANK = 4
};

/* ---- Resizing ---- */

/* Runtimes round other ratios than whole ones in their own ways, so the op itself says which cells it takes.
 */
static bx_tensor *take_nearest(const bxi_call *call) {
    bx_tensor *y = call->in[0];
    bx_shape plane = y->array->shape;
    plane.dims[0] = plane.dims[1] = 1;
    for (int axis = 2; axis < plane.rank && !bxi_failed(); axis++) {
        bxi_dispatch_context saved = bxi_suspend_transforms();
        bx_tensor *cells = bx_broadcast(bxi_positions(BX_CPU, plane.rank, axis, plane.dims[axis]), plane);
        cells = bxi_apply(call->op, call->attrs, BX_LIST(cells));
        for (int other = plane.rank - 1; other >= 0; other--)
            if (other != axis) cells = bx_select(cells, other, 0);
        cells = bx_to_device(cells, bx_device_of(y));
        bxi_context = saved;
        y = bx_take(y, cells, axis);
    }
    return y;
}

typedef struct ratios {
    double scales[BX_MAX_RANK];
    bool are_whole;
    bool follow_sizes;   /* each is the ratio of the two sizes */
    bool give_the_sizes; /* as f32, they lead ONNX to the result's sizes, and never to an unchanged one */
} ratios;

static ratios ratios_of(const bxi_call *call) {
    const bxi_resize_attrs *resize = call->attrs;
    ratios self = {.scales = {1, 1}, .are_whole = true, .follow_sizes = true, .give_the_sizes = true};
    for (int axis = 0; axis < bx_rank(call->in[0]) - 2; axis++) {
        int64_t in = bx_dim(call->in[0], 2 + axis), out = bx_dim(call->out[0], 2 + axis);
        double of_sizes = (double)out / (double)in;
        bool follows = resize->align_corners || fabs(resize->step[axis] * of_sizes - 1) < 1e-12;
        double scale = self.scales[2 + axis] = follows ? of_sizes : 1 / resize->step[axis];
        self.follow_sizes &= follows;
        self.give_the_sizes &= bx_dtype_of(call->in[0]) != BX_F64 || (float)scale == scale;
        self.are_whole &= follows && out % in == 0;
        self.give_the_sizes &= (int64_t)((float)in * (float)scale) == out &&
                               (int64_t)((double)in * (float)scale) == out && (follows || in != out);
    }
    return self;
}

bool bxi_resize_to_onnx(const bxi_call *call) {
    const bxi_resize_attrs *resize = call->attrs;
    const bxi_array *like = call->out[0]->array;
    bx_tensor *x = call->in[0];
    ratios by = ratios_of(call);
    bool is_nearest = resize->filter < BXI_FILTER_LINEAR, is_cubic = resize->filter == BXI_FILTER_CUBIC;
    if (is_nearest && !(by.are_whole && bxi_is_float(like->dtype) && like->dtype != BX_F64)) {
        call->out[0] = take_nearest(call);
        return true;
    }
    if ((!by.follow_sizes && !by.give_the_sizes) ||
        (resize->antialias && (resize->align_corners || bxi_export_opset() < ANTIALIAS_OPSET)))
        return false;
    bx_list inputs = by.follow_sizes && !by.are_whole
                         ? BX_LIST(x, NULL, NULL, bxi_emit_integers(like->shape.dims, like->shape.rank))
                         : BX_LIST(x, NULL, bxi_emit_reals(by.scales, like->shape.rank));
    const char *places = is_nearest ? "asymmetric" : resize->align_corners ? "align_corners" : "half_pixel";
    bxi_export_attribute attributes[] = {
        BXI_TEXT("mode", is_nearest ? "nearest"
                         : is_cubic ? "cubic"
                                    : "linear"),
        BXI_TEXT("coordinate_transformation_mode", places),
        BXI_TEXT("nearest_mode", "floor"),
        BXI_REAL("cubic_coeff_a", resize->antialias ? -0.5 : -0.75),
        BXI_INT("exclude_outside", resize->antialias != 0),
        resize->antialias ? BXI_INT("antialias", 1) : (bxi_export_attribute){0},
        {0},
    };
    call->out[0] = bxi_emit("Resize", inputs, like, attributes);
    return true;
}

/* ---- Sampling ---- */

bx_tensor *bxi_emit_grid_sample(bx_tensor *x, bx_tensor *grid, const bx_grid_sample_opts *options) {
    static const char *const outsides[] = {
        [BX_OUTSIDE_ZEROS] = "zeros", [BX_OUTSIDE_BORDER] = "border", [BX_OUTSIDE_REFLECTION] = "reflection"};
    bool is_new = bxi_export_opset() >= VOLUME_SAMPLE_OPSET;
    /* ONNX Runtime's cubic mode treats the border otherwise than PyTorch's, which Borax follows. */
    if (bx_dtype_of(x) != bx_dtype_of(grid) || options->mode == BX_INTERPOLATION_CUBIC ||
        (bx_rank(x) != IMAGE_RANK && !is_new))
        return NULL;
    bool is_linear = options->mode == BX_INTERPOLATION_DEFAULT || options->mode == BX_INTERPOLATION_LINEAR;
    bxi_array like = *x->array;
    for (int axis = 2; axis < like.shape.rank; axis++) like.shape.dims[axis] = bx_dim(grid, axis - 1);
    return bxi_emit("GridSample", BX_LIST(x, grid), &like,
                    BXI_ATTRIBUTES(BXI_TEXT("mode", !is_linear ? "nearest"
                                                    : is_new   ? "linear"
                                                               : "bilinear"),
                                   BXI_TEXT("padding_mode", outsides[options->outside]),
                                   BXI_INT("align_corners", options->align_corners)));
}

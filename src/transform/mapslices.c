/* mapslices: the other axes become one batch, which is mapped by vmap or slice by slice. */
#include "ops/rules.h"
#include "transform/callback.h"

typedef struct slicing {
    bx_axes order; /* the axes between slices, then those within one */
    bx_shape outer;
} slicing;

static slicing slicing_of(const bx_shape *shape, bxi_axis_mask inside) {
    slicing self = {0};
    for (int axis = 0; axis < shape->rank; axis++) {
        if (bxi_has_axis(inside, axis)) continue;
        self.order.at[self.order.count++] = axis;
        self.outer.dims[self.outer.rank++] = shape->dims[axis];
    }
    for (int axis = 0; axis < shape->rank; axis++)
        if (bxi_has_axis(inside, axis)) self.order.at[self.order.count++] = axis;
    return self;
}

/* [slices, slice's shape...]. */
static bx_tensor *gather_slices(const slicing *self, bx_tensor *x) {
    x = bx_permute(x, self->order);
    return self->outer.rank ? bx_flatten(x, 0, self->outer.rank - 1) : bx_unsqueeze(x, 0);
}

/* The inverse, for [slices, result's shape...]. */
static bx_tensor *restore_axes(const slicing *self, bx_tensor *results) {
    if (bxi_check_input(results)) return NULL;
    bx_shape result = results->array->shape, shape = self->outer;
    bxi_shape_remove(&result, 0);
    int room = self->order.count - self->outer.rank;
    bx_shape fitted = result;
    while (fitted.rank > room && fitted.dims[0] == 1) bxi_shape_remove(&fitted, 0);
    if (fitted.rank > room) {
        bxi_raise(BX_ERROR_SHAPE, "the callback's result, %s, has more axes than a slice's %d",
                  BXI_SHAPE_TEXT(result), room);
        return NULL;
    }
    for (int i = fitted.rank - room; i < fitted.rank; i++)
        shape.dims[shape.rank++] = i < 0 ? 1 : fitted.dims[i];
    bx_axes inverse = {.count = self->order.count};
    for (int i = 0; i < inverse.count; i++) inverse.at[self->order.at[i]] = i;
    return bx_permute(bx_reshape(results, shape), inverse);
}

static bx_tensor *map_in_turn(bxi_unary *f, bx_tensor *slices) {
    size_t count = (size_t)bx_dim(slices, 0);
    if (count == 0 && !bxi_failed())
        bxi_raise(BX_ERROR_SHAPE,
                  "there are no slices, so running slice by slice cannot find the result's shape");
    bx_tensor **parts = bxi_scope_tensors(count);
    if (bxi_failed() || !parts || bx_split(slices, 0, NULL, parts, count)) return NULL;
    for (size_t i = 0; i < count; i++)
        if (bxi_run_callback(bxi_call_unary, f, BX_LIST(bx_squeeze(parts[i], 0)), &parts[i], 1)) return NULL;
    /* A C number, as a callback that reads the host may return, belongs on the device of the slices. */
    for (size_t i = 0; i < count; i++)
        if (bxi_is_number(parts[i])) parts[i] = bx_to_device(parts[i], slices->array->device);
    return bx_stack((bx_list){count, parts}, 0);
}

bx_tensor *bx_mapslices(bx_unary_function f, void *context, bx_tensor *x, bx_axes axes,
                        const bx_mapslices_opts *opts) {
    bx_tensor *results;
    bx_scope scope = bxi_enter_transform("mapslices", f, BX_LIST(x), &results, 1);
    bx_mapslices_opts options;
    bxi_axis_mask inside;
    if (bxi_failed() || BXI_READ_OPTIONS(options, opts) || bxi_axes_resolve(&axes, bx_rank(x), &inside))
        return bx_scope_return(scope, NULL);
    slicing self = slicing_of(&x->array->shape, inside);
    bx_tensor *slices = gather_slices(&self, x);
    bxi_unary unary = {f, context};
    if (options.slice_by_slice)
        results = map_in_turn(&unary, slices);
    else
        bx_vmap(bxi_call_unary, &unary, BX_LIST(slices), &results, 1, NULL);
    return bx_scope_return(scope, bxi_failed() ? NULL : restore_axes(&self, results));
}

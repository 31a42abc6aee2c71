#include "nn/probe.h"

#include "base/memory.h"
#include "core/level.h"
#include "ops/rules.h"

enum {
    LEAST_TO_CENTRE = 64 /* positions; the mean of fewer would take much of the noise with it */
};

static bx_tensor *channel_means(bxi_layer_kind kind, bx_tensor *y) {
    return bx_flatten(bxi_mean_over(bxi_as_dtype(y, BX_F32), bxi_axes_but(y, bxi_channel_axis(kind, y))), 0,
                      -1);
}

static double positions_in(bxi_layer_kind kind, const bx_tensor *y) {
    return (double)bx_numel(y) / (double)bx_dim(y, bxi_channel_axis(kind, y));
}

static void replace(bx_tensor **kept, bx_tensor *value) {
    bx_free(*kept);
    *kept = bx_keep(value);
}

static bx_tensor *observe(bxi_probe *self, bxi_layer_call call) {
    bx_tensor *y = bxi_run_layer(call);
    if (!self->calls++) self->shown.kind = call.kind;
    self->is_unfit |=
        call.kind != self->shown.kind ||
        (self->ranges.counts && self->ranges.channels != bx_dim(call.x, bxi_channel_axis(call.kind, call.x)));
    if (bxi_failed() || self->is_unfit || bxi_ranges_observe(&self->ranges, call)) return y;
    self->multiplications += positions_in(call.kind, y) * (double)bx_numel(call.weight);
    self->elements += (double)(bx_numel(call.x) + bx_numel(y));
    if (bx_dim(y, 0) > self->most_samples) self->most_samples = bx_dim(y, 0);
    return y;
}

/* What the variant changes, less what a correction of the bias would take back. */
static bx_tensor *error_of(const bxi_quantiser *variant, bxi_layer_call call, bx_tensor *y) {
    bx_scope scope = bx_scope_begin();
    bxi_dispatch_context saved = bxi_suspend_transforms();
    bx_tensor *error = bx_sub(bxi_run_quantised(variant, call), y);
    if (!bxi_failed() && positions_in(call.kind, y) >= LEAST_TO_CENTRE)
        error = bx_sub(error, bxi_along_layer_channels(call.kind, channel_means(call.kind, error), y));
    bxi_context = saved;
    return bx_scope_return(scope, bx_stop_gradient(bxi_as_dtype(error, bx_dtype_of(y))));
}

static bx_tensor *disturb(const bxi_probe *self, bxi_layer_call call) {
    bx_tensor *y = bxi_run_layer(call), *disturbed = y;
    bx_shape shape = bx_shape_of(y);
    for (int axis = 1; axis < shape.rank; axis++) shape.dims[axis] = 1;
    for (const bxi_probe_variant *variant = self->variants; variant < self->variants + BXI_VARIANTS;
         variant++) {
        if (!variant->quantiser || bxi_failed()) continue;
        bx_tensor *knobs = bx_reshape(bx_slice(variant->knobs, 0, 0, shape.dims[0], 1), shape);
        disturbed = bx_add(
            disturbed, bx_mul(error_of(variant->quantiser, call, y), bxi_as_dtype(knobs, bx_dtype_of(y))));
    }
    return disturbed;
}

/*
 * Each layer is corrected for its own error alone, on the float module's activations. To take back the errors
 * of earlier layers too would let a few unusual inputs shift all the rest.
 */
static bx_tensor *note_shifts(bxi_probe *self, bxi_layer_call call) {
    bx_tensor *y = bxi_run_layer(call);
    bx_scope scope = bx_scope_begin();
    bx_tensor *lost = bx_sub(y, bxi_run_quantised(self->chosen->quantiser, call));
    if (!bxi_failed()) {
        double positions = positions_in(call.kind, y);
        replace(&self->shifts,
                bxi_add_terms(bx_mul_scalar(channel_means(call.kind, lost), positions), self->shifts));
        self->positions += positions;
    }
    bxi_scope_finish(scope);
    return y;
}

static bx_tensor *stand_in(bxi_stand_in *base, bxi_layer_call call) {
    bxi_probe *self = (bxi_probe *)base;
    if (!bxi_is_float(bx_dtype_of(call.x)) || bx_numel(call.x) == 0) return bxi_run_layer(call);
    if (*self->does == BXI_OBSERVING) return observe(self, call);
    if (*self->does == BXI_DISTURBING) return disturb(self, call);
    return self->chosen ? note_shifts(self, call) : bxi_run_layer(call);
}

bx_status bxi_probe_make_variants(bxi_probe *self, bx_dtype dtype) {
    /* A float's levels are as fine for a quiet channel as for a loud one. */
    int count = !self->calls || self->is_unfit                ? 0
                : dtype == BX_I8 && self->ranges.channels > 1 ? BXI_VARIANTS
                                                              : 1;
    for (int i = 0; i < count; i++) {
        bxi_probe_variant *variant = &self->variants[i];
        if (!(variant->quantiser = bxi_quantiser_new(self->shown.kind, dtype))) return BX_ERROR_MEMORY;
        BXI_TRY(i == BXI_PLAIN ? bxi_choose_levels(&self->ranges, variant->quantiser)
                               : bxi_choose_smoothing(&self->ranges, self->weight, variant->quantiser));
        bx_scope scope = bx_scope_begin();
        variant->knobs = bx_variable(
            bx_zeros(BX_SHAPE(self->most_samples), BX_OPTS(tensor, .device = bx_device_of(self->weight))));
        BXI_TRY(bxi_scope_finish(scope));
    }
    bxi_ranges_clear(&self->ranges);
    return BX_OK;
}

bx_status bxi_probe_keep_correction(bxi_probe *self) {
    bx_scope scope = bx_scope_begin();
    if (self->chosen && self->shifts)
        replace(&self->chosen->quantiser->correction,
                bx_to_device(bx_mul_scalar(self->shifts, 1 / self->positions), BX_CPU));
    return bxi_scope_finish(scope);
}

static void destroy(void *object) {
    bxi_probe *self = object;
    bxi_ranges_clear(&self->ranges);
    bx_free(self->shifts);
    for (int i = 0; i < BXI_VARIANTS; i++) {
        bxi_release(self->variants[i].quantiser);
        bx_free(self->variants[i].knobs);
    }
    free(self);
}

bxi_probe *bxi_probe_new(bx_tensor *weight, const bxi_probing *does) {
    bxi_probe *self = bxi_calloc(1, sizeof *self);
    if (!self) return NULL;
    bxi_object_init(&self->shown.stand_in.object, destroy);
    self->shown.stand_in.run = stand_in;
    self->weight = weight;
    self->does = does;
    return self;
}

/*
 * Summing gradients in buckets while the backward pass goes on. Buckets are runs of the tape's inputs, and
 * are sent from the last to the first whichever fills first, so that the ranks agree on the order.
 *
 * Ranks may take different paths through a model. So the bucket that is sent last ends with a number for each
 * input, whose sum is the count of ranks that reached it.
 */
#include "dist/collectives.h"
#include "dist/group.h"
#include "ops/rules.h"
#include "transform/tape.h"

enum {
    /* Nothing is left to hide the first layers' bucket behind, so it is kept this many times smaller. */
    FIRST_BUCKET_DIVISOR = 25
};

typedef struct bucket {
    size_t start, end; /* inputs */
    size_t missing;
    bxi_pending_sum sum;
} bucket;

typedef struct reducer {
    bx_dist *group;
    bx_list inputs;
    bx_tensor **values; /* by input: flat until it is sent, and later the result */
    bxi_reach *reach;   /* by input */
    bool has_samples;
    size_t *bucket_of;
    bucket *buckets;
    size_t bucket_count, unsent;
} reducer;

static void plan_buckets(reducer *self) {
    size_t bytes = 0, limit = self->group->opts.bucket_bytes / FIRST_BUCKET_DIVISOR;
    for (size_t i = 0; i < self->inputs.count; i++) {
        const bxi_array *array = self->inputs.items[i]->array,
                        *before = self->inputs.items[i - (i > 0)]->array;
        bytes += bxi_array_bytes(array);
        if (i == 0 || bytes > limit || array->dtype != before->dtype ||
            !bx_device_equal(array->device, before->device)) {
            self->buckets[self->bucket_count++].start = i;
            bytes = bxi_array_bytes(array);
            if (i > 0) limit = self->group->opts.bucket_bytes;
        }
        bucket *last = &self->buckets[self->bucket_of[i] = self->bucket_count - 1];
        last->end = i + 1;
        last->missing++;
    }
    self->unsent = self->bucket_count;
}

/* A variable's layout is the same on every rank, and usually its gradient's, so nothing is transposed. */
static bool travels_channels_last(const bx_tensor *input) {
    return input->variable && bx_rank(input) > 2 && !bxi_array_has_layout(input->array, BX_LAYOUT_ROW_MAJOR);
}

static bx_tensor *flattened(bx_tensor *gradient, const bx_tensor *input) {
    if (travels_channels_last(input)) gradient = bx_move_axis(gradient, 1, -1);
    return bx_reshape(gradient, BX_SHAPE(bx_numel(input)));
}

static bx_tensor *unflattened(bx_tensor *flat, const bx_tensor *input) {
    bx_shape shape = bx_shape_of(input);
    if (!travels_channels_last(input)) return bx_reshape(flat, shape);
    int64_t channels = shape.dims[1];
    memmove(&shape.dims[1], &shape.dims[2], (size_t)(shape.rank - 2) * sizeof channels);
    shape.dims[shape.rank - 1] = channels;
    return bx_move_axis(bx_reshape(flat, shape), -1, 1);
}

/* One for each input that this rank's loss reached and zero for the others, to travel with `like`. */
static bx_tensor *reach_marks(const reducer *self, const bx_tensor *like) {
    bx_shape shape = BX_SHAPE((int64_t)self->inputs.count);
    bool *marks = bxi_scope_alloc(self->inputs.count, sizeof *marks), reaches_all = true;
    if (!marks) return bxi_tensor_error();
    for (size_t i = 0; i < self->inputs.count; i++) reaches_all &= marks[i] = !self->reach[i].is_missed;
    if (reaches_all) return bx_ones(shape, BX_LIKE(like));
    return bx_cast(bx_from_host(marks, shape, BX_OPTS(tensor, BX_BOOL, bx_device_of(like))),
                   bx_dtype_of(like));
}

static void send_bucket(reducer *self, bucket *full) {
    size_t count = full->end - full->start;
    bx_tensor **parts = bxi_scope_tensors(count + 1);
    if (!parts) return;
    memcpy(parts, self->values + full->start, count * sizeof(bx_tensor *));
    if (full->start == 0) parts[count++] = reach_marks(self, self->inputs.items[0]);
    full->sum = bxi_start_sum(self->group, count > 1 ? bx_concat((bx_list){count, parts}, 0) : parts[0]);
}

static void take_gradient(size_t input, bx_tensor *gradient, void *context) {
    reducer *self = context;
    self->reach[input].is_missed = !gradient || !self->has_samples;
    if (!gradient) gradient = bxi_zeros_like(self->inputs.items[input]->array);
    self->values[input] = flattened(gradient, self->inputs.items[input]);
    self->buckets[self->bucket_of[input]].missing--;
    while (self->unsent > 0 && self->buckets[self->unsent - 1].missing == 0 && !bxi_failed())
        send_bucket(self, &self->buckets[--self->unsent]);
}

static void collect_bucket(reducer *self, const bucket *sent) {
    bx_tensor *sum = bxi_finish_sum(self->group, &sent->sum);
    int64_t start = 0;
    for (size_t i = sent->start; i < sent->end && !bxi_failed(); i++) {
        const bx_tensor *input = self->inputs.items[i];
        self->values[i] = unflattened(bx_slice(sum, 0, start, start + bx_numel(input), 1), input);
        start += bx_numel(input);
    }
    for (size_t i = 0; sent->start == 0 && i < self->inputs.count && !bxi_failed(); i++)
        if (self->reach[i].is_missed)
            self->reach[i].elsewhere = bx_cast(bx_select(sum, 0, start + (int64_t)i), BX_BOOL);
}

/*
 * Weighing the loss, rather than the gradients, is right even where collectives carry part of one rank's
 * gradient to another, as synchronised batch norm's do.
 */
static bx_tensor *share_of_samples(bx_dist *group, bx_tensor *loss, int64_t samples) {
    bx_tensor *own = bx_full(bx_shape_of(loss), (double)samples, BX_OPTS(tensor, BX_F64, bx_device_of(loss)));
    bx_tensor *all = bx_dist_all_reduce(group, own, BX_DIST_SUM);
    return bx_cast(bx_div(own, bx_maximum(all, bx_scalar(1))), bx_dtype_of(loss));
}

static bx_status start_reducer(reducer *self, const bx_tape *tape) {
    size_t count = tape->input_count;
    bx_tensor **inputs = bxi_scope_tensors(count);
    self->values = bxi_scope_tensors(count);
    self->reach = bxi_scope_alloc(count, sizeof *self->reach);
    self->bucket_of = bxi_scope_alloc(count, sizeof *self->bucket_of);
    self->buckets = bxi_scope_alloc(count, sizeof *self->buckets);
    if (!inputs || !self->values || !self->reach || !self->bucket_of || !self->buckets)
        return BX_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) inputs[i] = bxi_tensor_share(tape->inputs[i]);
    self->inputs = (bx_list){count, inputs};
    plan_buckets(self);
    return bx_scope_status();
}

bx_grads *bx_dist_backward(bx_dist *group, bx_tape *tape, bx_tensor *loss, int64_t samples) {
    bx_scope scope = bxi_enter("dist_backward", BX_LIST(loss));
    if (samples < 0) bxi_raise(BX_ERROR_ARGUMENT, "the number of samples is %" PRId64, samples);
    if (bxi_failed() || bxi_dist_check(group))
        return bxi_scope_return_grads(scope, BX_NO_TENSORS, BX_NO_TENSORS, NULL);
    if (!group->transport) {
        bxi_scope_finish(scope);
        return bx_backward(tape, loss);
    }
    reducer self = {.group = group, .has_samples = samples > 0};
    if (!bxi_check_loss(loss) && !bxi_tape_check(tape) && !start_reducer(&self, tape)) {
        bxi_backward_to(tape, loss, share_of_samples(group, loss, samples), take_gradient, &self);
        for (size_t i = self.bucket_count; i-- > 0 && !bxi_failed();) collect_bucket(&self, &self.buckets[i]);
    }
    return bxi_scope_return_grads(scope, self.inputs, (bx_list){self.inputs.count, self.values}, self.reach);
}

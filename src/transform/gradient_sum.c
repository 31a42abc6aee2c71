#include "transform/gradient_sum.h"

#include "base/memory.h"
#include "ops/rules.h"

typedef struct piece {
    bxi_value *value;
    int64_t start, stop;
    size_t order; /* of arrival, so that sorting repeats */
} piece;

typedef struct bxi_waiting_slices {
    bxi_array whole; /* without its storage */
    int axis;
    int64_t positions; /* that the pieces hold between them */
    piece *pieces;
    size_t count, capacity;
} waiting_slices;

void bxi_gradient_sum_add(bxi_gradient_sum *sum, bx_tensor *term) {
    if (sum->whole) term = bx_add(bxi_tensor_of(sum->whole), term);
    if (bxi_failed()) return;
    bxi_release(sum->whole);
    sum->whole = bxi_retain(term->value);
}

static void drop_slices(bxi_gradient_sum *sum) {
    waiting_slices *slices = sum->slices;
    if (!slices) return;
    for (size_t i = 0; i < slices->count; i++) bxi_release(slices->pieces[i].value);
    free(slices->pieces);
    free(slices);
    sum->slices = NULL;
}

static int by_start(const void *a, const void *b) {
    const piece *x = a, *y = b;
    if (x->start != y->start) return x->start < y->start ? -1 : 1;
    return (x->order > y->order) - (x->order < y->order);
}

static bx_tensor *zeros_between(const waiting_slices *slices, const bxi_array *like, int64_t start,
                                int64_t stop) {
    bx_shape shape = slices->whole.shape;
    shape.dims[slices->axis] = stop - start;
    return bxi_constant((bxi_number){0}, like->dtype, like->device, &shape);
}

/*
 * Single positions do not show where their axis lay in memory. If a permutation moved it, they are joined in
 * the order that the whole has there. So the gradient of a joined query, key and value is reshaped without a
 * copy.
 */
static bx_tensor *join(const waiting_slices *slices, bx_tensor **parts, size_t count) {
    const bxi_array *whole = &slices->whole;
    bx_axes to_memory = {whole->shape.rank}, back = to_memory;
    bxi_array_order_in_memory(whole, to_memory.at);
    for (int i = 0; i < whole->shape.rank; i++) back.at[to_memory.at[i]] = i;
    int axis = slices->axis;
    if ((int64_t)count != whole->shape.dims[axis] || back.at[axis] == axis ||
        bxi_array_has_layout(whole, BX_LAYOUT_CHANNELS_LAST))
        return bx_concat((bx_list){count, parts}, axis);
    for (size_t i = 0; i < count; i++)
        parts[i] = bx_to_layout(bx_permute(parts[i], to_memory), BX_LAYOUT_ROW_MAJOR);
    return bx_permute(bx_concat((bx_list){count, parts}, back.at[axis]), back);
}

/* Takes out, and joins, as many of the sorted pieces as do not overlap. */
static bx_tensor *join_some(waiting_slices *slices) {
    bx_tensor **parts = bxi_scope_tensors(2 * slices->count + 1);
    if (!parts) return NULL;
    const bxi_array like = slices->pieces[0].value->array;
    int64_t reached = 0, size = slices->whole.shape.dims[slices->axis];
    size_t count = 0, left = 0;
    for (size_t i = 0; i < slices->count; i++) {
        piece next = slices->pieces[i];
        if (next.start < reached) {
            slices->pieces[left++] = next;
            continue;
        }
        if (next.start > reached) parts[count++] = zeros_between(slices, &like, reached, next.start);
        parts[count++] = bxi_tensor_adopt(next.value);
        reached = next.stop;
    }
    slices->count = left;
    if (reached < size) parts[count++] = zeros_between(slices, &like, reached, size);
    return count == 1 ? parts[0] : join(slices, parts, count);
}

void bxi_gradient_sum_settle(bxi_gradient_sum *sum) {
    waiting_slices *slices = sum->slices;
    if (!slices) return;
    if (slices->count > 1) qsort(slices->pieces, slices->count, sizeof(piece), by_start);
    while (slices->count > 0 && !bxi_failed()) {
        bx_scope scope = bx_scope_begin();
        bxi_gradient_sum_add(sum, join_some(slices));
        bxi_scope_finish(scope);
    }
    drop_slices(sum);
}

void bxi_gradient_sum_add_slice(bxi_gradient_sum *sum, const bxi_array *whole, int axis, int64_t start,
                                bx_tensor *term) {
    if (sum->slices && sum->slices->axis != axis) bxi_gradient_sum_settle(sum);
    if (!sum->slices) sum->slices = bxi_calloc(1, sizeof *sum->slices);
    waiting_slices *slices = sum->slices;
    if (!slices || bxi_reserve(&slices->pieces, &slices->capacity, slices->count + 1, sizeof(piece))) return;
    slices->whole = *whole;
    slices->whole.storage = NULL;
    slices->axis = axis;
    int64_t length = bx_dim(term, axis);
    slices->pieces[slices->count] = (piece){
        .value = bxi_retain(term->value), .start = start, .stop = start + length, .order = slices->count};
    slices->count++;
    slices->positions += length;
    /* So the pieces never hold much more memory than their sum will. */
    if (slices->positions >= whole->shape.dims[axis]) bxi_gradient_sum_settle(sum);
}

bx_tensor *bxi_gradient_sum_take(bxi_gradient_sum *sum) {
    bxi_gradient_sum_settle(sum);
    bxi_value *whole = sum->whole;
    sum->whole = NULL;
    return whole ? bxi_tensor_adopt(whole) : NULL;
}

void bxi_gradient_sum_clear(bxi_gradient_sum *sum) {
    drop_slices(sum);
    bxi_release(sum->whole);
    sum->whole = NULL;
}

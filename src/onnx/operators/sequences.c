/*
 * Sequences of tensors. The run keeps the elements, and a sequence is a known vector of their places there.
 * So it passes through loops, branches and functions as any value does, and leaves nothing in a compiled
 * plan.
 */
#include "onnx/operator.h"

#include "base/memory.h"
#include "core/level.h"

static bxi_ints places_in(const bxi_onnx_call *op, size_t input) {
    if (bxi_onnx_input_value(op, input).is_sequence) return bxi_host_ints(op->in[input]);
    bxi_raise(BX_ERROR_FORMAT, "its input %zu is not a sequence", input);
    return (bxi_ints){0};
}

static bxi_onnx_value element_at(const bxi_onnx_call *op, int64_t place) {
    return op->run->elements->items[place];
}

/* Gives the new element's place. */
static int64_t keep_element(const bxi_onnx_call *op, bxi_onnx_value value) {
    bxi_onnx_elements *all = op->run->elements;
    if (value.is_sequence) bxi_raise(BX_ERROR_UNSUPPORTED, "a sequence of sequences is not supported");
    if (bxi_failed() || bxi_check_input(value.tensor) ||
        bxi_reserve(&all->items, &all->capacity, all->count + 1, sizeof value))
        return 0;
    bxi_dispatch_context saved = value.is_known ? bxi_suspend_transforms() : bxi_context;
    value.tensor = bx_keep(bx_snapshot(value.tensor));
    bxi_context = saved;
    all->items[all->count] = value;
    return (int64_t)all->count++;
}

static bx_tensor *upload_known(const int64_t *numbers, bx_shape shape) {
    bxi_dispatch_context saved = bxi_suspend_transforms();
    bx_tensor *result = bx_from_host(numbers, shape, BX_OPTS(tensor, BX_I64));
    bxi_context = saved;
    return result;
}

static bx_tensor *give_sequence(const bxi_onnx_call *op, size_t output, const int64_t *places, size_t count) {
    if (bxi_failed()) return NULL;
    op->out_known[output] = op->out_sequence[output] = true;
    return op->out[output] = upload_known(places, BX_SHAPE((int64_t)count));
}

/* A position that an input gives, which may count from the end. `stop` is the first that is out of range. */
static size_t position_in(const bxi_onnx_call *op, size_t input, size_t count, size_t stop) {
    int64_t given = bxi_host_int(op->in[input], (int64_t)stop - 1);
    int64_t position = given < 0 ? given + (int64_t)count : given;
    if (position >= 0 && position < (int64_t)stop) return (size_t)position;
    bxi_raise(BX_ERROR_INDEX, "position %" PRId64 " is out of range for a sequence of %zu", given, count);
    return 0;
}

static bx_tensor *construct(const bxi_onnx_call *op) {
    int64_t *places = bxi_scope_alloc(op->in_count, sizeof *places);
    for (size_t i = 0; places && i < op->in_count; i++)
        places[i] = keep_element(op, bxi_onnx_input_value(op, i));
    return give_sequence(op, 0, places, op->in_count);
}

static bx_tensor *length(const bxi_onnx_call *op) {
    op->out_known[0] = true;
    return upload_known(&(int64_t){(int64_t)places_in(op, 0).count}, BX_RANK0);
}

static bx_tensor *element(const bxi_onnx_call *op) {
    bxi_ints places = places_in(op, 0);
    size_t position = position_in(op, 1, places.count, places.count);
    if (bxi_failed() || !places.at) return NULL;
    bxi_onnx_value value = element_at(op, places.at[position]);
    return bxi_onnx_give(op, &value, 1);
}

static bx_tensor *insert(const bxi_onnx_call *op) {
    bxi_ints old = places_in(op, 0);
    size_t position = position_in(op, 2, old.count, old.count + 1);
    int64_t *places = bxi_scope_alloc(old.count + 1, sizeof *places);
    if (bxi_failed()) return NULL;
    for (size_t i = 0; i < old.count; i++) places[i + (i >= position)] = old.at[i];
    places[position] = keep_element(op, bxi_onnx_input_value(op, 1));
    return give_sequence(op, 0, places, old.count + 1);
}

static bx_tensor *erase(const bxi_onnx_call *op) {
    bxi_ints old = places_in(op, 0);
    size_t position = position_in(op, 1, old.count, old.count);
    int64_t *places = bxi_scope_alloc(old.count, sizeof *places);
    if (bxi_failed()) return NULL;
    for (size_t i = 0; i + 1 < old.count; i++) places[i] = old.at[i + (i >= position)];
    return give_sequence(op, 0, places, old.count - 1);
}

/* Without sizes the parts are single slices. One size of rank 0 is each part's, and the last may be smaller.
 */
static bx_tensor *split(const bxi_onnx_call *op) {
    bxi_onnx_value whole = bxi_onnx_input_value(op, 0);
    int axis = bxi_attribute_axis(op, 0, bx_rank(whole.tensor));
    bool is_listed = bx_rank(op->in[1]) > 0, drops_axis = !op->in[1] && !bxi_attribute_int(op, "keepdims", 1);
    bxi_ints sizes = bxi_host_ints(is_listed ? op->in[1] : NULL);
    int64_t size = bx_dim(whole.tensor, axis), each = is_listed ? 1 : bxi_host_int(op->in[1], 1);
    if (each < 1) return bxi_onnx_refuse(BX_ERROR_SHAPE, "a part cannot have the size %" PRId64, each);
    size_t count = is_listed ? sizes.count : (size_t)(size ? (size - 1) / each + 1 : 0);
    int64_t *places = bxi_scope_alloc(count, sizeof *places);
    bx_tensor **parts = bxi_scope_tensors(count);
    if (bxi_failed()) return NULL;
    bxi_dispatch_context saved = whole.is_known ? bxi_suspend_transforms() : bxi_context;
    if (is_listed) bx_split(whole.tensor, axis, sizes.at, parts, count);
    for (size_t i = 0; i < count && !bxi_failed(); i++) {
        int64_t start = (int64_t)i * each;
        if (!is_listed)
            parts[i] = bx_slice(whole.tensor, axis, start, each < size - start ? start + each : size, 1);
        places[i] = keep_element(
            op, (bxi_onnx_value){drops_axis ? bx_squeeze(parts[i], axis) : parts[i], whole.is_known});
    }
    bxi_context = saved;
    return give_sequence(op, 0, places, count);
}

static bx_tensor *concatenate(const bxi_onnx_call *op) {
    bxi_ints places = places_in(op, 0);
    if (places.count == 0) return bxi_onnx_refuse(BX_ERROR_SHAPE, "an empty sequence has nothing to join");
    bx_tensor **parts = bxi_scope_tensors(places.count);
    if (!parts) return NULL;
    bool is_known = true, stacks = bxi_attribute_int(op, "new_axis", 0);
    for (size_t i = 0; i < places.count; i++) is_known &= element_at(op, places.at[i]).is_known;
    for (size_t i = 0; i < places.count; i++) {
        bxi_onnx_value value = element_at(op, places.at[i]);
        parts[i] = is_known ? value.tensor : bxi_onnx_place(op->run, value);
    }
    op->out_known[0] = is_known;
    int axis = bxi_attribute_axis(op, 0, bx_rank(parts[0]) + stacks);
    bxi_dispatch_context saved = is_known ? bxi_suspend_transforms() : bxi_context;
    bx_tensor *joined = (stacks ? bx_stack : bx_concat)((bx_list){places.count, parts}, axis);
    bxi_context = saved;
    return joined;
}

/* Each further input is a sequence of the same length, or a tensor that every step gets whole. */
static bx_tensor *map(const bxi_onnx_call *op) {
    const bxi_onnx_graph *body = bxi_onnx_subgraph(op, "body", op->in_count, op->out_count);
    size_t steps = places_in(op, 0).count;
    bxi_ints *given = bxi_scope_alloc(op->in_count, sizeof *given);
    int64_t *places = bxi_scope_alloc(op->out_count * steps, sizeof *places);
    bxi_onnx_value *values = body ? bxi_scope_alloc(op->in_count + body->output_count, sizeof *values) : NULL;
    if (!values) return NULL;
    for (size_t i = 0; i < op->in_count && !bxi_failed(); i++) {
        values[i] = bxi_onnx_input_value(op, i);
        if (bxi_check_input(op->in[i]) || !values[i].is_sequence) continue;
        given[i] = places_in(op, i);
        if (given[i].count != steps)
            bxi_raise(BX_ERROR_SHAPE, "its sequences have %zu and %zu elements", steps, given[i].count);
    }
    for (size_t step = 0; step < steps && !bxi_failed(); step++) {
        for (size_t i = 0; i < op->in_count; i++)
            if (given[i].count) values[i] = element_at(op, given[i].at[step]);
        if (bxi_onnx_run_graph(op->run, body, values, values + op->in_count)) break;
        for (size_t i = 0; i < op->out_count; i++)
            places[i * steps + step] = keep_element(op, values[op->in_count + i]);
    }
    for (size_t i = 0; i < op->out_count && !bxi_failed(); i++)
        give_sequence(op, i, places + i * steps, steps);
    return op->out[0];
}

#define MAKES_SEQUENCE .is_control_flow = true
#define TAKES_SEQUENCE .sequence_inputs = BXI_INPUT(0), .is_control_flow = true

const bxi_onnx_operator bxi_onnx_sequences[] = {
    {"ConcatFromSequence", concatenate, 1, .attributes = "axis new_axis", TAKES_SEQUENCE},
    {"SequenceAt", element, 2, .host_inputs = BXI_INPUT(1), TAKES_SEQUENCE},
    {"SequenceConstruct", construct, 1, BXI_VARIADIC, MAKES_SEQUENCE},
    {"SequenceEmpty", construct, .attributes = "dtype", MAKES_SEQUENCE},
    {"SequenceErase", erase, 1, 2, .host_inputs = BXI_INPUT(1), TAKES_SEQUENCE},
    {"SequenceInsert", insert, 2, 3, .host_inputs = BXI_INPUT(2), TAKES_SEQUENCE},
    {"SequenceLength", length, 1, TAKES_SEQUENCE},
    {"SequenceMap", map, 1, BXI_VARIADIC, "body", BXI_VARIADIC, .sequence_inputs = BXI_INPUTS_FROM(0),
     .is_control_flow = true},
    {"SplitToSequence", split, 1, 2, "axis keepdims", .host_inputs = BXI_INPUT(1), MAKES_SEQUENCE},
    {0},
};

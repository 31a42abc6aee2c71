#include "ops/onnx/emit.h"

#include "ops/onnx/tracer.h"

enum {
    PATH_CAPACITY = 256,
    MOST_NUMBERS = 2 * BX_MAX_RANK
};

int bxi_export_opset(void) {
    return bxi_current_tracer()->graph->opset;
}

static bx_tensor *symbol_for(const bxi_export_value *value, bx_dtype dtype, bx_device device) {
    if (!value) return bxi_tensor_error();
    bxi_array array = bxi_array_dense(dtype, device, &value->shape, BX_LAYOUT_ROW_MAJOR);
    return bxi_tensor_adopt(bxi_tracer_symbol(bxi_current_tracer(), value, &array));
}

bx_tensor *bxi_exported_tensor(const bxi_export_value *value, const bx_tensor *like) {
    return symbol_for(value, like->array->dtype, like->array->device);
}

/* ---- Nodes ---- */

static bxi_export_node *add_node(const char *op, bx_list inputs, size_t count,
                                 const bxi_export_attribute *attributes) {
    bxi_export_graph *graph = bxi_current_tracer()->graph;
    while (inputs.count > 0 && !inputs.items[inputs.count - 1]) inputs.count--;
    /* A constant may need nodes of its own, which must come first. */
    bxi_export_value **in = bxi_scope_alloc(inputs.count, sizeof(void *));
    for (size_t i = 0; in && i < inputs.count; i++)
        if (inputs.items[i]) in[i] = bxi_export_value_of(inputs.items[i]);
    if (!in || bxi_failed()) return NULL;

    char path[PATH_CAPACITY];
    bxi_location_path(path, sizeof path);
    const char *latest = graph->node_count ? graph->nodes[graph->node_count - 1]->path : "";
    const char *kept = strcmp(path, latest) == 0 ? latest : bxi_export_copy_text(graph, path);
    bxi_export_node *node = kept ? bxi_export_add_node(graph, op, inputs.count, count, attributes) : NULL;
    if (!node) return NULL;
    node->path = kept;
    memcpy(node->in, in, inputs.count * sizeof(void *));
    return node;
}

void bxi_emit_many(const char *op, bx_list inputs, const bxi_array *likes, bx_tensor **outputs, size_t count,
                   const bxi_export_attribute *attributes) {
    bxi_export_node *node = add_node(op, inputs, count, attributes);
    for (size_t i = 0; i < count; i++) {
        bxi_export_value *value =
            node ? bxi_export_add_value(bxi_current_tracer()->graph, likes[i].dtype, &likes[i].shape) : NULL;
        if (value) {
            value->maker = node;
            node->out[i] = value;
        }
        outputs[i] = symbol_for(value, likes[i].dtype, likes[i].device);
    }
}

bx_tensor *bxi_emit(const char *op, bx_list inputs, const bxi_array *like,
                    const bxi_export_attribute *attributes) {
    bx_tensor *result;
    bxi_emit_many(op, inputs, like, &result, 1, attributes);
    return result;
}

bx_tensor *bxi_emitted_source(bx_tensor *x, const char *op) {
    const bxi_export_value *value = bxi_export_value_of(x);
    return bxi_export_is_made_by(value, op) ? bxi_exported_tensor(value->maker->in[0], x) : NULL;
}

/* ---- Broadcasting ---- */

bx_tensor *bxi_before_expansion(bx_tensor *x) {
    const bxi_export_value *value = bxi_export_value_of(x);
    return bxi_exported_tensor(bxi_export_is_made_by(value, "Expand") ? value->maker->in[0] : value, x);
}

bx_tensor *bxi_emit_expansion(bx_tensor *x, const bx_shape *shape) {
    if (bxi_failed() || bxi_shape_equal(&x->array->shape, shape)) return x;
    /* A size that stays is given as 1, so that it need not be computed from the batch. */
    bx_shape target = *shape;
    for (int axis = 0, added = shape->rank - bx_rank(x); axis < bx_rank(x); axis++)
        if (bx_dim(x, axis) == target.dims[added + axis]) target.dims[added + axis] = 1;
    bxi_array like = *x->array;
    like.shape = *shape;
    return bxi_emit("Expand", BX_LIST(x, bxi_emit_integers(target.dims, target.rank)), &like, NULL);
}

bx_tensor *bxi_emit_elementwise(const char *op, bx_list inputs, const bxi_array *like,
                                const bxi_export_attribute *attributes) {
    bx_tensor **in = bxi_scope_tensors(inputs.count);
    if (!in) return bxi_tensor_error();
    bxi_array compact = {.dtype = like->dtype, .device = like->device};
    for (size_t i = 0; i < inputs.count; i++) {
        in[i] = bxi_before_expansion(inputs.items[i]);
        bxi_shape_broadcast(&compact.shape, &in[i]->array->shape);
    }
    return bxi_emit_expansion(bxi_emit(op, (bx_list){inputs.count, in}, &compact, attributes), &like->shape);
}

/* ---- Constants ---- */

static bx_tensor *emit_numbers(const bxi_number *numbers, bx_shape shape, bx_dtype dtype, bx_device device) {
    return symbol_for(bxi_export_add_numbers(bxi_current_tracer()->graph, dtype, &shape, numbers), dtype,
                      device);
}

bx_tensor *bxi_emit_integers(const int64_t *values, int count) {
    bxi_number numbers[MOST_NUMBERS];
    for (int i = 0; i < count; i++) numbers[i] = bxi_integer_number(values[i]);
    return emit_numbers(numbers, BX_SHAPE(count), BX_I64, BX_CPU);
}

bx_tensor *bxi_emit_reals(const double *values, int count) {
    bxi_number numbers[MOST_NUMBERS];
    for (int i = 0; i < count; i++) numbers[i] = bxi_real_number(values[i]);
    return emit_numbers(numbers, BX_SHAPE(count), BX_F32, BX_CPU);
}

bx_tensor *bxi_number_like(const bx_tensor *x, double value) {
    const bxi_array *like = x->array;
    return bxi_constant(bxi_round_number(bxi_real_number(value), like->dtype), like->dtype, like->device,
                        &BX_RANK0);
}

/* Each element of a ramp is its own offset: the first one's, and a multiple of each axis's stride. */
static bx_tensor *emit_ramp(const bxi_array *array) {
    bx_tensor *sum = NULL;
    int64_t first = array->offset;
    for (int axis = 0; axis < array->shape.rank && !bxi_failed(); axis++) {
        int64_t size = array->shape.dims[axis], stride = array->strides[axis];
        if (size == 1 || stride == 0) continue;
        bxi_array like = {.dtype = BX_I64, .device = array->device, .shape = BX_SHAPE(size)};
        bx_list bounds = BX_LIST(bx_integer(first), bx_integer(first + size * stride), bx_integer(stride));
        bx_shape line = {.rank = array->shape.rank - axis};
        for (int i = 0; i < line.rank; i++) line.dims[i] = i == 0 ? size : 1;
        sum = bxi_add_terms(sum, bx_reshape(bxi_emit("Range", bounds, &like, NULL), line));
        first = 0;
    }
    bxi_number only = bxi_integer_number(first);
    return sum ? bxi_before_expansion(sum) : emit_numbers(&only, BX_RANK0, BX_I64, array->device);
}

/* An axis that repeats its elements is stored once. */
static bx_tensor *emit_stored(const bxi_value *captured) {
    bxi_tracer *tracer = bxi_current_tracer();
    bxi_array distinct = captured->array;
    for (int axis = 0; axis < distinct.shape.rank; axis++)
        if (distinct.strides[axis] == 0 && distinct.shape.dims[axis] > 1) distinct.shape.dims[axis] = 1;
    bxi_export_value *value = bxi_export_add_value(tracer->graph, distinct.dtype, &distinct.shape);
    if (!value) return bxi_tensor_error();
    bxi_value *view = bxi_value_create(BXI_VALUE_STORED, &distinct);
    value->stored = bxi_export_hold(tracer->graph, view);
    bxi_release(view);
    return symbol_for(value->stored ? value : NULL, distinct.dtype, distinct.device);
}

static bx_tensor *emit_capture(const bxi_value *value) {
    const bxi_array *array = &value->array;
    bx_tensor *distinct = value->kind == BXI_VALUE_STORED ? emit_stored(value)
                          : value->kind == BXI_VALUE_IOTA
                              ? emit_ramp(array)
                              : emit_numbers(&value->number, BX_RANK0, array->dtype, array->device);
    return bxi_emit_expansion(distinct, &array->shape);
}

bxi_export_value *bxi_export_value_of(bx_tensor *x) {
    bxi_tracer *tracer = bxi_current_tracer();
    if (bxi_failed() || bxi_check_input(x) || bxi_check_input(x = bxi_resolve(x))) return NULL;
    const bxi_value *value = x->value;
    size_t place = value->slot;
    if (bxi_value_belongs_to(value, tracer->level.serial) ||
        bxi_map_get(&tracer->captures, value->id, &place))
        return tracer->graph->values[place];
    if (bxi_check_concrete(value, "be exported", "pass it as an input")) return NULL;
    bxi_export_value *made = bxi_export_value_of(emit_capture(value));
    return made && bxi_map_put(&tracer->captures, value->id, made->place) == BX_OK ? made : NULL;
}

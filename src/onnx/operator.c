/* The list of families, and what their operators share. */
#include "onnx/operator.h"

#include "core/host.h"
#include "core/level.h"

#include <float.h>
#include <math.h>
#include <string.h>

static const bxi_onnx_operator *const families[] = {
    bxi_onnx_activations,  bxi_onnx_arithmetic, bxi_onnx_attention, bxi_onnx_control,    bxi_onnx_creation,
    bxi_onnx_detection,    bxi_onnx_indexing,   bxi_onnx_losses,    bxi_onnx_norms,      bxi_onnx_products,
    bxi_onnx_quantisation, bxi_onnx_random,     bxi_onnx_recurrent, bxi_onnx_reductions, bxi_onnx_resampling,
    bxi_onnx_sequences,    bxi_onnx_shapes,     bxi_onnx_signals,   bxi_onnx_windows,
};

const bxi_onnx_operator *bxi_onnx_find_operator(const char *name) {
    for (size_t i = 0; i < BXI_COUNT(families); i++)
        for (const bxi_onnx_operator *row = families[i]; row->name; row++)
            if (strcmp(row->name, name) == 0) return row;
    return NULL;
}

const char *bx_onnx_operator(size_t index) {
    for (size_t i = 0; i < BXI_COUNT(families); i++)
        for (const bxi_onnx_operator *row = families[i]; row->name; row++)
            if (index-- == 0) return row->name;
    return NULL;
}

int bxi_onnx_find_word(const char *words, const char *word, size_t length) {
    for (int position = 0; words && *words; position++) {
        size_t own = strcspn(words, " ");
        if (own == length && memcmp(words, word, length) == 0) return position;
        words += own + (words[own] == ' ');
    }
    return -1;
}

/* ---- Attributes ---- */

const Onnx__AttributeProto *bxi_attribute(const bxi_onnx_call *op, const char *name) {
    const Onnx__NodeProto *node = op->node->proto;
    for (size_t i = 0; i < node->n_attribute; i++)
        if (strcmp(node->attribute[i]->name, name) == 0) return node->attribute[i];
    return NULL;
}

/* The first exporters left the type out. */
static const Onnx__AttributeProto *typed(const bxi_onnx_call *op, const char *name,
                                         Onnx__AttributeProto__AttributeType type, const char *wanted) {
    const Onnx__AttributeProto *found = bxi_attribute(op, name);
    if (!found || !found->has_type || found->type == type) return found;
    bxi_raise(BX_ERROR_FORMAT, "the attribute '%s' is not %s", name, wanted);
    return NULL;
}

#define TYPED(op, name, type, wanted) typed(op, name, ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__##type, wanted)

int64_t bxi_attribute_int(const bxi_onnx_call *op, const char *name, int64_t fallback) {
    const Onnx__AttributeProto *found = TYPED(op, name, INT, "an integer");
    return found ? found->i : fallback;
}

double bxi_attribute_real(const bxi_onnx_call *op, const char *name, double fallback) {
    const Onnx__AttributeProto *found = TYPED(op, name, FLOAT, "a float");
    return found ? found->f : fallback;
}

bxi_ints bxi_attribute_ints(const bxi_onnx_call *op, const char *name) {
    const Onnx__AttributeProto *found = TYPED(op, name, INTS, "a list of integers");
    return found ? (bxi_ints){found->n_ints, found->ints} : (bxi_ints){0};
}

bxi_reals bxi_attribute_reals(const bxi_onnx_call *op, const char *name) {
    const Onnx__AttributeProto *found = TYPED(op, name, FLOATS, "a list of floats");
    double *numbers = found ? bxi_scope_alloc(found->n_floats, sizeof *numbers) : NULL;
    if (!numbers) return (bxi_reals){0};
    for (size_t i = 0; i < found->n_floats; i++) numbers[i] = found->floats[i];
    return (bxi_reals){found->n_floats, numbers};
}

const char *bxi_attribute_text(const bxi_onnx_call *op, const char *name) {
    const Onnx__AttributeProto *found = TYPED(op, name, STRING, "text");
    char *text = found && found->s.len ? bxi_scope_alloc(found->s.len + 1, 1) : NULL;
    return bxi_onnx_name(text ? memcpy(text, found->s.data, found->s.len) : NULL);
}

int64_t bxi_attribute_size(const bxi_onnx_call *op, const char *name) {
    int64_t size = bxi_attribute_int(op, name, 0);
    if (size > 0 && size <= INT32_MAX) return size;
    bxi_raise(BX_ERROR_FORMAT, "the attribute '%s' must be from 1 to %d, not %" PRId64, name, INT32_MAX,
              size);
    return 1;
}

int bxi_attribute_choice(const bxi_onnx_call *op, const char *name, const char *choices) {
    const char *text = bxi_attribute_text(op, name);
    int position = *text ? bxi_onnx_find_word(choices, text, strlen(text)) : 0;
    if (position >= 0) return position;
    bxi_raise(BX_ERROR_UNSUPPORTED, "the %s '%s' is not supported, only: %s", name, text, choices);
    return 0;
}

bx_dtype bxi_attribute_dtype(const bxi_onnx_call *op, const char *name, bx_dtype fallback) {
    bx_dtype dtype = bxi_onnx_dtype(bxi_attribute_int(op, name, 0));
    if (!dtype) dtype = fallback;
    /* Shape arithmetic keeps the file's precision. */
    return dtype == op->run->file_float && !op->is_folding ? op->run->own_float : dtype;
}

int bxi_attribute_axis(const bxi_onnx_call *op, int64_t fallback, int rank) {
    return bxi_onnx_axis(bxi_attribute_int(op, "axis", fallback), rank);
}

/* ---- Inputs that are read on the host ---- */

static const void *host_elements(bx_tensor *x, bx_dtype dtype) {
    if (!x || bxi_check_input(x)) return NULL;
    x = bxi_resolve(x);
    if (bxi_check_concrete(x->value, "set a shape or a setting", "run this model eagerly")) return NULL;
    bxi_dispatch_context saved = bxi_suspend_transforms();
    const void *elements = bxi_read_elements(bx_cast(x, dtype));
    bxi_context = saved;
    return elements;
}

bxi_ints bxi_host_ints(bx_tensor *x) {
    const int64_t *elements = host_elements(x, BX_I64);
    return (bxi_ints){elements ? (size_t)bx_numel(x) : 0, elements};
}

bxi_reals bxi_host_reals(bx_tensor *x) {
    const double *elements = host_elements(x, BX_F64);
    return (bxi_reals){elements ? (size_t)bx_numel(x) : 0, elements};
}

static const void *host_element(bx_tensor *x, bx_dtype dtype) {
    if (!x || bx_numel(x) == 1) return host_elements(x, dtype);
    bxi_raise(BX_ERROR_SHAPE, "an input of shape %s should hold one number", BXI_SHAPE_TEXT(x->array->shape));
    return NULL;
}

int64_t bxi_host_int(bx_tensor *x, int64_t fallback) {
    const int64_t *element = host_element(x, BX_I64);
    return element ? *element : fallback;
}

double bxi_host_real(bx_tensor *x, double fallback) {
    const double *element = host_element(x, BX_F64);
    return element ? *element : fallback;
}

bxi_ints bxi_attribute_or_input(const bxi_onnx_call *op, const char *name, size_t input) {
    return op->in[input] ? bxi_host_ints(op->in[input]) : bxi_attribute_ints(op, name);
}

/* ---- Axes and shapes ---- */

int bxi_onnx_axis(int64_t axis, int rank) {
    if (axis >= -rank && axis < rank) return (int)(axis < 0 ? axis + rank : axis);
    bxi_raise(BX_ERROR_SHAPE, "axis %" PRId64 " is out of range for rank %d", axis, rank);
    return 0;
}

static bool fits_a_rank(bxi_ints list) {
    if (list.count <= BX_MAX_RANK) return true;
    bxi_raise(BX_ERROR_SHAPE, "%zu axes are more than the %d that Borax allows", list.count, BX_MAX_RANK);
    return false;
}

bx_axes bxi_onnx_axes(bxi_ints axes, int rank) {
    bx_axes result = {0};
    if (!fits_a_rank(axes)) return result;
    for (size_t i = 0; i < axes.count; i++) result.at[result.count++] = bxi_onnx_axis(axes.at[i], rank);
    bxi_axis_mask mask;
    return bxi_failed() || bxi_axes_resolve(&result, rank, &mask) ? (bx_axes){0} : result;
}

bx_shape bxi_onnx_shape(bxi_ints sizes) {
    bx_shape shape = {0};
    if (!fits_a_rank(sizes)) return shape;
    for (size_t i = 0; i < sizes.count; i++) shape.dims[shape.rank++] = sizes.at[i];
    return shape;
}

/* ---- Small things that several families need ---- */

bx_tensor *bxi_onnx_unary(const bxi_onnx_call *op) {
    return op->node->row->unary(op->in[0]);
}

bx_tensor *bxi_onnx_operand(const bx_tensor *x, double number) {
    if (bx_dtype_is_float(bx_dtype_of(x))) return bx_scalar(number);
    if (number == trunc(number)) return bx_integer(bxi_real_number(number).integer);
    return bx_full(BX_RANK0, number, BX_OPTS(tensor, BX_F64, bx_device_of(x)));
}

double bxi_onnx_largest(bx_dtype dtype) {
    return dtype == BX_F64 ? DBL_MAX : dtype == BX_F32 ? FLT_MAX : dtype == BX_BF16 ? 0x1.fep127 : 0x1.ffcp15;
}

int64_t bxi_onnx_span(const bx_tensor *x, int first, int stop) {
    int64_t product = 1;
    for (int axis = first; axis < stop; axis++) product *= bx_dim(x, axis);
    return product;
}

bx_axes bxi_onnx_axes_from(int first, int rank) {
    bx_axes axes = {0};
    for (int axis = first; axis < rank; axis++) axes.at[axes.count++] = axis;
    return axes;
}

bx_tensor *bxi_onnx_along(bx_tensor *vector, int axis, int rank) {
    bx_shape shape = {rank};
    for (int i = 0; i < rank; i++) shape.dims[i] = i == axis ? bx_numel(vector) : 1;
    return bx_reshape(vector, shape);
}

bx_tensor *bxi_onnx_positions(const bxi_onnx_call *op, int64_t count) {
    return bx_arange(0, (double)count, 1, BX_OPTS(tensor, BX_I64, op->device));
}

bx_tensor *bxi_onnx_upload(const bxi_onnx_call *op, const void *data, bx_shape shape, bx_dtype dtype) {
    bxi_dispatch_context saved = bxi_suspend_transforms();
    bx_tensor *result = bx_from_host(data, shape, BX_OPTS(tensor, dtype, op->device));
    bxi_context = saved;
    return result;
}

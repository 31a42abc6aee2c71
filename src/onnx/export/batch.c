/*
 * A graph whose batch may vary. C code reads sizes as plain numbers, so no trace shows which come from the
 * batch. The function is therefore traced with three batches, and each number that differs gets a formula.
 * Traces with many other batches must then be the very graph that the formulas predict.
 */
#include "formats/elements.h"
#include "onnx/export/export.h"

#include <borax/elementwise.h>
#include <borax/index.h>
#include <borax/random.h>
#include <borax/reduce.h>
#include <borax/shape.h>

#include <inttypes.h>
#include <math.h>

#define WAY_OUT "To export it for the example's batch alone, ask for a fixed batch"

/* Odd and even, and unlike the sizes that networks have. The first two are small, for code that loops over
 * samples. */
static const int64_t fitted_batches[] = {19, 46, 151};
static const int64_t checked_batches[] = {1, 2, 3, 4, 5, 6, 7, 8, 16, 32, 64, 256, 1000, 100003};

enum {
    FITTED = BXI_COUNT(fitted_batches),
    /*
     * A small batch can coincide with another size, and ops skip a broadcast or a reshape that changes
     * nothing. So up to here, another graph is accepted if it gives the same results.
     */
    LARGEST_BATCH_TO_RUN = 8,
    MESSAGE_CAPACITY = 1024
};

typedef struct generaliser {
    const bxi_export_subject *subject;
    bxi_export_graph *graph; /* traced with the first of the fitted batches */
    bxi_batch_formula **formulas;
    bxi_varying_axes *outputs;
} generaliser;

bx_status bxi_export_trace_batch(bxi_export_graph *graph, const bxi_export_subject *subject, int64_t batch) {
    graph->opset = subject->opset;
    bxi_array *inputs = bxi_scope_alloc(subject->examples.count, sizeof *inputs);
    if (!inputs) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < subject->examples.count; i++) {
        bxi_array like = *subject->examples.items[i]->array;
        if (subject->batch_axes[i] != BX_UNMAPPED) like.shape.dims[subject->batch_axes[i]] = batch;
        BXI_TRY(bxi_shape_check(&like.shape));
        inputs[i] = bxi_array_dense(like.dtype, like.device, &like.shape, BX_LAYOUT_ROW_MAJOR);
    }
    return bxi_export_trace(graph, subject->function, subject->context, inputs, subject->examples.count,
                            subject->output_count);
}

/* ---- Comparing two traces ---- */

static bool are_same_tensor(bx_tensor *a, bx_tensor *b) {
    if (!bxi_shape_equal(&a->array->shape, &b->array->shape)) return false;
    if (a->value == b->value ||
        (a->array->storage && a->array->storage == b->array->storage &&
         a->array->offset == b->array->offset && bxi_array_same_strides(a->array, b->array)))
        return true;
    bx_scope scope = bx_scope_begin();
    const void *first = NULL, *second = NULL;
    size_t bytes = 0, other_bytes = 0;
    bool are_same = !bxi_host_elements(a, &first, &bytes) && !bxi_host_elements(b, &second, &other_bytes) &&
                    bytes == other_bytes && (bytes == 0 || memcmp(first, second, bytes) == 0);
    bxi_scope_finish(scope);
    return are_same;
}

/* Without formulas yet, numbers may be any. */
static bool values_match(const generaliser *self, const bxi_export_value *own, const bxi_export_value *other,
                         int64_t batch) {
    if (!own || !other) return own == other;
    if (own->place != other->place || own->dtype != other->dtype || own->shape.rank != other->shape.rank ||
        !own->stored != !other->stored || !own->numbers != !other->numbers)
        return false;
    if (own->stored) return are_same_tensor(own->stored, other->stored);
    if (!own->numbers) return true;
    if (!bxi_shape_equal(&own->shape, &other->shape)) return false;
    const bxi_batch_formula *formulas = self->formulas ? self->formulas[own->place] : NULL;
    for (int64_t i = 0; self->formulas && i < bxi_shape_numel(&own->shape); i++)
        if (formulas && bxi_formula_varies(&formulas[i])
                ? !bxi_formula_gives(&formulas[i], batch, other->numbers[i].real, own->dtype)
                : !bxi_is_same_number(own->numbers[i], other->numbers[i]))
            return false;
    return true;
}

static bool attributes_match(const bxi_export_attribute *a, const bxi_export_attribute *b) {
    return strcmp(a->name, b->name) == 0 && a->count == b->count &&
           memcmp(a->ints, b->ints, sizeof a->ints) == 0 &&
           bxi_is_same_number(bxi_real_number(a->real), bxi_real_number(b->real)) &&
           (a->kind != BXI_ATTRIBUTE_TEXT || strcmp(a->text, b->text) == 0);
}

static bool nodes_match(const generaliser *self, const bxi_export_node *own, const bxi_export_node *other,
                        int64_t batch) {
    bool match = strcmp(own->op, other->op) == 0 && own->in_count == other->in_count &&
                 own->out_count == other->out_count && own->attribute_count == other->attribute_count;
    for (size_t i = 0; match && i < own->attribute_count; i++)
        match = attributes_match(&own->attributes[i], &other->attributes[i]);
    for (size_t i = 0; match && i < own->in_count; i++)
        match = values_match(self, own->in[i], other->in[i], batch);
    return match;
}

/* Where a trace first differs from the graph, in memory that the scope frees. NULL if it does not. */
static const char *find_difference(const generaliser *self, const bxi_export_graph *other, int64_t batch) {
    const bxi_export_graph *own = self->graph;
    for (size_t i = 0; i < own->node_count && i < other->node_count; i++) {
        const bxi_export_node *node = own->nodes[i];
        if (nodes_match(self, node, other->nodes[i], batch)) continue;
        const char *place = bxi_onnx_text("a %s node%s%s", node->op, *node->path ? " of " : "", node->path);
        return place ? place : "a node";
    }
    bool match = own->node_count == other->node_count;
    for (size_t i = 0; match && i < own->output_count; i++)
        match = values_match(self, own->outputs[i], other->outputs[i], batch);
    return match ? NULL : "the outputs";
}

static bx_status refuse_difference(int64_t batch, const char *place) {
    BXI_TRY(bx_scope_status());
    return bxi_fail(
        BX_ERROR_UNSUPPORTED,
        "the batch cannot vary: with %" PRId64 " sample%s the function differs, at %s, from what it is "
        "with %" PRId64 ". A branch, a loop or a table in its C code may depend on the batch. " WAY_OUT,
        batch, batch == 1 ? "" : "s", place, fitted_batches[0]);
}

static void note_output_sizes(const generaliser *self, const bxi_export_graph *other, int64_t batch) {
    for (size_t i = 0; i < other->output_count; i++) {
        const bx_shape *own = &self->graph->outputs[i]->shape, *shape = &other->outputs[i]->shape;
        for (int axis = 0; axis < own->rank; axis++) {
            if (shape->dims[axis] != own->dims[axis]) self->outputs[i].all |= 1U << axis;
            if (shape->dims[axis] != batch) self->outputs[i].batch &= ~(1U << axis);
        }
    }
}

/* ---- Fitting ---- */

/* Gives the function's own status. Only a lack of memory is raised, and `message` has any other error. */
static bx_status try_trace(bxi_export_graph *graph, const bxi_export_subject *subject, int64_t batch,
                           char *message) {
    bx_scope attempt = bxi_attempt_begin();
    bxi_export_trace_batch(graph, subject, batch);
    bx_status status = bxi_attempt_end(attempt, message, MESSAGE_CAPACITY);
    if (status == BX_ERROR_MEMORY) bxi_raise_out_of_memory();
    return status;
}

static bx_status refuse_failure(int64_t batch, const char *message) {
    BXI_TRY(bx_scope_status());
    return bxi_fail(BX_ERROR_UNSUPPORTED,
                    "the batch cannot vary: with %" PRId64 " samples the function fails (%s). " WAY_OUT,
                    batch, message);
}

static bx_status fit_formulas(generaliser *self, bxi_export_graph *const *traces) {
    self->formulas = bxi_scope_alloc(self->graph->value_count, sizeof(void *));
    if (!self->formulas) return BX_ERROR_MEMORY;
    for (size_t place = 0; place < self->graph->value_count; place++) {
        const bxi_export_value *value = self->graph->values[place];
        size_t count = value->numbers ? (size_t)bxi_shape_numel(&value->shape) : 0;
        for (size_t i = 0; i < count; i++) {
            double numbers[FITTED];
            for (size_t k = 0; k < FITTED; k++) numbers[k] = traces[k]->values[place]->numbers[i].real;
            if (!isfinite(numbers[0]) || (numbers[0] == numbers[1] && numbers[0] == numbers[2])) continue;
            if (!self->formulas[place])
                self->formulas[place] = bxi_scope_alloc(count, sizeof(bxi_batch_formula));
            if (!self->formulas[place]) return BX_ERROR_MEMORY;
            self->formulas[place][i] = bxi_fit_formula(fitted_batches, numbers);
        }
    }
    return BX_OK;
}

static bx_status fit(generaliser *self, bxi_export_graph *const *traces) {
    char message[MESSAGE_CAPACITY];
    for (size_t i = 0; i < FITTED; i++) {
        if (try_trace(traces[i], self->subject, fitted_batches[i], message))
            return refuse_failure(fitted_batches[i], message);
        const char *place = find_difference(self, traces[i], fitted_batches[i]);
        if (place) return refuse_difference(fitted_batches[i], place);
    }
    BXI_TRY(fit_formulas(self, traces));
    for (size_t i = 0; i < self->graph->output_count; i++) self->outputs[i].batch = ~0U;
    for (size_t i = 0; i < FITTED; i++) {
        const char *place = find_difference(self, traces[i], fitted_batches[i]);
        if (place) return refuse_difference(fitted_batches[i], place);
        note_output_sizes(self, traces[i], fitted_batches[i]);
    }
    return bx_scope_status();
}

/* ---- Checking ---- */

/* Sets `*place` if the trace is not what the formulas predict. A function need not take every batch. */
static bx_status check_trace(const generaliser *self, int64_t batch, const char **place) {
    bxi_export_graph trace = {0};
    char message[MESSAGE_CAPACITY];
    bx_status status = try_trace(&trace, self->subject, batch, message);
    if (status == BX_OK) *place = find_difference(self, &trace, batch);
    if (status == BX_OK && !*place) note_output_sizes(self, &trace, batch);
    bxi_export_clear(&trace);
    if (status != BX_OK && status != BX_ERROR_SHAPE && status != BX_ERROR_INDEX &&
        status != BX_ERROR_ARGUMENT)
        return refuse_failure(batch, message);
    return *place && batch > LARGEST_BATCH_TO_RUN ? refuse_difference(batch, *place) : bx_scope_status();
}

/* The example's samples in turn, each a little changed. An example of zeros or ones gives only a shape. */
static bx_tensor *sample_like(bx_tensor *example, int axis, int64_t batch, bx_tensor *generator) {
    bx_tensor *x = bx_snapshot(example);
    bool has_values = x->value->kind != BXI_VALUE_CONSTANT && bx_numel(x) > 0;
    bx_shape shape = bx_shape_of(x);
    if (axis != BX_UNMAPPED) shape.dims[axis] = batch;
    if (!has_values) x = bx_zeros(shape, BX_LIKE(x));
    if (has_values && axis != BX_UNMAPPED) {
        bx_tensor *turns =
            bx_arange(0, (double)batch, 1, BX_OPTS(tensor, .dtype = BX_I64, .device = bx_device_of(x)));
        x = bx_take(x, bx_mod(turns, bx_integer(bx_dim(x, axis))), axis);
    }
    if (!bxi_is_float(bx_dtype_of(x))) return x;
    bx_tensor *noise =
        has_values ? bx_uniform(generator, shape, 0.9, 1, NULL) : bx_normal(generator, shape, 0, 1, NULL);
    noise = bx_to_device(bx_cast(noise, bxi_export_dtype(bx_dtype_of(x))), bx_device_of(x));
    return has_values ? bx_mul(bx_cast(x, bx_dtype_of(noise)), noise) : noise;
}

static bool results_agree(bx_tensor *found, bx_tensor *expected) {
    if (!bxi_shape_equal(&found->array->shape, &expected->array->shape)) return false;
    if (bx_numel(found) == 0) return true;
    double tolerance = bxi_is_half(bx_dtype_of(found)) ? 1e-2 : bxi_is_float(bx_dtype_of(found)) ? 1e-5 : 0;
    found = bx_cast(found, BX_F64);
    expected = bx_cast(expected, BX_F64);
    bx_tensor *largest = bx_max(bx_where(bx_isfinite(expected), bx_abs(expected), bx_scalar(0)), NULL);
    bx_tensor *is_near = bx_less_equal(bx_abs(bx_sub(found, expected)), bx_mul_scalar(largest, tolerance));
    bx_tensor *is_same =
        bx_logical_or(bx_equal(found, expected), bx_logical_and(bx_isnan(found), bx_isnan(expected)));
    return bx_item(bx_all(bx_logical_or(is_near, is_same), NULL)) == 1;
}

/* Runs the graph for any batch beside the one that was traced for this batch. */
static bool graphs_agree(const generaliser *self, const bxi_export_graph *trace, int64_t batch) {
    bx_list examples = self->subject->examples;
    bx_tensor **inputs = bxi_scope_tensors(examples.count + 2 * trace->output_count);
    if (!inputs) return false;
    bx_tensor **expected = inputs + examples.count, **found = expected + trace->output_count;
    bx_tensor *generator = bx_generator(0, BX_CPU);
    bx_device device = bx_device_of(examples.items[0]);
    for (size_t i = 0; i < examples.count; i++)
        inputs[i] = bx_to_device(
            sample_like(examples.items[i], self->subject->batch_axes[i], batch, generator), device);
    bx_free(generator);
    bool agree = !bxi_failed() &&
                 !bxi_export_run(trace, (bx_list){examples.count, inputs}, device, expected) &&
                 !bxi_export_run(self->graph, (bx_list){examples.count, inputs}, device, found);
    for (size_t i = 0; agree && i < trace->output_count; i++) agree = results_agree(found[i], expected[i]);
    return agree;
}

static bx_status check_results(const generaliser *self, int64_t batch, const char *place) {
    bxi_export_graph trace = {0};
    bx_scope attempt = bxi_attempt_begin();
    bool agree =
        bxi_export_trace_batch(&trace, self->subject, batch) == BX_OK && graphs_agree(self, &trace, batch);
    if (agree) note_output_sizes(self, &trace, batch);
    bxi_export_clear(&trace);
    bx_status status = bxi_attempt_end(attempt, NULL, 0);
    if (status == BX_ERROR_MEMORY) bxi_raise_out_of_memory();
    return agree && status == BX_OK ? BX_OK : refuse_difference(batch, place);
}

bx_status bxi_export_trace_any_batch(bxi_export_graph *graph, const bxi_export_subject *subject,
                                     int64_t example_batch, bxi_varying_axes *outputs) {
    generaliser self = {.subject = subject, .graph = graph, .outputs = outputs};
    bxi_export_graph second = {0}, third = {0};
    bx_status status = fit(&self, (bxi_export_graph *[]){graph, &second, &third});
    bxi_export_clear(&second);
    bxi_export_clear(&third);
    BXI_TRY(status);

    const char *differences[BXI_COUNT(checked_batches)] = {NULL}, *of_example = NULL;
    for (size_t i = 0; i < BXI_COUNT(checked_batches); i++)
        BXI_TRY(check_trace(&self, checked_batches[i], &differences[i]));
    if (example_batch > LARGEST_BATCH_TO_RUN) BXI_TRY(check_trace(&self, example_batch, &of_example));

    size_t input = 0;
    while (subject->batch_axes[input] == BX_UNMAPPED) input++;
    BXI_TRY(bxi_apply_formulas(graph, self.formulas, input, subject->batch_axes[input]));
    for (size_t i = 0; i < BXI_COUNT(checked_batches); i++)
        if (differences[i]) BXI_TRY(check_results(&self, checked_batches[i], differences[i]));
    return BX_OK;
}

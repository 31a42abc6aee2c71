/* Sizes and numbers that follow the batch: finding a formula for one, and writing that as nodes. */
#include "onnx/export/export.h"

#include <math.h>

/* Far above the rounding of a number that was computed in f32, and far below what a sample more would change.
 */
#define REAL_TOLERANCE 2e-6

static bool are_whole(const double numbers[3]) {
    for (int i = 0; i < 3; i++)
        if (numbers[i] != floor(numbers[i]) || !(fabs(numbers[i]) < 0x1p53)) return false;
    return true;
}

static double value_for(const bxi_batch_formula *formula, int64_t batch) {
    const double *terms = formula->terms;
    double sum = terms[0] + (double)batch * (terms[1] + (double)batch * terms[2]);
    return formula->is_reciprocal ? 1 / sum : sum;
}

bool bxi_formula_varies(const bxi_batch_formula *formula) {
    return formula->terms[1] != 0 || formula->terms[2] != 0;
}

static bool is_whole(const bxi_batch_formula *formula) {
    return !formula->is_reciprocal && are_whole(formula->terms);
}

bool bxi_formula_gives(const bxi_batch_formula *formula, int64_t batch, double value, bx_dtype dtype) {
    double found = value_for(formula, batch);
    if (!bxi_is_float(dtype)) return is_whole(formula) && found == value;
    return fabs(found - value) <= (dtype == BX_F64 ? 1e-12 : REAL_TOLERANCE) * fabs(value);
}

static bxi_batch_formula line_through(const int64_t batches[3], double first, double last) {
    double slope = (last - first) / (double)(batches[2] - batches[0]),
           start = first - slope * (double)batches[0];
    if (fabs(start) < REAL_TOLERANCE * fabs(first))
        return (bxi_batch_formula){.terms = {0, last / (double)batches[2]}};
    return (bxi_batch_formula){.terms = {start, slope}};
}

bxi_batch_formula bxi_fit_formula(const int64_t batches[3], const double values[3]) {
    double a = (double)batches[0], b = (double)batches[1], c = (double)batches[2];
    if (are_whole(values)) {
        double rise = (values[1] - values[0]) / (b - a),
               bend = ((values[2] - values[1]) / (c - b) - rise) / (c - a);
        double slope = rise - bend * (a + b);
        return (bxi_batch_formula){.terms = {values[0] - a * (slope + a * bend), slope, bend}};
    }
    bxi_batch_formula line = line_through(batches, values[0], values[2]);
    if (bxi_formula_gives(&line, batches[1], values[1], BX_F32)) return line;
    line = line_through(batches, 1 / values[0], 1 / values[2]);
    line.is_reciprocal = true;
    return line;
}

/* ---- As nodes, on vectors of one element. A NULL operand is a failure, which passes on. ---- */

static bxi_export_value *add_step(bxi_export_graph *graph, const char *op, bxi_export_value *const *in,
                                  size_t count, bx_dtype dtype, const bxi_export_attribute *attributes) {
    bxi_export_value *result = bxi_failed() ? NULL : bxi_export_add_value(graph, dtype, &BX_SHAPE(1));
    bxi_export_node *node = result ? bxi_export_add_node(graph, op, count, 1, attributes) : NULL;
    if (!node) return NULL;
    memcpy(node->in, in, count * sizeof(void *));
    node->path = "batch";
    result->maker = node;
    return node->out[0] = result;
}

static bxi_export_value *number_of(bxi_export_graph *graph, bxi_number number, bx_dtype dtype) {
    return bxi_export_add_numbers(graph, dtype, &BX_SHAPE(1), &number);
}

static bxi_export_value *combine(bxi_export_graph *graph, const char *op, bxi_export_value *a,
                                 bxi_export_value *b) {
    return a && b ? add_step(graph, op, (bxi_export_value *[]){a, b}, 2, a->dtype, NULL) : NULL;
}

static bxi_export_value *as_dtype(bxi_export_graph *graph, bxi_export_value *x, bx_dtype dtype) {
    if (!x || x->dtype == dtype) return x;
    return add_step(graph, "Cast", &x, 1, dtype, BXI_ATTRIBUTES(BXI_DTYPE("to", dtype)));
}

static bxi_export_value *compute(bxi_export_graph *graph, const bxi_batch_formula *formula,
                                 bxi_export_value *batch, bx_dtype dtype) {
    bx_dtype working = is_whole(formula) ? BX_I64 : bxi_compute_dtype(dtype);
    bxi_export_value *sum = batch = as_dtype(graph, batch, working);
    int degree = formula->terms[2] != 0 ? 2 : 1;
    for (int power = degree; power >= 0; power--) {
        double term = formula->terms[power];
        if (term != (power == degree))
            sum = combine(graph, power == degree ? "Mul" : "Add", sum,
                          number_of(graph, bxi_real_number(term), working));
        if (power > 0 && power < degree) sum = combine(graph, "Mul", sum, batch);
    }
    if (formula->is_reciprocal) sum = add_step(graph, "Reciprocal", &sum, 1, working, NULL);
    return as_dtype(graph, sum, dtype);
}

/* The value's numbers give way to a node that makes it. */
static void compute_value(bxi_export_graph *graph, bxi_export_value *value, const bxi_batch_formula *formulas,
                          bxi_export_value *batch) {
    size_t count = (size_t)bxi_shape_numel(&value->shape);
    bxi_export_value **parts = bxi_scope_alloc(count, sizeof(void *));
    for (size_t i = 0; parts && i < count; i++)
        parts[i] = bxi_formula_varies(&formulas[i]) ? compute(graph, &formulas[i], batch, value->dtype)
                                                    : number_of(graph, value->numbers[i], value->dtype);
    if (!parts) return;
    const bxi_export_value *made =
        value->shape.rank == 0
            ? add_step(graph, "Squeeze", parts, 1, value->dtype, NULL)
            : add_step(graph, "Concat", parts, count, value->dtype, BXI_ATTRIBUTES(BXI_INT("axis", 0)));
    if (!made) return;
    value->numbers = NULL;
    value->maker = made->maker;
    value->maker->out[0] = value;
}

/* A reshape can find one size by itself, and its shape is then a constant. */
static bool leave_to_reshape(bxi_export_value *shape, const bxi_batch_formula *formulas) {
    int64_t varying = -1;
    for (int64_t i = 0; i < shape->shape.dims[0]; i++) {
        if (shape->numbers[i].integer == 0 || (varying >= 0 && bxi_formula_varies(&formulas[i])))
            return false;
        if (bxi_formula_varies(&formulas[i])) varying = i;
    }
    if (varying >= 0) shape->numbers[varying] = bxi_integer_number(-1);
    return true;
}

bx_status bxi_apply_formulas(bxi_export_graph *graph, bxi_batch_formula *const *formulas, size_t input,
                             int axis) {
    size_t node_count = graph->node_count, value_count = graph->value_count;
    bxi_export_node **nodes = bxi_scope_alloc(node_count, sizeof(void *));
    bool *is_settled = bxi_scope_alloc(value_count, sizeof *is_settled);
    if (!nodes || !is_settled) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < node_count; i++) {
        nodes[i] = graph->nodes[i];
        bxi_export_value *shape = strcmp(nodes[i]->op, "Reshape") == 0 ? nodes[i]->in[1] : NULL;
        if (shape && formulas[shape->place])
            is_settled[shape->place] = leave_to_reshape(shape, formulas[shape->place]);
    }
    bxi_export_value *batch = add_step(graph, "Shape", &graph->inputs[input], 1, BX_I64,
                                       BXI_ATTRIBUTES(BXI_INT("start", axis), BXI_INT("end", axis + 1)));
    for (size_t i = 0; i < value_count; i++)
        if (formulas[i] && !is_settled[i]) compute_value(graph, graph->values[i], formulas[i], batch);
    BXI_TRY(bx_scope_status());

    /* The new nodes go first. */
    size_t added = graph->node_count - node_count;
    memmove(graph->nodes, graph->nodes + node_count, added * sizeof(void *));
    memcpy(graph->nodes + added, nodes, node_count * sizeof(void *));
    return bxi_export_prune(graph);
}

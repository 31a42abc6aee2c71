/* Branches and loops. A body is traced once if it can be, and otherwise the host unrolls it. */
#include "base/memory.h"
#include "onnx/operator.h"

const bxi_onnx_graph *bxi_onnx_subgraph(const bxi_onnx_call *op, const char *name, size_t inputs,
                                        size_t least_outputs) {
    const Onnx__AttributeProto *attribute = bxi_attribute(op, name);
    for (size_t i = 0; attribute && attribute->g && i < op->node->proto->n_attribute; i++) {
        const bxi_onnx_graph *graph = &op->node->graphs[i];
        if (op->node->proto->attribute[i] == attribute && graph->input_count == inputs &&
            graph->output_count >= least_outputs)
            return graph;
    }
    bxi_raise(BX_ERROR_FORMAT, "'%s' is not a graph with %zu inputs and %zu outputs", name, inputs,
              least_outputs);
    return NULL;
}

bx_tensor *bxi_onnx_give(const bxi_onnx_call *op, const bxi_onnx_value *values, size_t count) {
    for (size_t i = 0; i < count && i < op->out_count; i++) {
        op->out[i] = values[i].tensor;
        op->out_known[i] = values[i].is_known;
        op->out_sequence[i] = values[i].is_sequence;
    }
    return op->out[0];
}

/* For a graph that has no inputs, and reads the values around it. */
static bx_tensor *run_inner_graph(const bxi_onnx_call *op, const bxi_onnx_graph *graph) {
    bxi_onnx_value *results = bxi_failed() ? NULL : bxi_scope_alloc(graph->output_count, sizeof *results);
    if (!results || bxi_onnx_run_graph(op->run, graph, NULL, results)) return NULL;
    return bxi_onnx_give(op, results, op->out_count);
}

static bool is_traced(bx_tensor *x) {
    return x && x->value && x->value->kind == BXI_VALUE_SYMBOLIC;
}

static void run_branch(const bxi_onnx_call *op, const char *name, bx_tensor **outputs) {
    const bxi_onnx_graph *graph = bxi_onnx_subgraph(op, name, 0, op->out_count);
    bxi_onnx_value *results = graph ? bxi_scope_alloc(graph->output_count, sizeof *results) : NULL;
    if (!results || bxi_onnx_run_graph(op->run, graph, NULL, results)) return;
    for (size_t i = 0; i < op->out_count; i++) outputs[i] = bxi_onnx_place(op->run, results[i]);
}

static void then_branch(bx_list inputs, bx_tensor **outputs, void *op) {
    (void)inputs;
    run_branch(op, "then_branch", outputs);
}

static void else_branch(bx_list inputs, bx_tensor **outputs, void *op) {
    (void)inputs;
    run_branch(op, "else_branch", outputs);
}

/* Gives the node the attempt's results, if it has any. Otherwise the host decides, or says that it cannot. */
static bool end_attempt(const bxi_onnx_call *op, bx_scope attempt, bx_tensor *const *results) {
    bool has_run = results && !bxi_failed();
    for (size_t i = 0; has_run && i < op->out_count; i++) op->out[i] = bx_hoist(results[i]);
    bxi_attempt_end(attempt, NULL, 0);
    return has_run;
}

static bool try_cond(const bxi_onnx_call *op) {
    bx_scope attempt = bxi_attempt_begin();
    bx_tensor **results = bxi_scope_tensors(op->out_count);
    bx_cond(op->in[0], then_branch, else_branch, (void *)op, BX_NO_TENSORS, results, op->out_count);
    return end_attempt(op, attempt, results);
}

static bx_tensor *branch(const bxi_onnx_call *op) {
    if (is_traced(op->in[0]) && try_cond(op)) return op->out[0];
    const char *chosen = bxi_host_int(op->in[0], 0) ? "then_branch" : "else_branch";
    return run_inner_graph(op, bxi_onnx_subgraph(op, chosen, 0, op->out_count));
}

static bx_tensor *call_function(const bxi_onnx_call *op) {
    return run_inner_graph(op, op->node->graphs);
}

/* A body, what it carries from step to step, and the slices that it has given so far. */
typedef struct iteration {
    const bxi_onnx_call *op;
    const bxi_onnx_graph *body;
    size_t first_carried, carried_count; /* among the body's inputs. They are its first outputs. */
    bxi_onnx_value *inputs, *outputs;
    bx_tensor **slices; /* step by step; from bxi_reserve */
    size_t steps, capacity;
    int64_t most_steps; /* of a Loop */
} iteration;

static size_t slices_per_step(const iteration *self) {
    return self->body->output_count - self->carried_count;
}

static bool begin(iteration *self) {
    if (!self->body || bxi_failed()) return false;
    self->inputs = bxi_scope_alloc(self->body->input_count + self->body->output_count, sizeof *self->inputs);
    if (self->inputs) self->outputs = self->inputs + self->body->input_count;
    return self->inputs != NULL;
}

static bx_status step(iteration *self) {
    size_t count = slices_per_step(self);
    BXI_TRY(bxi_reserve(&self->slices, &self->capacity, (self->steps + 1) * count, sizeof(bx_tensor *)));
    BXI_TRY(bxi_onnx_run_graph(self->op->run, self->body, self->inputs, self->outputs));
    for (size_t i = 0; i < self->carried_count; i++) {
        if (self->steps > 0) bx_free(self->inputs[self->first_carried + i].tensor);
        self->inputs[self->first_carried + i] = self->outputs[i];
    }
    for (size_t i = 0; i < count; i++)
        self->slices[self->steps * count + i] =
            bxi_onnx_place(self->op->run, self->outputs[self->carried_count + i]);
    self->steps++;
    return BX_OK;
}

static bx_tensor *stack_slices(const iteration *self, size_t index, int64_t axis, bool is_reversed) {
    if (self->steps == 0)
        return bxi_onnx_refuse(BX_ERROR_UNSUPPORTED,
                               "it ran no step, so the shape of its stacked output is unknown");
    bx_tensor **slices = bxi_scope_tensors(self->steps);
    if (!slices) return NULL;
    for (size_t i = 0; i < self->steps; i++)
        slices[is_reversed ? self->steps - 1 - i : i] = self->slices[i * slices_per_step(self) + index];
    return bx_stack((bx_list){self->steps, slices}, bxi_onnx_axis(axis, bx_rank(slices[0]) + 1));
}

static int64_t entry_of(const bxi_onnx_call *op, const char *name, size_t index) {
    bxi_ints list = bxi_attribute_ints(op, name);
    return index < list.count ? list.at[index] : 0;
}

/* The node's outputs are the last `count` carried values, and then the stacks. */
static bx_tensor *finish(iteration *self, size_t count) {
    const bxi_onnx_call *op = self->op;
    bxi_onnx_give(op, self->inputs + self->first_carried + self->carried_count - count, count);
    for (size_t i = 0; count + i < op->out_count && !bxi_failed(); i++)
        op->out[count + i] = stack_slices(self, i, entry_of(op, "scan_output_axes", i),
                                          entry_of(op, "scan_output_directions", i));
    free(self->slices);
    return op->out[0];
}

static bxi_onnx_value known_number(bx_dtype dtype, int64_t number) {
    return (bxi_onnx_value){bx_full(BX_RANK0, (double)number, BX_OPTS(tensor, dtype)), true};
}

/* ---- Traced bodies ---- */

/* Carried values that are known integers may give shapes later, which they could not if they were traced. */
static bool suits_tracing(const iteration *self, size_t first) {
    for (size_t i = first; i < self->first_carried + self->carried_count; i++)
        if (self->inputs[i].is_sequence ||
            (self->inputs[i].is_known && !bx_dtype_is_float(bx_dtype_of(self->inputs[i].tensor))))
            return false;
    return !bxi_failed();
}

/* The first `count` inputs of the body as tensors, with room for its others and its outputs. NULL on failure.
 */
static bx_tensor **place_inputs(const iteration *self, size_t count) {
    bx_tensor **placed = bxi_scope_tensors(self->body->input_count + self->body->output_count + 1);
    for (size_t i = 0; placed && i < count; i++) placed[i] = bxi_onnx_place(self->op->run, self->inputs[i]);
    return placed;
}

/* A Loop's body also counts its steps, and knows that its condition has held. */
static void traced_step(bx_list inputs, bx_tensor **outputs, void *context) {
    const iteration *self = context;
    bxi_onnx_value *values = bxi_scope_alloc(inputs.count, sizeof *values);
    for (size_t i = 0; values && i < inputs.count; i++) values[i].tensor = inputs.items[i];
    if (values && self->first_carried) values[1] = known_number(BX_BOOL, 1);
    if (!values || bxi_onnx_run_graph(self->op->run, self->body, values, self->outputs)) return;
    if (self->first_carried) *outputs++ = bx_add(inputs.items[0], bx_integer(1));
    for (size_t i = 0; i < self->body->output_count; i++)
        outputs[i] = bxi_onnx_place(self->op->run, self->outputs[i]);
    if (self->first_carried) outputs[0] = bx_reshape(outputs[0], bx_shape_of(inputs.items[1]));
}

static void counted_step(bx_list inputs, bx_tensor **outputs, void *context) {
    const iteration *self = context;
    traced_step(inputs, outputs, context);
    if (self->op->in[1] && !bxi_failed() &&
        !(self->outputs[0].is_known && bxi_host_int(self->outputs[0].tensor, 0)))
        bxi_raise(BX_ERROR_TRANSFORM, "the loop may end early");
}

/* False, with no error, if the body cannot be traced. `skipped` of its results are not the node's. */
static bool try_scan(iteration *self, bx_function body, bx_list scanned, int64_t steps, size_t skipped) {
    const bxi_onnx_call *op = self->op;
    size_t carried = self->first_carried + self->carried_count;
    if (!suits_tracing(self, skipped)) return false;
    bx_scope attempt = bxi_attempt_begin();
    bx_tensor **in = place_inputs(self, carried);
    if (in)
        bx_scan(body, self, (bx_list){carried, in}, scanned, in + carried,
                self->first_carried + self->body->output_count, BX_OPTS(scan, .steps = steps));
    bool has_run = end_attempt(op, attempt, in ? in + carried + skipped : NULL);
    for (size_t i = 0; has_run && carried - skipped + i < op->out_count; i++) {
        bx_tensor **stack = &op->out[carried - skipped + i];
        if (entry_of(op, "scan_output_directions", i)) *stack = bx_flip(*stack, BX_AXES(0));
        *stack = bx_move_axis(*stack, 0, bxi_onnx_axis(entry_of(op, "scan_output_axes", i), bx_rank(*stack)));
    }
    return has_run;
}

static bx_tensor *has_next_step(bx_list carried, void *context) {
    const iteration *self = context;
    return bx_logical_and(carried.items[1], bx_less(carried.items[0], bx_integer(self->most_steps)));
}

/* The steps that are left once the condition is no longer known. */
static bool try_while(iteration *self) {
    size_t carried = self->first_carried + self->carried_count;
    bx_scope attempt = bxi_attempt_begin();
    bx_tensor **values = place_inputs(self, carried);
    if (values) bx_while(has_next_step, traced_step, self, (bx_list){carried, values}, values, NULL);
    return end_attempt(self->op, attempt, values ? values + 2 : NULL);
}

/* ---- The operators ---- */

/* The body takes the step's number, then carries the condition and the rest. */
static bx_tensor *loop(const bxi_onnx_call *op) {
    if (op->in_count < 2 || (!op->in[0] && !op->in[1]))
        return bxi_onnx_refuse(BX_ERROR_FORMAT, "it has neither a count nor a condition");
    size_t carried = op->in_count - 1, outputs = op->out_count + 1 > carried ? op->out_count + 1 : carried;
    iteration self = {op, bxi_onnx_subgraph(op, "body", op->in_count, outputs), 1, carried};
    self.most_steps = bxi_host_int(op->in[0], INT64_MAX);
    if (!begin(&self)) return NULL;
    self.inputs[1] = op->in[1] ? bxi_onnx_input_value(op, 1) : known_number(BX_BOOL, 1);
    for (size_t i = 2; i < op->in_count; i++) {
        self.inputs[i] = bxi_onnx_input_value(op, i);
        bxi_check_input(op->in[i]);
    }
    for (int64_t i = 0; i < self.most_steps && !bxi_failed(); i++) {
        self.inputs[0] = known_number(BX_I64, i);
        if (op->in[1] && is_traced(self.inputs[1].tensor) && !slices_per_step(&self) && try_while(&self))
            return op->out[0];
        if (op->in[1] && !bxi_host_int(self.inputs[1].tensor, 0)) break;
        if (i == 0 && op->in[0] && try_scan(&self, counted_step, BX_NO_TENSORS, self.most_steps, 2))
            return op->out[0];
        step(&self);
        bx_free(self.inputs[0].tensor);
    }
    return finish(&self, carried - 1);
}

static bx_tensor *scan(const bxi_onnx_call *op) {
    size_t scanned = (size_t)bxi_attribute_size(op, "num_scan_inputs"), carried = op->in_count - scanned;
    if (scanned > op->in_count)
        return bxi_onnx_refuse(BX_ERROR_FORMAT, "it scans %zu of %zu inputs", scanned, op->in_count);
    iteration self = {
        op, bxi_onnx_subgraph(op, "body", op->in_count, op->out_count > carried ? op->out_count : carried), 0,
        carried};
    for (size_t i = 0; i < op->in_count; i++) bxi_check_input(op->in[i]);
    if (!begin(&self)) return NULL;
    for (size_t i = 0; i < carried; i++) self.inputs[i] = bxi_onnx_input_value(op, i);
    /* From here on, each scanned input has its steps first, in the order that they are taken. */
    bx_tensor **sequences = op->in + carried;
    for (size_t i = 0; i < scanned; i++) {
        bx_tensor *x = bxi_onnx_place(op->run, bxi_onnx_input_value(op, carried + i));
        x = bx_move_axis(x, bxi_onnx_axis(entry_of(op, "scan_input_axes", i), bx_rank(x)), 0);
        sequences[i] = entry_of(op, "scan_input_directions", i) ? bx_flip(x, BX_AXES(0)) : x;
    }
    if (try_scan(&self, traced_step, (bx_list){scanned, sequences}, 0, 0)) return op->out[0];
    for (int64_t time = 0; time < bx_dim(sequences[0], 0) && !bxi_failed(); time++) {
        for (size_t i = 0; i < scanned; i++)
            self.inputs[carried + i] = (bxi_onnx_value){bx_select(sequences[i], 0, time)};
        if (!bxi_failed()) step(&self);
    }
    return finish(&self, carried);
}

/* An optional is an input that may be left out. */
static bx_tensor *has_element(const bxi_onnx_call *op) {
    bxi_onnx_value answer = known_number(BX_BOOL, op->in[0] != NULL);
    return bxi_onnx_give(op, &answer, 1);
}

static bx_tensor *get_element(const bxi_onnx_call *op) {
    bxi_onnx_value element = bxi_onnx_input_value(op, 0);
    return bxi_onnx_give(op, &element, 1);
}

#define CONTROL_FLOW .most_outputs = BXI_VARIADIC, .is_control_flow = true

const bxi_onnx_operator bxi_onnx_function_call = {"Function", call_function, .most_inputs = BXI_VARIADIC,
                                                  .sequence_inputs = BXI_INPUTS_FROM(0), CONTROL_FLOW};

const bxi_onnx_operator bxi_onnx_control[] = {
    {"If", branch, 1, .attributes = "else_branch then_branch", .host_inputs = BXI_INPUT(0), CONTROL_FLOW},
    {"Loop", loop, 0, BXI_VARIADIC, "body", .host_inputs = BXI_INPUT(0) | BXI_INPUT(1),
     .sequence_inputs = BXI_INPUTS_FROM(2), CONTROL_FLOW},
    {"OptionalGetElement", get_element, 1, .sequence_inputs = BXI_INPUT(0), .is_control_flow = true},
    {"OptionalHasElement", has_element, 0, 1, .sequence_inputs = BXI_INPUT(0), .is_control_flow = true},
    {"Scan", scan, 1, BXI_VARIADIC,
     "body num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
     .since = 9, CONTROL_FLOW},
    {0},
};

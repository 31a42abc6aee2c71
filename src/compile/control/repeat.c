#include "compile/control/repeat.h"

#include "base/memory.h"
#include "core/execute.h"
#include "ops/axis.h"
#include "transform/grads.h"

/* ---- The body ---- */

void bxi_run_step_of(bx_list inputs, bx_tensor **outputs, void *body) {
    const bxi_repeated *self = body;
    const bxi_graph *graph = self->graph;
    size_t own = self->form.carried - self->written;
    bxi_tensor_list arguments = bxi_room_for(graph->input_count);
    bx_tensor **captures =
        bxi_scope_tensors(graph->value_count + graph->variable_count + graph->output_count + 1);
    if (bxi_failed()) return;
    bx_tensor **variables = captures + graph->value_count, **results = variables + graph->variable_count;
    bx_tensor *const *state = inputs.items + own, *const *slices = state + self->written,
                     *const *fixed = slices + self->form.scanned;
    bxi_append_all(&arguments, inputs.items, own);
    bxi_append_all(&arguments, slices, self->form.scanned);
    for (size_t i = 0; i < graph->value_count; i++)
        if (graph->values[i].captured)
            captures[i] = self->is_fixed[i] ? *fixed++ : bxi_tensor_of(graph->values[i].captured);
    for (size_t i = 0; i < graph->variable_count; i++)
        variables[i] = graph->variables[i].is_written ? *state++ : *fixed++;

    if (bxi_graph_replay(&(bxi_replay){graph, captures, variables}, bxi_as_list(arguments), results)) return;
    bxi_tensor_list all = {0, outputs};
    bxi_append_all(&all, results, own);
    for (size_t i = 0; i < graph->variable_count; i++)
        if (graph->variables[i].is_written) bxi_append(&all, variables[i]);
    bxi_append_all(&all, results + own, self->form.stacked);
}

/* With the carried values in one layout, one plan serves every step. */
static void run_and_lay_out(bx_list inputs, bx_tensor **outputs, void *body) {
    bxi_run_step_of(inputs, outputs, body);
    for (size_t i = 0; i < ((const bxi_repeated *)body)->form.carried && !bxi_failed(); i++)
        outputs[i] = bx_to_layout(outputs[i], BX_LAYOUT_ROW_MAJOR);
}

static void destroy_body(void *object) {
    bxi_repeated *self = object;
    bx_compiled_free(self->compiled);
    bxi_release(self->graph);
    free(self->is_fixed);
    free(self);
}

/* ---- Running ---- */

static bool goes_on(const bxi_repetition *form, int64_t taken, bx_tensor *const *carried) {
    if (bxi_failed()) return false;
    if (form->kind == BXI_REPEAT_SCAN) return taken < form->steps;
    if (form->kind == BXI_REPEAT_ONCE_IF && taken > 0) return false;
    return !bxi_check_concrete(carried[0]->value,
                               "end a loop that is unrolled, as it is for a gradient or an export",
                               "give it `max_steps`") &&
           bx_item(carried[0]) == 1;
}

/*
 * Replaces the carried values at the start of `in`. With `stacks`, it runs the compiled body and writes each
 * step's results there; without, it replays the body and keeps them in `slices`, stack by stack.
 */
static void iterate(bxi_repeated *body, bx_tensor **in, const bxi_array *stacks, bx_tensor **slices) {
    const bxi_repetition *form = &body->form;
    size_t in_count = form->carried + form->scanned + body->fixed, out_count = form->carried + form->stacked;
    bx_tensor **step = bxi_scope_tensors(in_count + out_count);
    for (int64_t taken = 0; step && goes_on(form, taken, in); taken++) {
        int64_t time = form->reverse ? form->steps - 1 - taken : taken;
        bx_tensor **out = step + in_count;
        bx_scope scope = bx_scope_begin();
        for (size_t i = 0; i < in_count; i++)
            step[i] =
                i >= form->carried && i < form->carried + form->scanned ? bx_select(in[i], 0, time) : in[i];
        for (size_t i = 0; i < out_count; i++) out[i] = NULL;
        if (stacks)
            bx_call(body->compiled, (bx_list){in_count, step}, out);
        else
            bxi_run_step_of((bx_list){in_count, step}, out, body);
        for (size_t i = 0; stacks && i < form->stacked && !bxi_failed(); i++) {
            const bx_tensor *place = bx_select(bxi_tensor_stored(&stacks[i]), 0, time);
            if (!bxi_failed()) bxi_write_into(place->array, out[form->carried + i]->value);
        }
        for (size_t i = 0; !stacks && i < out_count && !bxi_failed(); i++) out[i] = bxi_tensor_share(out[i]);
        if (bxi_scope_return_all(scope, out, stacks ? form->carried : out_count)) return;
        for (size_t i = 0; i < form->carried; i++) {
            if (taken > 0) bx_free(in[i]);
            in[i] = out[i];
        }
        for (size_t i = 0; !stacks && i < form->stacked; i++)
            slices[i * (size_t)form->steps + (size_t)time] = out[form->carried + i];
    }
}

static bx_status launch_repeat(const bxi_launch *launch) {
    bxi_repeated *body = (bxi_repeated *)launch->payload;
    bxi_dispatch_context saved = bxi_suspend_transforms();
    bx_scope scope = bx_scope_begin();
    bxi_tensor_list in = bxi_room_for((size_t)launch->in_count);
    for (size_t i = 0; i < (size_t)launch->in_count; i++) {
        bx_tensor *x = bxi_tensor_stored(&launch->in[i]);
        bxi_append(&in, i < body->form.carried ? bx_to_layout(x, BX_LAYOUT_ROW_MAJOR) : x);
    }
    if (!bxi_failed()) iterate(body, in.items, launch->out + body->form.carried, NULL);
    for (size_t i = 0; i < body->form.carried && !bxi_failed(); i++)
        bxi_write_into(&launch->out[i], in.items[i]->value);
    bx_status status = bxi_scope_finish(scope);
    bxi_context = saved;
    return status;
}

static bx_status describe_stack(const bxi_repeated *body, size_t index, bxi_array *stack) {
    const bxi_graph *graph = body->graph;
    const bxi_array *slice = &graph->values[graph->outputs[body->form.carried - body->written + index]].array;
    bx_shape shape = slice->shape;
    BXI_TRY(bxi_shape_insert(&shape, 0, body->form.steps));
    BXI_TRY(bxi_shape_check(&shape));
    *stack = bxi_array_dense(slice->dtype, slice->device, &shape, BX_LAYOUT_ROW_MAJOR);
    return BX_OK;
}

static bx_status infer_repeat(const bxi_call *call, bxi_array *out) {
    const bxi_repeated *body = (const bxi_repeated *)call->payload;
    for (size_t i = 0; i < body->form.carried; i++) {
        const bxi_array *first = call->in[i]->array;
        out[i] = bxi_array_dense(first->dtype, first->device, &first->shape, BX_LAYOUT_ROW_MAJOR);
    }
    for (size_t i = 0; i < body->form.stacked; i++)
        BXI_TRY(describe_stack(body, i, &out[body->form.carried + i]));
    return BX_OK;
}

/* Unrolled, for what has no rule: an export, the gradient of a while loop, and vmap of a body with effects.
 */
static void compose_repeat(const bxi_call *call) {
    bxi_repeated *body = (bxi_repeated *)call->payload;
    size_t steps = (size_t)body->form.steps, carried = body->form.carried;
    bxi_tensor_list in = bxi_room_for((size_t)call->in_count),
                    slices = bxi_room_for(body->form.stacked * steps);
    bxi_append_all(&in, call->in, (size_t)call->in_count);
    if (bxi_failed()) return;
    if (body->form.kind == BXI_REPEAT_ONCE_IF && call->in[0]->value->kind == BXI_VALUE_SYMBOLIC) {
        bxi_run_step_of(bxi_inputs_of(call), call->out, body);
        for (size_t i = 0; i < carried; i++) call->out[i] = bx_where(call->in[0], call->out[i], call->in[i]);
        return;
    }
    iterate(body, in.items, NULL, slices.items);
    for (size_t i = 0; i < carried && !bxi_failed(); i++) call->out[i] = in.items[i];
    bxi_array stack;
    for (size_t i = 0; i < body->form.stacked && !bxi_failed() && !describe_stack(body, i, &stack); i++)
        call->out[carried + i] =
            steps ? bx_stack((bx_list){steps, slices.items + i * steps}, 0) : bxi_zeros_like(&stack);
}

#define RECORD(title, more_flags, ...)                                                                       \
    {                                                                                                        \
        .name = (title), .attrs_size = sizeof(bxi_callback_attrs),                                           \
        .flags = BXI_OP_ON_HOST | BXI_OP_READS_ALL | BXI_OP_PASSES_COMPLEX | (more_flags),                   \
        .infer = infer_repeat, .kernel = BXI_KERNEL_CALLBACK, .compose = compose_repeat,                     \
        .jvp = bxi_repeat_jvp, __VA_ARGS__                                                                   \
    }

/* Slices share a variable, which a batched body could not do. */
#define RECORDS(title, vjp_rule)                                                                             \
    {                                                                                                        \
        RECORD(title, 0, .vjp = (vjp_rule), .vmap = bxi_repeat_vmap),                                        \
            RECORD(title, BXI_OP_EFFECT | BXI_OP_PER_SLICE, .vjp = (vjp_rule))                               \
    }

/* By kind, and by whether the body has effects. */
static const bxi_op records[][2] = {RECORDS("scan", bxi_repeat_vjp), RECORDS("while", NULL),
                                    RECORDS("cond", bxi_repeat_vjp)};

/* ---- Recording ---- */

static bool has_effects(const bxi_repeated *body) {
    for (size_t i = 0; i < body->graph->node_count; i++) {
        const bxi_op *op = body->graph->nodes[i]->op;
        if (op && op->flags & (BXI_OP_EFFECT | BXI_OP_PER_SLICE)) return true;
    }
    return body->written > 0;
}

static bx_status record_body(bxi_repeated *body, bx_function f, void *context, bx_tensor *const *in) {
    const bxi_repetition *form = &body->form;
    bxi_tensor_list models = bxi_room_for(form->carried + form->scanned);
    bxi_append_all(&models, in, form->carried);
    for (size_t i = 0; i < form->scanned; i++) {
        bx_shape shape = {.rank = bx_rank(in[form->carried + i]) - 1};
        for (int axis = 0; axis < shape.rank; axis++)
            shape.dims[axis] = bx_dim(in[form->carried + i], axis + 1);
        bxi_append(&models, bx_zeros(shape, BX_LIKE(in[form->carried + i])));
    }
    BXI_TRY(bx_scope_status());
    bxi_graph *graph = body->graph = bxi_graph_record(
        f, context, bxi_as_list(models), form->carried + form->stacked,
        "traced by bx_scan, bx_while or bx_cond", "return it from the callback, or write the loop in C");
    if (!graph) return bx_scope_status();
    for (size_t i = 0; i < form->carried; i++)
        BXI_TRY(bxi_check_alike(&graph->values[graph->outputs[i]].array, "a result of the callback",
                                in[i]->array, "what it replaces"));
    return BX_OK;
}

/* Lists the op's inputs, and counts them in the body. */
static bx_list close_over(bxi_repeated *body, bx_tensor *const *in) {
    const bxi_graph *graph = body->graph;
    bxi_tensor_list all = bxi_room_for(graph->value_count + graph->variable_count);
    bxi_append_all(&all, in, body->form.carried);
    for (size_t i = 0; i < graph->variable_count; i++)
        if (graph->variables[i].is_written)
            bxi_append(&all, bxi_tensor_of_variable(graph->variables[i].variable));
    body->written = all.count - body->form.carried;
    bxi_append_all(&all, in + body->form.carried, body->form.scanned);
    body->form.carried += body->written;

    body->is_fixed = bxi_calloc(graph->value_count + 1, sizeof *body->is_fixed);
    for (size_t i = 0; body->is_fixed && i < graph->value_count; i++) {
        bxi_value *value = graph->values[i].captured;
        /* A constant that someone else holds may be due a gradient. */
        body->is_fixed[i] =
            value && !value->weak &&
            (value->kind == BXI_VALUE_STORED || value->kind == BXI_VALUE_SYMBOLIC || bxi_is_shared(value));
        if (body->is_fixed[i]) bxi_append(&all, bxi_tensor_of(value));
    }
    for (size_t i = 0; i < graph->variable_count; i++)
        if (!graph->variables[i].is_written)
            bxi_append(&all, bxi_tensor_of_variable(graph->variables[i].variable));
    body->fixed = all.count - body->form.carried - body->form.scanned;
    return bxi_as_list(all);
}

static void apply_body(bxi_repeated *body, bx_tensor *const *in, bx_tensor **out) {
    size_t own = body->form.carried;
    bx_list inputs = close_over(body, in);
    size_t count = body->form.carried + body->form.stacked;
    bx_tensor **results = bxi_scope_tensors(count + 1);
    if (bxi_failed() || count == 0 || !(body->compiled = bx_compile(run_and_lay_out, body, count, NULL)) ||
        bxi_dispatch(&records[body->form.kind][has_effects(body)], &(bxi_callback_attrs){launch_repeat},
                     &body->object, inputs, results, (int)count))
        return;
    for (size_t i = 0; i < own; i++) *out++ = *results++;
    for (size_t i = 0; i < body->graph->variable_count; i++)
        if (body->graph->variables[i].is_written &&
            bxi_variable_write(body->graph->variables[i].variable, *results++))
            return;
    for (size_t i = 0; i < body->form.stacked; i++) *out++ = *results++;
}

bx_status bxi_repeat(const bxi_repetition *form, bx_function f, void *context, bx_tensor *const *in,
                     bx_tensor **out) {
    bxi_repeated *body = bxi_failed() ? NULL : bxi_calloc(1, sizeof *body);
    if (!body) return bx_scope_status();
    bxi_object_init(&body->object, destroy_body);
    body->form = *form;
    if (record_body(body, f, context, in) == BX_OK) apply_body(body, in, out);
    bxi_release(body);
    return bx_scope_status();
}

/* Scans, loops and branches, each as a repetition. */
#include "compile/control/repeat.h"
#include "ops/axis.h"
#include "transform/callback.h"

#include <borax/control.h>

/* Appends the values that variables have now, and C numbers as tensors beside the others. */
static void append_values(bxi_tensor_list *list, bx_list tensors, bx_list others) {
    bx_device device = BX_CPU;
    for (size_t i = 0; i < tensors.count + others.count; i++) {
        const bx_tensor *x = i < tensors.count ? tensors.items[i] : others.items[i - tensors.count];
        if (!bxi_is_number(x)) device = bx_device_of(x);
    }
    for (size_t i = 0; i < tensors.count; i++)
        bxi_append(list, bxi_convert(bxi_resolve(tensors.items[i]), bx_dtype_of(tensors.items[i]), device));
}

static bx_status count_steps(bx_list scanned, int64_t *steps) {
    for (size_t i = 0; i < scanned.count; i++) {
        const bx_tensor *x = scanned.items[i];
        BXI_TRY(bxi_check_input(x));
        if (bx_rank(x) == 0) return bxi_fail(BX_ERROR_SHAPE, "scanned tensor %zu has no axis to scan", i);
        if ((i > 0 || *steps) && bx_dim(x, 0) != *steps)
            return bxi_fail(BX_ERROR_SHAPE,
                            "scanned tensor %zu, of shape %s, does not have %" PRId64 " steps", i,
                            BXI_SHAPE_TEXT(x->array->shape), *steps);
        *steps = bx_dim(x, 0);
    }
    return *steps < 0 ? bxi_fail(BX_ERROR_ARGUMENT, "it cannot take %" PRId64 " steps", *steps) : BX_OK;
}

bx_status bx_scan(bx_function f, void *context, bx_list carried, bx_list scanned, bx_tensor **outputs,
                  size_t output_count, const bx_scan_opts *opts) {
    bx_scope scope = bxi_enter_transform("scan", f, carried, outputs, output_count);
    bx_scan_opts options;
    if (scanned.count && !scanned.items) bxi_raise(BX_ERROR_ARGUMENT, "the list to scan is NULL");
    if (output_count < carried.count)
        bxi_raise(BX_ERROR_ARGUMENT, "%zu outputs are too few for %zu carried values", output_count,
                  carried.count);
    if (!bxi_failed() && !BXI_READ_OPTIONS(options, opts) && !count_steps(scanned, &options.steps)) {
        bxi_tensor_list in = bxi_room_for(carried.count + scanned.count);
        append_values(&in, carried, scanned);
        append_values(&in, scanned, carried);
        bxi_repeat(&(bxi_repetition){BXI_REPEAT_SCAN, options.steps, options.reverse, carried.count,
                                     scanned.count, output_count - carried.count},
                   f, context, in.items, outputs);
    }
    return bxi_return_results(scope, outputs, output_count);
}

/* ---- Loops ---- */

static bx_tensor *as_predicate(bx_tensor *x) {
    if (bxi_check_input(x)) return bxi_tensor_error();
    if (x->array->dtype == BX_BOOL && bx_numel(x) == 1) return bx_reshape(x, BX_RANK0);
    bxi_raise(x->array->dtype == BX_BOOL ? BX_ERROR_SHAPE : BX_ERROR_DTYPE,
              "a condition must be one bool, not %s of shape %s", bx_dtype_name(x->array->dtype),
              BXI_SHAPE_TEXT(x->array->shape));
    return bxi_tensor_error();
}

typedef struct loop {
    bx_condition holds;
    bx_function f;
    void *context;
} loop;

/* The condition is carried, before the caller's values. */
static void step_and_test(bx_list inputs, bx_tensor **outputs, void *context) {
    const loop *self = context;
    size_t count = inputs.count - 1;
    if (!bxi_run_callback(self->f, self->context, (bx_list){count, inputs.items + 1}, outputs + 1, count))
        outputs[0] = as_predicate(self->holds((bx_list){count, outputs + 1}, self->context));
}

static void step_if_due(bx_list inputs, bx_tensor **outputs, void *context) {
    bxi_repeat(&(bxi_repetition){BXI_REPEAT_ONCE_IF, .carried = inputs.count}, step_and_test, context,
               inputs.items, outputs);
}

bx_status bx_while(bx_condition holds, bx_function f, void *context, bx_list carried, bx_tensor **outputs,
                   const bx_while_opts *opts) {
    bx_scope scope = bxi_enter_transform("while", holds && f, carried, outputs, carried.count);
    bx_while_opts options;
    bxi_tensor_list in = bxi_room_for(carried.count + 1), out = bxi_room_for(carried.count + 1);
    if (holds && !bxi_failed() && !BXI_READ_OPTIONS(options, opts) &&
        !count_steps(BX_NO_TENSORS, &options.max_steps)) {
        bxi_append(&in, NULL);
        append_values(&in, carried, BX_NO_TENSORS);
        in.items[0] = as_predicate(holds((bx_list){carried.count, in.items + 1}, context));
        bxi_repetition form = {options.max_steps ? BXI_REPEAT_SCAN : BXI_REPEAT_WHILE, options.max_steps,
                               .carried = in.count};
        bxi_repeat(&form, options.max_steps ? step_if_due : step_and_test, &(loop){holds, f, context},
                   in.items, out.items);
        for (size_t i = 0; i < carried.count; i++) outputs[i] = out.items[i + 1];
    }
    return bxi_return_results(scope, outputs, carried.count);
}

/* ---- Branches: each in turn replaces the results, if it is chosen ---- */

typedef struct branch {
    bxi_graph *graph;
    bx_list inputs;
} branch;

static void take_branch(bx_list inputs, bx_tensor **outputs, void *context) {
    const branch *self = context;
    outputs[0] = inputs.items[0];
    bxi_graph_replay(&(bxi_replay){self->graph}, self->inputs, outputs + 1);
}

static void trace_branches(bx_tensor *predicate, const bx_function *functions, void *context, bx_list inputs,
                           bx_tensor **outputs, size_t count) {
    bxi_tensor_list results = bxi_room_for(count + 1);
    for (int side = 0; side < 2 && !bxi_failed(); side++) {
        branch self = {bxi_graph_record(functions[side], context, inputs, count, "traced by bx_cond",
                                        "return it from the callback"),
                       inputs};
        if (!self.graph) return;
        results.items[0] = side ? bx_logical_not(predicate) : predicate;
        for (size_t i = 0; side == 0 && i < count; i++)
            results.items[i + 1] = bxi_zeros_like(&self.graph->values[self.graph->outputs[i]].array);
        bxi_repeat(&(bxi_repetition){BXI_REPEAT_ONCE_IF, .carried = count + 1}, take_branch, &self,
                   results.items, results.items);
        bxi_release(self.graph);
    }
    for (size_t i = 0; i < count && !bxi_failed(); i++) outputs[i] = results.items[i + 1];
}

bx_status bx_cond(bx_tensor *predicate, bx_function if_true, bx_function if_false, void *context,
                  bx_list inputs, bx_tensor **outputs, size_t output_count) {
    bx_scope scope = bxi_enter_transform("cond", if_true && if_false, inputs, outputs, output_count);
    predicate = as_predicate(predicate);
    bx_tensor **results = bxi_scope_tensors(output_count + 1);
    if (bxi_failed()) return bxi_return_results(scope, outputs, output_count);
    if (predicate->value->kind == BXI_VALUE_SYMBOLIC)
        trace_branches(predicate, (bx_function[]){if_true, if_false}, context, inputs, results, output_count);
    else
        bxi_run_callback(bx_item(predicate) == 1 ? if_true : if_false, context, inputs, results,
                         output_count);
    for (size_t i = 0; i < output_count; i++) outputs[i] = results[i];
    return bxi_return_results(scope, outputs, output_count);
}

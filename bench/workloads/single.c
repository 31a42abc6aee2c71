/* Reading a single op's name, and running the op alone or with its gradients. */
#include "single.h"

#include <stdlib.h>
#include <string.h>

/* Every float input but the upstream gradient, which comes last, and then every parameter. */
static bx_list differentiated(const subject *self, bx_list inputs, bx_tensor **items) {
    size_t count = 0;
    for (size_t i = 0; i + 1 < inputs.count; i++)
        if (bx_dtype_is_float(bx_dtype_of(inputs.items[i]))) items[count++] = inputs.items[i];
    bx_list parameters = self->model ? bx_module_parameters(self->model) : BX_NO_TENSORS;
    for (size_t i = 0; i < parameters.count; i++) items[count++] = parameters.items[i];
    return (bx_list){count, items};
}

static void run(bx_list inputs, bx_tensor **outputs, void *context) {
    const subject *self = context;
    bx_tensor *items[MOST_TENSORS];
    bx_list sources = self->what->has_gradient ? differentiated(self, inputs, items) : BX_NO_TENSORS;
    bx_tape *tape = sources.count ? bx_record(sources) : NULL;
    outputs[0] = self->what->op->apply(self, inputs.items);
    if (!tape) return;
    bx_grads *grads = bx_pullback(tape, BX_LIST(outputs[0]), BX_LIST(inputs.items[inputs.count - 1]), NULL);
    for (size_t i = 0; i < sources.count; i++) outputs[1 + i] = bx_grad(grads, sources.items[i]);
}

static void set_up(subject *self) {
    const workload *what = self->what;
    if (what->op->set_up)
        what->op->set_up(self);
    else
        add_floats(self, what->shape, what->layout);
    if (self->model && what->dtype) bx_module_to_dtype(self->model, what->dtype);
    if (self->model && self->is_reference) bx_module_to_dtype(self->model, BX_F32);
    if (!what->has_gradient) return;

    bx_scope scope = bx_scope_begin();
    bx_shape shape = bx_shape_of(what->op->apply(self, self->inputs));
    if (bx_scope_end(scope) != BX_OK) bx_raise(bx_last_status(), bx_last_error());
    add_floats(self, shape, shape.rank == what->shape.rank ? what->layout : BX_LAYOUT_ROW_MAJOR);
    bx_tensor *items[MOST_TENSORS];
    self->output_count += differentiated(self, (bx_list){self->input_count, self->inputs}, items).count;
}

const workload_kind single_composed = {set_up, .run = run};
const workload_kind single_kernel = {set_up, .run = run, .is_checked_on_cpu = true};
const workload_kind single_exact = {set_up, .run = run, .is_checked_on_cpu = true, .is_exact = true};

static bool read_sizes(const char **text, const char *meaning, bx_shape *sizes) {
    do {
        char *end;
        if (sizes->rank == BX_MAX_RANK || (sizes->dims[sizes->rank++] = strtoll(*text, &end, 10)) < 1)
            return false;
        *text = end;
    } while (skip_word(text, "x"));
    int rank = 1;
    for (; *meaning; meaning++) rank += *meaning == 'x';
    return sizes->rank == rank;
}

static void read_precision(const char **text, workload *what) {
    if (skip_word(text, ":tf32")) what->precision = BX_PRECISION_TF32;
    if (skip_word(text, ":bf16")) what->dtype = BX_BF16;
    if (skip_word(text, ":f16")) what->dtype = BX_F16;
    if (what->kind == &single_exact && skip_word(text, ":i64")) what->dtype = BX_I64;
}

bool parse_single_workload(const char *name, workload *found) {
    for (const single_op *op = single_ops; op < single_ops + single_op_count; op++) {
        const char *rest = name;
        *found = (workload){name, op->kind, .op = op};
        if (!skip_word(&rest, op->name)) continue;
        found->has_gradient = op->apply && skip_word(&rest, "-grad");
        if (!skip_word(&rest, ":") || !read_sizes(&rest, op->sizes, &found->shape)) continue;
        read_precision(&rest, found);
        if (skip_word(&rest, ":nhwc")) found->layout = BX_LAYOUT_CHANNELS_LAST;
        return !*rest;
    }
    return false;
}

void list_single_ops(void) {
    for (size_t i = 0; i < single_op_count; i++) printf("  %s:%s\n", single_ops[i].name, single_ops[i].sizes);
}

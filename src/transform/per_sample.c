/* Per-sample gradients: a tape inside vmap. */
#include "base/options.h"
#include "transform/callback.h"
#include "transform/grads.h"

#include <borax/shape.h>

typedef struct sample_loss {
    bx_function f;
    void *context;
    bx_list parameters;
    bxi_reach *reach;
} sample_loss;

static void differentiate_sample(bx_list sample, bx_tensor **gradients, void *context) {
    const sample_loss *self = context;
    bx_tensor **batch = bxi_scope_tensors(sample.count), *loss;
    if (!batch) return;
    for (size_t i = 0; i < sample.count; i++) batch[i] = bx_unsqueeze(sample.items[i], 0);
    bx_tape *tape = bx_record(self->parameters);
    if (bxi_failed() || bxi_run_callback(self->f, self->context, (bx_list){sample.count, batch}, &loss, 1))
        return;
    bx_grads *grads = bx_backward(tape, loss);
    for (size_t i = 0; i < self->parameters.count; i++) {
        gradients[i] = bx_grad(grads, self->parameters.items[i]);
        self->reach[i].is_missed = !bx_grads_reached(grads, self->parameters.items[i]);
    }
}

/* Those that a tape would record. */
static bx_list without_frozen(bx_list parameters) {
    if (parameters.count && !parameters.items) {
        bxi_raise(BX_ERROR_ARGUMENT, "the list of parameters is NULL");
        return BX_NO_TENSORS;
    }
    bx_tensor **kept = bxi_scope_tensors(parameters.count);
    size_t count = 0;
    for (size_t i = 0; kept && i < parameters.count && !bxi_check_input(parameters.items[i]); i++)
        if (!bx_is_frozen(parameters.items[i])) kept[count++] = parameters.items[i];
    return (bx_list){count, kept};
}

bx_grads *bx_per_sample_grads(bx_function f, void *context, bx_list batch, bx_list parameters,
                              const bx_per_sample_grads_opts *opts) {
    bx_scope scope = bxi_enter_transform("per_sample_grads", f, batch, NULL, 0);
    sample_loss loss = {f, context, without_frozen(parameters)};
    size_t count = loss.parameters.count;
    bx_tensor **values = bxi_failed() || bxi_check_no_options(opts) ? NULL : bxi_scope_tensors(count);
    if (values) loss.reach = bxi_scope_alloc(count, sizeof *loss.reach);
    if (loss.reach) bx_vmap(differentiate_sample, &loss, batch, values, count, NULL);
    return bxi_scope_return_grads(scope, loss.parameters, (bx_list){count, values}, loss.reach);
}

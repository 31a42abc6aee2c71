/* Setting a workload up, and calling it. */
#include "bench.h"

static void train_one_step(bx_list inputs, bx_tensor **outputs, void *context) {
    const subject *self = context;
    bx_tape *tape = bx_record(bx_module_parameters(self->model));
    /* The scope leaves the tape as the only holder of the activations. */
    bx_scope scope = bx_scope_begin();
    outputs[0] = bx_scope_return(scope, self->what->kind->loss(self, inputs));
    bx_optimizer_step(self->optimizer, bx_backward(tape, outputs[0]));
}

static bx_function function_of(const subject *self) {
    return self->what->kind->loss ? train_one_step : self->what->kind->run;
}

void subject_set_up(subject *self) {
    const workload_kind *kind = self->what->kind;
    self->generator = bx_generator(0, self->device);
    self->output_count = kind->output_count ? kind->output_count : 1;
    kind->set_up(self);
    if (!kind->loss || bx_scope_status() != BX_OK) return;
    bx_module_set_mode(self->model, BX_MODE_TRAIN);
    self->optimizer = kind->rule->create(bx_module_parameters(self->model),
                                         bx_module_paths(self->model, BX_ROLE_PARAMETER));
}

void subject_compile(subject *self) {
    self->compiled = bx_compile(function_of(self), self, self->output_count, NULL);
}

void subject_call(subject *self, bx_tensor **outputs) {
    bx_precision outer =
        bx_set_precision(self->is_reference && !self->rounds ? BX_PRECISION_FULL : self->what->precision);
    bx_list inputs = {self->input_count, self->inputs};
    if (self->compiled)
        bx_call(self->compiled, inputs, outputs);
    else
        function_of(self)(inputs, outputs, self);
    bx_set_precision(outer);
}

void subject_free(subject *self) {
    bx_compiled_free(self->compiled);
    bx_optimizer_free(self->optimizer);
    bx_module_free(self->model);
    bx_free(self->generator);
}

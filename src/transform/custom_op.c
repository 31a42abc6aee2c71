/*
 * Users' ops. One with kernels is a primitive. One with a `forward` runs that as ordinary ops, and then
 * passes the results, with the inputs, through an op that changes no value but carries the user's rules.
 */
#include "base/memory.h"
#include "core/host.h"
#include "core/lineage.h"
#include "ops/rules.h"
#include "transform/callback.h"

#include <borax/custom.h>

enum {
    MOST_ATTRS = 256,
    MOST_OUTPUTS = 1 << 16
};

struct bx_op {
    bxi_object object;
    bxi_op record;
    bx_op_opts options;
};

typedef struct custom_attrs {
    bxi_callback_attrs kernel;
    int64_t batch_axes; /* that vmap has put in front of what the user's rules expect */
    unsigned char user[MOST_ATTRS];
} custom_attrs;

static const bx_op *op_of(const bxi_call *call) {
    return (const bx_op *)call->payload;
}

/* With a `forward`, the user's inputs come after the results that it computed. */
static int first_input_of(const bxi_call *call) {
    return op_of(call)->options.forward ? call->out_count : 0;
}

static bx_op_call describe_call(const bx_op *op, const void *attrs, bx_list inputs, bx_list outputs) {
    return (bx_op_call){sizeof(bx_op_call), op->options.context, ((const custom_attrs *)attrs)->user, inputs,
                        outputs};
}

/* ---- Rules ---- */

typedef struct rule {
    const bxi_call *call;
    void (*run)(const bx_op_call *call, bx_list seeds, bx_tensor **results);
    size_t in_count, out_count;
    bool gives_inputs; /* a result per input, as a vjp does, rather than per output */
    int64_t batch_axes;
} rule;

/* Takes the inputs, the outputs and the seeds in one list, so that vmap can map them all. */
static void run_rule(bx_list all, bx_tensor **results, void *context) {
    rule self = *(const rule *)context;
    size_t count = self.gives_inputs ? self.in_count : self.out_count;
    if (self.batch_axes-- > 0) {
        bx_vmap(run_rule, &self, all, results, count, NULL);
        return;
    }
    bx_list inputs = {self.in_count, all.items}, outputs = {self.out_count, all.items + self.in_count};
    bx_op_call call = describe_call(op_of(self.call), self.call->attrs, inputs, outputs);
    self.run(&call, (bx_list){all.count - inputs.count - outputs.count, outputs.items + outputs.count},
             results);
    for (size_t i = 0; i < count; i++)
        if (!results[i]) results[i] = bxi_zeros_like((self.gives_inputs ? inputs : outputs).items[i]->array);
}

/* `seeds` and `results` are by the user's inputs or outputs, whichever the direction calls for. */
static void apply_rule(const bxi_call *call, bool is_vjp, bx_tensor *const *seeds, bx_tensor **results) {
    const bx_op_opts *options = &op_of(call)->options;
    bx_tensor *const *in = call->in + first_input_of(call);
    rule self = {call,
                 is_vjp ? options->vjp : options->jvp,
                 (size_t)(call->in_count - first_input_of(call)),
                 (size_t)call->out_count,
                 is_vjp,
                 ((const custom_attrs *)call->attrs)->batch_axes};
    if (!self.run) {
        bxi_raise(BX_ERROR_TRANSFORM, "the op '%s' has no %s rule", call->op->name, is_vjp ? "vjp" : "jvp");
        return;
    }
    size_t seed_count = is_vjp ? self.out_count : self.in_count, count = 0;
    bx_tensor **all = bxi_scope_tensors(self.in_count + self.out_count + seed_count);
    if (!all) return;
    for (size_t i = 0; i < self.in_count; i++) all[count++] = in[i];
    for (size_t i = 0; i < self.out_count; i++) all[count++] = call->out[i];
    for (size_t i = 0; i < seed_count; i++)
        all[count++] = seeds[i] ? seeds[i] : bxi_zeros_like((is_vjp ? call->out[i] : in[i])->array);
    bxi_run_callback(run_rule, &self, (bx_list){count, all}, results,
                     is_vjp ? self.in_count : self.out_count);
}

static void custom_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                       bx_tensor **grad_in) {
    for (int i = 0; i < first_input_of(call); i++) {
        if (!needed[i] || !grad_out[i]) continue;
        bxi_raise(
            BX_ERROR_TRANSFORM,
            "the op '%s' uses a recorded tensor that is not one of its inputs, so its vjp rule cannot give "
            "that gradient: make it an input, or pass it through bx_stop_gradient",
            call->op->name);
        return;
    }
    apply_rule(call, true, grad_out, grad_in + first_input_of(call));
}

static void custom_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    apply_rule(call, false, tangent_in + first_input_of(call), tangent_out);
}

/* ---- With a forward function ---- */

static void compose_results(const bxi_call *call) {
    for (int i = 0; i < call->out_count; i++) call->out[i] = call->in[i];
}

static void results_vmap(const bxi_call *call, const bool *batched, int64_t size) {
    custom_attrs attrs;
    memcpy(&attrs, call->attrs, call->op->attrs_size);
    attrs.batch_axes++;
    bx_tensor **in = bxi_batch_inputs(call, batched, size);
    if (in) bxi_reapply(call, &attrs, in, call->out);
}

typedef struct application {
    const bx_op *op;
    const void *attrs;
    void (*run)(const bx_op_call *call, bx_tensor **outputs);
} application;

static void run_application(bx_list inputs, bx_tensor **outputs, void *context) {
    const application *self = context;
    bx_op_call call = describe_call(self->op, self->attrs, inputs, BX_NO_TENSORS);
    self->run(&call, outputs);
}

static void apply_forward(bx_op *op, const custom_attrs *attrs, bx_list inputs, bx_tensor **outputs) {
    size_t count = op->options.output_count;
    application forward = {op, attrs, op->options.forward};
    if (!op->options.vjp && !op->options.jvp) {
        bxi_run_callback(run_application, &forward, inputs, outputs, count);
        return;
    }
    bx_tensor **all = bxi_scope_tensors(count + 2 * inputs.count);
    if (!all) return;
    bx_tensor **given = all + count, **detached = given + inputs.count;
    for (size_t i = 0; i < inputs.count; i++) {
        given[i] = bxi_resolve(inputs.items[i]);
        detached[i] = bxi_is_number(given[i]) ? given[i] : bx_stop_gradient(given[i]);
    }
    if (bxi_run_callback(run_application, &forward, (bx_list){inputs.count, detached}, all, count) ||
        bxi_dispatch(&op->record, attrs, &op->object, (bx_list){count + inputs.count, all}, outputs,
                     (int)count))
        return;
    /* The results were computed from detached copies, but the rules make them depend on the inputs. */
    for (size_t i = 0; i < count; i++) outputs[i]->value->origin = BXI_ORIGIN_UNSET;
    bxi_lineage_note_call(&(bxi_call){.op = &op->record,
                                      .in = given,
                                      .out = outputs,
                                      .in_count = (int)inputs.count,
                                      .out_count = (int)count});
}

/* ---- With kernels ---- */

static bx_op_kernel kernel_for(const bx_op *op, bx_device device) {
    return device.kind == BX_DEVICE_CUDA ? op->options.cuda : op->options.cpu;
}

static bx_status infer_custom(const bxi_call *call, bxi_array *out) {
    const bx_op *op = op_of(call);
    const bxi_array *first = call->in[0]->array;
    if (!kernel_for(op, first->device))
        return bxi_fail(BX_ERROR_DEVICE, "the op '%s' has no kernel for %s", call->op->name,
                        bx_device_name(first->device));
    bx_shape *shapes = bxi_scope_alloc((size_t)call->out_count, sizeof *shapes);
    bx_dtype *dtypes = bxi_scope_alloc((size_t)call->out_count, sizeof *dtypes);
    if (!shapes || !dtypes) return BX_ERROR_MEMORY;
    for (int i = 0; i < call->out_count; i++) dtypes[i] = first->dtype;
    bx_op_call described = describe_call(op, call->attrs, bxi_inputs_of(call), BX_NO_TENSORS);
    op->options.describe(&described, shapes, dtypes);
    BXI_TRY(bx_scope_status());
    for (int i = 0; i < call->out_count; i++) {
        BXI_TRY(bxi_shape_check(&shapes[i]));
        if (!bx_dtype_size(dtypes[i])) return bxi_fail(BX_ERROR_DTYPE, "%d is not a dtype", dtypes[i]);
        out[i] = bxi_array_dense(dtypes[i], first->device, &shapes[i], BX_LAYOUT_ROW_MAJOR);
    }
    return BX_OK;
}

typedef struct argument {
    bxi_array array;
    bx_buffer buffer;
} argument;

static bx_status call_kernel(const bxi_launch *launch, argument *arguments, const bx_buffer **buffers) {
    for (int i = 0; i < launch->in_count + launch->out_count; i++) {
        const bxi_array *array = i < launch->in_count ? &launch->in[i] : &launch->out[i - launch->in_count];
        BXI_TRY(bxi_array_conform(&arguments[i].array, array, array->dtype, BX_LAYOUT_ROW_MAJOR));
        BXI_TRY(bxi_describe_buffer(&arguments[i].array, &arguments[i].buffer));
        buffers[i] = &arguments[i].buffer;
    }
    const bx_op *op = (const bx_op *)launch->payload;
    bx_op_call call = describe_call(op, launch->attrs, BX_NO_TENSORS, BX_NO_TENSORS);
    bx_status status = kernel_for(op, launch->device)(&call, buffers, buffers + launch->in_count);
    if (status == BX_OK || bxi_failed()) return bx_scope_status();
    return bxi_fail(status, "the kernel of '%s' failed with status %d", op->record.name, status);
}

static bx_status run_kernel(const bxi_launch *launch) {
    bx_scope scope = bx_scope_begin();
    size_t count = (size_t)launch->in_count + (size_t)launch->out_count;
    argument *arguments = bxi_scope_alloc(count, sizeof *arguments);
    const bx_buffer **buffers = bxi_scope_alloc(count, sizeof(bx_buffer *));
    if (arguments && buffers) call_kernel(launch, arguments, buffers);
    for (size_t i = 0; arguments && i < count; i++) bxi_array_release(&arguments[i].array);
    return bxi_scope_finish(scope);
}

static void kernel_vmap(const bxi_call *call, const bool *batched, int64_t size) {
    bx_tensor **in = bxi_batch_inputs(call, batched, size);
    if (in)
        bxi_run_callback(run_application, &(application){op_of(call), call->attrs, op_of(call)->options.vmap},
                         (bx_list){(size_t)call->in_count, in}, call->out, (size_t)call->out_count);
}

/* ---- Public functions ---- */

static void destroy_op(void *object) {
    bx_op *op = object;
    if (op->options.release) op->options.release(op->options.context);
    free(op);
}

static bx_status check_definition(const char *name, bx_op_opts *options, const bx_op_opts *given) {
    BXI_TRY(BXI_READ_OPTIONS(*options, given));
    if (!name) return bxi_fail(BX_ERROR_ARGUMENT, "the name is NULL");
    bool has_kernel = options->cpu || options->cuda;
    if (options->forward ? has_kernel || options->describe : !has_kernel || !options->describe)
        return bxi_fail(BX_ERROR_ARGUMENT, "give '%s' either `forward`, or `describe` and a kernel", name);
    if (options->attrs_size > MOST_ATTRS || options->output_count > MOST_OUTPUTS)
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "'%s' has %zu bytes of attributes and %zu outputs, but the limits are %d and %d",
                        name, options->attrs_size, options->output_count, MOST_ATTRS, MOST_OUTPUTS);
    if (options->output_count == 0) options->output_count = 1;
    return BX_OK;
}

static bxi_op record_for(const char *name, const bx_op_opts *options) {
    bxi_op record = {
        .name = name,
        .attrs_size = offsetof(custom_attrs, user) + options->attrs_size,
        .flags = BXI_OP_READS_ALL | BXI_OP_PASSES_COMPLEX,
        .vjp = custom_vjp,
        .jvp = custom_jvp,
    };
    if (options->forward) {
        record.flags |= BXI_OP_ANY_DEVICES;
        record.compose = compose_results;
        record.vmap = results_vmap;
    } else {
        record.flags |= BXI_OP_EFFECT;
        record.infer = infer_custom;
        record.kernel = BXI_KERNEL_CALLBACK;
        record.vmap = options->vmap ? kernel_vmap : NULL;
    }
    return record;
}

bx_op *bx_op_new(const char *name, const bx_op_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("op_new");
    bx_op_opts options = {0};
    bx_op *op = check_definition(name, &options, opts) ? NULL : bxi_malloc(sizeof *op + strlen(name) + 1);
    if (op) {
        bxi_object_init(&op->object, destroy_op);
        op->options = options;
        op->record = record_for(memcpy(op + 1, name, strlen(name) + 1), &options);
    } else if (options.release) {
        options.release(options.context);
    }
    bxi_scope_finish(scope);
    return op;
}

bx_status bx_op_apply(bx_op *op, const void *attrs, bx_list inputs, bx_tensor **outputs) {
    /* Without the op, the number of outputs is unknown, but it is at least one. */
    size_t count = op ? op->options.output_count : 1;
    bx_scope scope = bxi_enter_transform(op ? op->record.name : "op_apply", true, inputs, outputs, count);
    if (!op)
        bxi_raise(BX_ERROR_ARGUMENT, "the op is NULL: bx_op_new failed");
    else if (op->options.attrs_size && !attrs)
        bxi_raise(BX_ERROR_ARGUMENT, "the attributes are NULL");
    else if (inputs.count == 0)
        bxi_raise(BX_ERROR_ARGUMENT, "it needs an input, to tell the device");
    bx_tensor **given = !op || bxi_failed() ? NULL : bxi_scope_tensors(inputs.count);
    if (!given) return bxi_return_results(scope, outputs, count);
    inputs.items = memcpy(given, inputs.items, inputs.count * sizeof(bx_tensor *));

    custom_attrs all = {{run_kernel}};
    if (attrs) memcpy(all.user, attrs, op->options.attrs_size);
    if (op->options.forward)
        apply_forward(op, &all, inputs, outputs);
    else
        bxi_dispatch(&op->record, &all, &op->object, inputs, outputs, (int)count);
    return bxi_return_results(scope, outputs, count);
}

void bx_op_free(bx_op *op) {
    bxi_release(op);
}

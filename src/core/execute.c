#include "core/execute.h"

#include "core/builder.h"
#include "core/fuse.h"
#include "core/level.h"

enum {
    INLINE_ARRAYS = 6
};

/* Never called: it only marks the context. */
static bxi_sink shapes_only;

bool bxi_finding_shapes(void) {
    return bxi_context.sink == &shapes_only;
}

void bxi_execute_shapes(const bxi_call *call) {
    bxi_dispatch_context saved = bxi_context;
    bxi_context.top = NULL;
    bxi_context.sink = &shapes_only;
    bxi_execute(call);
    bxi_context = saved;
}

bxi_value *bxi_allocate_value(const bxi_array *array) {
    if (bxi_shape_check(&array->shape)) return NULL;
    if (bxi_finding_shapes()) return bxi_value_symbol(array, 0, 0);
    bxi_value *value = bxi_value_create(BXI_VALUE_STORED, array);
    if (!value) return NULL;
    bxi_sink *sink = bxi_context.sink;
    size_t bytes = bxi_array_bytes(array);
    value->array.storage =
        sink ? sink->allocate(sink, array->device, bytes) : bxi_storage_create(array->device, bytes);
    if (value->array.storage) return value;
    bxi_release(value);
    return NULL;
}

bx_status bxi_submit(const bxi_launch *launch, const bxi_call *call) {
    if (bxi_finding_shapes()) return BX_OK;
    bxi_sink *sink = bxi_context.sink;
    return sink ? sink->launch(sink, launch, call) : bxi_launch_kernel(launch);
}

static bx_status submit_assignment(const bxi_array *target, const bxi_array *source, bxi_number number) {
    if (bxi_array_numel(target) == 0) return BX_OK;
    bxi_assignment assignment;
    bxi_assignment_init(&assignment, target, source, number);
    return bxi_submit(&assignment.launch, NULL);
}

bx_status bxi_write_into(const bxi_array *target, const bxi_value *source) {
    return submit_assignment(target, source->kind == BXI_VALUE_CONSTANT ? NULL : &source->array,
                             source->number);
}

bxi_value *bxi_materialise(const bxi_value *source, const bxi_array *layout) {
    bxi_value *copy = bxi_allocate_value(layout);
    if (!copy || bxi_write_into(&copy->array, source) == BX_OK) return copy;
    bxi_release(copy);
    return NULL;
}

static bx_tensor *row_major_copy(const bxi_value *source) {
    const bxi_array *array = &source->array;
    bxi_array layout = bxi_array_dense(array->dtype, array->device, &array->shape, BX_LAYOUT_ROW_MAJOR);
    return bxi_tensor_adopt(bxi_materialise(source, &layout));
}

static void run_view(const bxi_call *call) {
    const bxi_value *source = call->in[0]->value;
    bxi_array array = source->array;
    if (!call->op->view(call, &array)) {
        source = row_major_copy(source)->value;
        if (bxi_failed()) return;
        array = source->array;
        call->op->view(call, &array);
    }
    bxi_value *view = bxi_value_create(source->kind, &array);
    if (view) view->number = source->number;
    call->out[0] = bxi_tensor_adopt(view);
}

static void run_instruction(const bxi_call *call) {
    bxi_array result;
    if (call->op->infer(call, &result)) return;
    bxi_builder builder;
    bxi_builder_init(&builder, result.device);
    int operands[3] = {0};
    for (int i = 0; i < call->in_count; i++) operands[i] = bxi_builder_source(&builder, call->in[i]->value);
    int slot = bxi_builder_apply(&builder, call, operands, result.dtype);
    bxi_builder_run(&builder, &(bxi_builder_result){slot, result.dtype, &result.shape}, call);
    bxi_builder_clear(&builder);
}

static bool any_empty(const bxi_array *arrays, int count) {
    for (int i = 0; i < count; i++)
        if (bxi_array_numel(&arrays[i]) == 0) return true;
    return false;
}

/*
 * Gives memory to a constant or a ramp. A scatter's base is often zeros, and its indices or updates a
 * broadcast, so for that kernel each distinct element is stored once.
 */
static bxi_array stored_input(const bxi_value *value, bxi_kernel kernel) {
    if (value->kind == BXI_VALUE_STORED) return value->array;
    if (kernel != BXI_KERNEL_SCATTER) return *row_major_copy(value)->array;
    bxi_value distinct = {.kind = value->kind, .array = value->array, .number = value->number};
    for (int axis = 0; axis < distinct.array.shape.rank; axis++)
        if (value->kind == BXI_VALUE_CONSTANT || !distinct.array.strides[axis])
            distinct.array.shape.dims[axis] = 1;
    bxi_array stored = *row_major_copy(&distinct)->array;
    if (!bxi_failed()) bxi_array_broadcast(&stored, &value->array.shape);
    return stored;
}

/* `arrays` holds the outputs, and has room for the inputs after them. */
static void launch_kernel(const bxi_call *call, bxi_array *arrays) {
    bxi_array *out = arrays, *in = arrays + call->out_count;
    for (int i = 0; i < call->in_count; i++) in[i] = stored_input(call->in[i]->value, call->op->kernel);
    if (bxi_failed()) return;

    if (call->op->kernel != BXI_KERNEL_CALLBACK && any_empty(arrays, call->out_count + call->in_count)) {
        for (int i = 0; i < call->out_count; i++) submit_assignment(&out[i], NULL, (bxi_number){0});
        return;
    }
    bxi_launch launch = {
        .kernel = call->op->kernel,
        .device = out[0].device.kind == BX_DEVICE_CPU && call->in_count ? in[0].device : out[0].device,
        .attrs = call->attrs,
        .attrs_size = call->op->attrs_size,
        .payload = call->payload,
        .in = in,
        .out = out,
        .in_count = call->in_count,
        .out_count = call->out_count,
        .tf32 = call->tf32,
        .name = call->op->name,
    };
    bxi_submit(&launch, call);
}

/* Of the kernels, only products that sum in f32 take e4m3. */
static bx_status check_e4m3(const bxi_call *call, const bxi_array *out) {
    bxi_kernel kernel = call->op->kernel;
    if (!kernel || kernel == BXI_KERNEL_CALLBACK || !call->in_count) return BX_OK;
    bool is_product = (kernel == BXI_KERNEL_MATMUL || kernel == BXI_KERNEL_CONV) && out->dtype == BX_F32;
    if (call->in[0]->array->dtype != BX_E4M3 || is_product) return BX_OK;
    return bxi_fail(BX_ERROR_DTYPE, "it does not take e4m3: give it bx_dequantize or bx_cast of that");
}

static void run_with_outputs(const bxi_call *call) {
    bxi_array inline_arrays[INLINE_ARRAYS];
    size_t count = (size_t)call->out_count + (call->op->kernel ? (size_t)call->in_count : 0);
    bxi_array *arrays = count <= INLINE_ARRAYS ? inline_arrays : bxi_scope_alloc(count, sizeof *arrays);
    if (!arrays || call->op->infer(call, arrays) || check_e4m3(call, arrays)) return;
    for (int i = 0; i < call->out_count; i++) {
        call->out[i] = bxi_tensor_adopt(bxi_allocate_value(&arrays[i]));
        if (bxi_failed()) return;
        arrays[i] = *call->out[i]->array;
    }
    if (bxi_finding_shapes()) return;
    if (call->op->kernel)
        launch_kernel(call, arrays);
    else
        call->op->lower(call, arrays);
}

void bxi_execute(const bxi_call *call) {
    for (int i = 0; i < call->in_count; i++)
        if (call->in[i]->value->kind == BXI_VALUE_SYMBOLIC && !bxi_finding_shapes() &&
            bxi_check_concrete(call->in[i]->value, "be used here", NULL))
            return;

    const bxi_op *op = call->op;
    if (op->view)
        run_view(call);
    else if (op->opcode)
        run_instruction(call);
    else if (op->kernel || op->lower)
        run_with_outputs(call);
    else if (!(op->flags & BXI_OP_FUSED) || (!bxi_run_fused(call) && !bxi_failed()))
        bxi_compose_at(NULL, call);
}

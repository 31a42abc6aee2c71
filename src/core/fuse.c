#include "core/fuse.h"

#include "core/builder.h"
#include "core/execute.h"
#include "core/fuse_memo.h"
#include "core/level.h"

/* A level whose symbolic values are the registers of a program. */
typedef struct fuser {
    bxi_level level;
    bxi_builder builder;
} fuser;

static int register_of(fuser *self, const bxi_value *value) {
    if (!bxi_value_belongs_to(value, self->level.serial)) return bxi_builder_source(&self->builder, value);
    bxi_builder_cover(&self->builder, &value->array.shape);
    return (int)value->slot;
}

static void set_output(const fuser *self, const bxi_call *call, int index, const bxi_array *array, int slot) {
    call->out[index] = bxi_tensor_adopt(bxi_value_symbol(array, self->level.serial, (size_t)slot));
}

static void fuse_instruction(fuser *self, const bxi_call *call) {
    bxi_array result;
    if (call->op->infer(call, &result)) return;
    int operands[3] = {0};
    for (int i = 0; i < call->in_count; i++) operands[i] = register_of(self, call->in[i]->value);
    set_output(self, call, 0, &result, bxi_builder_apply(&self->builder, call, operands, result.dtype));
}

/* A view that only broadcasts leaves every element where the loop has it, so it is the same register. */
static bool fuse_view(fuser *self, const bxi_call *call) {
    const bxi_array *source = call->in[0]->array;
    bxi_array viewed = bxi_array_dense(source->dtype, source->device, &source->shape, BX_LAYOUT_ROW_MAJOR);
    bxi_array broadcast = viewed;
    if (!call->op->view(call, &viewed) || viewed.offset != 0) return false;
    bx_shape widened = source->shape;
    if (!bxi_shape_broadcast(&widened, &viewed.shape) || !bxi_shape_equal(&widened, &viewed.shape))
        return false;
    bxi_array_broadcast(&broadcast, &viewed.shape);
    if (!bxi_array_same_strides(&viewed, &broadcast)) return false;
    set_output(self, call, 0, &viewed, (int)call->in[0]->value->slot);
    return true;
}

/* The body must still run to its end, so from here on it is given shapes only. */
static void give_up(fuser *self, const bxi_call *call) {
    self->builder.unfit = true;
    bxi_execute_shapes(call);
    for (int i = 0; i < call->out_count && !bxi_failed(); i++)
        set_output(self, call, i, call->out[i]->array, 0);
}

static void apply_fuser(bxi_level *level, const bxi_call *call) {
    fuser *self = (fuser *)level;
    const bxi_op *op = call->op;
    if (op->view && !bxi_value_belongs_to(call->in[0]->value, level->serial))
        bxi_execute(call);
    else if (op->view && fuse_view(self, call))
        return;
    else if (op->opcode)
        fuse_instruction(self, call);
    else if (op->compose && !op->view && !op->kernel && !op->lower)
        bxi_compose_at(level, call);
    else
        give_up(self, call);
}

static const bxi_level_kind fuser_kind = {
    .state = "inside a fused kernel",
    .way_out = "compute it outside",
    .apply = apply_fuser,
};

bool bxi_run_fused(const bxi_call *call) {
    if (call->out_count > BXI_LOOP_MAX_OUTPUTS || call->in_count == 0) return false;
    bxi_memo_key key;
    bxi_memo_key_init(&key, call);
    if (bxi_memo_run(&key, call)) return true;
    fuser self;
    bxi_builder_init(&self.builder, call->in[0]->array->device);
    bxi_level_push(&self.level, &fuser_kind);
    bool skipped_lineage = bxi_context.skips_lineage;
    bxi_context.skips_lineage = true; /* dispatch notes the op as a whole */
    call->op->compose(call);
    bxi_context.skips_lineage = skipped_lineage;
    bxi_level_remove(&self.level);

    bxi_builder_result results[BXI_LOOP_MAX_OUTPUTS];
    for (int i = 0; i < call->out_count && !bxi_failed() && !bxi_check_input(call->out[i]); i++) {
        const bxi_value *value = call->out[i]->value;
        results[i] = (bxi_builder_result){register_of(&self, value), value->array.dtype, &value->array.shape};
    }
    if (!bxi_failed()) bxi_memo_keep(&key, call, &self.builder, results);
    bool ran = !bxi_failed() && bxi_builder_run(&self.builder, results, call);
    bxi_builder_clear(&self.builder);
    return ran;
}

typedef struct fused_attrs {
    bxi_body body;
    double attrs[BXI_BODY_ATTRS_SIZE / sizeof(double)];
} fused_attrs;

static void compose_fused(const bxi_call *call) {
    const fused_attrs *attrs = call->attrs;
    bxi_call inner = *call;
    inner.attrs = attrs->attrs;
    attrs->body(&inner);
}

static const bxi_op op_fused = {
    .name = "fused",
    .attrs_size = sizeof(fused_attrs),
    .flags = BXI_OP_FUSED,
    .compose = compose_fused,
    .on_complex = compose_fused,
};

bx_status bxi_fuse(bxi_body body, const void *attrs, size_t attrs_size, bx_list inputs, bx_tensor **out,
                   int out_count) {
    fused_attrs fused = {body, {0}};
    if (attrs_size)
        memcpy(fused.attrs, attrs, attrs_size < sizeof fused.attrs ? attrs_size : sizeof fused.attrs);
    return bxi_dispatch(&op_fused, &fused, NULL, inputs, out, out_count);
}

bx_tensor *bxi_fuse_one(bxi_body body, const void *attrs, size_t attrs_size, bx_list inputs) {
    bx_tensor *result;
    bxi_fuse(body, attrs, attrs_size, inputs, &result, 1);
    return result;
}

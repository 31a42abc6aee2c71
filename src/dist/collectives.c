/* The collectives as ops. Each is an effect, with its group as the payload. */
#include "dist/collectives.h"

#include "core/host.h"
#include "dist/gpu.h"
#include "dist/group.h"
#include "ops/rules.h"

#include <math.h>

typedef struct collective_attrs {
    bxi_callback_attrs kernel;
    bxi_collective collective;
} collective_attrs;

static bx_dist *group_of(const bxi_call *call) {
    return (bx_dist *)call->payload;
}

static bxi_collective collective_of(const void *attrs) {
    return ((const collective_attrs *)attrs)->collective;
}

/* ---- Kernels ---- */

static bx_status post(const bxi_launch *launch) {
    bxi_array dense;
    BXI_TRY(bxi_array_conform(&dense, launch->in, launch->in->dtype, BX_LAYOUT_ROW_MAJOR));
    bx_status status =
        bxi_dist_post((bx_dist *)launch->payload, collective_of(launch->attrs), &dense, launch->out);
    bxi_array_release(&dense);
    return status;
}

/* MPI would take ranks that disagree for a truncated message, or wait for ever, or mix their data up. */
static bx_status check_agreement(const bxi_launch *launch) {
    static const char *const reductions[] = {"a sum", "a mean", "a maximum", "a minimum"};
    bxi_collective collective = collective_of(launch->attrs);
    char what[48] = "an all-gather", step[320];
    if (collective.kind == BXI_BROADCAST)
        (void)snprintf(what, sizeof what, "a broadcast from rank %d", collective.argument);
    (void)snprintf(step, sizeof step, "%s of %s %s",
                   collective.kind == BXI_ALL_REDUCE ? reductions[collective.argument] : what,
                   bx_dtype_name(launch->in->dtype), BXI_SHAPE_TEXT(launch->in->shape));
    return bxi_dist_agree((bx_dist *)launch->payload, BX_ERROR_SHAPE, step);
}

static bx_status post_and_wait(const bxi_launch *launch) {
    if (launch->device.kind == BX_DEVICE_CPU) BXI_TRY(check_agreement(launch));
    BXI_TRY(post(launch));
    return bxi_dist_wait((bx_dist *)launch->payload, launch->device);
}

/* Taking both buffers as inputs keeps a plan from reusing them, and the copy from reading the sum early. */
static bx_status wait_and_copy(const bxi_launch *launch) {
    BXI_TRY(bxi_dist_wait((bx_dist *)launch->payload, launch->device));
    return bxi_array_copy(launch->out, &launch->in[1]);
}

static bx_status agree_on_graph(const bxi_launch *launch, int64_t *number) {
    bx_dist *group = (bx_dist *)launch->payload;
    bool is_unanimous = false;
    BXI_TRY(bxi_dist_compare(group, *number, &is_unanimous));
    if (!is_unanimous || *number == 0) *number = ++group->captures;
    return BX_OK;
}

/* ---- Rules ---- */

static bx_status infer_collective(const bxi_call *call, bxi_array *out) {
    const bxi_array *x = call->in[0]->array;
    bx_shape shape = x->shape;
    if (collective_of(call->attrs).kind == BXI_ALL_GATHER)
        BXI_TRY(bxi_shape_insert(&shape, 0, group_of(call)->size));
    *out = bxi_array_dense(x->dtype, x->device, &shape, BX_LAYOUT_ROW_MAJOR);
    return BX_OK;
}

static bx_status check_linear(const bxi_call *call) {
    bxi_collective collective = collective_of(call->attrs);
    if (collective.kind != BXI_ALL_REDUCE || collective.argument == BX_DIST_SUM) return BX_OK;
    return bxi_fail(BX_ERROR_TRANSFORM,
                    "a maximum or minimum over ranks has no gradient: reduce an all-gather");
}

static void collective_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                           bx_tensor **grad_in) {
    (void)needed;
    if (check_linear(call)) return;
    bx_dist *group = group_of(call);
    bxi_collective collective = collective_of(call->attrs);
    bx_tensor *sum = bx_dist_all_reduce(group, grad_out[0], BX_DIST_SUM);
    if (collective.kind == BXI_ALL_GATHER) sum = bx_select(sum, 0, group->rank);
    /* Not NULL: the rules before this one may be collectives too, so every rank must reach them. */
    if (collective.kind == BXI_BROADCAST && collective.argument != group->rank) {
        bx_tensor *is_root = bx_zeros(BX_RANK0, BX_OPTS(tensor, BX_BOOL, bx_device_of(sum)));
        sum = bx_where(is_root, sum, bx_scalar(0));
    }
    grad_in[0] = sum;
}

static void collective_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    if (check_linear(call) == BX_OK) bxi_jvp_linear(call, tangent_in, tangent_out);
}

static void collective_vmap(const bxi_call *call, const bool *batched, int64_t size) {
    bxi_vmap_unchanged(call, batched, size);
    if (collective_of(call->attrs).kind == BXI_ALL_GATHER) call->out[0] = bx_transpose(call->out[0], 0, 1);
}

#define EFFECT(title)                                                                                        \
    .name = (title), .attrs_size = sizeof(collective_attrs), .infer = infer_collective,                      \
    .kernel = BXI_KERNEL_CALLBACK
#define WITH_RULES                                                                                           \
    .flags = BXI_OP_EFFECT, .vjp = collective_vjp, .jvp = collective_jvp, .vmap = collective_vmap

static const bxi_op ops[] = {
    [BXI_ALL_REDUCE] = {EFFECT("all_reduce"), WITH_RULES},
    [BXI_BROADCAST] = {EFFECT("broadcast_from"), WITH_RULES},
    [BXI_ALL_GATHER] = {EFFECT("all_gather"), WITH_RULES},
};

/* The second half stands for the whole sum of its first input, so it has the sum's rules. */
static void finish_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    tangent_out[0] = bx_dist_all_reduce(group_of(call), tangent_in[0], BX_DIST_SUM);
}

static const bxi_op op_start_sum = {EFFECT("all_reduce_start"), .flags = BXI_OP_EFFECT | BXI_OP_NO_GRADIENT,
                                    .vmap = bxi_vmap_unchanged};
static const bxi_op op_finish_sum = {EFFECT("all_reduce_finish"), .flags = BXI_OP_EFFECT,
                                     .vjp = collective_vjp, .jvp = finish_jvp, .vmap = bxi_vmap_unchanged};

/* ---- Applying them ---- */

static bx_tensor *apply(const bxi_op *op, bx_dist *group, collective_attrs attrs, bx_list inputs) {
    bx_tensor *result;
    bxi_dispatch(op, &attrs, &group->object, inputs, &result, 1);
    return result;
}

/* `x` in a dtype and on a device that the transport can take. A plan's copies to the host split its graph. */
static bx_tensor *as_message(bx_dist *group, bx_tensor *x, bxi_collective_kind kind) {
    bool is_direct = true;
    if (bx_device_of(x).kind != BX_DEVICE_CPU) bxi_gpu_link_choose(group, bx_device_of(x), &is_direct);
    if (!is_direct) x = bx_to_device(x, BX_CPU);
    return kind == BXI_ALL_REDUCE ? bxi_widen(x) : x;
}

static bx_tensor *put_back(bx_tensor *result, const bx_tensor_opts *place) {
    return bx_to_device(bxi_as_dtype(result, place->dtype), place->device);
}

static bx_tensor *run_collective(bx_dist *group, bx_tensor *x, bxi_collective collective) {
    if (bxi_failed() || bxi_dist_check(group) || !group) return bxi_tensor_error();
    if (!group->transport) return collective.kind == BXI_ALL_GATHER ? bx_unsqueeze(x, 0) : bx_snapshot(x);
    bx_tensor *message = as_message(group, x, collective.kind);
    if (bxi_failed()) return bxi_tensor_error();
    return put_back(apply(&ops[collective.kind], group,
                          (collective_attrs){{post_and_wait, agree_on_graph}, collective}, BX_LIST(message)),
                    BX_LIKE(x));
}

bxi_pending_sum bxi_start_sum(bx_dist *group, bx_tensor *x) {
    bx_tensor *sent = as_message(group, x, BXI_ALL_REDUCE);
    return (bxi_pending_sum){
        sent, apply(&op_start_sum, group, (collective_attrs){{post, agree_on_graph}}, BX_LIST(sent)),
        *BX_LIKE(x)};
}

bx_tensor *bxi_finish_sum(bx_dist *group, const bxi_pending_sum *pending) {
    return put_back(apply(&op_finish_sum, group, (collective_attrs){{wait_and_copy}},
                          BX_LIST(pending->sent, pending->arriving)),
                    &pending->place);
}

/* ---- Public functions ---- */

/* MPI and NCCL do not say what a NaN does to a maximum, so whether there is one travels beside the numbers.
 */
static bx_tensor *extreme_of_floats(bx_dist *group, bx_tensor *x, bx_dist_reduction reduction) {
    bx_tensor *is_nan = bx_isnan(x), *marks = bx_cast(is_nan, bx_dtype_of(x));
    bx_tensor *both = bx_concat(
        BX_LIST(bx_reshape(bx_where(is_nan, bx_scalar(0), x), BX_SHAPE(bx_numel(x))),
                bx_reshape(reduction == BX_DIST_MAX ? marks : bx_neg(marks), BX_SHAPE(bx_numel(x)))),
        0);
    bx_tensor *halves[2];
    bx_split(run_collective(group, both, (bxi_collective){BXI_ALL_REDUCE, (int)reduction}), 0, NULL, halves,
             2);
    return bx_reshape(bx_where(bx_cast(halves[1], BX_BOOL), bx_scalar(NAN), halves[0]), bx_shape_of(x));
}

bx_tensor *bx_dist_all_reduce(bx_dist *group, bx_tensor *x, bx_dist_reduction reduction) {
    bx_scope scope = bxi_enter("dist_all_reduce", BX_LIST(x));
    if ((unsigned)reduction > BX_DIST_MIN)
        return bxi_reject(scope, BX_ERROR_ARGUMENT, "%d is not a reduction", reduction);
    if (bx_dtype_of(x) == BX_BOOL && reduction < BX_DIST_MAX)
        return bxi_reject(scope, BX_ERROR_DTYPE,
                          "bools have only a maximum and a minimum: cast them to add them");
    if (!bxi_failed() && reduction >= BX_DIST_MAX && bxi_is_float(bx_dtype_of(x)))
        return bx_scope_return(scope, extreme_of_floats(group, x, reduction));
    if (bxi_failed() || reduction != BX_DIST_MEAN)
        return bx_scope_return(scope,
                               run_collective(group, x, (bxi_collective){BXI_ALL_REDUCE, (int)reduction}));
    x = bxi_as_float(x);
    bx_tensor *sum = run_collective(group, bxi_widen(x), (bxi_collective){BXI_ALL_REDUCE, BX_DIST_SUM});
    return bx_scope_return(scope, bx_cast(bx_div(sum, bx_scalar(bx_dist_size(group))), bx_dtype_of(x)));
}

bx_tensor *bx_dist_broadcast(bx_dist *group, bx_tensor *x, int root) {
    bx_scope scope = bxi_enter("dist_broadcast", BX_LIST(x));
    if (group && (root < 0 || root >= group->size))
        return bxi_reject(scope, BX_ERROR_ARGUMENT, "there is no rank %d among %d", root, group->size);
    return bx_scope_return(scope, run_collective(group, x, (bxi_collective){BXI_BROADCAST, root}));
}

bx_tensor *bx_dist_all_gather(bx_dist *group, bx_tensor *x) {
    bx_scope scope = bxi_enter("dist_all_gather", BX_LIST(x));
    return bx_scope_return(scope, run_collective(group, x, (bxi_collective){BXI_ALL_GATHER}));
}

bx_tensor *bx_dist_concat(bx_dist *group, bx_tensor *x) {
    bx_scope scope = bxi_enter("dist_concat", BX_LIST(x));
    int64_t own = bxi_failed() ? 0 : bx_dim(x, 0), most = 0;
    if (bxi_failed()) return bx_scope_return(scope, NULL);
    const int64_t *counts =
        bxi_read_elements(bx_dist_all_gather(group, bx_from_host(&own, BX_RANK0, BX_OPTS(tensor, BX_I64))));
    size_t size = (size_t)bx_dist_size(group);
    bx_tensor **parts = counts ? bxi_scope_tensors(size) : NULL;
    if (!parts) return bx_scope_return(scope, NULL);
    for (size_t rank = 0; rank < size; rank++)
        if (counts[rank] > most) most = counts[rank];

    bx_shape padding = bx_shape_of(x);
    padding.dims[0] = most - own;
    bx_tensor *all = bx_dist_all_gather(group, bx_concat(BX_LIST(x, bx_zeros(padding, BX_LIKE(x))), 0));
    for (size_t rank = 0; rank < size; rank++)
        parts[rank] = bx_slice(bx_select(all, 0, (int64_t)rank), 0, 0, counts[rank], 1);
    return bx_scope_return(scope, bx_concat((bx_list){size, parts}, 0));
}

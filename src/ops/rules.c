#include "ops/rules.h"

void bxi_reapply(const bxi_call *call, const void *attrs, bx_tensor *const *in, bx_tensor **out) {
    bxi_dispatch(call->op, attrs ? attrs : call->attrs, call->payload, (bx_list){(size_t)call->in_count, in},
                 out, call->out_count);
}

void bxi_jvp_linear(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    bx_tensor **in = bxi_scope_tensors((size_t)call->in_count);
    if (!in) return;
    for (int i = 0; i < call->in_count; i++) {
        const bxi_array *array = call->in[i]->array;
        in[i] = tangent_in[i]                ? tangent_in[i]
                : bxi_is_float(array->dtype) ? bxi_zeros_like(array)
                                             : call->in[i];
    }
    bxi_reapply(call, NULL, in, tangent_out);
}

void bxi_vmap_unchanged(const bxi_call *call, const bool *batched, int64_t size) {
    (void)batched, (void)size;
    bxi_reapply(call, NULL, call->in, call->out);
}

/* Attention's definition in ordinary ops. The calls' attributes and inputs are BXI_KERNEL_ATTENTION's. */
#ifndef BORAX_OPS_ATTENTION_H
#define BORAX_OPS_ATTENTION_H

#include "ops/rules.h"

enum {
    BXI_QUERY,
    BXI_KEY,
    BXI_VALUE,
    BXI_ATTENTION_EXTRAS, /* where those of bias, mask and seeds that are present start */
    BXI_ATTENTION_MAX_INPUTS = BXI_ATTENTION_EXTRAS + 3
};

static inline int bxi_attention_input_count(const bxi_attention_attrs *attrs) {
    return BXI_ATTENTION_EXTRAS + attrs->has_bias + attrs->has_mask + attrs->has_seeds;
}

/* Whether the operands' device has a fused kernel for their dtype and sizes. */
bool bxi_has_attention_kernel(bx_tensor *query, bx_tensor *key, bx_tensor *value);

/* Gives the result and, if there are three outputs, the two parts of the log-sum-exp. */
void bxi_compose_attention(const bxi_call *call);

/* Reads the inputs up to dy. A fourth output is the bias's gradient. */
void bxi_compose_attention_grad(const bxi_call *call);

/* Gives the weights, and does not read the value. */
void bxi_compose_attention_weights(const bxi_call *call);

#endif

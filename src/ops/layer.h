/* A product with a weight that is a variable. The variable may name something that runs in its place. */
#ifndef BORAX_OPS_LAYER_H
#define BORAX_OPS_LAYER_H

#include "core/variable.h"

#include <borax/conv.h>

typedef enum bxi_layer_kind {
    BXI_LAYER_CONV,
    BXI_LAYER_LINEAR,
    BXI_LAYER_MATMUL, /* whose right factor is a matrix */
} bxi_layer_kind;

/* The arguments of bx_conv, bx_linear or bx_matmul, whose shapes have been checked. */
typedef struct bxi_layer_call {
    bxi_layer_kind kind;
    bx_tensor *x, *weight, *bias;
    const bx_conv_opts *conv;
} bxi_layer_call;

/* What a variable's `stand_in` points to. */
typedef struct bxi_stand_in {
    bxi_object object;
    /* Its weight is the variable's value, so that making the same call does not come back here. */
    bx_tensor *(*run)(struct bxi_stand_in *self, bxi_layer_call call);
} bxi_stand_in;

static inline bxi_stand_in *bxi_stand_in_of(const bx_tensor *weight) {
    return weight && weight->variable ? (bxi_stand_in *)weight->variable->stand_in : NULL;
}

static inline bx_tensor *bxi_run_stand_in(bxi_layer_call call) {
    bxi_stand_in *stand_in = bxi_stand_in_of(call.weight);
    call.weight = bxi_resolve(call.weight);
    return stand_in->run(stand_in, call);
}

#endif

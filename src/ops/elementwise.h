/* What elementwise ops share: promotion, broadcasting, and rules made from their partial derivatives. */
#ifndef BORAX_OPS_ELEMENTWISE_H
#define BORAX_OPS_ELEMENTWISE_H

#include "ops/rules.h"

/* What a formula may use. The tensors have one shape; a partial derivative gets those that it `reads`. */
typedef struct bxi_operands {
    bx_tensor *a, *b, *c;
    bx_tensor *y; /* the op's result */
    bx_tensor *g; /* a gradient or a tangent, for the partial derivative to multiply */
    double p, q;  /* the op's C parameters */
} bxi_operands;

typedef bx_tensor *(*bxi_formula)(const bxi_operands *v);

typedef enum bxi_domain {
    BXI_TAKES_ANY,
    BXI_TAKES_NUMBERS, /* bools are refused */
    BXI_TAKES_REALS,   /* integers and bools become f32 */
    BXI_TAKES_BOOLS,   /* everything becomes a bool */
    BXI_COMPARES,      /* the result is a bool */
    BXI_SELECTS,       /* the first operand is a bool that takes no part in promotion */
} bxi_domain;

typedef struct bxi_elementwise {
    bxi_op op;
    bxi_domain domain;
    bxi_formula value; /* for an op with no opcode */
    bxi_formula partials[3];
    bool partials_are_single_ops; /* so that there is nothing to gain from fusing them */
} bxi_elementwise;

typedef struct bxi_elementwise_attrs {
    double p, q;
} bxi_elementwise_attrs;

/* The whole of a public function: it checks, promotes, broadcasts and dispatches. */
bx_tensor *bxi_elementwise_apply(const bxi_elementwise *row, bx_list operands, double p, double q);

bx_status bxi_elementwise_infer(const bxi_call *call, bxi_array *out);
void bxi_elementwise_compose(const bxi_call *call);
void bxi_elementwise_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                         bx_tensor **grad_in);
void bxi_elementwise_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out);

#define BXI_ELEMENTWISE_RULES                                                                                \
    .attrs_size = sizeof(bxi_elementwise_attrs), .infer = bxi_elementwise_infer, .vjp = bxi_elementwise_vjp, \
    .jvp = bxi_elementwise_jvp, .vmap = bxi_vmap_unchanged

/* The op record of one instruction, and of a formula run as one loop. More members may follow. */
#define BXI_INSTRUCTION(op_name, code, ...)                                                                  \
    { .name = (op_name), .opcode = (code), BXI_ELEMENTWISE_RULES, __VA_ARGS__ }
#define BXI_FORMULA(op_name, ...)                                                                            \
    {                                                                                                        \
        .name = (op_name), .flags = BXI_OP_FUSED | BXI_OP_MEMOISED, .compose = bxi_elementwise_compose,      \
        BXI_ELEMENTWISE_RULES, __VA_ARGS__                                                                   \
    }

/* For `reads`. */
enum {
    BXI_READS_A = BXI_IN(0),
    BXI_READS_B = BXI_IN(1),
    BXI_READS_C = BXI_IN(2),
    BXI_READS_Y = BXI_OUT(0),
    BXI_READS_AB = BXI_READS_A | BXI_READS_B,
};

/* Defines a formula from an expression in `v`. */
#define BXI_DEFINE_FORMULA(name, expression)                                                                 \
    static bx_tensor *name(const bxi_operands *v) {                                                          \
        return expression;                                                                                   \
    }

/* A public function's name without its prefix, for errors. */
#define BXI_OP_NAME(function) (&#function[sizeof "bx_" - 1])

/* x where the condition holds, else zero. Unlike a product, it does not pass on a NaN that it masks. */
bx_tensor *bxi_only_where(bx_tensor *condition, bx_tensor *x);

/* x to the power p, with a gradient of zero where x is zero. */
bx_tensor *bxi_power_flat_at_zero(bx_tensor *x, double p);

/* Instructions that have no public function. Their operands are integers. */
bx_tensor *bxi_truncating_div(bx_tensor *a, bx_tensor *b);
bx_tensor *bxi_bitwise_and(bx_tensor *a, bx_tensor *b);
bx_tensor *bxi_bitwise_or(bx_tensor *a, bx_tensor *b);
bx_tensor *bxi_shift_right(bx_tensor *a, int bits);

#endif

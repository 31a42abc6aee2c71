/* Assembles a loop program from values and ops, and launches it. */
#ifndef BORAX_CORE_BUILDER_H
#define BORAX_CORE_BUILDER_H

#include "core/loop.h"
#include "core/op.h"

typedef struct bxi_builder {
    bxi_loop loop;
    bx_device device;
    bxi_array in[BXI_LOOP_MAX_INPUTS]; /* each with its own shape, and a reference to its storage */
    int in_count, scalar_count;
    uint32_t reduced_from_end; /* axes counted from the last, since shapes broadcast from there */
    bool unfit;                /* the work is too long for one loop, or its shapes do not make one */
} bxi_builder;

typedef struct bxi_builder_result {
    int slot; /* its register */
    bx_dtype dtype;
    const bx_shape *shape;
} bxi_builder_result;

void bxi_builder_init(bxi_builder *builder, bx_device device);
void bxi_builder_clear(bxi_builder *builder);

/* These return a register. Once the builder is unfit, they do nothing. */
int bxi_builder_source(bxi_builder *builder, const bxi_value *value);
int bxi_builder_apply(bxi_builder *builder, const bxi_call *call, const int *operands, bx_dtype dtype);

/* Widens the loop to cover a shape. */
void bxi_builder_cover(bxi_builder *builder, const bx_shape *shape);

/* Allocates call->out, one per result, and launches. False, having done nothing, if the builder is unfit. */
bool bxi_builder_run(bxi_builder *builder, const bxi_builder_result *results, const bxi_call *call);

#endif

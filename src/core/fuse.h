/*
 * Running a composed definition as one loop program.
 *
 * A body is written in ordinary ops. It makes one loop if it uses only elementwise ops, casts, broadcasts,
 * and reductions that keep their axes and all reduce the same ones; if every shape in it broadcasts to one
 * shape; and if each output has that shape, or that of a reduction. Its inputs may be viewed in any way
 * first. Any other body gives the same result from several launches.
 *
 * Within one loop, half types are rounded only by casts and at the outputs. A transform may run the body op
 * by op, so where that rounding would matter, widen the inputs first and narrow the outputs last.
 */
#ifndef BORAX_CORE_FUSE_H
#define BORAX_CORE_FUSE_H

#include "core/op.h"

/* Runs a BXI_OP_FUSED op. False, having launched nothing, if its definition does not make one loop. */
bool bxi_run_fused(const bxi_call *call);

/* Sets call->out from call->in and call->attrs alone. */
typedef void (*bxi_body)(const bxi_call *call);

#define BXI_BODY_ATTRS_SIZE 96

/*
 * Applies a body that has no rules of its own, such as the body of a rule or an optimiser's update.
 * Transforms see through it. `attrs` is plain data of at most BXI_BODY_ATTRS_SIZE bytes.
 */
bx_status bxi_fuse(bxi_body body, const void *attrs, size_t attrs_size, bx_list inputs, bx_tensor **out,
                   int out_count);

/* bxi_fuse for a body with one output. */
bx_tensor *bxi_fuse_one(bxi_body body, const void *attrs, size_t attrs_size, bx_list inputs);

#endif

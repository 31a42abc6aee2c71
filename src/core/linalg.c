#include "core/linalg.h"

#include <inttypes.h>
#include <stdio.h>

bx_status bxi_refuse_matrix(bxi_flaw flaw, int64_t index, int64_t count, const char *where) {
    static const struct {
        const char *name, *way_out;
    } flaws[] = {
        [BXI_FLAW_INDEFINITE] = {"is not positive definite",
                                 "if rounding made it so, add a little to its diagonal, or use f64"},
        [BXI_FLAW_SINGULAR] = {"is singular", "use bx_pseudo_inverse, or f64 if it is only nearly so"},
        [BXI_FLAW_DEPENDENT] = {"does not have full rank",
                                "multiply by bx_pseudo_inverse, or use f64 if it nearly does"},
        [BXI_FLAW_NOT_FINITE] = {"holds a NaN or an infinity", "look at what computed it"},
        [BXI_FLAW_UNCONVERGED] = {"did not converge", "try f64"},
    };
    char place[112] = "the matrix";
    if (count > 1)
        (void)snprintf(place, sizeof place,
                       "matrix %" PRId64 " of the batch's %" PRId64 " (from 0, in row-major order)", index,
                       count);
    return bxi_fail(BX_ERROR_NUMERIC, "%s %s%s: %s", place, flaws[flaw].name, where, flaws[flaw].way_out);
}

bxi_array bxi_matrices_like(const bxi_array *like, bx_dtype dtype, int64_t rows, int64_t columns) {
    bx_shape shape = like->shape;
    shape.dims[shape.rank - 2] = rows;
    shape.dims[shape.rank - 1] = columns;
    bxi_array array = bxi_array_dense(dtype, like->device, &shape, BX_LAYOUT_ROW_MAJOR);
    array.strides[shape.rank - 2] = 1;
    array.strides[shape.rank - 1] = rows > 1 ? rows : 1;
    return array;
}

bx_shape bxi_stack_of(const bxi_array *matrices) {
    bx_shape batch = matrices->shape;
    batch.rank -= 2;
    return BX_SHAPE(bxi_shape_numel(&batch), batch.dims[batch.rank], batch.dims[batch.rank + 1]);
}

#include "backend/cpu/product/finite.h"

#include "backend/cpu/product/derived.h"
#include "backend/cpu/product/windows.h"
#include "base/error.h"

#include <math.h>

static bx_status add_up(const bxi_array *array, double *sum) {
    bx_dtype dtype = bxi_compute_dtype(array->dtype);
    bxi_storage on_stack = {.data = sum, .bytes = sizeof *sum};
    bxi_array total = {.dtype = BX_F64, .shape = array->shape, .storage = &on_stack};
    bxi_loop loop = {.shape = array->shape,
                     .reduced = (1U << array->shape.rank) - 1,
                     .program = {.length = 2,
                                 .row_outputs = 1,
                                 .results = {1},
                                 .code = {{.opcode = BXI_LOAD, .dtype = (uint8_t)array->dtype},
                                          {.opcode = BXI_REDUCE_SUM, .dtype = (uint8_t)dtype}}}};
    return bxi_cpu_loop(&(bxi_launch){.kernel = BXI_KERNEL_LOOP,
                                      .attrs = &loop,
                                      .in = array,
                                      .in_count = 1,
                                      .out = &total,
                                      .out_count = 1});
}

bx_status bxi_check_finite(const bxi_array *array, bxi_outcome *outcome) {
    double sum = 0;
    BXI_TRY(add_up(array, &sum));
    if (!isfinite(sum)) *outcome = BXI_MEETS_INFINITY;
    return BX_OK;
}

bx_status bxi_check_weights(const bxi_product *conv, bxi_outcome *outcome) {
    if (conv->kernel == BXI_KERNEL_CONV_WEIGHT_GRAD || bxi_conv_is_pointwise(conv)) return BX_OK;
    const bxi_array *w = bxi_conv_w(conv);
    bxi_derived_key key = bxi_derived_key_of(w, (bxi_weight_form){.order = BXI_WEIGHTS_FOUND_FINITE});
    bxi_derived *note = bxi_derived_find(w, &key);
    if (!note) {
        BXI_TRY(bxi_check_finite(w, outcome));
        if (*outcome != BXI_DONE || !w->storage->long_lived) return BX_OK;
        note = bxi_derived_create(1);
        if (!note) return BX_ERROR_MEMORY;
        bxi_derived_offer(w, &key, note);
    }
    bxi_release(note);
    return BX_OK;
}

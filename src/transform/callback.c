#include "transform/callback.h"

#include <limits.h>

bx_scope bxi_enter_transform(const char *name, bool has_callback, bx_list inputs, bx_tensor **results,
                             size_t count) {
    bx_scope scope = bxi_enter(name, inputs);
    if (!has_callback) bxi_raise(BX_ERROR_ARGUMENT, "the function is NULL");
    if (count && !results) bxi_raise(BX_ERROR_ARGUMENT, "the array for %zu results is NULL", count);
    if (count > INT_MAX || inputs.count > INT_MAX)
        bxi_raise(BX_ERROR_ARGUMENT, "%zu inputs and %zu results are too many", inputs.count, count);
    return scope;
}

bx_status bxi_run_callback(bx_function f, void *context, bx_list inputs, bx_tensor **outputs, size_t count) {
    BXI_TRY(bx_scope_status());
    bx_precision precision = bxi_context.precision;
    bx_scope scope = bxi_scope_begin_callback();
    for (size_t i = 0; i < count; i++) outputs[i] = NULL;
    f(inputs, outputs, context);
    bxi_context.precision = precision;
    for (size_t i = 0; i < count && !bxi_failed(); i++)
        if (!outputs[i]) bxi_raise(BX_ERROR_ARGUMENT, "the callback left output %zu of %zu NULL", i, count);
    return bxi_scope_return_all(scope, outputs, count);
}

void bxi_call_unary(bx_list inputs, bx_tensor **outputs, void *unary) {
    const bxi_unary *self = unary;
    outputs[0] = self->f(inputs.items[0], self->context);
}

bx_status bxi_return_with_outputs(bx_scope scope, bx_tensor **results, size_t count,
                                  bx_tensor *const *computed, bx_tensor **outputs, size_t output_count) {
    size_t passed = 0;
    for (; outputs && computed && passed < output_count && !bxi_failed(); passed++)
        outputs[passed] = bx_hoist(bxi_tensor_share(computed[passed]));
    bx_status status = bxi_return_results(scope, results, count);
    for (size_t i = 0; outputs && status != BX_OK && i < output_count; i++) {
        if (i < passed) bx_free(outputs[i]);
        outputs[i] = bxi_tensor_error();
    }
    return status;
}

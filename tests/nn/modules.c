#include "nn/modules.h"

#include "base/memory.h"
#include "base/scope.h"

typedef struct holder {
    bxi_owned owned;
    bx_module *module;
} holder;

static void release(bxi_owned *owned) {
    bx_module_free(((holder *)owned)->module);
    free(owned);
}

bx_module *scoped(bx_module *module) {
    require(bxi_innermost);
    holder *held = bxi_malloc(sizeof *held);
    require(held);
    held->module = module;
    bxi_own(&held->owned, release);
    return module;
}

bx_module *ready(bx_module *module, bx_device device) {
    assert_ok(bx_module_to_device(scoped(module), device));
    assert_ok(bx_module_init(module, 1));
    return module;
}

void set_variable(bx_module *module, const char *path, host_array values) {
    bx_tensor *variable = bx_module_variable(module, path);
    require(variable);
    bx_tensor *value = host_upload(values, bx_dtype_of(variable), bx_device_of(variable));
    assert_ok(bx_assign(variable, bx_reshape(value, bx_shape_of(variable))));
}

size_t live_bytes(bx_device device) {
    bx_memory_info stats = {sizeof stats};
    assert_ok(bx_synchronize(device));
    assert_ok(bx_memory_describe(device, &stats));
    return stats.live_bytes;
}

/* What the tests of modules share. */
#ifndef BORAX_TESTS_NN_MODULES_H
#define BORAX_TESTS_NN_MODULES_H

#include "support/tensors.h"

/* Gives a module to the innermost scope, which frees it. Returns it. */
bx_module *scoped(bx_module *module);

/* Likewise, after moving it to the device and initialising it. */
bx_module *ready(bx_module *module, bx_device device);

/* Assigns row-major values to the variable at a path. */
void set_variable(bx_module *module, const char *path, host_array values);
#define SET_VARIABLE(module, path, ...) set_variable((module), (path), HOST_VALUES(__VA_ARGS__))

/* Asserts a constructor's error. */
#define assert_unbuilt(module, status, ...) assert_error(bx_module_check(scoped(module)), status, __VA_ARGS__)

size_t live_bytes(bx_device device);

#endif

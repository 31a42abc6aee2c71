/* Maps a function over slices of a convolution's result, and differentiates through both. */
#include <borax/borax.h>

static bx_tensor *identity(bx_tensor *slice, void *context) {
    (void)context;
    return slice;
}

int main(void) {
    bx_tensor_opts on_device = {sizeof on_device, .device = bx_device_best()};
    bx_scope scope = bx_scope_begin();
    bx_tensor *image = bx_reshape(bx_arange(0, 25, 1, &on_device), BX_SHAPE(1, 1, 5, 5));
    bx_tensor *kernel = bx_ones(BX_SHAPE(1, 1, 3, 3), &on_device);

    bx_tape *tape = bx_record(BX_LIST(kernel));
    /* The callback runs once, on all slices together, and nothing leaves the device. */
    bx_tensor *mapped =
        bx_mapslices(identity, NULL, bx_conv(image, kernel, NULL, NULL), BX_AXES(0, 2, 3), NULL);
    bx_tensor *gradient = bx_grad(bx_backward(tape, bx_sum(mapped, NULL)), kernel);

    bx_print(mapped, stdout, NULL);
    bx_print(gradient, stdout, NULL);
    if (bx_scope_end(scope) == BX_OK) return 0;
    (void)fprintf(stderr, "%s\n", bx_last_error());
    return 1;
}

/* Bilinear upsampling by 2 in height and 3 in width, and its gradient. */
#include <borax/borax.h>

static bx_tensor *total_upsampled(bx_tensor *x, void *context) {
    (void)context;
    /* .align_corners = true would give NNlib's default instead of PyTorch's and OpenCV's. */
    bx_tensor *large = bx_resize(x, BX_OPTS(resize, .scale = {2, 3}, .mode = BX_INTERPOLATION_LINEAR));
    bx_print(large, stdout, NULL);
    return bx_sum(large, NULL);
}

int main(void) {
    bx_scope scope = bx_scope_begin();
    bx_tensor *x = bx_arange(0, 8, 1, BX_OPTS(tensor, .device = bx_device_best()));
    bx_print(bx_gradient(total_upsampled, NULL, bx_reshape(x, BX_SHAPE(1, 2, 2, 2))), stdout, NULL);
    if (bx_scope_end(scope) == BX_OK) return 0;
    (void)fprintf(stderr, "%s\n", bx_last_error());
    return 1;
}

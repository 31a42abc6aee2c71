/* Builds VGG19, moves it to the GPU with one call if there is one, and runs an image through it. */
#include <borax/borax.h>

#include <inttypes.h>

int main(void) {
    bx_device device = bx_device_best();
    bx_scope scope = bx_scope_begin();

    /* bx_model_load would fetch trained weights instead. */
    bx_module *model = bx_model_new("vgg19", NULL);
    bx_module_to_device(model, device);

    bx_tensor *image = bx_ones(BX_SHAPE(1, 3, 224, 224), BX_OPTS(tensor, .device = device));
    bx_tensor *logits = bx_forward(model, image);
    if (bx_status_of(logits) == BX_OK) {
        printf("VGG19 has %" PRId64 " parameters, on %s\n", bx_module_parameter_count(model),
               bx_device_name(device));
        bx_print(bx_slice(logits, 1, 0, 5, 1), stdout, NULL);
    }

    /* Each step passes an error on, so this one check covers them all. */
    bx_module_free(model);
    if (bx_scope_end(scope) == BX_OK) return 0;
    (void)fprintf(stderr, "%s\n", bx_last_error());
    return 1;
}

/* A convolution padded on one side only. It needs no padded copy, yet equals the convolution of one. */
#include <borax/borax.h>

typedef struct results {
    bx_tensor *y, *dx, *dw;
} results;

static results convolve(bx_tensor *x, bx_tensor *w, bool with_copy) {
    bx_tape *tape = bx_record(BX_LIST(x, w));
    bx_tensor *y = with_copy ? bx_conv(bx_pad(x, BX_SHAPE(1, 1), BX_SHAPE(0, 0), NULL), w, NULL, NULL)
                             : bx_conv(x, w, NULL, BX_OPTS(conv, .pad_lo = {1, 1}));
    bx_grads *grads = bx_backward(tape, bx_sum(bx_square(y), NULL));
    return (results){y, bx_grad(grads, x), bx_grad(grads, w)};
}

static void compare(const char *name, bx_tensor *a, bx_tensor *b) {
    double difference = bx_item(bx_div(bx_vector_norm(bx_sub(a, b), NULL), bx_vector_norm(b, NULL)));
    printf("%s %s\n", name, difference < 1e-5 ? "agree" : "differ");
}

int main(void) {
    bx_scope scope = bx_scope_begin();
    bx_tensor *generator = bx_generator(1, bx_device_best());
    bx_tensor *x = bx_normal(generator, BX_SHAPE(1, 1, 10, 10), 0, 1, NULL);
    bx_tensor *w = bx_normal(generator, BX_SHAPE(1, 1, 3, 3), 0, 1, NULL);
    bx_free(generator);

    results direct = convolve(x, w, false), copied = convolve(x, w, true);
    printf("10x10 gives %dx%d on %s\n", (int)bx_dim(direct.y, 2), (int)bx_dim(direct.y, 3),
           bx_device_name(bx_device_of(direct.y)));
    compare("values", direct.y, copied.y);
    compare("input gradients", direct.dx, copied.dx);
    compare("weight gradients", direct.dw, copied.dw);
    if (bx_scope_end(scope) == BX_OK) return 0;
    (void)fprintf(stderr, "%s\n", bx_last_error());
    return 1;
}

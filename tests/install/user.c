#include <borax/borax.h>

/* The sum of x times x, for a 2 x 2 matrix of threes, is 72; each element's gradient is 12. */
int main(void) {
    bx_scope scope = bx_scope_begin();
    bx_tensor *x = bx_full(BX_SHAPE(2, 2), 3, NULL);
    bx_tape *tape = bx_record(BX_LIST(x));
    bx_tensor *sum = bx_sum(bx_matmul(x, x), NULL);
    printf("%g %g\n", bx_item(sum), bx_item(bx_mean(bx_grad(bx_backward(tape, sum), x), NULL)));
    return bx_scope_end(scope) != BX_OK;
}

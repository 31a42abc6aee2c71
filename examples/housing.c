/* Linear regression by gradient descent, on the GPU if there is one. The CSV file's last column is the
 * target. */
#include <borax/borax.h>

static bx_status train(bx_tensor *table) {
    bx_tensor *x = bx_slice(table, 1, 0, -1, 1), *y = bx_select(table, 1, -1);
    x = bx_div(bx_sub(x, bx_mean(x, BX_OVER(0))), bx_std(x, BX_OVER(0)));

    /* The weights are f32 and the data is f64. Each gradient has its own weight's dtype and device. */
    bx_tensor_opts f32 = {sizeof f32, BX_F32, bx_device_of(table)};
    bx_tensor *w = bx_variable(bx_zeros(BX_SHAPE(bx_dim(x, 1)), &f32));
    bx_tensor *b = bx_variable(bx_zeros(BX_RANK0, &f32));

    bx_status status = BX_OK;
    for (int step = 0; step <= 20 && status == BX_OK; step++) {
        bx_scope scope = bx_scope_begin();
        bx_tape *tape = bx_record(BX_LIST(w, b));
        bx_tensor *loss = bx_mean(bx_square(bx_sub(y, bx_add(bx_matmul(x, w), b))), NULL);
        bx_grads *grads = bx_backward(tape, loss);
        bx_assign(w, bx_sub(w, bx_mul_scalar(bx_grad(grads, w), 0.1)));
        bx_assign(b, bx_sub(b, bx_mul_scalar(bx_grad(grads, b), 0.1)));
        if (step % 10 == 0 && bx_scope_status() == BX_OK)
            printf("step %2d: loss %.6f\n", step, bx_item(loss));
        status = bx_scope_end(scope);
    }
    bx_free(w);
    bx_free(b);
    return status;
}

int main(int count, char **arguments) {
    if (count != 2) {
        (void)fprintf(stderr, "usage: %s TABLE.csv\n", arguments[0]);
        return 2;
    }
    bx_scope scope = bx_scope_begin();
    bx_status status = train(bx_to_device(bx_read_csv(arguments[1], NULL, NULL), bx_device_best()));
    if (bx_scope_end(scope) == BX_OK && status == BX_OK) return 0;
    (void)fprintf(stderr, "%s\n", bx_last_error());
    return 1;
}

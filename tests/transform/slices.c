/* The gradient of a tensor that is sliced many times. */
#include "support/tensors.h"

typedef struct loop {
    int64_t width, stride;
} loop;

static bx_tensor *sum_over_windows(bx_tensor *x, void *context) {
    const loop *self = context;
    bx_tensor *total = bx_scalar(0);
    for (int64_t start = 0; start + self->width <= bx_dim(x, 0); start += self->stride) {
        bx_tensor *window =
            self->width == 1 ? bx_select(x, 0, start) : bx_slice(x, 0, start, start + self->width, 1);
        total = bx_add(total, bx_sum(bx_square(window), NULL));
    }
    return total;
}

static double bytes_moved(bx_device device, loop windows, int64_t steps) {
    bx_tensor *x = sample_tensor(device, BX_SHAPE(steps, 16), 1);
    bx_profile *profile = bx_profile_begin(NULL);
    bx_tensor *gradient = bx_gradient(sum_over_windows, &windows, x);
    bx_profile_end(profile);
    double bytes = 0;
    for (size_t i = 0; i < bx_profile_count(profile); i++) {
        bx_profile_entry entry = {sizeof entry};
        assert_ok(bx_profile_at(profile, i, &entry));
        bytes += entry.bytes;
    }
    bx_profile_free(profile);

    host_array uses = host_zeros(BX_SHAPE(steps, 1));
    for (int64_t start = 0; start + windows.width <= steps; start += windows.stride)
        for (int64_t i = 0; i < windows.width; i++) uses.at[start + i]++;
    assert_matches(gradient, bx_mul(bx_mul_scalar(x, 2), host_upload(uses, BX_F32, device)));
    return bytes;
}

DEVICE_TEST(selecting_steps_in_a_loop_costs_in_proportion_to_them) {
    const loop loops[] = {{.width = 1, .stride = 1}, {.width = 2, .stride = 3}, {.width = 3, .stride = 1}};
    for (int i = 0; i < 3; i++)
        assert_true(bytes_moved(device, loops[i], 200) < 11 * bytes_moved(device, loops[i], 20));
}

/* Slices that repeat, overlap, step, are empty, and lie along two axes, beside a use of the whole. */
static void assorted_slices(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)context;
    bx_tensor *x = inputs.items[0];
    bx_list parts = BX_LIST(bx_select(x, 0, 4), bx_select(x, 0, 1), bx_select(x, 0, 1), x,
                            bx_slice(x, 0, 0, 3, 1), bx_select(x, 1, 2), bx_slice(x, 0, 2, 2, 1),
                            bx_slice(x, 0, 0, BX_END, 2), bx_slice(x, 1, 0, BX_END, 1), bx_select(x, 0, -1));
    outputs[0] = bx_scalar(0);
    for (size_t i = 0; i < parts.count; i++)
        outputs[0] =
            bx_add(outputs[0], bx_sum(bx_sin(bx_mul_scalar(parts.items[i], 0.1 * (double)(i + 1))), NULL));
}

DEVICE_TEST(assorted_slices_have_right_derivatives) {
    bx_tensor *x = bx_cast(sample_tensor(device, BX_SHAPE(7, 4), 2), BX_F64);
    assert_ok(bx_check_gradients(assorted_slices, NULL, BX_LIST(x), 1, BX_OPTS(check_gradients, .order = 2)));
}

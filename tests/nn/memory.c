/* Modules hold little memory, do not creep, and serve many threads. */
#include "nn/modules.h"

#include <pthread.h>

enum {
    THREADS = 8,
    REPEATS = 1000
};

static bx_module *sequence_net(void) {
    return bx_nn_chain(BX_MODULES(bx_nn_conv(2, 8, BX_SHAPE(3), BX_OPTS(conv, .pad = {1}), NULL),
                                  bx_nn_batch_norm(8, NULL), bx_nn_activation(bx_relu),
                                  bx_nn_dropout(0.1, NULL), bx_nn_global_mean_pool(), bx_nn_flatten(),
                                  bx_nn_dense(8, 3, NULL)));
}

DEVICE_TEST(a_chain_holds_two_activations_at_a_time) {
    const size_t bytes = 1 << 20;
    bx_module *chain = scoped(bx_nn_chain(BX_NO_MODULES));
    for (int i = 0; i < 20; i++) bx_module_add(chain, NULL, bx_nn_activation(bx_tanh));
    bx_tensor *x = sample_tensor(device, BX_SHAPE((int64_t)bytes / 4), 1);
    size_t before = live_bytes(device);
    bx_memory_reset_peak(device);
    bx_forward(chain, x);
    bx_memory_info stats = {sizeof stats};
    bx_memory_describe(device, &stats);
    assert_in_range(stats.peak_bytes - before, 2 * bytes, 3 * bytes - 1);
}

static void step(bx_module *net, bx_tensor *x) {
    bx_scope scope = bx_scope_begin();
    bx_module_set_mode(net, BX_MODE_TRAIN);
    bx_tape *tape = bx_record(bx_module_parameters(net));
    bx_grads *grads = bx_backward(tape, bx_mean(bx_square(bx_forward(net, x)), NULL));
    bx_list variables = bx_grads_inputs(grads), values = bx_grads_values(grads);
    for (size_t i = 0; i < variables.count; i++)
        bx_assign(variables.items[i], bx_sub(variables.items[i], bx_mul_scalar(values.items[i], 0.05)));
    bx_module_set_mode(net, BX_MODE_EVAL);
    bx_forward(net, x);
    assert_ok(bx_scope_end(scope));
}

DEVICE_TEST(a_thousand_steps_and_forwards_do_not_creep) {
    bx_module *net = ready(sequence_net(), device);
    bx_tensor *x = sample_tensor(device, BX_SHAPE(4, 2, 8), 1);
    double first_loss = bx_item(bx_mean(bx_square(bx_forward(net, x)), NULL));
    for (int i = 0; i < 10; i++) step(net, x);
    size_t settled = live_bytes(device);
    for (int i = 0; i < REPEATS; i++) step(net, x);
    assert_int_equal(live_bytes(device), settled);
    assert_true(bx_item(bx_mean(bx_square(bx_forward(net, x)), NULL)) < first_loss / 100);
}

DEVICE_TEST(two_thousand_input_widths_do_not_creep) {
    bx_module *net = ready(sequence_net(), device);
    bx_tensor *longest = sample_tensor(device, BX_SHAPE(1, 2, 2 * REPEATS), 1);
    bx_set_threads(1);
    size_t halfway = 0;
    assert_ok(bx_memory_trim(device));
    bx_memory_info before = {sizeof before}, after = before;
    assert_ok(bx_memory_describe(device, &before));
    for (int width = 2 * REPEATS; width > 0; width--) {
        bx_scope scope = bx_scope_begin();
        bx_forward(net, bx_slice(longest, 2, 0, width, 1));
        assert_ok(bx_scope_end(scope));
        if (width == REPEATS) halfway = live_bytes(device);
    }
    assert_true(live_bytes(device) <= halfway + 4096);
    /* Kept by size, the activations alone would come to 64 MB. */
    assert_ok(bx_memory_describe(device, &after));
    assert_in_range(after.cached_bytes, 0, before.cached_bytes + (48 << 20));
}

typedef struct visit {
    bx_module *net;
    bx_tensor *x, *y;
} visit;

static void *run_once(void *context) {
    visit *self = context;
    bx_set_threads(1);
    self->y = bx_module_parameter_count(self->net) > 0 ? bx_forward(self->net, self->x) : NULL;
    return NULL;
}

DEVICE_TEST(a_thousand_short_threads_share_a_model) {
    bx_module *net = ready(sequence_net(), device);
    visit visits[THREADS];
    host_array expected[THREADS];
    for (int i = 0; i < THREADS; i++) {
        visits[i] = (visit){net, sample_tensor(device, BX_SHAPE(2, 2, 8), (uint64_t)i)};
        expected[i] = host_read(bx_forward(net, visits[i].x));
    }
    size_t settled = 0;
    for (int round = 0; round < REPEATS / THREADS; round++) {
        pthread_t threads[THREADS];
        bx_scope scope = bx_scope_begin();
        for (int i = 0; i < THREADS; i++)
            assert_int_equal(pthread_create(&threads[i], NULL, run_once, &visits[i]), 0);
        for (int i = 0; i < THREADS; i++) assert_int_equal(pthread_join(threads[i], NULL), 0);
        for (int i = 0; i < THREADS; i++) {
            check_matches(__FILE__, __LINE__, "a thread's result", visits[i].y, expected[i],
                          tolerance_of(BX_F32));
            bx_free(visits[i].y);
        }
        assert_ok(bx_scope_end(scope));
        if (round == 1) settled = live_bytes(device);
    }
    assert_true(live_bytes(device) <= settled + 4096);
}

/* A kernel's roofline is the longer of its traffic at a copy's speed and its arithmetic at a large product's.
 */
#include "bench.h"

#include <math.h>

enum {
    REPEATS = 4
};

static bx_tensor *squared(bx_tensor *x) {
    return bx_matmul(x, x);
}

static double best_seconds(bx_tensor *(*op)(bx_tensor *x), int64_t side, const bx_tensor_opts *kind) {
    bx_scope scope = bx_scope_begin();
    bx_tensor *generator = bx_generator(0, kind->device),
              *x = bx_normal(generator, BX_SHAPE(side, side), 0, 1, kind);
    bx_free(generator);
    double best = INFINITY;
    for (int i = 0; i < REPEATS; i++) {
        bx_synchronize(kind->device);
        double start = seconds_now();
        bx_free(op(x));
        bx_synchronize(kind->device);
        best = fmin(best, seconds_now() - start);
    }
    return bx_scope_end(scope) == BX_OK ? best : NAN;
}

void print_roofline(const bx_profile *profile, const workload *what, bx_device device) {
    bool on_cpu = device.kind == BX_DEVICE_CPU;
    int64_t copied = on_cpu ? 4096 : 16384, multiplied = on_cpu ? 768 : 8192;
    double bytes_per_second =
        8 * pow((double)copied, 2) / best_seconds(bx_neg, copied, BX_OPTS(tensor, BX_F32, device));
    bx_precision outer =
        bx_set_precision(what->precision == BX_PRECISION_TF32 ? BX_PRECISION_TF32 : BX_PRECISION_FULL);
    bx_dtype dtype = what->precision == BX_PRECISION_BF16 ? BX_BF16 : what->dtype;
    double flops_per_second =
        2 * pow((double)multiplied, 3) / best_seconds(squared, multiplied, BX_OPTS(tensor, dtype, device));
    bx_set_precision(outer);

    (void)fprintf(stderr, "%s: the device copies %.0f GB/s and multiplies at %.0f GFLOP/s\n", what->name,
                  bytes_per_second / 1e9, flops_per_second / 1e9);
    (void)fprintf(stderr, "%10s %6s %10s %9s %9s  %s\n", "ms", "calls", "MB", "GFLOP", "roofline", "kernel");
    for (size_t i = 0; i < bx_profile_count(profile); i++) {
        bx_profile_entry entry = {sizeof entry};
        bx_profile_at(profile, i, &entry);
        double least = fmax(entry.bytes / bytes_per_second, entry.flops / flops_per_second);
        (void)fprintf(stderr, "%10.3f %6d %10.1f %9.2f %8.0f%%  %s\n", 1e3 * entry.seconds, (int)entry.calls,
                      entry.bytes / 1e6, entry.flops / 1e9, 100 * least / entry.seconds, entry.op);
    }
}

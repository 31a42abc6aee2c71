/* Long runs, whose memory must stay flat. */
#include "faults/ledger.h"
#include "faults/rig.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    WARM_UP_STEPS = IS_SANITIZED ? 500 : 3000, /* which fill the ring of lineages */
    STEPS_BETWEEN_READS = 100,
    MOVING_GAPS = 4,
    MIB = 1 << 20,
};

typedef struct footprint {
    size_t live_bytes, cached_bytes, host_blocks, resident_bytes;
} footprint;

static size_t resident_bytes(void) {
    char line[256];
    FILE *file = fopen("/proc/self/statm", "re");
    require(file && fgets(line, sizeof line, file) && fclose(file) == 0);
    char *resident = NULL;
    (void)strtoull(line, &resident, 10);
    return strtoull(resident, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE);
}

static footprint measure(bx_device device) {
    bx_memory_info stats = {sizeof stats};
    assert_ok(bx_synchronize(device));
    assert_ok(bx_memory_describe(device, &stats));
    return (footprint){stats.live_bytes, stats.cached_bytes, ledger_live_blocks(), resident_bytes()};
}

/* A sanitizer holds freed memory back. */
static void check_resident_growth(size_t before, size_t most) {
    if (!IS_SANITIZED) assert_in_range(resident_bytes(), 0, before + most);
}

/* Gives the last loss that it read. */
static double train(rig *self, long steps) {
    double loss = NAN;
    for (long step = 0; step < steps; step++) {
        bx_scope scope = bx_scope_begin();
        bx_tensor *batch[2], *result = NULL;
        bx_loader_next(self->loader, batch);
        if (self->compiled)
            bx_call(self->compiled, (bx_list){2, batch}, &result);
        else
            training_step((bx_list){2, batch}, &result, self);
        if (step % STEPS_BETWEEN_READS == 0) loss = bx_item(result);
        assert_ok(bx_scope_end(scope));
    }
    return loss;
}

static void soak(bx_device device, bool compiled) {
    long steps = is_thorough() ? 100000 : IS_SANITIZED ? 500 : 5000;
    rig self = {device};
    ledger_open();
    rig_for_training(&self);
    self.dataset = bx_dataset_from_tensors(BX_LIST(self.images, self.labels), NULL);
    self.loader = bx_loader_new(self.dataset, BX_OPTS(loader, .batch = 4, .shuffle = true, .device = device,
                                                      .workers = BX_NO_WORKERS));
    if (compiled) self.compiled = bx_compile(training_step, &self, 1, NULL);
    double first_loss = train(&self, 1), loss = train(&self, WARM_UP_STEPS);

    footprint first = measure(device), now = first;
    for (int part = 0; part < 5; part++) {
        loss = train(&self, steps / 5);
        now = measure(device);
        assert_int_equal(now.live_bytes, first.live_bytes);
        /* A GPU's allocator has a record for each gap between tensors, and the gaps move from step to step.
         */
        size_t gaps = device.kind == BX_DEVICE_CPU ? 0 : MOVING_GAPS;
        assert_in_range(now.host_blocks, first.host_blocks - gaps, first.host_blocks + gaps);
        assert_in_range(now.cached_bytes, 0, first.cached_bytes);
        /* A GPU's driver touches more of its queues' pages as they wrap round. */
        check_resident_growth(first.resident_bytes, device.kind == BX_DEVICE_CPU ? MIB : 8 * MIB);
    }
    ledger_close();
    rig_clear(&self);
    assert_true(loss < first_loss / 10);
    print_message("%ld steps: %zu live bytes, %zu host blocks, and resident memory from %zu to %zu KiB\n",
                  steps, now.live_bytes, now.host_blocks, first.resident_bytes >> 10,
                  now.resident_bytes >> 10);
}

DEVICE_TEST(eager_training) {
    soak(device, false);
}

DEVICE_TEST(compiled_training) {
    soak(device, true);
}

static void convolve_narrowly(int64_t length) {
    bx_scope scope = bx_scope_begin();
    bx_tensor *y =
        bx_conv(bx_ones(BX_SHAPE(1, 16, length), NULL), bx_ones(BX_SHAPE(4, 16, 3), NULL), NULL, NULL);
    require(bx_item(bx_min(y, NULL)) == 48 && bx_item(bx_max(y, NULL)) == 48);
    assert_ok(bx_scope_end(scope));
}

/* oneDNN's plan for each takes over a kilobyte per column, which no allocator of Borax's sees. */
TEST(convolutions_of_many_lengths) {
    bx_set_threads(1);
    convolve_narrowly(2000);
    size_t before = resident_bytes();
    int64_t count = is_thorough() ? 2000 : IS_SANITIZED ? 40 : 125;
    for (int64_t i = 1; i <= count; i++) convolve_narrowly(2000 + i * 2000 / count);
    convolve_narrowly(200000);
    check_resident_growth(before, 160 * MIB);
    print_message("resident memory from %zu to %zu MiB\n", before / MIB, resident_bytes() / MIB);
}

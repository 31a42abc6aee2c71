/* Times each launch on its way to a backend. */
#include "base/memory.h"
#include "base/options.h"
#include "base/scope.h"
#include "core/backend.h"
#include "core/kernel.h"
#include "core/product.h"

#include <borax/profile.h>

#include <inttypes.h>
#include <string.h>
#include <time.h>

struct bx_profile {
    bxi_launch_watcher watcher;
    bool by_shape;
    bx_profile_entry *entries;
    size_t count, capacity;
};

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static bx_profile_entry *entry_for(bx_profile *self, const char *op) {
    for (size_t i = 0; i < self->count; i++)
        if (strcmp(self->entries[i].op, op) == 0) return &self->entries[i];
    if (bxi_reserve(&self->entries, &self->capacity, self->count + 1, sizeof *self->entries)) return NULL;
    char *name = bxi_strdup(op);
    if (!name) return NULL;
    self->entries[self->count] = (bx_profile_entry){sizeof(bx_profile_entry), name};
    return &self->entries[self->count++];
}

static double flops_of(const bxi_launch *launch) {
    if (!bxi_kernel_is_product(launch->kernel)) return 0;
    bxi_product product;
    bxi_product_init(&product, launch);
    return 2 * bxi_product_multiplications(&product);
}

static void describe(const bx_profile *self, const bxi_launch *launch, char *text, size_t capacity) {
    const char *name = launch->name ? launch->name : "transfer";
    const bxi_array *out = launch->out;
    if (!self->by_shape)
        (void)snprintf(text, capacity, "%s", name);
    else if (bxi_kernel_is_product(launch->kernel))
        (void)snprintf(text, capacity, "%s %s %s %s", name, bx_dtype_name(out->dtype),
                       BXI_SHAPE_TEXT(launch->in[0].shape), BXI_SHAPE_TEXT(launch->in[1].shape));
    else
        (void)snprintf(text, capacity, "%s %s %s, %d in, %d out", name, bx_dtype_name(out->dtype),
                       BXI_SHAPE_TEXT(out->shape), launch->in_count, launch->out_count);
}

static bx_status time_on_host(const bxi_launch *launch, bx_status (*run)(const bxi_launch *launch),
                              double *seconds) {
    double start = seconds_now();
    BXI_TRY(run(launch));
    *seconds = seconds_now() - start;
    return BX_OK;
}

static bx_status time_launch(bxi_launch_watcher *watcher, const bxi_launch *launch,
                             bx_status (*run)(const bxi_launch *launch)) {
    bx_profile *self = (bx_profile *)watcher;
    const bxi_backend *backend = bxi_backend_of(launch->device);
    uint64_t launches = bx_launch_count() - 1;
    double seconds = 0;
    BXI_TRY((backend->time ? backend->time : time_on_host)(launch, run, &seconds));

    char name[512];
    describe(self, launch, name, sizeof name);
    bx_profile_entry *entry = entry_for(self, name);
    if (!entry) return BX_ERROR_MEMORY;
    entry->calls++;
    entry->launches += bx_launch_count() - launches;
    entry->seconds += seconds;
    entry->flops += flops_of(launch);
    for (int i = 0; i < launch->in_count; i++) entry->bytes += bxi_array_distinct_bytes(&launch->in[i]);
    for (int i = 0; i < launch->out_count; i++) entry->bytes += bxi_array_distinct_bytes(&launch->out[i]);
    return BX_OK;
}

bx_profile *bx_profile_begin(const bx_profile_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("profile_begin");
    bx_profile_opts options;
    if (bxi_watcher) bxi_raise(BX_ERROR_ARGUMENT, "this thread is being profiled already");
    bx_profile *self = BXI_READ_OPTIONS(options, opts) || bxi_failed() ? NULL : bxi_malloc(sizeof *self);
    if (self) {
        *self = (bx_profile){{time_launch}, options.by_shape};
        bxi_watcher = &self->watcher;
    }
    bxi_scope_finish(scope);
    return self;
}

static int slowest_first(const void *a, const void *b) {
    double first = ((const bx_profile_entry *)a)->seconds, second = ((const bx_profile_entry *)b)->seconds;
    return (first < second) - (first > second);
}

void bx_profile_end(bx_profile *profile) {
    if (!profile || bxi_watcher != &profile->watcher) return;
    bxi_watcher = NULL;
    if (profile->count) qsort(profile->entries, profile->count, sizeof *profile->entries, slowest_first);
}

size_t bx_profile_count(const bx_profile *profile) {
    return profile ? profile->count : 0;
}

bx_status bx_profile_at(const bx_profile *profile, size_t index, bx_profile_entry *entry) {
    if (index >= bx_profile_count(profile))
        return bxi_fail(BX_ERROR_INDEX, "profile_at: there is no entry %zu among %zu", index,
                        bx_profile_count(profile));
    return bxi_write_result(entry, &profile->entries[index], sizeof *entry);
}

static void print_entry(const bx_profile_entry *entry, double total, FILE *stream) {
    (void)fprintf(stream, "%-24s %8" PRIu64 " %9" PRIu64 " %11.3f %6.1f%%\n", entry->op, entry->calls,
                  entry->launches, 1e3 * entry->seconds, total > 0 ? 100 * entry->seconds / total : 0);
}

bx_status bx_profile_print(const bx_profile *profile, FILE *stream) {
    if (!profile || !stream) return bxi_fail(BX_ERROR_ARGUMENT, "profile_print: an argument is NULL");
    bx_profile_entry total = {.op = "total"};
    for (size_t i = 0; i < profile->count; i++) {
        total.calls += profile->entries[i].calls;
        total.launches += profile->entries[i].launches;
        total.seconds += profile->entries[i].seconds;
    }
    (void)fprintf(stream, "%-24s %8s %9s %11s %7s\n", "op", "calls", "launches", "ms", "share");
    for (size_t i = 0; i < profile->count; i++) print_entry(&profile->entries[i], total.seconds, stream);
    print_entry(&total, total.seconds, stream);
    return ferror(stream) ? bxi_fail(BX_ERROR_FILE, "profile_print: cannot write the table") : BX_OK;
}

void bx_profile_free(bx_profile *profile) {
    if (!profile) return;
    bx_profile_end(profile);
    for (size_t i = 0; i < profile->count; i++) free((char *)profile->entries[i].op);
    free(profile->entries);
    free(profile);
}

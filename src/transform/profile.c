/* A level at the bottom of the stack that times each op on its way to a backend. */
#include "base/memory.h"
#include "base/options.h"
#include "core/level.h"

#include <borax/profile.h>

#include <inttypes.h>
#include <string.h>
#include <time.h>

struct bx_profile {
    bxi_level level;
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

static void time_op(bxi_level *level, const bxi_call *call) {
    uint64_t launches = bx_launch_count();
    double start = seconds_now();
    bxi_call_top(call);
    if (bxi_failed()) return;
    launches = bx_launch_count() - launches;
    if (launches && call->out_count) bx_synchronize(bx_device_of(call->out[0]));
    double seconds = seconds_now() - start;

    bx_profile_entry *entry = entry_for((bx_profile *)level, call->op->name);
    if (!entry) return;
    entry->calls++;
    entry->launches += launches;
    entry->seconds += seconds;
}

static const bxi_level_kind profile_kind = {.state = "being profiled", .way_out = "", .apply = time_op};

bx_profile *bx_profile_begin(void) {
    bx_profile *self = bxi_calloc(1, sizeof *self);
    if (!self) return NULL;
    self->level = (bxi_level){&profile_kind, NULL, bxi_new_id()};
    /* Below any open tape, so that it sees that tape's backward pass too. */
    bxi_level **bottom = &bxi_context.top;
    while (*bottom) bottom = &(*bottom)->below;
    *bottom = &self->level;
    return self;
}

static int slowest_first(const void *a, const void *b) {
    double first = ((const bx_profile_entry *)a)->seconds, second = ((const bx_profile_entry *)b)->seconds;
    return (first < second) - (first > second);
}

void bx_profile_end(bx_profile *profile) {
    if (profile && bxi_level_remove(&profile->level) && profile->count)
        qsort(profile->entries, profile->count, sizeof *profile->entries, slowest_first);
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

#include "faults/sweep.h"

#include "base/memory.h"
#include "base/object.h"
#include "base/threads.h"
#include "faults/ledger.h"
#include "nn/modules.h"

#include <limits.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_TENSORS = 128,
    MOST_ELEMENTS = 256, /* that are compared, of one tensor */
    STRIDE_BITS = 10,
    LEAKS_IN_A_ROW = 5,
};

#define CPU_SECONDS (IS_SANITIZED ? 0.5 : 2.5)
#define GPU_SECONDS 5.0
/* Of a tensor's largest element, since the way round a failure may round otherwise. */
#define TOLERANCE 1e-4
#define FORWARD_STATE (BX_ROLE_BUFFER | BX_ROLE_GENERATOR)

/* ---- A rig's values ---- */

typedef struct values {
    size_t count;
    struct {
        bx_dtype dtype;
        bx_device device;
        host_array array;
    } items[MOST_TENSORS];
} values;

static void note(values *all, bx_tensor *x) {
    require(all->count < MOST_TENSORS);
    all->items[all->count].dtype = bx_dtype_of(x);
    all->items[all->count].device = bx_device_of(x);
    if (bx_numel(x) > MOST_ELEMENTS) x = bx_slice(bx_reshape(x, BX_SHAPE(-1)), 0, 0, MOST_ELEMENTS, 1);
    all->items[all->count++].array = host_read(x);
}

static void note_dict(values *all, const bx_dict *dict) {
    for (size_t i = 0; i < bx_dict_count(dict); i++) note(all, bx_dict_get(dict, bx_dict_name(dict, i)));
}

static void note_state(values *all, const rig *self, unsigned roles) {
    all->count = 0;
    bx_list variables = self->model ? bx_module_variables(self->model, roles) : BX_NO_TENSORS;
    for (size_t i = 0; i < variables.count; i++) note(all, variables.items[i]);
    if (self->variable) note(all, self->variable);
    if (self->plateau) note(all, bx_plateau_state(self->plateau));
    if (!self->optimizer) return;
    bx_dict *saved = bx_dict_new();
    assert_ok(bx_optimizer_store(self->optimizer, saved, NULL));
    note_dict(all, saved);
    bx_dict_free(saved);
}

static void note_outcome(values *all, const rig *self) {
    note_state(all, self, BX_ROLE_PARAMETER | FORWARD_STATE);
    note_dict(all, self->dict);
    for (size_t i = 0; i < BXI_COUNT(self->results); i++)
        if (self->results[i]) note(all, self->results[i]);
}

static bool are_close(host_array a, host_array b) {
    double largest = 0;
    for (int64_t i = 0; i < b.count; i++) largest = fmax(largest, isfinite(b.at[i]) ? fabs(b.at[i]) : 0);
    bool close = a.count == b.count;
    for (int64_t i = 0; close && i < a.count; i++)
        close = a.at[i] == b.at[i] || fabs(a.at[i] - b.at[i]) <= TOLERANCE * largest ||
                (isnan(a.at[i]) && isnan(b.at[i]));
    return close;
}

static bool agree(const values *a, const values *b) {
    bool same = a->count == b->count;
    for (size_t i = 0; same && i < a->count; i++)
        same = a->items[i].dtype == b->items[i].dtype &&
               bx_device_equal(a->items[i].device, b->items[i].device) &&
               are_close(a->items[i].array, b->items[i].array);
    return same;
}

/* ---- One failure ---- */

typedef struct sweeper {
    const scenario *plan;
    rig rig;
    unsigned steady_roles;  /* of the variables that failed work leaves alone */
    values before, after;   /* what a rig holds without the work, and with it */
    bx_dict *forward_state; /* as it starts */
    bx_dict *whole_state;
    char attempt[512]; /* for messages */
    long tried, recovered, admitted;
} sweeper;

static void start_rig(sweeper *self) {
    if (self->plan->set_up) self->plan->set_up(&self->rig);
    assert_ok(bx_scope_status());
}

static void expect(const sweeper *self, bool condition, const char *fault) {
    if (!condition) test_fail("%s: %s", self->attempt, fault);
}

static void restore(sweeper *self, bool everything) {
    assert_ok(bx_module_restore(self->rig.model, everything ? self->whole_state : self->forward_state,
                                BX_OPTS(module_state, .allow_missing = true, .allow_unused = true)));
    if (everything) assert_ok(bx_optimizer_restore(self->rig.optimizer, self->whole_state, NULL));
}

static void check_failure_and_repeat(sweeper *self, bx_status status) {
    const scenario *plan = self->plan;
    size_t used = strlen(self->attempt);
    (void)snprintf(self->attempt + used, sizeof self->attempt - used, " gave \"%s\"", bx_last_error());
    expect(self, status == BX_ERROR_MEMORY, "that is not BX_ERROR_MEMORY");
    bool admits = plan->admission && strstr(bx_last_error(), plan->admission);
    bx_clear_error();
    self->admitted += admits;
    if (!admits && self->before.count) {
        values now;
        note_state(&now, &self->rig, self->steady_roles);
        expect(self, agree(&now, &self->before), "the state has changed");
    }
    if (admits || plan->runs_forward) restore(self, admits);
    plan->work(&self->rig);
    expect(self, bx_scope_status() == BX_OK, bx_last_error());
}

/* False if the work has no more allocations than `allowed`. */
static bool fail_once(sweeper *self, long allowed, bool lasting) {
    (void)snprintf(self->attempt, sizeof self->attempt, "failing allocation %ld%s", allowed,
                   lasting ? " and the rest" : "");
    bx_scope scope = bx_scope_begin();
    start_rig(self);
    (lasting ? bxi_exhaust_memory_after : bxi_fail_allocation_after)(allowed);
    self->plan->work(&self->rig);
    bxi_fail_allocation_after(-1);
    bool has_failed = bxi_allocation_has_failed();
    bx_status status = bx_scope_status();
    if (status != BX_OK) check_failure_and_repeat(self, status);
    self->recovered += has_failed && status == BX_OK;

    values now;
    note_outcome(&now, &self->rig);
    expect(self, agree(&now, &self->after), "the results are wrong");
    rig_clear(&self->rig);
    assert_ok(bx_scope_end(scope));
    bx_clear_error();
    return has_failed;
}

static size_t everything_live(bx_device device) {
    return ledger_live_blocks() + live_bytes(BX_CPU) +
           (device.kind == BX_DEVICE_CPU ? 0 : live_bytes(device));
}

/* A cache may fill on the way round a failure, but only a leak grows each time. */
static bool fail_without_leaking(sweeper *self, long allowed, bool lasting) {
    for (int i = 0; i < LEAKS_IN_A_ROW; i++) {
        size_t before = everything_live(self->rig.device);
        bool has_failed = fail_once(self, allowed, lasting);
        if (everything_live(self->rig.device) <= before) return has_failed;
    }
    test_fail("%s: memory leaks", self->attempt);
}

/* ---- All of them ---- */

static void keep_state(sweeper *self) {
    bx_module *model = self->rig.model;
    self->forward_state = bx_dict_new();
    self->whole_state = bx_dict_new();
    bx_list variables = bx_module_variables(model, FORWARD_STATE);
    for (size_t i = 0; i < variables.count; i++)
        bx_dict_set(self->forward_state, bx_module_paths(model, FORWARD_STATE)[i], variables.items[i]);
    assert_ok(bx_module_store(model, self->whole_state, BX_OPTS(module_state, .generators = true)));
    assert_ok(bx_optimizer_store(self->rig.optimizer, self->whole_state, NULL));
}

static void learn_right_values(sweeper *self) {
    start_rig(self);
    note_state(&self->before, &self->rig, self->steady_roles);
    if (self->plan->runs_forward || self->plan->admission) keep_state(self);
    self->plan->work(&self->rig);
    assert_ok(bx_scope_status());
    note_outcome(&self->after, &self->rig);
    require(self->after.count);
    rig_clear(&self->rig);
}

static long reverse_bits(long bits) {
    long reversed = 0;
    for (int i = 0; i < STRIDE_BITS; i++) reversed = reversed << 1 | (bits >> i & 1);
    return reversed;
}

void sweep(bx_device device, const scenario *plan) {
    sweeper self = {plan, {device, plan->path}, BX_ROLE_PARAMETER | (plan->runs_forward ? 0 : FORWARD_STATE)};
    learn_right_values(&self);
    double seconds = is_thorough() ? INFINITY : device.kind == BX_DEVICE_CPU ? CPU_SECONDS : GPU_SECONDS;
    double deadline = bxi_seconds() + seconds;
    if (is_thorough()) alarm(0); /* the runner's time limit */
    bool has_time = true;
    long end = LONG_MAX;
    ledger_open();
    /* Each pass runs the length of the work, and tries allocations half way between those of earlier ones. */
    for (long pass = 0; pass < 1 << STRIDE_BITS && has_time; pass++) {
        for (long allowed = reverse_bits(pass); has_time && allowed < end; allowed += 1 << STRIDE_BITS) {
            bool alone = fail_without_leaking(&self, allowed, false);
            if (fail_without_leaking(&self, allowed, true) || alone)
                self.tried++;
            else
                end = allowed;
            has_time = bxi_seconds() < deadline;
        }
    }
    ledger_close();
    bx_dict_free(self.forward_state);
    bx_dict_free(self.whole_state);
    require(self.tried);
    print_message("%s %ld allocations were tried; %ld failures were recovered from, and %ld left changes\n",
                  has_time ? "all" : "a sample of", self.tried, self.recovered, self.admitted);
}

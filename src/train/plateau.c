/* Watching a metric, as PyTorch's ReduceLROnPlateau does. */
#include "base/memory.h"
#include "base/options.h"
#include "core/tensor.h"
#include "train/optimizer.h"

#include <borax/optimizer.h>

#include <math.h>

#define DEFAULT_PATIENCE 10
#define DEFAULT_THRESHOLD 1e-4
#define DEFAULT_FACTOR 0.1

/* The elements of the state variable. `best` is negated when higher is better. */
typedef struct record {
    double best, failures, cooldown;
} record;

struct bx_plateau {
    bx_plateau_opts opts;
    bx_tensor *state;
};

static bx_tensor *tensor_of(const record *values) {
    return bx_from_host(values, BX_SHAPE(sizeof *values / sizeof(double)), BX_OPTS(tensor, BX_F64));
}

static bx_status set_up(bx_plateau *self, const bx_plateau_opts *given) {
    bx_plateau_opts *opts = &self->opts;
    BXI_TRY(BXI_READ_OPTIONS(*opts, given));
    opts->patience.value = bxi_value_or(opts->patience, DEFAULT_PATIENCE);
    opts->threshold.value = bxi_value_or(opts->threshold, DEFAULT_THRESHOLD);
    if (opts->factor == 0) opts->factor = DEFAULT_FACTOR;
    if (!(opts->patience.value >= 0 && opts->threshold.value >= 0 && opts->cooldown >= 0 &&
          opts->min_lr >= 0))
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "patience (%g), threshold (%g), cooldown (%lld) and min_lr (%g) cannot be negative",
                        opts->patience.value, opts->threshold.value, (long long)opts->cooldown, opts->min_lr);
    if (!(opts->factor > 0 && opts->factor < 1))
        return bxi_fail(BX_ERROR_ARGUMENT, "the factor must be between 0 and 1, not %g", opts->factor);
    self->state = bx_variable(tensor_of(&(record){INFINITY}));
    return bx_status_of(self->state);
}

bx_plateau *bx_plateau_new(const bx_plateau_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("plateau_new");
    bx_plateau *self = bxi_calloc(1, sizeof *self);
    if (self) set_up(self, opts);
    if (bxi_scope_finish(scope) == BX_OK) return self;
    bx_plateau_free(self);
    return NULL;
}

static void lower_rates(const bx_plateau_opts *opts, bxi_changes *changes) {
    for (size_t group = 0; group < bx_optimizer_group_count(opts->optimizer); group++) {
        double lr = bx_optimizer_lr(opts->optimizer, group);
        bx_tensor *rate = opts->optimizer->groups[group].lr;
        if (lr > opts->min_lr)
            bxi_changes_add(changes, rate,
                            bx_full(BX_RANK0, fmax(lr * opts->factor, opts->min_lr), BX_LIKE(rate)));
    }
}

static bool observe(const bx_plateau *self, double result) {
    const bx_plateau_opts *opts = &self->opts;
    record now;
    if (bx_to_host(self->state, &now, sizeof now)) return true;
    if (opts->maximize) result = -result;
    double margin = isinf(now.best) ? 0 : fabs(now.best) * opts->threshold.value;
    bool improved = result < now.best - margin;
    if (improved) now.best = result;
    now.failures = improved || now.cooldown > 0 ? 0 : now.failures + 1;
    now.cooldown = fmax(now.cooldown - 1, 0);
    bool reached = now.failures > opts->patience.value;
    if (reached) now = (record){now.best, 0, (double)opts->cooldown};
    bxi_changes changes;
    if (bxi_changes_begin(&changes, opts->optimizer, 1)) return true;
    bxi_changes_add(&changes, self->state, tensor_of(&now));
    if (reached) lower_rates(opts, &changes);
    bxi_changes_commit(&changes);
    return reached;
}

bool bx_plateau_reached(bx_plateau *plateau, double result) {
    bx_scope scope = bxi_scope_begin_op("plateau_reached");
    if (!plateau) bxi_raise(BX_ERROR_ARGUMENT, "the plateau is NULL");
    bool reached = plateau && observe(plateau, result);
    return bxi_scope_finish(scope) != BX_OK || reached;
}

bx_tensor *bx_plateau_state(bx_plateau *plateau) {
    return plateau ? plateau->state : NULL;
}

void bx_plateau_free(bx_plateau *plateau) {
    if (!plateau) return;
    bx_free(plateau->state);
    free(plateau);
}

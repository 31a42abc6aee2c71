/* The inside of an optimiser. */
#ifndef BORAX_TRAIN_OPTIMIZER_H
#define BORAX_TRAIN_OPTIMIZER_H

#include "base/map.h"
#include "core/variable.h"
#include "train/rules.h"

/* What is kept in a parameter's shape, after the rule's own states. */
enum {
    BXI_STATE_MASTER = BX_MAX_RULE_STATES, /* the f32 value of a half-precision parameter */
    BXI_STATE_AVERAGE,
    BXI_STATE_ACCUMULATED,
    BXI_STATE_COUNT
};

/* What is kept in f64 for the whole optimiser. */
typedef enum bxi_tally {
    BXI_TALLY_STEPS,   /* an entry per parameter: its updates */
    BXI_TALLY_CARRY,   /* an entry per parameter: see bxi_rule */
    BXI_TALLY_REACHED, /* an entry per parameter: 1 if its accumulated sum belongs to the coming update */
    BXI_TALLY_UPDATES, /* for the schedule */
    BXI_TALLY_PENDING, /* steps accumulated since the last update */
    BXI_TALLY_LOSS_SCALE,
    BXI_TALLY_CLEAN_UPDATES, /* since the loss scale changed */
    BXI_TALLY_COUNT
} bxi_tally;

typedef struct bxi_parameter {
    bx_tensor *variable;
    char *name;
    size_t group;
    bx_tensor *state[BXI_STATE_COUNT]; /* NULL where unused */
} bxi_parameter;

typedef struct bxi_group {
    bxi_settings settings;
    bx_tensor *lr;
} bxi_group;

struct bx_optimizer {
    const bxi_rule *rule;
    bx_optimizer_opts opts; /* with defaults filled in; `schedule` is NULL or the copy below */
    bx_schedule_opts schedule;
    bxi_parameter *parameters;
    size_t count;
    bxi_map positions; /* by variable id */
    bxi_group *groups;
    size_t group_count, group_capacity;
    uint64_t id;
    bool has_scaled_a_loss;
    const bx_dict *restored_from; /* only to compare: storing there again replaces its own state */
    bxi_optimizer_link link;
    struct bxi_releases *releases;
    bxi_flag *grouping; /* changes with the groups, so that compiled steps trace again */
    bx_tensor
        *tallies[BXI_TALLY_COUNT]; /* NULL where unused; with the rates, on the first parameter's device */
};

/* Opens a public function's scope, and makes the state fit the parameters as they now are. */
bx_scope bxi_optimizer_enter(const char *op, bx_optimizer *self);

/* Creates the state that is needed, and moves it to where the parameters are. */
bx_status bxi_optimizer_fit_state(bx_optimizer *self);

/* Whether it has an entry per parameter. Those come first. */
static inline bool bxi_is_per_parameter(bxi_tally tally) {
    return tally < BXI_TALLY_UPDATES;
}

/* Refuses to `action` while the parameters are swapped with their averages. */
bx_status bxi_optimizer_check_unswapped(const bx_optimizer *self, const char *action);

/* Refuses a step that would leave out a parameter which joined the model after the optimiser was made. */
bx_status bxi_optimizer_check_newcomers(const bx_optimizer *self, const bx_grads *grads);

/* `x` with the dtype, device and strides of `like`. NULL on failure. */
bxi_value *bxi_conform(bx_tensor *x, const bxi_array *like);

/* An f64 variable of rank 0 beside the first parameter, for the caller to free. NULL on failure. */
bx_tensor *bxi_optimizer_number(const bx_optimizer *self, double value);

/* A parameter in its state's dtype. `master` is NULL, or serves wherever it still rounds to the parameter. */
bx_tensor *bxi_precise_value(bx_tensor *parameter, bx_tensor *master);

/* Checks a schedule, and fills in its defaults. */
bx_status bxi_schedule_resolve(const bx_schedule_opts *given, bx_schedule_opts *resolved);

/* Assignments that are held back until all their values exist. The innermost scope owns them. */
typedef struct bxi_changes {
    bx_tensor **variables, **values;
    size_t count;
} bxi_changes;

/* With room for every variable of the optimiser, which may be NULL, its parameters, and so many others. */
bx_status bxi_changes_begin(bxi_changes *changes, const bx_optimizer *self, size_t others);
void bxi_changes_add(bxi_changes *changes, bx_tensor *variable, bx_tensor *value);

/* Does nothing if the innermost scope has seen an error. */
void bxi_changes_commit(const bxi_changes *changes);

/* Adds what bx_optimizer_restore would assign. The state must be fitted. */
bx_status bxi_optimizer_stage_load(const bx_optimizer *self, const bx_dict *dict, const char *prefix,
                                   bxi_changes *changes);

/* `prefix`, which may be NULL, and then `name`, in memory that the scope frees. NULL on failure. */
const char *bxi_prefixed(const char *prefix, const char *name);

/* Refuses the text of a format version that this release does not read. `what` starts the message. */
bx_status bxi_check_training_format(const char *what, const char *version);
#define BXI_TRAINING_FORMAT "2"

#endif

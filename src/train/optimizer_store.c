/* An optimiser's state as entries of a dictionary. */
#include "base/options.h"
#include "formats/dict.h"
#include "train/optimizer.h"

#include <borax/reduce.h>
#include <borax/shape.h>

/* Every key starts with the caller's prefix and this. The rest of a key is its name. */
#define SECTION "optimizer."
#define RULE_NAME "rule"
#define VERSION_NAME "format"
#define FIRST_RATE_NAME "group0.lr" /* which every optimiser has */

const char *bxi_prefixed(const char *prefix, const char *name) {
    if (!name) return NULL;
    if (!prefix) prefix = "";
    size_t size = strlen(prefix) + strlen(name) + 1;
    char *text = bxi_scope_alloc(size, 1);
    if (text) (void)snprintf(text, size, "%s%s", prefix, name);
    return text;
}

bx_status bxi_check_training_format(const char *what, const char *version) {
    if (!strcmp(version, "1") || !strcmp(version, BXI_TRAINING_FORMAT)) return BX_OK;
    return bxi_fail(BX_ERROR_UNSUPPORTED,
                    "%s has format version %.16s, and Borax %s reads up to version " BXI_TRAINING_FORMAT
                    ": upgrade Borax",
                    what, version, bx_version());
}

/* ---- The entries ---- */

/* One saved tensor: a whole variable, or one parameter's element of a tally. */
typedef struct entry {
    const char *key;
    bx_tensor *variable;
    bool is_element;
    bxi_tally tally;
    size_t parameter;
} entry;

typedef struct walk {
    const char *section;
    bx_status (*visit)(const entry *saved, void *context);
    void *context;
} walk;

static bx_status visit(const walk *self, const char *owner, const char *name, entry saved) {
    if (!saved.variable) return BX_OK;
    size_t size = strlen(self->section) + strlen(owner) + strlen(name) + sizeof ".";
    char *key = bxi_scope_alloc(size, 1);
    if (!key) return BX_ERROR_MEMORY;
    (void)snprintf(key, size, "%s%s%s%s", self->section, owner, *owner ? "." : "", name);
    saved.key = key;
    return self->visit(&saved, self->context);
}

static const char *state_name(const bx_optimizer *self, int state) {
    switch (state) {
    case BXI_STATE_MASTER: return "master";
    case BXI_STATE_AVERAGE: return "average";
    case BXI_STATE_ACCUMULATED: return "accumulated";
    default: return self->rule->states[state];
    }
}

static bx_status for_each_entry(const bx_optimizer *self, const walk *each) {
    const char *const tallies[BXI_TALLY_COUNT] = {
        [BXI_TALLY_STEPS] = "step",
        [BXI_TALLY_CARRY] = self->rule->carry_name,
        [BXI_TALLY_REACHED] = "reached",
        [BXI_TALLY_UPDATES] = "updates",
        [BXI_TALLY_PENDING] = "pending",
        [BXI_TALLY_LOSS_SCALE] = "loss_scale",
        [BXI_TALLY_CLEAN_UPDATES] = "clean_updates",
    };
    for (size_t i = 0; i < self->count; i++) {
        const bxi_parameter *parameter = &self->parameters[i];
        for (int k = 0; k < BXI_STATE_COUNT; k++)
            BXI_TRY(
                visit(each, parameter->name, state_name(self, k), (entry){.variable = parameter->state[k]}));
        for (bxi_tally k = 0; bxi_is_per_parameter(k); k++)
            BXI_TRY(
                visit(each, parameter->name, tallies[k],
                      (entry){.variable = self->tallies[k], .is_element = true, .tally = k, .parameter = i}));
    }
    for (size_t i = 0; i < self->group_count; i++) {
        char group[32];
        (void)snprintf(group, sizeof group, "group%zu", i);
        BXI_TRY(visit(each, group, "lr", (entry){.variable = self->groups[i].lr}));
    }
    for (bxi_tally k = 0; k < BXI_TALLY_COUNT; k++)
        if (!bxi_is_per_parameter(k))
            BXI_TRY(visit(each, "", tallies[k], (entry){.variable = self->tallies[k]}));
    return BX_OK;
}

/* ---- Storing ---- */

static bx_status store_entry(const entry *saved, void *dict) {
    return bx_dict_set(dict, saved->key,
                       saved->is_element ? bx_select(saved->variable, 0, (int64_t)saved->parameter)
                                         : saved->variable);
}

/* State that came from a file is this optimiser's own if it restored from that dictionary. */
static bx_status claim_section(const bx_optimizer *self, bx_dict *dict, const char *section) {
    const char *key = bxi_prefixed(section, FIRST_RATE_NAME);
    if (!key) return BX_ERROR_MEMORY;
    uint64_t owner = bxi_dict_owner(dict, key);
    if (!bx_dict_has(dict, key) || (owner ? owner == self->id : dict == self->restored_from))
        return bxi_dict_claim(dict, key, self->id);
    return bxi_fail(
        BX_ERROR_ARGUMENT,
        "the dictionary already has another optimiser's state under \"%s\", which would be lost: give "
        "each its own `prefix` in the options",
        section);
}

static bx_status store(const bx_optimizer *self, bx_dict *dict, const char *prefix) {
    BXI_TRY(bxi_optimizer_check_unswapped(self, "save"));
    const char *section = bxi_prefixed(prefix, SECTION);
    if (!section) return BX_ERROR_MEMORY;
    BXI_TRY(claim_section(self, dict, section));
    BXI_TRY(bx_dict_set_metadata(dict, bxi_prefixed(section, VERSION_NAME), BXI_TRAINING_FORMAT));
    BXI_TRY(bx_dict_set_metadata(dict, bxi_prefixed(section, RULE_NAME), self->rule->name));
    return for_each_entry(self, &(walk){.section = section, .visit = store_entry, .context = dict});
}

bx_status bx_optimizer_store(bx_optimizer *optimizer, bx_dict *dict, const bx_optimizer_state_opts *opts) {
    bx_scope scope = bxi_optimizer_enter("optimizer_store", optimizer);
    bx_optimizer_state_opts options;
    if (!bxi_failed() && !BXI_READ_OPTIONS(options, opts)) store(optimizer, dict, options.prefix);
    return bxi_scope_finish(scope);
}

/* ---- Restoring ---- */

typedef struct loading {
    const bx_optimizer *self;
    const bx_dict *dict;
    const char *section;
    bool is_format_1;
    bxi_changes *changes;
    bxi_map keys;
    double *elements;        /* of each tally that has an entry per parameter, one tally after another */
    bx_tensor *latest_whole; /* the entry before a parameter's elements: its accumulated sum, if it has one */
} loading;

/* A run may go on in another precision, so these may be missing, or spare. */
static bool is_about_loss_scaling(const loading *job, const char *key) {
    const char *name = key + strlen(job->section);
    return !strcmp(name, "loss_scale") || !strcmp(name, "clean_updates");
}

static void stage(loading *job, bx_tensor *variable, bx_tensor *value) {
    bxi_changes_add(job->changes, variable, bxi_tensor_adopt(bxi_conform(value, variable->array)));
}

/* Format 1 did not say which sums belong to the coming update, but it zeroed those that it had applied. */
static double reached_in_format_1(const loading *job) {
    const char *pending = bxi_prefixed(job->section, "pending");
    return bx_dict_has(job->dict, pending) && bx_item(bx_any(bx_dict_get(job->dict, pending), NULL)) != 0 &&
           bx_item(bx_any(job->latest_whole, NULL)) != 0;
}

static bx_status load_entry(const entry *saved, void *context) {
    loading *job = context;
    double *element = &job->elements[saved->tally * job->self->count + saved->parameter];
    if (job->is_format_1 && saved->is_element && saved->tally == BXI_TALLY_REACHED &&
        !bx_dict_has(job->dict, saved->key)) {
        *element = reached_in_format_1(job);
        return bx_scope_status();
    }
    if (!bx_dict_has(job->dict, saved->key))
        return is_about_loss_scaling(job, saved->key)
                   ? BX_OK
                   : bxi_fail(BX_ERROR_FORMAT, "the saved state has no \"%s\"", saved->key);
    bx_tensor *value = bx_dict_get(job->dict, saved->key);
    BXI_TRY(bx_status_of(value));
    bx_shape shape = saved->is_element ? BX_RANK0 : bx_shape_of(saved->variable);
    if (!bxi_shape_equal(&shape, &value->array->shape) || !bxi_is_float(value->array->dtype))
        return bxi_fail(BX_ERROR_FORMAT, "\"%s\" was saved as %s %s, but must be floats %s", saved->key,
                        bx_dtype_name(value->array->dtype), BXI_SHAPE_TEXT(value->array->shape),
                        BXI_SHAPE_TEXT(shape));
    BXI_TRY(bxi_map_put(&job->keys, bxi_name_key(saved->key, 0), 0));
    if (saved->is_element)
        *element = bx_item(value);
    else
        stage(job, saved->variable, job->latest_whole = value);
    return bx_scope_status();
}

static bx_status check_metadata(loading *job) {
    const char *version = bx_dict_metadata(job->dict, bxi_prefixed(job->section, VERSION_NAME));
    if (version) BXI_TRY(bxi_check_training_format("the state", version));
    job->is_format_1 = !version || !strcmp(version, "1");
    const char *rule = bx_dict_metadata(job->dict, bxi_prefixed(job->section, RULE_NAME));
    if (rule && strcmp(rule, job->self->rule->name) != 0)
        return bxi_fail(BX_ERROR_FORMAT, "the state was saved by %s, but this is %s", rule,
                        job->self->rule->name);
    return bx_scope_status();
}

static bx_status check_nothing_is_spare(const loading *job) {
    for (size_t i = 0; i < bx_dict_count(job->dict); i++) {
        const char *key = bx_dict_name(job->dict, i);
        if (!strncmp(key, job->section, strlen(job->section)) && !is_about_loss_scaling(job, key) &&
            !bxi_map_get(&job->keys, bxi_name_key(key, 0), NULL))
            return bxi_fail(BX_ERROR_FORMAT, "the saved state has \"%s\", which this optimiser does not keep",
                            key);
    }
    return BX_OK;
}

static bx_status load_state(loading *job) {
    const bx_optimizer *self = job->self;
    job->elements = bxi_scope_alloc(BXI_TALLY_COUNT * self->count, sizeof(double));
    if (!job->section || !job->elements) return BX_ERROR_MEMORY;
    BXI_TRY(check_metadata(job));
    BXI_TRY(for_each_entry(self, &(walk){.section = job->section, .visit = load_entry, .context = job}));
    BXI_TRY(check_nothing_is_spare(job));
    for (bxi_tally k = 0; bxi_is_per_parameter(k); k++)
        if (self->tallies[k])
            stage(job, self->tallies[k],
                  bx_from_host(job->elements + k * self->count, bx_shape_of(self->tallies[k]),
                               BX_OPTS(tensor, BX_F64)));
    return bx_scope_status();
}

bx_status bxi_optimizer_stage_load(const bx_optimizer *self, const bx_dict *dict, const char *prefix,
                                   bxi_changes *changes) {
    BXI_TRY(bxi_optimizer_check_unswapped(self, "load"));
    loading job = {.self = self, .dict = dict, .section = bxi_prefixed(prefix, SECTION), .changes = changes};
    bx_status status = load_state(&job);
    bxi_map_clear(&job.keys);
    return status;
}

bx_status bx_optimizer_restore(bx_optimizer *optimizer, const bx_dict *dict,
                               const bx_optimizer_state_opts *opts) {
    bx_scope scope = bxi_optimizer_enter("optimizer_restore", optimizer);
    bx_optimizer_state_opts options;
    bxi_changes changes;
    if (optimizer && !bxi_failed() && !BXI_READ_OPTIONS(options, opts) &&
        !bxi_changes_begin(&changes, optimizer, 0) &&
        !bxi_optimizer_stage_load(optimizer, dict, options.prefix, &changes)) {
        bxi_changes_commit(&changes);
        optimizer->restored_from = dict;
    }
    return bxi_scope_finish(scope);
}

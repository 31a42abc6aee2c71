/* Saving a tree's variables under their paths, and loading them strictly. */
#include "nn/keys.h"

#include "base/memory.h"
#include "base/options.h"
#include "base/text.h"
#include "core/level.h"
#include "formats/dict.h"
#include "nn/quantiser.h"

#include <string.h>

enum {
    MOST_LISTED = 6
};

static bx_status read_options(bx_module_state_opts *options, const bx_module_state_opts *given) {
    BXI_TRY(BXI_READ_OPTIONS(*options, given));
    if (!options->prefix) options->prefix = "";
    for (size_t i = 0; i < options->skip_count; i++)
        if (!options->skip || !options->skip[i])
            return bxi_fail(BX_ERROR_ARGUMENT, "path %zu of the %zu to skip is NULL", i, options->skip_count);
    return BX_OK;
}

/* ---- Saving ---- */

static bx_status claim_key(const bxi_member *member, bx_dict *dict, const char *prefix) {
    char *key = bxi_format("%s%s", prefix, member->path);
    bx_status status =
        key ? bxi_dict_claim(dict, key, member->slot->variable->variable->id) : BX_ERROR_MEMORY;
    free(key);
    return status;
}

static bx_status store_members(const bxi_members *members, bx_dict *dict, const bx_module_state_opts *opts) {
    for (size_t i = 0; i < members->count; i++) {
        const bxi_member *member = &members->items[i];
        if (!bxi_is_skipped(opts, member->path) && !member->slot->optional &&
            !bxi_has_value(member->slot->variable))
            return bxi_fail(BX_ERROR_ARGUMENT, "'%s' has no value to save: call bx_module_init first",
                            member->path);
        if (!bxi_is_skipped(opts, member->path)) BXI_TRY(claim_key(member, dict, opts->prefix));
    }
    bx_status status = BX_OK;
    for (size_t i = 0; status == BX_OK && i < members->count; i++) {
        const bxi_member *member = &members->items[i];
        if (bxi_is_skipped(opts, member->path)) continue;
        char *key = bxi_format("%s%s", opts->prefix, member->path);
        bx_tensor *variable = member->slot->variable;
        status = key ? (bxi_quantiser_of(variable) ? bxi_store_quantised : bx_dict_set)(dict, key, variable)
                     : BX_ERROR_MEMORY;
        free(key);
    }
    return status;
}

bx_status bx_module_store(bx_module *module, bx_dict *dict, const bx_module_state_opts *opts) {
    bx_module_state_opts options;
    BXI_TRY(read_options(&options, opts));
    bxi_members members;
    unsigned roles = options.generators ? BXI_ALL_ROLES : BX_ROLE_PARAMETER | BX_ROLE_BUFFER;
    bx_status status = bxi_members_collect(&members, module, roles);
    if (status == BX_OK) status = store_members(&members, dict, &options);
    bxi_members_clear(&members);
    return status;
}

bx_status bx_module_save(bx_module *module, const char *path, const bx_module_state_opts *opts) {
    bx_dict *dict = bx_dict_new();
    bx_status status = dict ? bx_module_store(module, dict, opts) : BX_ERROR_MEMORY;
    /* Hugging Face's loaders look for this. */
    if (status == BX_OK) status = bx_dict_set_metadata(dict, "format", "pt");
    if (status == BX_OK) status = bx_write_safetensors(path, dict, NULL);
    bx_dict_free(dict);
    return status;
}

/* ---- Loading ---- */

/* One kind of mismatch: how many there are, and the first few. */
typedef struct complaint {
    size_t count;
    bxi_text examples;
} complaint;

typedef struct loader {
    bx_module_state_opts opts;
    const bx_dict *dict;
    bxi_members members;
    const char **keys; /* for each member, its key; a shared variable's first member has any of its keys */
    bool *is_matched;
    bxi_quantiser **quantisers; /* that come with the members' keys */
    complaint missing, unused, unfit;
} loader;

static bool add_example(complaint *about) {
    if (about->count > 0 && about->count < MOST_LISTED) bxi_text_printf(&about->examples, ", ");
    return about->count++ < MOST_LISTED;
}

static bool holds_levels(const bxi_array *array) {
    return !bxi_is_float(array->dtype) || array->dtype == BX_E4M3;
}

static void check_fit(loader *self, const char *key, const bxi_array *wanted) {
    bx_tensor *value = bx_dict_get(self->dict, key);
    const bxi_array *found = value->array;
    if (!bxi_shape_equal(&found->shape, &wanted->shape)) {
        if (add_example(&self->unfit))
            bxi_text_printf(&self->unfit.examples, "%s is %s instead of %s", key,
                            BXI_SHAPE_TEXT(found->shape), BXI_SHAPE_TEXT(wanted->shape));
    } else if (holds_levels(found) && !holds_levels(wanted) && !bxi_has_quantiser_entries(self->dict, key) &&
               add_example(&self->unfit)) {
        /* Such weights are quantised ones, which mean nothing without their scales. */
        bxi_text_printf(&self->unfit.examples, "%s is %s instead of a float", key,
                        bx_dtype_name(found->dtype));
    }
    bx_free(value);
}

static void match_key(loader *self, const char *key) {
    if (!bxi_starts_with(key, self->opts.prefix)) return;
    const char *path = key + strlen(self->opts.prefix);
    size_t index = bxi_member_for_key(&self->members, path);
    bool is_known = index < self->members.count;
    if (bxi_is_skipped(&self->opts, is_known ? self->members.items[index].path : bxi_unwrapped_key(path)))
        return;
    if (!is_known && bxi_is_quantiser_entry(self->dict, key)) return;
    if (!is_known || self->is_matched[index]) {
        if (!self->opts.allow_unused && add_example(&self->unused))
            bxi_text_printf(&self->unused.examples, "%s", key);
        return;
    }
    const bxi_member *member = &self->members.items[index];
    self->is_matched[index] = true;
    if (!self->keys[member->first]) self->keys[member->first] = key;
    check_fit(self, key, member->slot->variable->array);
}

static bool may_be_absent(const loader *self, const bxi_slot *slot) {
    return slot->optional || (slot->role == BX_ROLE_GENERATOR && !self->opts.generators);
}

static void find_missing(loader *self) {
    for (size_t i = 0; i < self->members.count && !self->opts.allow_missing; i++) {
        const bxi_member *member = &self->members.items[i];
        if (self->keys[member->first] || may_be_absent(self, member->slot) ||
            bxi_is_skipped(&self->opts, member->path))
            continue;
        if (add_example(&self->missing))
            bxi_text_printf(&self->missing.examples, "%s%s", self->opts.prefix, member->path);
    }
}

static void describe(bxi_text *text, const char *title, complaint *about) {
    char *examples = about->count ? bxi_text_finish(&about->examples) : NULL;
    if (about->count)
        bxi_text_printf(text, "%s%s: %s", text->length ? "; " : "", title, examples ? examples : "");
    if (about->count > MOST_LISTED) bxi_text_printf(text, " and %zu more", about->count - MOST_LISTED);
    free(examples);
}

static bx_status report(loader *self, const char *source) {
    if (!self->missing.count && !self->unused.count && !self->unfit.count) return BX_OK;
    bxi_text text = {0};
    describe(&text, "missing", &self->missing);
    describe(&text, "unused", &self->unused);
    describe(&text, "mismatched", &self->unfit);
    char *reasons = bxi_text_finish(&text);
    if (reasons) bxi_raise(BX_ERROR_FORMAT, "%s does not fit the model: %s", source, reasons);
    free(reasons);
    return bx_last_status();
}

/* Allowing both missing and unused keys would let the wrong file, or the wrong names, load nothing at all. */
static bx_status check_something_fits(const loader *self, const char *source) {
    const char *wanted = NULL;
    for (size_t i = 0; i < self->members.count; i++) {
        const bxi_member *member = &self->members.items[i];
        if (self->is_matched[i]) return BX_OK;
        if (!wanted && !may_be_absent(self, member->slot) && !bxi_is_skipped(&self->opts, member->path))
            wanted = member->path;
    }
    if (!wanted || !bx_dict_count(self->dict)) return BX_OK;
    return bxi_fail(BX_ERROR_FORMAT,
                    "%s has none of the model's variables: its keys are like \"%s\", not \"%s%s\"", source,
                    bx_dict_name(self->dict, 0), self->opts.prefix, wanted);
}

static bxi_value *prepare_loaded(const bxi_member *member, void *context) {
    const loader *self = context;
    const bx_tensor *variable = member->slot->variable;
    const char *key = self->keys[member->first];
    if (!key && (!may_be_absent(self, member->slot) || bxi_has_value(variable))) return NULL;
    const bxi_optimizer_link *optimizer = variable->variable->optimizer;
    if (optimizer && optimizer->holds_averages->value) {
        bxi_raise(BX_ERROR_ARGUMENT,
                  "'%s' is swapped with its average, so swapping back would undo the load: call "
                  "bx_optimizer_swap_average first",
                  member->path);
        return NULL;
    }
    bx_tensor *value = key ? bx_dict_get(self->dict, key) : bxi_initial_value(member, 0);
    if (key && bxi_has_quantiser_entries(self->dict, key) &&
        !(self->quantisers[member->first] = bxi_restore_quantised(self->dict, key, &value)))
        return NULL;
    return bxi_prepare_for(variable, value, variable->array->dtype, variable->array->device);
}

static bool changes_quantisers(const loader *self) {
    for (size_t i = 0; i < self->members.count; i++)
        if (self->keys[i] && (bxi_quantiser_of(self->members.items[i].slot->variable) ||
                              bxi_has_quantiser_entries(self->dict, self->keys[i])))
            return true;
    return false;
}

/* A calibration holds for the weights that it came with, so loading others ends it. */
static void rebind(loader *self, bx_module *module) {
    if (changes_quantisers(self) && bxi_outdate_plans(module)) return;
    bool is_loaded = bxi_members_rebind(&self->members, prepare_loaded, self) == BX_OK;
    for (size_t i = 0; i < self->members.count; i++) {
        if (is_loaded && self->keys[i])
            bxi_set_quantiser(self->members.items[i].slot->variable, self->quantisers[i]);
        else
            bxi_release(self->quantisers[i]);
    }
}

static void load(loader *self, bx_module *module, const char *source) {
    self->keys = bxi_scope_alloc(self->members.count, sizeof *self->keys);
    self->is_matched = bxi_scope_alloc(self->members.count, sizeof *self->is_matched);
    self->quantisers = (bxi_quantiser **)bxi_scope_alloc(self->members.count, sizeof(bxi_quantiser *));
    if (!self->keys || !self->is_matched || !self->quantisers) return;
    if (!*self->opts.prefix)
        self->opts.prefix = bxi_find_prefix(&self->members, self->dict, &self->opts, source);
    if (!self->opts.prefix) return;
    for (size_t i = 0; i < bx_dict_count(self->dict); i++) match_key(self, bx_dict_name(self->dict, i));
    find_missing(self);
    if (report(self, source) == BX_OK && !check_something_fits(self, source) && !bxi_failed())
        rebind(self, module);
}

bx_status bxi_module_restore(bx_module *module, const bx_dict *dict, const bx_module_state_opts *opts,
                             const char *source) {
    loader self = {.dict = dict};
    bx_scope scope = bx_scope_begin();
    if (!dict)
        bxi_raise(BX_ERROR_ARGUMENT, "module_restore: the dictionary is NULL");
    else if (!bxi_check_not_recording("loading a module") && !read_options(&self.opts, opts) &&
             !bxi_members_collect(&self.members, module, BXI_ALL_ROLES))
        load(&self, module, source);
    bxi_members_clear(&self.members);
    return bxi_scope_finish(scope);
}

bx_status bx_module_restore(bx_module *module, const bx_dict *dict, const bx_module_state_opts *opts) {
    return bxi_module_restore(module, dict, opts, "the dictionary");
}

bx_status bx_module_load(bx_module *module, const char *path, const bx_module_state_opts *opts) {
    bx_module_state_opts options;
    BXI_TRY(bx_module_check(module));
    BXI_TRY(read_options(&options, opts));
    bx_dict *dict = bx_read_weights(path, BX_OPTS(weights, .map = options.map));
    bx_status status = dict ? bxi_module_restore(module, dict, &options, path) : bx_last_status();
    bx_dict_free(dict);
    return status;
}

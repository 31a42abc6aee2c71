/* Which samples a run trains on and which it holds out: inherited from its parent, and the same on resuming.
 */
#include "base/map.h"
#include "base/text.h"
#include "core/host.h"
#include "core/tensor.h"
#include "data/dataset.h"
#include "data/format_1.h"
#include "data/manifest.h"
#include "hub/config.h"
#include "train/checkpoint.h"
#include "train/run.h"

#include <borax/shape.h>

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#define TRAINING_KEY "data.training"
#define VALIDATION_KEY "data.validation"
#define CLASSES_KEY "data.classes"
#define NARROWED_KEY "data.narrowed"
#define TRAINED_KEY "split.trained"
#define HELD_OUT_KEY "split.held_out"

#define WAY_OUT ". Put it back as it was, or go on with `allow_changed_data`"

bool bxi_is_of_format_1(const bx_dict *saved) {
    return !bx_dict_has(saved, TRAINING_KEY);
}

static void replace(bx_dataset **place, bx_dataset *dataset) {
    bx_dataset_free(*place);
    *place = dataset;
}

/* ---- Sides ---- */

static bool are_parts_of_one_whole(const bxi_run *run) {
    return run->training->whole && run->validation && run->validation != run->training &&
           run->validation->whole == run->training->whole;
}

/* Where nobody chose the parts, each sample goes back to the side that it had. */
static bx_status follow_sides(bxi_run *run) {
    bxi_sides *sides = &run->data.sides;
    bxi_division how = run->training->division;
    if (!are_parts_of_one_whole(run) || !how.is_default || !sides->trained.count) return BX_OK;
    how.inherited = sides;
    bx_dataset *training, *validation;
    BXI_TRY(bxi_divide(run->training->whole, &how, &training, &validation));
    replace(&run->training, training);
    replace(&run->validation, validation);
    return BX_OK;
}

static bx_status keep_validation_unseen(bxi_run *run) {
    bxi_sides *sides = &run->data.sides;
    BXI_TRY(bxi_key_set_add_samples(&sides->trained, run->training));
    if (!run->validation || run->validation == run->training) return BX_OK;
    BXI_TRY(bxi_leave_out_trained(&run->validation, &sides->trained));
    if (run->validation->trained_on) run->data.trained_on = run->validation->trained_on;
    if (!run->validation->count && bxi_run_leads(run))
        bxi_log(BX_LOG_WARNING,
                "no sample that is new to the model can be held out, so there is no validation");
    return bxi_key_set_add_samples(&sides->held_out, run->validation);
}

static bx_status read_split_in(bxi_run *run, const char *folder, size_t length) {
    char *path = bxi_format("%.*s/" BXI_SPLIT_FILE, (int)length, folder);
    if (!path) return BX_ERROR_MEMORY;
    bx_status status =
        access(path, F_OK) == 0 ? bxi_sides_read(&run->data.sides, path, run->training->source) : BX_OK;
    free(path);
    return status;
}

static bx_status inherit(bxi_run *run) {
    const char *parent = run->opts.parent,
               *weights = run->opts.config ? run->opts.config->weights_file : NULL;
    if (parent && access(parent, F_OK) != 0) return bxi_file_fail("read the parent run", parent, errno);
    if (parent) return read_split_in(run, parent, strlen(parent));
    if (!weights) return BX_OK;
    const char *slash = strrchr(weights, '/');
    return slash ? read_split_in(run, weights, (size_t)(slash - weights)) : read_split_in(run, ".", 1);
}

/* ---- Runs of format 1, which divided by position and knew their data by its names ---- */

static uint64_t hash_text(const char *text, uint64_t seed) {
    return text ? bxi_stored_hash(text, strlen(text), seed) : seed;
}

static uint64_t fingerprint(const bx_dataset *dataset) {
    uint64_t hash = 0;
    for (int64_t i = 0; i < bx_dataset_class_count(dataset); i++)
        hash = hash_text(bx_dataset_class_name(dataset, i), hash);
    for (int64_t i = 0; i < bx_dataset_count(dataset); i++) {
        int64_t label = bx_dataset_label(dataset, i);
        hash = hash_text(bx_dataset_file(dataset, i), bxi_stored_hash(&label, sizeof label, hash));
    }
    return hash;
}

static bx_status narrow_whole(bxi_run *run, int64_t *left_out) {
    bx_dataset *whole = bxi_retain(run->training->whole), *training = NULL, *validation = NULL;
    bx_status status = bxi_format_1_narrow(&whole, left_out);
    if (status == BX_OK && *left_out)
        status = bxi_divide(whole, &run->training->division, &training, &validation);
    bx_dataset_free(whole);
    if (!training) return status;
    if (are_parts_of_one_whole(run)) replace(&run->validation, bxi_retain(validation));
    replace(&run->training, training);
    bx_dataset_free(validation);
    return BX_OK;
}

/* An image that the run could not read when it began would change its split and its order. */
static bx_status narrow(bxi_run *run) {
    int64_t left_out = 0;
    bool scores_training = run->validation && run->validation == run->training;
    BXI_TRY(run->training->whole ? narrow_whole(run, &left_out)
                                 : bxi_format_1_narrow(&run->training, &left_out));
    if (scores_training) replace(&run->validation, bxi_retain(run->training));
    BXI_TRY(bxi_format_1_narrow(&run->validation, &left_out));
    run->data.is_narrowed = left_out > 0;
    if (left_out && bxi_run_leads(run))
        bxi_log(BX_LOG_WARNING,
                "leaving out %" PRId64
                " images that Borax 1.0.0, which began this run, did not read. A new run would use them",
                left_out);
    return BX_OK;
}

static bx_status find_training_set(bxi_run *run, uint64_t wanted) {
    bx_dataset *whole = run->training->whole, *training, *validation;
    if (!whole || fingerprint(run->training) == wanted) return BX_OK;
    if (fingerprint(whole) == wanted) {
        replace(&run->training, bxi_retain(whole));
        return BX_OK;
    }
    bxi_division how = run->training->division;
    how.ignores_content = true;
    BXI_TRY(bxi_divide(whole, &how, &training, &validation));
    bool is_found = fingerprint(training) == wanted;
    if (is_found && are_parts_of_one_whole(run)) replace(&run->validation, bxi_retain(validation));
    if (is_found) replace(&run->training, bxi_retain(training));
    bx_dataset_free(training);
    bx_dataset_free(validation);
    return BX_OK;
}

/* Its checkpoint does not count its samples, but its position gives the length of an epoch. */
static int64_t estimate_count(const bx_dict *saved) {
    double batch = bx_item(bx_dict_get(saved, "recipe.batch")),
           epochs = (double)bx_dim(bx_dict_get(saved, "history"), 0);
    double samples = bx_item(bx_dict_get(saved, BXI_POSITION_KEY)) * batch;
    double in_this_epoch = bx_item(bx_select(bx_dict_get(saved, BXI_VARIABLE_PREFIX "0"), 0, 0));
    double count = epochs > 0 ? (samples - in_this_epoch) / epochs : fmax(samples, batch);
    return count >= 0 && count < 0x1p53 ? (int64_t)count : 0;
}

static bx_status resume_format_1(bxi_run *run, const bx_dict *saved) {
    bxi_run_data *data = &run->data;
    uint64_t identity[2];
    bx_tensor *entry = bxi_checkpoint_entry(saved, BXI_IDENTITY_KEY, BX_I64, BX_SHAPE(2));
    if (!entry || bx_to_host(entry, identity, sizeof identity)) return bx_last_status();
    BXI_TRY(read_split_in(run, run->folder, strlen(run->folder)));
    BXI_TRY(narrow(run));
    BXI_TRY(find_training_set(run, identity[1]));
    bool has_same_names = fingerprint(run->training) == identity[1];
    uint64_t sizes = data->sides.names_and_sizes;
    data->has_changed = !has_same_names || (sizes && sizes != run->training->source->fingerprint);
    if (data->has_changed && !run->opts.allow_changed_data)
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "the run in %s was started on other data: the samples' %s differ" WAY_OUT,
                        run->folder, has_same_names ? "sizes" : "names, classes or number");
    data->saved_count = has_same_names ? run->training->count : estimate_count(saved);
    if (!has_same_names) BXI_TRY(follow_sides(run));
    return keep_validation_unseen(run);
}

/* ---- Resuming ---- */

static bx_tensor *list_classes(const bx_dataset *dataset) {
    int64_t count = bx_dataset_class_count(dataset);
    uint64_t *keys = bxi_scope_alloc((size_t)count, sizeof *keys);
    for (int64_t i = 0; keys && i < count; i++) {
        const char *name = bx_dataset_class_name(dataset, i);
        keys[i] = bxi_key_of_bytes(name, strlen(name), 0);
    }
    return keys ? bx_from_host(keys, BX_SHAPE(count), BX_OPTS(tensor, BX_I64)) : NULL;
}

static bx_status check_classes(const bxi_run *run, const bx_dict *saved) {
    bx_tensor *entry = bxi_checkpoint_entry(saved, CLASSES_KEY, BX_I64, BX_SHAPE(-1));
    const uint64_t *then = entry ? bxi_read_elements(entry) : NULL;
    const uint64_t *now = then ? bxi_read_elements(list_classes(run->training)) : NULL;
    if (!now) return bx_last_status();
    int64_t count = bx_dataset_class_count(run->training), same = 0;
    while (same < count && same < bx_numel(entry) && now[same] == then[same]) same++;
    if (same == count && count == bx_numel(entry)) return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT,
                    "the run in %s was started on other data, with %" PRId64
                    " classes where these are %" PRId64
                    " and differ %s \"%s\". Start a new run from its model",
                    run->folder, bx_numel(entry), count, same < count ? "from" : "after",
                    bx_dataset_class_name(run->training, same < count ? same : count - 1));
}

static bx_status restore_keys(const bx_dict *saved, const char *name, bxi_key_set *set) {
    bx_tensor *entry = bxi_checkpoint_entry(saved, name, BX_I64, BX_SHAPE(-1));
    const uint64_t *keys = entry ? bxi_read_elements(entry) : NULL;
    return keys ? bxi_key_set_add(set, keys, (size_t)bx_numel(entry)) : bx_last_status();
}

static bx_status compare_part(bxi_run *run, const bx_dict *saved, const char *name, bx_dataset **part,
                              bxi_sample_changes *changes) {
    bx_tensor *entry = bxi_checkpoint_entry(saved, name, BX_I64, BX_SHAPE(-1, 2));
    if (!entry) return bx_last_status();
    if (part == &run->training) run->data.saved_count = bx_dim(entry, 0);
    return bxi_match_samples(part, entry, changes);
}

static bx_status resume(bxi_run *run, const bx_dict *saved) {
    bxi_sides *sides = &run->data.sides;
    BXI_TRY(check_classes(run, saved));
    if (bx_dict_has(saved, NARROWED_KEY)) BXI_TRY(narrow(run));
    BXI_TRY(restore_keys(saved, TRAINED_KEY, &sides->trained));
    BXI_TRY(restore_keys(saved, HELD_OUT_KEY, &sides->held_out));
    BXI_TRY(follow_sides(run));
    BXI_TRY(keep_validation_unseen(run));

    bxi_sample_changes changes = {0};
    BXI_TRY(compare_part(run, saved, TRAINING_KEY, &run->training, &changes));
    BXI_TRY(compare_part(run, saved, VALIDATION_KEY, &run->validation, &changes));
    char text[1024];
    if (!(run->data.has_changed = bxi_describe_changes(&changes, run->training, text, sizeof text)))
        return BX_OK;
    if (!run->opts.allow_changed_data)
        return bxi_fail(BX_ERROR_ARGUMENT, "the run in %s was started on other data: %s" WAY_OUT, run->folder,
                        text);
    bxi_log(BX_LOG_INFO, "going on with changed data: %s", text);
    return BX_OK;
}

bx_status bxi_run_choose_data(bxi_run *run, const bx_dict *saved) {
    bxi_run_data *data = &run->data;
    data->trained_on = run->validation ? run->validation->trained_on : 0;
    if (saved) {
        BXI_TRY(bxi_is_of_format_1(saved) ? resume_format_1(run, saved) : resume(run, saved));
    } else {
        BXI_TRY(inherit(run));
        BXI_TRY(follow_sides(run));
        BXI_TRY(keep_validation_unseen(run));
    }
    if (!bx_dataset_count(run->validation)) replace(&run->validation, NULL);
    data->fingerprint = fingerprint(run->training);
    data->training = bx_keep(bxi_list_samples(run->training));
    data->validation = bx_keep(bxi_list_samples(run->validation));
    return bx_scope_status();
}

static bx_status store_keys(bx_dict *dict, const char *name, const bxi_key_set *set) {
    return bx_dict_set(dict, name,
                       bx_from_host(set->keys, BX_SHAPE((int64_t)set->count), BX_OPTS(tensor, BX_I64)));
}

bx_status bxi_run_store_data(const bxi_run *run, bx_dict *dict) {
    BXI_TRY(bx_dict_set(dict, TRAINING_KEY, run->data.training));
    BXI_TRY(bx_dict_set(dict, VALIDATION_KEY, run->data.validation));
    BXI_TRY(bx_dict_set(dict, CLASSES_KEY, list_classes(run->training)));
    if (run->data.is_narrowed)
        BXI_TRY(bx_dict_set(dict, NARROWED_KEY, bx_ones(BX_RANK0, BX_OPTS(tensor, BX_BOOL))));
    BXI_TRY(store_keys(dict, TRAINED_KEY, &run->data.sides.trained));
    return store_keys(dict, HELD_OUT_KEY, &run->data.sides.held_out);
}

void bxi_run_clear_data(bxi_run *run) {
    bxi_sides_clear(&run->data.sides);
    bx_free(run->data.training);
    bx_free(run->data.validation);
    bx_dataset_free(run->training);
    bx_dataset_free(run->validation);
}

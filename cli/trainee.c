#include "trainee.h"

#include "training.h"

#include <inttypes.h>
#include <string.h>

static bool is_model_folder(const char *source) {
    return has_file(source, "config.json");
}

static bool has_weights(const trainee *self, const char *source) {
    if (self->weights || is_model_folder(source) || is_onnx(source)) return true;
    bx_model_info info = {sizeof info};
    /* A name that is unknown is reported when it is loaded. */
    bool is_known = bx_model_describe(source, &info) == BX_OK;
    bx_clear_error();
    return !is_known || info.tag || strchr(source, '.');
}

static bool is_on_a_backbone(bx_task task) {
    return task == BX_TASK_SEGMENT || task == BX_TASK_DETECT;
}

/* What was published of a name such as "unet_resnet18" is its backbone. */
static const char *published_part(const trainee *self) {
    const char *source = self->source, *underscore = strchr(source, '_');
    if (self->weights || !underscore || strchr(source, '/') || is_folder(source) || is_onnx(source))
        return source;
    bx_model_info info = {sizeof info};
    bool may_have_one = bx_model_describe(source, &info) == BX_OK && !info.tag;
    bx_module *model = may_have_one ? bx_model_new(source, BX_OPTS(model, .uninitialized = true)) : NULL;
    bool has_one = is_on_a_backbone(bx_config_task(bx_model_config(model)));
    bx_module_free(model);
    bx_clear_error();
    return has_one ? underscore + 1 : source;
}

/* ---- Making it. With `data`, it has a new head for that set. ---- */

static bx_status make_from_zoo(trainee *self, const char *source, const bx_dataset *data) {
    bool loads = self->is_pretrained && !self->resumes;
    bx_model_opts opts =
        *BX_OPTS(model, .dtype = self->given->dtype, .device = self->device, .seed = (uint64_t)self->seed,
                 .uninitialized = !data, .weights = self->resumes ? NULL : self->weights,
                 .prefix = self->given->prefix, .hub = BX_OPTS(hub, .progress = show_download));
    if (self->flags.size && !self->resumes)
        read_size(self->given->command, self->flags.size, &opts.height, &opts.width);
    if (data)
        self->model =
            bx_model_for_data(source, data, BX_OPTS(model_for_data, .model = &opts, .from_scratch = !loads));
    else
        self->model = loads ? bx_model_load(source, &opts) : bx_model_new(source, &opts);
    /* The head is kept only if it has the data's classes, so a checkpoint may have none, or any other. */
    if (loads && !data && bx_module_check(self->model) == BX_ERROR_FORMAT) {
        bx_clear_error();
        bx_module_free(self->model);
        opts.new_classifier = true;
        self->model = bx_model_load(source, &opts);
    }
    if (bx_module_check(self->model)) return bx_last_status();
    self->config = bx_find_config(self->model, NULL, NULL);
    return self->config ? apply_preprocess_flags(self->given->command, &self->flags, self->config)
                        : bx_last_status();
}

/* A run's model.onnx has the kept weights too. Whatever the file's dtype, they are trained in the command's.
 */
static bx_status make_from_onnx(trainee *self, const char *source, int64_t classes) {
    char file[BX_MAX_PATH];
    bx_find_onnx_file(source, file, sizeof file);
    self->model = bx_onnx_load(
        file, BX_OPTS(onnx, .device = self->device, .dtype = self->given->dtype, .classes = classes));
    if (bx_module_check(self->model)) return bx_last_status();
    const bx_module_state_opts *state =
        BX_OPTS(module_state, .allow_missing = classes > 0, .allow_unused = classes > 0,
                .skip = (const char *[]){"new_head.weight", "new_head.bias"}, .skip_count = classes ? 2 : 0);
    if (self->weights && !self->resumes && bx_module_load(self->model, self->weights, state))
        return bx_last_status();
    if (!self->config) {
        bool is_assumed = false;
        self->config = bx_find_config(self->model, &is_assumed, BX_OPTS(find_config, .path = file));
        return self->config ? settle_preprocessing(self->given->command, &self->flags, source, is_assumed,
                                                   self->config)
                            : bx_last_status();
    }
    bx_preprocess_opts preprocess = {sizeof preprocess};
    bx_config_preprocess(self->config, &preprocess);
    bx_config_free(self->config);
    self->config = bx_config_new("onnx", classes);
    return self->config ? bx_config_set_preprocess(self->config, &preprocess) : bx_last_status();
}

static bx_status make_model(trainee *self, const char *source, const bx_dataset *data) {
    bx_module_free(self->model);
    if (is_onnx(source)) return make_from_onnx(self, source, bx_dataset_class_count(data));
    bx_config_free(self->config);
    self->config = NULL;
    return make_from_zoo(self, source, data);
}

/* ---- Resuming: the checkpoint has every value, and the run's folder says what they belong to ---- */

static bool is_named(const char *asked, const char *name) {
    return strcspn(asked, ".") == strlen(name) && strncmp(asked, name, strlen(name)) == 0;
}

static bool names_another_model(const trainee *self) {
    const char *asked = self->source, *name = bx_module_kind(self->model);
    if (!asked || is_model_folder(asked)) return false;
    if (is_onnx(asked) || bx_is_onnx(self->model)) return is_onnx(asked) != bx_is_onnx(self->model);
    if (strncmp(asked, "timm/", strlen("timm/")) == 0) asked += strlen("timm/");
    /* Other owners' names say nothing of the architecture. */
    if (strchr(asked, '/') || is_named(asked, name)) return false;
    return !is_on_a_backbone(bx_config_task(self->config)) || !strchr(name, '_') ||
           !is_named(asked, strchr(name, '_') + 1);
}

static int reopen(trainee *self, const char *out, const char *run) {
    preprocess_flags asked = self->flags;
    self->flags = (preprocess_flags){0};
    if (make_model(self, run, NULL)) return fail_with_last_error();
    if (names_another_model(self))
        return fail("the run in %s trains %s, so it cannot resume with %s", out, bx_module_kind(self->model),
                    self->source);
    bx_preprocess_opts own = {sizeof own}, wanted = {sizeof wanted};
    bx_config_preprocess(self->config, &own);
    if (apply_preprocess_flags(self->given->command, &asked, self->config)) return fail_with_last_error();
    bx_config_preprocess(self->config, &wanted);
    if (wanted.height != own.height || wanted.width != own.width)
        return fail("the run in %s has size %" PRId64 "x%" PRId64 ", so it cannot resume with %s", out,
                    own.height, own.width, asked.size);
    bool is_same = wanted.crop_mode == own.crop_mode && wanted.crop_pct == own.crop_pct &&
                   wanted.interpolation == own.interpolation;
    for (int c = 0; c < own.channels && own.depth == 8; c++)
        is_same &= wanted.mean[c] == own.mean[c] && wanted.std[c] == own.std[c];
    return is_same ? STATUS_DONE
                   : fail("the run in %s prepares its images in another way, so it cannot resume with these "
                          "options",
                          out);
}

int open_trainee(trainee *self, const char *out, const char *usual_source) {
    char run[BX_MAX_PATH];
    bool is_unfinished = has_file(out, BX_TRAIN_UNFINISHED_FOLDER "/checkpoint.safetensors");
    (void)snprintf(run, sizeof run, "%s/%s", out, is_unfinished ? BX_TRAIN_UNFINISHED_FOLDER : "");
    self->resumes &= is_model_folder(run);
    if (self->resumes) return reopen(self, out, run);

    if (!self->source) self->source = usual_source;
    if (self->from_scratch && is_onnx(self->source))
        return fail("--from-scratch needs a zoo model: an ONNX file does not say how its weights start");
    const char *published = published_part(self);
    self->is_pretrained = !self->from_scratch && has_weights(self, published);
    if (self->freeze && !self->is_pretrained)
        return fail("--freeze would leave %s with random weights: it has no trained ones to start from",
                    self->source);
    if (self->is_pretrained) find_weights_folder(self->source, self->weights, self->folder);
    if (make_model(self, published, NULL) == BX_OK) return STATUS_DONE;
    if (bx_last_status() != BX_ERROR_NETWORK) return fail_with_last_error();
    return fail("%s; give --weights FILE, or --from-scratch", bx_last_error());
}

/* ---- The head ---- */

/* Independent labels were not trained against one another, as classes are. */
static bool has_a_head_for(const trainee *self, const bx_dataset *dataset) {
    const bx_config *config = self->config;
    int64_t count = bx_dataset_class_count(dataset);
    bool same = self->is_pretrained && bx_config_has_labels(config) && bx_config_class_count(config) == count;
    for (int64_t i = 0; same && i < count; i++)
        same = !strcmp(bx_config_label(config, i), bx_dataset_class_name(dataset, i));
    if (!same || bx_config_task(config) != bx_dataset_task(dataset)) return false;
    /* An exported graph gives the table's units, where training needs standardised values. */
    if (bx_dataset_task(dataset) == BX_TASK_REGRESS) return !bx_is_onnx(self->model);
    if (bx_dataset_task(dataset) != BX_TASK_CLASSIFY) return true;
    bx_onnx_port scores = {sizeof scores};
    return !bx_is_onnx(self->model) ||
           (bx_onnx_output_scores(self->model, 0) != BX_ONNX_SIGMOID &&
            !bx_onnx_output(self->model, 0, &scores) && scores.shape.rank >= 2 && scores.shape.dims[1] != 1);
}

int fit_trainee(trainee *self, const bx_dataset *training) {
    if (bx_is_onnx(self->model) && is_on_a_backbone(bx_dataset_task(training)))
        return fail(
            "masks and boxes need a zoo model as the backbone, such as resnet18, and not an ONNX file");
    if (!self->resumes && !has_a_head_for(self, training) && make_model(self, self->source, training))
        return fail_with_last_error();
    if (!self->is_pretrained && !self->resumes) return STATUS_DONE;
    self->head = bx_is_onnx(self->model) ? bx_onnx_classifier(self->model) : bx_model_head(self->model);
    if (bx_module_check(self->head)) return fail_with_last_error();
    if (!self->freeze) return STATUS_DONE;
    return bx_module_set_frozen(self->model, true) || bx_module_set_frozen(self->head, false)
               ? fail_with_last_error()
               : STATUS_DONE;
}

void close_trainee(trainee *self) {
    bx_config_free(self->config);
    bx_module_free(self->head);
    bx_module_free(self->model);
}

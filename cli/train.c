/* borax train */
#include "training.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

typedef struct job {
    arguments given;
    const char *data, *out, *source, *weights, *size, *augment;
    int64_t seed, height, width, workers;
    bool from_scratch, freeze, no_augment;
    double timeout;
    bx_train_opts opts;
    bx_train_result result;

    bx_device device;
    bool resumes, is_pretrained;
    bx_module *model;
    bx_dataset *training, *validation;
} job;

/* ---- The model ---- */

static bx_status make_model(job *self, int64_t classes) {
    const bx_model_opts *opts =
        BX_OPTS(model, .classes = classes, .height = self->height, .width = self->width,
                .dtype = self->given.dtype, .device = self->device, .seed = (uint64_t)self->seed,
                .new_classifier = classes > 0, .uninitialized = classes == 0, .weights = self->weights,
                .hub = BX_OPTS(hub, .progress = show_download));
    bx_module_free(self->model);
    self->model = self->is_pretrained ? bx_model_load(self->source, opts) : bx_model_new(self->source, opts);
    return bx_module_check(self->model);
}

static bool has_file(const char *folder, const char *name) {
    char path[BX_MAX_PATH];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < BX_MAX_PATH && access(path, F_OK) == 0;
}

static bool is_model_folder(const char *source) {
    return has_file(source, "config.json");
}

static bool has_weights(const job *self) {
    if (self->weights || is_model_folder(self->source)) return true;
    bx_model_info info = {sizeof info};
    /* A name that is unknown is reported when it is loaded. */
    bool is_known = bx_model_describe(self->source, &info) == BX_OK;
    bx_clear_error();
    return !is_known || info.tag || strchr(self->source, '.');
}

/* The checkpoint has every value, and the run's config.json says what they belong to. */
static int reopen_model(job *self, const char *folder) {
    self->model = bx_model_new(
        folder, BX_OPTS(model, .dtype = self->given.dtype, .device = self->device, .uninitialized = true));
    if (bx_module_check(self->model) != BX_OK) return fail_with_last_error();
    const char *name = bx_module_kind(self->model),
               *asked = self->source && !is_model_folder(self->source) ? self->source : name;
    if (strcspn(asked, ".") != strlen(name) || strncmp(asked, name, strlen(name)) != 0)
        return fail("the run in %s trains %s, so it cannot resume with %s", self->out, name, asked);
    bx_shape input = bx_model_input_shape(self->model);
    if (self->size && (self->height != input.dims[2] || self->width != input.dims[3]))
        return fail("the run in %s has size %" PRId64 "x%" PRId64 ", so it cannot resume with %s", self->out,
                    input.dims[2], input.dims[3], self->size);
    return STATUS_DONE;
}

/* The model as it was published. Its preprocessing decides how the images are read, and they its head. */
static int open_base_model(job *self, bx_data_layout layout) {
    char run[BX_MAX_PATH];
    bool is_unfinished = has_file(self->out, BX_TRAIN_UNFINISHED_FOLDER "/checkpoint.safetensors");
    (void)snprintf(run, sizeof run, "%s/%s", self->out, is_unfinished ? BX_TRAIN_UNFINISHED_FOLDER : "");
    /* A run that ended between its first two files starts its model as it did then. */
    self->resumes &= is_model_folder(run);
    if (self->resumes) return reopen_model(self, run);
    if (!self->source) self->source = layout == BX_DATA_IDX ? "lenet" : "resnet18";
    if (has_extension(self->source, ".onnx"))
        return fail("train takes a zoo name or a model's folder, not an ONNX file");
    self->is_pretrained = !self->from_scratch && has_weights(self);
    if (self->freeze && !self->is_pretrained)
        return fail("--freeze would leave %s with random weights: it has no trained ones to start from",
                    self->source);
    if (make_model(self, 0) == BX_OK) return STATUS_DONE;
    if (bx_last_status() != BX_ERROR_NETWORK) return fail_with_last_error();
    return fail("%s; give --weights FILE, or --from-scratch", bx_last_error());
}

static bool has_the_same_classes(const bx_config *config, const bx_dataset *dataset) {
    int64_t count = bx_dataset_class_count(dataset);
    bool same = bx_config_has_labels(config) && bx_config_class_count(config) == count;
    for (int64_t i = 0; same && i < count; i++)
        same = !strcmp(bx_config_label(config, i), bx_dataset_class_name(dataset, i));
    return same;
}

static bx_status fit_head(job *self) {
    bool keeps_head =
        self->is_pretrained && has_the_same_classes(bx_model_config(self->model), self->training);
    if (!self->resumes && !keeps_head && make_model(self, bx_dataset_class_count(self->training)))
        return bx_last_status();
    bx_module *head = bx_model_classifier(self->model);
    if (self->is_pretrained || self->resumes) self->opts.head = head;
    if (!self->freeze) return BX_OK;
    bx_module_set_frozen(self->model, true);
    return bx_module_set_frozen(head, false);
}

/* ---- Training ---- */

static void print_json_score(const char *name, const bx_score *score) {
    printf(", \"%s_loss\": ", name);
    print_json_number(score ? score->loss : NAN);
    printf(", \"%s_top1\": ", name);
    print_json_number(score ? score->top1 : NAN);
}

static void print_epoch(const bx_progress *progress, bool json) {
    const bx_score *training = progress->training, *validation = progress->validation;
    if (json) {
        printf("{\"epoch\": %" PRId64, progress->epoch);
        print_json_score("train", training);
        print_json_score("val", validation);
        printf(", \"val_balanced_accuracy\": ");
        print_json_number(validation ? validation->balanced_accuracy : NAN);
        printf(", \"samples_per_second\": ");
        print_json_number(progress->samples_per_second);
        puts("}");
    } else {
        printf("epoch %" PRId64 "/%" PRId64 "  loss %.4f  accuracy %.1f%%", progress->epoch, progress->epochs,
               training->loss, 100 * training->top1);
        if (validation)
            printf("  validation loss %.4f  accuracy %.1f%%  balanced %.1f%%", validation->loss,
                   100 * validation->top1, 100 * validation->balanced_accuracy);
        printf("  %.0f images/s\n", progress->samples_per_second);
    }
    (void)fflush(stdout);
}

static bool report(const bx_progress *progress, void *context) {
    const job *self = context;
    explain_device();
    bool goes_on = show_progress(progress, NULL);
    if (progress->stage == BX_STAGE_EPOCH_DONE && bx_dist_rank(self->opts.group) == 0)
        print_epoch(progress, self->given.json);
    return goes_on;
}

/* Unless a GPU is named, each rank takes its own, and leaves no context on the first. */
static bx_status choose_own_device(job *self) {
    const char *name = self->given.device_name;
    bool is_open = !name || !strcmp(name, "auto") || !strcmp(name, "cuda");
    if (is_open && bx_dist_size(self->opts.group) > 1 && bx_device_count(BX_DEVICE_CUDA) > 0)
        self->given.device_name = bx_device_name(bx_dist_device(self->opts.group));
    return choose_device(&self->given, &self->device);
}

static void say_what_was_kept(const job *self) {
    const bx_train_result *result = &self->result;
    if (result->validation_samples)
        note("kept %s epoch, %" PRId64 ": %.1f%% right and %.1f%% balanced on %" PRId64 " held-out images",
             result->is_best ? "the best" : "the last", result->kept_epoch, 100 * result->top1,
             100 * result->balanced_accuracy, result->validation_samples);
    note("wrote the model to %s, with report.html", self->out);
}

static void say_what_is_private(const job *self) {
    if (has_file(self->out, BX_TRAIN_PRIVATE_FOLDER))
        note("%s/" BX_TRAIN_PRIVATE_FOLDER
             "/mistakes.html is private: it shows your images and their names, and the "
             "model does not need it",
             self->out);
}

static int run_job(job *self) {
    /* Rank 0 goes first, so that a mistake is reported once, and the others find its download in the cache.
     */
    bx_dist *group = self->opts.group;
    if (bx_dist_rank(group) > 0 && bx_dist_barrier(group)) return fail_with_last_error();
    bx_data_layout layout;
    if (bx_dataset_layout(self->data, &layout)) return fail_with_last_error();
    if (bx_train_check(self->out, &self->resumes, &self->opts))
        return fail("%s%s", bx_last_error(),
                    is_folder(self->out) && !self->opts.resume ? " (--resume, --overwrite)" : "");
    if (choose_own_device(self)) return fail_with_last_error();
    int status = open_base_model(self, layout);
    if (status != STATUS_DONE) return status;
    if (bx_dist_rank(group) == 0 && bx_dist_barrier(group)) return fail_with_last_error();

    bx_preprocess_opts preprocess = {sizeof preprocess};
    if (bx_config_preprocess(bx_model_config(self->model), &preprocess)) return fail_with_last_error();
    /* As the trainer will have it, so that a resumed run decodes the images as this one does. */
    if (!self->resumes && self->opts.augmentation != BX_AUGMENTATION_PHOTOS) preprocess.crop_pct = 1;
    bx_dataset_images_opts images = images_for(&preprocess);
    catch_interrupts();
    if (bx_dataset_open(self->data, &self->training, &self->validation, &images) || fit_head(self))
        return fail_with_last_error();

    self->opts.config = bx_model_config(self->model);
    bx_status outcome = bx_train(self->model, self->training, self->validation, self->out, &self->opts);
    if (outcome == BX_OK) say_what_was_kept(self);
    if (outcome == BX_OK || outcome == BX_ERROR_CANCELED) say_what_is_private(self);
    return outcome ? fail_in_terms_of_flags(outcome == BX_ERROR_CANCELED ? ": add --resume" : "")
                   : STATUS_DONE;
}

/* ---- Arguments ---- */

static bx_augmentation read_augmentation(const command *self, const char *name) {
    static const char *const names[] = {[BX_AUGMENTATION_NONE] = "none",
                                        [BX_AUGMENTATION_SAFE] = "safe",
                                        [BX_AUGMENTATION_PHOTOS] = "photos"};
    for (size_t i = BX_AUGMENTATION_NONE; i < COUNT_OF(names); i++)
        if (strcmp(name, names[i]) == 0) return (bx_augmentation)i;
    exit_with_usage(self, "--augment takes none, safe or photos, not '%s'", name);
}

static int train(const command *self, int argc, char **argv) {
    job work = {.opts = *BX_OPTS(train, .progress = report), .result = {sizeof(bx_train_result)}};
    bx_train_opts *opts = &work.opts;
    const option options[] = {
        {"data", "PATH", "class folders, train/ and val/, or MNIST's IDX files", .text = &work.data,
         .required = true},
        {"out", "DIR", "where the model, its report and its checkpoint go", .text = &work.out,
         .required = true},
        {"model", "MODEL", "a zoo name or a model's folder; resnet18, or lenet for IDX files",
         .text = &work.source},
        {"weights", "FILE", "the weights to start from, instead of downloading them", .text = &work.weights},
        {"from-scratch", NULL, "start from random weights", .flag = &work.from_scratch},
        {"freeze", NULL, "train only the head", .flag = &work.freeze},
        {"epochs", "N", "passes over the data; 10 by default", .integer = &opts->epochs, .least = 1},
        {"batch", "N", "images in each step; by default it suits the data", .integer = &opts->batch,
         .least = 1},
        {"lr", "X", "the peak learning rate; by default it suits the model", .number = &opts->lr,
         .least = 1e-30},
        {"seed", "N", "of the new weights, the order and the augmentation", .integer = &work.seed},
        {"size", "N|HxW", "the size of the model's input, instead of its usual one", .text = &work.size},
        {"augment", "KIND", "none; safe, the default; or photos, which crops and mirrors",
         .text = &work.augment},
        {"no-augment", NULL, "the same as --augment none", .flag = &work.no_augment},
        {"equal-weights", NULL, "let each image count the same, instead of each class",
         .flag = &opts->equal_weights},
        {"keep-last", NULL, "keep the last epoch, instead of the best", .flag = &opts->keep_last},
        {"workers", "N", "threads that decode images; as many as --threads by default",
         .integer = &work.workers, .least = 1},
        {"save-every", "SECONDS", "between checkpoints within an epoch; 300 by default",
         .number = &opts->checkpoint_seconds, .least = 1e-9},
        {"resume", NULL, "go on from DIR's checkpoint, with that run's settings", .flag = &opts->resume},
        {"allow-changed-data", NULL, "resume although images were added, removed, edited or relabelled",
         .flag = &opts->allow_changed_data},
        {"overwrite", NULL, "replace an earlier run in DIR, once this one has finished",
         .flag = &opts->overwrite},
        {"sync-batch-norm", NULL, "under mpirun: normalise by the whole batch, not each rank's part",
         .flag = &opts->sync_batch_norm},
        {"timeout", "SECONDS", "under mpirun: the longest wait for another rank; 600 by default",
         .number = &work.timeout, .least = 1e-9},
        {0},
    };
    work.given = parse_arguments(self, options, argc, argv);
    if (work.from_scratch && (work.freeze || work.weights))
        exit_with_usage(self, "--from-scratch excludes %s", work.freeze ? "--freeze" : "--weights");
    if (opts->resume && opts->overwrite) exit_with_usage(self, "--resume excludes --overwrite");
    if (work.source && is_onnx(work.source))
        exit_with_usage(self, "an .onnx model has no classifier to replace: fine-tune it through the C API");
    if (work.augment && work.no_augment) exit_with_usage(self, "--augment excludes --no-augment");
    if (work.no_augment) work.augment = "none";
    if (work.augment) opts->augmentation = read_augmentation(self, work.augment);
    if (work.size) read_size(self, work.size, &work.height, &work.width);
    opts->result = &work.result;
    opts->seed = (uint64_t)work.seed;
    opts->workers = work.workers < INT32_MAX ? (int)work.workers : INT32_MAX;
    opts->precision = (bx_optional){work.given.precision_name != NULL, work.given.precision};
    opts->eager = work.given.eager;
    opts->context = &work;

    opts->group = bx_dist_join(BX_OPTS(dist, work.timeout, .keep_threads = work.given.threads > 0));
    if (!opts->group) return fail_with_last_error();
    if (bx_dist_size(opts->group) > 1) speak_as_rank(bx_dist_rank(opts->group));
    int status = run_job(&work);
    bx_dataset_free(work.training);
    bx_dataset_free(work.validation);
    bx_module_free(work.model);
    if (status == STATUS_DONE) return bx_dist_leave(opts->group) ? fail_with_last_error() : STATUS_DONE;
    bx_dist_abandon(opts->group);
    return status;
}

const command train_command = {
    .name = "train",
    .summary = "train or fine-tune a classifier on labelled images",
    .usage = "--data PATH --out DIR [--model MODEL] [OPTION...]",
    .description =
        "A model with published weights starts from them, with a new head. Plain class folders have a\n"
        "fifth of their images held out. DIR gets the best epoch's model, a report and a\n"
        "checkpoint, and then serves as MODEL. Only DIR/private shows your images.\n"
        "Ctrl-C writes a checkpoint and stops. Under mpirun or srun, the processes divide each batch.",
    .run = train,
};

/* borax train */
#include "trainee.h"
#include "training.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum {
    MOST_PRINTED_METRICS = 3
};

typedef struct job {
    arguments given;
    const char *out, *augment, *task;
    int64_t workers;
    bool no_augment;
    double timeout;
    data_flags data;
    bx_train_opts opts;

    trainee trainee;
    bx_dataset *training, *validation;
    bx_train_result result;
} job;

static void print_json_epoch(const job *self, const bx_progress *progress) {
    const bx_score *training = progress->training, *validation = progress->validation;
    const bx_metrics unknown = bx_task_metrics(bx_dataset_task(self->training));
    json_t *line = json_pack("{sI}", "epoch", (json_int_t)progress->epoch);
    set_member(line, "train_loss", number_value(training->loss));
    set_metrics(line, "train_", &training->metrics);
    set_member(line, "val_loss", number_value(validation ? validation->loss : NAN));
    set_metrics(line, "val_", validation ? &validation->metrics : &unknown);
    set_member(line, "samples_per_second", number_value(progress->samples_per_second));
    print_json(line);
}

static void print_figures(const char *title, const bx_score *score) {
    printf("  %sloss %.4f", title, score->loss);
    for (size_t i = 0; i < score->metrics.count && i < MOST_PRINTED_METRICS; i++)
        printf("  %s %s", score->metrics.items[i].title, metric_text(&score->metrics.items[i]));
}

static void print_epoch(const job *self, const bx_progress *progress) {
    if (self->given.json) {
        print_json_epoch(self, progress);
    } else {
        printf("epoch %" PRId64 "/%" PRId64, progress->epoch, progress->epochs);
        print_figures("", progress->training);
        if (progress->validation) print_figures("validation ", progress->validation);
        printf("  %.0f images/s\n", progress->samples_per_second);
    }
    (void)fflush(stdout);
}

static bool report(const bx_progress *progress, void *context) {
    const job *self = context;
    explain_boxes(self->training, self->validation);
    explain_device();
    bool goes_on = show_progress(progress, NULL);
    if (progress->stage == BX_STAGE_EPOCH_DONE && bx_dist_rank(self->opts.group) == 0)
        print_epoch(self, progress);
    return goes_on;
}

/* Unless a GPU is named, each rank takes its own, and leaves no context on the first. */
static bx_status choose_own_device(job *self) {
    const char *name = self->given.device_name;
    bool is_open = !name || !strcmp(name, "auto") || !strcmp(name, "cuda");
    if (is_open && bx_dist_size(self->opts.group) > 1 && bx_device_count(BX_DEVICE_CUDA) > 0)
        self->given.device_name = bx_device_name(bx_dist_device(self->opts.group));
    return choose_device(&self->given, &self->trainee.device);
}

static void say_what_was_kept(const job *self) {
    const bx_train_result *result = &self->result;
    char figures[256] = "";
    for (size_t i = 0; i < result->metrics.count && i < MOST_PRINTED_METRICS; i++)
        (void)snprintf(figures + strlen(figures), sizeof figures - strlen(figures), "%s%s %s", i ? ", " : "",
                       result->metrics.items[i].title, metric_text(&result->metrics.items[i]));
    if (result->validation_samples)
        note("kept %s epoch, %" PRId64 ": %s on %" PRId64 " held-out images",
             result->is_best ? "the best" : "the last", result->kept_epoch, figures,
             result->validation_samples);
    note("wrote the model to %s, with report.html", self->out);
}

static void say_what_is_private(const job *self) {
    if (has_file(self->out, BX_TRAIN_PRIVATE_FOLDER))
        note("%s/" BX_TRAIN_PRIVATE_FOLDER
             "/mistakes.html is private: it shows your images and their names, and the "
             "model does not need it",
             self->out);
}

static int open_model_to_train(job *self) {
    trainee *learner = &self->trainee;
    if (bx_train_check(self->out, &learner->resumes, &self->opts))
        return fail("%s%s", bx_last_error(),
                    is_folder(self->out) && !self->opts.resume ? " (--resume, --overwrite)" : "");
    /* A mistake in the data is reported before any download. A resumed run's classes settle how it is read.
     */
    bx_data_layout layout = BX_DATA_CLASSES;
    /* A folder may have both masks and boxes. */
    bool has_chosen = is_folder(self->data.path) &&
                      (self->data.task == BX_TASK_SEGMENT || self->data.task == BX_TASK_DETECT);
    bool is_settled =
        learner->resumes || has_chosen || self->data.images.as_classes || self->data.images.as_splits;
    if (!is_settled && bx_dataset_layout(self->data.path, &layout)) return fail_in_terms_of_flags("");
    if (choose_own_device(self)) return fail_with_last_error();
    return open_trainee(learner, self->out, layout == BX_DATA_IDX ? "lenet" : "resnet18");
}

static bx_status open_data(job *self) {
    const trainee *learner = &self->trainee;
    bx_preprocess_opts preprocess = {sizeof preprocess};
    bx_config_preprocess(learner->config, &preprocess);
    /* As the trainer will have it, so that a resumed run decodes the images as this one does. */
    if (!learner->resumes && self->opts.augmentation != BX_AUGMENTATION_PHOTOS &&
        !self->opts.keep_preprocessing)
        preprocess.crop_pct = 1;
    data_flags data = self->data;
    if (learner->resumes) recall_data_flags(&data, learner->config);
    return open_images(&data, &preprocess, learner->resumes ? learner->config : NULL, &self->training,
                       &self->validation);
}

static const char *advice_for(bx_status status) {
    if (status == BX_ERROR_CANCELED) return ": add --resume";
    return status == BX_ERROR_TRANSFORM ? "; --eager trains without compiling" : "";
}

static int run_job(job *self) {
    /* Rank 0 goes first, so that a mistake is reported once, and the others find its download in the cache.
     */
    bx_dist *group = self->opts.group;
    trainee *learner = &self->trainee;
    if (bx_dist_rank(group) > 0 && bx_dist_barrier(group)) return fail_with_last_error();
    if (open_model_to_train(self) != STATUS_DONE) return STATUS_FAILED;
    if (bx_dist_rank(group) == 0 && bx_dist_barrier(group)) return fail_with_last_error();

    const char *own_task = bx_task_name(bx_config_task(learner->config));
    if (learner->resumes && self->task && own_task && strcmp(self->task, own_task) != 0)
        return fail("the run in %s has the task %s, so it cannot resume with %s", self->out, own_task,
                    self->task);
    catch_interrupts();
    if (open_data(self)) return fail_in_terms_of_flags("");
    if (fit_trainee(learner, self->training) != STATUS_DONE) return STATUS_FAILED;
    if (!learner->resumes && remember_data_flags(&self->data, learner->config)) return fail_with_last_error();
    self->opts.config = learner->config;
    self->opts.head = learner->head;
    self->opts.parent = *learner->folder ? learner->folder : NULL;
    bx_status status = bx_train(learner->model, self->training, self->validation, self->out, &self->opts);
    if (status == BX_OK) say_what_was_kept(self);
    if (status == BX_OK || status == BX_ERROR_CANCELED) say_what_is_private(self);
    return status ? fail_in_terms_of_flags(advice_for(status)) : STATUS_DONE;
}

static void read_options(const command *self, job *work) {
    static const char *const augmentations[] = {"none", "safe", "photos", NULL};
    static const char *const task_names[] = {"classify", "regress", "segment", "detect", NULL};
    static const bx_task tasks[] = {BX_TASK_CLASSIFY, BX_TASK_REGRESS, BX_TASK_SEGMENT, BX_TASK_DETECT};
    if (work->task) work->data.task = tasks[read_choice(self, "task", work->task, task_names)];
    check_data_flags(self, &work->data);
    bx_train_opts *opts = &work->opts;
    const trainee *learner = &work->trainee;
    if (learner->from_scratch && (learner->freeze || learner->weights))
        exit_with_usage(self, "--from-scratch excludes %s", learner->freeze ? "--freeze" : "--weights");
    if (opts->resume && opts->overwrite) exit_with_usage(self, "--resume excludes --overwrite");
    if (work->augment && work->no_augment) exit_with_usage(self, "--augment excludes --no-augment");
    if (work->no_augment) work->augment = "none";
    if (work->augment)
        opts->augmentation =
            BX_AUGMENTATION_NONE + read_choice(self, "augment", work->augment, augmentations);
    opts->keep_preprocessing = learner->flags.crop_mode || learner->flags.crop_pct;
    opts->result = &work->result;
    opts->seed = (uint64_t)learner->seed;
    opts->workers = work->workers < INT32_MAX ? (int)work->workers : INT32_MAX;
    opts->precision = (bx_optional){work->given.precision_name != NULL, work->given.precision};
    opts->eager = work->given.eager;
    opts->context = work;
}

static int train(const command *self, int argc, char **argv) {
    job work = {.opts = *BX_OPTS(train, .progress = report), .result = {sizeof(bx_train_result)}};
    bx_train_opts *opts = &work.opts;
    trainee *learner = &work.trainee;
    const option options[] = {
        DATA_OPTION(&work.data),
        {"out", "DIR", "where the model, its report and its checkpoint go", .text = &work.out,
         .required = true},
        {"task", "NAME", "classify, regress, segment or detect, if the data fits several",
         .text = &work.task},
        {"model", "MODEL", "the model or backbone: a name, a folder or an .onnx file; resnet18 by default",
         .text = &learner->source},
        {"weights", "FILE", "the weights to start from, instead of downloading them",
         .text = &learner->weights},
        {"from-scratch", NULL, "start from random weights", .flag = &learner->from_scratch},
        {"freeze", NULL, "train only the head", .flag = &learner->freeze},
        {"epochs", "N", "passes over the data; by default it suits the task", .integer = &opts->epochs,
         .least = 1},
        {"batch", "N", "images in each step; by default it suits the data", .integer = &opts->batch,
         .least = 1},
        {"lr", "X", "the peak learning rate; by default it suits the model", .number = &opts->lr,
         .least = 1e-30},
        {"seed", "N", "of the new weights, the order and the augmentation", .integer = &learner->seed},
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
        DATA_OPTIONS(&work.data),
        PREPROCESS_OPTIONS(&learner->flags),
        {0},
    };
    work.given = parse_arguments(self, options, argc, argv);
    learner->given = &work.given;
    read_options(self, &work);

    opts->group = bx_dist_join(BX_OPTS(dist, work.timeout, .keep_threads = work.given.threads > 0));
    if (!opts->group) return fail_with_last_error();
    if (bx_dist_size(opts->group) > 1) speak_as_rank(bx_dist_rank(opts->group));
    int status = run_job(&work);
    bx_dataset_free(work.training);
    bx_dataset_free(work.validation);
    close_trainee(learner);
    if (status == STATUS_DONE) return bx_dist_leave(opts->group) ? fail_with_last_error() : STATUS_DONE;
    bx_dist_abandon(opts->group);
    return status;
}

const command train_command = {
    .name = "train",
    .summary = "train a model to classify, measure, segment or detect",
    .usage = "--data PATH --out DIR [--model MODEL] [OPTION...]",
    .description =
        "The task follows from the data. A model with published weights starts from them, with a new\n"
        "head. Data with no parts has a fifth of its images held out.\n"
        "DIR gets the best epoch's model, a report and a checkpoint, and then serves as MODEL.\n"
        "Only DIR/private shows your images.\n"
        "Ctrl-C writes a checkpoint and stops. Under mpirun or srun, the processes divide each batch.",
    .run = train,
};

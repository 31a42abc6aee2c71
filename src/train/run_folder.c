/* A run's folder: claiming it, and the files in it. */
#include "base/file.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/text.h"
#include "data/dataset.h"
#include "formats/json.h"
#include "train/checkpoint.h"
#include "train/run.h"

#include <borax/onnx.h>

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <float.h>
#include <fnmatch.h>
#include <locale.h>
#include <math.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define LONGEST_NAME BX_TRAIN_UNFINISHED_FOLDER "/checkpoint.safetensors"
#define METRIC_COUNT (sizeof(bxi_epoch) / sizeof(double))

typedef enum run_file {
    CHECKPOINT,
    METRICS,
    REPORT,
    MISTAKES,
    SPLIT,
    WEIGHTS,
    GRAPH,
    CONFIG,
    FILE_COUNT
} run_file;

static const char *const file_names[FILE_COUNT] = {
    [CHECKPOINT] = "checkpoint.safetensors",
    [METRICS] = "metrics.jsonl",
    [REPORT] = "report.html",
    [MISTAKES] = (BXI_MISTAKES_FILE),
    [SPLIT] = BXI_SPLIT_FILE,
    [WEIGHTS] = "model.safetensors",
    [GRAPH] = "model.onnx",
    [CONFIG] = "config.json",
};

typedef struct file_path {
    char text[BX_MAX_PATH];
} file_path;

/* The folder's path has been checked to leave room. */
static file_path path_in(const char *folder, const char *name) {
    file_path path;
    if (snprintf(path.text, sizeof path.text, "%s/%s", folder, name) >= BX_MAX_PATH) *path.text = '\0';
    return path;
}

static file_path path_of(const char *folder, run_file file) {
    return path_in(folder, file_names[file]);
}

static bool has_file(const char *folder, run_file file) {
    return access(path_of(folder, file).text, F_OK) == 0;
}

/* The last of those that the folder has, which matters most, or NULL. */
static const char *any_file(const char *folder) {
    for (int file = FILE_COUNT - 1; file >= 0; file--)
        if (has_file(folder, (run_file)file)) return file_names[file];
    return NULL;
}

static bool has_unfinished_run(const char *folder) {
    return has_file(path_in(folder, BX_TRAIN_UNFINISHED_FOLDER).text, CHECKPOINT);
}

/* ---- Claiming it ---- */

bx_status bx_train_check(const char *folder, bool *resumes, const bx_train_opts *opts) {
    bx_train_opts options;
    struct stat about;
    if (resumes) *resumes = false;
    BXI_TRY(BXI_READ_OPTIONS(options, opts));
    if (!folder || !*folder || strlen(folder) + sizeof LONGEST_NAME >= BX_MAX_PATH)
        return bxi_fail(BX_ERROR_ARGUMENT, "the path of the run's folder is empty or too long");
    if (options.resume && options.overwrite)
        return bxi_fail(BX_ERROR_ARGUMENT, "a run cannot both resume and overwrite");
    if (stat(folder, &about) == 0 && !S_ISDIR(about.st_mode))
        return bxi_fail(BX_ERROR_FILE, "%s is a file, where a folder for the run is needed", folder);
    if (options.resume && (has_file(folder, CHECKPOINT) || has_unfinished_run(folder))) {
        if (resumes) *resumes = true;
        return BX_OK;
    }
    const char *found = has_unfinished_run(folder) ? LONGEST_NAME : any_file(folder);
    if (!found || options.overwrite) return BX_OK;
    return bxi_fail(BX_ERROR_FILE,
                    options.resume
                        ? "%s has a %s, but no checkpoint to resume from: choose another folder"
                        : "%s already has a %s: resume that run, overwrite it, or choose another folder",
                    folder, found);
}

/* A killed process leaves these, and a checkpoint's are large. */
static void remove_partial_files(const char *folder) {
    DIR *entries = opendir(folder);
    for (const struct dirent *entry; entries && (entry = readdir(entries));)
        if (!fnmatch(BXI_PARTIAL_FILES, entry->d_name, 0)) (void)unlinkat(dirfd(entries), entry->d_name, 0);
    if (entries) (void)closedir(entries);
}

static bx_status claim_folder(bxi_run *run) {
    const char *folder = run->destination;
    bool resumes;
    BXI_TRY(bx_train_check(folder, NULL, &run->opts));
    BXI_TRY(bxi_make_folders(folder));
    run->lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (run->lock < 0 || access(folder, W_OK) != 0)
        return bxi_fail(BX_ERROR_FILE, "cannot write in %s: %s", folder, strerror(errno));
    /* Some network file systems have no locks, which is no reason not to train. */
    if (flock(run->lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return bxi_fail(BX_ERROR_FILE, "another run is training in %s", folder);
    BXI_TRY(bx_train_check(folder, &resumes, &run->opts));
    if (run->opts.resume || run->opts.overwrite) remove_partial_files(folder);
    if (resumes) remove_partial_files(path_in(folder, BX_TRAIN_PRIVATE_FOLDER).text);
    remove_partial_files(path_in(folder, BX_TRAIN_UNFINISHED_FOLDER).text);
    if (run->opts.resume && !resumes)
        bxi_log(BX_LOG_INFO, "%s has no checkpoint yet: starting from the beginning", folder);
    return BX_OK;
}

bx_status bxi_run_open_folder(bxi_run *run, bx_dict **saved) {
    bool resumes;
    if (bxi_run_leads(run)) BXI_TRY(claim_folder(run));
    BXI_TRY(bxi_ranks_meet(run));
    const char *destination = run->destination;
    BXI_TRY(bx_train_check(destination, &resumes, &run->opts));
    bool replaces = has_unfinished_run(destination) || (run->opts.overwrite && any_file(destination));
    (void)snprintf(run->folder, sizeof run->folder, "%s%s", destination,
                   replaces ? "/" BX_TRAIN_UNFINISHED_FOLDER : "");
    *saved = resumes ? bxi_checkpoint_read(path_of(run->folder, CHECKPOINT).text) : NULL;
    return resumes && !*saved ? bx_last_status() : BX_OK;
}

void bxi_run_close_folder(bxi_run *run) {
    if (run->lock >= 0) close(run->lock);
}

/* ---- Replacing an earlier run ---- */

static bx_status remove_file(const char *folder, run_file file) {
    file_path path = path_of(folder, file);
    return unlink(path.text) == 0 || errno == ENOENT ? BX_OK : bxi_file_fail("remove", path.text, errno);
}

/* The checkpoint goes first, so that whatever is left of a run is never taken for one to resume. */
static bx_status remove_unfinished_run(const bxi_run *run) {
    for (run_file file = 0; file < FILE_COUNT; file++) BXI_TRY(remove_file(run->folder, file));
    (void)rmdir(path_in(run->folder, BX_TRAIN_PRIVATE_FOLDER).text);
    (void)rmdir(run->folder);
    return BX_OK;
}

static bx_status copy_contents(const char *path, bxi_output_file *output) {
    bxi_input input;
    char block[1 << 16];
    bx_status status = bxi_input_open(&input, path);
    for (size_t done = 0; status == BX_OK && done < input.size; done += sizeof block) {
        size_t bytes = input.size - done < sizeof block ? input.size - done : sizeof block;
        status = bxi_input_read(&input, done, block, bytes);
        if (status == BX_OK) status = bxi_output_write(output, block, bytes);
    }
    bxi_input_close(&input);
    return status == BX_OK ? bxi_output_sync(output) : status;
}

static bool replaces_a_run(const bxi_run *run) {
    return strcmp(run->folder, run->destination) != 0;
}

/*
 * Every new file is on the disk before the first old one goes. They are copied, and not moved, so that the
 * old files' modes and links are kept, and a run that is killed here can still be resumed to finish the job.
 */
bx_status bxi_run_replace_earlier(const bxi_run *run) {
    if (!bxi_run_leads(run) || !replaces_a_run(run)) return BX_OK;
    bxi_output_file outputs[FILE_COUNT] = {0};
    bx_status status = bxi_make_folders(path_in(run->destination, BX_TRAIN_PRIVATE_FOLDER).text);
    for (run_file file = 0; file < FILE_COUNT && status == BX_OK; file++) {
        if (!has_file(run->folder, file)) continue;
        status = bxi_output_begin(&outputs[file], path_of(run->destination, file).text);
        if (status == BX_OK) status = copy_contents(path_of(run->folder, file).text, &outputs[file]);
    }
    for (run_file file = 0; file < FILE_COUNT; file++) {
        if (status == BX_OK && !has_file(run->folder, file)) status = remove_file(run->destination, file);
        status = bxi_output_finish(&outputs[file], status);
    }
    return status == BX_OK ? remove_unfinished_run(run) : status;
}

/* ---- The model ---- */

/* The weights alone would not do for an ONNX model, since no name in a config can stand for its graph. */
static bx_status write_graph(const bxi_run *run) {
    if (!run->opts.config || !bx_is_onnx(run->model)) return BX_OK;
    return bx_onnx_save(run->model, path_of(run->folder, GRAPH).text,
                        BX_OPTS(onnx_save, .config = run->opts.config,
                                .weights = run->best.epoch ? run->best.weights : NULL));
}

static bx_status describe_model(bxi_run *run) {
    if (run->has_described_model) return BX_OK;
    const bxi_sides *sides = &run->data.sides;
    if (sides->trained.count) BXI_TRY(bxi_sides_write(sides, path_of(run->folder, SPLIT).text));
    if (!has_file(run->folder, GRAPH)) BXI_TRY(write_graph(run));
    if (run->opts.config) BXI_TRY(bx_write_config(path_of(run->folder, CONFIG).text, run->opts.config, NULL));
    run->has_described_model = true;
    return BX_OK;
}

/* The checkpoint is a run's first file, so a folder that has others but not that one is somebody else's. */
bx_status bxi_run_write_checkpoint(bxi_run *run, const bx_dict *snapshot, int64_t position) {
    if (bxi_run_leads(run)) {
        if (run->saved_position < 0 && replaces_a_run(run)) {
            BXI_TRY(remove_unfinished_run(run));
            BXI_TRY(bxi_make_folders(run->folder));
        }
        BXI_TRY(bx_write_safetensors(path_of(run->folder, CHECKPOINT).text, snapshot, NULL));
        BXI_TRY(describe_model(run));
    }
    run->saved_position = position;
    return BX_OK;
}

bx_status bxi_run_write_weights(bxi_run *run) {
    if (!bxi_run_leads(run) || run->best.is_written) return BX_OK;
    BXI_TRY(write_graph(run));
    BXI_TRY(describe_model(run));
    file_path path = path_of(run->folder, WEIGHTS);
    if (!run->best.epoch) return bx_module_save(run->model, path.text, NULL);
    BXI_TRY(bx_write_safetensors(path.text, run->best.weights, NULL));
    run->best.is_written = true;
    return BX_OK;
}

/* ---- Text ---- */

/* The program's locale may write decimal commas, which SVG does not take. */
static bx_status write_text(const bxi_run *run, run_file file,
                            void (*render)(const bxi_run *run, bxi_text *text)) {
    if (!bxi_run_leads(run)) return BX_OK;
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain) return bxi_fail(BX_ERROR_MEMORY, "out of memory writing %s", file_names[file]);
    locale_t before = uselocale(plain);
    bxi_text text = {0};
    render(run, &text);
    uselocale(before);
    freelocale(plain);
    if (!bxi_failed()) bxi_file_write(path_of(run->folder, file).text, text.data, text.length);
    free(text.data);
    return bx_scope_status();
}

static void render_metrics(const bxi_run *run, bxi_text *text) {
    const bxi_task_row *task = run->task.row;
    char train_second[64], val_second[64], val_leading[64];
    (void)snprintf(train_second, sizeof train_second, "train_%s", task->metrics[task->second].name);
    (void)snprintf(val_second, sizeof val_second, "val_%s", task->metrics[task->second].name);
    (void)snprintf(val_leading, sizeof val_leading, "val_%s", task->metrics[task->leading].name);
    const char *const keys[METRIC_COUNT] = {"train_loss",
                                            task->tracks_second ? train_second : NULL,
                                            "val_loss",
                                            val_second,
                                            "lr",
                                            "seconds",
                                            "samples_per_second",
                                            val_leading};
    for (size_t epoch = 0; epoch < run->epochs_done; epoch++) {
        double row[METRIC_COUNT];
        memcpy(row, &run->history[epoch], sizeof row);
        json_t *line = json_pack("{sI}", "epoch", (json_int_t)epoch + 1);
        for (size_t i = 0; i < METRIC_COUNT; i++)
            if (keys[i])
                (void)bxi_json_set(line, keys[i], isfinite(row[i]) ? json_real(row[i]) : json_null());
        char *dumped = bxi_json_dump(line, JSON_REAL_PRECISION(FLT_DECIMAL_DIG));
        if (dumped) bxi_text_printf(text, "%s\n", dumped);
        free(dumped);
        json_decref(line);
    }
}

bx_status bxi_run_write_metrics(const bxi_run *run) {
    return write_text(run, METRICS, render_metrics);
}

bx_status bxi_run_write_report(const bxi_run *run) {
    if (bxi_run_leads(run)) BXI_TRY(bxi_make_folders(path_in(run->folder, BX_TRAIN_PRIVATE_FOLDER).text));
    BXI_TRY(write_text(run, MISTAKES, bxi_report_render_worst));
    return write_text(run, REPORT, bxi_report_render);
}

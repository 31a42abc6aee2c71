/* A run's folder: claiming it, and the files in it. */
#include "base/file.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/text.h"
#include "core/host.h"
#include "data/dataset.h"
#include "train/checkpoint.h"
#include "train/run.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <locale.h>
#include <math.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define HISTORY_KEY "history"
#define SECONDS_KEY "epoch_seconds"
#define HISTORY_COLUMNS ((int64_t)(sizeof(bxi_epoch) / sizeof(double)))

typedef enum run_file {
    CHECKPOINT,
    WEIGHTS,
    METRICS,
    REPORT,
    CONFIG,
    SPLIT,
    FILE_COUNT
} run_file;

static const char *const file_names[FILE_COUNT] = {BXI_CHECKPOINT_FILE, "model.safetensors", "metrics.jsonl",
                                                   "report.html",       "config.json",       "split.json"};

typedef struct file_path {
    char text[BX_MAX_PATH];
} file_path;

/* The folder's path has been checked to leave room. */
static file_path path_of(const char *folder, run_file file) {
    file_path path;
    (void)snprintf(path.text, sizeof path.text, "%s/%s", folder, file_names[file]);
    return path;
}

static bool has_file(const char *folder, run_file file) {
    return access(path_of(folder, file).text, F_OK) == 0;
}

/* ---- Claiming it ---- */

bx_status bx_train_check(const char *folder, bool *resumes, const bx_train_opts *opts) {
    bx_train_opts options;
    struct stat about;
    if (resumes) *resumes = false;
    BXI_TRY(BXI_READ_OPTIONS(options, opts));
    if (!folder || !*folder || strlen(folder) + sizeof BXI_CHECKPOINT_FILE >= BX_MAX_PATH)
        return bxi_fail(BX_ERROR_ARGUMENT, "the path of the run's folder is empty or too long");
    if (options.resume && options.overwrite)
        return bxi_fail(BX_ERROR_ARGUMENT, "a run cannot both resume and overwrite");
    if (stat(folder, &about) == 0 && !S_ISDIR(about.st_mode))
        return bxi_fail(BX_ERROR_FILE, "%s is a file, where a folder for the run is needed", folder);
    if (options.resume && has_file(folder, CHECKPOINT)) {
        if (resumes) *resumes = true;
        return BX_OK;
    }
    /* A run that was killed before its first checkpoint may have left the last two. */
    for (run_file file = 0; !options.overwrite && file < (options.resume ? CONFIG : FILE_COUNT); file++)
        if (has_file(folder, file))
            return bxi_fail(
                BX_ERROR_FILE,
                options.resume
                    ? "%s has a %s, but no checkpoint to resume from"
                    : "%s already has a %s: resume that run, overwrite it, or choose another folder",
                folder, file_names[file]);
    return BX_OK;
}

/* A killed process leaves these, and a checkpoint's are large. */
static void remove_partial_files(const char *folder) {
    DIR *entries = opendir(folder);
    for (const struct dirent *entry; entries && (entry = readdir(entries));)
        if (!fnmatch(BXI_PARTIAL_FILES, entry->d_name, 0)) (void)unlinkat(dirfd(entries), entry->d_name, 0);
    if (entries) (void)closedir(entries);
}

static bx_status claim_folder(bxi_run *run) {
    const char *folder = run->folder;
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
    if (run->opts.resume && !resumes)
        bxi_log(BX_LOG_INFO, "%s has no checkpoint yet: starting from the beginning", folder);
    return BX_OK;
}

bx_status bxi_run_open_folder(bxi_run *run, bx_dict **saved) {
    bool resumes;
    if (bxi_run_leads(run)) BXI_TRY(claim_folder(run));
    BXI_TRY(bxi_ranks_meet(run));
    BXI_TRY(bx_train_check(run->folder, &resumes, &run->opts));
    *saved = resumes ? bxi_checkpoint_read(path_of(run->folder, CHECKPOINT).text) : NULL;
    return resumes && !*saved ? bx_last_status() : BX_OK;
}

void bxi_run_close_folder(bxi_run *run) {
    if (run->lock >= 0) close(run->lock);
}

/* ---- Checkpoints ---- */

static bx_training_opts parts_of(const bxi_run *run) {
    return *BX_OPTS(training, run->model, run->optimizer, run->loader, {1, &run->totals});
}

bx_dict *bxi_run_snapshot(const bxi_run *run) {
    bx_training_opts parts = parts_of(run);
    bx_dict *dict = bxi_checkpoint_take(&parts);
    const bx_tensor_opts *f64 = BX_OPTS(tensor, BX_F64);
    if (!dict ||
        (!bxi_recipe_store(run, dict) &&
         !bx_dict_set(dict, SECONDS_KEY, bx_from_host(&run->epoch_seconds, BX_RANK0, f64)) &&
         !bx_dict_set(dict, HISTORY_KEY,
                      bx_from_host(run->history, BX_SHAPE((int64_t)run->epochs_done, HISTORY_COLUMNS), f64))))
        return dict;
    bx_dict_free(dict);
    return NULL;
}

/* The run must stand within its current epoch, with totals that it could have counted. */
static bx_status check_progress(const bxi_run *run, const bx_dict *saved, size_t epochs) {
    bx_tensor *sums = bxi_checkpoint_entry(saved, BXI_VARIABLE_PREFIX "0", BX_F64, bx_shape_of(run->totals));
    bx_tensor *place = sums ? bxi_checkpoint_entry(saved, BXI_POSITION_KEY, BX_I64, BX_RANK0) : NULL;
    bxi_totals totals;
    if (!place || bx_to_host(sums, &totals, sizeof totals)) return bx_last_status();
    double batches = (double)bx_loader_batch_count(run->loader), position = bx_item(place);
    if (position < (double)epochs * batches || position > ((double)epochs + 1) * batches)
        return bxi_fail(BX_ERROR_FORMAT, "the checkpoint is at step %.0f after %zu epochs of %.0f steps",
                        position, epochs, batches);
    if (!(totals.right >= 0 && totals.right <= totals.samples && totals.samples <= 0x1p53))
        return bxi_fail(BX_ERROR_FORMAT, "the checkpoint counts %g right answers in %g samples", totals.right,
                        totals.samples);
    return BX_OK;
}

bx_status bxi_run_restore(bxi_run *run, const bx_dict *saved) {
    bx_tensor *history = bxi_checkpoint_entry(saved, HISTORY_KEY, BX_F64, BX_SHAPE(-1, HISTORY_COLUMNS));
    bx_tensor *seconds = history ? bxi_checkpoint_entry(saved, SECONDS_KEY, BX_F64, BX_RANK0) : NULL;
    if (!seconds) return bx_last_status();
    size_t epochs = (size_t)bx_dim(history, 0);
    if ((double)epochs > run->recipe.epochs)
        return bxi_fail(BX_ERROR_ARGUMENT, "the run in %s has done %zu epochs, so it cannot resume with %g",
                        run->folder, epochs, run->recipe.epochs);
    BXI_TRY(check_progress(run, saved, epochs));
    BXI_TRY(bxi_reserve(&run->history, &run->history_capacity, epochs, sizeof *run->history));
    BXI_TRY(bx_to_host(history, run->history, epochs * sizeof *run->history));
    run->epochs_done = epochs;
    run->epoch_seconds = bx_item(seconds);
    bx_training_opts parts = parts_of(run);
    BXI_TRY(bxi_checkpoint_restore(saved, &parts));
    run->saved_position = bx_loader_position(run->loader);
    return bxi_recipe_set_rates(run);
}

static bx_status begin_folder(const bxi_run *run) {
    for (run_file file = 0; file < FILE_COUNT; file++)
        if (unlink(path_of(run->folder, file).text) != 0 && errno != ENOENT)
            return bxi_fail(BX_ERROR_FILE, "cannot replace %s: %s", path_of(run->folder, file).text,
                            strerror(errno));
    if (run->opts.config) BXI_TRY(bx_write_config(path_of(run->folder, CONFIG).text, run->opts.config, NULL));
    const bxi_source *source = run->training->source;
    bool is_split = source->root && run->validation && run->validation->source == source;
    return is_split ? bx_dataset_save_split(run->validation, path_of(run->folder, SPLIT).text) : BX_OK;
}

bx_status bxi_run_write_checkpoint(bxi_run *run, const bx_dict *snapshot, int64_t position) {
    if (bxi_run_leads(run)) {
        if (run->saved_position < 0) BXI_TRY(begin_folder(run));
        BXI_TRY(bx_write_safetensors(path_of(run->folder, CHECKPOINT).text, snapshot, NULL));
    }
    run->saved_position = position;
    return BX_OK;
}

bx_status bxi_run_write_weights(const bxi_run *run) {
    if (!bxi_run_leads(run)) return BX_OK;
    return bx_module_save(run->model, path_of(run->folder, WEIGHTS).text, NULL);
}

/* ---- Text ---- */

/* The program's locale may write decimal commas, which neither JSON nor SVG takes. */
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
    static const char *const keys[HISTORY_COLUMNS] = {
        "train_loss", "train_top1", "val_loss", "val_top1", "lr", "seconds", "samples_per_second"};
    for (size_t epoch = 0; epoch < run->epochs_done; epoch++) {
        double row[HISTORY_COLUMNS];
        memcpy(row, &run->history[epoch], sizeof row);
        bxi_text_printf(text, "{\"epoch\": %zu", epoch + 1);
        for (int i = 0; i < HISTORY_COLUMNS; i++) {
            if (isfinite(row[i]))
                bxi_text_printf(text, ", \"%s\": %.9g", keys[i], row[i]);
            else
                bxi_text_printf(text, ", \"%s\": null", keys[i]);
        }
        bxi_text_printf(text, "}\n");
    }
}

bx_status bxi_run_write_metrics(const bxi_run *run) {
    return write_text(run, METRICS, render_metrics);
}

bx_status bxi_run_write_report(const bxi_run *run) {
    return write_text(run, REPORT, bxi_report_render);
}

/* Recognising how a folder of labelled images is arranged, and opening its parts. */
#include "base/file.h"
#include "base/options.h"
#include "core/tensor.h"
#include "data/dataset.h"

#include <borax/hub.h>

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#define HELD_OUT_FRACTION 0.2

typedef enum part {
    TRAIN_IMAGES,
    TRAIN_LABELS,
    TEST_IMAGES,
    TEST_LABELS,
    TRAIN_FOLDER,
    VAL_FOLDER,
    PART_COUNT
} part;

/* Each part's first pattern is its usual name. */
static const char *const patterns[PART_COUNT][4] = {
    [TRAIN_IMAGES] = {"train-images-idx3-ubyte", "*train-images?idx[34]*"},
    [TRAIN_LABELS] = {"train-labels-idx1-ubyte", "*train-labels?idx1*"},
    [TEST_IMAGES] = {"t10k-images-idx3-ubyte", "*t10k-images?idx[34]*", "*test-images?idx[34]*"},
    [TEST_LABELS] = {"t10k-labels-idx1-ubyte", "*t10k-labels?idx1*", "*test-labels?idx1*"},
    [TRAIN_FOLDER] = {"train", "training"},
    [VAL_FOLDER] = {"val", "valid", "validation", "test"},
};

typedef struct survey {
    const char *folder;
    char paths[PART_COUNT][BX_MAX_PATH]; /* empty where absent */
    size_t ranks[PART_COUNT];            /* of the pattern that matched */
    int subfolders;
} survey;

/* Calls `visit` on each entry that is not hidden, saying whether it is a folder. Gives 0 or an errno value.
 */
static int scan(const char *folder, void (*visit)(const char *path, const char *name, bool is_folder, void *),
                void *context) {
    DIR *entries = opendir(folder);
    if (!entries) return errno;
    for (const struct dirent *entry; (entry = readdir(entries));) {
        char path[BX_MAX_PATH];
        struct stat about;
        if (entry->d_name[0] != '.' &&
            snprintf(path, sizeof path, "%s/%s", folder, entry->d_name) < BX_MAX_PATH &&
            stat(path, &about) == 0)
            visit(path, entry->d_name, S_ISDIR(about.st_mode), context);
    }
    (void)closedir(entries);
    return 0;
}

static void count_folder(const char *path, const char *name, bool is_folder, void *count) {
    (void)path, (void)name;
    *(int *)count += is_folder;
}

/* "train" may also be a class, among cars and boats. Then it has no class folders of its own. */
static bool has_subfolders(const char *folder) {
    int count = 0;
    (void)scan(folder, count_folder, &count);
    return count > 0;
}

static void note_entry(const char *path, const char *name, bool is_folder, void *context) {
    survey *found = context;
    found->subfolders += is_folder;
    for (int which = 0; which < PART_COUNT; which++) {
        if (is_folder != (which >= TRAIN_FOLDER)) continue;
        for (size_t rank = 0; rank < BXI_COUNT(patterns[0]) && patterns[which][rank]; rank++) {
            bool better = !found->paths[which][0] || rank < found->ranks[which];
            if (!better || fnmatch(patterns[which][rank], name, FNM_CASEFOLD)) continue;
            if (is_folder && !has_subfolders(path)) continue;
            (void)snprintf(found->paths[which], BX_MAX_PATH, "%s", path);
            found->ranks[which] = rank;
        }
    }
}

static bx_status take_survey(const char *folder, survey *found, bx_data_layout *layout) {
    if (!folder) return bxi_fail(BX_ERROR_ARGUMENT, "the folder is NULL");
    *found = (survey){folder};
    int error = scan(folder, note_entry, found);
    if (error) return bxi_file_fail("list", folder, error);
    bool has_train = found->paths[TRAIN_FOLDER][0], has_val = found->paths[VAL_FOLDER][0];
    *layout = (has_train && has_val) || (has_val && found->subfolders == 1) ? BX_DATA_SPLIT : BX_DATA_CLASSES;
    if (has_train && found->subfolders == 1) found->folder = found->paths[TRAIN_FOLDER];
    for (int which = 0; which < TRAIN_FOLDER; which++)
        if (found->paths[which][0]) *layout = BX_DATA_IDX;
    return BX_OK;
}

bx_status bx_dataset_layout(const char *folder, bx_data_layout *layout) {
    if (!layout) return bxi_fail(BX_ERROR_ARGUMENT, "dataset_layout: the place for the result is NULL");
    survey found;
    return take_survey(folder, &found, layout);
}

static bx_status require_part(const survey *found, part which) {
    if (found->paths[which][0]) return BX_OK;
    return bxi_fail(BX_ERROR_FILE, "%s has no %s%s", found->folder, patterns[which][0],
                    which < TRAIN_FOLDER ? ", gzipped or not" : "/ with a folder for each class");
}

static bx_status open_part(const survey *found, part which, const bx_dataset_images_opts *opts,
                           bx_dataset **dataset) {
    BXI_TRY(require_part(found, which));
    if (which < TRAIN_FOLDER) BXI_TRY(require_part(found, which + 1));
    *dataset = which < TRAIN_FOLDER ? bx_dataset_from_idx(found->paths[which], found->paths[which + 1], opts)
                                    : bx_dataset_from_folder(found->paths[which], opts);
    return *dataset ? BX_OK : bx_last_status();
}

/* Takes `all`. */
static bx_status divide(bx_dataset *all, const char *split, bx_dataset **training, bx_dataset **held_out) {
    bxi_sides sides = {0};
    const bxi_division how = {.fraction = HELD_OUT_FRACTION, .is_default = true, .inherited = &sides};
    *training = NULL;
    bx_status status = split ? bxi_sides_read(&sides, split, all->source) : BX_OK;
    if (status == BX_OK) status = bxi_divide(all, &how, training, held_out);
    bxi_sides_clear(&sides);
    bx_dataset_free(all);
    return status;
}

static bx_status open_classes(const char *folder, bx_dataset_images_opts opts, bx_dataset **training,
                              bx_dataset **held_out) {
    const char *split = opts.split;
    if (training) opts.split = NULL;
    bx_dataset *all = bx_dataset_from_folder(folder, &opts);
    if (!all) return bx_last_status();
    if (training) return divide(all, split, training, held_out);
    *held_out = all;
    return BX_OK;
}

/* Decoding a training folder that nobody asked for would be slow, so only files of a held-out size are read.
 */
static bx_status add_likely_copies(bxi_key_set *trained, const char *folder, const bx_dataset *held_out) {
    bx_strings *paths = bx_list_images(folder, NULL);
    size_t count = bx_strings_count(paths), found = 0;
    uint64_t *keys = bxi_scope_alloc(count, sizeof *keys);
    uint64_t *held_sizes = bxi_scope_alloc((size_t)held_out->count, sizeof *held_sizes);
    bxi_key_set sizes = {0};
    struct stat about;
    for (int64_t i = 0; held_sizes && i < held_out->count; i++) {
        char path[BX_MAX_PATH];
        (void)snprintf(path, sizeof path, "%s/%s", held_out->source->root, bx_dataset_file(held_out, i));
        if (stat(path, &about) == 0) held_sizes[i] = (uint64_t)about.st_size;
    }
    if (!bxi_failed()) bxi_key_set_add(&sizes, held_sizes, (size_t)held_out->count);
    for (size_t i = 0; keys && i < count && !bxi_failed(); i++)
        if (stat(paths->items[i], &about) == 0 && bxi_key_set_has(&sizes, (uint64_t)about.st_size) &&
            !(keys[found++] = bxi_key_of_file(paths->items[i])))
            bxi_raise_out_of_memory();
    bxi_key_set_clear(&sizes);
    bx_strings_free(paths);
    return bxi_failed() ? bx_scope_status() : bxi_key_set_add(trained, keys, found);
}

static bx_status leave_out_overlap(const survey *found, const char *split, const bx_dataset *training,
                                   bx_dataset **held_out) {
    bxi_sides sides = {0};
    if (split)
        bxi_sides_read(&sides, split, (*held_out)->source);
    else if (!training && found->paths[TRAIN_FOLDER][0] && (*held_out)->source->root)
        add_likely_copies(&sides.trained, found->paths[TRAIN_FOLDER], *held_out);
    if (!bxi_failed() && !bxi_key_set_add_samples(&sides.trained, training))
        bxi_leave_out_trained(held_out, &sides.trained);
    bxi_sides_clear(&sides);
    return bx_scope_status();
}

static bx_status open_given_parts(const survey *found, bool idx, bx_dataset_images_opts opts,
                                  bx_dataset **training, bx_dataset **held_out) {
    const char *split = opts.split;
    opts.split = NULL;
    if (training) {
        double budget = bxi_cache_budget(&opts);
        opts.cache_bytes = BX_SOME(budget * (1 - HELD_OUT_FRACTION));
        BXI_TRY(open_part(found, idx ? TRAIN_IMAGES : TRAIN_FOLDER, &opts, training));
        BXI_TRY(bxi_dataset_check(*training));
        const bx_strings *classes = &(*training)->source->classes;
        opts.classes = (const char *const *)classes->items;
        opts.class_count = classes->count;
        opts.cache_bytes = BX_SOME(budget * HELD_OUT_FRACTION);
    }
    if (!held_out) return BX_OK;
    BXI_TRY(open_part(found, idx ? TEST_IMAGES : VAL_FOLDER, &opts, held_out));
    BXI_TRY(bxi_dataset_check(*held_out));
    if (!opts.keep_overlap) BXI_TRY(leave_out_overlap(found, split, training ? *training : NULL, held_out));
    int64_t overlap = (*held_out)->trained_on;
    if ((*held_out)->count || !overlap) return BX_OK;
    if (!training)
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "all %" PRId64 " held-out images of %s are trained on, so none can test a model",
                        overlap, found->folder);
    bxi_log(BX_LOG_WARNING, "that leaves none, so a fifth of the training images is held out");
    bx_dataset_free(*held_out);
    *held_out = NULL;
    BXI_TRY(divide(*training, split, training, held_out));
    if (*held_out) (*held_out)->trained_on = overlap;
    return BX_OK;
}

static bx_status open_parts(const char *folder, const bx_dataset_images_opts *opts, bx_dataset **training,
                            bx_dataset **held_out) {
    bx_dataset_images_opts options;
    survey found;
    bx_data_layout layout;
    BXI_TRY(BXI_READ_OPTIONS(options, opts));
    if (!training && !held_out) return bxi_fail(BX_ERROR_ARGUMENT, "dataset_open: both results are NULL");
    BXI_TRY(take_survey(folder, &found, &layout));
    if (layout == BX_DATA_CLASSES) return open_classes(found.folder, options, training, held_out);
    return open_given_parts(&found, layout == BX_DATA_IDX, options, training, held_out);
}

static void discard(bx_dataset **result) {
    if (!result) return;
    bx_dataset_free(*result);
    *result = NULL;
}

bx_status bx_dataset_open(const char *folder, bx_dataset **training, bx_dataset **held_out,
                          const bx_dataset_images_opts *opts) {
    if (training) *training = NULL;
    if (held_out) *held_out = NULL;
    bx_scope scope = bx_scope_begin();
    if (open_parts(folder, opts, training, held_out) != BX_OK) {
        discard(training);
        discard(held_out);
    }
    return bxi_scope_finish(scope);
}

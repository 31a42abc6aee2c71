/* A folder of images per class, with a bounded cache of decoded ones. */
#include "base/file.h"
#include "base/map.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/text.h"
#include "base/threads.h"
#include "core/tensor.h"
#include "data/dataset.h"
#include "image/pixels.h"

#include <errno.h>
#include <limits.h>
#include <math.h>
#include <omp.h>
#include <sys/stat.h>

#define MOST_CACHE_BYTES (1.5 * (1 << 30))

enum {
    LONGEST_FAULT = 1024,
    CHECK_SIDE = 32 /* an image that will not be cached is checked at the cheapest scale */
};

/*
 * Shuffled epochs visit every image once, so evicting the least recently used would miss nearly always. The
 * cache keeps the first images that fit instead.
 */
typedef struct folder {
    bxi_source source;
    int64_t min_side;
    _Atomic(bxi_pixels *) *cache; /* an entry per file */
    atomic_int_fast64_t room;     /* in bytes; negative once an image has not fitted */
} folder;

static void clear_folder(bxi_source *source) {
    folder *self = (folder *)source;
    for (size_t i = 0; self->cache && i < source->files.count; i++) {
        bxi_pixels *image = self->cache[i];
        if (image) free(image->data);
        free(image);
    }
    free((void *)self->cache);
}

static bx_status decode(const folder *self, int64_t index, int64_t min_side, bxi_pixels *image) {
    char *path = bxi_format("%s/%s", self->source.root, self->source.files.items[index]);
    if (!path) return BX_ERROR_MEMORY;
    bxi_input input;
    bx_status status = bxi_input_open(&input, path);
    if (status == BX_OK)
        status = bxi_decode_pixels(&input, BX_OPTS(decode_image, .min_side = min_side), image);
    bxi_input_close(&input);
    free(path);
    return status;
}

/* True if the cache took over the pixels. */
static bool offer(folder *self, int64_t index, const bxi_pixels *image) {
    int64_t bytes = image->height * image->stride;
    if (self->room <= 0 || atomic_fetch_sub(&self->room, bytes) < bytes) return false;
    bxi_pixels *entry = bxi_try_malloc(sizeof *entry), *absent = NULL;
    if (entry) *entry = *image;
    if (entry && atomic_compare_exchange_strong(&self->cache[index], &absent, entry)) return true;
    free(entry);
    return false;
}

static bx_status read_image(bxi_source *source, const bx_sample *sample, bxi_field *fields) {
    folder *self = (folder *)source;
    bxi_pixels image;
    const bxi_pixels *cached = self->cache[sample->index];
    if (cached)
        image = *cached;
    else
        BXI_TRY(decode(self, sample->index, self->min_side, &image));
    fields[0] = (bxi_field){image.data, BX_U8, BX_SHAPE(image.height, image.width, image.channels)};
    fields[1] = (bxi_field){&source->labels[sample->index], BX_I64};
    if (cached || offer(self, sample->index, &image)) return BX_OK;
    /* This gives the pixels to the scope. */
    return bx_status_of(bx_borrow(image.data, fields[0].shape,
                                  BX_OPTS(borrow, .dtype = BX_U8, .release = free, .context = image.data)));
}

/* ---- Finding the files ---- */

static bx_status note_file(bxi_source *source, const char *path) {
    const char *name = path + strlen(source->root);
    name += strspn(name, "/");
    struct stat about;
    int64_t size = stat(path, &about) == 0 ? about.st_size : -1;
    source->fingerprint = bxi_hash(&size, sizeof size, bxi_hash(name, strlen(name), source->fingerprint));
    return strchr(name, '/') ? bxi_strings_adopt(&source->files, bxi_strdup(name)) : BX_OK;
}

static bx_status list_files(bxi_source *source, const char *path) {
    if (!path) return bxi_fail(BX_ERROR_ARGUMENT, "the folder is NULL");
    source->root = realpath(path, NULL);
    if (!source->root) return bxi_file_fail("list", path, errno);
    bx_strings *paths = bx_list_images(source->root, NULL);
    if (!paths) return bx_last_status();
    bx_status status = BX_OK;
    for (size_t i = 0; i < paths->count && status == BX_OK; i++) status = note_file(source, paths->items[i]);
    size_t loose = paths->count - source->files.count;
    bx_strings_free(paths);
    BXI_TRY(status);
    if (!source->files.count)
        return bxi_fail(BX_ERROR_FORMAT, "%s has no images%s: it needs a folder of images for each class",
                        path, loose ? " in subfolders" : "");
    if (loose)
        bxi_log(BX_LOG_WARNING, "leaving out %zu image%s of %s with no class folder", loose,
                loose > 1 ? "s" : "", path);
    return BX_OK;
}

/* ---- Classes ---- */

/* Whether this file starts another class's run of files, whose name is then written. */
static bool starts_class(const bx_strings *files, size_t index, char name[NAME_MAX + 1]) {
    const char *file = files->items[index];
    size_t length = strcspn(file, "/");
    if (index && !strncmp(file, files->items[index - 1], length + 1)) return false;
    (void)snprintf(name, NAME_MAX + 1, "%.*s", (int)length, file);
    return true;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static bx_status name_classes(bxi_source *source) {
    char name[NAME_MAX + 1];
    for (size_t i = 0; i < source->files.count; i++)
        if (starts_class(&source->files, i, name))
            BXI_TRY(bxi_strings_adopt(&source->classes, bxi_strdup(name)));
    qsort(source->classes.items, source->classes.count, sizeof(char *), compare_names);
    return BX_OK;
}

static bx_status label_files(bxi_source *source, const char *path) {
    char name[NAME_MAX + 1];
    int64_t label = 0;
    for (size_t i = 0; i < source->files.count; i++) {
        if (starts_class(&source->files, i, name)) BXI_TRY(bxi_source_find_class(source, name, path, &label));
        source->labels[i] = label;
    }
    return BX_OK;
}

/* ---- Checking ---- */

/* Sets `*fault` to why the image is unusable. Only a lack of memory is a failure. */
static bool check_image(folder *self, int64_t index, char **fault) {
    char message[LONGEST_FAULT];
    bx_scope attempt = bxi_attempt_begin();
    bxi_pixels image;
    bool keep = self->room > 0;
    if (decode(self, index, keep ? self->min_side : CHECK_SIDE, &image) == BX_OK &&
        !(keep && offer(self, index, &image)))
        free(image.data);
    bx_status status = bxi_attempt_end(attempt, message, sizeof message);
    if (status != BX_OK && status != BX_ERROR_MEMORY && (*fault = bxi_try_malloc(strlen(message) + 1)))
        memcpy(*fault, message, strlen(message) + 1);
    return status == BX_OK || *fault;
}

static bx_status check_all(folder *self, const bx_dataset_images_opts *opts, char **faults) {
    int64_t total = (int64_t)self->source.files.count;
    atomic_int_fast64_t done = 0;
    atomic_int outcome = BX_OK;
#pragma omp parallel for schedule(dynamic) num_threads(bxi_thread_count())
    for (int64_t i = 0; i < total; i++) {
        if (outcome != BX_OK) continue;
        if (!check_image(self, i, &faults[i])) outcome = BX_ERROR_MEMORY;
        int64_t so_far = ++done;
        if (opts->progress && omp_get_thread_num() == 0 && so_far < total &&
            !opts->progress(so_far, total, opts->context))
            outcome = BX_ERROR_CANCELED;
    }
    if (outcome == BX_ERROR_MEMORY)
        return bxi_fail(BX_ERROR_MEMORY, "out of memory decoding the images of %s", self->source.root);
    if (outcome == BX_OK && (!opts->progress || opts->progress(total, total, opts->context))) return BX_OK;
    return bxi_fail(BX_ERROR_CANCELED, "stopped while reading %s", self->source.root);
}

static bx_status drop_damaged(folder *self, const bx_dataset_images_opts *opts) {
    bx_strings *files = &self->source.files;
    char **faults = bxi_scope_alloc(files->count, sizeof *faults);
    if (!faults) return BX_ERROR_MEMORY;
    bx_status status = check_all(self, opts, faults);
    size_t listed = files->count;
    char first_fault[LONGEST_FAULT] = "";
    files->count = 0;
    for (size_t i = 0; i < listed; i++) {
        if (faults[i]) {
            if (!*first_fault) (void)snprintf(first_fault, sizeof first_fault, "%s", faults[i]);
            bxi_log(BX_LOG_WARNING, "leaving out an image: %s", faults[i]);
            free(faults[i]);
            free(files->items[i]);
        } else {
            self->cache[files->count] = self->cache[i];
            files->items[files->count++] = files->items[i];
        }
    }
    if (status == BX_OK && !files->count)
        return bxi_fail(BX_ERROR_FORMAT, "none of the %zu images of %s can be read: %s", listed,
                        self->source.root, first_fault);
    return status;
}

double bxi_cache_budget(const bx_dataset_images_opts *opts) {
    return bxi_value_or(opts->cache_bytes, fmin((double)bxi_usable_memory() / 4, MOST_CACHE_BYTES));
}

static bx_status open_folder(folder *self, const char *path, const bx_dataset_images_opts *opts) {
    bxi_source *source = &self->source;
    bx_dataset_images_opts options;
    BXI_TRY(BXI_READ_OPTIONS(options, opts));
    double room = bxi_cache_budget(&options);
    if (!(room >= 0) || options.min_side < 0)
        return bxi_fail(BX_ERROR_ARGUMENT, "cache_bytes (%g) and min_side (%lld) cannot be negative", room,
                        (long long)options.min_side);
    self->room = (int64_t)fmin(room, 0x1p62);
    self->min_side = options.min_side;
    source->read = read_image;
    source->field_count = 2;

    BXI_TRY(bxi_source_copy_classes(source, &options));
    BXI_TRY(list_files(source, path));
    if (options.split) BXI_TRY(bxi_apply_split_file(source, options.split));
    source->labels = bxi_calloc(source->files.count, sizeof *source->labels);
    self->cache = source->labels ? bxi_calloc(source->files.count, sizeof *self->cache) : NULL;
    if (!self->cache) return BX_ERROR_MEMORY;
    /* An unknown class is reported before the long check, and a class with no readable image is not made. */
    if (source->classes.count) BXI_TRY(label_files(source, path));
    if (!options.skip_check) BXI_TRY(drop_damaged(self, &options));
    if (!source->classes.count) BXI_TRY(name_classes(source));
    source->count = (int64_t)source->files.count;
    return label_files(source, path);
}

bx_dataset *bx_dataset_from_folder(const char *path, const bx_dataset_images_opts *opts) {
    bx_scope scope = bx_scope_begin();
    folder *self = bxi_source_create(sizeof *self, clear_folder);
    if (self) open_folder(self, path, opts);
    return bxi_dataset_finish(scope, (bxi_source *)self);
}

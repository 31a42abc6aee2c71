/* A folder of images per class, with a bounded cache of decoded ones. */
#include "base/memory.h"
#include "base/options.h"
#include "base/text.h"
#include "base/threads.h"
#include "core/tensor.h"
#include "data/dataset.h"
#include "image/pixels.h"

#include <inttypes.h>
#include <math.h>
#include <omp.h>
#include <string.h>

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
    _Atomic(uint64_t) *keys;      /* likewise; zero until it is known */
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
    free((void *)self->keys);
}

static char *path_of(const folder *self, int64_t index) {
    return bxi_format("%s/%s", self->source.root, self->source.files.items[index]);
}

static bx_status decode(folder *self, int64_t index, int64_t min_side, bxi_pixels *image) {
    char *path = path_of(self, index);
    if (!path) return BX_ERROR_MEMORY;
    uint64_t key = self->keys[index];
    bx_status status = bxi_decode_file(path, min_side, image, key ? NULL : &key);
    if (status == BX_OK) self->keys[index] = key;
    if (status == BX_OK && image->is_deep) self->source.is_deep = true;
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

static bx_status give_to_scope(const bxi_pixels *image) {
    return bx_status_of(bx_borrow(image->data, BX_SHAPE(image->height * image->stride),
                                  BX_OPTS(borrow, .dtype = BX_U8, .release = free, .context = image->data)));
}

static bx_status read_pixels(bxi_source *source, int64_t index, bxi_pixels *image, bxi_field *fields) {
    folder *self = (folder *)source;
    fields[1] = (bxi_field){&source->labels[index], BX_I64};
    const bxi_pixels *cached = self->cache[index];
    if (cached) {
        *image = *cached;
        return BX_OK;
    }
    BXI_TRY(decode(self, index, self->min_side, image));
    return offer(self, index, image) ? BX_OK : give_to_scope(image);
}

static bx_status read_bytes(bxi_source *source, const bx_sample *sample, bxi_field *fields) {
    bxi_pixels stored;
    BXI_TRY(read_pixels(source, sample->index, &stored, fields));
    bxi_pixels image = stored;
    if (stored.is_deep) {
        BXI_TRY(bxi_pixels_convert(&stored, stored.channels, false, &image));
        BXI_TRY(give_to_scope(&image));
    }
    fields[0] = (bxi_field){image.data, BX_U8, BX_SHAPE(image.height, image.width, image.channels)};
    return BX_OK;
}

/* ---- Passes over the files, on threads ---- */

/* It raises nothing, and gives false if memory ran out. */
typedef bool (*file_visitor)(folder *self, int64_t index, void *context);

static bx_status visit_files(const bx_dataset *files, file_visitor visit, void *context,
                             const bx_dataset_images_opts *opts) {
    folder *self = (folder *)files->source;
    int64_t total = files->count;
    atomic_int_fast64_t done = 0;
    atomic_int outcome = BX_OK;
#pragma omp parallel for schedule(dynamic) num_threads(bxi_thread_count())
    for (int64_t i = 0; i < total; i++) {
        if (outcome != BX_OK) continue;
        if (!visit(self, bxi_source_index(files, i), context)) outcome = BX_ERROR_MEMORY;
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

static bx_status visit_all(folder *self, file_visitor visit, void *context,
                           const bx_dataset_images_opts *opts) {
    return visit_files(&(bx_dataset){.source = &self->source, .count = self->source.count}, visit, context,
                       opts);
}

/* Only the caller of the constructor has the source yet. */
static void drop_files(folder *self, const bool *is_dropped) {
    bxi_source *source = &self->source;
    size_t kept = 0;
    for (size_t i = 0; i < source->files.count; i++) {
        if (is_dropped[i]) {
            free(source->files.items[i]);
            continue;
        }
        self->cache[kept] = self->cache[i];
        self->keys[kept] = self->keys[i];
        source->labels[kept] = source->labels[i];
        source->files.items[kept++] = source->files.items[i];
    }
    source->files.count = kept;
    source->count = (int64_t)kept;
}

/* ---- Keys ---- */

static bool find_key(folder *self, int64_t index, void *context) {
    (void)context;
    if (self->keys[index]) return true;
    bx_scope attempt = bxi_attempt_begin();
    char *path = path_of(self, index);
    if (path) self->keys[index] = bxi_key_of_file(path);
    free(path);
    (void)bxi_attempt_end(attempt, NULL, 0);
    return self->keys[index] != 0;
}

static bx_status find_keys(const bx_dataset *dataset, uint64_t *keys) {
    BXI_TRY(visit_files(dataset, find_key, NULL, &(bx_dataset_images_opts){0}));
    const folder *self = (folder *)dataset->source;
    for (int64_t i = 0; i < dataset->count; i++) keys[i] = self->keys[bxi_source_index(dataset, i)];
    return BX_OK;
}

static bx_status drop_trained(folder *self, const bx_dataset_images_opts *opts, int64_t *dropped) {
    bxi_source *source = &self->source;
    bool *is_trained = bxi_scope_alloc(source->files.count, sizeof *is_trained);
    if (!is_trained) return BX_ERROR_MEMORY;
    BXI_TRY(visit_all(self, find_key, NULL, opts));
    bxi_sides sides = {0};
    bx_status status = bxi_sides_read(&sides, opts->split, source);
    for (int64_t i = 0; i < source->count; i++)
        *dropped += is_trained[i] = bxi_key_set_has(&sides.trained, self->keys[i]);
    bxi_sides_clear(&sides);
    BXI_TRY(status);
    if (*dropped == source->count)
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "the model was trained on all %" PRId64 " images of %s, so none can test it",
                        *dropped, source->root);
    if (*dropped)
        bxi_log(BX_LOG_INFO,
                "leaving out %" PRId64 " of the %" PRId64 " images of %s: the model was trained on them",
                *dropped, source->count, source->root);
    drop_files(self, is_trained);
    return BX_OK;
}

/* ---- Checking ---- */

/* Sets the file's entry in `faults` to why it is unusable. */
static bool check_image(folder *self, int64_t index, void *faults) {
    char message[LONGEST_FAULT], **fault = (char **)faults + index;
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

static bx_status check_no_class_is_lost(const bxi_source *source, char *const *faults) {
    bool *is_readable = bxi_scope_alloc(source->classes.count, sizeof *is_readable);
    if (!is_readable) return BX_ERROR_MEMORY;
    for (int64_t i = 0; i < source->count; i++) is_readable[source->labels[i]] |= !faults[i];
    for (int64_t i = 0; i < source->count; i++)
        if (!is_readable[source->labels[i]])
            return bxi_fail(BX_ERROR_FORMAT,
                            "no image of the class \"%s\" can be read, so mend them or remove its folder: %s",
                            source->classes.items[source->labels[i]], faults[i]);
    return BX_OK;
}

static bx_status drop_damaged(folder *self, const bx_dataset_images_opts *opts) {
    bxi_source *source = &self->source;
    char **faults = bxi_scope_alloc(source->files.count, sizeof *faults);
    bool *is_damaged = bxi_scope_alloc(source->files.count, sizeof *is_damaged);
    if (!faults || !is_damaged) return BX_ERROR_MEMORY;
    bx_status status = visit_all(self, check_image, faults, opts);
    if (status == BX_OK) status = check_no_class_is_lost(source, faults);
    for (int64_t i = 0; i < source->count; i++) {
        source->damaged += is_damaged[i] = faults[i] != NULL;
        if (faults[i] && status == BX_OK) bxi_log(BX_LOG_WARNING, "leaving out an image: %s", faults[i]);
        free(faults[i]);
    }
    drop_files(self, is_damaged);
    return status;
}

/* ---- Opening ---- */

double bxi_cache_budget(const bx_dataset_images_opts *opts) {
    return bxi_value_or(opts->cache_bytes, fmin((double)bxi_usable_memory() / 4, MOST_CACHE_BYTES));
}

static bx_status open_folder(folder *self, const char *path, const bx_dataset_images_opts *opts,
                             int64_t *trained_on) {
    bxi_source *source = &self->source;
    bx_dataset_images_opts options;
    BXI_TRY(BXI_READ_OPTIONS(options, opts));
    double room = bxi_cache_budget(&options);
    if (!(room >= 0) || options.min_side < 0)
        return bxi_fail(BX_ERROR_ARGUMENT, "cache_bytes (%g) and min_side (%lld) cannot be negative", room,
                        (long long)options.min_side);
    self->room = (int64_t)fmin(room, 0x1p62);
    self->min_side = options.min_side;
    source->read = read_bytes;
    source->read_pixels = read_pixels;
    source->find_keys = find_keys;
    source->has_copies = true;
    source->field_count = 2;

    BXI_TRY(bxi_source_copy_classes(source, &options));
    BXI_TRY(bxi_source_list_files(source, path));
    source->count = (int64_t)source->files.count;
    source->labels = bxi_calloc(source->files.count, sizeof *source->labels);
    self->keys = source->labels ? bxi_calloc(source->files.count, sizeof *self->keys) : NULL;
    self->cache = self->keys ? bxi_calloc(source->files.count, sizeof *self->cache) : NULL;
    if (!self->cache) return BX_ERROR_MEMORY;
    if (options.split) BXI_TRY(drop_trained(self, &options, trained_on));
    BXI_TRY(bxi_source_label_files(source, path));
    return options.skip_check ? BX_OK : drop_damaged(self, &options);
}

bx_dataset *bx_dataset_from_folder(const char *path, const bx_dataset_images_opts *opts) {
    bx_scope scope = bx_scope_begin();
    folder *self = bxi_source_create(sizeof *self, clear_folder);
    int64_t trained_on = 0;
    if (self) open_folder(self, path, opts, &trained_on);
    bx_dataset *dataset = bxi_dataset_finish(scope, (bxi_source *)self);
    if (dataset) dataset->trained_on = trained_on;
    return dataset;
}

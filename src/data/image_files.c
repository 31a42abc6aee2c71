#include "data/image_files.h"

#include "base/memory.h"
#include "base/options.h"
#include "base/threads.h"
#include "core/tensor.h"

#include <inttypes.h>
#include <math.h>
#include <omp.h>

#define MOST_CACHE_BYTES (1.5 * (1 << 30))

enum {
    LONGEST_FAULT = 1024,
    /* The host decodes larger photos at a fraction of their size, which a device does not. */
    MOST_JPEG_PIXELS = 4 << 20,
    MOST_JPEG_BYTES = 8 << 20,
    CHECK_SIDE = 32 /* an image that will not be cached is checked at the cheapest scale */
};

/* ---- The cache ---- */

static void free_cache(_Atomic(bxi_pixels *) *cache, size_t count) {
    for (size_t i = 0; cache && i < count; i++) {
        bxi_pixels *image = cache[i];
        if (image) free(image->data);
        free(image);
    }
    free((void *)cache);
}

/* True if the cache took over the pixels. */
static bool offer(bxi_image_files *self, _Atomic(bxi_pixels *) *place, const bxi_pixels *image) {
    int64_t bytes = image->height * image->stride;
    if (self->room <= 0 || atomic_fetch_sub(&self->room, bytes) < bytes) return false;
    bxi_pixels *entry = bxi_try_malloc(sizeof *entry), *absent = NULL;
    if (entry) *entry = *image;
    if (entry && atomic_compare_exchange_strong(place, &absent, entry)) return true;
    free(entry);
    return false;
}

bx_status bxi_give_to_scope(const bxi_pixels *image) {
    return bx_status_of(bx_borrow(image->data, BX_SHAPE(image->height * image->stride),
                                  BX_OPTS(borrow, .dtype = BX_U8, .release = free, .context = image->data)));
}

/* ---- Reading ---- */

static bool has_places_in_targets(const bxi_source *source) {
    return source->targets.kind == BX_TARGETS_MASK || source->targets.kind == BX_TARGETS_BOXES;
}

static bx_status decode(bxi_image_files *self, int64_t index, int64_t min_side, bxi_pixels *image,
                        bxi_image_size *size) {
    char *path = bxi_source_path(&self->source, self->source.files.items[index]);
    if (!path) return BX_ERROR_MEMORY;
    uint64_t key = self->keys[index];
    bx_status status = bxi_decode_file(path, min_side, image, size, key ? NULL : &key);
    if (status == BX_OK) self->keys[index] = key;
    if (status == BX_OK && image->is_deep) self->source.is_deep = true;
    free(path);
    return status;
}

static bx_status decode_again(bxi_image_files *self, int64_t index, int64_t min_side, bxi_pixels *image) {
    bxi_image_size size, checked = self->source.sizes[index];
    BXI_TRY(decode(self, index, min_side, image, &size));
    if (!has_places_in_targets(&self->source) ||
        (size.height == checked.height && size.width == checked.width))
        return BX_OK;
    free(image->data);
    return bxi_fail(BX_ERROR_FORMAT, "%s has changed its size since it was checked",
                    self->source.files.items[index]);
}

static bx_status read_pixels(bxi_source *source, int64_t index, bxi_pixels *image) {
    bxi_image_files *self = (bxi_image_files *)source;
    const bxi_pixels *cached = self->cache[index];
    if (cached) {
        *image = *cached;
        return BX_OK;
    }
    BXI_TRY(decode_again(self, index, self->min_side, image));
    return offer(self, &self->cache[index], image) ? BX_OK : bxi_give_to_scope(image);
}

/* Masks and boxes are in the file's own pixels, so their image is not reduced. */
static bx_status read_bytes(bxi_source *source, const bx_sample *sample, bxi_field *fields) {
    bxi_image_files *self = (bxi_image_files *)source;
    bxi_pixels stored;
    if (has_places_in_targets(source) && self->min_side) {
        BXI_TRY(decode_again(self, sample->index, 0, &stored));
        BXI_TRY(bxi_give_to_scope(&stored));
    } else {
        BXI_TRY(read_pixels(source, sample->index, &stored));
    }
    bxi_pixels image = stored;
    if (stored.is_deep) {
        BXI_TRY(bxi_pixels_convert(&stored, stored.channels, false, &image));
        BXI_TRY(bxi_give_to_scope(&image));
    }
    fields[0] = (bxi_field){
        .data = image.data, .dtype = BX_U8, .shape = BX_SHAPE(image.height, image.width, image.channels)};
    return bxi_read_targets(source, sample->index, NULL, fields);
}

static bx_status read_jpeg(bxi_source *source, int64_t index, bxi_input *file, bool *is_read) {
    bxi_image_size size = source->sizes[index];
    if (!size.is_plain_jpeg || (int64_t)size.height * size.width > MOST_JPEG_PIXELS) return BX_OK;
    char *path = bxi_source_path(source, source->files.items[index]);
    if (!path) return BX_ERROR_MEMORY;
    /* Whatever is wrong with the file, reading its pixels will say. */
    bx_scope attempt = bxi_attempt_begin();
    *is_read = !bxi_input_open(file, path) && file->size > sizeof(uint16_t) &&
               file->size <= MOST_JPEG_BYTES && !bxi_input_load(file) &&
               bxi_key_of_jpeg(file->data, file->size) == ((bxi_image_files *)source)->keys[index];
    file->name = source->files.items[index];
    free(path);
    if (bxi_attempt_end(attempt, NULL, 0) != BX_ERROR_MEMORY) return BX_OK;
    return bxi_fail(BX_ERROR_MEMORY, "out of memory reading %s", file->name);
}

/* Tools that ignore EXIF draw a mask on the stored pixels. Only its shape can show that one did. */
static bx_status fit_mask(const bxi_source *source, int64_t index, const char *path, bxi_image_size own,
                          bxi_pixels *mask) {
    bxi_image_size size = source->sizes[index];
    if (mask->height == size.height && mask->width == size.width) return BX_OK;
    if (own.orientation <= 1 && bxi_turn_of(size.orientation).transposes && mask->height == size.width &&
        mask->width == size.height)
        return bxi_turn_upright(mask, size.orientation);
    return bxi_fail(BX_ERROR_FORMAT,
                    "%s: the mask is %" PRId64 " pixels wide and %" PRId64
                    " high, but its image %s is %d wide and %d high: they must have the same size",
                    path, mask->width, mask->height, source->files.items[index], size.width, size.height);
}

bx_status bxi_image_files_decode_mask(bxi_image_files *self, int64_t index, bxi_pixels *mask,
                                      bxi_image_facts *facts) {
    char *path = bxi_source_path(&self->source, self->source.targets.masks.items[index]);
    if (!path) return BX_ERROR_MEMORY;
    bxi_input input;
    *mask = (bxi_pixels){0};
    bx_status status = bxi_input_open(&input, path);
    if (status == BX_OK) status = bxi_decode_mask(&input, &self->mask_colours, mask, facts);
    if (status == BX_OK) status = fit_mask(&self->source, index, path, facts->size, mask);
    bxi_input_close(&input);
    free(path);
    if (status == BX_OK) return offer(self, &self->mask_cache[index], mask) ? BX_OK : bxi_give_to_scope(mask);
    free(mask->data);
    return status;
}

bx_status bxi_image_files_read_mask(bxi_image_files *self, int64_t index, bxi_pixels *mask) {
    const bxi_pixels *cached = self->mask_cache[index];
    if (!cached) return bxi_image_files_decode_mask(self, index, mask, &(bxi_image_facts){0});
    *mask = *cached;
    return BX_OK;
}

/* ---- Passes over the files, on threads ---- */

/* It raises nothing, and gives false if memory ran out. */
typedef bool (*file_visitor)(bxi_image_files *self, int64_t index, void *context);

static bx_status visit_files(const bx_dataset *files, file_visitor visit, void *context,
                             const bx_dataset_images_opts *opts) {
    bxi_image_files *self = (bxi_image_files *)files->source;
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

static bx_status visit_all(bxi_image_files *self, file_visitor visit, void *context,
                           const bx_dataset_images_opts *opts) {
    return visit_files(&(bx_dataset){.source = &self->source, .count = self->source.count}, visit, context,
                       opts);
}

static bool find_key(bxi_image_files *self, int64_t index, void *context) {
    (void)context;
    if (self->keys[index]) return true;
    bx_scope attempt = bxi_attempt_begin();
    char *path = bxi_source_path(&self->source, self->source.files.items[index]);
    if (path) self->keys[index] = bxi_key_of_file(path);
    free(path);
    (void)bxi_attempt_end(attempt, NULL, 0);
    return self->keys[index] != 0;
}

bx_status bxi_image_files_find_keys(bxi_image_files *self, const bx_dataset_images_opts *opts) {
    return visit_all(self, find_key, NULL, opts);
}

static bx_status find_keys(const bx_dataset *dataset, uint64_t *keys) {
    BXI_TRY(visit_files(dataset, find_key, NULL, &(bx_dataset_images_opts){0}));
    const bxi_image_files *self = (bxi_image_files *)dataset->source;
    for (int64_t i = 0; i < dataset->count; i++) keys[i] = self->keys[bxi_source_index(dataset, i)];
    return BX_OK;
}

typedef struct inspection {
    bxi_sample_check check;
    void *context;
    char **faults;
} inspection;

static bool check_sample(bxi_image_files *self, int64_t index, void *context) {
    const inspection *work = context;
    char message[LONGEST_FAULT], **fault = &work->faults[index];
    bx_scope attempt = bxi_attempt_begin();
    bxi_pixels image;
    bool keep = self->room > 0;
    if (decode(self, index, keep ? self->min_side : CHECK_SIDE, &image, &self->source.sizes[index]) ==
        BX_OK) {
        if (!keep || !offer(self, &self->cache[index], &image)) free(image.data);
        if (work->check) work->check(self, index, work->context);
    }
    bx_status status = bxi_attempt_end(attempt, message, sizeof message);
    if (status != BX_OK && status != BX_ERROR_MEMORY && (*fault = bxi_try_malloc(strlen(message) + 1)))
        memcpy(*fault, message, strlen(message) + 1);
    return status == BX_OK || *fault;
}

bx_status bxi_image_files_check(bxi_image_files *self, bxi_sample_check check, void *context,
                                const bx_dataset_images_opts *opts, char **faults) {
    BXI_TRY(visit_all(self, check_sample, &(inspection){.check = check, .context = context, .faults = faults},
                      opts));
    /* Which images the cache holds depends on the threads' timing, but whether it holds them all does not. */
    if (self->room <= 0) self->source.read_jpeg = read_jpeg;
    return BX_OK;
}

/* ---- Life ---- */

static void clear(bxi_source *source) {
    bxi_image_files *self = (bxi_image_files *)source;
    free_cache(self->cache, source->files.count);
    free_cache(self->mask_cache, source->files.count);
    free((void *)self->keys);
}

bxi_image_files *bxi_image_files_create(void) {
    bxi_image_files *self = bxi_source_create(sizeof *self, clear);
    if (!self) return NULL;
    self->source.read = read_bytes;
    self->source.read_pixels = read_pixels;
    self->source.find_keys = find_keys;
    self->source.has_copies = true;
    self->source.field_count = 2;
    return self;
}

double bxi_cache_budget(const bx_dataset_images_opts *opts) {
    return bxi_value_or(opts->cache_bytes, fmin((double)bxi_usable_memory() / 4, MOST_CACHE_BYTES));
}

bx_status bxi_image_files_prepare(bxi_image_files *self, const bx_dataset_images_opts *opts) {
    bxi_source *source = &self->source;
    double room = bxi_cache_budget(opts);
    if (!(room >= 0) || opts->min_side < 0)
        return bxi_fail(BX_ERROR_ARGUMENT, "cache_bytes (%g) and min_side (%lld) cannot be negative", room,
                        (long long)opts->min_side);
    self->room = (int64_t)fmin(room, 0x1p62);
    self->min_side = opts->min_side;
    size_t count = source->files.count;
    source->count = (int64_t)count;
    source->sizes = bxi_calloc(count, sizeof *source->sizes);
    self->keys = source->sizes ? bxi_calloc(count, sizeof *self->keys) : NULL;
    self->cache = self->keys ? bxi_calloc(count, sizeof *self->cache) : NULL;
    if (!self->cache) return BX_ERROR_MEMORY;
    if (source->targets.masks.count && !(self->mask_cache = bxi_calloc(count, sizeof *self->mask_cache)))
        return BX_ERROR_MEMORY;
    return BX_OK;
}

/* A folder of images per class. */
#include "base/memory.h"
#include "base/options.h"
#include "core/tensor.h"
#include "data/image_files.h"

#include <inttypes.h>

/* Only the caller of the constructor has the source yet. */
static void drop_files(bxi_image_files *self, const bool *is_dropped) {
    bxi_source *source = &self->source;
    size_t kept = 0;
    for (size_t i = 0; i < source->files.count; i++) {
        if (is_dropped[i]) {
            free(source->files.items[i]);
            continue;
        }
        self->cache[kept] = self->cache[i];
        self->keys[kept] = self->keys[i];
        source->sizes[kept] = source->sizes[i];
        source->labels[kept] = source->labels[i];
        source->files.items[kept++] = source->files.items[i];
    }
    source->files.count = kept;
    source->count = (int64_t)kept;
}

static bx_status drop_trained(bxi_image_files *self, const bx_dataset_images_opts *opts, int64_t *dropped) {
    bxi_source *source = &self->source;
    bool *is_trained = bxi_scope_alloc(source->files.count, sizeof *is_trained);
    if (!is_trained) return BX_ERROR_MEMORY;
    BXI_TRY(bxi_image_files_find_keys(self, opts));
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

static bx_status drop_damaged(bxi_image_files *self, const bx_dataset_images_opts *opts) {
    bxi_source *source = &self->source;
    char **faults = bxi_scope_alloc(source->files.count, sizeof *faults);
    bool *is_damaged = bxi_scope_alloc(source->files.count, sizeof *is_damaged);
    if (!faults || !is_damaged) return BX_ERROR_MEMORY;
    bx_status status = bxi_image_files_check(self, NULL, NULL, opts, faults);
    if (status == BX_OK) status = check_no_class_is_lost(source, faults);
    for (int64_t i = 0; i < source->count; i++) {
        source->damaged += is_damaged[i] = faults[i] != NULL;
        if (faults[i] && status == BX_OK) bxi_log(BX_LOG_WARNING, "leaving out an image: %s", faults[i]);
        free(faults[i]);
    }
    drop_files(self, is_damaged);
    return status;
}

static bx_status open_folder(bxi_image_files *self, const char *path, const bx_dataset_images_opts *opts,
                             int64_t *trained_on) {
    bxi_source *source = &self->source;
    bx_dataset_images_opts options;
    BXI_TRY(BXI_READ_OPTIONS(options, opts));
    BXI_TRY(bxi_source_copy_classes(source, &options));
    BXI_TRY(bxi_source_list_files(source, path));
    BXI_TRY(bxi_image_files_prepare(self, &options));
    if (!(source->labels = bxi_calloc(source->files.count, sizeof *source->labels))) return BX_ERROR_MEMORY;
    if (options.split) BXI_TRY(drop_trained(self, &options, trained_on));
    BXI_TRY(bxi_source_label_files(source, path));
    return options.skip_check ? BX_OK : drop_damaged(self, &options);
}

bx_dataset *bx_dataset_from_folder(const char *path, const bx_dataset_images_opts *opts) {
    bx_scope scope = bx_scope_begin();
    bxi_image_files *self = bxi_image_files_create();
    int64_t trained_on = 0;
    if (self) open_folder(self, path, opts, &trained_on);
    bx_dataset *dataset = bxi_dataset_finish(scope, (bxi_source *)self);
    if (dataset) dataset->trained_on = trained_on;
    return dataset;
}

/* What all data sets share, subsets of them, and those that a callback supplies. */
#include "data/dataset.h"

#include "base/memory.h"
#include "base/options.h"
#include "base/releases.h"
#include "base/text.h"
#include "core/host.h"
#include "core/tensor.h"
#include "data/draws.h"

#include <borax/bindings.h>

#include <inttypes.h>

static void destroy_source(void *object) {
    bxi_source *source = object;
    source->clear(source);
    bxi_strings_clear(&source->classes);
    bxi_class_index_clear(&source->class_index);
    bxi_strings_clear(&source->files);
    bxi_targets_clear(&source->targets);
    free(source->sizes);
    free(source->labels);
    free(source->root);
    bxi_release(source->releases);
    free(source);
}

void *bxi_source_create(size_t size, void (*clear)(bxi_source *source)) {
    bxi_source *source = bxi_calloc(1, size);
    if (!source) return NULL;
    bxi_object_init(&source->object, destroy_source);
    source->clear = clear;
    return source;
}

char *bxi_source_path(const bxi_source *source, const char *file) {
    return *file == '/' ? bxi_strdup(file) : bxi_format("%s/%s", source->root, file);
}

/* ---- Classes ---- */

bx_status bxi_source_number_classes(bxi_source *source, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        BXI_TRY(bxi_strings_adopt(&source->classes, bxi_format("%" PRId64, i)));
    return BX_OK;
}

bx_status bxi_source_copy_classes(bxi_source *source, const bx_dataset_images_opts *opts) {
    for (size_t i = 0; i < opts->class_count; i++) {
        if (!opts->classes || !opts->classes[i])
            return bxi_fail(BX_ERROR_ARGUMENT, "the name of class %zu is NULL", i);
        BXI_TRY(bxi_strings_adopt(&source->classes, bxi_strdup(opts->classes[i])));
    }
    return BX_OK;
}

bx_status bxi_source_find_class(bxi_source *source, const char *name, const char *place, int64_t *label) {
    const bx_strings *classes = &source->classes;
    BXI_TRY(bxi_find_class(&source->class_index, classes, name, label));
    if (*label >= 0) return BX_OK;
    if (*label == BXI_SEVERAL_CLASSES)
        return bxi_fail(BX_ERROR_FORMAT,
                        "%s has the class \"%s\", which could mean any of several known classes", place,
                        name);
    return bxi_fail(BX_ERROR_FORMAT,
                    "%s has the class \"%s\", which is not one of the %zu known (\"%s\" to \"%s\")", place,
                    name, classes->count, classes->items[0], classes->items[classes->count - 1]);
}

/* ---- Sets ---- */

static void destroy_dataset(void *object) {
    bx_dataset *dataset = object;
    bxi_release(dataset->source);
    bxi_release(dataset->whole);
    free(dataset->indices);
    free(dataset);
}

bx_dataset *bxi_dataset_finish(bx_scope scope, bxi_source *source) {
    bx_dataset *dataset = source && !bxi_failed() ? bxi_malloc(sizeof *dataset) : NULL;
    if (dataset) {
        *dataset = (bx_dataset){.source = source, .count = source->count};
        bxi_object_init(&dataset->object, destroy_dataset);
    } else {
        bxi_release(source);
    }
    bxi_scope_finish(scope);
    return dataset;
}

bx_status bx_dataset_on_free(bx_dataset *dataset, bx_release release, void *context) {
    return bxi_releases_add(dataset ? &dataset->source->releases : NULL, release, context);
}

void bx_dataset_free(bx_dataset *dataset) {
    bxi_release(dataset);
}

static bool has_sample(const bx_dataset *dataset, int64_t index) {
    return index >= 0 && index < bx_dataset_count(dataset);
}

static bx_status check_index(const bx_dataset *dataset, int64_t index) {
    if (has_sample(dataset, index)) return BX_OK;
    return bxi_fail(BX_ERROR_INDEX, "there is no sample %" PRId64 " among %" PRId64, index, dataset->count);
}

bx_dataset *bx_dataset_subset(bx_dataset *dataset, const int64_t *indices, int64_t count) {
    bx_scope scope = bxi_scope_begin_op("dataset_subset");
    if (bxi_dataset_check(dataset)) return bxi_dataset_finish(scope, NULL);
    if (count < 0 || (count && !indices)) {
        bxi_raise(BX_ERROR_ARGUMENT, "%" PRId64 " indices are needed, and they are missing", count);
        return bxi_dataset_finish(scope, NULL);
    }
    int64_t *chosen = bxi_calloc((size_t)count, sizeof *chosen);
    for (int64_t i = 0; chosen && i < count && !check_index(dataset, indices[i]); i++)
        chosen[i] = bxi_source_index(dataset, indices[i]);
    bx_dataset *subset = bxi_dataset_finish(scope, bxi_retain(dataset->source));
    if (!subset) {
        free(chosen);
        return NULL;
    }
    subset->count = count;
    subset->indices = chosen;
    subset->trained_on = dataset->trained_on;
    return subset;
}

int64_t bx_dataset_count(const bx_dataset *dataset) {
    return dataset ? dataset->count : 0;
}

size_t bx_dataset_field_count(const bx_dataset *dataset) {
    return dataset ? dataset->source->field_count : 0;
}

int64_t bx_dataset_class_count(const bx_dataset *dataset) {
    return dataset ? (int64_t)dataset->source->classes.count : 0;
}

const char *bx_dataset_class_name(const bx_dataset *dataset, int64_t label) {
    return dataset ? bx_strings_at(&dataset->source->classes, (size_t)label) : NULL;
}

int64_t bx_dataset_label(const bx_dataset *dataset, int64_t index) {
    if (!has_sample(dataset, index) || !dataset->source->labels) return -1;
    return dataset->source->labels[bxi_source_index(dataset, index)];
}

const char *bx_dataset_file(const bx_dataset *dataset, int64_t index) {
    if (!has_sample(dataset, index)) return NULL;
    return bx_strings_at(&dataset->source->files, (size_t)bxi_source_index(dataset, index));
}

const char *bx_dataset_folder(const bx_dataset *dataset) {
    return dataset ? dataset->source->root : NULL;
}

bx_targets bx_dataset_targets(const bx_dataset *dataset) {
    if (!bx_dataset_class_count(dataset)) return BX_TARGETS_UNKNOWN;
    return dataset->source->targets.kind ? dataset->source->targets.kind : BX_TARGETS_CLASS;
}

const double *bx_dataset_values(const bx_dataset *dataset, int64_t index) {
    if (!has_sample(dataset, index) || !dataset->source->targets.values) return NULL;
    return dataset->source->targets.values +
           bxi_source_index(dataset, index) * bx_dataset_class_count(dataset);
}

const bx_box *bx_dataset_boxes(const bx_dataset *dataset, int64_t index, int64_t *count) {
    bool has_boxes = has_sample(dataset, index) && dataset->source->targets.box_starts;
    const size_t *start =
        has_boxes ? &dataset->source->targets.box_starts[bxi_source_index(dataset, index)] : NULL;
    if (count) *count = start ? (int64_t)(start[1] - start[0]) : 0;
    return start && start[1] > start[0] ? dataset->source->targets.boxes + start[0] : NULL;
}

bx_tensor *bx_dataset_mask(const bx_dataset *dataset, int64_t index) {
    bx_scope scope = bxi_scope_begin_op("dataset_mask");
    if (bxi_dataset_check(dataset) || check_index(dataset, index)) return bx_scope_return(scope, NULL);
    bxi_field fields[BX_MAX_FIELDS];
    if (bx_dataset_targets(dataset) != BX_TARGETS_MASK)
        bxi_raise(BX_ERROR_ARGUMENT, "the data set has no masks");
    else if (bxi_read_targets(dataset->source, bxi_source_index(dataset, index), NULL, fields) == BX_OK)
        return bx_scope_return(scope, bx_from_host(fields[1].data, fields[1].shape, BX_OPTS(tensor, BX_I32)));
    return bx_scope_return(scope, NULL);
}

bx_status bx_dataset_geometry(const bx_dataset *dataset, int64_t index, const bx_preprocess_opts *preprocess,
                              bx_image_geometry *geometry) {
    BXI_TRY(bxi_dataset_check(dataset));
    BXI_TRY(check_index(dataset, index));
    const bxi_image_size *sizes = dataset->source->sizes,
                         *size = sizes ? &sizes[bxi_source_index(dataset, index)] : NULL;
    if (!size || !size->height)
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "dataset_geometry: sizes are known only for image files that were checked");
    return bx_preprocess_geometry(size->height, size->width, preprocess, geometry);
}

bx_status bx_dataset_describe(const bx_dataset *dataset, bx_dataset_info *info) {
    BXI_TRY(bxi_dataset_check(dataset));
    const bxi_source *source = dataset->source;
    const bx_dataset_info local = {.size = sizeof local,
                                   .damaged = source->damaged,
                                   .unlabeled = source->unlabelled,
                                   .other_files = source->other_files,
                                   .trained_on = dataset->trained_on,
                                   .most_boxes = source->targets.most_boxes,
                                   .mended_boxes = source->targets.mended_boxes,
                                   .skipped_boxes = source->targets.skipped_boxes,
                                   .empty_images = source->targets.empty_images};
    return bxi_write_result(info, &local, sizeof local);
}

uint64_t *bxi_dataset_keys(const bx_dataset *dataset) {
    uint64_t *keys = bxi_scope_alloc((size_t)dataset->count, sizeof *keys);
    return keys && dataset->source->find_keys && dataset->source->find_keys(dataset, keys) ? NULL : keys;
}

bx_status bxi_key_set_add_samples(bxi_key_set *set, const bx_dataset *dataset) {
    if (!dataset || !dataset->source->has_copies) return BX_OK;
    const uint64_t *keys = bxi_dataset_keys(dataset);
    return keys ? bxi_key_set_add(set, keys, (size_t)dataset->count) : bx_last_status();
}

bx_status bxi_dataset_read(const bx_dataset *dataset, int64_t index, uint64_t seed, bxi_field *fields) {
    return dataset->source->read(
        dataset->source, &(bx_sample){sizeof(bx_sample), bxi_source_index(dataset, index), seed}, fields);
}

bx_status bxi_dataset_read_image(const bx_dataset *dataset, int64_t index, uint64_t seed, bxi_pixels *image,
                                 bxi_field *fields) {
    bxi_source *source = dataset->source;
    if (source->read_pixels) return source->read_pixels(source, bxi_source_index(dataset, index), image);
    BXI_TRY(bxi_dataset_read(dataset, index, seed, fields));
    const bxi_field *field = &fields[0];
    const int64_t *dims = field->shape.dims;
    int64_t channels = field->shape.rank == 3 ? dims[2] : field->shape.rank == 2;
    if ((field->dtype != BX_U8 && field->dtype != BX_I32) || (channels != 1 && channels != 3) || !dims[0] ||
        !dims[1])
        return bxi_fail(BX_ERROR_SHAPE,
                        "sample %" PRId64 " is %s %s, but `preprocess` takes u8 [height, width] with 1 or 3 "
                        "channels last, or i32 for 16 bits",
                        index, bx_dtype_name(field->dtype), BXI_SHAPE_TEXT(field->shape));
    if (field->dtype == BX_I32)
        return bxi_pixels_of(bx_from_host(field->data, field->shape, BX_OPTS(tensor, BX_I32)), image);
    *image = (bxi_pixels){.data = (uint8_t *)field->data,
                          .height = dims[0],
                          .width = dims[1],
                          .channels = channels,
                          .stride = dims[1] * channels};
    return BX_OK;
}

bx_status bx_dataset_get(const bx_dataset *dataset, int64_t index, bx_tensor **fields) {
    bx_scope scope = bxi_scope_begin_op("dataset_get");
    if (!fields) bxi_raise(BX_ERROR_ARGUMENT, "the array for the fields is NULL");
    if (!fields || bxi_dataset_check(dataset)) return bxi_scope_finish(scope);
    bxi_field read[BX_MAX_FIELDS];
    bool ok = !check_index(dataset, index) &&
              !bxi_dataset_read(dataset, index, bxi_derive_seed(0, (uint64_t)index), read);
    size_t count = dataset->source->field_count;
    for (size_t i = 0; i < count; i++)
        fields[i] = ok ? bx_from_host(read[i].data, read[i].shape, BX_OPTS(tensor, read[i].dtype)) : NULL;
    return bxi_scope_return_all(scope, fields, count);
}

/* ---- Callbacks ---- */

typedef struct callback_source {
    bxi_source source;
    bx_sample_function function;
    void *context;
    void (*release)(void *context);
} callback_source;

static void clear_callback(bxi_source *source) {
    const callback_source *self = (callback_source *)source;
    if (self->release) self->release(self->context);
}

static bx_status read_callback(bxi_source *source, const bx_sample *sample, bxi_field *fields) {
    const callback_source *self = (callback_source *)source;
    bx_tensor *tensors[BX_MAX_FIELDS] = {0};
    bx_scope scope = bxi_scope_begin_callback();
    self->function(&(bx_sample){sizeof(bx_sample), sample->index, sample->seed, self->context}, tensors);
    for (size_t i = 0; i < source->field_count && !bxi_failed(); i++)
        if (!tensors[i])
            bxi_raise(BX_ERROR_ARGUMENT, "the callback did not set field %zu of sample %" PRId64, i,
                      sample->index);
    BXI_TRY(bxi_scope_return_all(scope, tensors, source->field_count));
    for (size_t i = 0; i < source->field_count; i++) {
        fields[i] =
            (bxi_field){bxi_read_elements(tensors[i]), bx_dtype_of(tensors[i]), bx_shape_of(tensors[i])};
        if (!fields[i].data) return bx_last_status();
    }
    return BX_OK;
}

bx_dataset *bx_dataset_from_callback(int64_t count, size_t field_count, bx_sample_function function,
                                     const bx_dataset_callback_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("dataset_from_callback");
    bx_dataset_callback_opts options;
    if (BXI_READ_OPTIONS(options, opts)) return bxi_dataset_finish(scope, NULL);
    if (!function) bxi_raise(BX_ERROR_ARGUMENT, "the function is NULL");
    if (count < 0 || field_count < 1 || field_count > BX_MAX_FIELDS)
        bxi_raise(BX_ERROR_ARGUMENT, "%" PRId64 " samples of %zu fields: a sample has from 1 to %d", count,
                  field_count, BX_MAX_FIELDS);
    if (options.classes < 0 || (options.classes && field_count < 2))
        bxi_raise(BX_ERROR_ARGUMENT, "%" PRId64 " classes need a second field, and cannot be negative",
                  options.classes);
    callback_source *self = bxi_failed() ? NULL : bxi_source_create(sizeof *self, clear_callback);
    if (!self) {
        if (options.release) options.release(options.context);
        return bxi_dataset_finish(scope, NULL);
    }
    self->source.read = read_callback;
    self->source.count = count;
    self->source.field_count = field_count;
    self->function = function;
    self->context = options.context;
    self->release = options.release;
    bxi_source_number_classes(&self->source, options.classes);
    return bxi_dataset_finish(scope, &self->source);
}

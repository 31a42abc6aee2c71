/* Data sets held in memory: rows of tensors, from the caller or from CSV and IDX files. */
#include "base/memory.h"
#include "base/options.h"
#include "core/host.h"
#include "data/dataset.h"

#include <borax/elementwise.h>
#include <borax/index.h>
#include <borax/shape.h>

#include <inttypes.h>
#include <math.h>

/* Integers past this are identifiers or counts, not classes. */
#define MAX_CLASSES (1 << 20)

/* Equal inputs of this many values are copies. Shorter rows, such as a survey's, often just agree. */
#define LEAST_TELLING_VALUES 64

/* A column with more different texts than these holds names or notes, and not kinds. */
#define MOST_FEATURE_TEXTS 1000

typedef struct table {
    bxi_source source;
    bxi_field rows[BX_MAX_FIELDS]; /* the first of each; it owns the data */
    size_t row_bytes[BX_MAX_FIELDS];
} table;

static void clear_table(bxi_source *source) {
    for (size_t i = 0; i < source->field_count; i++) free((void *)((table *)source)->rows[i].data);
}

static bx_status read_row(bxi_source *source, const bx_sample *sample, bxi_field *fields) {
    const table *self = (table *)source;
    for (size_t i = 0; i < source->field_count; i++) {
        fields[i] = self->rows[i];
        fields[i].data = (const char *)fields[i].data + (size_t)sample->index * self->row_bytes[i];
    }
    return BX_OK;
}

static bx_status hash_inputs(const bx_dataset *dataset, uint64_t *keys) {
    const table *self = (table *)dataset->source;
    const char *inputs = self->rows[0].data;
    size_t bytes = self->row_bytes[0];
    for (int64_t i = 0; i < dataset->count; i++)
        keys[i] = bxi_key_of_bytes(inputs + (size_t)bxi_source_index(dataset, i) * bytes, bytes, 0);
    return BX_OK;
}

static table *create_table(void) {
    table *self = bxi_source_create(sizeof *self, clear_table);
    if (!self) return NULL;
    self->source.read = read_row;
    self->source.find_keys = hash_inputs;
    self->source.in_memory = true;
    return self;
}

static bx_status add_field(table *self, bx_tensor *x) {
    BXI_TRY(bxi_check_input(x));
    size_t index = self->source.field_count;
    bx_shape shape = bx_shape_of(x);
    if (shape.rank == 0) return bxi_fail(BX_ERROR_SHAPE, "field %zu has rank 0, and so no rows", index);
    if (index && shape.dims[0] != self->source.count)
        return bxi_fail(BX_ERROR_SHAPE, "field 0 has %" PRId64 " rows but field %zu has %" PRId64,
                        self->source.count, index, shape.dims[0]);
    self->source.count = shape.dims[0];
    bxi_shape_remove(&shape, 0);
    void *data = bxi_malloc(bxi_array_bytes(x->array));
    if (!data) return BX_ERROR_MEMORY;
    self->rows[index] = (bxi_field){data, bx_dtype_of(x), shape};
    self->row_bytes[index] = (size_t)bxi_shape_numel(&shape) * bx_dtype_size(bx_dtype_of(x));
    self->source.field_count++;
    return bx_to_host(x, data, bxi_array_bytes(x->array));
}

/* Makes the set labelled if field 1 can be class indices. */
static bx_status find_labels(table *self) {
    bxi_source *source = &self->source;
    if (source->field_count < 2 || self->rows[1].dtype != BX_I64 || self->rows[1].shape.rank) return BX_OK;
    const int64_t *labels = self->rows[1].data;
    int64_t classes = (int64_t)source->classes.count;
    for (int64_t i = 0; i < source->count; i++) {
        if (labels[i] < 0 || labels[i] >= MAX_CLASSES) return BX_OK;
        if (labels[i] >= classes) classes = labels[i] + 1;
    }
    source->labels = bxi_memdup(labels, (size_t)source->count * sizeof *labels);
    if (!source->labels) return BX_ERROR_MEMORY;
    return source->classes.count ? BX_OK : bxi_source_number_classes(source, classes);
}

static bx_status fill_table(table *self, bx_list fields) {
    if (fields.count < 1 || fields.count > BX_MAX_FIELDS || !fields.items)
        return bxi_fail(BX_ERROR_ARGUMENT, "a sample has from 1 to %d fields, not %zu", BX_MAX_FIELDS,
                        fields.count);
    for (size_t i = 0; i < fields.count; i++) BXI_TRY(add_field(self, fields.items[i]));
    self->source.has_copies = bxi_shape_numel(&self->rows[0].shape) >= LEAST_TELLING_VALUES;
    return find_labels(self);
}

bx_dataset *bx_dataset_from_tensors(bx_list fields, const bx_dataset_tensors_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("dataset_from_tensors");
    table *self = bxi_check_no_options(opts) ? NULL : create_table();
    if (self) fill_table(self, fields);
    return bxi_dataset_finish(scope, (bxi_source *)self);
}

/* ---- CSV ---- */

static bx_status find_column(const bx_strings *names, const char *name, const char *path, int64_t *column) {
    for (*column = 0; (size_t)*column < names->count; ++*column)
        if (!strcmp(names->items[*column], name)) return BX_OK;
    return bxi_fail(BX_ERROR_FORMAT, "%s has no column named \"%s\" among its %zu named ones", path, name,
                    names->count);
}

static bx_status check_class_indices(bx_tensor *column, const char *path) {
    const double *values = bxi_read_elements(column);
    if (!values) return bx_last_status();
    for (int64_t i = 0; i < bx_numel(column); i++)
        if (!(values[i] >= 0 && values[i] < MAX_CLASSES && values[i] == floor(values[i])))
            return bxi_fail(BX_ERROR_FORMAT,
                            "%s: the target of sample %" PRId64 " is %g, which is not a class index", path, i,
                            values[i]);
    return BX_OK;
}

/* A missing cell stays NaN, as a missing number does. The cast alone would make it the first class. */
static bx_tensor *mark_classes(bx_tensor *column, int64_t classes) {
    bx_tensor *marks = bx_one_hot(bx_cast(column, BX_I64), classes, BX_LIKE(column));
    return bx_where(bx_unsqueeze(bx_isnan(column), 1), bx_scalar(NAN), marks);
}

/* The indices of a text's classes would be taken for quantities, so each class gets a column of its own. */
static bx_status gather_features(const bx_table *csv, bx_tensor *cells, int64_t target, const char *path,
                                 bx_tensor **features) {
    size_t columns = (size_t)bx_dim(cells, 1), count = 0;
    bx_tensor **parts = bxi_scope_tensors(columns);
    if (!parts) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < columns; i++) {
        if ((int64_t)i == target) continue;
        size_t texts = bx_strings_count(bx_table_classes(csv, i));
        if (texts > MOST_FEATURE_TEXTS)
            return bxi_fail(BX_ERROR_FORMAT,
                            "%s: column %zu has %zu different texts, too many for a feature: remove it", path,
                            i + 1, texts);
        bx_tensor *column = bx_select(cells, 1, (int64_t)i);
        parts[count++] = texts ? mark_classes(column, (int64_t)texts) : bx_unsqueeze(column, 1);
    }
    *features = bx_concat((bx_list){count, parts}, 1);
    return bx_status_of(*features);
}

static bx_status fill_from_csv(table *self, const bx_table *csv, const char *path,
                               const bx_dataset_csv_opts *opts) {
    bx_tensor *cells = bx_table_values(csv), *features = NULL;
    int64_t columns = bx_dim(cells, 1), column = columns - 1;
    BXI_TRY(bx_status_of(cells));
    if (opts->target) BXI_TRY(find_column(bx_table_names(csv), opts->target, path, &column));
    if (columns < 2) return bxi_fail(BX_ERROR_FORMAT, "%s needs a column beside its target", path);
    BXI_TRY(gather_features(csv, cells, column, path, &features));

    const bx_strings *names = bx_table_classes(csv, (size_t)column);
    for (size_t i = 0; i < bx_strings_count(names); i++)
        BXI_TRY(bxi_strings_adopt(&self->source.classes, bxi_strdup(bx_strings_at(names, i))));
    bx_dtype dtype = opts->dtype ? opts->dtype : BX_F32;
    bx_tensor *target = bx_select(cells, 1, column);
    bool is_labelled = opts->classes || names;
    if (is_labelled) BXI_TRY(check_class_indices(target, path));
    target = is_labelled ? bx_cast(target, BX_I64) : bx_cast(bx_unsqueeze(target, 1), dtype);
    return fill_table(self, BX_LIST(bx_cast(features, dtype), target));
}

bx_dataset *bx_dataset_from_csv(const char *path, const bx_dataset_csv_opts *opts) {
    bx_scope scope = bx_scope_begin();
    bx_dataset_csv_opts options;
    bx_table *csv = BXI_READ_OPTIONS(options, opts) ? NULL : bx_read_table(path, options.csv);
    table *self = csv ? create_table() : NULL;
    if (self) fill_from_csv(self, csv, path, &options);
    bx_table_free(csv);
    return bxi_dataset_finish(scope, (bxi_source *)self);
}

/* ---- IDX ---- */

/* The file's labels, as positions among the source's classes if it was given any. */
static bx_status read_labels(bxi_source *source, const char *path, bx_tensor **labels) {
    *labels = bx_read_idx(path, NULL);
    BXI_TRY(bx_status_of(*labels));
    if (bx_rank(*labels) != 1 || bx_dtype_of(*labels) != BX_U8)
        return bxi_fail(BX_ERROR_FORMAT, "%s holds %s %s, where labels are a vector of u8", path,
                        bx_dtype_name(bx_dtype_of(*labels)), BXI_SHAPE_TEXT((*labels)->array->shape));
    int64_t *values = bxi_read_elements(bx_cast(*labels, BX_I64)), positions[UINT8_MAX + 1];
    if (!values) return bx_last_status();
    memset(positions, -1, sizeof positions);
    for (int64_t i = 0; source->classes.count && i < bx_numel(*labels); i++) {
        if (positions[values[i]] < 0) {
            char name[4];
            (void)snprintf(name, sizeof name, "%d", (uint8_t)values[i]);
            BXI_TRY(bxi_source_find_class(source, name, path, &positions[values[i]]));
        }
        values[i] = positions[values[i]];
    }
    *labels = bx_from_host(values, bx_shape_of(*labels), BX_OPTS(tensor, BX_I64));
    return BX_OK;
}

static bx_status fill_from_idx(table *self, const char *images_path, const char *labels_path,
                               const bx_dataset_images_opts *opts) {
    bx_dataset_images_opts options;
    BXI_TRY(BXI_READ_OPTIONS(options, opts));
    BXI_TRY(bxi_source_copy_classes(&self->source, &options));
    bx_tensor *labels, *images = bx_read_idx(images_path, NULL);
    BXI_TRY(bx_status_of(images));
    BXI_TRY(read_labels(&self->source, labels_path, &labels));
    bx_shape shape = bx_shape_of(images);
    if (bx_dtype_of(images) != BX_U8 || (shape.rank != 3 && shape.rank != 4))
        return bxi_fail(BX_ERROR_FORMAT, "%s holds %s %s, where images are u8 [count, height, width]",
                        images_path, bx_dtype_name(bx_dtype_of(images)), BXI_SHAPE_TEXT(shape));
    if (shape.dims[0] != bx_numel(labels))
        return bxi_fail(BX_ERROR_FORMAT, "%s has %" PRId64 " images but %s has %" PRId64 " labels",
                        images_path, shape.dims[0], labels_path, bx_numel(labels));
    return fill_table(self, BX_LIST(shape.rank == 3 ? bx_unsqueeze(images, 3) : images, labels));
}

bx_dataset *bx_dataset_from_idx(const char *images, const char *labels, const bx_dataset_images_opts *opts) {
    bx_scope scope = bx_scope_begin();
    table *self = create_table();
    if (self) fill_from_idx(self, images, labels, opts);
    return bxi_dataset_finish(scope, (bxi_source *)self);
}

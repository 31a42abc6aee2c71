/* Data sets that read others. */
#include "base/memory.h"
#include "base/options.h"
#include "core/host.h"
#include "core/tensor.h"
#include "data/dataset.h"
#include "data/draws.h"

#include <borax/shape.h>
#include <borax/views.h>

#include <inttypes.h>
#include <string.h>

typedef struct derived_source {
    bxi_source source;
    bx_dataset **parts; /* counted. Only a join has several */
    size_t part_count;
    bx_map_function function;
    void *context;
    int64_t length, stride;
    bool pads;
    double fill;
} derived_source;

static void clear_derived(bxi_source *source) {
    derived_source *self = (derived_source *)source;
    for (size_t i = 0; i < self->part_count; i++) bx_dataset_free(self->parts[i]);
    free(self->parts);
}

/* It starts with the samples of all its parts, and the first one's fields. NULL on failure. */
static derived_source *derive(bx_dataset *const *parts, size_t count) {
    for (size_t i = 0; i < count; i++) bxi_dataset_check(parts[i]);
    derived_source *self = bxi_failed() ? NULL : bxi_source_create(sizeof *self, clear_derived);
    if (!self) return NULL;
    self->parts = bxi_calloc(count, sizeof(bx_dataset *));
    for (size_t i = 0; self->parts && i < count; i++) {
        self->parts[self->part_count++] = bxi_retain(parts[i]);
        self->source.count += parts[i]->count;
    }
    self->source.field_count = bx_dataset_field_count(parts[0]);
    return self;
}

static bx_status inherit_labels(derived_source *self) {
    const bx_dataset *first = self->parts[0];
    if (bx_dataset_targets(first) != BX_TARGETS_CLASS) return BX_OK;
    for (int64_t i = 0; i < bx_dataset_class_count(first); i++)
        BXI_TRY(bxi_strings_adopt(&self->source.classes, bxi_strdup(bx_dataset_class_name(first, i))));
    for (size_t i = 0; i < self->part_count; i++)
        if (!self->parts[i]->source->labels) return BX_OK;
    int64_t *next = self->source.labels = bxi_calloc((size_t)self->source.count, sizeof *next);
    for (size_t i = 0; next && i < self->part_count; i++)
        for (int64_t k = 0; k < self->parts[i]->count; k++) *next++ = bx_dataset_label(self->parts[i], k);
    return bx_scope_status();
}

static bx_status read_tensors(const bx_dataset *dataset, int64_t index, uint64_t seed, bx_tensor **tensors) {
    bxi_field fields[BX_MAX_FIELDS];
    BXI_TRY(bxi_dataset_read(dataset, index, seed, fields));
    for (size_t i = 0; i < dataset->source->field_count; i++)
        tensors[i] = bx_from_host(fields[i].data, fields[i].shape, BX_OPTS(tensor, fields[i].dtype));
    return bx_scope_status();
}

static bx_status give_tensors(const bxi_source *source, bx_tensor *const *tensors, bxi_field *fields) {
    for (size_t i = 0; i < source->field_count; i++) {
        if (!tensors[i]) return bxi_fail(BX_ERROR_ARGUMENT, "the callback did not set field %zu", i);
        fields[i] =
            (bxi_field){bxi_read_elements(tensors[i]), bx_dtype_of(tensors[i]), bx_shape_of(tensors[i])};
        if (!fields[i].data) return bx_last_status();
    }
    return BX_OK;
}

/* ---- Mapping, filtering and joining ---- */

static bx_status read_mapped(bxi_source *source, const bx_sample *sample, bxi_field *fields) {
    const derived_source *self = (derived_source *)source;
    bx_tensor *given[BX_MAX_FIELDS], *made[BX_MAX_FIELDS] = {0};
    BXI_TRY(read_tensors(self->parts[0], sample->index, sample->seed, given));
    bx_scope scope = bxi_scope_begin_callback();
    self->function(
        &(bx_sample){sizeof(bx_sample), sample->index, bxi_derive_seed(sample->seed, 1), self->context},
        (bx_list){bx_dataset_field_count(self->parts[0]), given}, made);
    BXI_TRY(bxi_scope_return_all(scope, made, source->field_count));
    return give_tensors(source, made, fields);
}

bx_dataset *bx_dataset_map(bx_dataset *dataset, bx_map_function function, const bx_dataset_map_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("dataset_map");
    bx_dataset_map_opts options;
    if (BXI_READ_OPTIONS(options, opts)) return bxi_dataset_finish(scope, NULL);
    if (!function) bxi_raise(BX_ERROR_ARGUMENT, "the function is NULL");
    if (options.field_count > BX_MAX_FIELDS || (options.keeps_labels && options.field_count == 1))
        bxi_raise(BX_ERROR_ARGUMENT,
                  "a sample has up to %d fields, and its label is the second, so it cannot have %zu",
                  BX_MAX_FIELDS, options.field_count);
    derived_source *self = derive(&dataset, 1);
    if (bxi_failed()) return bxi_dataset_finish(scope, (bxi_source *)self);
    self->source.read = read_mapped;
    if (options.field_count) self->source.field_count = options.field_count;
    self->function = function;
    self->context = options.context;
    if (options.keeps_labels) inherit_labels(self);
    return bxi_dataset_finish(scope, &self->source);
}

static bx_dataset *finish_subset(bx_scope scope, bx_dataset *dataset, const int64_t *indices, int64_t count) {
    bx_dataset *subset = bxi_failed() ? NULL : bx_dataset_subset(dataset, indices, count);
    bxi_scope_finish(scope);
    return subset;
}

bx_dataset *bx_dataset_filter(bx_dataset *dataset, bx_filter_function keeps, void *context) {
    bx_scope scope = bxi_scope_begin_op("dataset_filter");
    if (!keeps) bxi_raise(BX_ERROR_ARGUMENT, "the function is NULL");
    int64_t *kept = !keeps || bxi_dataset_check(dataset)
                        ? NULL
                        : bxi_scope_alloc((size_t)dataset->count, sizeof *kept),
            count = 0;
    for (int64_t i = 0; kept && i < dataset->count && !bxi_failed(); i++) {
        bx_scope sample = bxi_scope_begin_callback();
        bx_tensor *fields[BX_MAX_FIELDS];
        if (!bx_dataset_get(dataset, i, fields) &&
            keeps(i, (bx_list){bx_dataset_field_count(dataset), fields}, context))
            kept[count++] = i;
        bxi_scope_finish(sample);
    }
    return finish_subset(scope, dataset, kept, count);
}

static bx_status read_joined(bxi_source *source, const bx_sample *sample, bxi_field *fields) {
    bx_dataset *const *part = ((derived_source *)source)->parts;
    int64_t index = sample->index;
    while (index >= (*part)->count) index -= (*part++)->count;
    return bxi_dataset_read(*part, index, sample->seed, fields);
}

static bool are_alike(const bx_dataset *a, const bx_dataset *b) {
    bool same = bx_dataset_field_count(a) == bx_dataset_field_count(b) &&
                bx_dataset_class_count(a) == bx_dataset_class_count(b);
    for (int64_t i = 0; same && i < bx_dataset_class_count(a); i++)
        same = !strcmp(bx_dataset_class_name(a, i), bx_dataset_class_name(b, i));
    return same;
}

bx_dataset *bx_dataset_join(bx_dataset *const *datasets, size_t count) {
    bx_scope scope = bxi_scope_begin_op("dataset_join");
    if (!datasets || !count) {
        bxi_raise(BX_ERROR_ARGUMENT, "there is no data set to join");
        return bxi_dataset_finish(scope, NULL);
    }
    derived_source *self = derive(datasets, count);
    for (size_t i = 1; i < count && !bxi_failed(); i++)
        if (!are_alike(datasets[0], datasets[i]))
            bxi_raise(BX_ERROR_ARGUMENT, "set %zu does not have the fields and classes of the first", i);
    if (bxi_failed()) return bxi_dataset_finish(scope, (bxi_source *)self);
    self->source.read = read_joined;
    inherit_labels(self);
    return bxi_dataset_finish(scope, &self->source);
}

/* ---- Balancing ---- */

typedef struct ticket {
    int64_t label, index;
    uint64_t draw;
} ticket;

static int by_label_and_draw(const void *first, const void *second) {
    const ticket *a = first, *b = second;
    if (a->label != b->label) return a->label < b->label ? -1 : 1;
    return (a->draw > b->draw) - (a->draw < b->draw);
}

static int64_t class_size(const ticket *tickets, int64_t first, int64_t count) {
    int64_t end = first;
    while (end < count && tickets[end].label == tickets[first].label) end++;
    return end - first;
}

/* Each class goes round in a random order of its own, and the classes take turns. */
bx_dataset *bx_dataset_balance(bx_dataset *dataset, const bx_dataset_balance_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("dataset_balance");
    bx_dataset_balance_opts options;
    if (bxi_dataset_check(dataset) || BXI_READ_OPTIONS(options, opts)) return bxi_dataset_finish(scope, NULL);
    if (!dataset->source->labels) bxi_raise(BX_ERROR_ARGUMENT, "the data set's labels are not known");
    int64_t count = dataset->count, classes = 0, each = options.undersample ? count : 0;
    ticket *tickets = bxi_scope_alloc((size_t)count, sizeof *tickets);
    if (bxi_failed()) return bxi_dataset_finish(scope, NULL);
    for (int64_t i = 0; i < count; i++)
        tickets[i] = (ticket){bx_dataset_label(dataset, i), i, bxi_derive_seed(options.seed, (uint64_t)i)};
    qsort(tickets, (size_t)count, sizeof *tickets, by_label_and_draw);
    for (int64_t first = 0, size; first < count; first += size, classes++) {
        size = class_size(tickets, first, count);
        if (options.undersample ? size < each : size > each) each = size;
    }
    int64_t *chosen = bxi_scope_alloc((size_t)(classes * each), sizeof *chosen);
    for (int64_t first = 0, turn = 0, size; chosen && first < count; first += size, turn++) {
        size = class_size(tickets, first, count);
        for (int64_t i = 0, next = 0; i < each; i++, next = next + 1 < size ? next + 1 : 0)
            chosen[i * classes + turn] = tickets[first + next].index;
    }
    return finish_subset(scope, dataset, chosen, classes * each);
}

/* ---- Runs of samples ---- */

static void pad_alike(bx_tensor **tensors, size_t count, double fill) {
    for (int axis = 0; axis < bx_rank(tensors[0]); axis++) {
        int64_t most = 0;
        for (size_t i = 0; i < count; i++)
            if (bx_dim(tensors[i], axis) > most) most = bx_dim(tensors[i], axis);
        for (size_t i = 0; i < count && !bxi_failed(); i++) {
            bx_shape missing = bx_shape_of(tensors[i]);
            missing.dims[axis] = most - missing.dims[axis];
            tensors[i] = bx_concat(BX_LIST(tensors[i], bx_full(missing, fill, BX_LIKE(tensors[i]))), axis);
        }
    }
}

static bx_status read_run(bxi_source *source, const bx_sample *sample, bxi_field *fields) {
    const derived_source *self = (derived_source *)source;
    const bx_dataset *whole = self->parts[0];
    int64_t first = sample->index * self->stride;
    size_t count = (size_t)(whole->count - first < self->length ? whole->count - first : self->length),
           width = whole->source->field_count;
    bx_tensor **columns = bxi_scope_tensors(count * width), *row[BX_MAX_FIELDS] = {0};
    int64_t *lengths = bxi_scope_alloc(count, sizeof *lengths);
    if (!columns || !lengths) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        BXI_TRY(read_tensors(whole, first + (int64_t)i, bxi_derive_seed(sample->seed, i), row));
        for (size_t k = 0; k < width; k++) columns[k * count + i] = row[k];
        lengths[i] = bx_rank(row[0]) ? bx_dim(row[0], 0) : 1;
    }
    for (size_t k = 0; k < width; k++) {
        if (self->pads) pad_alike(columns + k * count, count, self->fill);
        row[k] = bx_stack((bx_list){count, columns + k * count}, 0);
    }
    if (self->pads) row[width] = bx_from_host(lengths, BX_SHAPE((int64_t)count), BX_OPTS(tensor, BX_I64));
    return give_tensors(source, row, fields);
}

static bx_dataset *in_runs(const char *name, bx_dataset *dataset, int64_t length, int64_t stride,
                           const double *fill) {
    bx_scope scope = bxi_scope_begin_op(name);
    if (length < 1 || stride < 1)
        bxi_raise(BX_ERROR_ARGUMENT, "runs of %" PRId64 " samples cannot start every %" PRId64, length,
                  stride);
    if (fill && bx_dataset_field_count(dataset) == BX_MAX_FIELDS)
        bxi_raise(BX_ERROR_ARGUMENT, "%d fields leave none for the lengths", BX_MAX_FIELDS);
    derived_source *self = derive(&dataset, 1);
    if (bxi_failed()) return bxi_dataset_finish(scope, (bxi_source *)self);
    int64_t last_start = dataset->count - (fill ? 1 : length);
    self->source.read = read_run;
    self->source.count = last_start < 0 ? 0 : last_start / stride + 1;
    self->source.field_count += fill != NULL;
    self->length = length;
    self->stride = stride;
    self->pads = fill != NULL;
    self->fill = fill ? *fill : 0;
    return bxi_dataset_finish(scope, &self->source);
}

bx_dataset *bx_dataset_windows(bx_dataset *dataset, int64_t length, int64_t stride) {
    return in_runs("dataset_windows", dataset, length, stride, NULL);
}

bx_dataset *bx_dataset_padded_batches(bx_dataset *dataset, int64_t batch, double fill) {
    return in_runs("dataset_padded_batches", dataset, batch, batch, &fill);
}

/* The layout of a table of images: which columns are its targets, and which rows are held out. */
#include "base/memory.h"
#include "core/tensor.h"
#include "data/classes.h"
#include "data/image_table.h"
#include "data/survey.h"

#include <string.h>
#include <sys/stat.h>

/* What pandas calls an index that it has read back as a column. */
#define UNNAMED "Unnamed: "

enum {
    SHOWN_COLUMNS = 12,
    MOST_MARKS = 1 << 28
};

/* ---- Finding the file ---- */

static bool has_table_extension(const char *path) {
    const char *extension = strrchr(path, '.');
    return extension && (!strcasecmp(extension, ".csv") || !strcasecmp(extension, ".tsv"));
}

static const char *folder_of(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? bxi_scoped_text(path, (size_t)(slash - path) + (slash == path)) : ".";
}

static const char *only_table_in(const char *folder, bxi_reach reach) {
    bxi_folder_listing listing = {0};
    const char *table = NULL;
    size_t tables = 0;
    bool is_flat = !bxi_list_folder(folder, reach, &listing) && listing.folders.count <= 1;
    for (size_t i = 0; is_flat && i < listing.other_files.count; i++)
        if (has_table_extension(listing.other_files.items[i]) && !tables++)
            table = listing.other_files.items[i];
    table = tables == 1 ? bxi_scoped_text(table, strlen(table)) : NULL;
    bxi_folder_listing_clear(&listing);
    return table;
}

/* A folder stands for its only table, unless it has subfolders that could be classes. NULL if there is none.
 */
static const char *find_table(const char *path) {
    struct stat about;
    if (stat(path, &about) != 0) return has_table_extension(path) ? path : NULL;
    if (!S_ISDIR(about.st_mode))
        return has_table_extension(path) || (strrchr(path, '.') && !strcasecmp(strrchr(path, '.'), ".txt"))
                   ? path
                   : NULL;
    return only_table_in(path, BXI_TOP_LEVEL) ? only_table_in(path, BXI_ANY_DEPTH) : NULL;
}

static bx_status recognise(const char *path, bool *is_its_own) {
    const char *file = find_table(path);
    *is_its_own = file != NULL;
    if (!file || file == path) return bx_scope_status();
    bxi_input input;
    bxi_image_table table = {.input = &input, .folder = path};
    if (bxi_input_open(&input, file) == BX_OK) bxi_image_table_detect(&table, is_its_own);
    bxi_input_close(&input);
    return bx_scope_status();
}

/* ---- Columns ---- */

typedef struct choice {
    size_t *targets, count;
    size_t parts; /* the column that says which part a row is in; past the last if there is none */
} choice;

static bool names_parts(const bxi_image_table *table, size_t column) {
    enum {
        LONGEST_NAME = sizeof "validation"
    };
    bool trains = false;
    for (size_t row = 0; row < table->rows; row++) {
        bxi_cell cell = bxi_image_table_cell(table, row, column);
        bxi_part_role role = cell.length < LONGEST_NAME ? bxi_part_role_of(cell.text) : BXI_UNNAMED;
        if (role == BXI_UNNAMED) return false;
        trains |= role == BXI_TRAINS;
    }
    return trains;
}

/* An index, or one of the empty columns that spreadsheets add. */
static bool is_no_data(const bxi_image_table *table, size_t column) {
    const char *name = bxi_image_table_name(table, column);
    if (column < table->file_column && (!*name || !strncmp(name, UNNAMED, strlen(UNNAMED)))) return true;
    for (size_t row = 0; row < table->rows; row++)
        if (bxi_image_table_cell(table, row, column).length) return false;
    return !*name || !table->has_header;
}

static bx_status refuse_name(const bxi_image_table *table, const char *name) {
    bxi_text list = {0};
    for (size_t i = 0; i < table->columns && i < SHOWN_COLUMNS; i++)
        bxi_text_printf(&list, "%s\"%.40s\"", i ? ", " : "", bxi_image_table_name(table, i));
    if (!list.failed)
        bxi_raise(BX_ERROR_ARGUMENT, "%s has no one column of targets called \"%s\". Its columns are %s%s",
                  table->input->name, name, list.data, table->columns > SHOWN_COLUMNS ? ", ..." : "");
    free(list.data);
    return bx_last_status();
}

/* Stops before the first name that no column has. */
static bx_status find_named(const bxi_image_table *table, const char *const *names, size_t count,
                            choice *chosen) {
    bx_strings header = {.items = bxi_scope_alloc(table->columns, sizeof(char *)), .count = table->columns};
    if (!header.items || !(chosen->targets = bxi_scope_alloc(count, sizeof(size_t)))) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < table->columns; i++) header.items[i] = (char *)bxi_image_table_name(table, i);
    bxi_class_index index = {0};
    int64_t column = 0;
    for (chosen->count = 0; names && chosen->count < count && names[chosen->count]; chosen->count++) {
        if (bxi_find_class(&index, &header, names[chosen->count], &column) || column < 0 ||
            (size_t)column == table->file_column)
            break;
        chosen->targets[chosen->count] = (size_t)column;
    }
    bxi_class_index_clear(&index);
    return bx_scope_status();
}

static bx_status choose_targets(const bxi_image_table *table, const bx_dataset_images_opts *opts,
                                choice *chosen) {
    if (opts->column_count) {
        BXI_TRY(find_named(table, opts->columns, opts->column_count, chosen));
        if (chosen->count == opts->column_count) return BX_OK;
        return refuse_name(table,
                           opts->columns && opts->columns[chosen->count] ? opts->columns[chosen->count] : "");
    }
    if (opts->class_count && table->has_header) {
        BXI_TRY(find_named(table, opts->classes, opts->class_count, chosen));
        if (chosen->count == opts->class_count) return BX_OK;
    }
    if (!(chosen->targets = bxi_scope_alloc(table->columns, sizeof(size_t)))) return BX_ERROR_MEMORY;
    chosen->count = 0;
    for (size_t column = 0; column < table->columns; column++)
        if (column != table->file_column && column != chosen->parts && !is_no_data(table, column))
            chosen->targets[chosen->count++] = column;
    return chosen->count ? BX_OK
                         : bxi_damaged(table->input, "it has no column of targets beside its file names");
}

static bx_status choose_columns(const bxi_image_table *table, const bx_dataset_images_opts *opts,
                                choice *chosen) {
    while (chosen->parts < table->columns &&
           (chosen->parts == table->file_column || !names_parts(table, chosen->parts)))
        chosen->parts++;
    BXI_TRY(choose_targets(table, opts, chosen));
    for (size_t i = 0; i < chosen->count; i++)
        if (chosen->targets[i] == chosen->parts) chosen->parts = table->columns;
    return BX_OK;
}

/* ---- Rows ---- */

typedef struct entry {
    const char *file;
    size_t row;
    bxi_part_role role;
} entry;

typedef struct rows {
    const bxi_image_table *table;
    bx_strings files;
    entry *entries; /* sorted, so that the order of the table's rows changes nothing */
    bxi_table_targets targets;
} rows;

static int by_file(const void *a, const void *b) {
    const entry *first = a, *second = b;
    int order = first->role != second->role ? (int)first->role - (int)second->role
                                            : strcmp(first->file, second->file);
    return order ? order : (first->row > second->row) - (first->row < second->row);
}

static bool repeats_file(const entry *entries, size_t i) {
    return i && entries[i].role == entries[i - 1].role && !strcmp(entries[i].file, entries[i - 1].file);
}

static bx_status list_rows(rows *self, size_t parts) {
    const bxi_image_table *table = self->table;
    if (!(self->entries = bxi_scope_alloc(table->rows, sizeof(entry)))) return BX_ERROR_MEMORY;
    for (size_t row = 0; row < table->rows; row++) {
        char *file = bxi_image_table_file(table, row);
        if (!file) return bx_last_status();
        BXI_TRY(bxi_strings_adopt(&self->files, file));
        bxi_part_role role = parts < table->columns
                                 ? bxi_part_role_of(bxi_image_table_cell(table, row, parts).text)
                                 : BXI_TRAINS;
        self->entries[row] = (entry){.file = file, .row = row, .role = role};
    }
    qsort(self->entries, table->rows, sizeof(entry), by_file);
    return BX_OK;
}

/* A table may give each of an image's labels a row of its own. A few such images could as well be slips. */
static bx_status allow_several_rows(rows *self, const bx_dataset_images_opts *opts) {
    enum {
        LEAST_SHARE = 20 /* one image in so many */
    };
    bxi_table_targets *targets = &self->targets;
    const entry *entries = self->entries, *example = NULL;
    size_t count = self->table->rows, classes = targets->classes.count, clashes = 0;
    for (size_t i = 0; targets->labels && i < count; i++)
        if (repeats_file(entries, i) &&
            targets->labels[entries[i].row] != targets->labels[entries[i - 1].row] && !clashes++)
            example = &entries[i];
    if (!example) return BX_OK;
    if (opts->label_separator || clashes < 2 || clashes * LEAST_SHARE < count || classes > MOST_MARKS / count)
        return bxi_damaged(self->table->input,
                           "lines %zu and %zu give %s different classes. Remove one, or if it has several "
                           "labels, put them in one cell with \";\" between",
                           self->table->lines[example[-1].row], self->table->lines[example->row],
                           example->file);
    if (!(targets->values = bxi_scope_alloc(count, classes * sizeof(double)))) return BX_ERROR_MEMORY;
    for (size_t row = 0; row < count; row++)
        targets->values[row * classes + (size_t)targets->labels[row]] = 1;
    targets->kind = BX_TARGETS_LABELS;
    targets->labels = NULL;
    return BX_OK;
}

static bx_status fill_part(const rows *self, bxi_part_role role, bxi_annotations *part) {
    const bxi_table_targets *targets = &self->targets;
    size_t classes = targets->classes.count, count = 0;
    for (size_t i = 0; i < self->table->rows; i++) count += self->entries[i].role == role;
    part->targets = targets->kind;
    part->origin = bxi_strdup(self->table->input->name);
    part->root = part->origin ? bxi_strdup(self->table->folder) : NULL;
    if (!part->root || (targets->values && !(part->values = bxi_calloc(count, classes * sizeof(double)))))
        return BX_ERROR_MEMORY;
    for (size_t i = 0; i < classes; i++)
        BXI_TRY(bxi_strings_adopt(&part->classes, bxi_strdup(targets->classes.items[i])));
    for (size_t i = 0; i < self->table->rows; i++) {
        const entry *each = &self->entries[i];
        if (each->role != role) continue;
        /* An image that was measured twice is two samples. */
        if (!repeats_file(self->entries, i) || targets->kind == BX_TARGETS_VALUES)
            BXI_TRY(bxi_annotations_add_image(
                part, each->file,
                (bxi_annotated_image){.label = targets->labels ? targets->labels[each->row] : 0}));
        for (size_t k = 0; targets->values && k < classes; k++)
            if (targets->values[each->row * classes + k] != 0)
                part->values[(part->files.count - 1) * classes + k] =
                    targets->values[each->row * classes + k];
    }
    return BX_OK;
}

static bx_status read_rows(rows *self, const bx_dataset_images_opts *opts, bxi_annotated_parts *parts) {
    choice chosen = {0};
    BXI_TRY(choose_columns(self->table, opts, &chosen));
    BXI_TRY(list_rows(self, chosen.parts));
    BXI_TRY(bxi_read_table_targets(self->table, chosen.targets, chosen.count, opts, &self->targets));
    BXI_TRY(allow_several_rows(self, opts));
    size_t by_role[BXI_UNNAMED] = {0};
    for (size_t i = 0; i < self->table->rows; i++) by_role[self->entries[i].role]++;
    if (by_role[BXI_VALIDATES] && by_role[BXI_TESTS]) {
        parts->training.unlabelled = (int64_t)by_role[BXI_TESTS];
        bxi_log(BX_LOG_INFO, "leaving out the %zu test images of %s", by_role[BXI_TESTS],
                self->table->input->name);
    }
    BXI_TRY(fill_part(self, BXI_TRAINS, &parts->training));
    return fill_part(self, by_role[BXI_VALIDATES] ? BXI_VALIDATES : BXI_TESTS, &parts->held_out);
}

static bx_status read_table(const char *path, const bx_dataset_images_opts *opts,
                            bxi_annotated_parts *parts) {
    const char *file = find_table(path), *folder = file ? folder_of(file) : NULL;
    if (!folder) return bxi_failed() ? bx_scope_status() : bxi_fail(BX_ERROR_FILE, "%s has no table", path);
    if (opts->targets == BX_TARGETS_MASK || opts->targets == BX_TARGETS_BOXES)
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "%s is a table, which gives classes or values, and not masks or boxes", file);
    bxi_input input;
    bxi_image_table table = {.input = &input, .folder = folder};
    rows self = {.table = &table};
    bx_status status = bxi_input_open(&input, file);
    if (status == BX_OK) status = bxi_image_table_read(&table);
    if (status == BX_OK && table.rows) status = read_rows(&self, opts, parts);
    bxi_strings_clear(&self.files);
    bxi_strings_clear(&self.targets.classes);
    bxi_image_table_clear(&table);
    bxi_input_close(&input);
    return status;
}

const bxi_annotation_reader bxi_table_reader = {
    .layout = BX_DATA_TABLE, .recognise = recognise, .read = read_table};

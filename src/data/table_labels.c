/* A table's column whose cells name an image's class, or list its labels. */
#include "base/memory.h"
#include "core/tensor.h"
#include "data/classes.h"
#include "data/content.h"
#include "data/image_table.h"
#include "data/survey.h"

#include <stdlib.h>
#include <string.h>

enum {
    MOST_MARKS = 1 << 28 /* rows times labels */
};

typedef struct column {
    const bxi_image_table *table;
    size_t index;
    const char *separator; /* empty if a cell is one name */
} column;

/* Python writes a list as ['cat', 'dog']. */
static bool is_bracketed(bxi_cell cell) {
    return cell.length >= 2 && cell.text[0] == '[' && cell.text[cell.length - 1] == ']';
}

/* Takes the next name off what is left of a cell. False after the last. */
static bool next_name(const char *separator, bxi_cell *rest, bxi_cell *name) {
    if (*separator && is_bracketed(*rest))
        *rest = (bxi_cell){.text = rest->text + 1, .length = rest->length - 2};
    for (*name = (bxi_cell){0}; rest->length && !name->length;) {
        const char *end = *separator ? memmem(rest->text, rest->length, separator, strlen(separator)) : NULL;
        size_t length = end ? (size_t)(end - rest->text) : rest->length,
               taken = end ? length + strlen(separator) : length;
        *name = bxi_cell_trim((bxi_cell){.text = rest->text, .length = length});
        *rest = (bxi_cell){.text = rest->text + taken, .length = rest->length - taken};
        if (*separator && name->length >= 2 && strchr("'\"", *name->text) &&
            name->text[name->length - 1] == *name->text)
            *name = (bxi_cell){.text = name->text + 1, .length = name->length - 2};
    }
    return name->length > 0;
}

static uint64_t key_of(bxi_cell cell) {
    return bxi_key_of_bytes(cell.text, cell.length, 0);
}

/* ---- The separator ---- */

typedef struct evidence {
    bxi_map cells, names, lone_names;
} evidence;

static bx_status gather_evidence(const column *self, const char *separator, evidence *found) {
    for (size_t row = 0; row < self->table->rows; row++) {
        bxi_cell rest = bxi_image_table_cell(self->table, row, self->index), name;
        if (rest.length) BXI_TRY(bxi_map_put(&found->cells, key_of(rest), 0));
        for (bool is_first = true; next_name(separator, &rest, &name); is_first = false) {
            BXI_TRY(bxi_map_put(&found->names, key_of(name), 0));
            if (is_first && !rest.length) BXI_TRY(bxi_map_put(&found->lone_names, key_of(name), 0));
        }
    }
    return BX_OK;
}

/*
 * Commas and spaces also stand within names, as in "golden retriever". They part labels if each piece is also
 * some image's only label. If the pieces merely combine in many ways, as in "good" and "very good", the user
 * must say.
 */
static bx_status try_separator(column *self, const char *separator, bool expects_lists) {
    evidence found = {0};
    bx_status status = gather_evidence(self, separator, &found);
    size_t cells = found.cells.count, names = found.names.count, lone = found.lone_names.count;
    bxi_map_clear(&found.cells);
    bxi_map_clear(&found.names);
    bxi_map_clear(&found.lone_names);
    if (status != BX_OK || cells == lone) return status;
    bool combine = cells > names;
    if (lone == names || (combine && (expects_lists || *separator == ',')) ||
        (expects_lists && *separator == ','))
        self->separator = separator;
    else if (combine && lone)
        return bxi_damaged(self->table->input,
                           "the words in the column \"%s\" could be several labels, or one class's name. "
                           "Give `label_separator` as \"%s\" for the first, or as \"\" for the second",
                           bxi_image_table_name(self->table, self->index), separator);
    return BX_OK;
}

static bx_status find_separator(column *self, const bx_dataset_images_opts *opts) {
    self->separator = opts->label_separator ? opts->label_separator : "";
    if (opts->label_separator) return BX_OK;
    size_t lists = 0;
    for (size_t row = 0; row < self->table->rows; row++) {
        bxi_cell cell = bxi_image_table_cell(self->table, row, self->index);
        lists += is_bracketed(cell);
        if (strchr(cell.text, ';')) self->separator = ";";
        if (strchr(cell.text, '|')) self->separator = "|";
    }
    if (lists == self->table->rows) self->separator = ",";
    if (!*self->separator) BXI_TRY(try_separator(self, ",", opts->targets == BX_TARGETS_LABELS));
    return *self->separator ? BX_OK : try_separator(self, " ", opts->targets == BX_TARGETS_LABELS);
}

/* ---- The classes ---- */

/* A spreadsheet may write the class 3 as 3.0. The caller frees the result, which is NULL on failure. */
static char *spell(bxi_cell name) {
    size_t digits = 0;
    while (digits < name.length && name.text[digits] >= '0' && name.text[digits] <= '9') digits++;
    bool is_whole = digits && digits + 1 < name.length && name.length - digits <= strlen(".00") &&
                    strchr(".,", name.text[digits]);
    for (size_t i = digits + 1; is_whole && i < name.length; i++) is_whole = name.text[i] == '0';
    char *text = bxi_format("%.*s", (int)(is_whole ? digits : name.length), name.text);
    char *normal = text ? bxi_normalize_text(text, false) : NULL;
    free(text);
    return normal;
}

static int by_number(const void *a, const void *b) {
    const char *first = *(char *const *)a, *second = *(char *const *)b;
    return strlen(first) != strlen(second) ? (strlen(first) > strlen(second) ? 1 : -1)
                                           : strcmp(first, second);
}

/* What is known of each different piece of text. */
typedef struct vocabulary {
    bxi_map positions;
    bx_strings names;
    bxi_class_index index;
} vocabulary;

static bx_status find_classes(const column *self, vocabulary *words, bx_strings *classes) {
    for (size_t row = 0; row < self->table->rows; row++) {
        bxi_cell rest = bxi_image_table_cell(self->table, row, self->index), name;
        while (next_name(self->separator, &rest, &name)) {
            if (bxi_map_get(&words->positions, key_of(name), NULL)) continue;
            BXI_TRY(bxi_map_put(&words->positions, key_of(name), words->names.count));
            BXI_TRY(bxi_strings_adopt(&words->names, spell(name)));
        }
    }
    if (!words->names.count)
        return bxi_image_table_fault(self->table, 0, self->index,
                                     "names no class, and nor does any other row");
    /* Sorted, so that which spelling names a class does not depend on the order of the rows. */
    bx_strings sorted = {.items = bxi_scope_alloc(words->names.count, sizeof(char *)),
                         .count = words->names.count};
    if (!sorted.items) return BX_ERROR_MEMORY;
    memcpy((void *)sorted.items, (void *)words->names.items, sorted.count * sizeof(char *));
    bxi_strings_sort(&sorted);
    BXI_TRY(bxi_name_classes(&sorted, classes));
    for (size_t i = 0; i < classes->count; i++)
        if (classes->items[i][strspn(classes->items[i], "0123456789")]) return BX_OK;
    qsort((void *)classes->items, classes->count, sizeof(char *), by_number);
    return BX_OK;
}

/* "cat" and "cat." may be one class or two. */
static bx_status check_spellings(const column *self, vocabulary *words, const bx_strings *classes) {
    for (size_t i = 0; i < classes->count; i++) {
        char *name = classes->items[i], *stop = name + strlen(name);
        if (stop == name || *--stop != '.') continue;
        int64_t other = BXI_NO_CLASS;
        const char *bare = bxi_scoped_text(name, (size_t)(stop - name));
        BXI_TRY(bare ? bxi_find_class(&words->index, classes, bare, &other) : BX_ERROR_MEMORY);
        if (other >= 0)
            return bxi_damaged(self->table->input,
                               "the class \"%s\" is nearly \"%s\": spell them alike, or further apart", name,
                               classes->items[other]);
    }
    return BX_OK;
}

static bx_status read_cells(const column *self, vocabulary *words, bxi_table_targets *targets) {
    size_t rows = self->table->rows, classes = targets->classes.count;
    int64_t *labels = bxi_scope_alloc(words->names.count, sizeof *labels);
    for (size_t i = 0; labels && i < words->names.count; i++) {
        BXI_TRY(bxi_find_class(&words->index, &targets->classes, words->names.items[i], &labels[i]));
        if (labels[i] < 0)
            return bxi_damaged(self->table->input,
                               "\"%s\" could mean any of several classes: spell each in one way",
                               words->names.items[i]);
    }
    if (targets->kind == BX_TARGETS_LABELS && classes > MOST_MARKS / rows)
        return bxi_damaged(self->table->input, "%zu labels for %zu images are too many", classes, rows);
    if (targets->kind == BX_TARGETS_LABELS)
        targets->values = bxi_scope_alloc(rows, classes * sizeof *targets->values);
    else
        targets->labels = bxi_scope_alloc(rows, sizeof *targets->labels);
    if (!labels || (!targets->values && !targets->labels)) return BX_ERROR_MEMORY;
    for (size_t row = 0, position = 0; row < rows; row++) {
        bxi_cell rest = bxi_image_table_cell(self->table, row, self->index), name;
        if (bxi_cell_is_missing(&rest) ? rest.length || targets->labels : bxi_cell_is_word(&rest, "nan"))
            return bxi_image_table_fault(self->table, row, self->index,
                                         "is a missing value: fill it in, or remove the row");
        while (next_name(self->separator, &rest, &name) &&
               bxi_map_get(&words->positions, key_of(name), &position))
            if (targets->labels)
                targets->labels[row] = labels[position];
            else
                targets->values[row * classes + (size_t)labels[position]] = 1;
    }
    return BX_OK;
}

bx_status bxi_read_table_labels(const bxi_image_table *table, size_t index,
                                const bx_dataset_images_opts *opts, bxi_table_targets *targets) {
    column self = {.table = table, .index = index};
    BXI_TRY(find_separator(&self, opts));
    targets->kind =
        *self.separator || opts->targets == BX_TARGETS_LABELS ? BX_TARGETS_LABELS : BX_TARGETS_CLASS;
    vocabulary words = {0};
    bx_status status = find_classes(&self, &words, &targets->classes);
    if (status == BX_OK) status = check_spellings(&self, &words, &targets->classes);
    if (status == BX_OK) status = read_cells(&self, &words, targets);
    bxi_map_clear(&words.positions);
    bxi_strings_clear(&words.names);
    bxi_class_index_clear(&words.index);
    return status;
}

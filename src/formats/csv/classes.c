/* Numbering the different texts of a column. */
#include "base/memory.h"
#include "formats/csv/reader.h"

#include <math.h>
#include <string.h>

enum {
    SHOWN_CLASSES = 8,
    LONGEST_CASED_CLASS = 2
};

/* "Cat" and "cat." may be one class or two. Single letters and genotypes such as Aa do differ by their case.
 */
static bx_status check_spelling(bxi_csv_reader *self, size_t column, size_t line, const bxi_cell *cell,
                                size_t number) {
    char *folded = bxi_normalize_text(cell->text, true);
    if (!folded) return BX_ERROR_MEMORY;
    size_t length = strlen(folded), other = 0;
    if (length && folded[length - 1] == '.') folded[--length] = '\0';
    uint64_t key = bxi_name_key(folded, column);
    free(folded);
    if (length <= LONGEST_CASED_CLASS || !bxi_map_get(&self->by_spelling, key, &other))
        return bxi_map_put(&self->by_spelling, key, number);
    char cause[160];
    (void)snprintf(cause, sizeof cause,
                   "is nearly \"%.40s\": spell them alike, or name the column as text to keep them apart",
                   self->table->classes[column - self->first]->items[other]);
    return bxi_csv_bad_cell(&self->layout, line, column, *cell, cause);
}

static bool names_a_total(const bxi_cell *cell) {
    static const char *const words[] = {"total", "totals", "total:", "grand total", "sum", "mean", "average"};
    for (size_t i = 0; i < BXI_COUNT(words); i++)
        if (bxi_cell_is_word(cell, words[i])) return true;
    return false;
}

/* Takes `text`, a new class in Unicode's normal form. */
static bx_status add_class(bxi_csv_reader *self, size_t column, size_t line, char *text) {
    bx_strings *classes = self->table->classes[column - self->first];
    size_t number = classes->count;
    BXI_TRY(bxi_strings_adopt(classes, text));
    BXI_TRY(bxi_map_put(&self->class_numbers, bxi_name_key(text, column - self->first), number));
    if (self->evidence[column].is_declared_text) return BX_OK;
    bxi_cell cell = {text, strlen(text)};
    if (column == self->first && line == self->last_line && number && names_a_total(&cell))
        return bxi_csv_bad_cell(
            &self->layout, line, column, cell,
            "may start a row of totals: remove it, or name the column as text to keep it");
    return check_spelling(self, column, line, &cell, number);
}

bx_status bxi_csv_read_class(bxi_csv_reader *self, const bxi_cell *cell, size_t line, size_t column,
                             double *value) {
    size_t index = column - self->first, number = self->table->classes[index]->count;
    uint64_t key = bxi_name_key(cell->text, index);
    if (!bxi_map_get(&self->class_numbers, key, &number)) {
        char *text = bxi_normalize_text(cell->text, false);
        if (!text) return BX_ERROR_MEMORY;
        if (bxi_map_get(&self->class_numbers, bxi_name_key(text, index), &number))
            free(text);
        else
            BXI_TRY(add_class(self, column, line, text));
        BXI_TRY(bxi_map_put(&self->class_numbers, key, number));
    }
    *value = (double)number;
    return BX_OK;
}

static void note_classes(const bxi_csv_reader *self, size_t index) {
    const bx_strings *classes = self->table->classes[index];
    bxi_text list = {0};
    for (size_t i = 0; i < classes->count && i < SHOWN_CLASSES; i++)
        bxi_text_printf(&list, "%s%zu is \"%.40s\"", i ? ", " : "", i, classes->items[i]);
    if (list.data && !list.failed)
        bxi_log(BX_LOG_INFO, "%s: column %zu is text, read as %zu classes: %s%s", self->layout.input->name,
                self->first + index + 1, classes->count, list.data,
                classes->count > SHOWN_CLASSES ? ", ..." : "");
    free(list.data);
}

/* So that the numbers do not depend on the order of the rows. */
bx_status bxi_csv_sort_classes(bxi_csv_reader *self, size_t index) {
    bx_strings *classes = self->table->classes[index];
    double *ranks = bxi_calloc(classes->count, sizeof *ranks);
    if (!ranks) return BX_ERROR_MEMORY;
    bxi_strings_sort(classes);
    for (size_t i = 0, number = 0; i < classes->count; i++)
        if (bxi_map_get(&self->class_numbers, bxi_name_key(classes->items[i], index), &number))
            ranks[number] = (double)i;
    for (size_t i = index; i < self->count; i += self->table->columns)
        if (!isnan(self->values[i])) self->values[i] = ranks[(size_t)self->values[i]];
    free(ranks);
    note_classes(self, index);
    return BX_OK;
}

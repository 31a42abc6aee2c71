/* Telling whether a table's columns hold classes, marks for labels, or values, and reading the last two. */
#include "base/map.h"
#include "base/memory.h"
#include "core/tensor.h"
#include "data/image_table.h"

#include <float.h>
#include <math.h>
#include <string.h>

typedef struct columns {
    const bxi_image_table *table;
    const size_t *indices;
    size_t count;
} columns;

/* What their cells hold. */
typedef struct census {
    size_t numbers, others; /* of those that are not missing */
    size_t marks, missing;
} census;

/* 1 or 0 for a cell that says yes or no, and otherwise NaN. */
static double mark_in(const bxi_cell *cell) {
    if (bxi_cell_is_word(cell, "true") || bxi_cell_is_word(cell, "yes")) return 1;
    if (bxi_cell_is_word(cell, "false") || bxi_cell_is_word(cell, "no")) return 0;
    double by_point = NAN, by_comma = NAN;
    bool has_point = bxi_cell_number(cell, '.', &by_point), has_comma = bxi_cell_number(cell, ',', &by_comma);
    double value = has_point ? by_point : has_comma ? by_comma : NAN;
    return value == 0 || value == 1 ? fabs(value) : NAN;
}

static census take_census(const columns *self) {
    census found = {0};
    for (size_t row = 0; row < self->table->rows; row++)
        for (size_t i = 0; i < self->count; i++) {
            bxi_cell cell = bxi_image_table_cell(self->table, row, self->indices[i]);
            bxi_cell_kind kind = bxi_cell_kind_of(&cell);
            found.missing += kind == BXI_CELL_MISSING;
            found.numbers += kind == BXI_CELL_NUMBER || kind == BXI_CELL_NUMBER_LIKE;
            found.others +=
                kind != BXI_CELL_MISSING && kind != BXI_CELL_NUMBER && kind != BXI_CELL_NUMBER_LIKE;
            found.marks += !isnan(mark_in(&cell));
        }
    return found;
}

static bx_status begin_values(const columns *self, bx_targets kind, bxi_table_targets *targets) {
    targets->kind = kind;
    if (!(targets->values = bxi_scope_alloc(self->table->rows, self->count * sizeof(double))))
        return BX_ERROR_MEMORY;
    for (size_t i = 0; i < self->count; i++) {
        const char *name = bxi_image_table_name(self->table, self->indices[i]);
        for (size_t k = 0; k < i; k++)
            if (!strcmp(targets->classes.items[k], name))
                return bxi_damaged(self->table->input, "two targets are called \"%s\": rename one", name);
        BXI_TRY(bxi_strings_adopt(&targets->classes, bxi_strdup(name)));
    }
    return BX_OK;
}

/* ---- Values ---- */

/* The first cell that reads only one way decides. Without one, 1,234 is ambiguous, as is 1.234 among
 * semicolons. */
static bx_status find_decimal_mark(const columns *self, char *mark) {
    const bxi_image_table *table = self->table;
    size_t doubtful_row = table->rows, doubtful_column = 0;
    for (size_t row = 0; row < table->rows; row++)
        for (size_t i = 0; i < self->count; i++) {
            bxi_cell cell = bxi_image_table_cell(table, row, self->indices[i]);
            double value = 0;
            bool by_point = bxi_cell_number(&cell, '.', &value),
                 by_comma = bxi_cell_number(&cell, ',', &value);
            *mark = by_point ? '.' : ',';
            if (by_point != by_comma) return BX_OK;
            if (by_point && doubtful_row == table->rows &&
                strpbrk(cell.text, table->delimiter == ';' ? ",." : ",")) {
                doubtful_row = row;
                doubtful_column = self->indices[i];
            }
        }
    *mark = '.';
    if (doubtful_row == table->rows) return BX_OK;
    return bxi_image_table_fault(table, doubtful_row, doubtful_column,
                                 "could have decimals or thousands: save the table with decimal points and "
                                 "commas between its cells, and without separators of thousands");
}

static bx_status read_values(const columns *self, bxi_table_targets *targets) {
    char mark = '.';
    BXI_TRY(find_decimal_mark(self, &mark));
    BXI_TRY(begin_values(self, BX_TARGETS_VALUES, targets));
    for (size_t row = 0; row < self->table->rows; row++)
        for (size_t i = 0; i < self->count; i++) {
            bxi_cell cell = bxi_image_table_cell(self->table, row, self->indices[i]);
            double *value = &targets->values[row * self->count + i];
            bool is_number = bxi_cell_number(&cell, mark, value);
            if (is_number && fabs(*value) <= FLT_MAX) continue;
            const char *cause = is_number ? "is not a finite number that f32 holds"
                                : bxi_cell_is_missing(&cell)
                                    ? "is a missing value: fill it in, or remove the row"
                                : bxi_cell_number(&cell, mark == '.' ? ',' : '.', value)
                                    ? "has another decimal mark than the rest of the table"
                                    : "is not a number: correct it, or choose the targets with `columns`";
            return bxi_image_table_fault(self->table, row, self->indices[i], cause);
        }
    return BX_OK;
}

/* Whole numbers could name classes, if none is negative and most come more than once. */
static bx_status could_be_classes(const double *values, size_t count, bool *verdict) {
    bxi_map seen = {0};
    bx_status status = BX_OK;
    *verdict = true;
    for (size_t i = 0; i < count && *verdict && status == BX_OK; i++) {
        *verdict = values[i] >= 0 && values[i] < INT32_MAX && values[i] == floor(values[i]);
        if (*verdict) status = bxi_map_put(&seen, (uint64_t)values[i] + 1, 0);
    }
    *verdict &= 2 * seen.count <= count;
    bxi_map_clear(&seen);
    return status;
}

/* Cells such as "12.5 mm": numbers that seldom repeat, with one unit. Each would become a class. */
static bx_status refuse_units(const columns *self) {
    const bxi_image_table *table = self->table;
    const char *unit = NULL;
    bxi_map seen = {0};
    size_t row = 0;
    for (; row < table->rows && !bxi_failed(); row++) {
        const char *text = bxi_image_table_cell(table, row, self->indices[0]).text;
        const char *rest = text + strspn(text, "+-0123456789.,");
        if (rest == text) break;
        rest += strspn(rest, " ");
        if (!*rest || strcmp(rest, unit ? unit : rest) != 0) break;
        unit = rest;
        bxi_map_put(&seen, bxi_name_key(text, 0), 0);
    }
    bool are_values = row == table->rows && 2 * seen.count > table->rows;
    bxi_map_clear(&seen);
    if (bxi_failed() || !are_values) return bx_scope_status();
    return bxi_image_table_fault(table, 0, self->indices[0],
                                 "is a number with a unit, as are those below it: move the unit to the "
                                 "header. If they are classes, say so with `targets`");
}

/* ---- Marks ---- */

static bx_status read_marks(const columns *self, bool may_be_one_class, bxi_table_targets *targets) {
    BXI_TRY(begin_values(self, BX_TARGETS_LABELS, targets));
    int64_t *labels = bxi_scope_alloc(self->table->rows, sizeof *labels);
    if (!labels) return BX_ERROR_MEMORY;
    for (size_t row = 0; row < self->table->rows; row++) {
        double sum = 0;
        for (size_t i = 0; i < self->count; i++) {
            bxi_cell cell = bxi_image_table_cell(self->table, row, self->indices[i]);
            double mark = targets->values[row * self->count + i] = mark_in(&cell);
            if (isnan(mark))
                return bxi_image_table_fault(self->table, row, self->indices[i],
                                             "is not 0 or 1, as a label's column needs: correct it, or "
                                             "choose the targets with `columns`");
            if (mark == 1) labels[row] = (int64_t)i;
            sum += mark;
        }
        may_be_one_class &= sum == 1;
    }
    if (!may_be_one_class) return BX_OK;
    *targets = (bxi_table_targets){.kind = BX_TARGETS_CLASS, .classes = targets->classes, .labels = labels};
    return BX_OK;
}

/* ---- Which they are ---- */

static bx_status read_one_column(const columns *self, census cells, const bx_dataset_images_opts *opts,
                                 bxi_table_targets *targets) {
    bool are_marks = !cells.missing && cells.marks == self->table->rows;
    if (opts->targets == BX_TARGETS_LABELS && are_marks) return read_marks(self, false, targets);
    if (!opts->targets && !opts->label_separator && !opts->class_count && cells.others)
        BXI_TRY(refuse_units(self));
    if (opts->targets || opts->label_separator || cells.marks + cells.missing == self->table->rows ||
        cells.others >= cells.numbers)
        return bxi_read_table_labels(self->table, self->indices[0], opts, targets);
    bool is_ambiguous = false;
    BXI_TRY(read_values(self, targets));
    BXI_TRY(could_be_classes(targets->values, self->table->rows, &is_ambiguous));
    if (!is_ambiguous) return BX_OK;
    return bxi_damaged(
        self->table->input,
        "the column \"%s\" holds whole numbers, which could be classes or values: say which with `targets`",
        targets->classes.items[0]);
}

bx_status bxi_read_table_targets(const bxi_image_table *table, const size_t *indices, size_t count,
                                 const bx_dataset_images_opts *opts, bxi_table_targets *targets) {
    const columns self = {.table = table, .indices = indices, .count = count};
    if (opts->targets == BX_TARGETS_VALUES) return read_values(&self, targets);
    census cells = take_census(&self);
    if (count == 1) return read_one_column(&self, cells, opts, targets);
    if (opts->targets || cells.marks == cells.numbers + cells.others)
        return read_marks(&self, opts->targets != BX_TARGETS_LABELS, targets);
    return read_values(&self, targets);
}

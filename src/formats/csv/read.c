/* Reading a table as people and spreadsheets save it. What could mean two things is refused. */
#include "base/memory.h"
#include "base/options.h"
#include "base/scope.h"
#include "formats/csv/reader.h"
#include "formats/parsers.h"

#include <math.h>
#include <string.h>

enum {
    MAX_LINE = 16 << 20
};

/* The first cell that reads only one way decides. Without one, 1,234 is ambiguous, as is 1.234 among
 * semicolons. */
static bx_status find_decimal_mark(bxi_csv_reader *self) {
    bxi_csv_layout *layout = &self->layout;
    bxi_csv_cursor doubtful = {0};
    size_t doubtful_column = 0;
    for (bxi_csv_cursor cursor = layout->data; *cursor.at && !layout->opts.decimal_mark;) {
        bxi_csv_row row = bxi_csv_split(&layout->splitter, &cursor);
        bxi_cell cell = {0};
        for (size_t i = 0;
             i < self->end && !layout->opts.decimal_mark && bxi_csv_next_cell(&layout->splitter, &cell);
             i++) {
            if (i < self->first || self->table->classes[i - self->first] || !strpbrk(cell.text, ",."))
                continue;
            double value = 0;
            bool by_point = bxi_cell_number(&cell, '.', &value),
                 by_comma = bxi_cell_number(&cell, ',', &value);
            if (by_point != by_comma) layout->opts.decimal_mark = by_point ? '.' : ',';
            if (by_point && by_comma && !doubtful.at &&
                (strchr(cell.text, ',') || layout->splitter.delimiter == ';')) {
                doubtful = row.start;
                doubtful_column = i;
            }
        }
    }
    if (layout->opts.decimal_mark) return BX_OK;
    layout->opts.decimal_mark = '.';
    if (!doubtful.at) return BX_OK;
    bxi_csv_row row = bxi_csv_split(&layout->splitter, &doubtful);
    bxi_cell cell = {0};
    for (size_t i = 0; i <= doubtful_column; i++)
        if (!bxi_csv_next_cell(&layout->splitter, &cell)) return BX_ERROR_MEMORY;
    return bxi_csv_bad_cell(layout, row.start.line, doubtful_column, cell,
                            "could have decimals or thousands: set the decimal mark");
}

/* NULL, or what is wrong with the cell. */
static const char *read_number(const bxi_cell *cell, char mark, bool is_in_first_row, double *value) {
    if (bxi_cell_number(cell, mark, value))
        return bxi_cell_was_rounded(cell, mark, *value)
                   ? "has more digits than f64 holds: if it identifies something, name its column as text"
                   : NULL;
    if (bxi_cell_number(cell, mark == '.' ? ',' : '.', value))
        return "has another decimal mark than the rest of the file";
    if (bxi_cell_kind_of(cell) == BXI_CELL_NUMBER_LIKE &&
        (*cell->text == '(' || cell->text[cell->length - 1] == '-'))
        return "is not a number: if it is negative, write it with a minus sign in front";
    return is_in_first_row
               ? "is not a number: correct it, name its column as text, or skip a title or a row of units"
               : "is not a number: correct it, or name its column as text";
}

static bx_status read_cell(bxi_csv_reader *self, const bxi_cell *cell, size_t line, size_t column) {
    const bx_csv_opts *opts = &self->layout.opts;
    bool is_text = self->table->classes[column - self->first];
    const char *fault = NULL;
    double value = NAN;
    if (bxi_cell_is_missing(cell) || (is_text && bxi_cell_is_word(cell, "nan")))
        fault = opts->allow_missing ? NULL : "is a missing value: fill it in, or allow missing values";
    else if (is_text)
        BXI_TRY(bxi_csv_read_class(self, cell, line, column, &value));
    else
        fault = read_number(cell, opts->decimal_mark, self->rows == 0, &value);
    if (fault) return bxi_csv_bad_cell(&self->layout, line, column, *cell, fault);
    BXI_TRY(bxi_reserve(&self->values, &self->capacity, self->count + 1, sizeof value));
    self->values[self->count++] = value;
    return BX_OK;
}

static bx_status read_row(bxi_csv_reader *self, const bxi_csv_row *row) {
    bxi_cell cell = {0};
    for (size_t column = 0; column < self->end && bxi_csv_next_cell(&self->layout.splitter, &cell); column++)
        if (column >= self->first) BXI_TRY(read_cell(self, &cell, row->start.line, column));
    self->rows++;
    if (row->cells >= self->end && row->end <= self->end) return BX_OK;
    size_t cells = row->cells < self->end ? row->cells : row->end;
    return bxi_damaged(self->layout.input,
                       "line %zu, column %zu: the row has %zu cells, and the table has %zu", row->start.line,
                       (cells < self->end ? cells : self->end) + 1, cells, self->end);
}

static bx_status read_rows(bxi_csv_reader *self) {
    for (bxi_csv_cursor cursor = self->layout.data; *cursor.at;) {
        bxi_csv_row row = bxi_csv_split(&self->layout.splitter, &cursor);
        bool is_all_missing = self->layout.opts.allow_missing && row.cells >= self->end &&
                              (row.cells > 1 || *row.start.at == '"');
        if (row.end || is_all_missing) BXI_TRY(read_row(self, &row));
    }
    return self->layout.splitter.cells.failed ? BX_ERROR_MEMORY : BX_OK;
}

static bx_status read_table(bxi_csv_reader *self, const char *text) {
    BXI_TRY(bxi_csv_find_layout(&self->layout, text));
    BXI_TRY(bxi_csv_find_columns(self));
    BXI_TRY(find_decimal_mark(self));
    BXI_TRY(read_rows(self));
    bx_table *table = self->table;
    for (size_t i = 0; i < table->columns; i++)
        if (table->classes[i]) BXI_TRY(bxi_csv_sort_classes(self, i));
    bx_shape shape = BX_SHAPE(self->rows, (int64_t)table->columns);
    table->values = bx_keep(bx_from_host(self->values, shape, BX_OPTS(tensor, .dtype = BX_F64)));
    return bx_scope_status();
}

/* Before the file is loaded. Each step goes to the last line end in reach, so very little of it is read. */
static bx_status check_line_lengths(const bxi_input *input) {
    char block[4096];
    for (size_t start = 0; input->size - start > MAX_LINE;) {
        size_t end = start + MAX_LINE + 1;
        for (size_t kept = 0; !kept;) {
            if (end == start)
                return bxi_unsupported(input, "the line at byte %zu is longer than the limit of 16 MiB",
                                       start);
            size_t count = end - start < sizeof block ? end - start : sizeof block;
            BXI_TRY(bxi_input_read(input, end - count, block, count));
            for (kept = count; kept && block[kept - 1] != '\n' && block[kept - 1] != '\r';) kept--;
            end -= count - kept;
        }
        start = end;
    }
    return BX_OK;
}

bx_status bxi_csv_read_options(bx_csv_opts *opts, const bx_csv_opts *given) {
    BXI_TRY(BXI_READ_OPTIONS(*opts, given));
    if (opts->decimal_mark && opts->decimal_mark != '.' && opts->decimal_mark != ',')
        return bxi_fail(BX_ERROR_ARGUMENT, "the decimal mark is '.' or ',', not '%c'", opts->decimal_mark);
    if (opts->delimiter && strchr("\"\r\n.+-eE0123456789", opts->delimiter))
        return bxi_fail(BX_ERROR_ARGUMENT, "the delimiter cannot be a quote, a line end or part of a number");
    if (opts->skip_lines < 0) return bxi_fail(BX_ERROR_ARGUMENT, "skip_lines cannot be negative");
    for (size_t i = 0; i < opts->text_column_count; i++)
        if (!opts->text_columns || !opts->text_columns[i])
            return bxi_fail(BX_ERROR_ARGUMENT, "text column %zu is NULL", i);
    if ((unsigned)opts->header > BX_CSV_HEADER_ABSENT)
        return bxi_fail(BX_ERROR_ARGUMENT, "%d is not a choice of header", (int)opts->header);
    return BX_OK;
}

bx_table *bxi_parse_csv(bxi_input *input, const bx_csv_opts *opts) {
    bxi_csv_reader self = {.layout.input = input};
    char *text = NULL;
    if (bxi_csv_read_options(&self.layout.opts, opts) || check_line_lengths(input) ||
        bxi_input_text(input, &text))
        return NULL;
    bxi_csv_splitter_init(&self.layout.splitter);
    self.table = bxi_calloc(1, sizeof *self.table);
    if (self.table) self.table->names = bxi_calloc(1, sizeof(bx_strings));
    bx_status status = self.table && self.table->names ? read_table(&self, text) : BX_ERROR_MEMORY;
    bxi_csv_splitter_clear(&self.layout.splitter);
    bxi_map_clear(&self.class_numbers);
    bxi_map_clear(&self.by_spelling);
    free(self.evidence);
    free(self.values);
    free(text);
    if (status == BX_OK) return self.table;
    bx_table_free(self.table);
    return NULL;
}

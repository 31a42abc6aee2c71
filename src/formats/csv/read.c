/* Reading a table as people and spreadsheets save it. What could mean two things is refused. */
#include "base/map.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/scope.h"
#include "formats/csv/layout.h"
#include "formats/csv/table.h"
#include "formats/parsers.h"

#include <math.h>
#include <string.h>

/* What pandas calls an index that it has read back as a column. */
#define UNNAMED "Unnamed: "

enum {
    MAX_LINE = 16 << 20,
    SHOWN_CLASSES = 8
};

typedef struct reader {
    bxi_csv_layout layout;
    size_t first, end;             /* the columns in use: spreadsheets add empty ones on either side */
    bool header_skips_index;       /* its first name is the second column's */
    bxi_column_evidence *evidence; /* for each column up to `end` */
    bxi_map class_numbers;         /* by column and text, in order of appearance */
    double *values;
    size_t count, capacity;
    bx_table *table;
} reader;

/* ---- The columns ---- */

static bx_status survey_columns(reader *self) {
    bxi_csv_splitter *splitter = &self->layout.splitter;
    bxi_csv_cursor cursor = self->layout.data;
    bxi_csv_row row = bxi_csv_split_filled(splitter, &cursor);
    size_t limit = row.cells > self->layout.header.cells ? row.cells : self->layout.header.cells;
    self->evidence = bxi_calloc(limit, sizeof *self->evidence);
    if (!self->evidence) return BX_ERROR_MEMORY;
    for (self->first = row.first; row.cells; row = bxi_csv_split_filled(splitter, &cursor)) {
        if (row.first < self->first) self->first = row.first;
        if (row.end > self->end && row.end <= limit) self->end = row.end;
        bxi_cell cell = {0};
        for (size_t i = 0; i < limit && bxi_csv_next_cell(splitter, &cell); i++)
            bxi_column_observe(&self->evidence[i], &cell);
    }
    return BX_OK;
}

/* A lone word above several columns is a title. Any wider header makes its columns count even if they are
 * empty. */
static bx_status fit_header(reader *self) {
    bxi_csv_layout *layout = &self->layout;
    bxi_csv_row *header = &layout->header;
    if (header->end - header->first == 1 && self->end - self->first > 1 && header->end < self->end)
        *header = (bxi_csv_row){0};
    if (!header->cells || *header->start.at == '#') return BX_OK;
    bxi_csv_cursor cursor = layout->data;
    bxi_csv_row row = bxi_csv_split_filled(&layout->splitter, &cursor);
    if (header->first < self->first || !self->end) self->first = header->first;
    if (!self->end || (header->end > self->end && header->cells <= row.cells)) self->end = header->end;
    /* R quotes its names, and gives none to the rows' own. */
    self->header_skips_index =
        header->cells + 1 == self->end && *header->start.at == '"' && *row.start.at == '"';
    if (header->cells >= self->end || self->header_skips_index ||
        bxi_csv_is_prose(layout, header->start, row.start))
        return BX_OK;
    return bxi_damaged(layout->input, "line %zu, column %zu: the row has %zu cells, and the header has %zu",
                       row.start.line, header->cells + 1, self->end, header->cells);
}

static bx_status add_name(reader *self, const char *name, size_t column) {
    /* NumPy writes its header as a comment. */
    if (column == 0 && strncmp(name, "# ", 2) == 0) name += 2;
    bool is_guarded = name[0] == '\'' && name[1] && strchr(BXI_FORMULA_STARTS, name[1]);
    return bxi_strings_adopt(self->table->names, bxi_strdup(name + is_guarded));
}

/* Columns without a name that come before the named ones are the rows' index, and no data. */
static bx_status read_names(reader *self) {
    bxi_csv_layout *layout = &self->layout;
    if (!layout->header.cells) return BX_OK;
    bxi_csv_cursor cursor = layout->header.start;
    (void)bxi_csv_split(&layout->splitter, &cursor);
    bxi_cell cell = {0};
    for (size_t column = 0; column < self->end; column++) {
        bool has_name =
            !(column == 0 && self->header_skips_index) && bxi_csv_next_cell(&layout->splitter, &cell);
        const char *name = has_name ? cell.text : "";
        bool is_unnamed = !*name || strncmp(name, UNNAMED, strlen(UNNAMED)) == 0;
        if (column == self->first && column + 1 < self->end && is_unnamed) {
            bxi_log(BX_LOG_INFO, "%s: leaving out column %zu, an index without a name", layout->input->name,
                    column + 1);
            self->first++;
        }
        if (column >= self->first) BXI_TRY(add_name(self, name, column));
    }
    return BX_OK;
}

static bx_status mark_as_text(reader *self, const char *name) {
    const bx_strings *names = self->table->names;
    char *end = NULL;
    size_t column = strtoul(name, &end, 10) - 1;
    if (*end) column = self->end;
    for (size_t i = names->count; i-- > 0;)
        if (strcmp(names->items[i], name) == 0) column = self->first + i;
    if (column < self->first || column >= self->end)
        return bxi_fail(BX_ERROR_ARGUMENT, "%s: it has no column \"%s\"", self->layout.input->name, name);
    self->evidence[column] = (bxi_column_evidence){.lead_of_words = 1};
    return BX_OK;
}

static bx_status find_text_columns(reader *self) {
    const bx_csv_opts *opts = &self->layout.opts;
    for (size_t i = 0; i < opts->text_column_count; i++) BXI_TRY(mark_as_text(self, opts->text_columns[i]));
    bx_table *table = self->table;
    table->columns = self->end - self->first;
    table->classes = bxi_calloc(table->columns, sizeof(bx_strings *));
    for (size_t i = 0; table->classes && i < table->columns; i++)
        if (bxi_column_is_text(self->evidence[self->first + i]) &&
            !(table->classes[i] = bxi_calloc(1, sizeof(bx_strings))))
            return BX_ERROR_MEMORY;
    return table->classes ? BX_OK : BX_ERROR_MEMORY;
}

/* The first cell that reads only one way decides. Without one, 1,234 is ambiguous, as is 1.234 among
 * semicolons. */
static bx_status find_decimal_mark(reader *self) {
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

/* ---- The values ---- */

static bx_status read_class(reader *self, size_t index, const char *text, double *value) {
    bx_strings *classes = self->table->classes[index];
    uint64_t key = bxi_name_key(text, index);
    size_t number = classes->count;
    if (!bxi_map_get(&self->class_numbers, key, &number)) {
        BXI_TRY(bxi_map_put(&self->class_numbers, key, number));
        BXI_TRY(bxi_strings_adopt(classes, bxi_strdup(text)));
    }
    *value = (double)number;
    return BX_OK;
}

/* NULL, or what is wrong with the cell. */
static const char *read_number(const bxi_cell *cell, char mark, bool is_in_first_row, double *value) {
    if (bxi_cell_number(cell, mark, value))
        return bxi_cell_was_rounded(cell, mark, *value)
                   ? "has more digits than f64 holds: if it identifies something, name its column as text"
                   : NULL;
    if (bxi_cell_number(cell, mark == '.' ? ',' : '.', value))
        return "has another decimal mark than the rest of the file";
    return is_in_first_row
               ? "is not a number: correct it, name its column as text, or skip the lines above the header"
               : "is not a number: correct it, or name its column as text";
}

static bx_status read_cell(reader *self, const bxi_cell *cell, size_t line, size_t column) {
    const bx_csv_opts *opts = &self->layout.opts;
    bool is_text = self->table->classes[column - self->first];
    const char *fault = NULL;
    double value = NAN;
    if (bxi_cell_is_missing(cell) || (is_text && bxi_cell_is_word(cell, "nan")))
        fault = opts->allow_missing ? NULL : "is a missing value: fill it in, or allow missing values";
    else if (is_text)
        BXI_TRY(read_class(self, column - self->first, cell->text, &value));
    else
        fault = read_number(cell, opts->decimal_mark, self->count < self->table->columns, &value);
    if (fault) return bxi_csv_bad_cell(&self->layout, line, column, *cell, fault);
    BXI_TRY(bxi_reserve(&self->values, &self->capacity, self->count + 1, sizeof value));
    self->values[self->count++] = value;
    return BX_OK;
}

static bx_status read_row(reader *self, const bxi_csv_row *row) {
    bxi_cell cell = {0};
    for (size_t column = 0; column < self->end && bxi_csv_next_cell(&self->layout.splitter, &cell); column++)
        if (column >= self->first) BXI_TRY(read_cell(self, &cell, row->start.line, column));
    if (row->cells >= self->end && row->end <= self->end) return BX_OK;
    size_t cells = row->cells < self->end ? row->cells : row->end;
    return bxi_damaged(self->layout.input,
                       "line %zu, column %zu: the row has %zu cells, and the table has %zu", row->start.line,
                       (cells < self->end ? cells : self->end) + 1, cells, self->end);
}

static bx_status read_rows(reader *self) {
    for (bxi_csv_cursor cursor = self->layout.data; *cursor.at;) {
        bxi_csv_row row = bxi_csv_split(&self->layout.splitter, &cursor);
        bool is_all_missing = self->layout.opts.allow_missing && row.cells >= self->end &&
                              (row.cells > 1 || *row.start.at == '"');
        if (row.end || is_all_missing) BXI_TRY(read_row(self, &row));
    }
    return self->layout.splitter.cells.failed ? BX_ERROR_MEMORY : BX_OK;
}

static void note_classes(const reader *self, size_t index) {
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
static bx_status sort_classes(reader *self, size_t index) {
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

static bx_status read_table(reader *self, const char *text) {
    BXI_TRY(bxi_csv_find_layout(&self->layout, text));
    BXI_TRY(survey_columns(self));
    BXI_TRY(bx_scope_status());
    BXI_TRY(fit_header(self));
    if (!self->end) return bxi_damaged(self->layout.input, "it holds no numbers");
    BXI_TRY(read_names(self));
    BXI_TRY(find_text_columns(self));
    BXI_TRY(find_decimal_mark(self));
    BXI_TRY(read_rows(self));
    bx_table *table = self->table;
    for (size_t i = 0; i < table->columns; i++)
        if (table->classes[i]) BXI_TRY(sort_classes(self, i));
    bx_shape shape = BX_SHAPE((int64_t)(self->count / table->columns), (int64_t)table->columns);
    table->values = bx_keep(bx_from_host(self->values, shape, BX_OPTS(tensor, .dtype = BX_F64)));
    return bx_scope_status();
}

/* ---- The file ---- */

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
    reader self = {.layout.input = input};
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
    free(self.evidence);
    free(self.values);
    free(text);
    if (status == BX_OK) return self.table;
    bx_table_free(self.table);
    return NULL;
}

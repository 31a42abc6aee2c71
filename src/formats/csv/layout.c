#include "formats/csv/layout.h"

#include "base/memory.h"

#include <math.h>
#include <string.h>

enum {
    /* The delimiter and the table's start are looked for in this many rows that are not blank. */
    SAMPLE_ROWS = 200,
    SHOWN_CHARACTERS = 40,
    FIRST_YEAR = 1800,
    LAST_YEAR = 2200,
    LONG_COUNT = 8
};

/* What a row holds. Every cell that is not empty counts as one of the first five. */
typedef struct summary {
    bxi_csv_row row;
    size_t numbers, number_like, missing;
    size_t texts; /* in the columns of text */
    size_t words; /* in the others */
    size_t vague; /* those words that are quantities or placeholders */
} summary;

typedef struct sample {
    summary rows[SAMPLE_ROWS];
    size_t count;
} sample;

bx_status bxi_csv_bad_cell(const bxi_csv_layout *self, size_t line, size_t column, bxi_cell cell,
                           const char *cause) {
    return bxi_damaged(self->input, "line %zu, column %zu: \"%.*s\" %s", line, column + 1,
                       (int)(cell.length < SHOWN_CHARACTERS ? cell.length : SHOWN_CHARACTERS), cell.text,
                       cause);
}

/* ---- Sampling ---- */

static size_t numeric(const summary *s) {
    return s->numbers + s->number_like;
}

static size_t filled(const summary *s) {
    return numeric(s) + s->missing + s->texts + s->words;
}

static size_t width(const summary *s) {
    return s->row.end - s->row.first;
}

/* In a column of text, #ff0000 and #1 are values. */
static bool is_comment(const char *line, bool starts_with_text) {
    if (*line != '#' || strncmp(line, "#N/A", 4) == 0 || bxi_failed_formula_length(line)) return false;
    return !starts_with_text || line[1] == ' ';
}

static summary summarise(const bxi_csv_splitter *splitter, bxi_csv_row row,
                         const bxi_column_evidence *columns, size_t column_count) {
    summary s = {row};
    bool is_all_words = is_comment(row.start.at, column_count && bxi_column_is_text(columns[0]));
    size_t column = 0;
    for (bxi_cell cell = {0}; bxi_csv_next_cell(splitter, &cell); column++) {
        if (!cell.length) continue;
        bxi_cell_kind kind = is_all_words ? BXI_CELL_WORD : bxi_cell_kind_of(&cell);
        if (!is_all_words && column < column_count && bxi_column_is_text(columns[column])) {
            s.texts++;
            continue;
        }
        s.missing += kind == BXI_CELL_MISSING;
        s.numbers += kind == BXI_CELL_NUMBER;
        s.number_like += kind == BXI_CELL_NUMBER_LIKE;
        s.vague += kind == BXI_CELL_QUANTITY || kind == BXI_CELL_PLACEHOLDER;
        s.words += kind == BXI_CELL_QUANTITY || kind == BXI_CELL_PLACEHOLDER || kind == BXI_CELL_WORD;
    }
    return s;
}

static void summarise_rows(bxi_csv_splitter *splitter, bxi_csv_cursor cursor,
                           const bxi_column_evidence *columns, size_t column_count, sample *found) {
    for (found->count = 0; found->count < SAMPLE_ROWS; found->count++) {
        bxi_csv_row row = bxi_csv_split_filled(splitter, &cursor);
        if (!row.cells) break;
        found->rows[found->count] = summarise(splitter, row, columns, column_count);
    }
}

/* The `end` that the most rows have. Titles come first, so later rows win ties. */
static size_t usual_end(const sample *found, bool needs_numbers, size_t *rows) {
    size_t usual = *rows = 0;
    for (const summary *s = found->rows; s < found->rows + found->count; s++) {
        size_t alike = 0;
        for (const summary *other = found->rows; other <= s; other++)
            alike += other->row.end == s->row.end && (other->numbers || !needs_numbers);
        if (!alike || alike < *rows) continue;
        usual = s->row.end;
        *rows = alike;
    }
    return usual;
}

/* The rows that have numbers show which columns are text, and words there are then no sign of a title. */
static bx_status take_sample(bxi_csv_splitter *splitter, bxi_csv_cursor top, sample *found) {
    summarise_rows(splitter, top, NULL, 0, found);
    size_t rows = 0, end = usual_end(found, true, &rows), mixed = 0;
    for (const summary *s = found->rows; s < found->rows + found->count; s++) mixed += s->numbers && s->words;
    if (!mixed) return BX_OK;
    bxi_column_evidence *columns = bxi_calloc(end, sizeof *columns);
    if (!columns) return BX_ERROR_MEMORY;
    for (const summary *s = found->rows; s < found->rows + found->count; s++) {
        if (!s->numbers || s->row.end != end) continue;
        bxi_csv_cursor cursor = s->row.start;
        (void)bxi_csv_split(splitter, &cursor);
        bxi_cell cell = {0};
        for (size_t i = 0; i < end && bxi_csv_next_cell(splitter, &cell); i++)
            bxi_column_observe(&columns[i], &cell);
    }
    summarise_rows(splitter, top, columns, end, found);
    free(columns);
    return BX_OK;
}

/* ---- The delimiter ---- */

/* In order of weight. The last decides only for a table without numbers. */
typedef struct merit {
    size_t clean_rows, numbers, even_rows;
} merit;

static merit merit_of(const sample *found, char delimiter, bool has_rival) {
    merit total = {0};
    for (const summary *s = found->rows; s < found->rows + found->count; s++) {
        bool is_clean = s->numbers && !s->words && !s->number_like;
        /* Prose has spaces too, so they count only in clean rows, and beside text only as a last resort. */
        if (s->row.cells < 2 || (delimiter == ' ' && (!is_clean || (s->texts && has_rival)))) continue;
        total.clean_rows += is_clean;
        total.numbers += s->numbers;
    }
    if (usual_end(found, false, &total.even_rows) < 2) total.even_rows = 0;
    return total;
}

/* Spaces also group thousands, so more numbers are no argument for them. */
static bool is_better(merit a, merit b, char delimiter) {
    if (a.clean_rows != b.clean_rows || delimiter == ' ') return a.clean_rows > b.clean_rows;
    return a.numbers != b.numbers ? a.numbers > b.numbers : !a.numbers && a.even_rows > b.even_rows;
}

/* Earlier candidates win ties. */
static bx_status find_delimiter(bxi_csv_layout *self, bxi_csv_cursor top, sample *scratch) {
    merit most = {0};
    char best = self->opts.decimal_mark == ',' ? ';' : ',';
    for (const char *candidate = "\t;|, "; *candidate; candidate++) {
        if (*candidate == self->opts.decimal_mark ||
            !strpbrk(top.at, *candidate == ' ' ? " \t" : (char[]){*candidate, '\0'}))
            continue;
        self->splitter.delimiter = *candidate;
        BXI_TRY(take_sample(&self->splitter, top, scratch));
        merit own = merit_of(scratch, *candidate, most.numbers || most.even_rows > scratch->count / 2);
        if (!is_better(own, most, *candidate)) continue;
        best = *candidate;
        most = own;
    }
    self->splitter.delimiter = best;
    return BX_OK;
}

/* ---- The start ---- */

static bool has_spaced_delimiter(const bxi_csv_layout *self, const char *line) {
    return memmem(line, strcspn(line, "\r\n"), (char[]){self->splitter.delimiter, ' '}, 2) != NULL;
}

bool bxi_csv_is_prose(const bxi_csv_layout *self, bxi_csv_cursor row, bxi_csv_cursor below) {
    return self->splitter.delimiter == ' ' || is_comment(row.at, false) ||
           (has_spaced_delimiter(self, row.at) && !has_spaced_delimiter(self, below.at));
}

/* The first clean row, or a row above it whose numbers suggest data with a fault. `count` if there is none.
 */
static size_t first_with_numbers(const sample *found) {
    const summary *end = found->rows + found->count, *clean = found->rows, *s = found->rows;
    while (clean < end && (clean->words || (clean->texts && !numeric(clean)))) clean++;
    if (clean == end)
        for (clean = found->rows; clean < end && !numeric(clean) && clean->vague < clean->words;) clean++;
    if (clean == end) return found->count;
    while (s < clean && !(numeric(s) && width(s) >= width(clean) && s->row.cells <= clean->row.cells + 1))
        s++;
    return (size_t)(s - found->rows);
}

/* An index column may have no name. */
static bool could_be_header(const summary *s, const summary *data) {
    return s->words && s->row.end == data->row.end && filled(s) + 1 >= width(data) &&
           (filled(s) > 1 || width(data) == 1);
}

/* Whether the row just above the data found so far is data too. If it is faulty, reading it then says so. */
static bool is_data_without_numbers(const bxi_csv_layout *self, const sample *found, const summary *s,
                                    const summary *data) {
    const summary *header = s;
    while (header > found->rows && !could_be_header(header - 1, data)) header--;
    header = header > found->rows ? header - 1 : NULL;
    if (!s->words) return header || filled(s) > 1;
    /* Under a title, a lone "Error" or "Trace" is a name. */
    bool is_lone_name = width(data) == 1 && !header;
    if (s->vague == s->words && !is_lone_name && (header || filled(s) >= width(data))) return true;
    if (!header || width(data) == 1 || bxi_csv_is_prose(self, header->row.start, s->row.start)) return false;
    /* Of two full rows of words, only a blank line between them shows that the first is a title. */
    return s->vague || s->row.start.line - header->row.start.line == (size_t)(s - header);
}

/* The numbers of a row, as far as they could be the names of its columns. */
typedef struct run {
    size_t count;
    double first;
    bool counts_up, has_fraction;
} run;

static run run_of(bxi_csv_layout *self, const summary *s) {
    run found = {.counts_up = true};
    bxi_csv_cursor cursor = s->row.start;
    (void)bxi_csv_split(&self->splitter, &cursor);
    double value = 0;
    for (bxi_cell cell = {0}; bxi_csv_next_cell(&self->splitter, &cell);) {
        if (!bxi_cell_number(&cell, '.', &value) && !bxi_cell_number(&cell, ',', &value)) continue;
        if (!found.count) found.first = value;
        found.counts_up &=
            value == found.first + (double)found.count++ && strspn(cell.text, "0123456789") == cell.length;
        found.has_fraction |= value != floor(value);
    }
    return found;
}

static bool is_years(run numbers) {
    return numbers.counts_up && numbers.first >= FIRST_YEAR && numbers.first <= LAST_YEAR;
}

/* pandas numbers its columns from 0, and wide tables name theirs by year. Only above an index is that
 * certain. */
static bx_status check_numeric_header(bxi_csv_layout *self, const summary *s, const summary *next,
                                      bool *is_header) {
    run own = run_of(self, s), below = run_of(self, next);
    bool is_positions = own.count && own.counts_up && own.first == 0;
    *is_header = (is_positions || is_years(own)) && s->row.first == next->row.first + 1 && !s->texts;
    bool is_doubtful = is_positions ? own.count > 2 && !below.counts_up &&
                                          (s->texts || below.has_fraction || own.count >= LONG_COUNT)
                                    : is_years(own) && !is_years(below) && (s->texts || own.count > 1);
    if (*is_header || !is_doubtful) return BX_OK;
    return bxi_csv_bad_cell(self, s->row.start.line, 0,
                            (bxi_cell){s->row.start.at, strcspn(s->row.start.at, "\r\n")},
                            "could be a header or data: say whether there is a header");
}

/* A table of nothing but text starts with its first full row. Only the caller knows whether that is a header.
 */
static bx_status find_start_of_text(const bxi_csv_layout *self, const sample *found, size_t *start) {
    if (!found->count) return bxi_damaged(self->input, "it holds no numbers");
    if (self->opts.header == BX_CSV_HEADER_AUTO)
        return bxi_damaged(self->input,
                           "it holds no numbers: to read a table of text, say whether there is a header");
    size_t rows = 0, end = usual_end(found, false, &rows);
    for (*start = 0; found->rows[*start].row.end != end;) ++*start;
    return BX_OK;
}

static bx_status find_start(bxi_csv_layout *self, const sample *found) {
    size_t start = first_with_numbers(found);
    if (start == found->count) {
        BXI_TRY(find_start_of_text(self, found, &start));
    } else {
        const summary *data = &found->rows[start];
        while (start && is_data_without_numbers(self, found, &found->rows[start - 1], data)) start--;
    }
    const summary *s = &found->rows[start];
    bxi_csv_row above = start ? s[-1].row : (bxi_csv_row){0};
    bool lacks_header = above.end < s->row.end,
         is_header = self->opts.header == BX_CSV_HEADER_PRESENT && lacks_header;
    if (self->opts.header == BX_CSV_HEADER_AUTO && lacks_header && start + 1 < found->count)
        BXI_TRY(check_numeric_header(self, s, s + 1, &is_header));
    self->data = s->row.start;
    if (is_header)
        self->header = bxi_csv_split(&self->splitter, &self->data);
    else if (self->opts.header == BX_CSV_HEADER_ABSENT)
        self->data = !lacks_header && s->row.end > 1 ? above.start : self->data;
    else if (above.end > 1 || s->row.end == 1 ||
             (self->splitter.delimiter == ',' && !self->opts.decimal_mark))
        self->header = above;
    return BX_OK;
}

/* "1,5" under one heading is more likely a decimal comma than two columns. */
static bx_status check_single_column(const bxi_csv_layout *self, const sample *found) {
    if (self->splitter.delimiter != ',' || self->opts.decimal_mark || self->header.end != 1) return BX_OK;
    bxi_cell split = {0};
    size_t line = 0;
    for (const summary *s = found->rows; s < found->rows + found->count; s++) {
        if (s->row.start.at < self->data.at) continue;
        bxi_cell whole = {s->row.start.at, strcspn(s->row.start.at, "\r\n")};
        double value = 0;
        if (!bxi_cell_number(&whole, ',', &value)) return BX_OK;
        if (s->row.cells != 2 || line) continue;
        split = whole;
        line = s->row.start.line;
    }
    return line ? bxi_csv_bad_cell(self, line, 0, split,
                                   "under one heading could be one number or two: set the decimal mark")
                : BX_OK;
}

static bxi_csv_cursor skip_lines(const char *text, int64_t count) {
    bxi_csv_cursor top = {text, 1};
    for (; count > 0 && *top.at; count--, top.line++) {
        top.at += strcspn(top.at, "\r\n");
        top.at += *top.at == '\r';
        top.at += *top.at == '\n';
    }
    return top;
}

bx_status bxi_csv_find_layout(bxi_csv_layout *self, const char *text) {
    /* Excel's way to name the delimiter. */
    bool names_delimiter = strncasecmp(text, "sep=", 4) == 0 && text[4] && !strchr("\"\r\n", text[4]) &&
                           text[5] && strchr("\r\n", text[5]);
    bxi_csv_cursor top = skip_lines(text, self->opts.skip_lines ? self->opts.skip_lines : names_delimiter);
    sample found;
    self->splitter.delimiter = self->opts.delimiter;
    if (!self->opts.delimiter && names_delimiter) self->splitter.delimiter = text[4];
    if (!self->splitter.delimiter) BXI_TRY(find_delimiter(self, top, &found));
    BXI_TRY(take_sample(&self->splitter, top, &found));
    if (self->splitter.cells.failed) return BX_ERROR_MEMORY;
    BXI_TRY(find_start(self, &found));
    return self->opts.delimiter ? BX_OK : check_single_column(self, &found);
}

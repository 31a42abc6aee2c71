/* Reading a table of numbers as people and spreadsheets save it. What could mean two things is refused. */
#include "base/memory.h"
#include "base/options.h"
#include "base/scope.h"
#include "base/string_list.h"
#include "formats/csv_cells.h"
#include "formats/elements.h"
#include "formats/parsers.h"

#include <math.h>
#include <string.h>

/* The delimiter and the table's start are looked for in this many rows that are not blank. */
enum {
    SAMPLE_ROWS = 200,
    MAX_LINE = 16 << 20,
    SHOWN_CHARACTERS = 40
};

/* What a row holds. Cells from `first` up to `end` span those that are not empty. */
typedef struct row {
    bxi_csv_cursor start;
    size_t cells, first, end;
    size_t numbers, number_like, words;
} row;

typedef struct table {
    const bxi_input *input;
    bx_csv_opts opts;
    row header; /* no cells if there is none */
    bxi_csv_cursor data;
    size_t first, end; /* the columns in use: spreadsheets add empty ones on either side */
    double *values;
    size_t count, capacity;
} table;

#define bad_cell(t, line, column, cell, cause)                                                               \
    bxi_damaged((t)->input, "line %zu, column %zu: \"%.*s\" %s", line, (column) + 1,                         \
                (int)((cell).length < SHOWN_CHARACTERS ? (cell).length : SHOWN_CHARACTERS), (cell).text,     \
                cause)

/* Counts only the kinds of cell that are cheap to tell, unless asked to classify. */
static row scan_row(bxi_csv_cursor *cursor, bool classify) {
    row r = {*cursor};
    bool is_comment =
        *cursor->at == '#' && strncmp(cursor->at, "#N/A", 4) != 0 && !bxi_failed_formula_length(cursor->at);
    for (bool more = true; more; r.cells++) {
        bxi_cell cell;
        double value = 0;
        more = bxi_csv_next_cell(cursor, &cell);
        if (cell.length && !r.end) r.first = r.cells;
        if (cell.length) r.end = r.cells + 1;
        if (!classify || bxi_cell_is_missing(&cell)) continue;
        if (is_comment || !bxi_cell_looks_numeric(&cell))
            r.words++;
        else if (bxi_cell_number(&cell, '.', &value) || bxi_cell_number(&cell, ',', &value))
            r.numbers++;
        else
            r.number_like++;
    }
    return r;
}

/* The next row that is not blank; it has no cells at the end of the text. */
static row next_row(bxi_csv_cursor *cursor, bool classify) {
    while (*cursor->at) {
        row r = scan_row(cursor, classify);
        if (r.end) return r;
    }
    return (row){*cursor};
}

/* The delimiter that makes the most rows of nothing but numbers, then the most numbers. Earlier ones win
 * ties. */
static char find_delimiter(const char *text, char decimal_mark) {
    size_t best_rows = 0, best_numbers = 0;
    char best = decimal_mark == ',' ? ';' : ',';
    for (const char *candidate = "\t;|, "; *candidate; candidate++) {
        bxi_csv_cursor cursor = {text, 1, *candidate};
        size_t rows = 0, numbers = 0;
        for (int i = 0; i < SAMPLE_ROWS && *cursor.at && *candidate != decimal_mark; i++) {
            row r = next_row(&cursor, true);
            bool is_clean = r.numbers && !r.words && !r.number_like;
            /* Prose has spaces too, so they count only between numbers. */
            if (r.cells < 2 || (*candidate == ' ' && !is_clean)) continue;
            rows += is_clean;
            numbers += r.numbers;
        }
        /* Spaces also group thousands, so more numbers are no argument for them. */
        if (rows > best_rows || (rows == best_rows && numbers > best_numbers && *candidate != ' ')) {
            best = *candidate;
            best_rows = rows;
            best_numbers = numbers;
        }
    }
    return best;
}

/* A row above the first clean one that may be data with a fault in it, rather than a title or a header. */
static bool may_be_data(const row *r, const row *clean) {
    size_t numeric = r->numbers + r->number_like;
    return numeric && r->end - r->first >= clean->end - clean->first && r->cells <= clean->cells + 1;
}

/* Sets where the data starts, and the header. If data seems to start with a fault, reading it reports that.
 */
static void find_start(table *t, bxi_csv_cursor top) {
    bxi_csv_cursor cursor = top;
    row clean = {0}, faulty = {0};
    for (int i = 0; i < SAMPLE_ROWS && *cursor.at && !clean.cells; i++) {
        row r = next_row(&cursor, true);
        if (r.numbers + r.number_like && !faulty.cells) faulty = r;
        if (!r.words) clean = r;
    }
    cursor = top;
    row above = {0}, r = next_row(&cursor, true);
    if (!clean.cells) clean = faulty.cells ? faulty : r;
    while (r.start.at < clean.start.at && !may_be_data(&r, &clean)) {
        above = r;
        r = next_row(&cursor, true);
    }
    t->data = r.start;
    if (t->opts.header == BX_CSV_HEADER_ABSENT) {
        if (above.end >= r.end && r.end > 1) t->data = above.start;
    } else if (above.cells &&
               (above.end > 1 || r.end == 1 || (t->opts.delimiter == ',' && !t->opts.decimal_mark))) {
        t->header = above;
    }
    bool header_is_numeric = !above.cells || above.end < r.end;
    if (t->opts.header == BX_CSV_HEADER_PRESENT && header_is_numeric) {
        t->header = r;
        t->data = cursor;
    }
}

/* "1,5" under one heading is more likely a decimal comma than two columns. */
static bx_status check_single_column(table *t) {
    if (t->opts.delimiter != ',' || t->opts.decimal_mark || t->header.end != 1) return BX_OK;
    bxi_csv_cursor cursor = t->data;
    row split = {0};
    for (int i = 0; i < SAMPLE_ROWS && *cursor.at; i++) {
        row r = next_row(&cursor, false);
        bxi_cell whole = {r.start.at, strcspn(r.start.at, "\r\n")};
        double value = 0;
        if (r.cells && !bxi_cell_number(&whole, ',', &value)) return BX_OK;
        if (r.cells == 2 && !split.cells) split = r;
    }
    bxi_cell shown = {split.start.at, split.cells ? strcspn(split.start.at, "\r\n") : 0};
    return !split.cells ? BX_OK
                        : bad_cell(t, split.start.line, (size_t)0, shown,
                                   "under one heading could be one number or two: set the decimal mark");
}

/* The first cell that reads only one way decides. Without one, 1,234 is ambiguous, as is 1.234 among
 * semicolons. */
static bx_status find_decimal_mark(table *t) {
    bxi_csv_cursor cursor = t->data;
    bxi_cell cell, doubtful = {0};
    size_t doubtful_line = 0, doubtful_column = 0;
    for (size_t column = 0; *cursor.at && !t->opts.decimal_mark;) {
        size_t line = cursor.line;
        bool more = bxi_csv_next_cell(&cursor, &cell), has_comma = memchr(cell.text, ',', cell.length);
        if (has_comma || memchr(cell.text, '.', cell.length)) {
            double value = 0;
            bool by_point = bxi_cell_number(&cell, '.', &value),
                 by_comma = bxi_cell_number(&cell, ',', &value);
            if (by_point != by_comma) t->opts.decimal_mark = by_point ? '.' : ',';
            if (by_point && by_comma && !doubtful.text && (has_comma || cursor.delimiter == ';')) {
                doubtful = cell;
                doubtful_line = line;
                doubtful_column = column;
            }
        }
        column = more ? column + 1 : 0;
    }
    if (t->opts.decimal_mark) return BX_OK;
    t->opts.decimal_mark = '.';
    return !doubtful.text ? BX_OK
                          : bad_cell(t, doubtful_line, doubtful_column, doubtful,
                                     "could have decimals or thousands: set the decimal mark");
}

/* A lone word above several columns is a title. Any wider header makes its columns count even if they are
 * empty. */
static void find_columns(table *t) {
    bxi_csv_cursor cursor = t->data;
    row r = next_row(&cursor, false);
    size_t limit = r.cells > t->header.cells ? r.cells : t->header.cells;
    t->first = r.first;
    for (; r.cells; r = next_row(&cursor, false)) {
        if (r.first < t->first) t->first = r.first;
        if (r.end > t->end && r.end <= limit) t->end = r.end;
    }
    if (t->header.end - t->header.first == 1 && t->end - t->first > 1 && t->header.end < t->end)
        t->header = (row){0};
    if (t->header.cells && *t->header.start.at != '#') {
        if (t->header.first < t->first || !t->end) t->first = t->header.first;
        if (t->header.end > t->end && t->header.cells <= scan_row((bxi_csv_cursor[]){t->data}, false).cells)
            t->end = t->header.end;
        if (!t->end) t->end = t->header.end;
    }
}

static bx_status read_cell(table *t, const bxi_cell *cell, size_t line, size_t column) {
    double value = NAN, other = 0;
    char mark = t->opts.decimal_mark;
    if (bxi_cell_is_missing(cell)) {
        if (!t->opts.allow_missing) return bad_cell(t, line, column, *cell, "is a missing value");
    } else if (!bxi_cell_number(cell, mark, &value)) {
        return bad_cell(t, line, column, *cell,
                        bxi_cell_number(cell, mark == '.' ? ',' : '.', &other)
                            ? "has another decimal mark than the rest of the file"
                            : "is not a number");
    }
    BXI_TRY(bxi_reserve(&t->values, &t->capacity, t->count + 1, sizeof value));
    t->values[t->count++] = value;
    return BX_OK;
}

static bx_status read_row(table *t, const row *r) {
    bxi_csv_cursor cursor = r->start;
    for (size_t column = 0; column < t->end && column < r->cells; column++) {
        bxi_cell cell;
        (void)bxi_csv_next_cell(&cursor, &cell);
        if (column >= t->first) BXI_TRY(read_cell(t, &cell, r->start.line, column));
    }
    if (r->cells >= t->end && r->end <= t->end) return BX_OK;
    size_t cells = r->cells < t->end ? r->cells : r->end;
    return bxi_damaged(t->input, "line %zu, column %zu: the row has %zu cells, and the table has %zu",
                       r->start.line, (cells < t->end ? cells : t->end) + 1, cells, t->end);
}

static bx_status read_rows(table *t) {
    for (bxi_csv_cursor cursor = t->data; *cursor.at;) {
        row r = scan_row(&cursor, false);
        bool all_missing = t->opts.allow_missing && r.cells >= t->end && (r.cells > 1 || *r.start.at == '"');
        if (r.end || all_missing) BXI_TRY(read_row(t, &r));
    }
    return BX_OK;
}

static char *name_of(bxi_cell cell) {
    char *name = bxi_calloc(cell.length + 1, 1), *to = name;
    bool guarded = cell.length > 1 && *cell.text == '\'' && strchr(BXI_FORMULA_STARTS, cell.text[1]);
    for (size_t i = guarded; name && i < cell.length; i++) {
        *to++ = cell.text[i];
        i += cell.quoted && cell.text[i] == '"';
    }
    return name;
}

static bx_status read_names(const table *t, bx_strings *names) {
    bxi_csv_cursor cursor = t->header.start;
    bool more = t->header.cells > 0;
    /* NumPy writes its header as a comment. */
    if (more && strncmp(cursor.at, "# ", 2) == 0) cursor.at += 2;
    for (size_t column = 0; t->header.cells && column < t->end; column++) {
        bxi_cell cell = {""};
        if (more) more = bxi_csv_next_cell(&cursor, &cell);
        if (column >= t->first) BXI_TRY(bxi_strings_adopt(names, name_of(cell)));
    }
    return BX_OK;
}

static bx_status read_table(table *t, const char *text, bx_strings *names) {
    bxi_csv_cursor top = {text, 1, t->opts.delimiter};
    if (strncasecmp(text, "sep=", 4) == 0 && text[4] && text[5] && strchr("\r\n", text[5])) {
        if (!top.delimiter) top.delimiter = text[4];
        top.at += 5;
    }
    if (!top.delimiter) top.delimiter = find_delimiter(text, t->opts.decimal_mark);
    bool delimiter_was_given = t->opts.delimiter;
    t->opts.delimiter = top.delimiter;
    find_start(t, top);
    if (!delimiter_was_given) BXI_TRY(check_single_column(t));
    BXI_TRY(find_decimal_mark(t));
    find_columns(t);
    if (!t->end) return bxi_damaged(t->input, "it holds no numbers");
    BXI_TRY(read_rows(t));
    return names ? read_names(t, names) : BX_OK;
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
    if ((unsigned)opts->header > BX_CSV_HEADER_ABSENT)
        return bxi_fail(BX_ERROR_ARGUMENT, "%d is not a choice of header", (int)opts->header);
    return BX_OK;
}

bx_status bxi_parse_csv(bxi_input *input, const bx_csv_opts *opts, bx_strings *names, bx_tensor **result) {
    table t = {input};
    char *text = NULL;
    BXI_TRY(bxi_csv_read_options(&t.opts, opts));
    BXI_TRY(check_line_lengths(input));
    BXI_TRY(bxi_input_text(input, &text));
    bx_status status = read_table(&t, text, names);
    free(text);
    if (status == BX_OK) {
        int64_t columns = (int64_t)(t.end - t.first);
        *result = bx_from_host(t.values, BX_SHAPE((int64_t)t.count / columns, columns),
                               BX_OPTS(tensor, .dtype = BX_F64));
        status = bx_status_of(*result);
    }
    free(t.values);
    return status;
}

bx_tensor *bx_read_csv(const char *path, bx_strings **column_names, const bx_csv_opts *opts) {
    bx_scope scope = bx_scope_begin();
    bx_strings *names = bxi_calloc(1, sizeof *names);
    bx_tensor *result = NULL;
    bxi_input input = {0};
    if (names && bxi_input_open(&input, path) == BX_OK) (void)bxi_parse_csv(&input, opts, names, &result);
    bxi_input_close(&input);
    result = bx_scope_return(scope, result);
    bool wanted = column_names && bx_status_of(result) == BX_OK;
    if (column_names) *column_names = wanted ? names : NULL;
    if (!wanted) bx_strings_free(names);
    return result;
}

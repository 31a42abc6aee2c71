/*
 * Such a table may hold nothing but text, so its numbers cannot show where it starts. Its file names do: the
 * delimiter is the one that sets most of them apart, and the header is the row above the first.
 */
#include "data/image_table.h"

#include "base/memory.h"
#include "core/tensor.h"
#include "image/codecs.h"

#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <utf8proc.h>

enum {
    SAMPLE_ROWS = 100,
    MOST_COLUMNS = 1 << 14,
    MOST_BYTES = 1 << 30,
    SHOWN_CHARACTERS = 60
};

/* ---- Files ---- */

static bool is_file(const char *folder, const char *name) {
    char path[PATH_MAX];
    struct stat about;
    return snprintf(path, sizeof path, "%s/%s", *name == '/' ? "" : folder, name) < PATH_MAX &&
           stat(path, &about) == 0 && S_ISREG(about.st_mode);
}

/* Windows writes backslashes, and macOS decomposes accents, in tables and in file names alike. */
static char *spell_as_on_disk(const char *folder, const char *name) {
    while (!strncmp(name, "./", strlen("./"))) name += strlen("./");
    char *path = bxi_strdup(name);
    if (!path || is_file(folder, path)) return path;
    for (char *at = path; (at = strchr(at, '\\'));) *at = '/';
    static const utf8proc_option_t forms[] = {UTF8PROC_COMPOSE, UTF8PROC_DECOMPOSE};
    for (size_t i = 0; i < BXI_COUNT(forms) && !is_file(folder, path); i++) {
        utf8proc_int32_t codes[PATH_MAX];
        utf8proc_ssize_t count = utf8proc_decompose((const utf8proc_uint8_t *)path, 0, codes, PATH_MAX - 1,
                                                    forms[i] | UTF8PROC_NULLTERM);
        if (count < 0 || count >= PATH_MAX || utf8proc_reencode(codes, count, forms[i]) < 0 ||
            !is_file(folder, (char *)codes))
            continue;
        free(path);
        return bxi_strdup((char *)codes);
    }
    return path;
}

/* A name that leads to a file counts for more than one that only looks like an image's. */
static size_t likeness_to_image(const char *folder, const bxi_cell *cell) {
    if (!cell->length) return 0;
    if (bxi_has_image_extension(cell->text)) return is_file(folder, cell->text) ? SAMPLE_ROWS : 1;
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", *cell->text == '/' ? "" : folder, cell->text);
    return is_file(folder, cell->text) && bxi_starts_as_image(path) ? SAMPLE_ROWS : 0;
}

/* ---- Finding the table ---- */

typedef struct reading {
    bxi_image_table *table;
    bxi_csv_splitter splitter;
    char *text;
} reading;

static bx_status weigh_delimiter(reading *self, char delimiter, size_t *most) {
    bx_scope scope = bx_scope_begin();
    size_t *weights = bxi_scope_alloc(MOST_COLUMNS, sizeof *weights);
    bxi_csv_cursor cursor = {.at = self->text, .line = 1};
    self->splitter.delimiter = delimiter;
    for (int i = 0; weights && i < SAMPLE_ROWS; i++) {
        if (bxi_csv_split_filled(&self->splitter, &cursor).end < 2) continue;
        bxi_cell cell = {0};
        for (size_t column = 0; column < MOST_COLUMNS && bxi_csv_next_cell(&self->splitter, &cell); column++)
            weights[column] += likeness_to_image(self->table->folder, &cell);
    }
    for (size_t column = 0; weights && column < MOST_COLUMNS; column++) {
        if (weights[column] <= *most) continue;
        *most = weights[column];
        self->table->delimiter = delimiter;
        self->table->file_column = column;
    }
    return bxi_scope_finish(scope);
}

/* Leaves the table's delimiter zero if no row names an image. */
static bx_status find_delimiter(reading *self) {
    const bxi_input *input = self->table->input;
    if (input->size > MOST_BYTES)
        return bxi_damaged(input, "it is larger than the limit of 1 GiB for a table");
    BXI_TRY(bxi_input_text(input, &self->text));
    size_t most = 0;
    for (const char *candidate = "\t;|, "; *candidate; candidate++)
        if (strchr(self->text, *candidate) && (*candidate != ' ' || !most))
            BXI_TRY(weigh_delimiter(self, *candidate, &most));
    self->splitter.delimiter = self->table->delimiter;
    return bx_scope_status();
}

static bxi_cell cell_at(const bxi_csv_splitter *splitter, size_t column) {
    bxi_cell cell = {0};
    for (size_t i = 0; i <= column; i++)
        if (!bxi_csv_next_cell(splitter, &cell)) return (bxi_cell){.text = ""};
    return cell;
}

/* ---- Its cells ---- */

static bx_status add_cell(bxi_image_table *self, const char *text) {
    BXI_TRY(bxi_reserve(&self->starts, &self->start_capacity, self->start_count + 1, sizeof *self->starts));
    self->starts[self->start_count++] = self->text.length;
    bxi_text_append(&self->text, text, strlen(text) + 1);
    return self->text.failed ? BX_ERROR_MEMORY : BX_OK;
}

/* The splitter's latest row, after `skipped` empty cells, and with as many more as it lacks. */
static bx_status add_cells(reading *self, size_t skipped) {
    bxi_cell cell = {0};
    for (size_t column = 0; column < self->table->columns; column++)
        BXI_TRY(add_cell(self->table,
                         column >= skipped && bxi_csv_next_cell(&self->splitter, &cell) ? cell.text : ""));
    return BX_OK;
}

static bx_status number_columns(bxi_image_table *table) {
    for (size_t column = 0; column < table->columns; column++) {
        char number[24];
        (void)snprintf(number, sizeof number, "%zu", column + 1);
        BXI_TRY(add_cell(table, number));
    }
    return BX_OK;
}

/* Leaves the cursor at the first row of data. */
static bx_status read_header(reading *self, bxi_csv_cursor *cursor) {
    bxi_image_table *table = self->table;
    bxi_csv_row above = {0}, row;
    for (;; above = row) {
        row = bxi_csv_split_filled(&self->splitter, cursor);
        bxi_cell file = cell_at(&self->splitter, table->file_column);
        if (!row.cells || (row.end > 1 && likeness_to_image(table->folder, &file))) break;
        /* A row that has lost its file name is no header, if a full row of names is just above it. */
        if (!file.length && above.end > table->file_column && above.end - above.first > 1 &&
            row.start.line == above.start.line + 1 && row.end > 1 && row.cells == above.cells &&
            row.end - row.first < above.end - above.first)
            break;
    }
    BXI_TRY(bx_scope_status());
    *cursor = row.start;
    /* R quotes its names, and gives none to the rows' own. */
    size_t skipped =
        above.cells + 1 == row.cells && above.cells > 1 && *above.start.at == '"' && *row.start.at == '"';
    table->has_header = above.end - above.first > 1 && above.end + skipped > table->file_column;
    table->columns = table->has_header ? above.end + skipped : row.end;
    if (table->columns > MOST_COLUMNS)
        return bxi_damaged(table->input, "it has more than the limit of %d columns", MOST_COLUMNS);
    if (!table->has_header) return number_columns(table);
    (void)bxi_csv_split(&self->splitter, &above.start);
    return add_cells(self, skipped);
}

static bool repeats_header(const bxi_image_table *self, size_t row) {
    for (size_t column = 0; column < self->columns; column++)
        if (strcmp(bxi_image_table_cell(self, row, column).text, bxi_image_table_name(self, column)) != 0)
            return false;
    return true;
}

static bx_status read_rows(reading *self) {
    bxi_image_table *table = self->table;
    BXI_TRY(find_delimiter(self));
    if (!table->delimiter)
        return bxi_damaged(table->input, "no column names image files. A table needs one of paths, relative "
                                         "to it and with their extensions, and one of targets");
    bxi_csv_cursor cursor = {.at = self->text, .line = 1};
    BXI_TRY(read_header(self, &cursor));
    for (bxi_csv_row row; (row = bxi_csv_split_filled(&self->splitter, &cursor)).cells;) {
        if (row.end > table->columns)
            return bxi_damaged(table->input,
                               "line %zu: the row has %zu cells, and the table has %zu. Put a cell that "
                               "holds the delimiter in quotes",
                               row.start.line, row.end, table->columns);
        BXI_TRY(bxi_reserve(&table->lines, &table->line_capacity, table->rows + 1, sizeof *table->lines));
        table->lines[table->rows] = row.start.line;
        BXI_TRY(add_cells(self, 0));
        /* Tables that were joined end to end have their header more than once. */
        if (repeats_header(table, table->rows))
            table->start_count -= table->columns;
        else
            table->rows++;
    }
    return bx_scope_status();
}

static bx_status with_reading(bxi_image_table *table, bx_status (*step)(reading *self)) {
    reading self = {.table = table};
    bxi_csv_splitter_init(&self.splitter);
    bx_status status = step(&self);
    bxi_csv_splitter_clear(&self.splitter);
    free(self.text);
    return status;
}

bx_status bxi_image_table_detect(bxi_image_table *self, bool *names_images) {
    bx_scope attempt = bxi_attempt_begin();
    with_reading(self, find_delimiter);
    *names_images = self->delimiter != 0;
    if (bxi_attempt_end(attempt, NULL, 0) != BX_ERROR_MEMORY) return BX_OK;
    return bxi_fail(BX_ERROR_MEMORY, "out of memory reading %s", self->input->name);
}

bx_status bxi_image_table_read(bxi_image_table *self) {
    return with_reading(self, read_rows);
}

void bxi_image_table_clear(bxi_image_table *self) {
    free(self->text.data);
    free(self->starts);
    free(self->lines);
}

const char *bxi_image_table_name(const bxi_image_table *self, size_t column) {
    return self->text.data + self->starts[column];
}

bxi_cell bxi_image_table_cell(const bxi_image_table *self, size_t row, size_t column) {
    const char *text = self->text.data + self->starts[(row + 1) * self->columns + column];
    return (bxi_cell){.text = text, .length = strlen(text)};
}

char *bxi_image_table_file(const bxi_image_table *self, size_t row) {
    bxi_cell cell = bxi_image_table_cell(self, row, self->file_column);
    char *path = spell_as_on_disk(self->folder, cell.text);
    if (!path || is_file(self->folder, path)) return path;
    free(path);
    bxi_input_raise(
        self->input, BX_ERROR_FILE,
        "line %zu: there is no image \"%s\". Paths are relative to the table: correct the row, or remove it",
        self->lines[row], cell.text);
    return NULL;
}

bx_status bxi_image_table_fault(const bxi_image_table *self, size_t row, size_t column, const char *cause) {
    return bxi_damaged(self->input, "line %zu, column \"%s\": \"%.*s\" %s", self->lines[row],
                       bxi_image_table_name(self, column), SHOWN_CHARACTERS,
                       bxi_image_table_cell(self, row, column).text, cause);
}

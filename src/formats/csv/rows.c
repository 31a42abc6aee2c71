#include "formats/csv/rows.h"

#include "base/memory.h"

#include <string.h>

enum {
    BUFFER_STEP = 1 << 16
};

static void release(void *memory) {
    free(memory);
}

void bxi_csv_splitter_init(bxi_csv_splitter *self) {
    *self = (bxi_csv_splitter){0};
    (void)csv_init(&self->parser, 0);
    csv_set_realloc_func(&self->parser, bxi_realloc);
    csv_set_free_func(&self->parser, release);
    csv_set_blk_size(&self->parser, BUFFER_STEP);
}

void bxi_csv_splitter_clear(bxi_csv_splitter *self) {
    csv_free(&self->parser);
    free(self->cells.data);
}

static void add_cell(void *text, size_t length, void *splitter) {
    bxi_csv_splitter *self = splitter;
    if (!length && self->delimiter == ' ') return;
    bxi_cell cell = bxi_cell_trim((bxi_cell){text, length});
    bxi_text_append(&self->cells, cell.text, cell.length);
    bxi_text_append(&self->cells, "", 1);
}

static void end_row(int terminator, void *splitter) {
    (void)terminator;
    ((bxi_csv_splitter *)splitter)->has_ended = true;
}

static bool feed(bxi_csv_splitter *self, const char *text, size_t length) {
    if (csv_parse(&self->parser, text, length, add_cell, end_row, self) == length) return true;
    self->cells.failed |= csv_error(&self->parser) != CSV_EPARSE;
    return false;
}

static bool feed_line(bxi_csv_splitter *self, bxi_csv_cursor *cursor) {
    const char *at = cursor->at;
    for (bool is_tab = true; is_tab; at += is_tab) {
        size_t length = strcspn(at, self->delimiter == ' ' ? "\t\r\n" : "\r\n");
        is_tab = at[length] == '\t';
        if (!feed(self, at, length) || !feed(self, is_tab ? " " : "\n", 1)) return false;
        at += length;
    }
    at += *at == '\r';
    *cursor = (bxi_csv_cursor){at + (*at == '\n'), cursor->line + 1};
    return true;
}

/* False, leaving the cursor, if a quote is out of place or never closes. */
static bool try_row(bxi_csv_splitter *self, bxi_csv_cursor *cursor, char quote) {
    (void)csv_set_opts(&self->parser, CSV_STRICT | CSV_REPALL_NL);
    (void)csv_fini(&self->parser, NULL, NULL, NULL);
    csv_set_delim(&self->parser, (unsigned char)self->delimiter);
    csv_set_quote(&self->parser, (unsigned char)quote);
    self->cells.length = 0;
    self->has_ended = false;
    bxi_csv_cursor next = *cursor;
    while (feed_line(self, &next) && !self->has_ended && *next.at) continue;
    if (self->has_ended) *cursor = next;
    return self->has_ended;
}

bxi_csv_row bxi_csv_split(bxi_csv_splitter *self, bxi_csv_cursor *cursor) {
    bxi_csv_row row = {*cursor};
    /* Titles and hand-typed text use quotes freely, and in such a line they are plain characters. */
    if (self->cells.failed || !(try_row(self, cursor, '"') || try_row(self, cursor, '\0')) ||
        self->cells.failed) {
        self->cells.length = 0;
        cursor->at += strlen(cursor->at);
    }
    for (bxi_cell cell = {0}; bxi_csv_next_cell(self, &cell); row.cells++) {
        if (cell.length && !row.end) row.first = row.cells;
        if (cell.length) row.end = row.cells + 1;
    }
    return row;
}

bxi_csv_row bxi_csv_split_filled(bxi_csv_splitter *self, bxi_csv_cursor *cursor) {
    while (*cursor->at) {
        bxi_csv_row row = bxi_csv_split(self, cursor);
        if (row.end) return row;
    }
    self->cells.length = 0;
    return (bxi_csv_row){*cursor};
}

bool bxi_csv_next_cell(const bxi_csv_splitter *self, bxi_cell *cell) {
    size_t offset = cell->text ? (size_t)(cell->text - self->cells.data) + cell->length + 1 : 0;
    if (offset >= self->cells.length) return false;
    *cell = (bxi_cell){self->cells.data + offset, strlen(self->cells.data + offset)};
    return true;
}

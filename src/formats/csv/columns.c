/* Which columns a table has, what they are called, and which hold text. */
#include "base/memory.h"
#include "formats/csv/reader.h"

#include <string.h>

/* What pandas calls an index that it has read back as a column. */
#define UNNAMED "Unnamed: "

static bx_status survey_columns(bxi_csv_reader *self) {
    bxi_csv_splitter *splitter = &self->layout.splitter;
    bxi_csv_cursor cursor = self->layout.data;
    bxi_csv_row row = bxi_csv_split_filled(splitter, &cursor);
    size_t limit = row.cells > self->layout.header.cells ? row.cells : self->layout.header.cells;
    self->evidence = bxi_calloc(limit, sizeof *self->evidence);
    if (!self->evidence) return BX_ERROR_MEMORY;
    for (self->first = row.first; row.cells; row = bxi_csv_split_filled(splitter, &cursor)) {
        self->last_line = row.start.line;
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
static bx_status fit_header(bxi_csv_reader *self) {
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

static bx_status add_name(bxi_csv_reader *self, const char *name, size_t column) {
    /* NumPy writes its header as a comment. */
    if (column == 0 && strncmp(name, "# ", 2) == 0) name += 2;
    bool is_guarded = name[0] == '\'' && name[1] && strchr(BXI_FORMULA_STARTS, name[1]);
    return bxi_strings_adopt(self->table->names, bxi_strdup(name + is_guarded));
}

/* Columns without a name that come before the named ones are the rows' index, and no data. */
static bx_status read_names(bxi_csv_reader *self) {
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

static bx_status mark_as_text(bxi_csv_reader *self, const char *name) {
    const bx_strings *names = self->table->names;
    char *end = NULL;
    size_t column = strtoul(name, &end, 10) - 1;
    if (*end) column = self->end;
    for (size_t i = names->count; i-- > 0;)
        if (strcmp(names->items[i], name) == 0) column = self->first + i;
    if (column < self->first || column >= self->end)
        return bxi_fail(BX_ERROR_ARGUMENT, "%s: it has no column \"%s\"", self->layout.input->name, name);
    self->evidence[column].is_declared_text = true;
    return BX_OK;
}

static bx_status find_text_columns(bxi_csv_reader *self) {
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

bx_status bxi_csv_find_columns(bxi_csv_reader *self) {
    BXI_TRY(survey_columns(self));
    BXI_TRY(bx_scope_status());
    BXI_TRY(fit_header(self));
    if (!self->end) return bxi_damaged(self->layout.input, "it holds no numbers");
    BXI_TRY(read_names(self));
    return find_text_columns(self);
}

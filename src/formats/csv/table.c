/* The public side of the CSV reader. */
#include "formats/csv/table.h"

#include "base/memory.h"
#include "core/tensor.h"
#include "formats/parsers.h"

bx_table *bx_read_table(const char *path, const bx_csv_opts *opts) {
    bx_scope scope = bx_scope_begin();
    bxi_input input;
    bx_table *table = bxi_input_open(&input, path) == BX_OK ? bxi_parse_csv(&input, opts) : NULL;
    bxi_input_close(&input);
    if (bxi_scope_finish(scope) == BX_OK) return table;
    bx_table_free(table);
    return NULL;
}

void bx_table_free(bx_table *table) {
    if (!table) return;
    for (size_t i = 0; table->classes && i < table->columns; i++) bx_strings_free(table->classes[i]);
    free((void *)table->classes);
    bx_strings_free(table->names);
    bx_free(table->values);
    free(table);
}

bx_tensor *bx_table_values(const bx_table *table) {
    if (table) return bx_snapshot(table->values);
    bxi_raise(BX_ERROR_ARGUMENT, "table_values: the table is NULL");
    return bxi_tensor_error();
}

const bx_strings *bx_table_names(const bx_table *table) {
    return table ? table->names : NULL;
}

const bx_strings *bx_table_classes(const bx_table *table, size_t column) {
    return table && column < table->columns ? table->classes[column] : NULL;
}

bx_tensor *bx_read_csv(const char *path, bx_strings **column_names, const bx_csv_opts *opts) {
    bx_scope scope = bx_scope_begin();
    bx_table *table = bx_read_table(path, opts);
    bx_tensor *values = bx_scope_return(scope, table ? bx_table_values(table) : NULL);
    if (column_names) *column_names = NULL;
    if (column_names && table && bx_status_of(values) == BX_OK) {
        *column_names = table->names;
        table->names = NULL;
    }
    bx_table_free(table);
    return values;
}

#include "base/file.h"
#include "base/scope.h"
#include "core/dtype.h"
#include "core/op.h"
#include "core/shape.h"
#include "formats/csv/cells.h"
#include "formats/elements.h"

#include <float.h>
#include <inttypes.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>

typedef struct table {
    bx_csv_opts opts;
    const void *data;
    bx_dtype dtype;
    int64_t rows, columns;
    bxi_output_file file;
} table;

enum {
    CELL_SIZE = 40
};

/* As few digits as give the value back in its own dtype. */
static void format_real(double value, bool is_double, char *text) {
    int most = is_double ? DBL_DECIMAL_DIG : FLT_DECIMAL_DIG;
    for (int digits = is_double ? DBL_DIG : FLT_DIG; digits <= most; digits++) {
        (void)snprintf(text, CELL_SIZE, "%.*g", digits, isnan(value) ? NAN : value);
        double again = strtod(text, NULL);
        if (is_double ? again == value : (float)again == (float)value) return;
    }
}

static bx_status end_cell(table *t, int64_t column) {
    return bxi_output_write(&t->file, column + 1 == t->columns ? "\n" : &t->opts.delimiter, 1);
}

static bx_status write_name(table *t, const char *name) {
    if (!name) return bxi_fail(BX_ERROR_ARGUMENT, "a column's name is NULL");
    bool quoted = !*name || strpbrk(name, "\",;| \t\r\n") || strchr(name, t->opts.delimiter);
    BXI_TRY(bxi_output_write(&t->file, "\"", quoted));
    BXI_TRY(bxi_output_write(&t->file, "'", *name && strchr(BXI_FORMULA_STARTS, *name)));
    for (; *name; name++)
        BXI_TRY(*name == '"' ? bxi_output_write(&t->file, "\"\"", 2) : bxi_output_write(&t->file, name, 1));
    return bxi_output_write(&t->file, "\"", quoted);
}

static bx_status write_number(table *t, int64_t index) {
    char text[CELL_SIZE];
    if (t->dtype == BX_I64)
        (void)snprintf(text, sizeof text, "%" PRId64, ((const int64_t *)t->data)[index]);
    else
        format_real(bxi_load_element(t->data, t->dtype, index), t->dtype == BX_F64 || t->dtype == BX_I32,
                    text);
    char *point = strchr(text, '.');
    if (point) *point = t->opts.decimal_mark;
    /* A fourth decimal keeps a reader from wondering whether 1,234 is over a thousand. */
    bool doubtful =
        point && strlen(point) == 4 && !strchr(point, 'e') && (*point == ',' || t->opts.delimiter == ';');
    BXI_TRY(bxi_output_write(&t->file, text, strlen(text)));
    return bxi_output_write(&t->file, "0", doubtful);
}

static bx_status write_rows(table *t, const char *const *names) {
    for (int64_t column = 0; names && column < t->columns; column++) {
        BXI_TRY(write_name(t, names[column]));
        BXI_TRY(end_cell(t, column));
    }
    for (int64_t i = 0; i < t->rows * t->columns; i++) {
        BXI_TRY(write_number(t, i));
        BXI_TRY(end_cell(t, i % t->columns));
    }
    return BX_OK;
}

static bx_status write_in_c_locale(table *t, const char *const *names) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain) return bxi_fail(BX_ERROR_MEMORY, "out of memory");
    locale_t previous = uselocale(plain);
    bx_status status = write_rows(t, names);
    (void)uselocale(previous);
    freelocale(plain);
    return status;
}

static bx_status write_csv(const char *path, bx_tensor *x, const char *const *names,
                           const bx_csv_opts *opts) {
    table t = {.dtype = bx_dtype_of(x)};
    size_t bytes = 0;
    if (!path) return bxi_fail(BX_ERROR_ARGUMENT, "the path is NULL");
    BXI_TRY(bxi_host_elements(x, &t.data, &bytes));
    BXI_TRY(bxi_csv_read_options(&t.opts, opts));
    if (!t.opts.decimal_mark) t.opts.decimal_mark = '.';
    if (!t.opts.delimiter) t.opts.delimiter = t.opts.decimal_mark == ',' ? ';' : ',';
    if (t.opts.delimiter == t.opts.decimal_mark)
        return bxi_fail(BX_ERROR_ARGUMENT, "the delimiter and the decimal mark cannot both be a comma");
    if (bxi_is_complex(t.dtype)) return bxi_refuse_complex();
    bx_shape shape = bx_shape_of(x);
    if (shape.rank > 2)
        return bxi_fail(BX_ERROR_SHAPE, "a table has at most 2 axes, not %s", BXI_SHAPE_TEXT(shape));
    t.rows = shape.rank ? shape.dims[0] : 1;
    t.columns = shape.rank == 2 ? shape.dims[1] : 1;
    BXI_TRY(bxi_output_begin(&t.file, path));
    return bxi_output_finish(&t.file, write_in_c_locale(&t, names));
}

bx_status bx_write_csv(const char *path, bx_tensor *x, const char *const *column_names,
                       const bx_csv_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("write_csv");
    (void)write_csv(path, x, column_names, opts);
    return bxi_scope_finish(scope);
}

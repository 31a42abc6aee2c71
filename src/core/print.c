#include "base/options.h"
#include "core/host.h"

#include <inttypes.h>

enum {
    EDGE_ITEMS = 3,
    MOST_PRINTED_WHOLE = 1000,
    MOST_DIGITS = 17
};

typedef struct printer {
    FILE *stream;
    const void *data;
    bxi_array layout;
    bool elides;
    int digits;
} printer;

static void print_element(const printer *self, int64_t index) {
    bx_dtype dtype = self->layout.dtype;
    if (bxi_is_complex(dtype)) {
        bx_dtype part = bxi_part_dtype(dtype);
        (void)fprintf(self->stream, "%.*g%+.*gi", self->digits, bxi_load_element(self->data, part, 2 * index),
                      self->digits, bxi_load_element(self->data, part, 2 * index + 1));
        return;
    }
    double value = bxi_load_element(self->data, dtype, index);
    if (dtype == BX_BOOL)
        (void)fputs(value != 0 ? "true" : "false", self->stream);
    else if (bxi_is_float(dtype))
        (void)fprintf(self->stream, "%.*g", self->digits, value);
    else
        (void)fprintf(self->stream, "%" PRId64,
                      dtype == BX_I64 ? ((const int64_t *)self->data)[index] : (int64_t)value);
}

static void print_axis(const printer *self, int axis, int64_t offset) {
    int rank = self->layout.shape.rank;
    if (axis == rank) {
        print_element(self, offset);
        return;
    }
    int64_t size = self->layout.shape.dims[axis];
    (void)fputc('[', self->stream);
    for (int64_t i = 0; i < size; i++) {
        if (i > 0)
            (void)fprintf(self->stream, ",%s%*s", axis < rank - 1 ? "\n" : "", axis < rank - 1 ? axis + 1 : 1,
                          "");
        if (self->elides && i == EDGE_ITEMS && size > 2 * (int64_t)EDGE_ITEMS) {
            (void)fputs("...", self->stream);
            i = size - EDGE_ITEMS - 1;
        } else {
            print_axis(self, axis + 1, offset + i * self->layout.strides[axis]);
        }
    }
    (void)fputc(']', self->stream);
}

bx_status bx_print(bx_tensor *x, FILE *stream, const bx_print_opts *opts) {
    bx_scope scope = bxi_enter("print", BX_LIST(x));
    bx_print_opts options;
    if (!BXI_READ_OPTIONS(options, opts) && (options.digits < 0 || options.digits > MOST_DIGITS))
        bxi_raise(BX_ERROR_ARGUMENT, "%d digits are not from 1 to %d", options.digits, MOST_DIGITS);
    if (!stream) bxi_raise(BX_ERROR_ARGUMENT, "the stream is NULL");
    const void *data = !stream || bxi_failed() ? NULL : bxi_read_elements(x);
    if (!data) return bxi_scope_finish(scope);

    const bxi_array *array = x->array;
    if (!options.digits) options.digits = bxi_is_half(array->dtype) ? 4 : 6;
    printer self = {stream, data, bxi_array_dense(array->dtype, BX_CPU, &array->shape, BX_LAYOUT_ROW_MAJOR),
                    !options.whole && bx_numel(x) > MOST_PRINTED_WHOLE, options.digits};
    (void)fprintf(stream, "%s %s on %s\n", bx_dtype_name(array->dtype), BXI_SHAPE_TEXT(array->shape),
                  bx_device_name(array->device));
    if (bx_numel(x) == 0)
        (void)fputs("[]", stream);
    else
        print_axis(&self, 0, 0);
    if (fputc('\n', stream) == EOF || ferror(stream))
        bxi_raise(BX_ERROR_FILE, "cannot write to the stream: %m");
    return bxi_scope_finish(scope);
}

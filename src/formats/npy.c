/* NumPy's .npy: a magic string, a Python dictionary that describes the array, then its elements. */
#include "base/file.h"
#include "base/options.h"
#include "base/scope.h"
#include "core/tensor.h"
#include "formats/elements.h"
#include "formats/parsers.h"

#include <inttypes.h>
#include <stdlib.h>

#define MAGIC "\x93NUMPY"
enum {
    MAGIC_SIZE = 6,
    MAX_HEADER = 10000,
    HEADER_ALIGNMENT = 64
};

typedef struct description {
    char type[32];
    bool fortran_order;
    bx_shape shape;
} description;

/* Skips white space, then `token` if it is next. */
static bool take(const char **at, const char *token) {
    *at += strspn(*at, " \t\r\n");
    if (strncmp(*at, token, strlen(token)) != 0) return false;
    *at += strlen(token);
    return true;
}

static bool take_string(const char **at, char *text, size_t capacity) {
    if (!take(at, "'") && !take(at, "\"")) return false;
    const char *end = strchr(*at, (*at)[-1]);
    if (!end || (size_t)(end - *at) >= capacity) return false;
    (void)snprintf(text, capacity, "%.*s", (int)(end - *at), *at);
    *at = end + 1;
    return true;
}

/* The rank may come out above BX_MAX_RANK. */
static bool take_shape(const char **at, bx_shape *shape) {
    if (!take(at, "(")) return false;
    for (shape->rank = 0; !take(at, ")"); shape->rank++) {
        if (**at < '0' || **at > '9') return false;
        char *end = NULL;
        long long size = strtoll(*at, &end, 10);
        if (shape->rank < BX_MAX_RANK) shape->dims[shape->rank] = size;
        *at = end;
        (void)take(at, "L"); /* Python 2's long integers */
        if (!take(at, ",") && **at != ')') return false;
    }
    return true;
}

static bx_status parse_header(const bxi_input *input, const char *at, description *array) {
    bool has_order = false, has_shape = false, valid = take(&at, "{");
    while (valid && !take(&at, "}")) {
        char key[16];
        valid = take_string(&at, key, sizeof key) && take(&at, ":");
        if (valid && strcmp(key, "descr") == 0) {
            if (take(&at, "[")) return bxi_unsupported(input, "it holds records, not plain numbers");
            valid = take_string(&at, array->type, sizeof array->type);
        } else if (valid && strcmp(key, "fortran_order") == 0) {
            array->fortran_order = take(&at, "True");
            valid = has_order = array->fortran_order || take(&at, "False");
        } else {
            valid = has_shape = valid && strcmp(key, "shape") == 0 && take_shape(&at, &array->shape);
        }
        valid = valid && (take(&at, ",") || *at == '}');
    }
    if (!valid || !has_order || !has_shape || !array->type[0])
        return bxi_damaged(input, "the npy header is damaged near \"%.20s\"", at);
    if (array->shape.rank > BX_MAX_RANK)
        return bxi_unsupported(input, "its rank is %d, and the limit is %d", array->shape.rank, BX_MAX_RANK);
    return BX_OK;
}

static const char *kind_name(char kind) {
    switch (kind) {
    case 'c': return "complex numbers";
    case 'U':
    case 'S': return "strings";
    case 'M': return "dates";
    case 'm': return "time spans";
    case 'O': return "Python objects";
    case 'V': return "raw bytes";
    default: return "elements";
    }
}

static bx_status parse_type(const bxi_input *input, const char *type, bxi_encoding *encoding) {
    const char *kind = type + (strchr("<>|=", type[0]) != NULL);
    char *end = NULL;
    *encoding = (bxi_encoding){.kind = *kind, .big_endian = type[0] == '>'};
    if (*kind && strchr("fciub", *kind)) encoding->size = strtoul(kind + 1, &end, 10);
    if (end && !*end && bxi_encoding_dtype(*encoding) != BX_DTYPE_DEFAULT) return BX_OK;
    return bxi_unsupported(input, "it holds %s of type '%s', which Borax lacks", kind_name(*kind), type);
}

static bx_status read_header(const bxi_input *input, description *array, size_t *data_offset) {
    uint8_t start[MAGIC_SIZE + 6];
    BXI_TRY(bxi_input_read(input, 0, start, sizeof start));
    if (memcmp(start, "PK", 2) == 0)
        return bxi_damaged(input, "it is a zip archive, but not an .npz of arrays");
    if (memcmp(start, MAGIC, MAGIC_SIZE) != 0) return bxi_damaged(input, "it is not an npy file");
    int version = start[MAGIC_SIZE];
    if (version < 1 || version > 3) return bxi_unsupported(input, "npy version %d is not known", version);
    size_t length_size = version == 1 ? 2 : 4, offset = MAGIC_SIZE + 2 + length_size;
    size_t length = bxi_load_unsigned(start + MAGIC_SIZE + 2, length_size, false);
    if (length > MAX_HEADER)
        return bxi_damaged(input, "its header takes %zu bytes, and the limit is %d", length, MAX_HEADER);
    char header[MAX_HEADER + 1] = "";
    BXI_TRY(bxi_input_read(input, offset, header, length));
    *data_offset = offset + length;
    return parse_header(input, header, array);
}

bx_status bxi_parse_npy(bxi_input *input, bx_tensor **result) {
    description array = {0};
    bxi_encoding encoding;
    size_t offset = 0;
    BXI_TRY(read_header(input, &array, &offset));
    BXI_TRY(parse_type(input, array.type, &encoding));
    BXI_TRY(bxi_decode_elements(input, offset, encoding, &array.shape, result));
    if (!array.fortran_order) return BX_OK;
    bxi_array view = *(*result)->array;
    int64_t stride = 1;
    for (int i = 0; i < view.shape.rank; i++) {
        view.strides[i] = stride;
        stride *= view.shape.dims[i];
    }
    *result = bx_to_layout(bxi_tensor_stored(&view), BX_LAYOUT_ROW_MAJOR);
    return bx_status_of(*result);
}

bx_tensor *bx_read_npy(const char *path, const bx_npy_opts *opts) {
    return bxi_check_no_options(opts) ? bxi_tensor_error() : bxi_parse_file(path, bxi_parse_npy_or_npz);
}

static bx_status write_header(bxi_output_file *file, bx_dtype dtype, const bx_shape *shape) {
    char header[6 * HEADER_ALIGNMENT] = MAGIC "\1";
    size_t start = MAGIC_SIZE + 4, end = start;
    bxi_encoding encoding = bxi_encoding_of(dtype);
    end += (size_t)snprintf(header + end, sizeof header - end,
                            "{'descr': '%c%c%zu', 'fortran_order': False, 'shape': (",
                            encoding.size == 1 ? '|' : '<', encoding.kind, encoding.size);
    for (int i = 0; i < shape->rank; i++)
        end +=
            (size_t)snprintf(header + end, sizeof header - end, "%s%" PRId64, i ? ", " : "", shape->dims[i]);
    end += (size_t)snprintf(header + end, sizeof header - end, "%s), }", shape->rank == 1 ? "," : "");
    while ((end + 1) % HEADER_ALIGNMENT) header[end++] = ' ';
    header[end++] = '\n';
    uint16_t length = (uint16_t)(end - start);
    memcpy(header + start - sizeof length, &length, sizeof length);
    return bxi_output_write(file, header, end);
}

static bx_status write_npy(const char *path, bx_tensor *x) {
    if (!path || !x) return bxi_fail(BX_ERROR_ARGUMENT, "write_npy: an argument is NULL");
    if (bx_dtype_of(x) == BX_BF16 || bx_dtype_of(x) == BX_E4M3) x = bx_cast(x, BX_F32);
    const void *data = NULL;
    size_t bytes = 0;
    BXI_TRY(bxi_host_elements(x, &data, &bytes));
    bxi_output_file file;
    BXI_TRY(bxi_output_begin(&file, path));
    bx_shape shape = bx_shape_of(x);
    bx_status status = write_header(&file, bx_dtype_of(x), &shape);
    if (status == BX_OK && bytes) status = bxi_output_write(&file, data, bytes);
    return bxi_output_finish(&file, status);
}

bx_status bx_write_npy(const char *path, bx_tensor *x, const bx_npy_opts *opts) {
    bx_scope scope = bx_scope_begin();
    if (!bxi_check_no_options(opts)) (void)write_npy(path, x);
    return bxi_scope_finish(scope);
}

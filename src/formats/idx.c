/* MNIST's IDX: two zeros, a type, a rank, big-endian sizes, then big-endian elements. */
#include "base/options.h"
#include "core/shape.h"
#include "core/tensor.h"
#include "formats/elements.h"
#include "formats/parsers.h"

#define ZLIB_CONST
#include <limits.h>
#include <string.h>
#include <zlib.h>

enum {
    MAX_HEADER = 4 + 4 * BX_MAX_RANK
};

typedef struct description {
    bxi_encoding encoding;
    bx_shape shape;
    size_t header_bytes, total_bytes;
} description;

static bx_status parse_header(const bxi_input *input, description *array) {
    static const bxi_encoding types[16] = {
        [0x8] = {'u', 1, true}, [0x9] = {'i', 1, true}, [0xb] = {'i', 2, true},
        [0xc] = {'i', 4, true}, [0xd] = {'f', 4, true}, [0xe] = {'f', 8, true},
    };
    uint8_t header[MAX_HEADER];
    BXI_TRY(bxi_input_read(input, 0, header, 4));
    if (header[0] || header[1] || header[2] >= BXI_COUNT(types) || !types[header[2]].kind)
        return bxi_damaged(input, "it is not an IDX file");
    size_t rank = header[3], bytes = 0;
    if (rank > BX_MAX_RANK)
        return bxi_unsupported(input, "its rank is %zu, and the limit is %d", rank, BX_MAX_RANK);
    *array = (description){types[header[2]], {.rank = (int)rank}, 4 + 4 * rank};
    BXI_TRY(bxi_input_read(input, 0, header, array->header_bytes));
    for (size_t i = 0; i < rank; i++)
        array->shape.dims[i] = (int64_t)bxi_load_unsigned(header + 4 + 4 * i, 4, true);
    if (!bxi_encoded_bytes(array->encoding, &array->shape, &bytes))
        return bxi_damaged(input, "the shape %s is impossible", BXI_SHAPE_TEXT(array->shape));
    array->total_bytes = array->header_bytes + bytes;
    return BX_OK;
}

static bx_status parse_plain(const bxi_input *input, bx_tensor **result) {
    description array;
    BXI_TRY(parse_header(input, &array));
    if (input->size > array.total_bytes)
        return bxi_damaged(input, "it holds more than its shape %s says", BXI_SHAPE_TEXT(array.shape));
    return bxi_decode_elements(input, array.header_bytes, array.encoding, &array.shape, result);
}

#define MAX_UNZIPPED ((size_t)1 << 32)
enum {
    BEST_DEFLATE_RATIO = 1032,
    /* MNIST's ratio is 5. A small file may have any, as labels can be all alike. */
    MAX_RATIO = 100,
    ALWAYS_UNZIPPED = 32 << 20,
    GZIP_WINDOW = 16 + MAX_WBITS
};

static uInt at_most_uint(size_t count) {
    return count < UINT_MAX ? (uInt)count : UINT_MAX;
}

/* Unzips the start of the input, until `data` is full or the input's last gzip member ends. */
static bx_status unzip(const bxi_input *input, uint8_t *data, size_t capacity, size_t *size) {
    bxi_input_buffer buffer = {input};
    z_stream stream = {0};
    stream.next_out = data;
    bx_status status = BX_OK;
    int code = inflateInit2(&stream, GZIP_WINDOW);
    size_t offset = 0, count = 0;
    for (*size = 0; (code == Z_OK || code == Z_STREAM_END) && *size < capacity;
         *size = (size_t)(stream.next_out - data)) {
        count = 0;
        if (offset < input->size) status = bxi_input_peek(&buffer, offset, &stream.next_in, &count);
        if (status != BX_OK || (code == Z_STREAM_END && (!count || *stream.next_in != 0x1f))) break;
        if (code == Z_STREAM_END) (void)inflateReset(&stream);
        stream.avail_in = (uInt)count;
        stream.avail_out = at_most_uint(capacity - *size);
        code = inflate(&stream, Z_NO_FLUSH);
        offset += count - stream.avail_in;
    }
    (void)inflateEnd(&stream);
    BXI_TRY(status);
    if (code == Z_OK || code == Z_STREAM_END) return BX_OK;
    if (code == Z_MEM_ERROR) return bxi_fail(BX_ERROR_MEMORY, "out of memory unzipping %s", input->name);
    return bxi_damaged(input, "its gzip data is %s", code == Z_BUF_ERROR ? "cut short" : "damaged");
}

static bx_status parse_gzipped(const bxi_input *input, bx_tensor **result) {
    uint8_t header[MAX_HEADER];
    bxi_input plain = bxi_memory_input(input->name, header, 0);
    description array;
    BXI_TRY(unzip(input, header, sizeof header, &plain.size));
    BXI_TRY(parse_header(&plain, &array));
    if (array.total_bytes / BEST_DEFLATE_RATIO > input->size)
        return bxi_damaged(input, "the file is cut short for its shape %s", BXI_SHAPE_TEXT(array.shape));
    if (array.total_bytes > MAX_UNZIPPED)
        return bxi_unsupported(input, "it unzips to %zu bytes, over the limit of 4 GiB: unzip it first",
                               array.total_bytes);
    if (array.total_bytes > ALWAYS_UNZIPPED && array.total_bytes > MAX_RATIO * input->size)
        return bxi_unsupported(input,
                               "it unzips to %zu bytes, over the limit of %d times its size: unzip it first",
                               array.total_bytes, MAX_RATIO);
    /* A tensor keeps to the memory limit. Its spare byte makes zlib go on to the checksum, and shows up
     * excess data. */
    bx_tensor *unzipped = NULL;
    void *data = NULL;
    BXI_TRY(bxi_host_tensor(BX_U8, &BX_SHAPE((int64_t)array.total_bytes + 1), &unzipped, &data));
    plain.data = data;
    bx_status status = unzip(input, data, array.total_bytes + 1, &plain.size);
    if (status == BX_OK) status = parse_plain(&plain, result);
    bx_free(unzipped);
    return status;
}

bx_status bxi_parse_idx(bxi_input *input, bx_tensor **result) {
    uint8_t magic[2];
    BXI_TRY(bxi_input_read(input, 0, magic, sizeof magic));
    return memcmp(magic, "\x1f\x8b", 2) == 0 ? parse_gzipped(input, result) : parse_plain(input, result);
}

bx_tensor *bx_read_idx(const char *path, const bx_idx_opts *opts) {
    return bxi_check_no_options(opts) ? bxi_tensor_error() : bxi_parse_file(path, bxi_parse_idx);
}

#include "formats/elements.h"

#include "base/memory.h"
#include "core/host.h"
#include "core/tensor.h"

#include <math.h>

static const bxi_encoding encodings[BXI_DTYPE_COUNT] = {
    [BX_F64] = {'f', 8},  [BX_F32] = {'f', 4},  [BX_F16] = {'f', 2},   [BX_BF16] = {'B', 2},
    [BX_I64] = {'i', 8},  [BX_I32] = {'i', 4},  [BX_I8] = {'i', 1},    [BX_U8] = {'u', 1},
    [BX_BOOL] = {'b', 1}, [BX_CF32] = {'c', 8}, [BX_CF64] = {'c', 16}, [BX_E4M3] = {'E', 1},
};

bxi_encoding bxi_encoding_of(bx_dtype dtype) {
    return encodings[dtype];
}

bx_dtype bxi_encoding_dtype(bxi_encoding encoding) {
    for (int dtype = BX_F64; dtype < BXI_DTYPE_COUNT; dtype++)
        if (encodings[dtype].kind == encoding.kind && encodings[dtype].size == encoding.size) return dtype;
    if ((encoding.kind == 'i' || encoding.kind == 'u') && encoding.size == 2) return BX_I32;
    if (encoding.kind == 'u' && (encoding.size == 4 || encoding.size == 8)) return BX_I64;
    if (encoding.kind == 'f' && encoding.size == sizeof(long double)) return BX_F64;
    return BX_DTYPE_DEFAULT;
}

bool bxi_encoding_is_native(bxi_encoding encoding) {
    bxi_encoding own = encodings[bxi_encoding_dtype(encoding)];
    return own.kind == encoding.kind && own.size == encoding.size && encoding.kind != 'b' &&
           (!encoding.big_endian || encoding.size == 1);
}

bool bxi_encoded_bytes(bxi_encoding encoding, const bx_shape *shape, size_t *bytes) {
    int64_t product = 1;
    for (int i = 0; i < shape->rank; i++) {
        if (shape->dims[i] < 0 || shape->dims[i] > BXI_MOST_ELEMENTS / product) return false;
        if (shape->dims[i]) product *= shape->dims[i];
    }
    *bytes = (size_t)bxi_shape_numel(shape) * encoding.size;
    return true;
}

bx_status bxi_host_tensor(bx_dtype dtype, const bx_shape *shape, bx_tensor **tensor, void **data) {
    *tensor = bxi_tensor_empty(dtype, BX_CPU, shape);
    BXI_TRY(bx_status_of(*tensor));
    *data = bxi_array_data((*tensor)->array);
    return BX_OK;
}

bx_status bxi_adopt_elements(void *data, bx_dtype dtype, const bx_shape *shape, bx_tensor **tensor) {
    *tensor = bx_borrow(data, *shape, BX_OPTS(borrow, .dtype = dtype, .release = free, .context = data));
    return bx_status_of(*tensor);
}

/* False if the value does not survive. */
static bool convert(bxi_encoding encoding, const uint8_t *from, uint8_t *to, size_t to_size) {
    if (encoding.kind == 'c') {
        bxi_encoding part = {.kind = 'f', .size = encoding.size / 2, .big_endian = encoding.big_endian};
        return convert(part, from, to, part.size) &&
               convert(part, from + part.size, to + part.size, part.size);
    }
    if (encoding.size > sizeof(uint64_t)) {
        uint8_t ordered[sizeof(long double)];
        for (size_t i = 0; i < sizeof ordered; i++)
            ordered[i] = from[encoding.big_endian ? sizeof ordered - 1 - i : i];
        long double wide = 0;
        memcpy(&wide, ordered, sizeof wide);
        double narrow = (double)wide;
        memcpy(to, &narrow, sizeof narrow);
        return narrow == wide || isnan(wide);
    }
    uint64_t bits = bxi_load_unsigned(from, encoding.size, encoding.big_endian);
    if (encoding.kind == 'b') bits = bits != 0;
    if (encoding.kind == 'i' && encoding.size == 2) bits = (uint64_t)(int16_t)bits;
    memcpy(to, &bits, to_size);
    return encoding.kind != 'u' || bits <= INT64_MAX;
}

bx_status bxi_decode_elements(const bxi_input *input, size_t offset, bxi_encoding encoding,
                              const bx_shape *shape, bx_tensor **tensor) {
    size_t bytes = 0;
    if (!bxi_encoded_bytes(encoding, shape, &bytes))
        return bxi_damaged(input, "the shape %s is impossible", BXI_SHAPE_TEXT(*shape));
    if (offset > input->size || bytes > input->size - offset)
        return bxi_damaged(input, "the file is cut short: the shape %s needs %zu bytes, and it has %zu",
                           BXI_SHAPE_TEXT(*shape), offset + bytes, input->size);
    bx_dtype dtype = bxi_encoding_dtype(encoding);
    void *data = NULL;
    BXI_TRY(bxi_host_tensor(dtype, shape, tensor, &data));
    if (bxi_encoding_is_native(encoding)) return bxi_input_read(input, offset, data, bytes);

    size_t size = bx_dtype_size(dtype), index = 0;
    uint8_t block[1 << 14];
    for (size_t done = 0; done < bytes; done += sizeof block) {
        size_t count = bytes - done < sizeof block ? bytes - done : sizeof block;
        BXI_TRY(bxi_input_read(input, offset + done, block, count));
        for (size_t at = 0; at < count; at += encoding.size, index++)
            if (!convert(encoding, block + at, (uint8_t *)data + index * size, size))
                return bxi_unsupported(input, "element %zu, a %s, does not fit %s exactly", index,
                                       encoding.kind == 'u' ? "uint64" : "long double", bx_dtype_name(dtype));
    }
    return BX_OK;
}

bx_status bxi_host_elements(bx_tensor *x, const void **data, size_t *bytes) {
    BXI_TRY(bxi_check_input(x));
    const bxi_array *array = x->array;
    *bytes = bxi_array_bytes(array);
    bool in_place = x->value && x->value->kind == BXI_VALUE_STORED && array->device.kind == BX_DEVICE_CPU &&
                    bxi_array_has_layout(array, BX_LAYOUT_ROW_MAJOR);
    *data = in_place ? bxi_array_data(array) : bxi_read_elements(x);
    return in_place || *data ? BX_OK : bx_last_status();
}

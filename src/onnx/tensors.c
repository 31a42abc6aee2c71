/* ONNX's element types, and its three ways of storing a tensor: typed lists, raw bytes and external files. */
#include "base/object.h"
#include "core/shape.h"
#include "formats/elements.h"
#include "onnx/proto.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* Indexed by TensorProto.DataType, which has grown since the oldest schema that Borax builds with. */
static const struct {
    const char *name;
    bx_dtype dtype;
} element_types[] = {
    {"undefined"},
    {"float", BX_F32},
    {"uint8", BX_U8},
    {"int8", BX_I8},
    {"uint16"},
    {"int16"},
    {"int32", BX_I32},
    {"int64", BX_I64},
    {"string"},
    {"bool", BX_BOOL},
    {"float16", BX_F16},
    {"double", BX_F64},
    {"uint32"},
    {"uint64"},
    {"complex64"},
    {"complex128"},
    {"bfloat16", BX_BF16},
    {"float8e4m3fn", BX_E4M3},
    {"float8e4m3fnuz"},
    {"float8e5m2"},
    {"float8e5m2fnuz"},
    {"uint4"},
    {"int4"},
    {"float4e2m1"},
    {"float8e8m0"},
    {"uint2"},
    {"int2"},
};

const char *bxi_onnx_type_name(int64_t element_type) {
    return (uint64_t)element_type < BXI_COUNT(element_types) ? element_types[element_type].name : NULL;
}

bx_dtype bxi_onnx_dtype(int64_t element_type) {
    return bxi_onnx_type_name(element_type) ? element_types[element_type].dtype : BX_DTYPE_DEFAULT;
}

typedef struct stored {
    const bxi_input *model;
    const Onnx__TensorProto *proto;
    const char *name;
    bx_dtype dtype;
    bx_shape shape;
    size_t bytes;
} stored;

static bx_status refuse_length(const stored *self, uint64_t found, uint64_t needed, const char *unit) {
    return bxi_damaged(self->model, "the tensor '%s' has %" PRIu64 " %s, but %s %s needs %" PRIu64,
                       self->name, found, unit, bx_dtype_name(self->dtype), BXI_SHAPE_TEXT(self->shape),
                       needed);
}

/* Narrow types, half floats' bits included, are listed as int32. */
static bx_status read_list(const stored *self, bx_tensor **tensor) {
    const Onnx__TensorProto *proto = self->proto;
    const void *list = proto->int32_data;
    size_t count = proto->n_int32_data, size = bx_dtype_size(self->dtype);
    if (self->dtype == BX_F32) list = proto->float_data, count = proto->n_float_data;
    if (self->dtype == BX_F64) list = proto->double_data, count = proto->n_double_data;
    if (self->dtype == BX_I64) list = proto->int64_data, count = proto->n_int64_data;
    if (count != self->bytes / size) return refuse_length(self, count, self->bytes / size, "elements");

    void *data = NULL;
    BXI_TRY(bxi_host_tensor(self->dtype, &self->shape, tensor, &data));
    if (size >= sizeof(int32_t) && count) memcpy(data, list, self->bytes);
    for (size_t i = 0; size < sizeof(int32_t) && i < count; i++) {
        int32_t bits = self->dtype == BX_BOOL ? proto->int32_data[i] != 0 : proto->int32_data[i];
        memcpy((char *)data + i * size, &bits, size);
    }
    return BX_OK;
}

static bx_status read_raw(const stored *self, bx_tensor **tensor) {
    ProtobufCBinaryData raw = self->proto->raw_data;
    if (raw.len != self->bytes) return refuse_length(self, raw.len, self->bytes, "bytes");
    bxi_input bytes = bxi_memory_input(self->model->name, raw.data, raw.len);
    return bxi_decode_elements(&bytes, 0, bxi_encoding_of(self->dtype), &self->shape, tensor);
}

static const char *external_entry(const stored *self, const char *key) {
    for (size_t i = 0; i < self->proto->n_external_data; i++) {
        const Onnx__StringStringEntryProto *entry = self->proto->external_data[i];
        if (strcmp(bxi_onnx_name(entry->key), key) == 0) return bxi_onnx_name(entry->value);
    }
    return NULL;
}

static bx_status read_external_number(const stored *self, const char *key, size_t *number) {
    const char *text = external_entry(self, key);
    if (!text) return BX_OK;
    char *end = NULL;
    errno = 0;
    long long value = strtoll(text, &end, 10);
    if (errno || end == text || *end || value < 0)
        return bxi_damaged(self->model, "the tensor '%s' has external data with the %s '%s'", self->name, key,
                           text);
    *number = (size_t)value;
    return BX_OK;
}

static bx_status read_external(const stored *self, bx_tensor **tensor) {
    size_t offset = 0, length = self->bytes;
    BXI_TRY(read_external_number(self, "offset", &offset));
    BXI_TRY(read_external_number(self, "length", &length));
    if (length != self->bytes) return refuse_length(self, length, self->bytes, "bytes");
    const char *location = external_entry(self, "location");
    if (!location)
        return bxi_damaged(self->model, "the tensor '%s' has external data with no location", self->name);

    bxi_input file;
    char *path;
    bx_status status = bxi_onnx_open_external(self->model, location, &file, &path);
    if (status == BX_OK)
        status = bxi_decode_elements(&file, offset, bxi_encoding_of(self->dtype), &self->shape, tensor);
    bxi_input_close(&file);
    free(path);
    return status;
}

static void drop_elements(Onnx__TensorProto *proto) {
    free(proto->raw_data.data);
    free(proto->float_data);
    proto->raw_data = (ProtobufCBinaryData){0};
    proto->float_data = NULL;
    proto->n_float_data = 0;
}

bx_status bxi_onnx_read_tensor(const bxi_input *input, Onnx__TensorProto *proto, bx_tensor **tensor) {
    stored self = {input, proto, bxi_onnx_name(proto->name), bxi_onnx_dtype(proto->data_type)};
    if (!self.dtype)
        return bxi_unsupported(input, "the tensor '%s' has the element type %d", self.name, proto->data_type);
    if (proto->n_dims > BX_MAX_RANK)
        return bxi_unsupported(input, "the tensor '%s' has %zu axes, and Borax allows %d", self.name,
                               proto->n_dims, BX_MAX_RANK);
    for (size_t i = 0; i < proto->n_dims; i++) self.shape.dims[self.shape.rank++] = proto->dims[i];
    if (!bxi_encoded_bytes(bxi_encoding_of(self.dtype), &self.shape, &self.bytes))
        return bxi_damaged(input, "the tensor '%s' has the impossible shape %s", self.name,
                           BXI_SHAPE_TEXT(self.shape));

    bool is_external = proto->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
    bx_status status = (is_external           ? read_external
                        : proto->has_raw_data ? read_raw
                                              : read_list)(&self, tensor);
    drop_elements(proto);
    return status;
}

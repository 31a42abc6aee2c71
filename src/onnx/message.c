/* Parsing with protobuf-c. */
#include "base/memory.h"
#include "base/scope.h"
#include "onnx/proto.h"

enum {
    /* protobuf-c recurses once per nested message and sets no limit. This is the C++ library's. */
    MOST_NESTING = 100,
    WIRE_TYPE_BITS = 3,
};

static void *allocate(void *context, size_t size) {
    (void)context;
    return bxi_malloc(size);
}

static void release(void *context, void *memory) {
    (void)context;
    free(memory);
}

static ProtobufCAllocator allocator = {allocate, release, NULL};

static bool read_varint(const uint8_t **at, const uint8_t *end, uint64_t *value) {
    *value = 0;
    for (unsigned shift = 0; shift < 64 && *at < end; shift += 7) {
        uint8_t byte = *(*at)++;
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80) return true;
    }
    return false;
}

/* Whether the fields fill the bytes exactly, and nest no deeper than the limit. */
static bool is_well_framed(const uint8_t *at, const uint8_t *end, const ProtobufCMessageDescriptor *type,
                           int depth) {
    if (depth > MOST_NESTING) return false;
    while (at < end) {
        uint64_t key, length = 0, number;
        if (!read_varint(&at, end, &key) || key > UINT32_MAX) return false;
        switch (key & ((1U << WIRE_TYPE_BITS) - 1)) {
        case PROTOBUF_C_WIRE_TYPE_VARINT:
            if (!read_varint(&at, end, &number)) return false;
            continue;
        case PROTOBUF_C_WIRE_TYPE_64BIT: length = 8; break;
        case PROTOBUF_C_WIRE_TYPE_32BIT: length = 4; break;
        case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED:
            if (!read_varint(&at, end, &length)) return false;
            break;
        default: return false;
        }
        if (length > (uint64_t)(end - at)) return false;
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field(type, (unsigned)(key >> WIRE_TYPE_BITS));
        if (field && field->type == PROTOBUF_C_TYPE_MESSAGE &&
            !is_well_framed(at, at + length, field->descriptor, depth + 1))
            return false;
        at += length;
    }
    return true;
}

void *bxi_onnx_parse_message(bxi_input *input, const ProtobufCMessageDescriptor *type) {
    if (input->size == 0 || input->size > INT32_MAX) {
        (void)bxi_damaged(input,
                          input->size ? "it is larger than the 2 GiB that ONNX allows" : "the file is empty");
        return NULL;
    }
    bool was_loaded = input->data != NULL;
    if (bxi_input_load(input)) return NULL;
    void *message = is_well_framed(input->data, input->data + input->size, type, 0)
                        ? protobuf_c_message_unpack(type, &allocator, input->size, input->data)
                        : NULL;
    if (!message && !bxi_failed())
        (void)bxi_damaged(input, "it is not an ONNX file, or is damaged or cut short");
    /* The message has its own copy of every weight. */
    if (!was_loaded) {
        free((void *)input->data);
        input->data = NULL;
    }
    return message;
}

void bxi_onnx_free_message(void *message) {
    if (message) protobuf_c_message_free_unpacked(message, &allocator);
}

const char *bxi_onnx_name(char *text) {
    for (char *c = text; c && *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f) *c = '?';
    return text ? text : "";
}

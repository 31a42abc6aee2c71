/* Parsing with protobuf-c. */
#include "base/memory.h"
#include "base/scope.h"
#include "onnx/proto.h"

enum {
    /* protobuf-c recurses once per nested message and sets no limit. This is the C++ library's. */
    MOST_NESTING = 100,
    /* A node has about ten, and two bytes of a file can make one that takes 250. */
    MOST_FIELDS = 1 << 23,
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

/* A walk over the fields, which checks the limits before the file is loaded. */
typedef struct walk {
    bxi_input_buffer buffer;
    size_t offset, fields;
} walk;

static bx_status malformed(const bxi_input *input) {
    return bxi_damaged(input, "it is not an ONNX file, or is damaged or cut short");
}

static bx_status read_varint(walk *self, size_t end, uint64_t *value) {
    *value = 0;
    for (unsigned shift = 0; shift < 64 && self->offset < end;) {
        const uint8_t *bytes = NULL;
        size_t count = 0;
        BXI_TRY(bxi_input_peek(&self->buffer, self->offset, &bytes, &count));
        for (size_t i = 0; i < count && shift < 64 && self->offset < end; i++, shift += 7) {
            self->offset++;
            *value |= (uint64_t)(bytes[i] & 0x7f) << shift;
            if (bytes[i] < 0x80) return BX_OK;
        }
    }
    return malformed(self->buffer.input);
}

/* Gives the field's number, and how many bytes of it are left. */
static bx_status read_key(walk *self, size_t end, unsigned *number, uint64_t *length) {
    uint64_t key = 0, value = 0;
    BXI_TRY(read_varint(self, end, &key));
    switch (key & ((1U << WIRE_TYPE_BITS) - 1)) {
    case PROTOBUF_C_WIRE_TYPE_VARINT: BXI_TRY(read_varint(self, end, &value)); break;
    case PROTOBUF_C_WIRE_TYPE_64BIT: *length = 8; break;
    case PROTOBUF_C_WIRE_TYPE_32BIT: *length = 4; break;
    case PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED: BXI_TRY(read_varint(self, end, length)); break;
    default: return malformed(self->buffer.input);
    }
    *number = (unsigned)(key >> WIRE_TYPE_BITS);
    return key <= UINT32_MAX && *length <= end - self->offset ? BX_OK : malformed(self->buffer.input);
}

/* No writer gives a message in several parts, which protobuf-c would take quadratic time to merge. */
static bx_status check_fields(walk *self, size_t end, const ProtobufCMessageDescriptor *type, int depth) {
    const bxi_input *input = self->buffer.input;
    if (depth > MOST_NESTING)
        return bxi_damaged(input, "its messages nest deeper than the limit of %d", MOST_NESTING);
    for (uint64_t seen = 0; self->offset < end;) {
        unsigned number = 0;
        uint64_t length = 0;
        BXI_TRY(read_key(self, end, &number, &length));
        if (++self->fields > MOST_FIELDS)
            return bxi_unsupported(input, "it has more than the limit of %d fields", MOST_FIELDS);
        const ProtobufCFieldDescriptor *field = protobuf_c_message_descriptor_get_field(type, number);
        if (!field || field->type != PROTOBUF_C_TYPE_MESSAGE) {
            self->offset += length;
            continue;
        }
        uint64_t bit =
            field->label == PROTOBUF_C_LABEL_REPEATED ? 0 : (uint64_t)1 << (field - type->fields) % 64;
        if (seen & bit) return bxi_damaged(input, "a %s has two of '%s'", type->short_name, field->name);
        seen |= bit;
        BXI_TRY(check_fields(self, self->offset + length, field->descriptor, depth + 1));
    }
    return BX_OK;
}

void *bxi_onnx_parse_message(bxi_input *input, const ProtobufCMessageDescriptor *type) {
    if (input->size == 0 || input->size > INT32_MAX) {
        (void)bxi_damaged(input,
                          input->size ? "it is larger than the 2 GiB that ONNX allows" : "the file is empty");
        return NULL;
    }
    bool was_loaded = input->data != NULL;
    if (check_fields(&(walk){{input}}, input->size, type, 0) || bxi_input_load(input)) return NULL;
    void *message = protobuf_c_message_unpack(type, &allocator, input->size, input->data);
    if (!message && !bxi_failed()) (void)malformed(input);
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
    if (text) bxi_mask_controls(text);
    return text ? text : "";
}

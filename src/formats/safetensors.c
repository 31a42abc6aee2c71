/* safetensors: the length of a JSON header, the header, then every tensor's bytes with no gaps. */
#include "base/file.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/scope.h"
#include "base/threads.h"
#include "core/shape.h"
#include "formats/elements.h"
#include "formats/json.h"
#include "formats/parsers.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#define METADATA "__metadata__"
enum {
    LENGTH_SIZE = 8,
    MAX_HEADER = 100000000,
    PIECE_BYTES = 4 << 20
};

static const struct {
    const char *name;
    bxi_encoding encoding;
} types[] = {
    {"F64", {'f', 8}}, {"F32", {'f', 4}}, {"F16", {'f', 2}},  {"BF16", {'B', 2}}, {"I64", {'i', 8}},
    {"I32", {'i', 4}}, {"I16", {'i', 2}}, {"I8", {'i', 1}},   {"U64", {'u', 8}},  {"U32", {'u', 4}},
    {"U16", {'u', 2}}, {"U8", {'u', 1}},  {"BOOL", {'b', 1}}, {"C64", {'c', 8}},  {"F8_E4M3", {'E', 1}},
};

/* ---- Reading ---- */

typedef struct entry {
    const char *name;
    bxi_encoding encoding;
    bx_shape shape;
    size_t offset, bytes, position;
} entry;

/* A copy from the file into a tensor. They are gathered, then shared among threads. */
typedef struct piece {
    size_t offset, bytes;
    char *target;
} piece;

typedef struct mapping {
    bxi_object object;
    char *address;
    size_t size;
} mapping;

typedef struct reader {
    const bxi_input *input;
    size_t data_offset;
    entry *entries;
    size_t entry_count, entry_capacity;
    piece *pieces;
    size_t piece_count, piece_capacity;
    mapping *mapped;
} reader;

static bool get_size(const json_t *array, size_t index, int64_t *size) {
    const json_t *item = json_array_get(array, index);
    *size = json_integer_value(item);
    return json_is_integer(item) && *size >= 0;
}

/* The format's own library also takes the three fields as an array. */
static const json_t *get_field(const json_t *fields, size_t index, const char *key) {
    return json_is_array(fields) ? json_array_get(fields, index) : json_object_get(fields, key);
}

static bx_status parse_entry(const reader *r, const json_t *fields, entry *tensor) {
    const char *name = tensor->name, *type = json_string_value(get_field(fields, 0, "dtype"));
    const json_t *shape = get_field(fields, 1, "shape"), *offsets = get_field(fields, 2, "data_offsets");
    int64_t begin = 0, end = 0;
    if (!type || !json_is_array(shape) || json_array_size(offsets) != 2 || !get_size(offsets, 0, &begin) ||
        !get_size(offsets, 1, &end) || end < begin)
        return bxi_damaged(r->input, "tensor \"%s\" lacks a valid dtype, shape or data_offsets", name);
    for (size_t i = 0; i < BXI_COUNT(types); i++)
        if (strcmp(types[i].name, type) == 0) tensor->encoding = types[i].encoding;
    if (!tensor->encoding.kind)
        return bxi_unsupported(r->input, "tensor \"%s\" has dtype %s, which Borax lacks", name, type);
    if (json_array_size(shape) > BX_MAX_RANK)
        return bxi_unsupported(r->input, "tensor \"%s\" has rank %zu, and the limit is %d", name,
                               json_array_size(shape), BX_MAX_RANK);
    tensor->shape.rank = (int)json_array_size(shape);
    for (int i = 0; i < tensor->shape.rank; i++)
        if (!get_size(shape, (size_t)i, &tensor->shape.dims[i]))
            return bxi_damaged(r->input, "tensor \"%s\" has a bad size on axis %d", name, i);
    if (!bxi_encoded_bytes(tensor->encoding, &tensor->shape, &tensor->bytes) ||
        tensor->bytes != (size_t)(end - begin))
        return bxi_damaged(r->input, "tensor \"%s\" is %s %s, which does not match its %zu bytes", name, type,
                           BXI_SHAPE_TEXT(tensor->shape), (size_t)(end - begin));
    tensor->offset = r->data_offset + (size_t)begin;
    return BX_OK;
}

static bx_status parse_metadata(const reader *r, json_t *metadata, bx_dict *dict) {
    if (!json_is_object(metadata) && !json_is_null(metadata))
        return bxi_damaged(r->input, METADATA " is not an object");
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach(metadata, key, value) {
        if (!json_is_string(value)) return bxi_damaged(r->input, "the metadata \"%s\" is not a string", key);
        BXI_TRY(bx_dict_set_metadata(dict, key, json_string_value(value)));
    }
    return BX_OK;
}

static int compare_entries(const void *first, const void *second) {
    const entry *a = first, *b = second;
    if (a->offset != b->offset) return a->offset < b->offset ? -1 : 1;
    if (a->bytes != b->bytes) return a->bytes < b->bytes ? -1 : 1;
    return a->position < b->position ? -1 : a->position > b->position;
}

/* Tensors must tile the data, which also bounds the memory that a file can ask for. */
static bx_status check_tiling(reader *r) {
    if (r->entry_count) qsort(r->entries, r->entry_count, sizeof(entry), compare_entries);
    size_t end = r->data_offset, size = r->input->size;
    for (size_t i = 0; i < r->entry_count; i++) {
        const entry *tensor = &r->entries[i];
        if (tensor->offset != end)
            return bxi_damaged(r->input, "tensor \"%s\" %s", tensor->name,
                               tensor->offset < end ? "overlaps another" : "follows a gap in the data");
        if (tensor->bytes > size - end)
            return bxi_damaged(r->input, "the file is cut short at %zu bytes, in tensor \"%s\"", size,
                               tensor->name);
        end += tensor->bytes;
    }
    return end == size ? BX_OK : bxi_damaged(r->input, "%zu stray bytes follow the last tensor", size - end);
}

static bx_status parse_entries(reader *r, json_t *header, bx_dict *dict) {
    const char *name = NULL;
    json_t *fields = NULL;
    json_object_foreach(header, name, fields) {
        if (strcmp(name, METADATA) == 0) {
            BXI_TRY(parse_metadata(r, fields, dict));
            continue;
        }
        entry tensor = {.name = name, .position = r->entry_count};
        BXI_TRY(parse_entry(r, fields, &tensor));
        BXI_TRY(bxi_reserve(&r->entries, &r->entry_capacity, r->entry_count + 1, sizeof tensor));
        r->entries[r->entry_count++] = tensor;
    }
    return check_tiling(r);
}

static void unmap(void *object) {
    mapping *mapped = object;
    (void)munmap(mapped->address, mapped->size);
    free(mapped);
}

static bx_status map_file(reader *r) {
    size_t size = r->input->size;
    void *address = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fileno(r->input->file), 0);
    if (address == MAP_FAILED) return bxi_file_fail("map", r->input->name, errno);
    r->mapped = bxi_malloc(sizeof(mapping));
    if (!r->mapped) {
        (void)munmap(address, size);
        return BX_ERROR_MEMORY;
    }
    *r->mapped = (mapping){.address = address, .size = size};
    bxi_object_init(&r->mapped->object, unmap);
    return BX_OK;
}

static bx_status make_tensor(reader *r, const entry *stored, bx_tensor **tensor) {
    if (!bxi_encoding_is_native(stored->encoding))
        return bxi_decode_elements(r->input, stored->offset, stored->encoding, &stored->shape, tensor);
    bx_dtype dtype = bxi_encoding_dtype(stored->encoding);
    if (r->mapped && stored->bytes && stored->offset % stored->encoding.size == 0) {
        *tensor = bx_borrow(
            r->mapped->address + stored->offset, stored->shape,
            BX_OPTS(borrow, .dtype = dtype, .release = bxi_release, .context = bxi_retain(r->mapped)));
        return bx_status_of(*tensor);
    }
    void *data = NULL;
    BXI_TRY(bxi_host_tensor(dtype, &stored->shape, tensor, &data));
    for (size_t done = 0; done < stored->bytes; done += PIECE_BYTES) {
        size_t bytes = stored->bytes - done < PIECE_BYTES ? stored->bytes - done : PIECE_BYTES;
        BXI_TRY(bxi_reserve(&r->pieces, &r->piece_capacity, r->piece_count + 1, sizeof(piece)));
        r->pieces[r->piece_count++] = (piece){stored->offset + done, bytes, (char *)data + done};
    }
    return BX_OK;
}

static int reading_threads(const reader *r) {
    return r->input->size > PIECE_BYTES && r->piece_count > 1 ? bxi_thread_count() : 1;
}

static bx_status copy_pieces(const reader *r) {
    int error = 0;
#pragma omp parallel for schedule(dynamic) reduction(max : error) num_threads(reading_threads(r))
    for (size_t i = 0; i < r->piece_count; i++) {
        int code = bxi_input_try_read(r->input, r->pieces[i].offset, r->pieces[i].target, r->pieces[i].bytes);
        if (code > error) error = code;
    }
    return error ? bxi_file_fail("read", r->input->name, error) : BX_OK;
}

static bx_status read_tensors(reader *r, json_t *header, bool map, bx_dict *dict) {
    BXI_TRY(parse_entries(r, header, dict));
    if (map) BXI_TRY(map_file(r));
    for (size_t i = 0; i < r->entry_count; i++) {
        bx_tensor *tensor = NULL;
        BXI_TRY(make_tensor(r, &r->entries[i], &tensor));
        BXI_TRY(bx_dict_set(dict, r->entries[i].name, tensor));
        bx_free(tensor);
    }
    return copy_pieces(r);
}

bx_status bxi_parse_safetensors(bxi_input *input, bool map, bx_dict *dict) {
    uint8_t start[LENGTH_SIZE];
    BXI_TRY(bxi_input_read(input, 0, start, sizeof start));
    size_t length = bxi_load_unsigned(start, sizeof start, false);
    if (memcmp(start, "version ", sizeof start) == 0)
        return bxi_damaged(input, "it is a Git LFS pointer, not the weights: run git lfs pull");
    if (length > MAX_HEADER)
        return bxi_damaged(
            input, "it is not a safetensors file: its header would take %zu bytes, and the limit is %d",
            length, MAX_HEADER);
    if (length > input->size - LENGTH_SIZE)
        return bxi_damaged(input,
                           "it is cut short or not a safetensors file: %zu bytes cannot hold a header of %zu",
                           input->size, length);
    json_t *header = NULL;
    BXI_TRY(bxi_json_parse(input, LENGTH_SIZE, length, "the safetensors header", &header));
    reader r = {.input = input, .data_offset = LENGTH_SIZE + length};
    bx_status status = read_tensors(&r, header, map, dict);
    bxi_release(r.mapped);
    free(r.entries);
    free(r.pieces);
    json_decref(header);
    return status;
}

/* ---- Writing ---- */

typedef struct writer {
    json_t *header;
    size_t data_bytes;
    bxi_output_file file;
} writer;

/* Visits the tensors in the order of their data, each in a scope, so that one host copy lives at a time. */
static bx_status visit(writer *w, const bx_dict *dict,
                       bx_status (*step)(writer *, const char *, bx_tensor *)) {
    for (size_t size = sizeof(double); size; size /= 2)
        for (size_t i = 0; i < bx_dict_count(dict); i++) {
            bx_scope scope = bx_scope_begin();
            bx_tensor *x = bx_dict_get(dict, bx_dict_name(dict, i));
            if (!bxi_failed() && bx_dtype_size(bx_dtype_of(x)) == size)
                (void)step(w, bx_dict_name(dict, i), x);
            BXI_TRY(bxi_scope_finish(scope));
        }
    return BX_OK;
}

static bx_status describe_tensor(writer *w, const char *name, bx_tensor *x) {
    if (strcmp(name, METADATA) == 0)
        return bxi_fail(BX_ERROR_ARGUMENT, "safetensors reserves the name " METADATA);
    bxi_encoding encoding = bxi_encoding_of(bx_dtype_of(x));
    const char *type = NULL;
    for (size_t i = 0; i < BXI_COUNT(types); i++)
        if (types[i].encoding.kind == encoding.kind && types[i].encoding.size == encoding.size)
            type = types[i].name;
    if (!type)
        return bxi_fail(BX_ERROR_DTYPE,
                        "'%s' is %s, which safetensors lacks: cast it to cf32, or store its parts", name,
                        bx_dtype_name(bx_dtype_of(x)));
    json_t *shape = json_array();
    for (int i = 0; i < bx_rank(x); i++)
        if (json_array_append_new(shape, json_integer(bx_dim(x, i))) != 0) {
            json_decref(shape);
            shape = NULL;
        }
    json_int_t begin = (json_int_t)w->data_bytes;
    w->data_bytes += (size_t)bx_numel(x) * encoding.size;
    return bxi_json_set(w->header, name,
                        json_pack("{ss so s[II]}", "dtype", type, "shape", shape, "data_offsets", begin,
                                  (json_int_t)w->data_bytes));
}

static bx_status write_tensor(writer *w, const char *name, bx_tensor *x) {
    (void)name;
    const void *data = NULL;
    size_t bytes = 0;
    BXI_TRY(bxi_host_elements(x, &data, &bytes));
    return bytes ? bxi_output_write(&w->file, data, bytes) : BX_OK;
}

static bx_status describe(writer *w, const bx_dict *dict) {
    if (bx_dict_metadata_count(dict)) BXI_TRY(bxi_json_set(w->header, METADATA, json_object()));
    for (size_t i = 0; i < bx_dict_metadata_count(dict); i++) {
        const char *key = bx_dict_metadata_key(dict, i);
        BXI_TRY(bxi_json_set(json_object_get(w->header, METADATA), key,
                             json_string(bx_dict_metadata(dict, key))));
    }
    return visit(w, dict, describe_tensor);
}

static bx_status write_contents(writer *w, const char *path, const char *header, const bx_dict *dict) {
    size_t length = strlen(header);
    uint64_t padded = (length + 7) / 8 * 8;
    if (padded > MAX_HEADER)
        return bxi_fail(BX_ERROR_ARGUMENT, "names and metadata take %zu bytes, and safetensors allows %d",
                        length, MAX_HEADER);
    bxi_input text = bxi_memory_input(path, header, length);
    BXI_TRY(bxi_json_check_limits(&text, 0, length, "the safetensors header"));
    BXI_TRY(bxi_output_write(&w->file, &padded, sizeof padded));
    BXI_TRY(bxi_output_write(&w->file, header, length));
    BXI_TRY(bxi_output_write(&w->file, "        ", padded - length));
    return visit(w, dict, write_tensor);
}

static bx_status write_file(const char *path, const bx_dict *dict) {
    writer w = {.header = json_object()};
    bx_status status = describe(&w, dict);
    char *header = status == BX_OK ? bxi_json_dump(w.header, JSON_COMPACT) : NULL;
    json_decref(w.header);
    if (!header) return status == BX_OK ? BX_ERROR_MEMORY : status;
    status = bxi_output_begin(&w.file, path);
    if (status == BX_OK) status = bxi_output_finish(&w.file, write_contents(&w, path, header, dict));
    free(header);
    return status;
}

bx_status bx_write_safetensors(const char *path, const bx_dict *dict, const bx_safetensors_opts *opts) {
    bx_safetensors_opts options;
    BXI_TRY(BXI_READ_OPTIONS(options, opts));
    if (!path || !dict) return bxi_fail(BX_ERROR_ARGUMENT, "write_safetensors: an argument is NULL");
    return write_file(path, dict);
}

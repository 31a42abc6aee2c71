/*
 * The zip form holds FOLDER/data.pkl, and a FOLDER/data/KEY for each storage. The older form is five pickles
 * (a magic number, a version, the platform, the data and the storages' keys), then each storage after its
 * length.
 */
#include "formats/torch_file.h"

#include "base/memory.h"
#include "core/tensor.h"
#include "formats/elements.h"

#include <string.h>

#define PICKLE_NAME "/data.pkl"

enum {
    OLDER_FORM_VERSION = 1001,
    MAX_KEY = 64,
    MAX_TENSORS = 50000,
    MAX_WRAPPERS = 4,
    MAX_EXPANDED = 1 << 28
};

/* Dtypes that Borax lacks have a size too, so that the older form's storages can be stepped over. */
typedef struct element_type {
    const char *storage_class, *dtype;
    bxi_encoding encoding;
} element_type;

static const element_type element_types[] = {
    {"DoubleStorage", "float64", {'f', 8}},
    {"FloatStorage", "float32", {'f', 4}},
    {"HalfStorage", "float16", {'f', 2}},
    {"BFloat16Storage", "bfloat16", {'B', 2}},
    {"LongStorage", "int64", {'i', 8}},
    {"IntStorage", "int32", {'i', 4}},
    {"ShortStorage", "int16", {'i', 2}},
    {"CharStorage", "int8", {'i', 1}},
    {"ByteStorage", "uint8", {'u', 1}},
    {"BoolStorage", "bool", {'b', 1}},
    {"UntypedStorage", "uint8", {'u', 1}},
    {"", "uint16", {'u', 2}},
    {"", "uint32", {'u', 4}},
    {"", "uint64", {'u', 8}},
    {"ComplexFloatStorage", "complex64", {'c', 8}},
    {"ComplexDoubleStorage", "complex128", {'c', 16}},
    {"QUInt8Storage", "quint8", {'q', 1}},
    {"QInt8Storage", "qint8", {'q', 1}},
    {"QInt32Storage", "qint32", {'q', 4}},
};

typedef struct bxi_torch_storage {
    const char *key;
    const element_type *type;
    size_t bytes;
    size_t offset;                   /* in the older form; zero until it is found */
    const element_type *loaded_type; /* of `elements` */
    bx_tensor *elements;             /* NULL until a tensor needs them */
} storage;

/* Old files name the classes of torch.cuda. */
static const element_type *find_type(const bxi_py *global) {
    const char *name = bxi_py_name(global), *last = strrchr(name, '.');
    for (size_t i = 0; strncmp(name, "torch.", 6) == 0 && last[1] && i < BXI_COUNT(element_types); i++)
        if (!strcmp(last + 1, element_types[i].storage_class) || !strcmp(last + 1, element_types[i].dtype))
            return &element_types[i];
    return NULL;
}

/* A persistent identity is ("storage", class, key, device, length), and in the older form a view of that. */
static bool describe_storage(const bxi_py *value, storage *described) {
    const bxi_py *identity = value && value->kind == BXI_PY_PERSISTENT ? value->target : NULL;
    int64_t length = 0;
    *described = (storage){bxi_py_text(bxi_py_item(identity, 2)), find_type(bxi_py_item(identity, 1))};
    return described->key && strnlen(described->key, MAX_KEY) < MAX_KEY && described->type &&
           bxi_py_integer(bxi_py_item(identity, 4), &length) &&
           bxi_encoded_bytes(described->type->encoding, &BX_SHAPE(length), &described->bytes);
}

static int compare_keys(const void *a, const void *b) {
    return strcmp(((const storage *)a)->key, ((const storage *)b)->key);
}

static bx_status add_storage(bxi_torch_file *file, const bxi_py *value) {
    storage found;
    if (!describe_storage(value, &found)) return BX_OK;
    if (file->storage_count == MAX_TENSORS)
        return bxi_unsupported(file->input, "it holds more than the limit of %d tensors", MAX_TENSORS);
    BXI_TRY(bxi_reserve(&file->storages, &file->storage_capacity, file->storage_count + 1, sizeof found));
    file->storages[file->storage_count++] = found;
    return BX_OK;
}

static bx_status list_storages(bxi_torch_file *file) {
    for (const bxi_py_block *block = file->heap.newest; block; block = block->older)
        for (size_t i = block->count; i-- > 0;) BXI_TRY(add_storage(file, &block->values[i]));
    size_t listed = file->storage_count;
    if (listed) qsort(file->storages, listed, sizeof(storage), compare_keys);
    file->storage_count = 0;
    for (size_t i = 0; i < listed; i++)
        if (i + 1 == listed || compare_keys(&file->storages[i], &file->storages[i + 1]) != 0)
            file->storages[file->storage_count++] = file->storages[i];
    return BX_OK;
}

static storage *find_storage(const bxi_torch_file *file, const char *key) {
    if (!key || !file->storage_count) return NULL;
    return bsearch(&(storage){key}, file->storages, file->storage_count, sizeof(storage), compare_keys);
}

/* ---- The zip form ---- */

typedef struct record_name {
    char text[512];
} record_name;

/* Every record lies in one folder, which has the name that the file was first given. */
static record_name name_record(const bxi_torch_file *file, const char *name, const char *key) {
    record_name path;
    (void)snprintf(path.text, sizeof path.text, "%.*s%s%s", file->folder_length, file->folder, name, key);
    return path;
}

static bx_status read_byte_order(bxi_torch_file *file) {
    record_name name = name_record(file, "/byteorder", "");
    bxi_input order;
    char first = 0;
    if (!bxi_zip_has(file->zip, name.text)) return BX_OK;
    BXI_TRY(bxi_zip_select(file->zip, name.text, &order));
    if (order.size > strlen("little")) return bxi_damaged(file->input, "its byte order is damaged");
    BXI_TRY(bxi_input_read(&order, 0, &first, 1));
    file->big_endian = first == 'b';
    return bxi_zip_verify(file->zip);
}

static bx_status open_zip_form(bxi_torch_file *file) {
    BXI_TRY(bxi_zip_open(file->input, &file->zip));
    const char *name = NULL;
    for (size_t i = 0; !file->folder && (name = bxi_zip_name(file->zip, i)); i++) {
        const char *slash = strchr(name, '/');
        if (!slash || strcmp(slash, PICKLE_NAME) != 0) continue;
        file->folder = name;
        file->folder_length = (int)(slash - name);
    }
    if (!file->folder)
        return bxi_damaged(file->input, "it is a zip archive that torch.save did not write, nor numpy.savez");
    if (bxi_zip_has(file->zip, name_record(file, "/constants.pkl", "").text))
        return bxi_unsupported(file->input,
                               "it is a TorchScript program: save the model's state_dict() instead");
    BXI_TRY(read_byte_order(file));
    bxi_input pickle;
    size_t offset = 0;
    BXI_TRY(bxi_zip_select(file->zip, file->folder, &pickle));
    if (pickle.size > BXI_PY_MAX_BYTES)
        return bxi_unsupported(file->input, "its pickle takes %zu bytes, and the limit is 512 MiB",
                               pickle.size);
    BXI_TRY(bxi_zip_verify(file->zip));
    BXI_TRY(bxi_unpickle(&pickle, &offset, &file->heap, &file->root));
    return list_storages(file);
}

/* ---- The older form ---- */

static bx_status locate_storages(bxi_torch_file *file, const bxi_py *keys, size_t offset) {
    for (size_t i = 0; bxi_py_item(keys, i); i++) {
        storage *stored = find_storage(file, bxi_py_text(bxi_py_item(keys, i)));
        if (!stored) return bxi_unsupported(file->input, "storage %zu is damaged, or of an unknown type", i);
        uint8_t length[sizeof(uint64_t)];
        BXI_TRY(bxi_input_read(file->input, offset, length, sizeof length));
        if (bxi_load_unsigned(length, sizeof length, false) != stored->bytes / stored->type->encoding.size)
            return bxi_damaged(file->input, "storage %s does not have the length that it should",
                               stored->key);
        stored->offset = offset + sizeof length;
        offset = stored->offset + stored->bytes;
        if (offset > file->input->size)
            return bxi_damaged(file->input, "the file is cut short at %zu bytes", file->input->size);
    }
    return BX_OK;
}

static bx_status open_older_form(bxi_torch_file *file) {
    size_t offset = 0;
    bxi_py *value = NULL;
    int64_t version = 0;
    BXI_TRY(bxi_unpickle(file->input, &offset, &file->heap, &value));
    if (value->kind == BXI_PY_UNREAD) BXI_TRY(bxi_unpickle(file->input, &offset, &file->heap, &value));
    if (!bxi_py_integer(value, &version) || version != OLDER_FORM_VERSION)
        return bxi_damaged(file->input, "it is a pickle that torch.save did not write");
    BXI_TRY(bxi_unpickle(file->input, &offset, &file->heap, &value));
    BXI_TRY(bxi_unpickle(file->input, &offset, &file->heap, &file->root));
    BXI_TRY(bxi_unpickle(file->input, &offset, &file->heap, &value));
    BXI_TRY(list_storages(file));
    return locate_storages(file, value, offset);
}

bx_status bxi_torch_open(bxi_torch_file *file) {
    char first = 0;
    BXI_TRY(bxi_input_read(file->input, 0, &first, 1));
    return first == 'P' ? open_zip_form(file) : open_older_form(file);
}

void bxi_torch_close(bxi_torch_file *file) {
    bxi_py_heap_clear(&file->heap);
    bxi_zip_close(file->zip);
    free(file->storages);
}

/* ---- Tensors ---- */

/* What a tensor is rebuilt from: (storage, offset, sizes, strides, ...), and what follows in newer forms. */
typedef struct recipe {
    const bxi_py *view, *dtype, *lazy_flags;
} recipe;

static bool is_parameter(const char *name) {
    return !strcmp(name, "torch._utils._rebuild_parameter") ||
           !strcmp(name, "torch._utils._rebuild_parameter_with_state") ||
           !strcmp(name, "torch.nn.parameter.Parameter") || !strcmp(name, "torch.autograd.variable.Variable");
}

static recipe find_recipe(const bxi_py *value) {
    for (int depth = 0; depth < MAX_WRAPPERS && value && value->kind == BXI_PY_CALL; depth++) {
        const char *name = bxi_py_name(value);
        const bxi_py *arguments = value->arguments;
        /* A subclass, or a tensor with attributes: (function, class, the function's arguments, attributes).
         */
        if (!strcmp(name, "torch._tensor._rebuild_from_type_v2")) {
            name = bxi_py_name(bxi_py_item(arguments, 0));
            arguments = bxi_py_item(arguments, 2);
        }
        if (!strcmp(name, "torch._utils._rebuild_tensor") || !strcmp(name, "torch._utils._rebuild_tensor_v2"))
            return (recipe){arguments, NULL, bxi_py_item(arguments, 6)};
        if (!strcmp(name, "torch._utils._rebuild_tensor_v3"))
            return (recipe){arguments, bxi_py_item(arguments, 6), bxi_py_item(arguments, 7)};
        /* Before PyTorch 0.4, objects were made empty and then given their state. */
        const bxi_py *first_state = bxi_py_item(value->state, 0);
        if (first_state && first_state->kind == BXI_PY_PERSISTENT && strncmp(name, "torch.", 6) == 0)
            return (recipe){value->state};
        if (!is_parameter(name)) break;
        value = first_state ? first_state : bxi_py_item(arguments, 0);
    }
    return (recipe){0};
}

bool bxi_torch_is_tensor(const bxi_py *value) {
    return find_recipe(value).view != NULL;
}

static bx_status load_storage(bxi_torch_file *file, storage *stored, const element_type *type) {
    if (stored->elements && stored->loaded_type == type) return BX_OK;
    if (stored->elements) return bxi_damaged(file->input, "storage %s is used with two dtypes", stored->key);
    bxi_input record = *file->input;
    if (file->zip) BXI_TRY(bxi_zip_select(file->zip, name_record(file, "/data/", stored->key).text, &record));
    if (file->zip ? record.size < stored->bytes : !stored->offset)
        return bxi_damaged(file->input, "storage %s is missing or too short", stored->key);
    bxi_encoding encoding = type->encoding;
    encoding.big_endian = file->big_endian;
    bx_shape shape = BX_SHAPE((int64_t)(stored->bytes / encoding.size));
    BXI_TRY(bxi_decode_elements(&record, stored->offset, encoding, &shape, &stored->elements));
    stored->loaded_type = type;
    return file->zip ? bxi_zip_verify(file->zip) : BX_OK;
}

static bool get_size(const bxi_py *sequence, size_t index, int64_t *size) {
    return bxi_py_integer(bxi_py_item(sequence, index), size) && *size >= 0;
}

/* Narrows a whole storage to the tensor, which must lie inside it. */
static bool take_view(const bxi_py *arguments, bxi_array *view) {
    const bxi_py *sizes = bxi_py_item(arguments, 2), *strides = bxi_py_item(arguments, 3);
    const bxi_py *window = bxi_py_item(bxi_py_item(arguments, 0)->target, 5);
    int64_t length = view->shape.dims[0], start = 0, last = 0;
    if (!sizes || sizes->kind != BXI_PY_SEQUENCE || !get_size(arguments, 1, &view->offset) ||
        (bxi_py_item(window, 0) && !get_size(window, 1, &start)) ||
        __builtin_add_overflow(view->offset, start, &view->offset))
        return false;
    view->shape.rank = (int)sizes->count;
    for (size_t axis = 0; axis < sizes->count; axis++) {
        int64_t *size = &view->shape.dims[axis], *stride = &view->strides[axis], reach = 0;
        if (!get_size(sizes, axis, size) || !get_size(strides, axis, stride)) return false;
        if (*size <= 1 && *stride > length) *stride = 1;
        if (__builtin_mul_overflow(*size - 1, *stride, &reach) || __builtin_add_overflow(last, reach, &last))
            return false;
    }
    size_t bytes = 0;
    if (!bxi_encoded_bytes(bxi_encoding_of(view->dtype), &view->shape, &bytes)) return false;
    if (!bytes) *view = bxi_array_dense(view->dtype, BX_CPU, &view->shape, BX_LAYOUT_ROW_MAJOR);
    return !bytes || last < length - view->offset;
}

bx_status bxi_torch_tensor(bxi_torch_file *file, const bxi_py *value, const char *name, bx_tensor **tensor) {
    recipe parts = find_recipe(value);
    const bxi_py *sizes = bxi_py_item(parts.view, 2);
    storage described;
    storage *stored =
        describe_storage(bxi_py_item(parts.view, 0), &described) ? find_storage(file, described.key) : NULL;
    if (!stored) return bxi_damaged(file->input, "tensor \"%s\" has no valid storage", name);
    const element_type *type = parts.dtype ? find_type(parts.dtype) : stored->type;
    if (!type || bxi_encoding_dtype(type->encoding) == BX_DTYPE_DEFAULT)
        return bxi_unsupported(file->input, "tensor \"%s\" has dtype %s, which Borax lacks", name,
                               type ? type->dtype : bxi_py_name(parts.dtype));
    if (sizes && sizes->count > BX_MAX_RANK)
        return bxi_unsupported(file->input, "tensor \"%s\" has rank %u, and the limit is %d", name,
                               sizes->count, BX_MAX_RANK);
    if (parts.lazy_flags && parts.lazy_flags->count)
        return bxi_unsupported(file->input, "tensor \"%s\" is a negated view: save its resolve_neg()", name);
    int64_t length = (int64_t)(stored->bytes / type->encoding.size);
    bxi_array view =
        bxi_array_dense(bxi_encoding_dtype(type->encoding), BX_CPU, &BX_SHAPE(length), BX_LAYOUT_ROW_MAJOR);
    if (!take_view(parts.view, &view))
        return bxi_damaged(file->input, "tensor \"%s\" does not lie inside its storage", name);
    if (bxi_array_numel(&view) > MAX_EXPANDED && bxi_array_numel(&view) > length)
        return bxi_unsupported(file->input,
                               "tensor \"%s\" is expanded to %s, over the limit of 2^28 elements", name,
                               BXI_SHAPE_TEXT(view.shape));
    if (!tensor) return BX_OK;
    BXI_TRY(load_storage(file, stored, type));
    view.storage = stored->elements->array->storage;
    *tensor = bxi_tensor_stored(&view);
    return bx_status_of(*tensor);
}

/* The library's values as Python's. */
#include "core.h"

const py_type py_borrowed_tensor = {.kind = KIND_TENSOR, .size = sizeof(bx_tensor *)};
const py_type py_tensor_list = {.kind = KIND_TENSORS, .size = sizeof(bx_list)};

PyObject *py_list_from_c(const py_type *element, py_span items, PyObject *owner) {
    PyObject *list = PyList_New((Py_ssize_t)items.count);
    for (size_t i = 0; list && i < items.count; i++) {
        PyObject *item = py_from_c(element, (const char *)items.data + i * element->size, owner);
        if (!item || PyList_SetItem(list, (Py_ssize_t)i, item) < 0) Py_CLEAR(list);
    }
    return list;
}

static PyObject *from_string(const char *text) {
    return text ? PyUnicode_DecodeFSDefault(text) : Py_NewRef(Py_None);
}

static PyObject *from_enum(const py_type *type, int value) {
    const py_member *member = type->members;
    while (member->name && member->value != value) member++;
    return from_string(member->name);
}

static PyObject *from_shape(const bx_shape *shape) {
    if (shape->rank < 0) return Py_NewRef(Py_None);
    PyObject *sizes = PyTuple_New(shape->rank);
    for (int i = 0; sizes && i < shape->rank; i++) {
        PyObject *size = PyLong_FromLongLong(shape->dims[i]);
        if (!size || PyTuple_SetItem(sizes, i, size) < 0) Py_CLEAR(sizes);
    }
    return sizes;
}

static PyObject *from_struct(const py_type *type, const char *structure) {
    if (!structure) return Py_NewRef(Py_None);
    PyObject *members = PyDict_New();
    for (const py_member *member = type->members; members && member->name; member++) {
        PyObject *value = py_from_c(member->type, structure + member->offset, NULL);
        if (!value || PyDict_SetItemString(members, member->name, value) < 0) Py_CLEAR(members);
        Py_XDECREF(value);
    }
    return members;
}

static PyObject *from_tensor(const py_type *type, bx_tensor *tensor) {
    if (!tensor) return Py_NewRef(Py_None);
    return py_wrap_tensor(bx_keep(type->is_owned ? tensor : bx_share(tensor)));
}

static PyObject *from_handle(const py_type *type, void *pointer, PyObject *owner) {
    if (!pointer) return Py_NewRef(Py_None);
    if (!type->is_owned && type->share) return py_wrap_handle(type->share(pointer), type, true, NULL);
    return py_wrap_handle(type->keep ? type->keep(pointer) : pointer, type, type->is_owned, owner);
}

PyObject *py_from_c(const py_type *type, const void *place, PyObject *owner) {
    const bool is_wide = type->size == sizeof(int64_t);
    const bx_optional *optional = place;
    const bx_list *list = place;
    switch (type->kind) {
    case KIND_TENSOR: return from_tensor(type, *(bx_tensor *const *)place);
    case KIND_BOOL: return PyBool_FromLong(*(const bool *)place);
    case KIND_SIGNED: return PyLong_FromLongLong(is_wide ? *(const int64_t *)place : *(const int32_t *)place);
    case KIND_UNSIGNED:
        return PyLong_FromUnsignedLongLong(is_wide ? *(const uint64_t *)place : *(const uint32_t *)place);
    case KIND_FLOAT: return PyFloat_FromDouble(*(const double *)place);
    case KIND_ENUM: return from_enum(type, *(const int *)place);
    case KIND_DTYPE: return Py_XNewRef(PyTuple_GetItem(py_registry.dtypes, *(const bx_dtype *)place));
    case KIND_DEVICE:
        return PyObject_CallFunction(py_registry.device, "s", bx_device_name(*(const bx_device *)place));
    case KIND_SHAPE: return from_shape(place);
    case KIND_OPTIONAL: return optional->is_set ? PyFloat_FromDouble(optional->value) : Py_NewRef(Py_None);
    case KIND_STRING: return from_string(*(const char *const *)place);
    case KIND_CHARACTERS: return from_string(place);
    case KIND_HANDLE: return from_handle(type, *(void *const *)place, owner);
    case KIND_TENSORS:
        return py_list_from_c(&py_borrowed_tensor,
                              (py_span){.data = (void *)list->items, .count = list->count}, NULL);
    case KIND_STRUCT: return from_struct(type, place);
    case KIND_POINTER: return from_struct(type->element, *(const char *const *)place);
    case KIND_ARRAY:
        return py_list_from_c(type->element, (py_span){.data = (void *)place, .count = type->length}, NULL);
    default: return Py_NewRef(Py_None);
    }
}

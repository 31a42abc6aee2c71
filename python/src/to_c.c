/* Python's values as the library's. Whatever they point to lives until the call ends. */
#include "core.h"

enum {
    MOST_RESULTS = 1 << 24
};

static bool refuse(PyObject *value, const char *expected) {
    PyObject *name = PyType_GetName(Py_TYPE(value));
    if (name) PyErr_Format(PyExc_TypeError, "expected %s, not %U", expected, name);
    Py_XDECREF(name);
    return false;
}

/* A copy that no other thread can change. Borrowed from the call. */
static PyObject *items_of(py_call *call, PyObject *value) {
    if (PyUnicode_Check(value) || !PySequence_Check(value)) {
        refuse(value, "a sequence");
        return NULL;
    }
    PyObject *items = PySequence_Tuple(value);
    return py_hold(call, items) ? items : NULL;
}

static bool to_integer(const py_type *type, PyObject *value, void *place) {
    PyObject *index = PyNumber_Index(value);
    if (!index) return false;
    bool is_signed = type->kind == KIND_SIGNED;
    int64_t number = is_signed ? PyLong_AsLongLong(index) : (int64_t)PyLong_AsUnsignedLongLong(index);
    Py_DECREF(index);
    if (number == -1 && PyErr_Occurred()) return false;
    if (type->size == sizeof(int64_t))
        *(int64_t *)place = number;
    else if (is_signed ? number == (int32_t)number : number == (uint32_t)number)
        *(int32_t *)place = (int32_t)number;
    else
        return PyErr_Format(PyExc_OverflowError, "%R does not fit in 32 bits", value);
    return true;
}

static bool to_double(PyObject *value, double *place) {
    *place = PyFloat_AsDouble(value);
    return *place != -1 || !PyErr_Occurred();
}

static bool refuse_name(PyObject *kind, const char *format, PyObject *name, const py_type *type) {
    PyObject *names = PyUnicode_FromString("");
    for (const py_member *member = type->members; names && member->name; member++)
        PyUnicode_AppendAndDel(&names,
                               PyUnicode_FromFormat(member == type->members ? "%s" : ", %s", member->name));
    if (names) PyErr_Format(kind, format, name, type->name, names);
    Py_XDECREF(names);
    return false;
}

static const py_member *find_member(const py_type *type, PyObject *name) {
    for (const py_member *member = type->members; member->name && PyUnicode_Check(name); member++)
        if (PyUnicode_CompareWithASCIIString(name, member->name) == 0) return member;
    return NULL;
}

static bool to_enum(const py_type *type, PyObject *value, int *place) {
    const py_member *member = find_member(type, value);
    if (!member) return refuse_name(PyExc_ValueError, "%R is no %s; choose from: %U", value, type);
    *place = member->value;
    return true;
}

static bool to_dtype(PyObject *value, bx_dtype *place) {
    for (Py_ssize_t code = 0; code < PyTuple_Size(py_registry.dtypes); code++) {
        *place = (bx_dtype)code;
        if (PyTuple_GetItem(py_registry.dtypes, code) == value) return true;
    }
    return refuse(value, "a dtype, such as borax.float32");
}

static bool to_string(py_call *call, PyObject *value, const char **place) {
    PyObject *bytes = NULL;
    *place = NULL;
    if (value == Py_None) return true;
    if (!PyUnicode_FSConverter(value, (void *)&bytes) || !py_hold(call, bytes)) return false;
    *place = PyBytes_AsString(bytes);
    return true;
}

static bool to_device(py_call *call, PyObject *value, bx_device *place) {
    const char *name = NULL;
    if (!PyUnicode_Check(value)) return refuse(value, "a device, such as 'cpu' or 'cuda:0'");
    return to_string(call, value, &name) && bx_device_parse(name, place) == BX_OK;
}

/* Gives the count, or -1. */
static int to_items(py_call *call, const py_type *element, PyObject *value, size_t most, void *place) {
    PyObject *items = PyTuple_CheckExact(value) ? value : items_of(call, value);
    if (!items) return -1;
    size_t count = (size_t)PyTuple_Size(items);
    if (count > most) {
        PyErr_Format(PyExc_ValueError, "%R has more than %zu entries", items, most);
        return -1;
    }
    for (size_t i = 0; i < count; i++)
        if (!py_to_c(call, element, PyTuple_GetItem(items, (Py_ssize_t)i), (char *)place + i * element->size))
            return -1;
    return (int)count;
}

/* Sizes or axes, of which a lone integer is one. */
static bool to_integers(py_call *call, PyObject *value, size_t size, void *place, int *count) {
    const py_type element = {.kind = KIND_SIGNED, .size = size};
    memset(place, 0, BX_MAX_RANK * size);
    *count = 1;
    if (PyLong_Check(value) || !PySequence_Check(value)) return to_integer(&element, value, place);
    *count = to_items(call, &element, value, BX_MAX_RANK, place);
    return *count >= 0;
}

static bool to_span(py_call *call, const py_type *element, PyObject *value, py_span *span) {
    *span = (py_span){0};
    if (value == Py_None) return true;
    PyObject *items = items_of(call, value);
    if (!items) return false;
    span->count = (size_t)PyTuple_Size(items);
    span->data = py_reserve(call, span->count * element->size);
    return span->data && to_items(call, element, items, INT_MAX, span->data) >= 0;
}

static PyObject *first_array(const py_call *call) {
    for (Py_ssize_t i = 0; i < call->argument_count; i++)
        if (PyObject_TypeCheck(call->arguments[i], py_registry.tensor)) return call->arguments[i];
    return Py_None;
}

/* The call gets a handle of its own, since an update in place on another thread frees the array's. */
static bool to_tensor(py_call *call, PyObject *value, bx_tensor **place) {
    if (PyObject_TypeCheck(value, py_registry.tensor)) {
        *place = bx_share(((py_tensor *)value)->tensor);
    } else if (value == Py_None) {
        *place = NULL;
    } else if (PyFloat_Check(value)) {
        *place = bx_scalar(PyFloat_AsDouble(value));
    } else if (PyLong_CheckExact(value)) {
        int64_t number = PyLong_AsLongLong(value);
        if (number == -1 && PyErr_Occurred()) return false;
        *place = bx_integer(number);
    } else {
        PyObject *array = PyObject_CallFunctionObjArgs(py_registry.operand, value, first_array(call), NULL);
        return py_hold(call, array) && to_tensor(call, array, place);
    }
    return true;
}

static bool to_handle(py_call *call, const py_type *type, PyObject *value, void **place) {
    *place = NULL;
    if (value == Py_None) return true;
    py_handle *handle = (py_handle *)value;
    if (!Py_IS_TYPE(value, py_registry.handle) || handle->type->free != type->free)
        return refuse(value, type->name);
    if (type->is_exclusive) {
        if (handle->is_busy || call->busy_count == MOST_PARAMETERS)
            return PyErr_Format(PyExc_RuntimeError, "the %s is in use: one thread may use it at a time",
                                type->name);
        handle->is_busy = true;
        call->busy[call->busy_count++] = handle;
    }
    *place = type->is_owned ? type->share(handle->pointer) : handle->pointer;
    return true;
}

static void *new_struct(py_call *call, const py_type *type) {
    size_t *structure = py_reserve(call, type->size);
    if (structure && type->is_sized) *structure = type->size;
    return structure;
}

/* None leaves a member at its default. The struct is made when the first is set. */
bool py_set_member(py_call *call, const py_type *type, PyObject *name, PyObject *value, void **structure) {
    const py_member *member = find_member(type, name);
    if (!member) return refuse_name(PyExc_TypeError, "%R is not among the %s, which are: %U", name, type);
    if (value == Py_None) return true;
    if (!*structure) *structure = new_struct(call, type);
    return *structure && py_to_c(call, member->type, value, (char *)*structure + member->offset);
}

static bool to_struct(py_call *call, const py_type *type, PyObject *value, void **place) {
    *place = NULL;
    if (value == Py_None) return true;
    if (!PyDict_Check(value)) return refuse(value, "a dict");
    PyObject *copy = PyDict_Copy(value), *name, *member;
    if (!py_hold(call, copy) || !(*place = new_struct(call, type))) return false;
    for (Py_ssize_t position = 0; PyDict_Next(copy, &position, &name, &member);)
        if (!py_set_member(call, type, name, member, place)) return false;
    return true;
}

/* A view keeps its memory from moving or shrinking while the call holds it. */
static bool to_bytes(py_call *call, PyObject *value, int flags, py_span *place) {
    PyObject *view = PyMemoryView_FromObject(value);
    Py_buffer buffer;
    if (!py_hold(call, view) || PyObject_GetBuffer(view, &buffer, flags) < 0) return false;
    *place = (py_span){.data = buffer.buf, .count = (size_t)buffer.len};
    PyBuffer_Release(&buffer);
    return true;
}

static bool to_output(py_call *call, const py_type *type, PyObject *value, void *place) {
    size_t count = type->kind == KIND_RESULTS ? PyLong_AsSize_t(value) : 1;
    if (PyErr_Occurred()) return false;
    if (count > MOST_RESULTS) return PyErr_Format(PyExc_ValueError, "%zu results are too many", count);
    void *data = count == 1 ? new_struct(call, type->element) : py_reserve(call, count * type->element->size);
    py_span span = {.data = data, .count = count};
    call->outputs[call->output_count++] = (struct py_output){.type = type, .place = span};
    memcpy(place, &span, type->kind == KIND_RESULTS ? sizeof span : sizeof data);
    return data;
}

static bool to_callback(py_call *call, void (*function)(void), PyObject *value, py_callback *place) {
    *place = (py_callback){.function = function, .context = value};
    call->owner = value;
    return true;
}

bool py_to_c(py_call *call, const py_type *type, PyObject *value, void *place) {
    py_span span;
    bx_shape *shape = place;
    bx_axes *axes = place;
    bx_optional *optional = place;
    switch (type->kind) {
    case KIND_TENSOR: return to_tensor(call, value, place);
    case KIND_BOOL: {
        int truth = PyObject_IsTrue(value);
        *(bool *)place = truth > 0;
        return truth >= 0;
    }
    case KIND_SIGNED:
    case KIND_UNSIGNED: return to_integer(type, value, place);
    case KIND_FLOAT: return to_double(value, place);
    case KIND_ENUM: return to_enum(type, value, place);
    case KIND_DTYPE: return to_dtype(value, place);
    case KIND_DEVICE: return to_device(call, value, place);
    case KIND_SHAPE: return to_integers(call, value, sizeof *shape->dims, shape->dims, &shape->rank);
    case KIND_AXES: return to_integers(call, value, sizeof *axes->at, axes->at, &axes->count);
    case KIND_OPTIONAL: optional->is_set = true; return to_double(value, &optional->value);
    case KIND_STRING: return to_string(call, value, place);
    case KIND_HANDLE: return to_handle(call, type, value, place);
    case KIND_POINTER: return to_struct(call, type->element, value, place);
    case KIND_ARRAY: return to_items(call, type->element, value, type->length, place) >= 0;
    case KIND_COUNTED_SEQUENCE: return to_span(call, type->element, value, place);
    case KIND_SEQUENCE:
        if (!to_span(call, type->element, value, &span)) return false;
        *(void **)place = span.data;
        return true;
    case KIND_TENSORS:
        if (!to_span(call, &py_borrowed_tensor, value, &span)) return false;
        *(bx_list *)place = (bx_list){.count = span.count, .items = span.data};
        return true;
    case KIND_BYTES: return to_bytes(call, value, PyBUF_SIMPLE, place);
    case KIND_WRITABLE_BYTES: return to_bytes(call, value, PyBUF_WRITABLE, place);
    case KIND_RESULT:
    case KIND_RESULTS: return to_output(call, type, value, place);
    case KIND_FUNCTION: return to_callback(call, (void (*)(void))py_run_function, value, place);
    case KIND_PROGRESS: return to_callback(call, (void (*)(void))py_run_progress, value, place);
    default: return refuse(value, "nothing");
    }
}

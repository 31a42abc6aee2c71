/* Tensor, which is the base of borax.Array, and Handle, which holds any other object of the library. */
#include "core.h"

static void free_object(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

/* ---- Tensors ---- */

static bx_tensor *tensor_of(PyObject *self) {
    return ((py_tensor *)self)->tensor;
}

PyObject *py_wrap_tensor(bx_tensor *tensor) {
    py_tensor *self = (py_tensor *)PyType_GenericAlloc(py_registry.array, 0);
    if (!self) {
        bx_free(tensor);
        return NULL;
    }
    self->tensor = tensor;
    py_note_tensor(tensor);
    return &self->head;
}

static void destroy_tensor(PyObject *self) {
    bx_free(tensor_of(self));
    free_object(self);
}

#define QUERY(name, type, as, query)                                                                         \
    static PyObject *name(PyObject *self, void *unused) {                                                    \
        static const py_type description = {.kind = (as), .size = sizeof(type)};                             \
        const type value = query(tensor_of(self));                                                           \
        (void)unused;                                                                                        \
        return py_from_c(&description, &value, NULL);                                                        \
    }

QUERY(get_shape, bx_shape, KIND_SHAPE, bx_shape_of)
QUERY(get_dtype, bx_dtype, KIND_DTYPE, bx_dtype_of)
QUERY(get_device, bx_device, KIND_DEVICE, bx_device_of)
QUERY(get_ndim, int, KIND_SIGNED, bx_rank)
QUERY(get_size, int64_t, KIND_SIGNED, bx_numel)
QUERY(get_is_variable, bool, KIND_BOOL, bx_is_variable)

static PyObject *swap(PyObject *self, PyObject *other) {
    if (!PyObject_TypeCheck(other, py_registry.tensor))
        return PyErr_Format(PyExc_TypeError, "expected an array");
    bx_tensor *own = tensor_of(self);
    ((py_tensor *)self)->tensor = tensor_of(other);
    ((py_tensor *)other)->tensor = own;
    return Py_NewRef(Py_None);
}

static const py_function *function_named(const char *name) {
    const py_function *function = py_functions;
    while (strcmp(function->name, name) != 0) function++;
    return function;
}

/* Python's numbers, and whatever shares its memory. Another type gets its own turn at the operator. */
static bool is_operand(PyObject *value) {
    return PyObject_TypeCheck(value, py_registry.tensor) || PyFloat_Check(value) || PyLong_Check(value) ||
           PyComplex_Check(value) || PyObject_CheckBuffer(value);
}

static PyObject *operate(const py_function **cached, const char *name, PyObject *a, PyObject *b) {
    if (!is_operand(a) || (b && !is_operand(b))) return Py_NewRef(Py_NotImplemented);
    if (!*cached) *cached = function_named(name);
    return py_invoke(*cached, (PyObject *[]){a, b}, b ? 2 : 1, NULL);
}

#define UNARY(slot, name)                                                                                    \
    static PyObject *slot(PyObject *x) {                                                                     \
        static const py_function *cached;                                                                    \
        return operate(&cached, name, x, NULL);                                                              \
    }
#define BINARY(slot, name)                                                                                   \
    static PyObject *slot(PyObject *a, PyObject *b) {                                                        \
        static const py_function *cached;                                                                    \
        return operate(&cached, name, a, b);                                                                 \
    }

UNARY(negative, "neg")
UNARY(absolute, "abs")
UNARY(invert, "bitwise_not")
BINARY(add, "add")
BINARY(subtract, "sub")
BINARY(multiply, "mul")
BINARY(divide, "div")
BINARY(floor_divide, "floor_div")
BINARY(modulo, "mod")
BINARY(raise_to, "pow")
BINARY(matrix_multiply, "matmul")
BINARY(bitwise_and, "bitwise_and")
BINARY(bitwise_or, "bitwise_or")
BINARY(bitwise_xor, "bitwise_xor")
BINARY(shift_left, "shift_left")
BINARY(shift_right, "shift_right")

static PyObject *power(PyObject *base, PyObject *exponent, PyObject *modulus) {
    return modulus == Py_None ? raise_to(base, exponent) : Py_NewRef(Py_NotImplemented);
}

static PyObject *compare(PyObject *a, PyObject *b, int relation) {
    static const char *const names[] = {
        [Py_LT] = "less",      [Py_LE] = "less_equal", [Py_EQ] = "equal",
        [Py_NE] = "not_equal", [Py_GT] = "greater",    [Py_GE] = "greater_equal"};
    static const py_function *cached[Py_GE + 1];
    /* Python would otherwise answer `x == [1, 2]` with False. */
    if (PyList_Check(b) || PyTuple_Check(b))
        return PyErr_Format(PyExc_TypeError, "cannot compare an array with a sequence: use borax.asarray");
    return operate(&cached[relation], names[relation], a, b);
}

static PyGetSetDef tensor_queries[] = {
    {.name = "shape", .get = get_shape},
    {.name = "dtype", .get = get_dtype},
    {.name = "device", .get = get_device},
    {.name = "ndim", .get = get_ndim},
    {.name = "size", .get = get_size},
    {.name = "is_variable", .get = get_is_variable},
    {0},
};

static PyMethodDef tensor_methods[] = {{.ml_name = "_swap", .ml_meth = swap, .ml_flags = METH_O}, {0}};

static PyType_Slot tensor_slots[] = {
    {Py_tp_dealloc, destroy_tensor},
    {Py_tp_getset, tensor_queries},
    {Py_tp_methods, tensor_methods},
    {Py_tp_richcompare, compare},
    {Py_nb_negative, negative},
    {Py_nb_absolute, absolute},
    {Py_nb_invert, invert},
    {Py_nb_add, add},
    {Py_nb_subtract, subtract},
    {Py_nb_multiply, multiply},
    {Py_nb_true_divide, divide},
    {Py_nb_floor_divide, floor_divide},
    {Py_nb_remainder, modulo},
    {Py_nb_power, power},
    {Py_nb_matrix_multiply, matrix_multiply},
    {Py_nb_and, bitwise_and},
    {Py_nb_or, bitwise_or},
    {Py_nb_xor, bitwise_xor},
    {Py_nb_lshift, shift_left},
    {Py_nb_rshift, shift_right},
    {0},
};

PyType_Spec py_tensor_spec = {
    .name = "borax._c.Tensor",
    .basicsize = sizeof(py_tensor),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = tensor_slots,
};

/* ---- Handles ---- */

/* Freeing may wait for threads that need the lock. */
static void free_unlocked(const py_type *type, void *pointer) {
    PyThreadState *thread = PyEval_SaveThread();
    type->free(pointer);
    PyEval_RestoreThread(thread);
}

PyObject *py_wrap_handle(void *pointer, const py_type *type, bool is_owned, PyObject *owner) {
    py_handle *self = (py_handle *)PyType_GenericAlloc(py_registry.handle, 0);
    if (!self) {
        if (is_owned) free_unlocked(type, pointer);
        return NULL;
    }
    self->pointer = pointer;
    self->type = type;
    self->is_owned = is_owned;
    self->owner = Py_XNewRef(owner);
    return &self->head;
}

static void destroy_handle(PyObject *object) {
    py_handle *self = (py_handle *)object;
    PyObject_GC_UnTrack(object);
    if (self->is_owned) free_unlocked(self->type, self->pointer);
    Py_XDECREF(self->owner);
    free_object(object);
}

/* Py_VISIT needs these two names. */
static int traverse_handle(PyObject *object, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(object));
    Py_VISIT(((py_handle *)object)->owner);
    return 0;
}

static PyType_Slot handle_slots[] = {{Py_tp_dealloc, destroy_handle}, {Py_tp_traverse, traverse_handle}, {0}};

PyType_Spec py_handle_spec = {
    .name = "borax._c.Handle",
    .basicsize = sizeof(py_handle),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = handle_slots,
};

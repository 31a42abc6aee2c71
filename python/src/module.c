#include "core.h"

struct py_registry py_registry;

static PyObject *configure(PyObject *self, PyObject *arguments) {
    struct py_registry *known = &py_registry;
    (void)self;
    if (!PyArg_ParseTuple(arguments, "O!O!OO!O", &PyType_Type, &known->array, &PyTuple_Type, &known->dtypes,
                          &known->device, &PyTuple_Type, &known->errors, &known->operand))
        return NULL;
    /* The tuple keeps them all for the life of the process. */
    Py_INCREF(arguments);
    return Py_NewRef(Py_None);
}

static PyObject *set_context_finder(PyObject *self, PyObject *function) {
    (void)self;
    py_registry.find_context = function == Py_None ? NULL : Py_NewRef(function);
    return Py_NewRef(Py_None);
}

static PyObject *is_in_call(PyObject *self, PyObject *unused) {
    (void)self, (void)unused;
    return PyBool_FromLong(py_is_in_call());
}

/* The paths' count is that of the variables, which no declaration says. */
static PyObject *module_paths(PyObject *self, PyObject *arguments) {
    static const py_type path = {.kind = KIND_STRING, .size = sizeof(char *)};
    py_handle *module;
    unsigned roles;
    py_call call;
    (void)self;
    if (!PyArg_ParseTuple(arguments, "O!I", py_registry.handle, &module, &roles) || !py_begin(&call))
        return NULL;
    py_span paths = {.data = (void *)bx_module_paths(module->pointer, roles)};
    if (paths.data) paths.count = bx_module_variables(module->pointer, roles).count;
    return py_end(&call, py_list_from_c(&path, paths, NULL));
}

static PyMethodDef own_functions[] = {
    {.ml_name = "configure", .ml_meth = configure, .ml_flags = METH_VARARGS},
    {.ml_name = "set_context_finder", .ml_meth = set_context_finder, .ml_flags = METH_O},
    {.ml_name = "is_in_call", .ml_meth = is_in_call, .ml_flags = METH_NOARGS},
    {.ml_name = "module_new", .ml_meth = py_module_new, .ml_flags = METH_VARARGS},
    {.ml_name = "module_paths", .ml_meth = module_paths, .ml_flags = METH_VARARGS},
    {.ml_name = "to_dlpack", .ml_meth = py_to_dlpack, .ml_flags = METH_VARARGS},
    {.ml_name = "from_dlpack", .ml_meth = py_from_dlpack, .ml_flags = METH_VARARGS},
    {0},
};

static struct PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "borax._c",
    .m_size = -1,
    .m_methods = own_functions,
};

static PyObject *add_types(PyObject *module) {
    py_registry.tensor = (PyTypeObject *)PyType_FromSpec(&py_tensor_spec);
    py_registry.handle = py_registry.tensor ? (PyTypeObject *)PyType_FromSpec(&py_handle_spec) : NULL;
    if (!py_registry.handle || PyModule_AddType(module, py_registry.tensor) < 0 ||
        PyModule_AddType(module, py_registry.handle) < 0 || PyModule_AddFunctions(module, py_methods) < 0)
        Py_CLEAR(module);
    return module;
}

PyMODINIT_FUNC PyInit__c(void);

PyMODINIT_FUNC PyInit__c(void) {
    PyObject *module = PyModule_Create(&definition);
    bx_set_memory_hook(py_collect_for_memory, NULL);
    return module ? add_types(module) : NULL;
}

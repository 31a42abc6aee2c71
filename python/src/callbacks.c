/*
 * Python's functions as the library's callbacks. They run on the thread that made the call, so an exception
 * stays set in that thread's state while the library unwinds, and the call then returns with it.
 */
#include "core.h"

static void fill_outputs(PyObject *results, bx_tensor **outputs, size_t count) {
    if (!PyList_Check(results) || (size_t)PyList_Size(results) < count) {
        PyErr_Format(PyExc_TypeError, "the function must return at least %zu arrays", count);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        PyObject *result = PyList_GetItem(results, (Py_ssize_t)i);
        if (!PyObject_TypeCheck(result, py_registry.tensor)) {
            PyErr_Format(PyExc_TypeError, "the function must return arrays, not %R", Py_TYPE(result));
            return;
        }
        outputs[i] = bx_share(((py_tensor *)result)->tensor);
    }
}

static void run(PyObject *function, bx_list inputs, bx_tensor **outputs, size_t count) {
    PyObject *arrays = PyErr_Occurred() ? NULL : py_from_c(&py_tensor_list, &inputs, NULL);
    PyObject *results = arrays ? PyObject_CallFunctionObjArgs(function, arrays, NULL) : NULL;
    if (results) fill_outputs(results, outputs, count);
    Py_XDECREF(results);
    Py_XDECREF(arrays);
    if (PyErr_Occurred()) bx_raise(BX_ERROR_CANCELED, "a Python function raised an exception");
}

void py_run_function(bx_list inputs, bx_tensor **outputs, void *function_and_count) {
    PyGILState_STATE state = PyGILState_Ensure();
    run(PyTuple_GetItem(function_and_count, 0), inputs, outputs,
        PyLong_AsSize_t(PyTuple_GetItem(function_and_count, 1)));
    PyGILState_Release(state);
}

bool py_run_progress(const bx_progress *progress, void *function) {
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *news = PyErr_Occurred() ? NULL : py_from_c(&py_progress_type, progress, NULL);
    PyObject *answer = news ? PyObject_CallFunctionObjArgs(function, news, NULL) : NULL;
    bool goes_on = answer;
    Py_XDECREF(answer);
    Py_XDECREF(news);
    PyGILState_Release(state);
    return goes_on;
}

static void forward(bx_module *self, bx_list inputs, bx_tensor **outputs, size_t count) {
    PyGILState_STATE state = PyGILState_Ensure();
    run(*(PyObject **)bx_module_config(self), inputs, outputs, count);
    PyGILState_Release(state);
}

static void release_function(void *config) {
    if (!Py_IsInitialized()) return;
    PyGILState_STATE state = PyGILState_Ensure();
    Py_DECREF(*(PyObject **)config);
    PyGILState_Release(state);
}

PyObject *py_module_new(PyObject *self, PyObject *arguments) {
    const char *kind;
    PyObject *function;
    Py_ssize_t inputs, outputs;
    py_call call;
    (void)self;
    if (!PyArg_ParseTuple(arguments, "sOnn", &kind, &function, &inputs, &outputs) || !py_begin(&call))
        return NULL;
    bx_module *module = bx_module_new(
        kind, BX_OPTS(module, .forward_many = forward, .input_count = (size_t)inputs,
                      .output_count = (size_t)outputs, .config = (PyObject *[]){Py_NewRef(function)},
                      .config_size = sizeof(PyObject *), .release = release_function));
    return py_end(&call, py_wrap_handle(module, &py_module_type, true, NULL));
}

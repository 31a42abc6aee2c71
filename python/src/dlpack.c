/* DLPack's capsules. Whoever takes one over renames it, and one that nobody took frees its tensor. */
#include "core.h"

#define VERSIONED "dltensor_versioned"
#define LEGACY "dltensor"

static void destroy_capsule(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, VERSIONED)) {
        bx_dlpack *managed = PyCapsule_GetPointer(capsule, VERSIONED);
        managed->deleter(managed);
    } else if (PyCapsule_IsValid(capsule, LEGACY)) {
        bx_dlpack_legacy *managed = PyCapsule_GetPointer(capsule, LEGACY);
        managed->deleter(managed);
    }
}

static int to_stream(PyObject *number, void *place) {
    *(void **)place = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

PyObject *py_to_dlpack(PyObject *self, PyObject *arguments) {
    PyObject *array;
    void *stream;
    int is_versioned, shares;
    py_call call;
    (void)self;
    if (!PyArg_ParseTuple(arguments, "O!O&pp", py_registry.tensor, &array, to_stream, &stream, &is_versioned,
                          &shares) ||
        !py_begin(&call))
        return NULL;
    bx_tensor *x = bx_share(((py_tensor *)array)->tensor);
    const bx_dlpack_opts *opts = BX_OPTS(dlpack, .stream = stream, .share = shares);
    PyThreadState *thread = PyEval_SaveThread();
    void *managed = is_versioned ? (void *)bx_to_dlpack(x, opts) : (void *)bx_to_dlpack_legacy(x, opts);
    PyEval_RestoreThread(thread);
    return py_end(&call, managed ? PyCapsule_New(managed, is_versioned ? VERSIONED : LEGACY, destroy_capsule)
                                 : NULL);
}

PyObject *py_from_dlpack(PyObject *self, PyObject *arguments) {
    PyObject *capsule;
    void *stream;
    py_call call;
    (void)self;
    if (!PyArg_ParseTuple(arguments, "OO&", &capsule, to_stream, &stream)) return NULL;
    const bool is_versioned = PyCapsule_IsValid(capsule, VERSIONED);
    void *managed = PyCapsule_GetPointer(capsule, is_versioned ? VERSIONED : LEGACY);
    if (!managed || !py_begin(&call)) return NULL;
    PyCapsule_SetName(capsule, is_versioned ? "used_" VERSIONED : "used_" LEGACY);
    const bx_dlpack_opts *opts = BX_OPTS(dlpack, .stream = stream);
    bx_tensor *x = is_versioned ? bx_from_dlpack(managed, opts) : bx_from_dlpack_legacy(managed, opts);
    return py_end(&call, py_wrap_tensor(bx_keep(x)));
}

/*
 * The extension borax._c. scripts/bindings describes each function of the library as data, and one routine
 * converts the arguments, releases Python's lock, calls the function, and converts its results.
 */
#ifndef BORAX_PYTHON_CORE_H
#define BORAX_PYTHON_CORE_H

#include <Python.h>
#include <borax/borax.h>
#include <string.h>

/* ---- Descriptions ---- */

typedef enum py_kind {
    KIND_NOTHING, /* void, or a status, which becomes an exception */
    KIND_BOOL,
    KIND_SIGNED,
    KIND_UNSIGNED,
    KIND_FLOAT,
    KIND_ENUM, /* a string, such as "one_cycle" */
    KIND_DTYPE,
    KIND_DEVICE,
    KIND_SHAPE,
    KIND_AXES,
    KIND_OPTIONAL,
    KIND_STRING,
    KIND_CHARACTERS, /* a string inside a struct */
    KIND_TENSOR,
    KIND_HANDLE,
    KIND_TENSORS,
    KIND_STRUCT, /* a dictionary */
    KIND_POINTER,
    KIND_ARRAY,
    KIND_SEQUENCE,
    KIND_COUNTED_SEQUENCE, /* this and the rest are a py_span or a py_callback */
    KIND_BYTES,
    KIND_WRITABLE_BYTES,
    KIND_RESULTS, /* the caller gives their count */
    KIND_RESULT,  /* a pointer that the function fills, and nothing more */
    KIND_FUNCTION,
    KIND_PROGRESS,
} py_kind;

/* A struct's member, a function's parameter, or an enumerator. A list of them ends with a NULL name. */
typedef struct py_member {
    const char *name;
    const struct py_type *type;
    size_t offset;
    int value;
} py_member;

typedef struct py_type {
    py_kind kind;
    const char *name;
    size_t size;
    const py_member *members;
    const struct py_type *element;
    size_t length;
    bool is_sized;     /* a struct that starts with its size */
    bool is_owned;     /* ownership passes with it: to the caller of a result, or from that of an argument */
    bool is_exclusive; /* one thread uses it at a time */
    void (*free)(void *handle);
    void *(*keep)(void *handle);
    void *(*share)(void *handle);
} py_type;

typedef struct py_span {
    void *data;
    size_t count;
} py_span;

typedef struct py_callback {
    void (*function)(void);
    void *context;
} py_callback;

typedef union py_result {
    bx_shape shape;
    bx_metrics largest;
} py_result;

typedef union py_argument {
    bx_shape largest;
    py_span span;
    py_callback callback;
} py_argument;

typedef struct py_function {
    const char *name;
    void (*call)(py_argument *arguments, void *result);
    const py_member *parameters;
    const py_type *result;
    bool has_options; /* its last parameter's members are keywords */
    bool promotes;    /* it takes tensors alone, of which the last two promote */
} py_function;

enum {
    MOST_PARAMETERS = 10,
    SCRATCH_BYTES = 768
};

/* These are generated. Each list ends with a NULL name. */
extern PyMethodDef py_methods[];
extern const py_function py_functions[];
extern const py_type py_module_type, py_progress_type;

/* ---- Objects ---- */

typedef struct py_tensor {
    PyObject head;
    bx_tensor *tensor;
} py_tensor;

typedef struct py_handle {
    PyObject head;
    void *pointer;
    const py_type *type;
    PyObject *owner; /* what it is borrowed from, or the callback that it stores; may be NULL */
    bool is_owned, is_busy;
} py_handle;

extern PyType_Spec py_tensor_spec, py_handle_spec;

/* The two types above, and what the package passes to `configure`. */
extern struct py_registry {
    PyTypeObject *tensor, *handle, *array;
    PyObject *dtypes, *device, *errors, *operand, *find_context;
} py_registry;

/* Both take over their argument, even if they fail. */
PyObject *py_wrap_tensor(bx_tensor *tensor);
PyObject *py_wrap_handle(void *pointer, const py_type *type, bool is_owned, PyObject *owner);

/* ---- Calls ---- */

/* A call in progress. It runs in its task's context and in a scope of its own. */
typedef struct py_call {
    bx_scope scope;
    PyObject *context; /* NULL for the thread's */
    PyObject *held;    /* a list of what must outlive the call, or NULL */
    PyObject *owner;   /* for a handle among the results */
    PyObject *const *arguments;
    Py_ssize_t argument_count;
    py_handle *busy[MOST_PARAMETERS];
    struct py_output {
        const py_type *type;
        py_span place;
    } outputs[MOST_PARAMETERS];
    size_t busy_count, output_count, scratch_used;
    _Alignas(max_align_t) char scratch[SCRATCH_BYTES];
} py_call;

/* These return false, or NULL, with an exception. */
bool py_begin(py_call *call);
PyObject *py_end(py_call *call, PyObject *result);
bool py_hold(py_call *call, PyObject *new_reference);
void *py_reserve(py_call *call, size_t bytes); /* zeroed */
PyObject *py_invoke(const py_function *function, PyObject *const *arguments, Py_ssize_t count,
                    PyObject *names);
bool py_is_in_call(void);

bool py_to_c(py_call *call, const py_type *type, PyObject *value, void *place);
bool py_set_member(py_call *call, const py_type *type, PyObject *name, PyObject *value, void **structure);
PyObject *py_from_c(const py_type *type, const void *place, PyObject *owner);
PyObject *py_list_from_c(const py_type *element, py_span items, PyObject *owner);

extern const py_type py_borrowed_tensor, py_tensor_list;

/* ---- Callbacks, memory and DLPack ---- */

void py_run_function(bx_list inputs, bx_tensor **outputs, void *function_and_count);
bool py_run_progress(const bx_progress *progress, void *function);
PyObject *py_module_new(PyObject *self, PyObject *arguments);

bool py_collect_for_memory(bx_device device, size_t bytes, int attempt, void *context);
void py_note_tensor(const bx_tensor *tensor);
void py_collect_if_grown(void);

PyObject *py_to_dlpack(PyObject *self, PyObject *arguments);
PyObject *py_from_dlpack(PyObject *self, PyObject *arguments);

#endif

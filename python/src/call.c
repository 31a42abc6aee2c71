#include "core.h"

/* A call that is made inside another, by a callback, stays in that one's context. */
static _Thread_local int depth;

bool py_is_in_call(void) {
    return depth > 0;
}

static void raise_last_error(bx_status status) {
    const char *text = bx_last_error();
    PyObject *message = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "backslashreplace");
    PyObject *kind = message ? PyTuple_GetItem(py_registry.errors, status) : NULL;
    if (kind) PyErr_SetObject(kind, message);
    Py_XDECREF(message);
}

static bool enter_task_context(py_call *call) {
    PyObject *found = PyObject_CallNoArgs(py_registry.find_context);
    if (!found) return false;
    bx_status status = found == Py_None ? BX_OK : bx_context_enter(((py_handle *)found)->pointer);
    if (status) raise_last_error(status);
    if (status || found == Py_None)
        Py_DECREF(found);
    else
        call->context = found;
    return status == BX_OK;
}

bool py_begin(py_call *call) {
    memset(call, 0, offsetof(py_call, busy));
    call->busy_count = call->output_count = call->scratch_used = 0;
    if (!depth && py_registry.find_context && !enter_task_context(call)) return false;
    depth++;
    call->scope = bx_scope_begin();
    return true;
}

PyObject *py_end(py_call *call, PyObject *result) {
    bx_status status = bx_scope_end(call->scope);
    /* A callback's own exception is the better account of a failure. */
    if (status && !PyErr_Occurred()) raise_last_error(status);
    if (call->context) bx_context_leave(((py_handle *)call->context)->pointer);
    depth--;
    for (size_t i = 0; i < call->busy_count; i++) call->busy[i]->is_busy = false;
    Py_XDECREF(call->context);
    Py_XDECREF(call->held);
    if (status) Py_CLEAR(result);
    if (result) py_collect_if_grown();
    return result;
}

bool py_hold(py_call *call, PyObject *new_reference) {
    if (!new_reference) return false;
    if (!call->held) call->held = PyList_New(0);
    bool is_held = call->held && PyList_Append(call->held, new_reference) == 0;
    Py_DECREF(new_reference);
    return is_held;
}

void *py_reserve(py_call *call, size_t bytes) {
    const size_t alignment = _Alignof(max_align_t), rounded = (bytes / alignment + 1) * alignment;
    if (rounded <= SCRATCH_BYTES - call->scratch_used) {
        call->scratch_used += rounded;
        return memset(call->scratch + call->scratch_used - rounded, 0, rounded);
    }
    PyObject *memory = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)rounded);
    return py_hold(call, memory) ? memset(PyByteArray_AsString(memory), 0, rounded) : NULL;
}

static Py_ssize_t position_of(PyObject *names, const char *name) {
    for (Py_ssize_t i = 0; names && i < PyTuple_Size(names); i++)
        if (PyUnicode_CompareWithASCIIString(PyTuple_GetItem(names, i), name) == 0) return i;
    return -1;
}

/* `keywords` are the values that `names` name. */
static bool read_options(py_call *call, const py_function *function, const py_type *options, PyObject *names,
                         const bool *is_used, py_argument *slot) {
    PyObject *const *keywords = call->arguments + call->argument_count;
    slot->span.data = NULL;
    for (Py_ssize_t i = 0; names && i < PyTuple_Size(names); i++) {
        PyObject *name = PyTuple_GetItem(names, i);
        if (i < MOST_PARAMETERS && is_used[i]) continue;
        if (!options) return PyErr_Format(PyExc_TypeError, "%s() got an unexpected %R", function->name, name);
        if (!py_set_member(call, options, name, keywords[i], &slot->span.data)) return false;
    }
    return true;
}

static bool read_arguments(py_call *call, const py_function *function, PyObject *names, py_argument *slots) {
    bool is_used[MOST_PARAMETERS] = {false};
    Py_ssize_t next = 0;
    const py_member *parameter = function->parameters;
    for (; parameter->name && !(function->has_options && !parameter[1].name); parameter++, slots++) {
        PyObject *value = Py_True;
        if (parameter->type->kind != KIND_RESULT && next < call->argument_count) {
            value = call->arguments[next++];
        } else if (parameter->type->kind != KIND_RESULT) {
            Py_ssize_t position = position_of(names, parameter->name);
            if (position < 0 || position >= MOST_PARAMETERS)
                return PyErr_Format(PyExc_TypeError, "%s() needs '%s'", function->name, parameter->name);
            value = call->arguments[call->argument_count + position];
            is_used[position] = true;
        }
        if (!py_to_c(call, parameter->type, value, slots)) return false;
    }
    if (next < call->argument_count)
        return PyErr_Format(PyExc_TypeError, "%s() takes %zd positional arguments, not %zd", function->name,
                            next, call->argument_count);
    return read_options(call, function, parameter->name ? parameter->type->element : NULL, names, is_used,
                        slots);
}

/* In the standard, an array with no axes counts in promotion as any other does. In the library it yields. */
static void promote_evenly(const py_call *call, py_argument *slots) {
    const Py_ssize_t first = call->argument_count - 2;
    if (first < 0) return;
    bx_tensor **a = (bx_tensor **)&slots[first], **b = (bx_tensor **)&slots[first + 1];
    if (bx_dtype_of(*a) == bx_dtype_of(*b) || (bx_rank(*a) == 0) == (bx_rank(*b) == 0)) return;
    const bool is_first = bx_rank(*a) == 0;
    if (!PyObject_TypeCheck(call->arguments[first + !is_first], py_registry.tensor)) return;
    bx_tensor **lone = is_first ? a : b;
    *lone = bx_unsqueeze(*lone, 0);
}

/* One result is returned as it is, and several as a tuple. */
static PyObject *gather_results(py_call *call, const py_type *type, const py_result *result) {
    PyObject *owner = type->is_owned || !call->argument_count ? call->owner : call->arguments[0];
    if (!call->output_count) return py_from_c(type, result, owner);
    PyObject *all = PyList_New(0);
    bool is_whole = all;
    for (size_t i = type->kind == KIND_NOTHING; i <= call->output_count && is_whole; i++) {
        const struct py_output *output = i ? &call->outputs[i - 1] : NULL;
        PyObject *item = !output ? py_from_c(type, result, owner)
                         : output->type->kind == KIND_RESULTS
                             ? py_list_from_c(output->type->element, output->place, NULL)
                             : py_from_c(output->type->element, output->place.data, NULL);
        is_whole = item && PyList_Append(all, item) == 0;
        Py_XDECREF(item);
    }
    PyObject *gathered = NULL;
    if (is_whole) gathered = PyList_Size(all) == 1 ? Py_NewRef(PyList_GetItem(all, 0)) : PyList_AsTuple(all);
    Py_XDECREF(all);
    return gathered;
}

PyObject *py_invoke(const py_function *function, PyObject *const *arguments, Py_ssize_t count,
                    PyObject *names) {
    py_call call;
    py_argument slots[MOST_PARAMETERS + 1];
    py_result result;
    if (!py_begin(&call)) return NULL;
    call.arguments = arguments;
    call.argument_count = count;
    if (!read_arguments(&call, function, names, slots)) return py_end(&call, NULL);
    if (function->promotes) promote_evenly(&call, slots);

    PyThreadState *thread = PyEval_SaveThread();
    function->call(slots, &result);
    PyEval_RestoreThread(thread);

    /* The results of a failed call are wrapped too, so that they are freed. */
    PyObject *kind, *exception, *traceback;
    PyErr_Fetch(&kind, &exception, &traceback);
    PyObject *gathered = gather_results(&call, function->result, &result);
    if (kind) {
        Py_CLEAR(gathered);
        PyErr_Restore(kind, exception, traceback);
    }
    return py_end(&call, gathered);
}

/* Samplers and their buffers. */
#include "clients/python/native/native.h"

static PyObject *sampler_connect(PyObject *Py_UNUSED(module), PyObject *args)
{
    lpsd_options options = {.size = sizeof options};
    const char *path;
    Py_ssize_t path_len;
    unsigned long long timeout_ns;
    if (!PyArg_ParseTuple(args, "z#IKzIII", &path, &path_len, &options.transport, &timeout_ns,
                          &options.name, &options.fallback, &options.stall_ms, &options.threads))
        return NULL;
    options.timeout_ns = timeout_ns;
    lpsd_sampler *sampler;
    lpsd_code code;
    WITHOUT_GIL(code = lpsd_connect(path, &options, &sampler));
    return code == LPSD_OK ? handle_new(HANDLE_SAMPLER, sampler, NULL) : error_raise(code);
}

static PyObject *sampler_embedded(PyObject *Py_UNUSED(module), PyObject *args)
{
    lpsd_options options = {.size = sizeof options};
    unsigned long long timeout_ns;
    if (!PyArg_ParseTuple(args, "IIK", &options.threads, &options.backend, &timeout_ns))
        return NULL;
    options.timeout_ns = timeout_ns;
    lpsd_sampler *sampler;
    lpsd_code code;
    WITHOUT_GIL(code = lpsd_embedded(&options, &sampler));
    return code == LPSD_OK ? handle_new(HANDLE_SAMPLER, sampler, NULL) : error_raise(code);
}

static PyObject *sampler_shutdown(PyObject *Py_UNUSED(module), PyObject *handle)
{
    lpsd_sampler *sampler;
    if (!handle_to_sampler(handle, &sampler))
        return NULL;
    WITHOUT_GIL(lpsd_shutdown(sampler));
    Py_RETURN_NONE;
}

static PyObject *sampler_describe(PyObject *Py_UNUSED(module), PyObject *handle)
{
    lpsd_sampler *sampler;
    if (!handle_to_sampler(handle, &sampler))
        return NULL;
    char *json;
    lpsd_code code;
    WITHOUT_GIL(code = lpsd_describe(sampler, &json));
    if (code != LPSD_OK)
        return error_raise(code);
    PyObject *text = PyBytes_FromString(json);
    free(json);
    return text;
}

static PyObject *sampler_announce(PyObject *Py_UNUSED(module), PyObject *args)
{
    lpsd_sampler *sampler;
    unsigned long long in_ns;
    if (!PyArg_ParseTuple(args, "O&K", handle_to_sampler, &sampler, &in_ns))
        return NULL;
    WITHOUT_GIL(lpsd_announce(sampler, in_ns));
    Py_RETURN_NONE;
}

static PyObject *sampler_fallback_changes(PyObject *Py_UNUSED(module), PyObject *handle)
{
    lpsd_sampler *sampler;
    if (!handle_to_sampler(handle, &sampler))
        return NULL;
    return PyLong_FromUnsignedLongLong(lpsd_fallback_changes(sampler));
}

static PyObject *sampler_fallback_state(PyObject *Py_UNUSED(module), PyObject *handle)
{
    lpsd_sampler *sampler;
    if (!handle_to_sampler(handle, &sampler))
        return NULL;
    lpsd_fallback_state state = {.size = sizeof state};
    lpsd_code code;
    WITHOUT_GIL(code = lpsd_get_fallback_state(sampler, &state));
    if (code != LPSD_OK)
        return error_raise(code);
    return Py_BuildValue("NKKy", PyBool_FromLong(state.active), (unsigned long long)state.changes,
                         (unsigned long long)state.calls, state.reason);
}

static PyObject *sampler_descriptor(PyObject *Py_UNUSED(module), PyObject *handle)
{
    lpsd_sampler *sampler;
    if (!handle_to_sampler(handle, &sampler))
        return NULL;
    int fd;
    lpsd_code code;
    WITHOUT_GIL(code = lpsd_descriptor(sampler, &fd));
    return code == LPSD_OK ? PyLong_FromLong(fd) : error_raise(code);
}

static PyObject *sampler_alloc(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *handle;
    Py_ssize_t bytes;
    int device;
    lpsd_sampler *sampler;
    if (!PyArg_ParseTuple(args, "Oni", &handle, &bytes, &device) ||
        !handle_to_sampler(handle, &sampler))
        return NULL;
    void *data;
    lpsd_code code;
    WITHOUT_GIL(code = lpsd_alloc(sampler, (size_t)bytes, device, &data));
    if (code != LPSD_OK)
        return error_raise(code);
    return Py_BuildValue("KN", (unsigned long long)(uintptr_t)data,
                         handle_new_buffer(data, (size_t)bytes, handle));
}

static PyObject *sampler_warm_up(PyObject *Py_UNUSED(module), PyObject *args)
{
    lpsd_sampler *sampler;
    int device;
    if (!PyArg_ParseTuple(args, "O&i", handle_to_sampler, &sampler, &device))
        return NULL;
    lpsd_code code;
    WITHOUT_GIL(code = lpsd_warm_up(sampler, device));
    return error_or_none(code);
}

static PyObject *sampler_workspace_size(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct call call;
    if (call_parse(&call, args) < 0)
        return NULL;
    size_t bytes;
    lpsd_code code;
    WITHOUT_GIL(code = lpsd_workspace_size(call.sampler, call.op, &call.batch, &bytes));
    return code == LPSD_OK ? PyLong_FromSize_t(bytes) : error_raise(code);
}

static PyObject *samplers_empty_cache(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(args))
{
    lpsd_code code;
    WITHOUT_GIL(code = lpsd_empty_cache());
    return error_or_none(code);
}

PyMethodDef SAMPLER_FUNCTIONS[] = {
    {"connect", sampler_connect, METH_VARARGS, NULL},
    {"embedded", sampler_embedded, METH_VARARGS, NULL},
    {"shutdown", sampler_shutdown, METH_O, NULL},
    {"describe", sampler_describe, METH_O, NULL},
    {"announce", sampler_announce, METH_VARARGS, NULL},
    {"fallback_changes", sampler_fallback_changes, METH_O, NULL},
    {"fallback_state", sampler_fallback_state, METH_O, NULL},
    {"descriptor", sampler_descriptor, METH_O, NULL},
    {"alloc", sampler_alloc, METH_VARARGS, NULL},
    {"warm_up", sampler_warm_up, METH_VARARGS, NULL},
    {"workspace_size", sampler_workspace_size, METH_VARARGS, NULL},
    {"empty_cache", samplers_empty_cache, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

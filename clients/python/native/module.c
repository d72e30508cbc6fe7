/* The module itself, and its errors. */
#include "clients/python/native/native.h"

#include "core/batch/limits.h"

/* Takes over `message`, which is NULL after a failure. */
static PyObject *error_set(lpsd_code code, PyObject *message)
{
    PyObject *errors = message ? PyImport_ImportModule("lpsd._errors") : NULL;
    PyObject *type = errors ? PyObject_CallMethod(errors, "error_class", "i", (int)code) : NULL;
    if (type)
        PyErr_SetObject(type, message);
    Py_XDECREF(type);
    Py_XDECREF(errors);
    Py_XDECREF(message);
    return NULL;
}

PyObject *error_raise(lpsd_code code)
{
    /* The text is copied first: importing may run a destructor that replaces it. */
    const char *text = lpsd_error_message();
    return error_set(code, PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace"));
}

PyObject *error_format(lpsd_code code, const char *format, ...)
{
    va_list values;
    va_start(values, format);
    PyObject *message = PyUnicode_FromFormatV(format, values);
    va_end(values);
    return error_set(code, message);
}

PyObject *error_or_none(lpsd_code code)
{
    return code == LPSD_OK ? Py_NewRef(Py_None) : error_raise(code);
}

static PyObject *random_seed(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing))
{
    return PyLong_FromUnsignedLongLong(lpsd_random_seed());
}

static PyObject *status_text(PyObject *Py_UNUSED(module), PyObject *args)
{
    int status;
    if (!PyArg_ParseTuple(args, "i", &status))
        return NULL;
    return PyUnicode_FromFormat("%s: %s", lpsd_status_name(status), lpsd_status_message(status));
}

static PyMethodDef FUNCTIONS[] = {
    {"random_seed", random_seed, METH_NOARGS, NULL},
    {"status_text", status_text, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef MODULE = {PyModuleDef_HEAD_INIT, .m_name = "lpsd._native", .m_size = -1,
                             .m_methods = FUNCTIONS};

PyMODINIT_FUNC PyInit__native(void);
PyMODINIT_FUNC PyInit__native(void)
{
    PyObject *module = PyModule_Create(&MODULE);
    if (!module)
        return NULL;
    if (batch_prepare(module) < 0 || prepared_add(module) < 0 ||
        PyModule_AddFunctions(module, SAMPLER_FUNCTIONS) < 0 ||
        PyModule_AddFunctions(module, CALL_FUNCTIONS) < 0 ||
        PyModule_AddFunctions(module, SHORTCUT_FUNCTIONS) < 0 ||
        PyModule_AddFunctions(module, CONSTRAINT_FUNCTIONS) < 0 ||
        PyModule_AddFunctions(module, DLPACK_FUNCTIONS) < 0 ||
        PyModule_AddStringConstant(module, "VERSION", lpsd_version()) < 0 ||
        PyModule_AddIntConstant(module, "MAX_VOCAB", LPSD_MAX_VOCAB) < 0 ||
        PyModule_AddIntConstant(module, "MAX_DRAFTS", LPSD_MAX_DRAFTS) < 0 ||
        PyModule_AddIntConstant(module, "STATE_SIZE", LPSD_STATE_SIZE) < 0 ||
        PyModule_AddIntConstant(module, "MAX_ROWS", LPSD_MAX_ROWS) < 0 ||
        PyModule_AddIntConstant(module, "MAX_LOGPROBS", LPSD_MAX_LOGPROBS) < 0 ||
        PyModule_AddIntConstant(module, "MAX_TOKENIZER_BYTES", GRAMMAR_MAX_TOKENIZER_BYTES) < 0) {
        Py_DECREF(module);
        return NULL;
    }
    return module;
}

/* Tokenizers and constraints. Lists of ids cross as bytes that hold uint32 values. */
#include "clients/python/native/native.h"

struct byte_view {
    const char *data;
    Py_ssize_t size;
};

static const uint32_t *bytes_ids(struct byte_view bytes)
{
    return (const uint32_t *)(const void *)bytes.data;
}

static size_t bytes_id_count(struct byte_view bytes)
{
    return (size_t)bytes.size / sizeof(uint32_t);
}

static PyObject *tokenizer_open(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *handle;
    lpsd_sampler *sampler;
    struct byte_view json, tokens, lens, eos;
    if (!PyArg_ParseTuple(args, "Oz#z#z#y#", &handle, &json.data, &json.size, &tokens.data,
                          &tokens.size, &lens.data, &lens.size, &eos.data, &eos.size) ||
        !handle_to_sampler(handle, &sampler))
        return NULL;
    lpsd_tokenizer_source source = {
        .size = sizeof source,
        .token_count = (uint32_t)bytes_id_count(lens),
        .json = json.data,
        .json_len = (size_t)json.size,
        .token_bytes = (const uint8_t *)tokens.data,
        .token_lens = bytes_ids(lens),
        .eos = bytes_ids(eos),
        .eos_count = bytes_id_count(eos),
    };
    lpsd_tokenizer *tokenizer;
    lpsd_code code;
    WITHOUT_GIL(code = lpsd_tokenizer_open(sampler, &source, &tokenizer));
    if (code != LPSD_OK)
        return error_raise(code);
    uint32_t vocab = lpsd_tokenizer_vocab(tokenizer);
    return Py_BuildValue("NI", handle_new(HANDLE_TOKENIZER, tokenizer, handle), vocab);
}

/* (handle, id) for a new constraint on the same sampler as `relative`. */
static PyObject *constraint_wrap(lpsd_constraint *constraint, PyObject *relative)
{
    unsigned long long id = lpsd_constraint_id(constraint);
    PyObject *sampler = PyCapsule_GetContext(relative);
    return Py_BuildValue("NK", handle_new(HANDLE_CONSTRAINT, constraint, sampler), id);
}

static PyObject *constraint_open(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *handle;
    lpsd_tokenizer *tokenizer;
    lpsd_constraint_source source = {.size = sizeof source};
    struct byte_view text, tokens, after;
    unsigned long long timeout_ns;
    if (!PyArg_ParseTuple(args, "OIy#y#Ky#III", &handle, &source.kind, &text.data, &text.size,
                          &tokens.data, &tokens.size, &timeout_ns, &after.data, &after.size,
                          &source.flags, &source.max_whitespace, &source.tool_format) ||
        !handle_to_tokenizer(handle, &tokenizer))
        return NULL;
    source.text = text.data;
    source.text_len = (size_t)text.size;
    source.tokens = bytes_ids(tokens);
    source.token_count = bytes_id_count(tokens);
    source.timeout_ns = timeout_ns;
    source.after = bytes_ids(after);
    source.after_count = bytes_id_count(after);
    lpsd_constraint *constraint;
    lpsd_code code;
    WITHOUT_GIL(code = lpsd_constraint_open(tokenizer, &source, &constraint));
    return code == LPSD_OK ? constraint_wrap(constraint, handle) : error_raise(code);
}

static PyObject *constraint_fork(PyObject *Py_UNUSED(module), PyObject *handle)
{
    lpsd_constraint *constraint;
    if (!handle_to_constraint(handle, &constraint))
        return NULL;
    lpsd_constraint *copy;
    lpsd_code code;
    WITHOUT_GIL(code = lpsd_constraint_fork(constraint, &copy));
    return code == LPSD_OK ? constraint_wrap(copy, handle) : error_raise(code);
}

static PyObject *constraint_position(PyObject *Py_UNUSED(module), PyObject *handle)
{
    lpsd_constraint *constraint;
    if (!handle_to_constraint(handle, &constraint))
        return NULL;
    return PyLong_FromSize_t(lpsd_constraint_position(constraint));
}

static PyObject *constraint_state(PyObject *Py_UNUSED(module), PyObject *handle)
{
    lpsd_constraint *constraint;
    if (!handle_to_constraint(handle, &constraint))
        return NULL;
    lpsd_constraint_state state = {.size = sizeof state};
    lpsd_code code;
    WITHOUT_GIL(code = lpsd_constraint_get_state(constraint, &state));
    if (code != LPSD_OK)
        return error_raise(code);
    return Py_BuildValue("II", state.accepting, state.done);
}

static PyObject *constraint_warnings(PyObject *Py_UNUSED(module), PyObject *handle)
{
    lpsd_constraint *constraint;
    if (!handle_to_constraint(handle, &constraint))
        return NULL;
    char text[LPSD_MAX_WARNINGS];
    lpsd_code code;
    WITHOUT_GIL(code = lpsd_constraint_warnings(constraint, text, sizeof text));
    return code == LPSD_OK ? PyBytes_FromString(text) : error_raise(code);
}

static PyObject *constraint_mask(PyObject *Py_UNUSED(module), PyObject *args)
{
    lpsd_constraint *constraint;
    unsigned count;
    if (!PyArg_ParseTuple(args, "O&I", handle_to_constraint, &constraint, &count))
        return NULL;
    PyObject *mask = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)(count * sizeof(uint32_t)));
    if (!mask)
        return NULL;
    void *words = PyByteArray_AsString(mask);
    lpsd_code code;
    WITHOUT_GIL(code = lpsd_constraint_mask(constraint, words, count));
    if (code == LPSD_OK)
        return mask;
    Py_DECREF(mask);
    return error_raise(code);
}

static PyObject *constraint_commit(PyObject *Py_UNUSED(module), PyObject *args)
{
    lpsd_constraint *constraint;
    struct byte_view ids;
    if (!PyArg_ParseTuple(args, "O&y#", handle_to_constraint, &constraint, &ids.data, &ids.size))
        return NULL;
    lpsd_code code;
    WITHOUT_GIL(code = lpsd_constraint_commit(constraint, bytes_ids(ids), bytes_id_count(ids)));
    return error_or_none(code);
}

static PyObject *constraint_forced(PyObject *Py_UNUSED(module), PyObject *handle)
{
    lpsd_constraint *constraint;
    if (!handle_to_constraint(handle, &constraint))
        return NULL;
    uint32_t tokens[LPSD_MAX_FORCED];
    size_t count;
    lpsd_code code;
    WITHOUT_GIL(code = lpsd_constraint_forced(constraint, tokens, LPSD_MAX_FORCED, &count));
    if (code != LPSD_OK)
        return error_raise(code);
    return PyBytes_FromStringAndSize((const char *)tokens, (Py_ssize_t)(count * sizeof tokens[0]));
}

static PyObject *constraint_rollback(PyObject *Py_UNUSED(module), PyObject *args)
{
    lpsd_constraint *constraint;
    unsigned count;
    if (!PyArg_ParseTuple(args, "O&I", handle_to_constraint, &constraint, &count))
        return NULL;
    lpsd_code code;
    WITHOUT_GIL(code = lpsd_constraint_rollback(constraint, count));
    return error_or_none(code);
}

static PyObject *constraint_reset(PyObject *Py_UNUSED(module), PyObject *handle)
{
    lpsd_constraint *constraint;
    if (!handle_to_constraint(handle, &constraint))
        return NULL;
    lpsd_code code;
    WITHOUT_GIL(code = lpsd_constraint_reset(constraint));
    return error_or_none(code);
}

PyMethodDef CONSTRAINT_FUNCTIONS[] = {
    {"tokenizer_open", tokenizer_open, METH_VARARGS, NULL},
    {"constraint_open", constraint_open, METH_VARARGS, NULL},
    {"constraint_fork", constraint_fork, METH_O, NULL},
    {"constraint_position", constraint_position, METH_O, NULL},
    {"constraint_state", constraint_state, METH_O, NULL},
    {"constraint_warnings", constraint_warnings, METH_O, NULL},
    {"constraint_mask", constraint_mask, METH_VARARGS, NULL},
    {"constraint_commit", constraint_commit, METH_VARARGS, NULL},
    {"constraint_forced", constraint_forced, METH_O, NULL},
    {"constraint_rollback", constraint_rollback, METH_VARARGS, NULL},
    {"constraint_reset", constraint_reset, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

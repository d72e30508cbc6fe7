/* lpsd._native: the thin layer between Python objects and liblpsd. _native.pyi has its signatures.
 * It keeps to the limited API, so one build serves every Python from 3.10 on. */
#ifndef LPSD_NATIVE_H
#define LPSD_NATIVE_H

#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x030A0000
#include <Python.h>

#include <stdbool.h>

#include "core/batch/arguments.h"
#include "lpsd.h"

/* A newer Python's headers assume their own interpreter, even under the limited API. Those of 3.12
 * return None without a reference. From 3.13 on they drop the parsers that 3.10 to 3.12 need for
 * the "#" formats, though every Python still exports them. */
#undef Py_RETURN_NONE
#define Py_RETURN_NONE return Py_NewRef(Py_None)
#if PY_VERSION_HEX >= 0x030D0000
#pragma redefine_extname PyArg_ParseTuple _PyArg_ParseTuple_SizeT
#pragma redefine_extname Py_BuildValue _Py_BuildValue_SizeT
#endif

/* Runs a statement that may block while other Python threads go on. */
#define WITHOUT_GIL(statement)                      \
    do {                                            \
        PyThreadState *saved = PyEval_SaveThread(); \
        statement;                                  \
        PyEval_RestoreThread(saved);                \
    } while (0)

/* Raises the lpsd.Error for `code`, with the library's message. Returns NULL. */
PyObject *error_raise(lpsd_code code);

/* Raises the lpsd.Error for `code`, with a message as for PyUnicode_FromFormat. Returns NULL. */
PyObject *error_format(lpsd_code code, const char *format, ...);

/* None for LPSD_OK, or else as error_raise. */
PyObject *error_or_none(lpsd_code code);

/* Each of the library's objects lives in a capsule. The capsule of a buffer, a tokenizer or a
 * constraint holds a reference to its sampler's, so lpsd_close runs after all of them are gone. */
enum handle_kind {
    HANDLE_SAMPLER,
    HANDLE_BUFFER,
    HANDLE_TOKENIZER,
    HANDLE_CONSTRAINT
};

/* Takes over `object`, on failure too. `sampler` is NULL for a sampler. */
PyObject *handle_new(enum handle_kind kind, void *object, PyObject *sampler);
PyObject *handle_new_buffer(void *data, size_t size, PyObject *sampler);

/* Whether the address lies in a buffer of any sampler. */
bool buffers_hold(const void *address);

/* Converters for the "O&" format. */
int handle_to_sampler(PyObject *handle, void *sampler);
int handle_to_tokenizer(PyObject *handle, void *tokenizer);
int handle_to_constraint(PyObject *handle, void *constraint);

/* What NumPy's __array_struct__ points at. Unlike the buffer protocol, it serves bfloat16 too. */
struct array_struct {
    int two, ndim;
    char kind;
    int item_size, flags;
    Py_intptr_t *shape, *strides;
    void *data;
};

/* A capsule of the array's struct array_struct. */
PyObject *array_capsule(PyObject *array);

/* The id of the argument with that name, or ARGUMENT_COUNT. It sets no exception. */
size_t argument_find(PyObject *name);

/* Whether the value is a float or an int that the argument takes as it is. */
bool number_fits(const struct argument *argument, PyObject *value);

/* Sets an argument to a float or an int. An int past 64 bits wraps or saturates, by its flags. */
void batch_set_number(lpsd_batch *batch, size_t id, PyObject *number);

struct call {
    lpsd_sampler *sampler;
    int connected;
    int op;
    lpsd_batch batch;
};

/* These return -1 with an exception set, or 0. */
int array_address(PyObject *array, void **address);
int batch_prepare(PyObject *module); /* adds ARGUMENTS, OPS and STAGES to the module */
int batch_fill(lpsd_batch *batch, PyObject *arguments);
int prepared_add(PyObject *module);
int call_parse(struct call *call, PyObject *args); /* those of _native.run */
int call_complete(struct call *call); /* an exception from a signal handler cancels the call */

/* None if no status in host memory is a failure, or else a _call.Failures. */
PyObject *failures_new(const struct call *call);

extern PyMethodDef SAMPLER_FUNCTIONS[];
extern PyMethodDef CALL_FUNCTIONS[];
extern PyMethodDef SHORTCUT_FUNCTIONS[];
extern PyMethodDef CONSTRAINT_FUNCTIONS[];
extern PyMethodDef DLPACK_FUNCTIONS[];

#endif

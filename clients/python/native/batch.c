/* Fills an lpsd_batch from a dict that holds None, a number or a table for each argument. */
#include "clients/python/native/native.h"

#include "core/batch/names.h"

/* The items of a table, which _arrays.py builds. */
enum {
    TABLE_SOURCE,
    TABLE_TYPE,
    TABLE_ROWS,
    TABLE_COLS,
    TABLE_STRIDE,
    TABLE_ITEMS
};

static PyObject *ids; /* of the arguments, by name */
static PyObject *array_struct_name;

/* Takes over `value`, which is NULL after a failure. */
static bool dict_put(PyObject *dict, const char *key, PyObject *value)
{
    bool done = dict && value && PyDict_SetItemString(dict, key, value) == 0;
    Py_XDECREF(value);
    return done;
}

/* {name: number}, for the numbers that have a name and a bit in `chosen`. */
static PyObject *names_new(const char *(*name_of)(int), int first, unsigned chosen)
{
    PyObject *names = PyDict_New();
    for (int i = first; names && name_of && name_of(i); i++)
        if (chosen & BIT(i) && !dict_put(names, name_of(i), PyLong_FromLong(i)))
            Py_CLEAR(names);
    return names;
}

/* The fields of _arguments.Argument. */
static PyObject *argument_new(const struct argument *argument)
{
    unsigned flags = argument->flags;
    return Py_BuildValue(
        "NNNNNNNNNN", names_new(op_name, 1, argument->ops),
        names_new(argument->value_name, 0, UINT_MAX),
        PyBool_FromLong(argument->shape == SHAPE_COLUMN), PyBool_FromLong(flags & ARGUMENT_RESULT),
        PyBool_FromLong(flags & ARGUMENT_REAL), PyBool_FromLong(flags & ARGUMENT_WRAPS),
        PyBool_FromLong(flags & ARGUMENT_LIST), PyBool_FromLong(flags & ARGUMENT_VALUES),
        PyBool_FromLong(flags & ARGUMENT_SEQUENCES), PyBool_FromLong(flags & ARGUMENT_STEP));
}

int batch_prepare(PyObject *module)
{
    PyObject *arguments = PyDict_New();
    ids = PyDict_New();
    array_struct_name = PyUnicode_InternFromString("__array_struct__");
    bool done = array_struct_name != NULL;
    for (size_t id = 0; done && id < ARGUMENT_COUNT; id++)
        done = dict_put(ids, argument_name(id), PyLong_FromSize_t(id)) &&
               dict_put(arguments, argument_name(id), argument_new(&argument_table[id]));
    PyObject *globals = done ? PyModule_GetDict(module) : NULL;
    done = dict_put(globals, "ARGUMENTS", arguments) &&
           dict_put(globals, "OPS", names_new(op_name, 1, UINT_MAX)) &&
           dict_put(globals, "STAGES", names_new(stage_name, 0, UINT_MAX));
    return done ? 0 : -1;
}

size_t argument_find(PyObject *name)
{
    PyObject *id = PyDict_GetItem(ids, name);
    return id ? PyLong_AsSize_t(id) : ARGUMENT_COUNT;
}

PyObject *array_capsule(PyObject *array)
{
    return PyObject_GetAttr(array, array_struct_name);
}

int array_address(PyObject *array, void **address)
{
    PyObject *capsule = array_capsule(array);
    const struct array_struct *found = capsule ? PyCapsule_GetPointer(capsule, NULL) : NULL;
    if (found)
        *address = found->data;
    Py_XDECREF(capsule);
    return found ? 0 : -1;
}

/* A source is a NumPy array, or (address, place, owner). */
static int source_read(PyObject *source, lpsd_array *array)
{
    if (PyTuple_CheckExact(source)) {
        PyObject *address;
        PyObject *owner;
        if (!PyArg_ParseTuple(source, "OHO", &address, &array->place, &owner))
            return -1;
        array->data = PyLong_AsVoidPtr(address);
        return PyErr_Occurred() ? -1 : 0;
    }
    array->place = LPSD_HOST;
    return array_address(source, &array->data);
}

/* A size past 32 bits saturates, so that the library refuses it. */
static uint32_t size_narrow(uint64_t size)
{
    return size < UINT32_MAX ? (uint32_t)size : UINT32_MAX;
}

static int table_read(PyObject *table, lpsd_array *array)
{
    uint64_t numbers[TABLE_ITEMS];
    for (int i = TABLE_TYPE; i < TABLE_ITEMS; i++) {
        PyObject *item = PyTuple_GetItem(table, i);
        numbers[i] = item ? PyLong_AsUnsignedLongLong(item) : UINT64_MAX;
        if (numbers[i] == UINT64_MAX && PyErr_Occurred())
            return -1;
    }
    array->type = (uint16_t)numbers[TABLE_TYPE];
    array->rows = size_narrow(numbers[TABLE_ROWS]);
    array->cols = size_narrow(numbers[TABLE_COLS]);
    array->stride = numbers[TABLE_STRIDE];
    return source_read(PyTuple_GetItem(table, TABLE_SOURCE), array);
}

static int64_t integer_read(PyObject *value, bool wraps)
{
    if (wraps)
        return (int64_t)PyLong_AsUnsignedLongLongMask(value);
    int overflow;
    int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (overflow)
        return overflow > 0 ? INT64_MAX : INT64_MIN;
    return number;
}

bool number_fits(const struct argument *argument, PyObject *value)
{
    if (!(argument->flags & ARGUMENT_REAL))
        return argument->shape == SHAPE_COLUMN && PyLong_Check(value);
    int overflow = 1;
    if (PyLong_CheckExact(value))
        PyLong_AsLongLongAndOverflow(value, &overflow);
    return !overflow || PyFloat_CheckExact(value);
}

void batch_set_number(lpsd_batch *batch, size_t id, PyObject *number)
{
    bool wraps = argument_table[id].flags & ARGUMENT_WRAPS;
    lpsd_array *argument = batch_argument(batch, id);
    *argument = PyFloat_CheckExact(number) ? lpsd_real(PyFloat_AsDouble(number))
                                           : lpsd_integer(integer_read(number, wraps));
}

int batch_fill(lpsd_batch *batch, PyObject *arguments)
{
    PyObject *name;
    PyObject *value;
    for (Py_ssize_t position = 0; PyDict_Next(arguments, &position, &name, &value);) {
        if (value == Py_None)
            continue;
        size_t id = argument_find(name);
        if (id == ARGUMENT_COUNT) {
            PyErr_SetObject(PyExc_KeyError, name);
            return -1;
        }
        if (PyFloat_CheckExact(value) || PyLong_Check(value))
            batch_set_number(batch, id, value);
        else if (table_read(value, batch_argument(batch, id)) < 0)
            return -1;
    }
    return 0;
}

/* The base class of lpsd.PreparedCall: a batch that is filled once, and copied for each run.
 *
 * A run's numbers, names, NumPy arrays and tensors are read here. For anything rarer, this calls
 * the methods and reads the attributes of the Python class in _prepared.py, which also keeps the
 * sampler and the prepared arrays alive. */
#include "clients/python/native/layout.h"
#include "clients/python/native/shrink.h"
#include "core/batch/array.h"

struct prepared {
    PyObject_HEAD struct call call;
    int check;         /* a failed row raises */
    int keeps_stream;  /* the caller named one, so torch's current stream is ignored */
    int tensor_device; /* of the prepared CUDA tensors, or LPSD_DEVICE_HOST */
    int needs_after;   /* each run ends with _after, and not only one that writes its own tensors */
    size_t packed_count;
    uint16_t packed[ARGUMENT_COUNT / LIST_ARRAYS]; /* the lists whose columns Python has made */
};

/* One run. Its references are its own, and NULL until they are needed. */
struct run {
    struct call call;
    int tensor_device;
    bool names_stream;   /* the run does, or the prepared call */
    PyObject *holder;    /* the Call in `converted`; borrowed */
    PyObject *rare;      /* {name: value} of the keywords that Python must convert */
    PyObject *converted; /* what Python made of them, which keeps their memory alive */
    PyObject *written;   /* a list of the run's own tensors that lpsd writes */
    size_t drop_count;
    uint16_t drops[ARGUMENT_COUNT]; /* the arguments that are None */
};

/* clang-format off */
#define NAME_MAP(X) \
    X(result) X(logits) X(cuda_stream) X(hold_arrays) \
    X(_stream) X(_convert) X(_after) X(_host_status) X(_fail)
/* clang-format on */
static struct {
#define NAME_FIELD(name) PyObject *name;
    NAME_MAP(NAME_FIELD)
} names;

/* How many of an array's axes are its rows. */
static Py_ssize_t split_of(const struct run *run, size_t id, Py_ssize_t axes, PyObject *keywords)
{
    bool ragged = false;
    if (id == ARGUMENT_ID(draft_tokens)) {
        PyObject *bounds = PyDict_GetItemString(keywords, "cu_rows");
        ragged = bounds ? bounds != Py_None : array_present(&run->call.batch.cu_rows);
    }
    if (argument_table[id].shape == SHAPE_COLUMN || id == ARGUMENT_ID(cu_rows) || ragged)
        return axes;
    if (argument_table[id].shape == SHAPE_TABLE)
        return axes > 0 ? axes - 1 : 0;
    return axes > 0;
}

static int array_put(struct run *run, size_t id, const struct layout *layout, PyObject *value,
                     PyObject *keywords)
{
    lpsd_array *array = batch_argument(&run->call.batch, id);
    bool written = argument_is_written(run->call.op, id);
    const char *fault = written && !layout->writable ? "is read-only, but is written" : NULL;
    if (!layout_split(layout, split_of(run, id, layout->axes, keywords), array))
        fault = "has rows that are not contiguous and aligned, and a prepared call copies nothing";
    if (fault) {
        error_format(LPSD_INVALID_ARGUMENT, "%s %s", argument_name(id), fault);
        return -1;
    }
    if (id == ARGUMENT_ID(bitmask) && layout->axes == 1)
        array->stride = 0;
    if (layout->tensor && layout->device != LPSD_DEVICE_HOST)
        run->tensor_device = layout->device;
    if (!layout->tensor || !written)
        return 0;
    run->written = run->written ? run->written : PyList_New(0);
    return run->written ? PyList_Append(run->written, value) : -1;
}

/* Puts a number, or a name such as "race", in a column. */
static bool number_put(struct run *run, size_t id, PyObject *value)
{
    const struct argument *argument = &argument_table[id];
    if (number_fits(argument, value)) {
        batch_set_number(&run->call.batch, id, value);
        return true;
    }
    const char *name;
    bool named = argument->value_name && PyUnicode_CheckExact(value);
    for (int i = 0; named && (name = argument->value_name(i)); i++) {
        if (PyUnicode_CompareWithASCIIString(value, name) == 0) {
            *batch_argument(&run->call.batch, id) = lpsd_integer(i);
            return true;
        }
    }
    return false;
}

/* 1 if the keyword is in the batch now, 0 if Python must convert it, and -1 after an exception. */
static int keyword_put(struct run *run, PyObject *name, PyObject *value, PyObject *keywords)
{
    size_t id = argument_find(name);
    bool converted = run->converted != NULL;
    if (id == ARGUMENT_COUNT || !(argument_table[id].ops & BIT(run->call.op)))
        return 0;
    if (value == Py_None) {
        run->drops[run->drop_count++] = (uint16_t)id;
        return 1;
    }
    if (id == ARGUMENT_ID(constraints) && !converted)
        return 0;
    if (number_put(run, id, value))
        return 1;
    struct layout layout;
    if (converted && PyTuple_CheckExact(value) ? layout_read_tuple(&layout, value)
                                               : layout_read(&layout, value)) {
        /* Python orders and holds a tensor that a stream other than torch's may read. */
        bool lent = run->names_stream && layout.tensor && layout.device != LPSD_DEVICE_HOST;
        return array_put(run, id, &layout, value, keywords) < 0 ? -1 : !lent;
    }
    return PyErr_Occurred() ? -1 : 0;
}

static int keywords_put(struct run *run, PyObject *keywords)
{
    PyObject *name;
    PyObject *value;
    for (Py_ssize_t position = 0; keywords && PyDict_Next(keywords, &position, &name, &value);) {
        int done = keyword_put(run, name, value, keywords);
        if (done == 0 && (run->rare || (run->rare = PyDict_New())))
            done = PyDict_SetItem(run->rare, name, value) + 1;
        if (done <= 0)
            return -1;
    }
    return 0;
}

static int stream_follow(PyObject *self, struct run *run)
{
    PyObject *device = PyLong_FromLong(run->tensor_device);
    PyObject *stream =
        device ? PyObject_CallMethodObjArgs(self, names._stream, device, NULL) : NULL;
    if (stream)
        run->call.batch.cuda_stream = PyLong_AsVoidPtr(stream);
    Py_XDECREF(stream);
    Py_XDECREF(device);
    return PyErr_Occurred() ? -1 : 0;
}

static int rare_put(PyObject *self, struct run *run, PyObject *keywords)
{
    lpsd_batch *batch = &run->call.batch;
    PyObject *stream = PyLong_FromVoidPtr(batch->cuda_stream);
    run->converted =
        stream ? PyObject_CallMethodObjArgs(self, names._convert, run->rare, stream, NULL) : NULL;
    Py_XDECREF(stream);
    PyObject *values, *name, *value;
    unsigned long long timeout_ns;
    if (!run->converted || !PyArg_ParseTuple(run->converted, "O!OKO", &PyDict_Type, &values,
                                             &stream, &timeout_ns, &run->holder))
        return -1;
    batch->cuda_stream = PyLong_AsVoidPtr(stream);
    batch->timeout_ns = timeout_ns ? timeout_ns : batch->timeout_ns;
    for (Py_ssize_t position = 0; PyDict_Next(values, &position, &name, &value);) {
        int done = keyword_put(run, name, value, keywords);
        if (done == 0)
            error_format(LPSD_INVALID_ARGUMENT, "%U has a type or a shape that lpsd cannot read",
                         name);
        if (done <= 0)
            return -1;
    }
    return PyErr_Occurred() ? -1 : 0;
}

/* The columns that Python made for its packing of a list do not fit a table that takes its place.
 */
static void packings_forget(const struct prepared *self, struct run *run, PyObject *keywords)
{
    for (size_t i = 0; keywords && i < self->packed_count; i++)
        if (PyDict_GetItemString(keywords, argument_name(self->packed[i])))
            batch_drop(run->call.op, &run->call.batch, self->packed[i]);
}

static int run_fill(struct prepared *self, struct run *run, Py_ssize_t count, PyObject *keywords)
{
    PyObject *stream = keywords ? PyDict_GetItem(keywords, names.cuda_stream) : NULL;
    run->names_stream = self->keeps_stream || (stream && stream != Py_None);
    packings_forget(self, run, keywords);
    if (keywords_put(run, keywords) < 0)
        return -1;
    bool follows = run->tensor_device != LPSD_DEVICE_HOST && !self->keeps_stream;
    if ((follows && stream_follow((PyObject *)self, run) < 0) ||
        (run->rare && rare_put((PyObject *)self, run, keywords) < 0))
        return -1;
    for (size_t i = 0; i < run->drop_count; i++)
        batch_drop(run->call.op, &run->call.batch, run->drops[i]);
    if (self->check && !array_present(&run->call.batch.status)) {
        error_format(LPSD_INVALID_ARGUMENT,
                     "status is None, but check=True needs it; prepare with check=False");
        return -1;
    }
    return batch_shrink(&run->call.batch, count);
}

/* Raises RowError if a row failed. Statuses in CUDA memory are fetched first, which waits. */
static int run_check(PyObject *self, struct run *run, PyObject *keywords)
{
    lpsd_array *status = &run->call.batch.status;
    PyObject *given = keywords ? keywords : Py_None;
    PyObject *copy = NULL;
    if (status->place == LPSD_CUDA) {
        PyObject *stream = PyLong_FromVoidPtr(run->call.batch.cuda_stream);
        copy = stream ? PyObject_CallMethodObjArgs(self, names._host_status, given, stream, NULL)
                      : NULL;
        Py_XDECREF(stream);
        if (!copy || array_address(copy, &status->data) < 0) {
            Py_XDECREF(copy);
            return -1;
        }
        status->place = LPSD_HOST;
        status->stride = lpsd_type_size(status->type);
    }
    PyObject *failures = failures_new(&run->call);
    if (failures && failures != Py_None)
        Py_XDECREF(PyObject_CallMethodObjArgs(self, names._fail, failures, given, NULL));
    Py_XDECREF(failures);
    Py_XDECREF(copy);
    return PyErr_Occurred() ? -1 : 0;
}

static PyObject *run_finish(struct prepared *prepared, struct run *run, PyObject *keywords)
{
    PyObject *self = (PyObject *)prepared;
    if (run->holder) {
        Py_XDECREF(PyObject_CallMethodObjArgs(run->holder, names.hold_arrays, NULL));
        if (PyErr_Occurred())
            return NULL;
    }
    if (prepared->needs_after || run->written) {
        /* A NULL list ends the arguments early, and the method has a default for it. */
        PyObject *none = PyObject_CallMethodObjArgs(self, names._after, run->written, NULL);
        if (!none)
            return NULL;
        Py_DECREF(none);
    }
    if (prepared->check && run_check(self, run, keywords) < 0)
        return NULL;
    bool in_place = keywords && op_in_place(run->call.op);
    PyObject *logits = in_place ? PyDict_GetItem(keywords, names.logits) : NULL;
    return logits ? Py_NewRef(logits) : PyObject_GetAttr(self, names.result);
}

/* The run's one positional argument: its outputs, or -1 for None. */
static int count_read(PyObject *args, Py_ssize_t *count)
{
    PyObject *given = Py_None;
    if (!PyArg_UnpackTuple(args, "a prepared call", 0, 1, &given))
        return -1;
    *count = -1;
    if (given == Py_None)
        return 0;
    if (PyIndex_Check(given))
        *count = PyNumber_AsSsize_t(given, NULL);
    if (*count >= 0)
        return 0;
    PyErr_Clear();
    error_format(LPSD_INVALID_ARGUMENT,
                 "count is %.100R; expected a number of outputs, and arrays by keyword", given);
    return -1;
}

static PyObject *prepared_call(PyObject *object, PyObject *args, PyObject *keywords)
{
    struct prepared *self = (struct prepared *)object;
    Py_ssize_t count;
    if (count_read(args, &count) < 0)
        return NULL;
    struct run run = {.call = self->call, .tensor_device = self->tensor_device};
    PyObject *result = NULL;
    if (run_fill(self, &run, count, keywords) == 0 && call_complete(&run.call) == 0)
        result = run_finish(self, &run, keywords);
    Py_XDECREF(run.rare);
    Py_XDECREF(run.converted);
    Py_XDECREF(run.written);
    return result;
}

static int prepared_init(PyObject *object, PyObject *args, PyObject *Py_UNUSED(keywords))
{
    struct prepared *self = (struct prepared *)object;
    PyObject *call;
    PyObject *packed;
    if (!PyArg_ParseTuple(args, "O!ppipO!", &PyTuple_Type, &call, &self->check, &self->keeps_stream,
                          &self->tensor_device, &self->needs_after, &PyTuple_Type, &packed))
        return -1;
    self->packed_count = 0;
    for (Py_ssize_t i = 0; i < PyTuple_Size(packed) && (size_t)i < ARGUMENT_COUNT / LIST_ARRAYS;
         i++) {
        size_t id = argument_find(PyTuple_GetItem(packed, i));
        if (id < ARGUMENT_COUNT)
            self->packed[self->packed_count++] = (uint16_t)id;
    }
    return call_parse(&self->call, call);
}

int prepared_add(PyObject *module)
{
    static PyType_Slot slots[] = {
        {Py_tp_new, PyType_GenericNew},
        {Py_tp_init, prepared_init},
        {Py_tp_call, prepared_call},
        {0, NULL},
    };
    static PyType_Spec spec = {"lpsd._native.Prepared", sizeof(struct prepared), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
#define NAME_INTERN(name) (names.name = PyUnicode_InternFromString(#name)) != NULL &&
    PyObject *type = NAME_MAP(NAME_INTERN) true ? PyType_FromSpec(&spec) : NULL;
    int result = PyModule_AddObjectRef(module, "Prepared", type);
    Py_XDECREF(type);
    return result;
}

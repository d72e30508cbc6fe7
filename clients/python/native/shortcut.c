/* Fills a batch straight from the arguments of `sample`, for _shortcut.py.
 *
 * The shortcut takes only values that the general path would hand to the library unchanged. Any
 * other value sends the whole call to the general path, which converts it or raises its error. So a
 * function here returns false when it declines a value, and also when an exception is set. */
#include "clients/python/native/layout.h"
#include "core/batch/array.h"

#define SIGNED_TYPES (BIT(LPSD_I32) | BIT(LPSD_I64))

/* The fields of lpsd.Result, in their order. Only the first three exist without `logprobs`. */
static const size_t FIELDS[] = {ARGUMENT_ID(tokens),      ARGUMENT_ID(status), ARGUMENT_ID(seed),
                                ARGUMENT_ID(logprob),     ARGUMENT_ID(rank),   ARGUMENT_ID(top_ids),
                                ARGUMENT_ID(top_logprobs)};
#define FIELD_COUNT (sizeof FIELDS / sizeof FIELDS[0])

static PyObject *keywords_known; /* _shortcut._KEYWORDS */
static PyObject *empty;          /* numpy.empty */
static PyObject *dtypes[LPSD_U8 + 1];

struct shortcut {
    struct call call;
    struct layout outputs; /* only its shape is used: that of the results */
    uint32_t count;        /* of the outputs */
    uint32_t step_rows;    /* of each array so far that has a row for every output, or 0 */
    uint32_t slot_rows;    /* likewise for the columns that `slots` would index */
    bool has_tables;
    unsigned char axes[ARGUMENT_COUNT]; /* of each table that was given */
    PyObject *fields[ARGUMENT_COUNT];   /* owned; only those of FIELDS are set */
};

/* The general path checks empty arrays, and rows along several axes, which may be transposed. */
static bool layout_to_table(const struct layout *layout, bool column, lpsd_array *table)
{
    Py_ssize_t split = column ? layout->axes : layout->axes - 1;
    int long_axes = 0;
    for (Py_ssize_t i = 0; i < split; i++)
        long_axes += layout->shape[i] != 1;
    return long_axes < 2 && layout_split(layout, split, table) && table->place == LPSD_HOST &&
           table->rows > 0 && table->cols > 0;
}

/* Indices and ids must be signed, since the general path converts other integers to int64. */
static bool array_take(lpsd_batch *batch, size_t id, struct layout *layout, PyObject *value)
{
    const struct argument *argument = &argument_table[id];
    bool any_integer = argument->shape == SHAPE_COLUMN || !(argument->types & BIT(LPSD_I64));
    return layout_read(layout, value) &&
           (any_integer ? argument->types : SIGNED_TYPES) & BIT(layout->type) &&
           layout_to_table(layout, argument->shape != SHAPE_TABLE, batch_argument(batch, id));
}

static bool logits_take(struct shortcut *self, PyObject *logits, PyObject *bitmask)
{
    lpsd_batch *batch = &self->call.batch;
    struct layout mask;
    if (!array_take(batch, ARGUMENT_ID(logits), &self->outputs, logits))
        return false;
    self->outputs.axes--;
    if (bitmask == Py_None)
        return true;
    if (!array_take(batch, ARGUMENT_ID(bitmask), &mask, bitmask))
        return false;
    if (mask.axes == 1) { /* one mask for every row */
        batch->bitmask.rows = batch->logits.rows;
        batch->bitmask.stride = 0;
    }
    return true;
}

static bool keyword_take_array(struct shortcut *self, size_t id, PyObject *value)
{
    const struct argument *argument = &argument_table[id];
    const lpsd_array *array = batch_argument(&self->call.batch, id);
    struct layout other;
    struct layout *layout = id == ARGUMENT_ID(rows) ? &self->outputs : &other;
    bool plain = argument->shape == SHAPE_COLUMN || argument->shape == SHAPE_POSITIONS ||
                 argument->shape == SHAPE_TABLE;
    if (!plain || !array_take(&self->call.batch, id, layout, value) || layout->axes == 0)
        return false;
    if (argument->shape == SHAPE_TABLE) {
        self->has_tables = true;
        self->axes[id] = (unsigned char)layout->axes;
        return true;
    }
    bool by_slot = argument->shape == SHAPE_COLUMN && !(argument->flags & ARGUMENT_STEP);
    uint32_t *rows = by_slot ? &self->slot_rows : &self->step_rows;
    if (*rows == 0)
        *rows = array->rows;
    return array->rows == *rows;
}

/* Whether each list that takes values, as bias_ids does, has them in its own shape. */
static bool values_match(const struct shortcut *self)
{
    for (size_t id = LIST_ARRAYS; self->has_tables && id < ARGUMENT_COUNT; id++) {
        const lpsd_array *values = batch_argument(&self->call.batch, id);
        const lpsd_array *ids = values - LIST_ARRAYS;
        if (argument_table[id].flags & ARGUMENT_VALUES &&
            (self->axes[id] != self->axes[id - LIST_ARRAYS] || values->rows != ids->rows ||
             values->cols != ids->cols))
            return false;
    }
    return true;
}

static bool keyword_take(struct shortcut *self, PyObject *name, PyObject *value)
{
    PyObject *rule = PyDict_GetItem(keywords_known, name);
    if (!rule)
        return false;
    if (value == Py_None || rule == Py_True)
        return true;
    if (rule == Py_False || (PyUnicode_CheckExact(value) && !(value = PyDict_GetItem(rule, value))))
        return false;
    size_t id = argument_find(name);
    if (id == ARGUMENT_ID(seed))
        self->fields[ARGUMENT_ID(seed)] = Py_NewRef(value);
    if (!number_fits(&argument_table[id], value))
        return keyword_take_array(self, id, value);
    batch_set_number(&self->call.batch, id, value);
    return true;
}

static bool keywords_take(struct shortcut *self, PyObject *keywords)
{
    const lpsd_batch *batch = &self->call.batch;
    const lpsd_array *top = &batch->logprobs;
    PyObject *name;
    PyObject *value;
    for (Py_ssize_t position = 0; PyDict_Next(keywords, &position, &name, &value);)
        if (!keyword_take(self, name, value))
            return false;
    self->count = array_present(&batch->rows) ? batch->rows.rows : batch->logits.rows;
    return self->count <= LPSD_MAX_ROWS &&
           (self->step_rows == 0 || self->step_rows == self->count) &&
           (self->slot_rows == 0 || self->slot_rows == self->count ||
            array_present(&batch->slots)) &&
           values_match(self) && top->place != LPSD_HOST && top->integer >= 0 &&
           top->integer <= LPSD_MAX_LOGPROBS;
}

static bool seed_make(struct shortcut *self)
{
    uint64_t seed = lpsd_random_seed();
    self->call.batch.seed = lpsd_integer((int64_t)seed);
    self->fields[ARGUMENT_ID(seed)] = PyLong_FromUnsignedLongLong(seed);
    return self->fields[ARGUMENT_ID(seed)] != NULL;
}

/* The outputs' shape, with one more axis unless `last` is negative. */
static PyObject *shape_new(const struct shortcut *self, Py_ssize_t last)
{
    Py_ssize_t axes = self->outputs.axes;
    PyObject *shape = PyTuple_New(axes + (last >= 0));
    for (Py_ssize_t i = 0; shape && i < axes + (last >= 0); i++) {
        PyObject *size = PyLong_FromSsize_t(i < axes ? self->outputs.shape[i] : last);
        if (!size || PyTuple_SetItem(shape, i, size) < 0)
            Py_CLEAR(shape);
    }
    return shape;
}

/* A new array, with a last axis of `cols` unless that is negative. */
static bool result_make(struct shortcut *self, size_t id, lpsd_type type, Py_ssize_t cols)
{
    PyObject *shape = shape_new(self, cols);
    PyObject *array = shape ? PyObject_CallFunctionObjArgs(empty, shape, dtypes[type], NULL) : NULL;
    Py_XDECREF(shape);
    self->fields[id] = array;
    if (!array || cols == 0)
        return array != NULL;
    lpsd_array *result = batch_argument(&self->call.batch, id);
    *result = lpsd_results(NULL, type, self->count, cols < 0 ? 1 : (uint32_t)cols);
    return array_address(array, &result->data) == 0;
}

static bool result_take(struct shortcut *self, size_t id, lpsd_type type, PyObject *given)
{
    lpsd_array *result = batch_argument(&self->call.batch, id);
    struct layout layout;
    if (given == Py_None)
        return result_make(self, id, type, -1);
    self->fields[id] = Py_NewRef(given);
    return array_take(&self->call.batch, id, &layout, given) && layout.writable &&
           result->stride != 0 &&
           layout_has_shape(&layout, self->outputs.shape, self->outputs.axes);
}

static bool results_take(struct shortcut *self, PyObject *tokens, PyObject *status)
{
    lpsd_batch *batch = &self->call.batch;
    Py_ssize_t top = (Py_ssize_t)batch->logprobs.integer;
    if (!result_take(self, ARGUMENT_ID(tokens), LPSD_I64, tokens) ||
        !result_take(self, ARGUMENT_ID(status), LPSD_I32, status))
        return false;
    return !array_present(&batch->logprobs) ||
           (result_make(self, ARGUMENT_ID(logprob), LPSD_F32, -1) &&
            result_make(self, ARGUMENT_ID(rank), LPSD_I32, -1) &&
            result_make(self, ARGUMENT_ID(top_ids), LPSD_I64, top) &&
            result_make(self, ARGUMENT_ID(top_logprobs), LPSD_F32, top));
}

/* (the result's fields, its failures or None). */
static PyObject *outcome_new(struct shortcut *self)
{
    Py_ssize_t count = self->fields[ARGUMENT_ID(logprob)] ? FIELD_COUNT : 3;
    PyObject *fields = PyTuple_New(count);
    if (!fields)
        return NULL;
    for (Py_ssize_t i = 0; i < count; i++)
        PyTuple_SetItem(fields, i, Py_NewRef(self->fields[FIELDS[i]]));
    return Py_BuildValue("NN", fields, failures_new(&self->call));
}

/* None, with nothing done, if the call needs the general path. */
static PyObject *shortcut_sample(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct shortcut self = {.call = {.op = LPSD_OP_SAMPLE, .batch.size = sizeof(lpsd_batch)}};
    unsigned long long timeout_ns;
    PyObject *logits, *bitmask, *tokens, *status, *keywords;
    if (!PyArg_ParseTuple(args, "O&pKOOOOO!", handle_to_sampler, &self.call.sampler,
                          &self.call.connected, &timeout_ns, &logits, &bitmask, &tokens, &status,
                          &PyDict_Type, &keywords))
        return NULL;
    self.call.batch.timeout_ns = timeout_ns;
    PyObject *outcome = NULL;
    if (logits_take(&self, logits, bitmask) && keywords_take(&self, keywords) &&
        results_take(&self, tokens, status) && (self.fields[ARGUMENT_ID(seed)] || seed_make(&self)))
        outcome = call_complete(&self.call) == 0 ? outcome_new(&self) : NULL;
    else if (!PyErr_Occurred())
        outcome = Py_NewRef(Py_None);
    for (size_t i = 0; i < FIELD_COUNT; i++)
        Py_XDECREF(self.fields[FIELDS[i]]);
    return outcome;
}

/* Called once, as the package is imported. */
static PyObject *shortcut_prepare(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *ndarray, *types, *torch_types;
    if (!PyArg_ParseTuple(args, "O!OOOOOOO", &PyDict_Type, &keywords_known, &empty,
                          &dtypes[LPSD_F32], &dtypes[LPSD_I32], &dtypes[LPSD_I64], &ndarray, &types,
                          &torch_types))
        return NULL;
    Py_INCREF(args); /* keeps all of them for good */
    return layout_prepare(ndarray, types, torch_types) < 0 ? NULL : Py_NewRef(Py_None);
}

PyMethodDef SHORTCUT_FUNCTIONS[] = {
    {"shortcut_prepare", shortcut_prepare, METH_VARARGS, NULL},
    {"shortcut_sample", shortcut_sample, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

/* Fills a batch straight from the arguments of `sample`, for _shortcut.py.
 *
 * It takes only what the general path would hand to the library unchanged. It refuses nothing: any
 * other value sends the whole call there, to be converted or to get its error. So false means here
 * that a value is not taken, or that an exception is set. */
#include "clients/python/native/layout.h"
#include "core/batch/array.h"

/* What an argument may be, besides None. _shortcut.py has the numbers of the keywords' forms. */
enum form {
    FORM_NONE,
    FORM_IGNORED, /* anything, as it is no part of the batch */
    FORM_WHOLE,   /* an int, or a column */
    FORM_REAL,    /* likewise, or a float */
    FORM_INDEX,
    FORM_IDS,
    FORM_VALUES,
    FORM_LOGITS,
    FORM_BITMASK
};

#define TYPE(name) (1U << LPSD_##name)
#define ID_TYPES (TYPE(I32) | TYPE(I64))
#define LOGIT_TYPES (TYPE(F32) | TYPE(F16) | TYPE(BF16))

static const struct {
    unsigned types;
    bool column; /* one value for each output; otherwise the last axis is a row */
} FORMS[] = {
    [FORM_WHOLE] = {UINT_MAX, true},
    [FORM_REAL] = {UINT_MAX, true},
    [FORM_INDEX] = {ID_TYPES, true},
    [FORM_IDS] = {ID_TYPES, false},
    [FORM_VALUES] = {LOGIT_TYPES | TYPE(F64), false},
    [FORM_LOGITS] = {LOGIT_TYPES, false},
    [FORM_BITMASK] = {TYPE(I32) | TYPE(U32), false},
};

/* The fields of lpsd.Result, in their order. */
enum field {
    FIELD_TOKENS,
    FIELD_STATUS,
    FIELD_SEED,
    FIELD_LOGPROB,
    FIELD_RANK,
    FIELD_TOP_IDS,
    FIELD_TOP_LOGPROBS,
    FIELDS
};

static PyObject *keyword_forms; /* a form, or a dict of the names that the keyword may hold */
static PyObject *empty;         /* numpy.empty */
static PyObject *dtypes[LPSD_U8 + 1];

struct shortcut {
    struct call call;
    struct layout outputs; /* has their shape */
    struct layout bias_ids;
    struct layout bias_values;
    uint32_t count;       /* of the outputs */
    uint32_t column_rows; /* of every column so far, or 0 */
    PyObject *fields[FIELDS];
};

static bool array_take(lpsd_array *argument, struct layout *layout, enum form form, PyObject *value)
{
    return layout_read(layout, value) && (FORMS[form].types >> layout->type & 1) &&
           layout_to_table(layout, FORMS[form].column, argument);
}

static bool logits_take(struct shortcut *self, PyObject *logits, PyObject *bitmask)
{
    lpsd_batch *batch = &self->call.batch;
    struct layout mask;
    if (!array_take(&batch->logits, &self->outputs, FORM_LOGITS, logits))
        return false;
    self->outputs.axes--;
    if (bitmask == Py_None)
        return true;
    if (!array_take(&batch->bitmask, &mask, FORM_BITMASK, bitmask))
        return false;
    if (mask.axes == 1) { /* one mask for every row */
        batch->bitmask.rows = batch->logits.rows;
        batch->bitmask.stride = 0;
    }
    return true;
}

static bool number_fits(enum form form, PyObject *value)
{
    if (form == FORM_REAL && PyLong_CheckExact(value)) {
        int overflow;
        PyLong_AsLongLongAndOverflow(value, &overflow);
        return !overflow;
    }
    return form == FORM_REAL ? PyFloat_CheckExact(value)
                             : form == FORM_WHOLE && PyLong_Check(value);
}

static bool keyword_take_array(struct shortcut *self, lpsd_array *argument, enum form form,
                               PyObject *value)
{
    const lpsd_batch *batch = &self->call.batch;
    struct layout other;
    struct layout *layout = argument == &batch->rows          ? &self->outputs
                            : argument == &batch->bias_ids    ? &self->bias_ids
                            : argument == &batch->bias_values ? &self->bias_values
                                                              : &other;
    if (!array_take(argument, layout, form, value) || layout->axes == 0)
        return false;
    if (!FORMS[form].column)
        return true;
    if (self->column_rows == 0)
        self->column_rows = argument->rows;
    return argument->rows == self->column_rows;
}

static bool keyword_take(struct shortcut *self, PyObject *name, PyObject *value)
{
    lpsd_batch *batch = &self->call.batch;
    PyObject *rule = PyDict_GetItem(keyword_forms, name);
    if (!rule)
        return false;
    bool named = PyDict_CheckExact(rule);
    enum form form = named ? FORM_WHOLE : (enum form)PyLong_AsLong(rule);
    if (value == Py_None || form == FORM_IGNORED)
        return true;
    if (named && PyUnicode_CheckExact(value))
        value = PyDict_GetItem(rule, value);
    lpsd_array *argument = value && form != FORM_NONE ? batch_find(batch, name) : NULL;
    if (!argument)
        return false;
    if (argument == &batch->seed)
        self->fields[FIELD_SEED] = Py_NewRef(value);
    if (!number_fits(form, value))
        return keyword_take_array(self, argument, form, value);
    batch_set_number(batch, argument, value);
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
           (self->column_rows == 0 || self->column_rows == self->count) &&
           layout_has_shape(&self->bias_values, self->bias_ids.shape, self->bias_ids.axes) &&
           top->place != LPSD_HOST && top->integer >= 0 && top->integer <= LPSD_MAX_LOGPROBS;
}

static bool seed_make(struct shortcut *self)
{
    uint64_t seed = lpsd_random_seed();
    self->call.batch.seed = lpsd_integer((int64_t)seed);
    self->fields[FIELD_SEED] = PyLong_FromUnsignedLongLong(seed);
    return self->fields[FIELD_SEED] != NULL;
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
static bool result_make(struct shortcut *self, enum field field, lpsd_array *result, lpsd_type type,
                        Py_ssize_t cols)
{
    PyObject *shape = shape_new(self, cols);
    PyObject *array = shape ? PyObject_CallFunctionObjArgs(empty, shape, dtypes[type], NULL) : NULL;
    Py_XDECREF(shape);
    self->fields[field] = array;
    if (!array || cols == 0)
        return array != NULL;
    *result = lpsd_results(NULL, type, self->count, cols < 0 ? 1 : (uint32_t)cols);
    return array_address(array, &result->data) == 0;
}

static bool result_take(struct shortcut *self, enum field field, lpsd_array *result, lpsd_type type,
                        PyObject *given)
{
    struct layout layout;
    if (given == Py_None)
        return result_make(self, field, result, type, -1);
    self->fields[field] = Py_NewRef(given);
    return array_take(result, &layout, FORM_INDEX, given) && layout.writable &&
           result->stride != 0 &&
           layout_has_shape(&layout, self->outputs.shape, self->outputs.axes);
}

static bool results_take(struct shortcut *self, PyObject *tokens, PyObject *status)
{
    lpsd_batch *batch = &self->call.batch;
    Py_ssize_t top = (Py_ssize_t)batch->logprobs.integer;
    if (!result_take(self, FIELD_TOKENS, &batch->tokens, LPSD_I64, tokens) ||
        !result_take(self, FIELD_STATUS, &batch->status, LPSD_I32, status))
        return false;
    return !array_present(&batch->logprobs) ||
           (result_make(self, FIELD_LOGPROB, &batch->logprob, LPSD_F32, -1) &&
            result_make(self, FIELD_RANK, &batch->rank, LPSD_I32, -1) &&
            result_make(self, FIELD_TOP_IDS, &batch->top_ids, LPSD_I64, top) &&
            result_make(self, FIELD_TOP_LOGPROBS, &batch->top_logprobs, LPSD_F32, top));
}

static bool rows_failed(const lpsd_array *status)
{
    for (uint32_t row = 0; row < status->rows; row++) {
        int64_t value = array_integer(status, row, 0, LPSD_ROW_OK);
        if (value != LPSD_ROW_OK && value != LPSD_ROW_SKIPPED)
            return true;
    }
    return false;
}

/* (the result's fields, whether a row failed). */
static PyObject *outcome_new(struct shortcut *self)
{
    Py_ssize_t count = self->fields[FIELD_LOGPROB] ? FIELDS : FIELD_LOGPROB;
    PyObject *fields = PyTuple_New(count);
    if (!fields)
        return NULL;
    for (Py_ssize_t i = 0; i < count; i++)
        PyTuple_SetItem(fields, i, Py_NewRef(self->fields[i]));
    PyObject *failed = rows_failed(&self->call.batch.status) ? Py_True : Py_False;
    PyObject *outcome = PyTuple_Pack(2, fields, failed);
    Py_DECREF(fields);
    return outcome;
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
        results_take(&self, tokens, status) && (self.fields[FIELD_SEED] || seed_make(&self)))
        outcome = call_complete(&self.call) == 0 ? outcome_new(&self) : NULL;
    else if (!PyErr_Occurred())
        outcome = Py_NewRef(Py_None);
    for (size_t i = 0; i < FIELDS; i++)
        Py_XDECREF(self.fields[i]);
    return outcome;
}

/* Called once, as the package is imported. */
static PyObject *shortcut_prepare(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *ndarray, *types, *layout_of;
    if (!PyArg_ParseTuple(args, "O!OOOOOOO", &PyDict_Type, &keyword_forms, &empty,
                          &dtypes[LPSD_F32], &dtypes[LPSD_I32], &dtypes[LPSD_I64], &ndarray, &types,
                          &layout_of))
        return NULL;
    Py_INCREF(args); /* keeps all of them for good */
    return layout_prepare(ndarray, types, layout_of) < 0 ? NULL : Py_NewRef(Py_None);
}

PyMethodDef SHORTCUT_FUNCTIONS[] = {
    {"shortcut_prepare", shortcut_prepare, METH_VARARGS, NULL},
    {"shortcut_sample", shortcut_sample, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

/* Runs a batch: blocking, or by ticket for asyncio. */
#include "clients/python/native/native.h"

#include "core/base/clock.h"
#include "core/batch/array.h"

/* How long a wait may keep Python from its signal handlers. */
#define SIGNAL_PATIENCE_NS (50 * NS_PER_MS)

#define FAILURES_NAMED 3 /* in a RowError's message */

int call_parse(struct call *call, PyObject *args)
{
    *call = (struct call){.batch = LPSD_BATCH_INIT};
    PyObject *arguments;
    unsigned long long timeout_ns;
    PyObject *stream;
    if (!PyArg_ParseTuple(args, "O&iO!IKO|p", handle_to_sampler, &call->sampler, &call->op,
                          &PyDict_Type, &arguments, &call->batch.flags, &timeout_ns, &stream,
                          &call->connected))
        return -1;
    call->batch.timeout_ns = timeout_ns;
    call->batch.cuda_stream = PyLong_AsVoidPtr(stream);
    return PyErr_Occurred() ? -1 : batch_fill(&call->batch, arguments);
}

static lpsd_code call_execute(const struct call *call)
{
    switch ((lpsd_op)call->op) {
    case LPSD_OP_SAMPLE:
        return lpsd_sample(call->sampler, &call->batch);
    case LPSD_OP_FILTER:
        return lpsd_filter(call->sampler, &call->batch);
    case LPSD_OP_APPLY_TOKEN_BITMASK:
        return lpsd_apply_token_bitmask(call->sampler, &call->batch);
    case LPSD_OP_SCORE:
        return lpsd_score(call->sampler, &call->batch);
    case LPSD_OP_VERIFY:
        return lpsd_verify(call->sampler, &call->batch);
    }
    return LPSD_INVALID_ARGUMENT; /* no operation has this number */
}

/* Submits the call, or waits a while for its ticket. LPSD_PENDING means that the caller should run
 * Python's signal handlers and then call this again. */
static lpsd_code call_advance(struct call *call, bool *submitted, lpsd_ticket *ticket)
{
    uint64_t *timeout_ns = &call->batch.timeout_ns;
    if (!*submitted) {
        uint64_t start = clock_now();
        lpsd_code code = lpsd_submit(call->sampler, call->op, &call->batch, ticket);
        if (code == LPSD_BUSY) {
            /* A quick refusal means that no slot is free, and a blocking call waits for one. A slow
             * one means that the daemon has not answered a reconnection or a registration. */
            uint64_t spent = clock_now() - start;
            if (*timeout_ns)
                *timeout_ns = *timeout_ns > spent ? *timeout_ns - spent : 1;
            return spent < SIGNAL_PATIENCE_NS ? call_execute(call) : LPSD_PENDING;
        }
        if (code != LPSD_OK)
            return code;
        *submitted = true;
    }
    return lpsd_wait_for(call->sampler, *ticket, SIGNAL_PATIENCE_NS);
}

/* Most calls go by ticket, so that Ctrl-C can cancel them. Two kinds block instead: an embedded
 * call, which runs on this thread anyway, and an in-place call on a shared buffer with no timeout,
 * which the daemon may then rewrite directly, saving two copies. */
static bool call_must_block(const struct call *call)
{
    return !call->connected || (op_in_place(call->op) && call->batch.timeout_ns == 0 &&
                                buffers_hold(call->batch.logits.data));
}

int call_complete(struct call *call)
{
    bool blocks = call_must_block(call);
    bool submitted = false;
    lpsd_ticket ticket = 0;
    do {
        lpsd_code code;
        WITHOUT_GIL(code = blocks ? call_execute(call) : call_advance(call, &submitted, &ticket));
        if (code == LPSD_OK)
            return 0;
        if (code != LPSD_PENDING) {
            error_raise(code);
            return -1;
        }
    } while (PyErr_CheckSignals() == 0);
    if (submitted)
        WITHOUT_GIL(lpsd_cancel(call->sampler, ticket));
    return -1;
}

PyObject *failures_new(const struct call *call)
{
    const lpsd_array *statuses = &call->batch.status;
    PyObject *first = NULL;
    uint32_t count = 0;
    for (uint32_t row = 0; statuses->place == LPSD_HOST && row < statuses->rows; row++) {
        int status = (int)array_integer(statuses, row, 0, LPSD_ROW_OK);
        if (status == LPSD_ROW_OK || status == LPSD_ROW_SKIPPED || ++count > FAILURES_NAMED)
            continue;
        const char *parameter =
            status == LPSD_ROW_BAD_PARAM ? lpsd_bad_parameter(call->op, &call->batch, row) : NULL;
        first = first ? first : PyList_New(0);
        PyObject *failure = first ? Py_BuildValue("Iiz", row, status, parameter) : NULL;
        int appended = failure ? PyList_Append(first, failure) : -1;
        Py_XDECREF(failure);
        if (appended < 0) {
            Py_XDECREF(first);
            return NULL;
        }
    }
    return first ? Py_BuildValue("IIN", count, statuses->rows, first) : Py_NewRef(Py_None);
}

static PyObject *call_failures(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct call call = {.batch = LPSD_BATCH_INIT};
    PyObject *arguments;
    if (!PyArg_ParseTuple(args, "iO!", &call.op, &PyDict_Type, &arguments) ||
        batch_fill(&call.batch, arguments) < 0)
        return NULL;
    return failures_new(&call);
}

static PyObject *call_run(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct call call;
    if (call_parse(&call, args) < 0 || call_complete(&call) < 0)
        return NULL;
    Py_RETURN_NONE;
}

static PyObject *call_submit(PyObject *Py_UNUSED(module), PyObject *args)
{
    struct call call;
    if (call_parse(&call, args) < 0)
        return NULL;
    lpsd_ticket ticket;
    lpsd_code code;
    WITHOUT_GIL(code = lpsd_submit(call.sampler, call.op, &call.batch, &ticket));
    if (code != LPSD_OK)
        return error_raise(code);
    /* Left to the interpreter, a signal handler's exception would lose the ticket. */
    PyObject *result = PyErr_CheckSignals() == 0 ? PyLong_FromUnsignedLongLong(ticket) : NULL;
    if (!result)
        WITHOUT_GIL(lpsd_cancel(call.sampler, ticket));
    return result;
}

static PyObject *call_poll(PyObject *Py_UNUSED(module), PyObject *args)
{
    lpsd_sampler *sampler;
    unsigned long long ticket;
    if (!PyArg_ParseTuple(args, "O&K", handle_to_sampler, &sampler, &ticket))
        return NULL;
    lpsd_code code;
    WITHOUT_GIL(code = lpsd_poll(sampler, ticket));
    if (code != LPSD_OK && code != LPSD_PENDING)
        return error_raise(code);
    return PyBool_FromLong(code == LPSD_OK);
}

/* The ticket may have been spent already, so a refusal is no error. */
static PyObject *call_cancel(PyObject *Py_UNUSED(module), PyObject *args)
{
    lpsd_sampler *sampler;
    unsigned long long ticket;
    if (!PyArg_ParseTuple(args, "O&K", handle_to_sampler, &sampler, &ticket))
        return NULL;
    WITHOUT_GIL(lpsd_cancel(sampler, ticket));
    Py_RETURN_NONE;
}

PyMethodDef CALL_FUNCTIONS[] = {
    {"run", call_run, METH_VARARGS, NULL},       {"failures", call_failures, METH_VARARGS, NULL},
    {"submit", call_submit, METH_VARARGS, NULL}, {"poll", call_poll, METH_VARARGS, NULL},
    {"cancel", call_cancel, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL},
};

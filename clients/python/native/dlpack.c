/* Looks into a DLPack capsule. The capsule stays unconsumed, so it keeps the memory alive. */
#include "clients/python/native/native.h"

/* The start of DLManagedTensor, which is a DLTensor. */
struct dlpack_tensor {
    char *data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t code, bits;
    uint16_t lanes;
    const int64_t *shape;
    const int64_t *strides; /* in elements; NULL if dense */
    uint64_t byte_offset;
};

/* DLManagedTensorVersioned, of DLPack 1. Another major version may differ after its first field. */
struct dlpack_versioned {
    uint32_t major, minor;
    void *manager;
    void (*deleter)(struct dlpack_versioned *);
    uint64_t flags;
    struct dlpack_tensor tensor;
};

#define DLPACK_READ_ONLY 1U
#define DLPACK_COPIED 2U /* writing to a copy would change nothing that the caller sees */

static PyObject *dlpack_read(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    const struct dlpack_versioned *versioned = NULL;
    if (PyCapsule_IsValid(capsule, "dltensor_versioned"))
        versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (versioned && versioned->major != 1)
        return error_format(LPSD_UNSUPPORTED,
                            "an array speaks DLPack %u; lpsd reads versions up to 1",
                            versioned->major);
    bool readonly = versioned && versioned->flags & (DLPACK_READ_ONLY | DLPACK_COPIED);
    const struct dlpack_tensor *tensor =
        versioned ? &versioned->tensor : PyCapsule_GetPointer(capsule, "dltensor");
    if (!tensor)
        return NULL;
    Py_ssize_t size = tensor->ndim * (Py_ssize_t)sizeof(int64_t);
    unsigned long long address = (uintptr_t)tensor->data + tensor->byte_offset;
    return Py_BuildValue("Kiiy#y#N", address, tensor->code, tensor->bits * tensor->lanes,
                         tensor->shape, size, tensor->strides, size, PyBool_FromLong(readonly));
}

PyMethodDef DLPACK_FUNCTIONS[] = {
    {"dlpack_read", dlpack_read, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

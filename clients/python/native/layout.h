/* Where the values of a NumPy array or of a torch tensor lie. */
#ifndef LPSD_NATIVE_LAYOUT_H
#define LPSD_NATIVE_LAYOUT_H

#include "clients/python/native/native.h"

#define LAYOUT_MAX_AXES 4

struct layout {
    void *data;
    unsigned type; /* lpsd_type */
    int device;    /* a CUDA device's index, or LPSD_DEVICE_HOST */
    bool writable;
    bool tensor; /* it is torch's */
    Py_ssize_t axes;
    Py_ssize_t shape[LAYOUT_MAX_AXES];
    Py_ssize_t strides[LAYOUT_MAX_AXES]; /* in bytes */
};

/* Takes the array class, _arrays.TYPES and _torch.TYPES. Returns -1 with an exception set. */
int layout_prepare(PyObject *array_class, PyObject *numpy_types, PyObject *torch_types);

/* False for any other value and for a type that lpsd lacks, and also with an exception set. */
bool layout_read(struct layout *layout, PyObject *value);

/* The same for a tuple from _prepared._layout, which describes any other kind of array. */
bool layout_read_tuple(struct layout *layout, PyObject *tuple);

bool layout_has_shape(const struct layout *layout, const Py_ssize_t *shape, Py_ssize_t axes);

/* The array with its first `split` axes as rows. False if only a copy could serve. */
bool layout_split(const struct layout *layout, Py_ssize_t split, lpsd_array *table);

#endif

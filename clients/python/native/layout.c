#include "clients/python/native/layout.h"

#define NUMPY_WRITEABLE 0x400

static PyObject *ndarray;
static PyObject *type_of_numpy_dtype;
static PyObject *type_of_torch_dtype;
static PyObject *tensor_class; /* NULL until the program has imported torch */

/* Attributes, by interned names, which Python looks up quickest. */
#define NAME_MAP(X) \
    X(dtype) X(shape) X(stride) X(data_ptr) X(is_cpu) X(is_cuda) X(get_device) X(torch)
static struct {
#define NAME_FIELD(name) PyObject *name;
    NAME_MAP(NAME_FIELD)
} names;

int layout_prepare(PyObject *array_class, PyObject *numpy_types, PyObject *torch_types)
{
    ndarray = Py_NewRef(array_class);
    type_of_numpy_dtype = Py_NewRef(numpy_types);
    type_of_torch_dtype = Py_NewRef(torch_types);
#define NAME_INTERN(name) (names.name = PyUnicode_InternFromString(#name)) != NULL &&
    return NAME_MAP(NAME_INTERN) true ? 0 : -1;
}

/* The lpsd_type of an array's dtype, or 0. */
static unsigned type_read(PyObject *array, PyObject *types)
{
    PyObject *dtype = PyObject_GetAttr(array, names.dtype);
    PyObject *type = dtype ? PyObject_GetItem(types, dtype) : NULL;
    unsigned found = type ? (unsigned)PyLong_AsLong(type) : 0;
    Py_XDECREF(type);
    Py_XDECREF(dtype);
    return found;
}

static bool layout_from_numpy(struct layout *layout, PyObject *array)
{
    layout->type = type_read(array, type_of_numpy_dtype);
    PyObject *capsule = layout->type != 0 ? array_capsule(array) : NULL;
    const struct array_struct *found = capsule ? PyCapsule_GetPointer(capsule, NULL) : NULL;
    bool taken = found && found->ndim <= LAYOUT_MAX_AXES;
    if (taken) {
        layout->data = found->data;
        layout->writable = found->flags & NUMPY_WRITEABLE;
        layout->axes = found->ndim;
        for (int i = 0; i < found->ndim; i++) {
            layout->shape[i] = found->shape[i];
            layout->strides[i] = found->strides[i];
        }
    }
    Py_XDECREF(capsule);
    return taken;
}

/* `shape` and `steps` are tuples, and a step is `unit` bytes. */
static bool memory_read(struct layout *layout, PyObject *address, PyObject *shape, PyObject *steps,
                        Py_ssize_t unit)
{
    layout->data = PyLong_AsVoidPtr(address);
    layout->axes = PyTuple_Size(shape);
    if (layout->axes < 0 || layout->axes > LAYOUT_MAX_AXES || PyTuple_Size(steps) != layout->axes)
        return false;
    for (Py_ssize_t i = 0; i < layout->axes; i++) {
        layout->shape[i] = PyLong_AsSsize_t(PyTuple_GetItem(shape, i));
        if (__builtin_mul_overflow(PyLong_AsSsize_t(PyTuple_GetItem(steps, i)), unit,
                                   &layout->strides[i]))
            return false;
    }
    return !PyErr_Occurred();
}

static bool attribute_is_true(PyObject *object, PyObject *name)
{
    PyObject *value = PyObject_GetAttr(object, name);
    bool is_true = value == Py_True;
    Py_XDECREF(value);
    return is_true;
}

static bool device_read(struct layout *layout, PyObject *tensor)
{
    if (attribute_is_true(tensor, names.is_cpu))
        return true;
    if (PyErr_Occurred() || !attribute_is_true(tensor, names.is_cuda))
        return false;
    PyObject *index = PyObject_CallMethodObjArgs(tensor, names.get_device, NULL);
    layout->device = index ? (int)PyLong_AsLong(index) : -1;
    Py_XDECREF(index);
    return layout->device >= 0;
}

static bool layout_from_tensor(struct layout *layout, PyObject *tensor)
{
    layout->tensor = layout->writable = true;
    layout->type = type_read(tensor, type_of_torch_dtype);
    if (layout->type == 0 || !device_read(layout, tensor))
        return false;
    PyObject *address = PyObject_CallMethodObjArgs(tensor, names.data_ptr, NULL);
    PyObject *shape = address ? PyObject_GetAttr(tensor, names.shape) : NULL;
    PyObject *steps = shape ? PyObject_CallMethodObjArgs(tensor, names.stride, NULL) : NULL;
    bool taken = steps && memory_read(layout, address, shape, steps,
                                      (Py_ssize_t)lpsd_type_size(layout->type));
    Py_XDECREF(steps);
    Py_XDECREF(shape);
    Py_XDECREF(address);
    /* A sparse or nested tensor has no such memory. The general path says so in better words. */
    if (!taken && PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_RuntimeError))
        PyErr_Clear();
    return taken;
}

static bool is_tensor(PyObject *value)
{
    if (!tensor_class) {
        PyObject *torch = PyDict_GetItem(PyImport_GetModuleDict(), names.torch);
        tensor_class = torch ? PyObject_GetAttrString(torch, "Tensor") : NULL;
        if (torch && !tensor_class)
            PyErr_Clear(); /* another thread is still importing it */
    }
    return tensor_class && PyType_Check(tensor_class) &&
           PyObject_TypeCheck(value, (PyTypeObject *)tensor_class);
}

bool layout_read(struct layout *layout, PyObject *value)
{
    *layout = (struct layout){.device = LPSD_DEVICE_HOST};
    if ((PyObject *)Py_TYPE(value) == ndarray)
        return layout_from_numpy(layout, value);
    return is_tensor(value) && layout_from_tensor(layout, value);
}

bool layout_read_tuple(struct layout *layout, PyObject *tuple)
{
    PyObject *address, *shape, *strides, *owner;
    int writable;
    *layout = (struct layout){0};
    if (!PyArg_ParseTuple(tuple, "OIOOipO", &address, &layout->type, &shape, &strides,
                          &layout->device, &writable, &owner))
        return false;
    layout->writable = writable;
    return layout->type != 0 && memory_read(layout, address, shape, strides, 1);
}

/* Merges the axes from `first` up to `end` into one, of `*size` entries that lie `*stride` bytes
 * apart. False if no one stride walks them in order. Fewer than two entries leave `*stride` alone.
 */
static bool axes_merge(const struct layout *layout, Py_ssize_t first, Py_ssize_t end,
                       Py_ssize_t *size, Py_ssize_t *stride)
{
    *size = 1;
    for (Py_ssize_t i = end - 1; i >= first; i--) {
        Py_ssize_t span;
        if (layout->shape[i] > 1 && *size == 1)
            *stride = layout->strides[i];
        else if (layout->shape[i] > 1 && *size > 1 &&
                 (__builtin_mul_overflow(*size, *stride, &span) || span != layout->strides[i]))
            return false;
        if (__builtin_mul_overflow(*size, layout->shape[i], size) || *size > INT32_MAX)
            return false;
    }
    return true;
}

bool layout_split(const struct layout *layout, Py_ssize_t split, lpsd_array *table)
{
    Py_ssize_t item = (Py_ssize_t)lpsd_type_size(layout->type);
    Py_ssize_t rows, cols, step = item;
    if (split < 0 || split > layout->axes || !axes_merge(layout, split, layout->axes, &cols, &step))
        return false;
    Py_ssize_t stride = cols * item;
    if (!axes_merge(layout, 0, split, &rows, &stride))
        return false;
    bool aligned = (((uintptr_t)layout->data | (uintptr_t)stride) & (uintptr_t)(item - 1)) == 0;
    bool empty = rows == 0 || cols == 0; /* NumPy gives such an array any strides */
    if (!empty && (step != item || stride < 0 || !aligned))
        return false;
    *table = lpsd_table(layout->data, layout->type, (uint32_t)rows, (uint32_t)cols);
    table->stride = empty ? table->stride : (uint64_t)stride;
    table->place = layout->device == LPSD_DEVICE_HOST ? LPSD_HOST : LPSD_CUDA;
    return true;
}

bool layout_has_shape(const struct layout *layout, const Py_ssize_t *shape, Py_ssize_t axes)
{
    return layout->axes == axes && memcmp(layout->shape, shape, (size_t)axes * sizeof *shape) == 0;
}

"""Arrays in memory that the sampler reads in place."""

from __future__ import annotations

import sys
from math import prod
from typing import Any

import numpy as np

from . import _cuda, _native, _streams, _torch
from ._arrays import BFLOAT16, HOST, DType, View, as_numpy
from ._columns import is_list, whole
from ._cuda import DeviceArray
from ._errors import refusal
from ._interrupts import interruptibly

_BYTE = np.dtype(np.uint8)
_MOST_DEVICES = 1 << 16


def device_index(device: Any) -> int:
    text = f"cuda:{device}" if isinstance(device, int) else str(device or "cpu")
    kind, _, index = text.partition(":")
    if text == "cpu":
        return HOST
    if text == "cuda":
        return _torch.current_device()
    if kind == "cuda" and index.isdecimal() and int(index) < _MOST_DEVICES:
        return int(index)
    raise refusal("device", device, 'None, "cpu", "cuda" or "cuda:N"')


def _numpy_dtype(dtype: Any) -> DType:
    try:
        found = _torch.numpy_dtype(dtype) if _torch.is_dtype(dtype) else np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        found = None
    if found is None or not (found.kind in "biuf" or found.name == "bfloat16" or found == BFLOAT16):
        raise refusal("dtype", dtype, "a NumPy, ml_dtypes or torch dtype of real numbers")
    return found


def empty(sampler: _native.Handle, shape: Any, dtype: Any, device: Any) -> Any:
    if isinstance(shape, np.ndarray):
        shape = shape.tolist()
    sizes = tuple(whole("shape", size) for size in (shape if is_list(shape) else [shape]))
    element, index = _numpy_dtype(dtype), device_index(device)
    size = prod(sizes) * element.itemsize
    if min(sizes, default=0) < 0 or prod(filter(None, sizes)) * element.itemsize > sys.maxsize:
        raise refusal("shape", shape, "sizes that are not negative and fit in memory")
    address, owner = interruptibly(_native.alloc, sampler, max(size, 1), index)
    if _torch.is_dtype(dtype):
        return _torch.wrap(View(owner, address, (size,), _BYTE, None, index), sizes, dtype)
    view = View(owner, address, sizes, element, None, index)
    return as_numpy(view) if index == HOST else DeviceArray(view)


def empty_cache() -> None:
    """Gives back now the CUDA memory that lpsd has freed, and the arrays that it held for launches.

    It waits for each GPU that has freed memory, so no thread may be capturing a graph there.
    """
    _streams.release_finished()
    _cuda.release_retired()
    _native.empty_cache()

"""What Python asks of the CUDA driver itself, and arrays for callers without torch."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import weakref
from collections.abc import Iterator
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from math import prod
from typing import Any

import numpy as np

from ._arrays import DType, NDArray, Shape, View
from ._errors import Error, InvalidArgument, NoMemory, Unsupported

LEGACY_STREAM = 1  # how the array interfaces spell stream 0
_POINTER_DEVICE_ORDINAL = 9
_CAPTURE_RELAXED = 2
_OUT_OF_MEMORY = 2
_NOT_READY = 600

# The (device, address, size) of each allocation that is no longer used. Freeing one would ruin a
# graph's capture, and the garbage collector may run in the middle of one.
_retired: collections.deque[tuple[int, c_uint64, int]] = collections.deque()
_MOST_RETIRED, _MOST_RETIRED_BYTES = 256, 64 << 20


@functools.cache
def _driver() -> ctypes.CDLL:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise Unsupported(f"the CUDA driver cannot be loaded: {error}") from None
    if code := driver.cuInit(0):
        raise Unsupported(f"the CUDA driver cannot start: cuInit gave error {code}")
    return driver


def call(function: str, *arguments: Any) -> None:
    if code := getattr(_driver(), function)(*arguments):
        kind = NoMemory if code == _OUT_OF_MEMORY else Error
        raise kind(f"{function} gave CUDA error {code}")


def is_done(query: str, handle: c_void_p) -> bool:
    """Asks about an event or a stream. After a fatal error, nothing more will run."""
    return bool(getattr(_driver(), query)(handle) != _NOT_READY)


@functools.cache
def _primary_context(device: int) -> c_void_p:
    handle, context = c_int(), c_void_p()
    call("cuDeviceGet", byref(handle), device)
    call("cuDevicePrimaryCtxRetain", byref(context), handle)
    return context


@contextlib.contextmanager
def current(device: int) -> Iterator[None]:
    """Makes the device's context current, in the mode that spares other threads' captures."""
    mode = c_int(_CAPTURE_RELAXED)
    call("cuCtxPushCurrent_v2", _primary_context(device))
    _driver().cuThreadExchangeStreamCaptureMode(byref(mode))
    try:
        yield
    finally:
        _driver().cuThreadExchangeStreamCaptureMode(byref(mode))
        call("cuCtxPopCurrent_v2", byref(c_void_p()))


def _device_of_stream(stream: int) -> int:
    context, device = c_void_p(), c_int()
    call("cuStreamGetCtx", c_void_p(stream), byref(context))
    call("cuCtxPushCurrent_v2", context)
    try:
        call("cuCtxGetDevice", byref(device))
    finally:
        call("cuCtxPopCurrent_v2", byref(context))
    return device.value


def device_of(name: str, address: int, stream: int) -> int:
    device = c_int()
    if not _driver().cuPointerGetAttribute(
        byref(device), _POINTER_DEVICE_ORDINAL, c_uint64(address)
    ):
        return device.value
    if is_capturing(stream):  # what a capture allocates has an address, but no memory yet
        return _device_of_stream(stream)
    raise InvalidArgument(f"{name} points at {address:#x}, which is no CUDA memory")


def is_capturing(stream: int) -> bool:
    if not stream:
        return False  # the default stream cannot be captured
    status = c_int()
    call("cuStreamIsCapturing", c_void_p(stream), byref(status))
    return status.value != 0


def download(view: View, stream: int) -> NDArray:
    """A copy on the host, taken once the stream's work is done."""
    if 0 in view.shape:
        return np.empty(view.shape, view.dtype)
    item = view.dtype.itemsize
    if view.strides is None:
        before, size = 0, prod(view.shape) * item
    else:
        reach = [(count - 1) * stride for count, stride in zip(view.shape, view.strides)]
        before, size = -sum(r for r in reach if r < 0), sum(map(abs, reach)) + item
    raw = np.empty(size, np.uint8)
    with current(view.device):
        target, source = c_void_p(raw.ctypes.data), c_uint64(view.address - before)
        call("cuMemcpyDtoHAsync_v2", target, source, c_size_t(size), c_void_p(stream))
        call("cuStreamSynchronize", c_void_p(stream))
    return np.ndarray(view.shape, view.dtype, raw.data, before, view.strides)


def release_retired() -> None:
    with contextlib.suppress(IndexError):  # the last one is gone, perhaps to another thread
        while True:
            device, address, _ = _retired.popleft()
            # After a fatal error the memory is gone anyway.
            with contextlib.suppress(Error), current(device):
                call("cuMemFree_v2", address)


class _Allocation:
    def __init__(self, device: int, size: int) -> None:
        size = max(size, 1)
        if (
            len(_retired) >= _MOST_RETIRED
            or sum(each[2] for each in _retired.copy()) >= _MOST_RETIRED_BYTES
        ):
            release_retired()
        address = c_uint64()
        with current(device):
            try:
                call("cuMemAlloc_v2", byref(address), c_size_t(size))
            except NoMemory:
                release_retired()
                call("cuMemAlloc_v2", byref(address), c_size_t(size))
        self.address = address.value
        weakref.finalize(self, _retired.append, (device, address, size)).atexit = False


def allocate(shape: Shape, dtype: DType, device: int, stream: int) -> View:
    memory = _Allocation(device, prod(shape) * dtype.itemsize)
    view = View(memory, memory.address, shape, dtype, None, device)
    view.stream = stream
    return view


class DeviceArray:
    """A dense array in CUDA memory. `cupy.asarray` and `torch.as_tensor` take it without a copy."""

    def __init__(self, view: View) -> None:
        self._view = view
        self.shape = view.shape
        self.dtype = view.dtype
        self.device = view.device

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        stream = self._view.stream
        return self._view.interface() | {"stream": LEGACY_STREAM if stream == 0 else stream}

    def to_host(self) -> NDArray:
        """A NumPy copy. It waits for the call that produces the array."""
        return download(self._view, self._view.stream or 0)

    def copy_from(self, values: Any) -> None:
        """Fills the array from the host, broadcasting `values`, and waits until they are there."""
        staged = np.empty(self.shape, self.dtype)
        staged[...] = values
        target, source = c_uint64(self._view.address), c_void_p(staged.ctypes.data)
        stream = c_void_p(self._view.stream)
        with current(self.device):
            call("cuMemcpyHtoDAsync_v2", target, source, c_size_t(staged.nbytes), stream)
            call("cuStreamSynchronize", stream)

    def __reduce__(self) -> Any:
        """A pickle or a copy is a NumPy array: the address means nothing without its owner."""
        return self.to_host().__reduce__()

    def __repr__(self) -> str:
        return f"DeviceArray(shape={self.shape}, dtype={self.dtype}, device={self.device})"

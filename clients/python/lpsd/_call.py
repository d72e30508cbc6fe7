"""One call on its way to the library: its tables, its stream, and what is left to do after it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from math import prod
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from . import _cuda, _native, _torch
from ._arrays import (
    HOST,
    TYPES,
    Array,
    DType,
    NDArray,
    Shape,
    Table,
    View,
    as_numpy,
    is_writable,
    table,
)
from ._errors import InvalidArgument, RowError, refusal
from ._foreign import as_array, is_array
from ._results import Filtered
from ._streams import Loan

R = TypeVar("R")

# How many rows failed, of how many, and the first few of them as (row, status, bad parameter).
Failures: TypeAlias = "tuple[int, int, list[tuple[int, int, str | None]]]"


def row_error(failures: Failures, result: object) -> RowError:
    count, total, first = failures
    causes = "; ".join(
        f"row {row} is {_native.status_text(status)}" + (f" ({name})" if name else "")
        for row, status, name in first
    )
    parameter = next((name for _, _, name in first if name), None)
    return RowError(f"{count} of {total} rows failed: {causes}", result, parameter)


def _write_back(target: NDArray, before: NDArray, after: NDArray) -> None:
    # Only what changed, so that the float64 values that are kept keep their bits.
    bits = f"u{after.itemsize}"
    np.copyto(target, after, where=before.view(bits) != after.view(bits))


def _converted(array: NDArray, dtype: DType) -> NDArray:
    with np.errstate(over="ignore", invalid="ignore"):
        return array.astype(dtype, order="C")


class Call(Generic[R]):
    """A call under construction. `arguments` maps each field of lpsd_batch to a number or a Table.

    The class attributes are the defaults, which spares most calls from setting them.
    """

    result: R
    logits: Array
    shape: Shape  # of the outputs
    count: int  # of the outputs

    flags = 0
    timeout_ns = 0
    stream = 0
    stream_chosen = False  # by the caller or by the first CUDA array
    stream_named = False  # by the caller
    uses_cuda = False
    in_place = False  # the logits are written
    fixed = False  # it is being prepared, so its arrays must be read where they lie
    packed: tuple[str, ...] = ()  # the lists whose columns Python has made
    slots: Any = None  # the caller's; with them, most columns and lists are the slots'
    as_torch = False  # results are tensors
    checked: Array | None = None  # the statuses, if a failed row raises
    failed_result: Filtered | None = None  # for a RowError, where `result` has no statuses
    afterwards: tuple[Callable[[], object], ...] = ()
    kept: object = None  # alive until the call ends
    loan: Loan | None = None  # alive until its launch has run

    def __init__(self, op: str, arguments: dict[str, Any]) -> None:
        self.op = _native.OPS[op]
        self.arguments = arguments

    def take(self, name: str, value: Any) -> Array:
        """The memory of an argument, ready on the call's stream."""
        if type(value) is np.ndarray:
            return value
        array = as_array(name, value, self.stream)
        if isinstance(array, View) and array.device != HOST:
            self._join(array)
        return array

    def _join(self, view: View) -> None:
        self.uses_cuda = True
        if view.stream is not None and not (self.stream_named or self.stream_chosen):
            self.stream, self.stream_chosen = view.stream, True
        # torch reuses memory in its stream's order, and lpsd's own memory waits for the device.
        is_tensor = _torch.is_tensor(view.owner)
        is_own = isinstance(view.owner, _cuda.DeviceArray)
        if (is_tensor or is_own) and view.stream in (None, self.stream):
            return
        self.loan = self.loan or Loan(view.device)
        # Whoever names a side stream for tensors wants torch's own stream to go on beside it.
        self.loan.add(view, self.stream, blocks_producer=not (is_tensor and self.stream_named))

    def to_host(self, name: str, array: Array) -> NDArray:
        if not isinstance(array, View) or array.device == HOST:
            return as_numpy(array)
        if _cuda.is_capturing(self.stream):
            raise InvalidArgument(f"{name} must be read on the host, which a CUDA graph cannot do")
        return _cuda.download(array, self.stream)

    def with_torch(self, name: str, view: View, change: Callable[[Any], Any], need: str) -> View:
        """A changed copy of a CUDA array, which only torch can make."""
        if not _torch.is_tensor(view.owner):
            raise InvalidArgument(f"{name} is a CUDA array of {view.dtype.name}, {need}")
        with _torch.on_stream(view.device, self.stream):
            return _torch.view(name, change(view.owner.detach()))

    def _copy(self, name: str, array: Array, dtype: DType) -> Array:
        if not self.fixed and (not isinstance(array, View) or array.device == HOST):
            return _converted(as_numpy(array), dtype)
        need = f"shape {array.shape} and strides {array.strides}; expected contiguous rows"
        if dtype != array.dtype:
            need = f"which lpsd cannot read; expected {dtype.name}"
        if self.fixed or not isinstance(array, View):
            raise InvalidArgument(f"{name} of a prepared call holds {array.dtype.name}, {need}")
        change = functools.partial(_torch.dense_copy, dtype=dtype)
        return self.with_torch(name, array, change, need)

    def readable(self, name: str, array: Array, split: int, dtype: DType) -> Table:
        """The table of an input as `dtype`. It is copied only if it must be."""
        found = table(array, split) if dtype is array.dtype else None
        found = found or table(self._copy(name, array, dtype), split)
        assert found
        return found

    def writable(self, name: str, value: Any, array: Array, split: int, dtype: DType) -> Table:
        """The table of an array that lpsd writes. If that takes a copy, it is copied back."""
        if not is_array(value):
            raise refusal(name, value, "an array, since it is written in place")
        if not is_writable(array):
            raise InvalidArgument(f"{name} is read-only or broadcast, but is written in place")
        if isinstance(array, View):
            self.afterwards += (functools.partial(_torch.mark_written, value),)
        if dtype is array.dtype and (found := table(array, split)):
            return found
        copy = self._copy(name, array, dtype)
        if isinstance(copy, View):
            assert isinstance(array, View)
            back = functools.partial(_torch.write_back, array, copy, self.stream)
        else:
            back = functools.partial(_write_back, as_numpy(array), copy.copy(), copy)
        self.afterwards += (back,)
        return self.readable(name, copy, split, copy.dtype)

    def output(self, name: str, tail: Shape, dtype: DType, given: Any = None) -> Any:
        """An array for a result with `tail` values for each output: `given`, or a new one."""
        shape, logits = self.shape + tail, self.logits
        array: Array
        if given is not None:
            array = self._adopt(name, tail, dtype, given)
        elif type(logits) is View and logits.device != HOST:
            given, array = self._allocate(name, shape, dtype, logits)
            self.arguments[name] = table(array, len(self.shape))
        else:
            array = np.empty(shape, dtype)
            given = _torch.from_numpy(array) if self.as_torch else array
            cols = prod(tail)
            self.arguments[name] = (array, TYPES[dtype], self.count, cols, cols * dtype.itemsize)
        if name == "status":
            self.checked = array
        return given

    def _adopt(self, name: str, tail: Shape, dtype: DType, given: Any) -> Array:
        label = "out" if name == "tokens" else name
        array, shape = self.take(label, given), self.shape + tail
        if array.shape != shape and (tail or array.shape != (*shape, 1)):
            raise InvalidArgument(f"{label} has shape {array.shape}; expected {shape}")
        names = ("int32", "int64") if dtype.kind == "i" else ("float32",)
        if array.dtype is not dtype and array.dtype not in names:
            raise InvalidArgument(f"{label} has dtype {array.dtype}; expected {' or '.join(names)}")
        self.arguments[name] = self.writable(label, given, array, len(self.shape), array.dtype)
        return array

    def _allocate(self, name: str, shape: Shape, dtype: DType, logits: View) -> tuple[Any, View]:
        if self.as_torch:
            with _torch.on_stream(logits.device, self.stream):
                tensor = _torch.empty_like(logits.owner, shape, dtype)
            return tensor, View(tensor, tensor.data_ptr(), shape, dtype, None, logits.device)
        if _cuda.is_capturing(self.stream):
            raise InvalidArgument(
                f"out holds no {name}, and none can be allocated while a CUDA graph is being "
                "captured; pass the result of an earlier call as out"
            )
        view = _cuda.allocate(shape, dtype, logits.device, self.stream)
        return _cuda.DeviceArray(view), view

    def finish(self) -> R:
        for step in self.afterwards:
            step()
        status = None if self.checked is None else self.to_host("status", self.checked)
        self.hold_arrays()
        if status is not None:
            self._check(status)
        return self.result

    def hold_arrays(self) -> None:
        if self.loan:
            self.loan.hold(self.stream)

    def _check(self, status: NDArray) -> None:
        if status.tobytes() == bytes(status.nbytes):
            return
        arguments = self.arguments | {"status": table(status.flatten(), 1)}
        if failures := _native.failures(self.op, arguments):
            raise row_error(failures, self.failed_result or self.result)

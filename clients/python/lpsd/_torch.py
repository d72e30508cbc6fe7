"""torch tensors. Nothing here imports torch: whoever holds a tensor has done so already."""

from __future__ import annotations

import contextlib
import functools
import sys
from typing import Any

import numpy as np

from . import _arrays
from ._arrays import BFLOAT16, HOST, WORD_BITS, DType, NDArray, Shape, View, as_numpy
from ._cuda import DeviceArray
from ._errors import InvalidArgument

_modules = sys.modules


def is_tensor(value: object) -> bool:
    torch = _modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_dtype(value: object) -> bool:
    torch = _modules.get("torch")
    return torch is not None and isinstance(value, torch.dtype)


@functools.cache
def numpy_dtype(dtype: Any) -> DType:
    name = str(dtype).removeprefix("torch.")
    return BFLOAT16 if name == "bfloat16" else np.dtype(name)


class _Types(dict[Any, int]):
    def __missing__(self, dtype: Any) -> int:
        try:
            return self.setdefault(dtype, _arrays.TYPES[numpy_dtype(dtype)])
        except TypeError:
            return 0


TYPES = _Types()  # the lpsd_type of a torch dtype, or 0


@functools.cache
def _torch_dtype(dtype: DType) -> Any:
    return getattr(_modules["torch"], dtype.name)


def current_device() -> int:
    """The CUDA device that "cuda" means."""
    torch = _modules.get("torch")
    return torch.cuda.current_device() if torch and torch.cuda.is_initialized() else 0


def current_stream(device: int) -> int:
    # What torch's own compiled kernels call; torch.cuda.current_stream builds an object each time.
    return int(_modules["torch"]._C._cuda_getCurrentRawStream(device))


def view(name: str, tensor: Any) -> View:
    # tensor.numpy() would be slower, and would forbid resizing the caller's tensor for good.
    try:
        dtype, address = numpy_dtype(tensor.dtype), tensor.data_ptr()
        dense = tensor.is_contiguous()
    except (TypeError, RuntimeError):
        raise InvalidArgument(f"{name} is a {tensor.layout} tensor of {tensor.dtype}") from None
    strides = None if dense else tuple(stride * dtype.itemsize for stride in tensor.stride())
    found = View(tensor, address, tuple(tensor.shape), dtype, strides)
    if tensor.is_cuda:
        found.device = tensor.get_device()
        found.stream = current_stream(found.device)
    elif not tensor.is_cpu:
        raise InvalidArgument(f"{name} lies on {tensor.device}; expected the CPU or a CUDA device")
    return found


def mark_written(value: Any) -> None:
    """Tells autograd that a tensor changed, so that it refuses to use what it had saved of it."""
    if is_tensor(value) and not value.is_inference():
        _modules["torch"].autograd.graph.increment_version(value)


def mark_all_written(tensors: list[Any]) -> None:
    """As `mark_written`, in the one call that torch has had since 2.5."""
    _modules["torch"].autograd.graph.increment_version(tensors)


def on_stream(device: int, stream: int) -> contextlib.AbstractContextManager[Any]:
    """Makes torch allocate and launch in the order of the stream that lpsd will use."""
    cuda = _modules["torch"].cuda
    if stream == current_stream(device):
        return contextlib.nullcontext()
    chosen = cuda.ExternalStream(stream, device) if stream else cuda.default_stream(device)
    context: contextlib.AbstractContextManager[Any] = cuda.stream(chosen)
    return context


def from_numpy(array: NDArray) -> Any:
    return _modules["torch"].from_numpy(array)


def empty_like(tensor: Any, shape: Shape, dtype: DType) -> Any:
    return tensor.new_empty(shape, dtype=_torch_dtype(dtype))


def dense_copy(tensor: Any, dtype: DType) -> Any:
    target = tensor.dtype if dtype == BFLOAT16 else _torch_dtype(dtype)
    return tensor.new_empty(tensor.shape, dtype=target).copy_(tensor)


def write_back(target: View, copy: View, stream: int) -> None:
    """Copies what lpsd changed, so that the float64 values that are kept keep their bits."""
    with on_stream(target.device, stream):
        old, new = target.owner.detach(), copy.owner
        old.copy_(old.where(old.to(new.dtype) == new, new))


def wrap(memory: View, shape: Shape, dtype: Any) -> Any:
    """A tensor over `memory`, which is bytes, that keeps it alive."""
    torch = _modules["torch"]
    if 0 in shape:
        device = "cpu" if memory.device == HOST else f"cuda:{memory.device}"
        return torch.empty(shape, dtype=dtype, device=device)
    if memory.device == HOST:
        raw = torch.from_numpy(as_numpy(memory))
    else:
        raw = torch.as_tensor(DeviceArray(memory), device=f"cuda:{memory.device}")
    return raw.view(dtype).view(shape)


def pack_bits(allowed: Any) -> Any:
    """The bitmask of a boolean tensor, made on its device."""
    torch = _modules["torch"]
    padded = torch.nn.functional.pad(allowed.int(), (0, -allowed.shape[-1] % WORD_BITS))
    shifts = torch.arange(WORD_BITS, dtype=torch.int32, device=allowed.device)
    return (padded.unflatten(-1, (-1, WORD_BITS)) << shifts).sum(-1, dtype=torch.int32)

"""Finds the memory behind whatever a caller passes as an array."""

from __future__ import annotations

import array
from typing import Any

import numpy as np

from . import _cuda, _native, _torch
from ._arrays import BFLOAT16, HOST, Array, View
from ._errors import InvalidArgument, refusal

_STREAM_VERSION = 3  # of __cuda_array_interface__

# DLPack's device types and type codes.
_DLPACK_HOST = (1, 3)  # plain and pinned
_DLPACK_CUDA = (2, 13)  # plain and managed
_DLPACK_KINDS = {0: "i", 1: "u", 2: "f", 6: "b"}
_DLPACK_BFLOAT16 = (4, 16)


def _from_cuda_interface(name: str, value: Any, interface: dict[str, Any], stream: int) -> View:
    address, readonly = interface["data"]
    if interface.get("mask") is not None:
        raise InvalidArgument(f"{name} is a masked array; pass its mask as a bitmask")
    strides = interface.get("strides")
    producer = interface.get("stream")
    producer = 0 if producer == _cuda.LEGACY_STREAM else producer
    device = (
        _cuda.device_of(name, address, producer or stream) if address else _torch.current_device()
    )
    shape, dtype = tuple(interface["shape"]), np.dtype(interface["typestr"])
    view = View(value, address or 0, shape, dtype, strides and tuple(strides), device)
    view.readonly, view.stream = readonly, producer
    return view


def _export(value: Any, stream: int | None) -> object:
    try:
        return value.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # how the standard tells a producer from before DLPack 1.0
        return value.__dlpack__(stream=stream)


def _from_dlpack(name: str, value: Any, stream: int) -> View:
    place, device = value.__dlpack_device__()
    if place not in _DLPACK_HOST + _DLPACK_CUDA:
        raise InvalidArgument(f"{name} lies on DLPack device type {place}; expected host or CUDA")
    cuda = place in _DLPACK_CUDA
    try:
        capsule = _export(value, (stream or _cuda.LEGACY_STREAM) if cuda else None)
    except BufferError as error:
        raise InvalidArgument(f"{name} cannot be exported through DLPack: {error}") from None
    address, code, bits, shape, steps, readonly = _native.dlpack_read(capsule)
    try:
        bfloat16 = (code, bits) == _DLPACK_BFLOAT16
        dtype = BFLOAT16 if bfloat16 else np.dtype(f"{_DLPACK_KINDS[code]}{bits // 8}")
    except (KeyError, TypeError):
        raise InvalidArgument(f"{name} has DLPack type code {code} with {bits} bits") from None
    strides = tuple(step * dtype.itemsize for step in array.array("q", steps)) if steps else None
    sizes = tuple(array.array("q", shape or b""))
    view = View(capsule, address, sizes, dtype, strides, device if cuda else HOST)
    view.stream, view.readonly = stream if cuda else None, readonly
    return view


def is_array(value: object) -> bool:
    """Whether it has memory of its own to write to, unlike a list or a number."""
    return hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")


def as_array(name: str, value: Any, stream: int) -> Array:
    """The caller's own memory where there is some, and a new array for a list or a number."""
    if _torch.is_tensor(value):
        return _torch.view(name, value)
    if isinstance(value, np.ma.MaskedArray):
        raise InvalidArgument(f"{name} is a masked array; pass its mask as a bitmask")
    if not isinstance(value, np.ndarray):
        interface = getattr(value, "__cuda_array_interface__", None)
        has_dlpack = hasattr(value, "__dlpack__")
        # An older interface, such as JAX's, cannot say on which stream the array is being written.
        if interface and (interface.get("version", 0) >= _STREAM_VERSION or not has_dlpack):
            return _from_cuda_interface(name, value, interface, stream)
        if has_dlpack:
            view = _from_dlpack(name, value, stream)
            view.readonly |= bool(interface and interface["data"][1])  # older capsules cannot say
            return view
    try:
        found = np.asarray(value)
    except (TypeError, ValueError):
        raise refusal(name, value, "an array, or lists of one length") from None
    if found.dtype.kind in "OSU":
        raise refusal(name, value, "numbers")
    return found

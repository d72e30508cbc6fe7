"""Arguments that hold a row for each output: logits, masks, indices and ids."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from . import _torch
from ._arrays import (
    BF16,
    F16,
    F32,
    FLOAT32,
    I32,
    I64,
    TYPES,
    U32,
    WORD_BITS,
    Array,
    DType,
    NDArray,
    Table,
    View,
    as_numpy,
    on_device,
)
from ._call import Call
from ._columns import (
    check_axes,
    integers,
    is_list,
    is_number,
    readable_dtype,
    unboxed,
)
from ._errors import InvalidArgument, refusal
from ._foreign import is_array


def logits_dtype(name: str, value: Any, array: Array) -> DType:
    """The dtype in which the library reads these logits or probabilities."""
    dtype = array.dtype
    if not array.shape:
        raise refusal(name, value, "an array of shape [V] or [..., V]")
    if TYPES[dtype] in (F32, F16, BF16):
        return dtype
    if dtype.kind == "f" and dtype.itemsize > 1:
        return dtype.newbyteorder("=") if dtype.itemsize == 2 else FLOAT32
    if dtype.kind in "iu" and not is_array(value):
        return FLOAT32
    raise InvalidArgument(f"{name} has dtype {dtype}; expected float32, float16 or bfloat16")


def _pack_bits(allowed: NDArray) -> NDArray:
    words = np.zeros((*allowed.shape[:-1], -(-allowed.shape[-1] // WORD_BITS)), "<u4")
    packed = np.packbits(allowed, axis=-1, bitorder="little")
    words.view(np.uint8)[..., : packed.shape[-1]] = packed
    return words


def bitmask(call: Call[Any], value: Any, follows_logits: bool) -> Table:
    mask = call.take("bitmask", value)
    expected = "int32 or uint32 words, or a boolean for each token"
    if not mask.shape:
        raise refusal("bitmask", value, expected)
    if follows_logits:
        check_axes("bitmask", mask.shape[:-1], call.logits.shape[:-1])
    if mask.dtype.kind == "b":
        if call.fixed and is_array(value):
            raise InvalidArgument("bitmask holds booleans, but a prepared call needs packed words")
        if isinstance(mask, View) and on_device(mask):
            mask = call.with_torch("bitmask", mask, _torch.pack_bits, "not of int32 words")
        else:
            mask = _pack_bits(as_numpy(mask))
    elif is_list(value) and (mask.dtype.kind == "i" or 0 in mask.shape):
        words = as_numpy(mask)
        if words.size and not -(1 << 31) <= words.min() <= words.max() < 1 << 32:
            raise refusal("bitmask", value, expected)
        mask = words.astype(np.uint32)
    dtype = readable_dtype("bitmask", mask)
    if TYPES[dtype] not in (I32, U32):
        raise InvalidArgument(f"bitmask has dtype {mask.dtype}; expected {expected}")
    found = call.readable("bitmask", mask, len(mask.shape) - 1, dtype)
    if len(mask.shape) == 1:  # one mask for every row
        return found[0], found[1], max(prod(call.logits.shape[:-1]), 1), found[3], 0
    return found


def whole_array(call: Call[Any], name: str, value: Any) -> Array:
    """Indices or token ids. Lists of differing lengths, and None among them, are padded with -1."""
    if is_list(value := unboxed(value)):
        if value and isinstance(value[0], (bool, np.bool_)):
            raise refusal(name, value, "whole numbers, not booleans")
        if all(map(is_number, value)):
            return integers(name, value)
        rows = [() if row is None else row for row in value]
        if all(is_list(row) and all(map(is_number, row)) for row in rows):
            padded = np.full((len(rows), max(map(len, rows))), -1, np.int64)
            for i, row in enumerate(rows):
                padded[i, : len(row)] = integers(f"{name}[{i}]", row)
            return padded
    array = call.take(name, value)
    if array.dtype.kind in "iu":
        return array
    if 0 in array.shape:  # np.array([]) and torch.tensor([]) hold floats
        return np.empty(array.shape, np.int64)
    raise InvalidArgument(f"{name} has dtype {array.dtype}; expected whole numbers")


def whole_table(call: Call[Any], name: str, array: Array, split: int) -> Table:
    dtype = array.dtype if TYPES[array.dtype] in (I32, I64) else np.dtype(np.int64)
    return call.readable(name, array, split, dtype)

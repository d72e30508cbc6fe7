"""Arguments that hold a row for each output: logits, masks, indices, and lists of ids."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence, Set
from math import prod
from typing import Any

import numpy as np

from . import _torch
from ._arguments import LISTS
from ._arrays import (
    BF16,
    F16,
    F32,
    F64,
    FLOAT32,
    I32,
    I64,
    TYPES,
    U32,
    WORD_BITS,
    Array,
    DType,
    NDArray,
    Shape,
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
    per_output,
    readable_dtype,
    reals,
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
    """Indices or token ids. Lists of differing lengths are padded with -1."""
    if is_list(value := unboxed(value)):
        if value and isinstance(value[0], (bool, np.bool_)):
            raise refusal(name, value, "whole numbers, not booleans")
        if all(map(is_number, value)):
            return integers(name, value)
        if all(is_list(row) and all(map(is_number, row)) for row in value):
            padded = np.full((len(value), max(map(len, value))), -1, np.int64)
            for i, row in enumerate(value):
                padded[i, : len(row)] = integers(f"{name}[{i}]", row)
            return padded
    array = call.take(name, value)
    if array.dtype.kind in "iu":
        return array
    if 0 in array.shape:  # np.array([]) and torch.tensor([]) hold floats
        return np.empty(array.shape, np.int64)
    raise InvalidArgument(f"{name} has dtype {array.dtype}; expected whole numbers")


def draft_tokens(call: Call[Any], value: Any, positions: Shape) -> Array:
    """Lists are padded to the target's `positions`, since no row need have the most drafts."""
    drafts = whole_array(call, "draft_tokens", value)
    if not drafts.shape:
        raise refusal("draft_tokens", value, "an array of shape [B, G]")
    if not is_list(value) or not positions or drafts.shape[-1] >= positions[-1]:
        return drafts
    leading, missing = positions[:-1], positions[-1] - 1 - drafts.shape[-1]
    if not value and 0 in leading:
        return np.empty((*leading, missing), np.int64)
    if drafts.shape[:-1] != leading or not missing:
        return drafts
    return np.concatenate([as_numpy(drafts), np.full((*leading, missing), -1)], axis=-1)


def whole_table(call: Call[Any], name: str, array: Array, split: int) -> Table:
    dtype = array.dtype if TYPES[array.dtype] in (I32, I64) else np.dtype(np.int64)
    return call.readable(name, array, split, dtype)


def _ids_of_one(call: Call[Any], name: str, ids: Any) -> NDArray:
    if ids is None or is_list(ids) or isinstance(ids, Set):
        return integers(name, list(ids or ()))
    array = call.to_host(name, whole_array(call, name, ids))
    if array.ndim != 1:
        raise refusal(name, ids, "a sequence of ids, or None")
    return array


def _put_ragged(call: Call[Any], name: str, ids: NDArray, lengths: list[int]) -> None:
    """Every output's list, end to end in one row."""
    _, start_column, length_column = LISTS[name]
    for column in LISTS[name]:
        if call.arguments.get(column) is not None:
            raise InvalidArgument(f"{column} goes with an array of ids, not with lists")
    if len(ids) == 0:
        return
    call.arguments[name] = (ids, I64, 1, len(ids), ids.nbytes)
    if len(lengths) > 1:
        starts = np.array([0, *itertools.accumulate(lengths[:-1])], np.int64)
        call.arguments[start_column] = (starts, I64, len(lengths), 1, 8)
        call.arguments[length_column] = (np.array(lengths, np.int64), I64, len(lengths), 1, 8)


def put_ids(call: Call[Any], name: str, value: Any) -> None:
    """A list argument, such as `history`: an array as it lies, one list, or a list for each."""
    value = list(value) if isinstance(value, Set) else unboxed(value)
    if not is_list(value):
        array = whole_array(call, name, value)
        if call.arguments.get(LISTS[name][0]) is None:
            check_axes(name, array.shape[:-1], call.shape)
        call.arguments[name] = whole_table(call, name, array, max(len(array.shape) - 1, 0))
        return
    if not value or is_number(value[0]):
        lists = [integers(name, value)]
    else:
        each = enumerate(per_output(call, name, value))
        lists = [_ids_of_one(call, f"{name}[{i}]", ids) for i, ids in each]
    if not lists:
        return
    flat = np.concatenate(lists, dtype=np.int64, casting="unsafe")
    _put_ragged(call, name, flat, [len(ids) for ids in lists])


def put_bias(call: Call[Any], value: Any) -> None:
    """`bias`: one {id: value} for every output, or one, or None, for each."""
    biases: Sequence[Any] = [value]
    if is_list(value := unboxed(value)):
        biases = [{} if bias is None else bias for bias in per_output(call, "bias", value)]
    for bias in biases:
        if not isinstance(bias, Mapping):
            raise refusal("bias", bias, "an {id: value}, or a list with one or None per output")
    ids = integers("bias ids", [token for bias in biases for token in bias])
    _put_ragged(call, "bias_ids", ids, [len(bias) for bias in biases])
    if len(ids):
        values = reals("bias values", itertools.chain.from_iterable(b.values() for b in biases))
        call.arguments["bias_values"] = (values, F64, 1, len(values), values.nbytes)


def put_bias_arrays(call: Call[Any], ids: Any, values: Any) -> None:
    if ids is None or values is None:
        raise InvalidArgument("bias_ids and bias_values go together, but one of them is None")
    ids, values = whole_array(call, "bias_ids", ids), call.take("bias_values", values)
    if ids.shape != values.shape:
        raise InvalidArgument(f"bias_values has shape {values.shape}; expected {ids.shape}")
    if call.arguments.get("bias_rows") is None:
        check_axes("bias_ids", ids.shape[:-1], call.shape)
    dtype = FLOAT32 if values.dtype.kind in "iu" else readable_dtype("bias_values", values)
    split = max(len(ids.shape) - 1, 0)
    call.arguments["bias_ids"] = whole_table(call, "bias_ids", ids, split)
    call.arguments["bias_values"] = call.readable("bias_values", values, split, dtype)

"""Arguments that hold a list of ids for each output, such as `history`, and values beside them.

Each is either a table that is read where it lies, or Python lists. Those are laid end to end in one
row, with columns that say where each output's part starts and how long it is.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any

import numpy as np

from . import _chains
from ._arguments import ARGUMENTS, LISTS, VALUES
from ._arrays import F64, FLOAT32, I64, Array, NDArray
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
from ._tables import whole_array, whole_table

# The keywords that give a list and its values as a dict, with the list that each stands for.
DICTS = {"bias": "bias_ids", "sequence_bias": "sequence_ids"}
_EMPTY_IS_NOT_NONE = ("allowed_ids", "chain")  # the one allows nothing, and the other cuts nothing
_END = np.array([-1])  # of a sequence


def _put_ragged(call: Call[Any], name: str, lists: Sequence[NDArray | None]) -> None:
    """`lists` holds one list for all, or one or None for each output or slot."""
    row_column, start_column, length_column = LISTS[name]
    for column in LISTS[name]:
        if call.arguments.get(column) is not None:
            raise InvalidArgument(f"{column} goes with an array of ids, not with lists")
    present = [ids for ids in lists if ids is not None]
    lengths = [0 if ids is None else len(ids) for ids in lists]
    if not present or (name not in _EMPTY_IS_NOT_NONE and not any(lengths)):
        return
    flat = np.concatenate(present if any(lengths) else [_END], dtype=np.int64, casting="unsafe")
    call.arguments[name] = (flat, I64, 1, len(flat), flat.nbytes)
    if lengths == [len(flat)]:
        return
    call.packed += (name,)
    columns = {start_column: [0, *itertools.accumulate(lengths[:-1])], length_column: lengths}
    if len(present) < len(lists):
        columns[row_column] = [-1 if ids is None else 0 for ids in lists]
    for column, values in columns.items():
        array = np.array(values, np.int64)
        if call.slots is not None and ARGUMENTS[column].is_step and len(lists) > 1:
            array = _by_output(call, name, array)
        call.arguments[column] = (array, I64, len(array), 1, array.itemsize)


def _by_output(call: Call[Any], name: str, by_slot: NDArray) -> NDArray:
    """The history's columns have a value for each output, even where its lists are the slots'."""
    if call.fixed:
        raise InvalidArgument(f"{name} holds lists, but a prepared call with slots needs a table")
    slots = call.to_host("slots", whole_array(call, "slots", call.slots)).ravel()
    if slots.size and not 0 <= slots.min() <= slots.max() < len(by_slot):
        raise refusal("slots", call.slots, f"0 to {len(by_slot) - 1}, as {name} has no more lists")
    return by_slot[slots]


def _put_table(call: Call[Any], name: str, array: Array) -> None:
    if call.slots is None and call.arguments.get(LISTS[name][0]) is None:
        check_axes(name, array.shape[:-1], call.shape)
    call.arguments[name] = whole_table(call, name, array, max(len(array.shape) - 1, 0))


def _ids(call: Call[Any], name: str, ids: Any) -> NDArray:
    if is_list(ids) or isinstance(ids, Set):
        return integers(name, list(ids))
    array = call.to_host(name, whole_array(call, name, ids))
    if array.ndim != 1:
        raise refusal(name, ids, "a sequence of ids")
    return array


def _sequence(call: Call[Any], name: str, ids: Any) -> NDArray:
    """One sequence, with its end mark."""
    found = _ids(call, name, ids)
    if len(found) and found.min() < 0:
        raise refusal(name, ids, "ids that are not negative")
    return np.concatenate([found, _END], dtype=np.int64, casting="unsafe")


def _sequences(call: Call[Any], name: str, value: Any) -> NDArray:
    if not (is_list(value) or isinstance(value, Set)) or any(map(is_number, value)):
        raise refusal(name, value, "a list of sequences of ids, such as [[5], [6, 7]]")
    each = [_sequence(call, f"{name}[{i}]", ids) for i, ids in enumerate(value)]
    return np.concatenate([_END[:0], *(ids for ids in each if len(ids) > 1)])


def _holds_sequences(entry: Any) -> bool:
    """Whether an entry is one output's list of sequences, or None, and so no sequence itself."""
    if is_list(entry) or isinstance(entry, Set):
        return not is_number(next(iter(entry), 0))
    return entry is None


def _may_hold_sequences(entry: Any) -> bool:
    return _holds_sequences(entry) or (is_list(entry) and not entry)


def _put_ids(call: Call[Any], name: str, value: Any) -> None:
    value = list(value) if isinstance(value, Set) else unboxed(value)
    if not is_list(value):
        _put_table(call, name, whole_array(call, name, value))
        return
    convert: Callable[[Call[Any], str, Any], NDArray]
    if ARGUMENTS[name].has_sequences:
        convert, shared = _sequences, not any(map(_holds_sequences, value))
        entries = () if shared else per_output(call, name, value, _may_hold_sequences)
    else:
        convert, shared = _ids, not value or is_number(value[0])
        entries = () if shared else per_output(call, name, value)
    lists = [
        None if entry is None else convert(call, f"{name}[{i}]", entry)
        for i, entry in enumerate(entries)
    ]
    _put_ragged(call, name, [convert(call, name, value)] if shared else lists)


def _put_chains(call: Call[Any], value: Any) -> None:
    value = unboxed(value)
    if is_array(value):
        _put_ids(call, "chain", value)
    elif not is_list(value) or all(isinstance(stage, str) for stage in value):
        _put_ragged(call, "chain", [_chains.stages("chain", value)])
    else:
        each = enumerate(per_output(call, "chain", value, lambda entry: not isinstance(entry, str)))
        lists = [None if c is None else _chains.stages(f"chain[{i}]", c) for i, c in each]
        _put_ragged(call, "chain", lists)


def _put_dicts(call: Call[Any], keyword: str, value: Any) -> None:
    """One dict for every output, or one, or None, for each."""
    name, value = DICTS[keyword], unboxed(value)
    sequences = ARGUMENTS[name].has_sequences
    dicts = per_output(call, keyword, value) if is_list(value) else [value]
    lists: list[NDArray | None] = []
    values: list[Any] = []
    for given in dicts:
        entry: Any = {} if given is None else given
        if not isinstance(entry, Mapping):
            form = "a {tuple of ids: value}" if sequences else "an {id: value}"
            raise refusal(keyword, entry, f"{form}, or a list with one or None per output")
        if not sequences:
            lists.append(integers(f"{keyword} ids", list(entry)))
            values += entry.values()
            continue
        keys = [_sequence(call, keyword, [key] if is_number(key) else key) for key in entry]
        lists.append(np.concatenate([_END[:0], *keys]))
        values += (bias for ids, bias in zip(keys, entry.values()) for _ in ids)
    _put_ragged(call, name, lists)
    if values:
        found = reals(f"{keyword} values", values)
        call.arguments[VALUES[name]] = (found, F64, 1, len(found), found.nbytes)


def _put_pair(call: Call[Any], name: str, ids: Any, values: Any) -> None:
    twin = VALUES[name]
    if ids is None or values is None:
        raise InvalidArgument(f"{name} and {twin} go together, but one of them is None")
    ids, values = whole_array(call, name, ids), call.take(twin, values)
    if ids.shape != values.shape:
        raise InvalidArgument(f"{twin} has shape {values.shape}; expected {ids.shape}")
    dtype = FLOAT32 if values.dtype.kind in "iu" else readable_dtype(twin, values)
    _put_table(call, name, ids)
    call.arguments[twin] = call.readable(twin, values, max(len(ids.shape) - 1, 0), dtype)


def put(call: Call[Any], keywords: dict[str, Any]) -> None:
    """Every list among the keywords."""
    for name, twin in VALUES.items():
        if keywords.get(name) is not None or keywords.get(twin) is not None:
            _put_pair(call, name, keywords.get(name), keywords.get(twin))
    for name, value in keywords.items():
        if value is None:
            continue
        if name == "chain":
            _put_chains(call, value)
        elif name in LISTS and name not in VALUES:
            _put_ids(call, name, value)
        elif name in DICTS:
            if (table := DICTS[name]) in call.arguments:
                raise refusal(name, value, f"None, since {table} or {VALUES[table]} is given")
            _put_dicts(call, name, value)

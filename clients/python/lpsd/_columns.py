"""Arguments that hold one value, or one for each output."""

from __future__ import annotations

import array
import numbers
import operator
from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import Any

import numpy as np

from . import _native
from ._arguments import ARGUMENTS
from ._arrays import (
    F64,
    I64,
    INT64,
    TYPES,
    U64,
    Array,
    DType,
    NDArray,
    Shape,
    Table,
    as_numpy,
    on_device,
)
from ._call import Call
from ._errors import InvalidArgument, refusal
from ._foreign import is_array

_MAY_HOLD_NONE = ("valid_vocab", "logprobs", "error_token", "thinking_budget")  # in a list
_WORD = (1 << 64) - 1
_LARGEST = (1 << 63) - 1
_FLOAT64 = np.dtype(np.float64)


def is_list(value: object) -> bool:
    return isinstance(value, (list, tuple, range))


def is_number(value: object) -> bool:
    return isinstance(value, (numbers.Number, np.generic)) or getattr(value, "shape", None) == ()


def unboxed(value: Any) -> Any:
    """A NumPy array of objects or of strings as the lists that it stands for."""
    return value.tolist() if isinstance(value, np.ndarray) and value.dtype.kind in "OUT" else value


def choice(name: str, value: object, choices: dict[str, int]) -> int:
    if not isinstance(value, str) or value not in choices:
        raise refusal(name, value, f"one of {', '.join(choices)}")
    return choices[value]


def flatten(values: Sequence[Any]) -> Sequence[Any]:
    """Lists that are nested like the logits' leading axes, in the outputs' order."""
    while values and all(map(is_list, values)):
        values = [value for inner in values for value in inner]
    return values


def whole(name: str, value: Any) -> int:
    try:
        return int(value) if isinstance(value, np.bool_) else operator.index(value)
    except TypeError:
        raise refusal(name, value, "a whole number") from None


def integers(name: str, values: Sequence[Any], wrap: bool = False) -> NDArray:
    """As 64 bits each. Those that do not fit wrap or saturate."""
    try:
        return np.frombuffer(array.array("Q" if wrap else "q", values), "u8" if wrap else "i8")
    except (TypeError, OverflowError):
        exact = [whole(f"{name}[{i}]", value) for i, value in enumerate(values)]
    if wrap:
        return np.array([value & _WORD for value in exact], np.uint64)
    return np.array([max(-_LARGEST, min(value, _LARGEST)) for value in exact], np.int64)


def reals(name: str, values: Iterable[Any]) -> NDArray:
    found = array.array("d")
    for value in values:
        try:
            found.append(value)
        except OverflowError:
            found.append(np.inf if value > 0 else -np.inf)
        except (TypeError, ValueError):
            raise refusal(f"{name}[{len(found)}]", value, "a number") from None
    return np.frombuffer(found, np.float64)


def readable_dtype(name: str, array: Array) -> DType:
    """The array's dtype if the library reads it, or else one that holds the same values."""
    dtype = array.dtype
    if TYPES[dtype]:
        return dtype
    if dtype.kind not in "iuf":
        raise InvalidArgument(f"{name} has dtype {dtype}; expected real numbers")
    if TYPES[native := dtype.newbyteorder("=")]:
        return native
    return _FLOAT64 if dtype.kind == "f" else INT64


def _follows_slots(call: Call[Any], name: str) -> bool:
    """Whether the argument has an entry for each slot, of which there may be any number."""
    return call.slots is not None and not (name in ARGUMENTS and ARGUMENTS[name].is_step)


def check_count(call: Call[Any], name: str, count: int) -> None:
    if count != call.count and not _follows_slots(call, name):
        raise InvalidArgument(
            f"{name} has {count} entries; expected one for each of the {call.count} outputs"
        )


def check_axes(name: str, found: Shape, expected: Shape) -> None:
    """Refuses the right number of entries on other axes, as a transposed array has them."""
    if len(found) < 2 or found == expected or prod(found) != prod(expected):
        return
    own, others = ([size for size in shape if size != 1] for shape in (found, expected))
    if len(own) > 1 and len(others) > 1 and own != others:
        raise InvalidArgument(f"{name} has entries of shape {found}; expected {expected}, or flat")


def per_output(
    call: Call[Any],
    name: str,
    values: Sequence[Any],
    is_entry: Callable[[Any], bool] = lambda value: not is_number(value),
) -> Sequence[Any]:
    """An entry for each output, from a list that is flat, or nested like the outputs' axes."""
    if call.shape == (len(values),) or _follows_slots(call, name):
        return values
    found: Sequence[Any] = [values]
    for size in call.shape:
        if not all(is_list(inner) and len(inner) == size for inner in found):
            break
        found = [value for inner in found for value in inner]
    else:
        if len(call.shape) > 1 and all(map(is_entry, found)):
            return found
    check_count(call, name, len(values))
    return values


def _from_list(call: Call[Any], name: str, values: Sequence[Any]) -> Table:
    argument, values = ARGUMENTS[name], flatten(values)
    check_count(call, name, len(values))
    if argument.is_real:
        return reals(name, values), F64, len(values), 1, 8
    if choices := argument.choices:
        values = [choice(f"{name}[{i}]", value, choices) for i, value in enumerate(values)]
    elif name in _MAY_HOLD_NONE:
        off = call.logits.shape[-1] if name == "valid_vocab" else -1
        values = [off if value is None else value for value in values]
    wrap = argument.wraps
    return integers(name, values, wrap), U64 if wrap else I64, len(values), 1, 8


def column(call: Call[Any], name: str, value: Any) -> float | Table:
    """Converts any form of a column to a number or a Table, which the extension reads."""
    argument, value = ARGUMENTS[name], unboxed(value)
    if isinstance(value, int):
        too_long = argument.is_real and abs(value) > _LARGEST
        return float(reals(name, [value])[0]) if too_long else value
    if isinstance(value, (float, np.floating)) and not argument.is_real:
        raise refusal(name, value, "a whole number")
    if isinstance(value, str) and argument.choices:
        return choice(name, value, argument.choices)
    if is_list(value):
        return _from_list(call, name, value)
    array = call.take(name, value)
    dtype, size = readable_dtype(name, array), prod(array.shape)
    live = on_device(array) or (call.fixed and is_array(value))
    if size == 1 and not live and (call.count != 1 or not array.shape):
        number = as_numpy(array).item()
        if not isinstance(number, bytes):  # as a bfloat16 tensor's is
            return number if isinstance(number, int) else float(number)
    found = call.readable(name, array, len(array.shape), dtype)
    if size == 1:
        return found[0], found[1], 1, 1, 0
    check_count(call, name, size)
    if not _follows_slots(call, name):
        check_axes(name, array.shape, call.shape)
    return found


def fill_seeds(seed: Any) -> Any:
    """Replaces each None by fresh entropy, with which the call can be replayed."""
    seed = unboxed(seed)
    if not is_list(seed):
        return _native.random_seed() if seed is None else seed
    seeds = flatten(seed)
    if any(value is None for value in seeds):
        # Philox's streams are independent for any two keys, neighbours included.
        fresh = _native.random_seed()
        seeds = [fresh + i if value is None else value for i, value in enumerate(seeds)]
    return integers("seed", seeds, wrap=True)

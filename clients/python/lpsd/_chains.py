"""The names of a chain's stages, and the state that Mirostat and adaptive-p carry."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from . import _native
from ._arrays import FLOAT32, Array, NDArray, Table
from ._call import Call
from ._columns import choice, is_list, is_number, unboxed
from ._errors import InvalidArgument, refusal
from ._foreign import is_array

# A call with one of these returns a state.
STATEFUL = ("mirostat", "adaptive_target", "state")

_ALIASES = {"temp": "temperature", "nucleus": "top_p"}  # llama.cpp's
_ALIASES |= dict.fromkeys(("typ", "typ_p", "typical"), "typical_p")
# llama.cpp lists these among its samplers. Here they are no stages, and their places are fixed.
_FIRST, _LAST = ("penalties", "dry"), "adaptive_p"


def stages(name: str, value: Any) -> NDArray:
    """One chain, as the numbers of lpsd_stage."""
    if not is_list(value) or not all(isinstance(stage, str) for stage in value):
        raise refusal(name, value, 'a list of names, such as ["min_p", "temperature"]')
    found = []
    for stage in itertools.dropwhile(_FIRST.__contains__, value):
        if stage in _FIRST:
            raise refusal(name, value, f"{stage} before every other stage, where lpsd applies it")
        if (plain := stage.replace("-", "_")) != _LAST:
            found.append(choice(f"a stage of {name}", _ALIASES.get(plain, plain), _native.STAGES))
    return np.array(found, np.int64)


def _state_of_one(call: Call[Any], value: Any) -> NDArray:
    if value is None:
        return np.full(_native.STATE_SIZE, np.nan)
    return call.to_host("state", call.take("state", value))


def state_table(call: Call[Any], value: Any) -> Table:
    """From a result's `state`, or from a list with a row of one, or None, for each output."""
    value, expected = unboxed(value), (*call.shape, _native.STATE_SIZE)
    array: Array
    if is_list(value) and len(call.shape) == 1 and not any(map(is_number, value)):
        rows = [_state_of_one(call, row) for row in value]
        if any(row.shape != expected[-1:] for row in rows):
            raise refusal("state", value, "a row of a result's state, or None, for each output")
        array = np.array(rows).reshape(len(rows), expected[-1])
    else:
        array = call.take("state", value)
    if array.shape != expected or array.dtype.kind != "f":
        raise InvalidArgument(
            f"state has shape {array.shape} and dtype {array.dtype}; "
            f"expected floats of shape {expected}"
        )
    if not is_array(value):
        array = np.asarray(array, FLOAT32)
    return call.readable("state", array, len(call.shape), FLOAT32)

"""The layouts of `verify`'s drafts: padded to one length, or ragged as servers hold them."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from . import _native, _outputs, _steps
from ._arrays import Array, Shape, Table, as_numpy
from ._call import Call
from ._columns import is_list, whole
from ._errors import InvalidArgument, refusal
from ._tables import logits_dtype, whole_array, whole_table


def _lengthened(array: Array, width: int) -> Array:
    """Drafts that came from lists, padded with -1."""
    padding = np.full((*array.shape[:-1], width - array.shape[-1]), -1)
    return np.concatenate([as_numpy(array), padding], axis=-1)


def _draft_tokens(call: Call[Any], value: Any, positions: Shape) -> Array:
    """Lists are padded to the target's `positions`, since no row need have the most drafts."""
    drafts = whole_array(call, "draft_tokens", value)
    if not drafts.shape:
        raise refusal("draft_tokens", value, "an array of shape [B, G]")
    if not is_list(value) or not positions or drafts.shape[-1] >= positions[-1]:
        return drafts
    leading, width = positions[:-1], positions[-1] - 1
    if not value and 0 in leading:
        return np.empty((*leading, width), np.int64)
    return _lengthened(drafts, width) if drafts.shape[:-1] == leading else drafts


def take_padded(
    call: Call[Any], value: Any, special: dict[str, Any]
) -> tuple[int, dict[str, Table]]:
    """Sets the call's shape. Gives the drafts in a row, and the tables that describe them."""
    if special.get("max_drafts") is not None:
        raise refusal("max_drafts", special["max_drafts"], "None, since cu_rows is not given")
    found = _steps.take_rows(call, special)
    drafts = _draft_tokens(call, value, found)
    _steps.set_shape(call, drafts.shape[:-1])
    positions = drafts.shape[-1] + 1
    if found not in ((*call.shape, positions), (call.count * positions,)):
        name = "logits" if special.get("rows") is None else "rows"
        raise InvalidArgument(
            f"{name} has positions of shape {found}, but draft_tokens of shape {drafts.shape} "
            f"needs {(*call.shape, positions)}"
        )
    return positions - 1, {
        "draft_tokens": whole_table(call, "draft_tokens", drafts, len(call.shape))
    }


def _most_drafts(call: Call[Any], bounds: Array, special: dict[str, Any]) -> int:
    if (given := special.get("max_drafts")) is not None:
        if not 0 <= (most := whole("max_drafts", given)) <= _native.MAX_DRAFTS:
            raise refusal("max_drafts", given, f"0 to {_native.MAX_DRAFTS}")
        return most
    tokens = _outputs.reused(special.get("out")).get("tokens")
    for array, extra in ((tokens, 1), (special.get("draft_parents"), 0)):
        shape: Shape = getattr(array, "shape", ())
        if len(shape) == 2:
            return max(shape[1] - extra, 0)
    rows = np.diff(call.to_host("cu_rows", bounds).astype(np.int64)).max(initial=1)
    return min(int(rows) - 1, _native.MAX_DRAFTS)  # the library names an output that has more


def take_ragged(
    call: Call[Any], value: Any, special: dict[str, Any]
) -> tuple[int, dict[str, Table]]:
    """As `take_padded`, for a call with `cu_rows`."""
    if special.get("rows") is not None:
        raise InvalidArgument("cu_rows and rows both name the rows of logits; give one of them")
    bounds = whole_array(call, "cu_rows", special["cu_rows"])
    if len(bounds.shape) != 1 or bounds.shape == (0,):
        raise InvalidArgument(f"cu_rows has shape {bounds.shape}; expected [N + 1]")
    fed, rows = whole_array(call, "draft_tokens", value), prod(call.logits.shape[:-1])
    if prod(fed.shape) != rows:
        raise InvalidArgument(
            f"draft_tokens has shape {fed.shape}; with cu_rows it holds the token that the model "
            f"was fed at each of the {rows} rows of logits"
        )
    _steps.set_shape(call, (bounds.shape[0] - 1,))
    source, kind, _, _, size = whole_table(call, "draft_tokens", fed, 0)  # one row, so it is dense
    tables = {
        "cu_rows": whole_table(call, "cu_rows", bounds, 1),
        "draft_tokens": (source, kind, rows, 1, size // (rows or 1)),
    }
    return _most_drafts(call, bounds, special), tables


def parents(call: Call[Any], value: Any, count: int) -> Table:
    """One tree for each output, or one for all."""
    array, expected = whole_array(call, "draft_parents", value), (*call.shape, count)
    if is_list(value) and array.shape[-1] < count:
        array = _lengthened(array, count)
    if array.shape not in (expected, (count,)):
        raise InvalidArgument(f"draft_parents has shape {array.shape}; expected {expected}")
    found = whole_table(call, "draft_parents", array, len(array.shape) - 1)
    return found if array.shape == expected else (found[0], found[1], call.count, count, 0)


def probabilities(call: Call[Any], value: Any, count: int) -> Table:
    probs = call.take("draft_probs", value)
    dtype = logits_dtype("draft_probs", value, probs)
    if probs.shape[:-1] not in ((*call.shape, count), (call.count * count,)):
        expected = (*call.shape, count, call.logits.shape[-1])
        raise InvalidArgument(f"draft_probs has shape {probs.shape}; expected {expected}")
    return call.readable("draft_probs", probs, len(probs.shape) - 1, dtype)

"""The results that a call may ask for beside its tokens, and the arrays that receive them."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from . import _columns, _native, _tables
from ._arrays import FLOAT32, INT32, INT64, Shape, on_device
from ._call import Call
from ._errors import InvalidArgument, refusal
from ._results import Result, Scores


def _top_count(call: Call[Any], logprobs: Any, top_ids: Any) -> int:
    """Passes `logprobs` on, and gives the room that the top entries need."""
    column = _columns.column(call, "logprobs", logprobs)
    call.arguments["logprobs"] = column
    if not isinstance(column, tuple):
        most = least = _columns.whole("logprobs", column)
    else:
        listed, least = _columns.is_list(_columns.unboxed(logprobs)), 0
        counts = column[0] if listed else _tables.whole_array(call, "logprobs", logprobs)
        if (call.fixed or on_device(counts)) and top_ids is not None:
            return int(top_ids.shape[-1])
        most = int(call.to_host("logprobs", counts).max(initial=0))
    if least < 0 or most > _native.MAX_LOGPROBS:
        raise refusal("logprobs", most, f"0 to {_native.MAX_LOGPROBS}")
    return most


def reused(out: Any) -> dict[str, Any]:
    """The arrays that `out` offers, by the name of the result."""
    if isinstance(out, (Result, Scores)):
        return {field.name: getattr(out, field.name) for field in dataclasses.fields(out)}
    return {"tokens": out}


def add_top(call: Call[Any], logprobs: Any, tail: Shape, out: dict[str, Any]) -> None:
    result, top = call.result, (*tail, _top_count(call, logprobs, out.get("top_ids")))
    result.top_ids = call.output("top_ids", top, INT64, out.get("top_ids"))
    result.top_logprobs = call.output("top_logprobs", top, FLOAT32, out.get("top_logprobs"))
    if top[-1] == 0:
        del call.arguments["top_ids"], call.arguments["top_logprobs"]


def add_kept(call: Call[Any], kept: Any, tail: Shape, out: dict[str, Any]) -> None:
    room, result = _columns.whole("kept", kept), call.result
    if not 0 <= room <= _native.MAX_VOCAB:
        raise refusal("kept", kept, f"0 to {_native.MAX_VOCAB}")
    result.kept_ids = call.output("kept_ids", (*tail, room), INT64, out.get("kept_ids"))
    result.kept_count = call.output("kept_count", tail, INT32, out.get("kept_count"))
    if room == 0:
        del call.arguments["kept_ids"]


def add_entropy(call: Call[Any], wanted: Any, tail: Shape, out: dict[str, Any]) -> None:
    if not (wanted is None or isinstance(wanted, (bool, np.bool_))):
        raise refusal("entropy", wanted, "True or False")
    if wanted:
        call.result.entropy = call.output("entropy", tail, FLOAT32, out.get("entropy"))


def put_token_ids(call: Call[Any], token_ids: Any) -> Shape:
    """Gives the shape of one output's ids: () or (K,)."""
    ids, split = _tables.whole_array(call, "token_ids", token_ids), len(call.shape)
    if ids.shape[:split] != call.shape or len(ids.shape) > split + 1:
        raise InvalidArgument(
            f"token_ids has shape {ids.shape}; expected {call.shape}, or one more axis after it"
        )
    call.arguments["token_ids"] = _tables.whole_table(call, "token_ids", ids, split)
    return ids.shape[split:]

"""The steps that the operations share, from keywords to the tables of a Call."""

from __future__ import annotations

import itertools
from math import prod
from typing import Any

import numpy as np

from . import _chains, _columns, _constraints, _cuda, _lists, _native, _outputs, _tables, _torch
from ._arguments import ARGUMENTS
from ._arrays import (
    FLOAT32,
    INT32,
    INT64,
    Array,
    Shape,
    View,
    as_numpy,
    is_writable,
    on_device,
    table,
)
from ._call import Call
from ._errors import InvalidArgument, refusal
from ._results import Result, Verification
from ._time import nanoseconds

_NO_COMMIT = 1

# `prepare` passes this keyword, which no caller can spell, to get a Call whose `fixed` is set.
FIXED = "fixed arrays"

# The keywords that Python adds to each operation's arguments.
_CALL = {"timeout", "cuda_stream"}
_FILTERING = _CALL | {*_lists.DICTS, "commit", "check"}
_ADDED = {
    "sample": _FILTERING | {"out", "entropy", "kept"},
    "verify": _FILTERING | {"out", "entropy", "kept", "max_drafts"},
    "score": _FILTERING | {"out", "entropy"},
    "filter": _FILTERING | {"status"},
    "apply_token_bitmask": _CALL,
}
_POSITIONAL = {"logits", "bitmask"}


def _keywords(op: str) -> frozenset[str]:
    inputs = {name for name, found in ARGUMENTS.items() if op in found.ops and not found.is_result}
    return frozenset(inputs - _POSITIONAL | _ADDED.get(op, _CALL))


KEYWORDS = {op: _keywords(op) for op in _native.OPS}
# The keywords that need more than _columns.column.
_SPECIAL = frozenset(
    name
    for name in itertools.chain(*KEYWORDS.values())
    if name not in ARGUMENTS or not ARGUMENTS[name].is_column or name in ("constraints", "logprobs")
)


def stream_handle(stream: Any) -> int:
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or not 0 <= handle < 1 << 64:
        raise refusal("cuda_stream", stream, "a torch or CuPy stream, or a CUstream as an int")
    return 0 if handle == _cuda.LEGACY_STREAM else handle


def begin(op: str, logits: Any, options: Any) -> tuple[Call[Any], dict[str, Any]]:
    """A call on these logits, and the keywords that need more than a column."""
    call: Call[Any] = Call(op, options)
    call.fixed, call.slots = options.pop(FIXED, False), options.get("slots")
    if not KEYWORDS[op].issuperset(options):
        unknown = min(options.keys() - KEYWORDS[op])
        raise TypeError(f"{op}() got an unexpected keyword argument {unknown!r}")
    special = {}
    if not _SPECIAL.isdisjoint(options):
        special = {name: options.pop(name) for name in _SPECIAL.intersection(options)}
        call.timeout_ns = nanoseconds(special.get("timeout"))
        if (stream := special.get("cuda_stream")) is not None:
            call.stream, call.stream_named = stream_handle(stream), True
    call.logits = array = call.take("logits", logits)
    call.as_torch = type(array) is View and _torch.is_tensor(logits)
    return call, special


def set_shape(call: Call[Any], shape: Shape) -> None:
    call.shape, call.count = shape, prod(shape)
    if call.count > _native.MAX_ROWS:
        raise InvalidArgument(
            f"logits or rows name {call.count} outputs; the limit is {_native.MAX_ROWS}"
        )


def take_rows(call: Call[Any], special: dict[str, Any]) -> Shape:
    """The shape of the positions that the call reads."""
    if not special or special.get("rows") is None:
        return call.logits.shape[:-1]
    rows: Array = _tables.whole_array(call, "rows", special["rows"])
    special["rows"] = rows
    return rows.shape


def _put_index(call: Call[Any], name: str, value: Any, positions: int) -> None:
    array = value if isinstance(value, View) else _tables.whole_array(call, name, value)
    if not array.shape and name == "mask_rows" and not on_device(array):
        array = np.full(call.count * positions, as_numpy(array))
    size = prod(array.shape)
    if size != call.count * positions:
        raise InvalidArgument(f"{name} has {size} entries; expected {call.count * positions}")
    _columns.check_axes(name, array.shape, (*call.shape, positions))
    if positions == 1:
        call.arguments[name] = _tables.whole_table(call, name, array, len(array.shape))
    elif array.shape[-1] == positions:
        call.arguments[name] = _tables.whole_table(call, name, array, len(array.shape) - 1)
    else:
        source, kind, _, _, stride = _tables.whole_table(call, name, array, 0)
        call.arguments[name] = (source, kind, call.count, positions, stride // (call.count or 1))


def _put_workspace(call: Call[Any], workspace: Any) -> None:
    array = call.take("workspace", workspace)
    if not (is_writable(array) and (found := table(array, 0))):
        raise refusal("workspace", workspace, "a dense, writable array of uint8")
    call.arguments["workspace"] = found


def _put_special(
    sampler: _native.Handle, call: Call[Any], special: dict[str, Any], width: int
) -> None:
    for name in ("rows", "mask_rows"):
        if special.get(name) is not None:
            _put_index(call, name, special[name], width)
    _lists.put(call, special)
    if special.get("state") is not None:
        call.arguments["state"] = _chains.state_table(call, special["state"])
    if special.get("workspace") is not None:
        _put_workspace(call, special["workspace"])
    if special.get("constraints") is not None:
        _constraints.put(sampler, call, special["constraints"])
    if not special.get("commit", True):
        call.flags = _NO_COMMIT


def put_inputs(
    sampler: _native.Handle,
    call: Call[Any],
    logits: Any,
    bitmask: Any,
    special: dict[str, Any],
    positions: int = 1,
) -> None:
    arguments, array = call.arguments, call.logits
    for name, value in arguments.items():
        if not (value is None or type(value) is (float if ARGUMENTS[name].is_real else int)):
            arguments[name] = _columns.column(call, name, value)
    dtype, split = _tables.logits_dtype("logits", logits, array), len(array.shape) - 1
    if call.in_place:
        arguments["logits"] = call.writable("logits", logits, array, split, dtype)
    else:
        arguments["logits"] = call.readable("logits", array, split, dtype)
    if bitmask is not None:
        arguments["bitmask"] = _tables.bitmask(call, bitmask, special.get("mask_rows") is None)
    if special:
        _put_special(sampler, call, special, positions)


def _check_capture(call: Call[Any], draws: bool, seed: Any = 0, offset: Any = None) -> None:
    """A graph repeats its launches, so the host can neither check them nor vary them."""
    if not _cuda.is_capturing(call.stream):
        return
    suffix = "while a CUDA graph is being captured"
    if call.checked is not None:
        raise refusal("check", True, f"False {suffix}")
    if not draws:
        return
    if seed is None or (_columns.is_list(seed) and None in seed):
        raise refusal("seed", seed, f"a number or a CUDA array {suffix}")
    if offset is None or not on_device(call.take("offset", offset)):
        raise refusal("offset", offset or 0, f"a CUDA array {suffix}")


def _seeds(call: Call[Any], given: Any) -> Any:
    """Fills in fresh seeds, but for a prepared call, whose every run needs others."""
    if call.fixed:
        given = _columns.unboxed(given)
        if given is None:
            return None  # the library draws one
        if _columns.is_list(given) and any(seed is None for seed in _columns.flatten(given)):
            raise refusal("seed", given, "None, or a number for each output, in a prepared call")
    return _columns.fill_seeds(given)


def draw(
    sampler: _native.Handle,
    call: Call[Any],
    logits: Any,
    bitmask: Any,
    special: dict[str, Any],
    tail: Shape,
) -> dict[str, Any]:
    """What sample and verify share. An output has prod(tail) positions."""
    arguments = call.arguments
    given, offset = arguments.get("seed"), arguments.get("offset")
    arguments["seed"] = seed = given if type(given) is int else _seeds(call, given)
    put_inputs(sampler, call, logits, bitmask, special, prod(tail))
    out = _outputs.reused(special["out"]) if "out" in special else {}
    tokens = call.output("tokens", tail, INT64, out.get("tokens"))
    status = call.output("status", (), INT32, out.get("status"))
    call.result = result = (Verification if tail else Result)(tokens, status, seed)
    if not arguments.keys().isdisjoint(_chains.STATEFUL) and any(
        arguments.get(name) is not None for name in _chains.STATEFUL
    ):
        result.state = call.output("next_state", (_native.STATE_SIZE,), FLOAT32, out.get("state"))
    if special:
        if special.get("logprobs") is not None:
            _outputs.add_top(call, special["logprobs"], tail, out)
            result.logprob = call.output("logprob", tail, FLOAT32, out.get("logprob"))
            result.rank = call.output("rank", tail, INT32, out.get("rank"))
        if special.get("token_ids") is not None:
            ids = _outputs.put_token_ids(call, special["token_ids"])
            for name, dtype in (("token_logprobs", FLOAT32), ("token_ranks", INT32)):
                setattr(result, name, call.output(name, ids, dtype, out.get(name)))
        _outputs.add_entropy(call, special.get("entropy"), tail, out)
        if special.get("kept") is not None:
            _outputs.add_kept(call, special["kept"], tail, out)
        if not special.get("check", True):
            call.checked = None
    if call.uses_cuda:
        _check_capture(call, True, given, offset)
    return out


def begin_without_draw(op: str, logits: Any, options: Any) -> tuple[Call[Any], dict[str, Any]]:
    call, special = begin(op, logits, options)
    seed, stream = options.pop("seed", None), options.pop("stream", None)
    # Only XTC's coin needs random bits here, and a prepared call may be given XTC by a run.
    if options.get("xtc_probability") is not None or (call.fixed and "seed" in KEYWORDS[op]):
        # No result reports the seed, so the library draws it, and refuses to in a graph's capture.
        options.update(seed=None if seed is None else _seeds(call, seed), stream=stream)
    set_shape(call, take_rows(call, special))
    return call, special


def end_without_draw(call: Call[Any], special: dict[str, Any]) -> None:
    if not special.get("check", True):
        call.checked = None
    if call.uses_cuda:
        _check_capture(call, False)

"""The commonest call, without the general path's cost: `sample` on numbers and host arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native, _torch
from ._arguments import ARGUMENTS
from ._arrays import FLOAT32, INT32, INT64, TYPES
from ._call import row_error
from ._chains import STATEFUL
from ._results import Result
from ._steps import KEYWORDS
from ._time import nanoseconds

if TYPE_CHECKING:
    from ._sampler import Sampler

# native/shortcut.c looks each keyword up here. An argument has the names of its values. True marks
# a keyword that `sample` below handles, and False one that sends the call to the general path.
_KEYWORDS: dict[str, Any] = {
    **{name: name in ARGUMENTS and ARGUMENTS[name].choices for name in KEYWORDS["sample"]},
    **dict.fromkeys(("bitmask", "out", "check", "commit", "timeout"), True),
    **dict.fromkeys(("constraints", "entropy", *STATEFUL), False),
}
_native.shortcut_prepare(
    _KEYWORDS, np.empty, FLOAT32, INT32, INT64, np.ndarray, TYPES, _torch.TYPES
)


def _to_tensors(result: Result, tokens: Any, status: Any) -> None:
    """All of its arrays but the caller's own."""
    for name in ("tokens", "status", "logprob", "rank", "top_ids", "top_logprobs"):
        array = getattr(result, name)
        if array is not None and array is not tokens and array is not status:
            setattr(result, name, _torch.from_numpy(array))


def sample(sampler: Sampler, arguments: tuple[Any, ...], options: dict[str, Any]) -> Result | None:
    """None, with nothing done, if the call needs the general path."""
    if len(arguments) == 1:
        logits, bitmask = arguments[0], options.get("bitmask")
    elif len(arguments) == 2 and "bitmask" not in options:
        logits, bitmask = arguments
    else:
        return None
    tokens, status, timeout_ns = options.get("out"), None, sampler._timeout_ns
    if type(tokens) is Result and options.get("logprobs") is None:
        tokens, status = tokens.tokens, tokens.status
    if "timeout" in options:
        timeout_ns = nanoseconds(options["timeout"]) or timeout_ns
    outcome = _native.shortcut_sample(
        sampler._handle, sampler._connected, timeout_ns, logits, bitmask, tokens, status, options
    )
    if outcome is None:
        return None
    fields, failures = outcome
    result = Result(*fields)
    if "out" in options:
        _torch.mark_written(tokens)
        _torch.mark_written(status)
    if type(logits) is not np.ndarray:
        _to_tensors(result, tokens, status)
    if failures and options.get("check", True):
        raise row_error(failures, result)
    return result

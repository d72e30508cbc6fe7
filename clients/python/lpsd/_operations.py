"""The five operations: each turns its arguments into a Call, which the sampler then runs."""

from __future__ import annotations

import inspect
from typing import TYPE_CHECKING, Any, cast

from typing_extensions import Unpack

from . import _drafts, _options, _outputs, _steps
from ._arrays import FLOAT32, INT32
from ._call import Call
from ._errors import refusal
from ._results import Filtered, Result, Scores, Verification

if TYPE_CHECKING:
    from ._sampler import Sampler


def sample(
    self: Sampler,
    logits: Any,
    bitmask: Any = None,
    temperature: Any = 1.0,
    top_k: Any = 0,
    top_p: Any = 1.0,
    min_p: Any = 0.0,
    seed: Any = None,
    offset: Any = 0,
    stream: Any = None,
    order: Any = "joint",
    top_p_rule: Any = "cover",
    probs: Any = False,
    valid_vocab: Any = None,
    rows: Any = None,
    mask_rows: Any = None,
    bias: Any = None,
    history: Any = None,
    repetition_penalty: Any = 1.0,
    frequency_penalty: Any = 0.0,
    presence_penalty: Any = 0.0,
    repetition_from: Any = 0,
    count_from: Any = 0,
    stop_ids: Any = None,
    min_tokens: Any = 0,
    logprobs: Any = None,
    logprobs_mode: Any = "raw",
    constraints: Any = None,
    commit: bool = True,
    check: bool = True,
    out: Any = None,
    timeout: float | None = None,
    cuda_stream: Any = None,
    **more: Unpack[_options.MoreOptions],
) -> Call[Result]:
    """Draws a token from each row of `logits`, which is [V] or [..., V].

    Every parameter is one value, or one for each output. With `check=True`, the default, a failed
    row raises RowError. Further keywords, such as `draw="race"`, `allowed_ids`, `bad_words` and
    `slots`, are in docs/python.md.
    """
    given = locals()
    # The library has the same defaults, so only the others need any work.
    options = {name: given[name] for name, default in _DEFAULTS if given[name] is not default}
    call, special = _steps.begin("sample", logits, options | more)
    _steps.set_shape(call, _steps.take_rows(call, special))
    _steps.draw(self._handle, call, logits, bitmask, special, ())
    return call


_DEFAULTS = [
    (name, parameter.default)
    for name, parameter in inspect.signature(sample).parameters.items()
    if name in _steps.KEYWORDS["sample"]
]


def verify(
    self: Sampler,
    logits: Any,
    draft_tokens: Any,
    draft_probs: Any = None,
    bitmask: Any = None,
    **options: Unpack[_options.VerifyOptions],
) -> Call[Verification]:
    """Holds `draft_tokens`, [B, G], against the target's `logits`, [B, G + 1, V].

    Without `draft_probs`, [B, G, V], the tokens are exactly those of plain decoding. With
    `cu_rows`, the logits are [R, V], and `draft_tokens` holds the token that was fed at each row.
    """
    call, special = _steps.begin("verify", logits, options)
    take = _drafts.take_padded if special.get("cu_rows") is None else _drafts.take_ragged
    count, tables = take(call, draft_tokens, special)
    out = _steps.draw(self._handle, call, logits, bitmask, special, (count + 1,))
    call.result.accepted = call.output("accepted", (), INT32, out.get("accepted"))
    if draft_probs is not None:
        tables["draft_probs"] = _drafts.probabilities(call, draft_probs, count)
    if special.get("draft_parents") is not None:
        tables["draft_parents"] = _drafts.parents(call, special["draft_parents"], count)
        call.result.path = call.output("path", (count,), INT32, out.get("path"))
    call.arguments.update(tables)
    return call


def score(
    self: Sampler,
    logits: Any,
    token_ids: Any,
    bitmask: Any = None,
    **options: Unpack[_options.Options],
) -> Call[Scores]:
    """The log-probabilities and ranks of `token_ids`: one id for each output, or [..., K]."""
    call, special = _steps.begin_without_draw("score", logits, options)
    _steps.put_inputs(self._handle, call, logits, bitmask, special)
    out, tail = _outputs.reused(special.get("out")), _outputs.put_token_ids(call, token_ids)
    if out.get("tokens") is not None:
        raise refusal("out", special["out"], "the result of an earlier score()")
    call.result = Scores(
        call.output("status", (), INT32, out.get("status")),
        call.output("logprob", tail, FLOAT32, out.get("logprob")),
        call.output("rank", tail, INT32, out.get("rank")),
    )
    if special.get("logprobs") is not None:
        _outputs.add_top(call, special["logprobs"], (), out)
    _outputs.add_entropy(call, special.get("entropy"), (), out)
    _steps.end_without_draw(call, special)
    return call


def filter(
    self: Sampler, logits: Any, bitmask: Any = None, **options: Unpack[_options.FilterOptions]
) -> Call[Any]:
    """Writes -inf (0 with `probs`) over the tokens that `sample` could not draw. Returns `logits`.

    A failed row is left as it was. `status`, an int32 or int64 array, receives the statuses.
    """
    call, special = _steps.begin_without_draw("filter", logits, options)
    call.in_place = True
    _steps.put_inputs(self._handle, call, logits, bitmask, special)
    call.result = logits
    if special.get("check", True) or special.get("status") is not None:
        status = call.output("status", (), INT32, special.get("status"))
        call.failed_result = Filtered(logits, status)
    _steps.end_without_draw(call, special)
    return call


def apply_token_bitmask(
    self: Sampler,
    logits: Any,
    bitmask: Any,
    valid_vocab: Any = None,
    rows: Any = None,
    mask_rows: Any = None,
    **options: Unpack[_options.MaskOptions],
) -> Call[Any]:
    """Writes -inf over the tokens that `bitmask` and `valid_vocab` ban. Returns `logits`."""
    arguments = cast("dict[str, Any]", options)
    arguments.update(valid_vocab=valid_vocab, rows=rows, mask_rows=mask_rows)
    call, special = _steps.begin_without_draw("apply_token_bitmask", logits, arguments)
    call.in_place = True
    _steps.put_inputs(self._handle, call, logits, bitmask, special)
    call.result = logits
    return call

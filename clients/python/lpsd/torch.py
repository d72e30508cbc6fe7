"""Log-probabilities for training: the sampler's own bits forward, and their gradient backward."""

from __future__ import annotations

from typing import Any

import torch

from . import _native, _torch_ops  # noqa: F401 (importing it registers torch.ops.lpsd)
from ._errors import InvalidArgument, refusal
from ._functions import shared_sampler
from ._options import Cuts
from ._sampler import Sampler

__all__ = ["logprobs"]

_CUT = "pass the sampler's kept_ids as allowed_ids instead"
# Keywords of `score` that have no meaning here, or whose gradient this module does not know.
_REFUSED = {
    **dict.fromkeys(("top_k", "top_p", "min_p", *Cuts.__optional_keys__), _CUT),
    **dict.fromkeys(
        ("rows", "slots", "allowed_rows", "allowed_start", "allowed_len"), "index first"
    ),
    **dict.fromkeys(
        ("probs", "logprobs", "logprobs_mode", "entropy", "out"), "call score for that"
    ),
    "repetition_penalty": "it rescales logits, so apply it to them first",
}
_MASKS = {"bitmask", "mask_rows", "valid_vocab"}


class _Scorer:
    """One call's arguments. `allowed` is [..., n], and `heat` and `rows` have the tokens' shape."""

    def __init__(
        self,
        sampler: Sampler,
        tokens: torch.Tensor,
        temperature: Any,
        allowed: Any,
        options: dict[str, Any],
    ) -> None:
        self.sampler, self.tokens, self.allowed, self.options = sampler, tokens, allowed, options
        heat = torch.as_tensor(temperature, dtype=torch.float32, device=tokens.device).detach()
        if heat.dim() not in (0, tokens.dim()) or any(
            a not in (1, b) for a, b in zip(heat.shape, tokens.shape)
        ):
            raise InvalidArgument(
                f"temperature has shape {tuple(heat.shape)}; expected one number, "
                f"or a shape that expands to {tuple(tokens.shape)}"
            )
        self.heat = heat.expand(tokens.shape).contiguous()
        rows = torch.arange(tokens.numel(), device=tokens.device).view(tokens.shape)
        self.rows = rows.masked_fill(tokens < 0, -1)

    def score(self, logits: torch.Tensor, ids: torch.Tensor, check: bool) -> torch.Tensor:
        options = {"rows": self.rows, "temperature": self.heat, "allowed_ids": self.allowed}
        options |= {"logprobs_mode": "scaled", **self.options, "check": check}
        found: torch.Tensor = self.sampler.score(logits, ids, **options).logprob
        return found

    def probabilities(self, logits: torch.Tensor, heat: torch.Tensor) -> torch.Tensor:
        """Of every token, as float32."""
        vocab = logits.shape[-1]
        if self.allowed is None and _MASKS.issuperset(self.options):
            masked = logits.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
            if self.options:
                masks = {"bitmask": None, "rows": self.rows, **self.options}
                self.sampler.apply_token_bitmask(masked, **masks)
            return masked.sub_(masked.amax(-1, keepdim=True)).div_(heat).softmax(-1)
        # Only lpsd knows what the other keywords do to a logit, so it scores each candidate.
        ids = self.allowed
        if ids is None:
            ids = torch.arange(vocab, device=logits.device).expand(logits.shape)
        found = logits.new_zeros((*logits.shape[:-1], vocab + 1), dtype=torch.float32)
        for part in ids.split(_native.MAX_LOGPROBS, dim=-1):
            places = part.long().masked_fill((part < 0) | (part >= vocab), vocab)
            found.scatter_(-1, places, self.score(logits, part, check=False).exp())
        return found[..., :vocab]


class _Logprobs(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    @staticmethod
    def forward(ctx: Any, logits: torch.Tensor, scorer: _Scorer, check: bool) -> torch.Tensor:
        found = scorer.score(logits, scorer.tokens, check)
        ctx.scorer = scorer
        # Autograd refuses a backward pass if a saved tensor has been rewritten.
        ctx.save_for_backward(logits, found.isfinite(), scorer.tokens, scorer.allowed)
        return found.masked_fill(scorer.tokens < 0, 0)

    @staticmethod
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator, unused-ignore]
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        """d ln p(t) / d x(j) = ([j = t] - p(j)) / temperature."""
        logits, scored, tokens, _ = ctx.saved_tensors
        heat = ctx.scorer.heat.masked_fill(ctx.scorer.heat <= 0, 1).unsqueeze(-1)
        slope = ctx.scorer.probabilities(logits, heat).neg_()
        places = tokens.long().masked_fill(~scored, 0).unsqueeze(-1)
        slope.scatter_add_(-1, places, torch.ones_like(heat))
        slope.mul_(upstream.unsqueeze(-1) / heat).masked_fill_(~scored.unsqueeze(-1), 0)
        return slope.to(logits.dtype), None, None


def logprobs(
    logits: torch.Tensor,
    token_ids: Any,
    allowed_ids: Any = None,
    temperature: Any = 1.0,
    *,
    sampler: Sampler | None = None,
    check: bool | None = None,
    **options: Any,
) -> torch.Tensor:
    """The log-probability of one token in each row of `logits`, [..., V], as float32.

    With the sampler's `kept_ids` as `allowed_ids`, [..., n], and its temperature, these are its
    `processed` log-probabilities, bit for bit. A negative token is padding, and gives 0. A token
    that is not allowed gives -inf. Neither has a gradient. `options` are `score`'s masks and edits.
    """
    if not isinstance(logits, torch.Tensor) or logits.dim() == 0:
        raise refusal("logits", logits, "a tensor of shape [..., V]")
    for name in sorted(options.keys() & _REFUSED):
        raise InvalidArgument(f"lpsd.torch.logprobs takes no {name}; {_REFUSED[name]}")
    shape, tokens = tuple(logits.shape[:-1]), torch.as_tensor(token_ids, device=logits.device)
    allowed = None if allowed_ids is None else torch.as_tensor(allowed_ids, device=logits.device)
    if tokens.shape != shape:
        raise InvalidArgument(f"token_ids has shape {tuple(tokens.shape)}; expected {shape}")
    if allowed is not None and (allowed.dim() == 0 or allowed.shape[:-1] != shape):
        raise InvalidArgument(
            f"allowed_ids has shape {tuple(allowed.shape)}; expected {shape} and one more axis"
        )
    scorer = _Scorer(sampler or shared_sampler(), tokens, temperature, allowed, options)
    found: torch.Tensor = _Logprobs.apply(logits, scorer, logits.is_cpu if check is None else check)
    return found

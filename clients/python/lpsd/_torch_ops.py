"""torch.ops.lpsd: the module's two functions, as operators that torch.compile can trace."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ._functions import shared_sampler


def _sample(logits: Tensor, options: dict[str, Any]) -> Tensor:
    given = {name: value for name, value in options.items() if value is not None}
    # An operator is a function of its arguments, so an absent seed is 0, and not fresh entropy.
    result = shared_sampler().sample(logits, check=not logits.is_cuda, **{"seed": 0} | given)
    tokens: Tensor = result.tokens
    return tokens


@torch.library.custom_op("lpsd::sample", mutates_args=())
def sample(
    logits: Tensor,
    temperature: float = 1.0,
    top_k: int = 0,
    top_p: float = 1.0,
    min_p: float = 0.0,
    seed: int = 0,
    offset: int = 0,
    bitmask: Tensor | None = None,
    order: str = "joint",
    draw: str = "cdf",
) -> Tensor:
    """As `lpsd.sample`, with one value of each parameter for all rows."""
    options = dict(locals())
    return _sample(options.pop("logits"), options)


@torch.library.custom_op("lpsd::sample.Tensor", mutates_args=())
def sample_tensor(
    logits: Tensor,
    temperature: Tensor | None = None,
    top_k: Tensor | None = None,
    top_p: Tensor | None = None,
    min_p: Tensor | None = None,
    seed: Tensor | None = None,
    offset: Tensor | None = None,
    bitmask: Tensor | None = None,
    order: str = "joint",
    draw: str = "cdf",
    history: Tensor | None = None,
    history_len: Tensor | None = None,
    repetition_penalty: Tensor | None = None,
    frequency_penalty: Tensor | None = None,
    presence_penalty: Tensor | None = None,
) -> Tensor:
    """The overload whose parameters are tensors, of one value or of one for each row."""
    options = dict(locals())
    return _sample(options.pop("logits"), options)


def _fake_tokens(logits: Tensor, *_arguments: Any, **_options: Any) -> Tensor:
    return logits.new_empty(logits.shape[:-1], dtype=torch.int64)


sample.register_fake(_fake_tokens)
sample_tensor.register_fake(_fake_tokens)


@torch.library.custom_op("lpsd::apply_token_bitmask", mutates_args=("logits",))
def apply_token_bitmask(logits: Tensor, bitmask: Tensor, rows: Tensor | None = None) -> None:
    """Writes -inf over the tokens that `bitmask` bans, in all rows or in those named."""
    shared_sampler().apply_token_bitmask(logits, bitmask, rows=rows)


apply_token_bitmask.register_fake(lambda *_arguments, **_options: None)

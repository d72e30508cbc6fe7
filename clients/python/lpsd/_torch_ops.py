"""torch.ops.lpsd: the module's two functions, as operators that torch.compile can trace."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ._functions import shared_sampler


def _sample(logits: Tensor, options: dict[str, Any]) -> Tensor:
    given = {name: value for name, value in options.items() if value is not None}
    # An operator is a function of its arguments, so an absent seed is 0, and not fresh entropy.
    given.setdefault("seed", 0)
    if logits.is_cuda and "history" in given:
        # Scratch from torch's allocator lets a captured graph have many instances.
        size = shared_sampler().workspace_size("sample", logits, **given)
        given["workspace"] = logits.new_empty(size, dtype=torch.uint8) if size else None
    tokens: Tensor = shared_sampler().sample(logits, check=not logits.is_cuda, **given).tokens
    return tokens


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


def apply_token_bitmask(logits: Tensor, bitmask: Tensor, rows: Tensor | None = None) -> None:
    """Writes -inf over the tokens that `bitmask` bans, in all rows or in those named."""
    shared_sampler().apply_token_bitmask(logits, bitmask, rows=rows)


def _fake_tokens(logits: Tensor, *_arguments: Any, **_options: Any) -> Tensor:
    return logits.new_empty(logits.shape[:-1], dtype=torch.int64)


def _fake_nothing(*_arguments: Any, **_options: Any) -> None:
    pass


# torch holds these only weakly. It tries overloads in this order, and prints or converts a tensor
# that it finds in a number's place, which would wait for the GPU. So tensors come first.
_OPERATORS = (
    torch.library.custom_op("lpsd::sample.Tensor", sample_tensor, mutates_args=()),
    torch.library.custom_op("lpsd::sample", sample, mutates_args=()),
    torch.library.custom_op(
        "lpsd::apply_token_bitmask", apply_token_bitmask, mutates_args=["logits"]
    ),
)
for _operator, _fake in zip(_OPERATORS, (_fake_tokens, _fake_tokens, _fake_nothing)):
    _operator.register_fake(_fake)

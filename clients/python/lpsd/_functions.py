"""The two functions of Hugging Face's logits-processor kernel, on a shared embedded sampler."""

from __future__ import annotations

import functools
import os
from typing import Any

from ._sampler import Sampler, embedded


@functools.cache
def shared_sampler() -> Sampler:
    return embedded()


os.register_at_fork(after_in_child=shared_sampler.cache_clear)


def sample(
    logits: Any,
    temperature: Any = 1.0,
    top_k: Any = 0,
    top_p: Any = 1.0,
    min_p: Any = 0.0,
    seed: Any = 0,
    offset: Any = 0,
    draw: Any = "cdf",
) -> Any:
    """The token drawn from each row of `logits`.

    On the host a failed row raises RowError. On a GPU nothing waits for the kernel, so it gives -1.
    """
    cuda = getattr(logits, "is_cuda", None)
    if cuda is None:
        cuda = hasattr(logits, "__cuda_array_interface__")
    result = shared_sampler().sample(
        logits,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        min_p=min_p,
        seed=seed,
        offset=offset,
        draw=draw,
        check=not cuda,
    )
    return result.tokens


def apply_token_bitmask(logits: Any, bitmask: Any) -> Any:
    """Writes -inf over the tokens that `bitmask` bans. Returns `logits`."""
    return shared_sampler().apply_token_bitmask(logits, bitmask)

"""Log-probabilities in the form that the engines pass on."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from .tables import upload


def empty_results(tokens: torch.Tensor, top: int) -> dict[str, torch.Tensor]:
    """A call's result arrays. They are new at each step, since an engine reads them late."""
    shape = tokens.shape
    results = {
        "logprob": tokens.new_empty(shape, dtype=torch.float32),
        "rank": tokens.new_empty(shape),
    }
    if top > 0:
        results["top_ids"] = tokens.new_empty((*shape, top))
        results["top_logprobs"] = tokens.new_empty((*shape, top), dtype=torch.float32)
    return results


def named_ids(lists: Sequence[Sequence[int]], device: torch.device) -> dict[str, torch.Tensor]:
    """The arguments that score each output's own list of ids, if any output has one."""
    width = max(map(len, lists))
    if width == 0:
        return {}
    ids = upload([[*own, *[-1] * (width - len(own))] for own in lists], device, torch.int64)
    return {"token_ids": ids, "token_logprobs": ids.new_empty(ids.shape, dtype=torch.float32)}


def without_padding(top_ids: torch.Tensor) -> torch.Tensor:
    """Replaces each -1 by a low id that its row lacks, since the engines decode every id."""
    rows, top = top_ids.shape
    padding = top_ids < 0
    taken = top_ids.new_zeros((rows, top + 1))
    taken.scatter_(1, top_ids.clamp(max=top).masked_fill(padding, top), 1)
    free = taken[:, :top].argsort(dim=1, stable=True)
    return torch.where(padding, free.gather(1, (padding.cumsum(1) - 1).clamp(min=0)), top_ids)

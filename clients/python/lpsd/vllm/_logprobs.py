"""Lays lpsd's log-probabilities out as vLLM's LogprobsTensors."""

from __future__ import annotations

from typing import Any

import torch
from vllm.v1.outputs import LogprobsTensors

from .._serving.logprobs import without_padding


def _processed_logits(stock: Any, logits: torch.Tensor, batch: Any) -> torch.Tensor:
    return stock.apply_sampling_params(
        logits,
        batch.expanded_idx_mapping,
        batch.idx_mapping,
        batch.idx_mapping_np,
        batch.positions[batch.logits_indices],
        batch.input_ids[batch.logits_indices],
        batch.expanded_local_pos,
        batch.seq_lens_cpu_upper_bound.numpy(),
        skip_top_k_top_p=True,
    )


def tensors(stock: Any, logits: torch.Tensor, batch: Any, results: dict[str, Any]) -> Any:
    """A row for each row of logits: the drawn token, and then the top or the named ones."""
    rows = len(logits)
    position = batch.expanded_local_pos.long()
    index = (position == 0).cumsum(0) - 1, position
    width = 1 + max(stock.get_logprobs_dims(batch.idx_mapping_np))
    ids = position.new_zeros((rows, width))
    values = ids.new_full((rows, width), -torch.inf, dtype=torch.float32)

    # The positions after a rejected draft hold -1, and vLLM skips them.
    ids[:, 0] = results["tokens"][index].clamp(min=0)
    values[:, 0] = results["logprob"][index]
    if "top_ids" in results:
        top = slice(1, 1 + results["top_ids"].shape[-1])
        ids[:, top] = without_padding(results["top_ids"][index])
        values[:, top] = results["top_logprobs"][index]
    if "token_ids" in results:
        named, own = results["token_ids"], slice(1, 1 + results["token_ids"].shape[-1])
        ids[:, own] = named.where(named >= 0, ids[:, own])
        values[:, own] = results["token_logprobs"].where(named >= 0, values[:, own])

    # lpsd returns no logits, but it has named the ids, and those that the filters cut.
    if stock.logprobs_mode == "raw_logits":
        values = logits.gather(1, ids).float()
    elif stock.logprobs_mode == "processed_logits":
        scaled = _processed_logits(stock, logits, batch).gather(1, ids).float()
        values = scaled.masked_fill(values.isneginf(), -torch.inf)
    bounds = batch.cu_num_logits_np.tolist() if rows != batch.num_reqs else None
    return LogprobsTensors(ids, values, results["rank"][index], bounds)

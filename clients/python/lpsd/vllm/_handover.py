"""Runs some requests of a batch in vLLM's own sampler."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from .._arrays import NDArray
from .._serving.tables import upload


def hand_over(
    stock: Callable[[torch.Tensor, Any], Any],
    logits: torch.Tensor,
    batch: Any,
    requests: NDArray,
    output: Any,
) -> None:
    """Replaces the part of `output` that belongs to `requests`, which are places in the batch."""
    bounds = batch.cu_num_logits_np
    own_rows = [np.arange(bounds[request], bounds[request + 1]) for request in requests]
    own_bounds = np.cumsum([0, *map(len, own_rows)], dtype=np.int32)
    places, rows = upload(requests, logits.device), upload(np.concatenate(own_rows), logits.device)
    part = dataclasses.replace(
        batch,
        req_ids=[batch.req_ids[request] for request in requests],
        num_reqs=len(requests),
        idx_mapping=batch.idx_mapping[places],
        idx_mapping_np=batch.idx_mapping_np[requests],
        seq_lens=batch.seq_lens[places],
        seq_lens_cpu_upper_bound=batch.seq_lens_cpu_upper_bound[requests],
        cu_num_logits=upload(own_bounds, logits.device),
        cu_num_logits_np=own_bounds,
        expanded_idx_mapping=batch.expanded_idx_mapping[rows],
        expanded_local_pos=batch.expanded_local_pos[rows],
        logits_indices=batch.logits_indices[rows],
    )
    theirs = stock(logits[rows], part)

    output.sampled_token_ids[places] = theirs.sampled_token_ids.long()
    output.num_sampled = output.num_sampled.index_copy(0, places, theirs.num_sampled)
    output.num_rejected = output.num_rejected.index_copy(0, places, theirs.num_rejected)
    if theirs.logprobs_tensors is not None:
        ids, values, ranks = theirs.logprobs_tensors[:3]
        output.logprobs_tensors.logprob_token_ids[rows, : ids.shape[1]] = ids.long()
        output.logprobs_tensors.logprobs[rows, : ids.shape[1]] = values
        output.logprobs_tensors.selected_token_ranks[rows] = ranks.long()

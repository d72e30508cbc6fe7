"""Stands where vLLM's rejection sampler does. Only the CUDA runner has one."""

from __future__ import annotations

import functools
import sys
from typing import Any

import torch

from ._sampler import Sampler


class Verifier:
    def __init__(self, sampler: Sampler, stock: Any) -> None:
        self._sampler, self.stock = sampler, stock
        self._gather_drafts = sys.modules[type(stock).__module__].gather_draft_sampled
        self._positions = stock.num_speculative_steps + 1
        logits = torch.zeros((1, 2, 1), device=sampler.device)
        drafts = logits.new_zeros((1, 1), dtype=torch.int32)
        self._verify = sampler.lpsd.prepare("verify", logits, drafts, **sampler.options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stock, name)

    def _draft_probs(self, draft_logits: Any, batch: Any) -> torch.Tensor:
        states = self._sampler.sampling_states
        temperatures = getattr(states, "draft_temperature", states.temperature).gpu
        temperature = temperatures[batch.idx_mapping][:, None, None]
        values = draft_logits.values[batch.idx_mapping].float()
        # A greedy drafter gives its best token all the probability.
        values -= values.amax(-1, keepdim=True)
        return values.div_(temperature.clamp(min=1e-20)).softmax(-1).flatten(0, 1)

    def __call__(self, logits: torch.Tensor, input_batch: Any, draft_logits: Any = None) -> Any:
        sampler, batch = self._sampler, input_batch
        drafts, positions = self._gather_drafts(
            batch.input_ids,
            batch.positions,
            batch.logits_indices,
            batch.expanded_idx_mapping,
            batch.expanded_local_pos,
            sampler.req_states.prefill_len.gpu,
        )
        bounds = batch.cu_num_logits[: batch.num_reqs + 1]
        accepted = bounds.new_empty(batch.num_reqs)
        tokens = bounds.new_empty((batch.num_reqs, self._positions), dtype=torch.int64)
        plan = sampler.plan_for(batch)
        step = plan.arguments | {
            "logits": logits,
            "offset": positions[bounds[:-1]] + 1,
            "cu_rows": bounds,
            "draft_tokens": drafts,
            "tokens": tokens,
            "accepted": accepted,
        }
        if draft_logits is not None:
            step["draft_probs"] = self._draft_probs(draft_logits, batch)
        sampler.complete_step(step, plan, batch, tokens)
        sampler.run(self._verify, plan, batch, step)

        output = sampler.make_output(tokens, None, None, *sampler.counts(accepted + 1, batch))
        stock = functools.partial(self.stock, draft_logits=draft_logits)
        sampler.complete_output(output, plan, batch, step, stock)
        return output

"""Stands where vLLM's sampler does, on its CUDA runner and its CPU one."""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from .._arrays import NDArray
from .._serving.engine import Engine
from .._serving.logprobs import empty_results, named_ids
from .._serving.requests import Requests, keeps_state, reads_history
from .._serving.tables import as_argument
from . import _logprobs, _requests
from ._handover import hand_over

# vLLM's sampler has this many logits processors of its own: bias, penalties and bad words.
_BUILT_IN_PROCESSORS = 3


def _on_device(state: Any) -> torch.Tensor:
    """The CUDA runner keeps state in objects with `gpu` and `np`, and the CPU one in tensors."""
    return getattr(state, "gpu", state)


def _on_host(state: Any) -> NDArray:
    array: NDArray = state.numpy() if isinstance(state, torch.Tensor) else state.np
    return array


@dataclasses.dataclass(slots=True)
class _Plan:
    """What a step needs that depends only on which requests it holds."""

    slots: bytes
    arguments: dict[str, Any]
    reads_history: bool
    keeps_state: bool
    handovers: NDArray
    # The most top entries that lpsd is asked for, or None if nobody wants log-probabilities.
    top: int | None
    # Whether nothing but the draw reads the logits.
    only_draws: bool
    # The tokens that a decoding step keeps and rejects.
    counts: tuple[torch.Tensor, torch.Tensor]
    # On the CPU, one array takes every step's tokens. A GPU's are copied out during the next step.
    tokens: tuple[torch.Tensor, NDArray] | None


class Sampler:
    """vLLM's sampler stays inside, with its state, which the runner and the drafters read."""

    def __init__(self, engine: Engine, runner: Any) -> None:
        self.stock, self._engine, self.device = runner.sampler, engine, runner.device
        self.lpsd, draw = engine.open(self.device)
        self.connected = self.lpsd._connected
        self._module = sys.modules[type(self.stock).__module__]
        self.make_output = self._module.SamplerOutput
        self._config, self._vocab = runner.vllm_config, runner.vocab_size
        self._apply_bitmask = runner.structured_outputs_worker.apply_grammar_bitmask
        self._mask_stride = runner.structured_outputs_worker.mask_stride
        self._bitmask: tuple[NDArray, NDArray] | None = None

        slots = runner.req_states.max_num_reqs
        self._requests = Requests(self.lpsd, slots, self.device)
        self._handed_over = np.zeros(slots, bool)
        self._named_ids: list[Sequence[int]] = [()] * slots
        self._plan: _Plan | None = None
        self._processor_applies = False
        for processor in self.stock.logits_processors[_BUILT_IN_PROCESSORS:]:
            processor.add_request = functools.partial(self._ask_processor, processor.add_request)

        self._ones = torch.ones(slots, dtype=torch.int32, device=self.device)
        self._zeros = torch.zeros_like(self._ones)
        self._status = as_argument(torch.empty_like(self._ones))
        # vLLM cannot fail one request from its sampler, and gives an empty row token 0 too.
        self.options = {"order": "vllm", "draw": draw, "error_token": 0, "check": False}
        # A batch whose seeds are all 0 passes no column of them.
        self.options |= {"seed": 0, "stream": 0}
        logits = torch.zeros((1, 1), device=self.device)
        self._sample = self.lpsd.prepare("sample", logits, **self.options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stock, name)

    def _ask_processor(self, add_request: Callable[..., bool], *args: Any) -> bool:
        applies = add_request(*args)
        self._processor_applies |= bool(applies)
        return applies

    def add_request(self, req_idx: int, sampling_params: Any) -> None:
        stock, config, params = self.stock, self._config, sampling_params
        self._processor_applies = False
        stock.add_request(req_idx, params)
        obstacle = _requests.obstacle(params, config.speculative_config is not None)
        obstacle = obstacle or _requests.thinking_obstacle(params, config)
        if self._processor_applies:
            obstacle = "a custom logits processor"
        extras = self._engine.extras(params.extra_args, self._vocab, obstacle)

        self._plan = None
        self._handed_over[req_idx] = obstacle is not None
        self._named_ids[req_idx] = () if obstacle else params.logprob_token_ids or ()
        if obstacle:
            self._engine.count_handover(obstacle)
            self._requests.set(req_idx, temperature=0.0)
            return
        # vLLM has drawn a seed if the request had none, and the same one on every rank.
        seed = _on_host(stock.sampling_states.seeds)[req_idx]
        prompt_len = int(_on_host(stock.req_states.prompt_len)[req_idx])
        arguments = _requests.arguments(
            params, prompt_len, stock.logprobs_mode, config.reasoning_config
        )
        self._requests.set(req_idx, seed=seed, **arguments, **extras)

    def _make_plan(self, batch: Any) -> _Plan:
        slots, count = batch.idx_mapping_np, batch.num_reqs
        arguments = self._requests.arguments(slots)
        handovers = np.flatnonzero(self._handed_over[slots])
        top = None
        if "logprobs" in arguments or (len(handovers) and self.stock.get_logprobs_dims(slots)):
            top = int(self._requests.records["logprobs"][slots].max())
        arguments |= {"slots": as_argument(batch.idx_mapping.clone()), "status": self._status}
        tokens = torch.empty((count, 1), dtype=torch.int64, device=self.device)
        return _Plan(
            slots=slots.tobytes(),
            arguments=arguments,
            reads_history=reads_history(arguments),
            keeps_state=keeps_state(arguments),
            handovers=handovers,
            top=top,
            only_draws=top is None and not len(handovers) and not self.stock.compute_nans,
            counts=(self._ones[:count], self._zeros[:count]),
            tokens=(tokens, tokens.numpy()) if tokens.is_cpu else None,
        )

    def plan_for(self, batch: Any) -> _Plan:
        if self._plan is None or self._plan.slots != batch.idx_mapping_np.tobytes():
            self._plan = self._make_plan(batch)
        return self._plan

    def note_bitmask(
        self, logits: torch.Tensor, batch: Any, request_ids: list[str], bitmask: NDArray
    ) -> None:
        """Takes the place of apply_grammar_bitmask, and leaves the mask to the draw if it can."""
        if not self.plan_for(batch).only_draws:
            self._apply_bitmask(logits, batch, request_ids, bitmask)
        elif request_ids:
            places = {request_id: place for place, request_id in enumerate(batch.req_ids)}
            mask_rows = np.full((batch.num_reqs, self._mask_stride), -1, np.int32)
            own_rows = np.arange(len(bitmask)).reshape(-1, self._mask_stride)
            mask_rows[[places[request_id] for request_id in request_ids]] = own_rows
            self._bitmask = bitmask, mask_rows

    def complete_step(self, step: dict[str, Any], plan: _Plan, batch: Any, tokens: Any) -> None:
        """Adds the arguments that only some steps need to those in `step`."""
        if plan.reads_history:
            step["history"] = _on_device(self.stock.req_states.all_token_ids)
            step["history_len"] = step["offset"]
        if plan.keeps_state:
            step["state"] = step["next_state"] = self._requests.states[batch.idx_mapping]
        if self._bitmask is not None:
            (step["bitmask"], mask_rows), self._bitmask = self._bitmask, None
            step["mask_rows"] = mask_rows[:, : tokens.shape[1]]
        if plan.top is not None:
            step |= empty_results(tokens, plan.top)
            step |= named_ids([self._named_ids[slot] for slot in batch.idx_mapping_np], self.device)

    def run(self, call: Callable[..., Any], plan: _Plan, batch: Any, step: dict[str, Any]) -> None:
        call(batch.num_reqs, **step)
        if plan.tokens:  # the step is on the CPU
            self._engine.log_failures(self._status[: batch.num_reqs])

    def complete_output(
        self, output: Any, plan: _Plan, batch: Any, step: dict[str, Any], stock: Callable[..., Any]
    ) -> None:
        """Adds all but lpsd's tokens to `output`, from the results in `step` and from `stock`."""
        logits = step["logits"]
        if plan.keeps_state:
            states, drew = self._requests.states, output.num_sampled[:, None] > 0
            states[batch.idx_mapping] = step["next_state"].where(drew, states[batch.idx_mapping])
        if self.stock.compute_nans:
            output.num_nans = self._module.get_num_nans(logits)
        if plan.top is not None:
            results = step | {"tokens": output.sampled_token_ids}
            output.logprobs_tensors = _logprobs.tensors(self.stock, logits, batch, results)
        if len(plan.handovers):
            hand_over(stock, logits, batch, plan.handovers, output)

    def counts(self, drawn: torch.Tensor, batch: Any) -> tuple[torch.Tensor, torch.Tensor]:
        """The tokens kept and rejected. A request in the middle of its prompt has neither."""
        prefill_len = _on_device(self.stock.req_states.prefill_len)
        counts: tuple[torch.Tensor, torch.Tensor] = self._module.get_num_sampled_and_rejected(
            drawn, batch.seq_lens, batch.cu_num_logits, batch.idx_mapping, prefill_len
        )
        return counts

    def __call__(self, logits: torch.Tensor, input_batch: Any) -> Any:
        batch, plan = input_batch, self.plan_for(input_batch)
        if plan.tokens:
            tokens, written = plan.tokens
        else:
            tokens = written = logits.new_empty((batch.num_reqs, 1), dtype=torch.int64)
        step = {"logits": logits, "offset": batch.seq_lens, "tokens": written, **plan.arguments}
        self.complete_step(step, plan, batch, tokens)
        self.run(self._sample, plan, batch, step)

        counts = self.counts(plan.counts[0].clone(), batch) if batch.has_prefill else plan.counts
        output = self.make_output(tokens, None, None, *counts)
        if plan.keeps_state or not plan.only_draws:
            self.complete_output(output, plan, batch, step, self.stock)
        return output

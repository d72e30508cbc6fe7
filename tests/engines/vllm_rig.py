"""vLLM's own sampler classes around a made-up batch, with no model and no server."""

import dataclasses
import os
from types import SimpleNamespace

import launch

os.environ.update(launch.vllm_env("cuda"))

import numpy as np
import torch
import vllm.v1.worker.cpu.shm  # noqa: F401 - it makes the CUDA runner's buffers work on a CPU
from vllm.v1.sample.ops import topk_topp_sampler
from vllm.v1.worker.cpu import input_batch as cpu_batch
from vllm.v1.worker.cpu.sampler import CPUSampler
from vllm.v1.worker.cpu.states import CPURequestState
from vllm.v1.worker.cpu.structured_outputs import CPUStructuredOutputsWorker
from vllm.v1.worker.gpu import input_batch as gpu_batch
from vllm.v1.worker.gpu.sample.sampler import Sampler
from vllm.v1.worker.gpu.spec_decode.rejection_sampler import RejectionSampler
from vllm.v1.worker.gpu.states import RequestState
from vllm.v1.worker.gpu.structured_outputs import StructuredOutputsWorker

from lpsd.vllm import _hooks

VOCAB, SLOTS, LENGTH = 96, 16, 64
CPU = torch.device("cpu")
torch.compiler.set_stance("force_eager")
# 0.35's top-k kernel does not run under the interpreter, so the stock sampler uses its other one.
topk_topp_sampler.HAS_TRITON = False


@dataclasses.dataclass
class Request:
    params: object
    prompt: list = (1, 2, 3)
    output: list = ()
    drafts: list = ()
    unread: int = 0  # the prompt's tokens that are left for later steps


def _make(kind, **offered):
    """The releases differ in which of these their classes take."""
    taken = kind.__init__.__code__.co_varnames
    return kind(**{name: value for name, value in offered.items() if name in taken})


def make_runner(kind, drafts=0, reasoning=None, **options):
    """What lpsd reads of a runner. `kind` is "cpu" or "cuda", and `options` are the sampler's."""
    speculation = SimpleNamespace(
        num_speculative_tokens=drafts,
        enable_adaptive_verification=False,
        rejection_sample_method="standard",
        draft_temperature_scale=None,
        fly_entropy_threshold=0,
        fly_entropy_top_k=0,
    )
    config = SimpleNamespace(
        speculative_config=speculation if drafts else None,
        reasoning_config=reasoning,
        structured_outputs_config=SimpleNamespace(reasoning_parser=""),
        watermark_config=None,
    )
    shared = {
        "max_num_reqs": SLOTS,
        "max_model_len": LENGTH,
        "max_num_batched_tokens": LENGTH * SLOTS,
        "max_num_logits": SLOTS * (drafts + 1),
        "num_speculative_steps": drafts,
        "mask_stride": drafts + 1,
        "vocab_size": VOCAB,
        "device": CPU,
    }
    states, sampler, masks = {
        "cpu": (CPURequestState, CPUSampler, CPUStructuredOutputsWorker),
        "cuda": (RequestState, Sampler, StructuredOutputsWorker),
    }[kind]
    runner = SimpleNamespace(kind=kind, vllm_config=config, batch_sharder=None, **shared)
    runner.req_states = _make(states, **shared)
    runner.sampler = _make(
        sampler, vllm_config=config, req_states=runner.req_states, **shared, **options
    )
    runner.structured_outputs_worker = _make(masks, **shared)
    runner.rejection_sampler = drafts and RejectionSampler(runner.sampler, speculation, CPU)
    runner.model = SimpleNamespace(compute_logits=None)
    runner.model_config = SimpleNamespace(head_dtype=torch.float32)
    return runner


class Rig:
    def __init__(self, runner):
        self.runner = runner
        self.stock = SimpleNamespace(**vars(runner))
        self._stock_mask = runner.structured_outputs_worker.apply_grammar_bitmask
        _hooks.install(runner)

    def admit(self, requests):
        """The requests replace all earlier ones, and take over their slots."""
        states = self.runner.req_states
        for name in list(states.req_id_to_index):
            states.remove_request(name)
        for index, request in enumerate(requests):
            tokens = [*request.prompt, *request.output]
            states.add_request(str(index), len(request.prompt), tokens, 0, LENGTH)
            self.runner.sampler.add_request(states.req_id_to_index[str(index)], request.params)
        if self.runner.kind == "cuda":
            states.apply_staged_writes()
            self.runner.sampler.apply_staged_writes()
            # Drafts are made only past the prefill, so the output must not count as one.
            states.prefill_len.np[:] = states.prompt_len.np
            states.prefill_len.copy_to_uva()
        self.batch = self._batch(requests)

    def _batch(self, requests):
        names = [str(index) for index in range(len(requests))]
        slots = np.array([self.runner.req_states.req_id_to_index[name] for name in names])
        fed = [[(*r.prompt, *r.output)[-1 - r.unread], *r.drafts] for r in requests]
        counts = [len(tokens) for tokens in fed]
        ends = [len(r.prompt) + len(r.output) + len(r.drafts) - r.unread for r in requests]
        bounds = np.cumsum([0, *counts], dtype=np.int32)
        module = cpu_batch if self.runner.kind == "cpu" else gpu_batch
        buffers = module.InputBuffers(SLOTS, LENGTH * SLOTS, CPU)
        return dataclasses.replace(
            module.InputBatch.make_dummy(len(requests), len(requests), buffers),
            req_ids=names,
            idx_mapping=torch.tensor(slots),
            idx_mapping_np=slots,
            expanded_idx_mapping=torch.tensor(slots.repeat(counts)),
            expanded_local_pos=torch.cat([torch.arange(count) for count in counts]).int(),
            seq_lens=torch.tensor(ends).int(),
            seq_lens_cpu_upper_bound=torch.tensor(ends).int(),
            has_prefill=any(r.unread for r in requests),
            input_ids=torch.tensor([token for tokens in fed for token in tokens]).int(),
            positions=torch.cat([torch.arange(end - n, end) for end, n in zip(ends, counts)]),
            logits_indices=torch.arange(bounds[-1]),
            cu_num_logits=torch.tensor(bounds),
            cu_num_logits_np=bounds,
        )

    def step(self, logits, stock=False, grammar=None, draft_logits=None):
        """As the runner's `sample` does. `grammar` is (request ids, bitmask)."""
        runner, logits = self.stock if stock else self.runner, logits.clone()
        if grammar:
            ours = runner.structured_outputs_worker.apply_grammar_bitmask
            (self._stock_mask if stock else ours)(logits, self.batch, *grammar)
        if len(logits) == self.batch.num_reqs:
            return runner.sampler(logits, self.batch)
        return runner.rejection_sampler(logits, self.batch, draft_logits)

"""Puts lpsd's step in place of SGLang's pipeline of penalties, masks, bias and sampler."""

from __future__ import annotations

import functools
from typing import Any

from .._serving import extras
from .._serving.engine import Engine, log

SGLANG = Engine("SGLang", "sglang", "1.0.1")


def add_backend() -> None:
    """This runs for everyone who has installed lpsd, so it changes no release that differs."""
    try:
        from sglang.srt.layers.sampler import Sampler, register_sampler_backend
        from sglang.srt.runtime_context import get_server_args, get_spec
        from sglang.srt.sampling.sampling_params import SamplingParams
    except ImportError as error:
        raise SGLANG.refusal(error) from error
    normalize, verify = SamplingParams.normalize, SamplingParams.verify
    SGLANG.require_parameters(normalize, "tokenizer")
    SGLANG.require_parameters(verify, "vocab_size")

    def chosen() -> bool:
        return bool(get_server_args().sampling_backend == "lpsd")

    def make_sampler() -> Any:
        """SGLang gets its own sampler, which stays for what lpsd cannot do."""
        if chosen():
            install()
        return Sampler()

    def has_extras(params: Any) -> bool:
        given = params.custom_params
        return isinstance(given, dict) and bool(extras.named_in(given)) and chosen()

    # These two run in the front end, which can refuse a request.
    def normalize_extras(params: Any, tokenizer: Any) -> None:
        normalize(params, tokenizer)
        if has_extras(params):
            params.custom_params = extras.with_breaker_ids(params.custom_params, tokenizer)

    def verify_extras(params: Any, vocab_size: int) -> None:
        verify(params, vocab_size)
        if has_extras(params):
            name = next(iter(extras.checked(params.custom_params, vocab_size)))
            if get_spec().speculative_algorithm is not None:
                raise ValueError(f"{name} does not work with speculative decoding")

    SamplingParams.normalize, SamplingParams.verify = normalize_extras, verify_extras
    register_sampler_backend("lpsd", make_sampler)
    # With --device cpu or deterministic inference, SGLang replaces any backend by this one.
    register_sampler_backend("pytorch", make_sampler)


def _check_hooks() -> None:
    from sglang.srt.layers.sampler import Sampler
    from sglang.srt.sampling.sampling_batch_info import SamplingBatchInfo
    from sglang.srt.sampling.sampling_params_pool import SamplingParamsPool
    from sglang.srt.sampling.sampling_pipeline import SamplingPipeline

    SGLANG.require_parameters(
        SamplingPipeline.sample,
        "logits_output forward_batch observer graph_token_ids uncommitted_output_ids",
    )
    SGLANG.require_parameters(
        Sampler.forward,
        """logits_output sampling_info return_logprob top_logprobs_nums token_ids_logprobs
        positions logprob_logits""",
    )
    SGLANG.require_parameters(SamplingParamsPool.__init__, "num_rows vocab_size device")
    SGLANG.require_parameters(SamplingParamsPool.write, "reqs")
    SGLANG.require_parameters(SamplingParamsPool.gather, "req_pool_indices req_pool_indices_cpu")
    SGLANG.require_names(Sampler, "_sync_token_ids_across_tp")
    SGLANG.require_names(SamplingBatchInfo, "temperatures sampling_seeds penalties grammars facts")


@functools.cache
def install() -> None:
    try:
        _check_hooks()
        from sglang.srt.runtime_context import get_exec, get_spec
        from sglang.srt.sampling.sampling_params_pool import SamplingParamsPool
        from sglang.srt.sampling.sampling_pipeline import SamplingPipeline

        from ._sampler import Sampler
    except (AttributeError, ImportError) as error:
        raise SGLANG.refusal(error) from error

    if get_exec().deterministic.rl_on_policy_target is not None:
        log.warning("lpsd is off, since --rl-on-policy-target needs SGLang's own sampler")
        return
    if get_spec().speculative_algorithm is not None:
        log.warning("lpsd draws each request's first token, and SGLang verifies the drafts")
    init, write = SamplingParamsPool.__init__, SamplingParamsPool.write
    gather, sample = SamplingParamsPool.gather, SamplingPipeline.sample

    def init_with_sampler(pool: Any, num_rows: int, vocab_size: int, device: Any) -> None:
        init(pool, num_rows, vocab_size, device)
        pool.lpsd = Sampler(SGLANG, num_rows, vocab_size, pool.table.values.device)

    def write_both(pool: Any, reqs: Any) -> None:
        write(pool, reqs)
        for request in reqs:
            pool.lpsd.admit(request)

    # A decoding step is not told its slots on the host. They travel on a tensor of the gathered
    # rows, since SGLang copies only the declared fields of the objects around it.
    def gather_with_slots(pool: Any, req_pool_indices: Any, req_pool_indices_cpu: Any) -> Any:
        rows = gather(pool, req_pool_indices, req_pool_indices_cpu)
        if len(req_pool_indices_cpu):
            rows.temperatures.lpsd = pool.lpsd, req_pool_indices_cpu.numpy().copy()
        return rows

    def sample_with_lpsd(pipeline: Any, logits_output: Any, forward_batch: Any, **step: Any) -> Any:
        sampler, slots = getattr(forward_batch.sampling_info.temperatures, "lpsd", (None, None))
        if sampler is None:  # a step with no requests, or one that SGLang makes up
            if len(logits_output.next_token_logits):
                SGLANG.count_handover("a batch that SGLang made itself")
            return sample(pipeline, logits_output, forward_batch, **step)
        if step["graph_token_ids"] is not None:  # the model's CUDA graph has drawn already
            tokens = sample(pipeline, logits_output, forward_batch, **step)
            sampler.history.append(slots, tokens)
            return tokens
        return sampler.sample(pipeline.sampler, logits_output, forward_batch, slots, step)

    SamplingParamsPool.__init__, SamplingParamsPool.write = init_with_sampler, write_both
    SamplingParamsPool.gather, SamplingPipeline.sample = gather_with_slots, sample_with_lpsd

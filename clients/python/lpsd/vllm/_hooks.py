"""Puts lpsd's sampler into a vLLM worker, and its grammars into the engine's core."""

from __future__ import annotations

import functools
import logging
import sys
from typing import Any

from .._serving import extras
from .._serving.engine import Engine, log, setting

VLLM = Engine("vLLM", "vllm", "0.35 and 0.36")

_BATCH_FIELDS = """req_ids num_reqs idx_mapping idx_mapping_np expanded_idx_mapping
    expanded_local_pos seq_lens seq_lens_cpu_upper_bound has_prefill input_ids positions
    logits_indices cu_num_logits cu_num_logits_np"""


def hook_validation() -> None:
    """Has the front end refuse a request whose extra arguments lpsd would not apply."""
    from vllm.exceptions import VLLMValidationError
    from vllm.sampling_params import SamplingParams

    from . import _requests

    verify = SamplingParams.verify
    VLLM.require_parameters(
        verify, "model_config speculative_config structured_outputs_config tokenizer"
    )

    @functools.wraps(verify)
    def verify_extras(
        params: Any,
        model_config: Any,
        speculative_config: Any,
        structured_outputs_config: Any,
        tokenizer: Any,
    ) -> None:
        verify(params, model_config, speculative_config, structured_outputs_config, tokenizer)
        if not (named := extras.named_in(params.extra_args)):
            return
        if obstacle := _requests.obstacle(params, speculative_config is not None):
            raise VLLMValidationError(f"{next(iter(named))} does not work with {obstacle}")
        try:
            params.extra_args = extras.with_breaker_ids(params.extra_args, tokenizer)
            extras.checked(params.extra_args, model_config.get_vocab_size())
        except ValueError as error:
            raise VLLMValidationError(str(error)) from error

    SamplingParams.verify = verify_extras


def hook_workers() -> None:
    from vllm.v1.worker.worker_base import WorkerWrapperBase

    VLLM.require_names(WorkerWrapperBase, "init_device")
    init_device = WorkerWrapperBase.init_device
    # vLLM gives its logger handlers and a level only after it has loaded the plugins.
    log.parent = logging.getLogger("vllm")

    # The runner exists from here on. Naming its class sooner would import it in the front end too.
    @functools.wraps(init_device)
    def init_device_and_hook(wrapper: Any) -> None:
        init_device(wrapper)
        runner = wrapper.worker.model_runner
        load_model = runner.load_model

        def load_model_and_install(*args: Any, **kwargs: Any) -> None:
            load_model(*args, **kwargs)
            install(runner)

        runner.load_model = load_model_and_install

    WorkerWrapperBase.init_device = init_device_and_hook


def hook_grammars() -> None:
    """With LPSD_GRAMMAR=1, offers each grammar to lpsd before the backend that vLLM chose."""
    if setting("LPSD_GRAMMAR", "0", ("0", "1")) == "0":
        return
    try:
        from vllm.v1.core.sched.scheduler import Scheduler
        from vllm.v1.structured_output import StructuredOutputManager
        from vllm.v1.structured_output.backend_types import StructuredOutputBackend

        from . import _backend
        from ._grammar import Grammar
    except ImportError as error:
        raise VLLM.refusal(error) from error

    VLLM.require_names(StructuredOutputManager, "_get_backend")
    VLLM.require_parameters(StructuredOutputManager._get_backend, "backend_name")
    VLLM.require_parameters(
        StructuredOutputBackend.compile_grammar, "request_type grammar_spec stop_token_ids"
    )
    if missing := Grammar.__abstractmethods__:
        raise VLLM.refusal(f"its grammars need {', '.join(sorted(missing))}")
    VLLM.require_names(Scheduler, "_free_blocks")
    init, free_blocks = StructuredOutputManager.__init__, Scheduler._free_blocks
    VLLM.require_parameters(init, "vllm_config")
    VLLM.require_parameters(free_blocks, "request")

    @functools.wraps(init)
    def init_and_install(manager: Any, vllm_config: Any) -> None:
        init(manager, vllm_config)
        if not vllm_config.model_config.skip_tokenizer_init:
            _backend.install(manager)

    # vLLM refers to its last request until another comes, which would keep that grammar in use.
    @functools.wraps(free_blocks)
    def free_blocks_and_constraint(scheduler: Any, request: Any) -> None:
        free_blocks(scheduler, request)
        grammar = getattr(request.structured_output_request, "grammar", None)
        if isinstance(grammar, Grammar):
            grammar.close()

    StructuredOutputManager.__init__ = init_and_install
    Scheduler._free_blocks = free_blocks_and_constraint


def _obstacle(runner: Any) -> str | None:
    """A setting that needs vLLM's own sampler for every request."""
    config = runner.vllm_config
    if config.watermark_config is not None:
        return "watermarking"
    if type(runner.sampler).__name__ not in ("Sampler", "CPUSampler"):
        return f"the model's {type(runner.sampler).__name__}"
    if runner.sampler.return_sampling_mask:
        return "--return-sampling-mask"
    if drafts := config.speculative_config:
        if drafts.enable_adaptive_verification:
            return "adaptive verification"
        if drafts.rejection_sample_method != "standard":
            return f"{drafts.rejection_sample_method} verification"
        if runner.batch_sharder is not None and drafts.draft_sample_method != "greedy":
            return "sharded draft logits"
    return None


def _check_hooks(runner: Any) -> None:
    stock = runner.sampler
    VLLM.require_names(stock, "sampling_states logits_processors logprobs_mode compute_nans")
    VLLM.require_names(stock, "get_logprobs_dims")
    VLLM.require_names(runner.req_states, "all_token_ids prompt_len prefill_len max_num_reqs")
    VLLM.require_parameters(stock.add_request, "req_idx sampling_params")
    VLLM.require_parameters(stock.__call__, "logits input_batch")
    VLLM.require_parameters(
        stock.apply_sampling_params,
        """logits expanded_idx_mapping idx_mapping idx_mapping_np pos input_ids expanded_local_pos
        seq_lens_upper_bound_np skip_top_k_top_p""",
    )
    VLLM.require_parameters(
        runner.structured_outputs_worker.apply_grammar_bitmask,
        "logits input_batch grammar_req_ids grammar_bitmask",
    )
    module = sys.modules[type(stock).__module__]
    VLLM.require_names(module, "get_num_nans get_num_sampled_and_rejected")
    VLLM.require_names(module.InputBatch, _BATCH_FIELDS)
    VLLM.require_parameters(
        module.SamplerOutput,
        """sampled_token_ids logprobs_tensors num_nans num_sampled num_rejected
        sampling_mask_tensors""",
    )
    if runner.vllm_config.speculative_config:
        VLLM.require_parameters(
            runner.rejection_sampler.__call__, "logits input_batch draft_logits"
        )


def install(runner: Any) -> None:
    VLLM.require_names(runner, "sampler req_states structured_outputs_worker")
    if runner.sampler is None:  # a pooling model, or an early stage of a pipeline
        return
    try:
        if obstacle := _obstacle(runner):
            log.warning("lpsd is off, since %s needs vLLM's own sampler", obstacle)
            return
        _check_hooks(runner)
        from ._head import write_logits_in_place
        from ._sampler import Sampler
        from ._verifier import Verifier
    except (AttributeError, ImportError) as error:
        raise VLLM.refusal(error) from error

    sampler = runner.sampler = Sampler(VLLM, runner)
    runner.structured_outputs_worker.apply_grammar_bitmask = sampler.note_bitmask
    if runner.vllm_config.speculative_config:
        runner.rejection_sampler = Verifier(sampler, runner.rejection_sampler)
    if runner.device.type == "cpu" and sampler.connected:
        write_logits_in_place(runner, sampler.lpsd)

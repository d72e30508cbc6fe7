"""Turns an SGLang request into lpsd's arguments."""

from __future__ import annotations

from typing import Any

from sglang.srt.environ import envs
from sglang.srt.layers.sampler import SGLANG_RETURN_ORIGINAL_LOGPROB
from sglang.srt.runtime_context import get_spec
from sglang.srt.sampling.penalties import _stop_token_ids, uses_penalty
from sglang.srt.sampling.sampling_params import TOP_K_ALL
from sglang.srt.sampling.sampling_params_pool import _deterministic, _seed

from .._serving.requests import MASKED, MOST_LOGPROBS, SCALED


def _top_logprobs(request: Any) -> int:
    return int(request.logprob.top_logprobs_num) if request.return_logprob else 0


def obstacle(request: Any) -> str | None:
    """What a request asks for that only SGLang's sampler can draw with."""
    if request.return_sampling_mask:
        return "return_sampling_mask"
    named = request.logprob.token_ids_logprob if request.return_logprob else None
    if max(_top_logprobs(request), len(named) if isinstance(named, list) else 0) > MOST_LOGPROBS:
        return f"more than {MOST_LOGPROBS} logprobs"
    return None


def edit_obstacle(request: Any) -> str | None:
    """Why SGLang must apply a request's penalties, mask and bias. lpsd then still draws."""
    params = request.sampling_params
    bias = params.logit_bias or {}
    if request.custom_logit_processor:
        return "a custom logit processor"
    if envs.SGLANG_SANITIZE_NAN_LOGITS.get():
        return "SGLANG_SANITIZE_NAN_LOGITS"
    # SGLang applies the repetition penalty after the other penalties and before the bias.
    if params.repetition_penalty != 1 and (
        params.frequency_penalty or params.presence_penalty or bias
    ):
        return "repetition_penalty beside another penalty or logit_bias"
    if uses_penalty(params) and get_spec().speculative_algorithm is not None:
        return "penalties under speculative decoding"
    if SGLANG_RETURN_ORIGINAL_LOGPROB and request.return_logprob and (uses_penalty(params) or bias):
        return "penalties or logit_bias under SGLANG_RETURN_ORIGINAL_LOGPROB"
    return None


def draw_arguments(request: Any) -> dict[str, Any]:
    params = request.sampling_params
    found = {
        # SGLang writes a greedy request as top_k 1.
        "temperature": 0.0 if params.top_k == 1 else params.temperature,
        "top_k": params.top_k if 1 < params.top_k < TOP_K_ALL else 0,
        "top_p": params.top_p,
        "min_p": params.min_p,
        # A request without a seed was given one before it was sent to the ranks.
        "seed": _seed(request, _deterministic()),
    }
    if request.return_logprob:
        found["logprobs"] = _top_logprobs(request)
        found["logprobs_mode"] = MASKED if SGLANG_RETURN_ORIGINAL_LOGPROB else SCALED
    return found


def edit_arguments(request: Any, vocab: int) -> dict[str, Any]:
    """A step's `offset` is the sequence's length, so it counts the prompt."""
    params, prompt_len = request.sampling_params, len(request.origin_input_ids)
    bias = {int(token): value for token, value in (params.logit_bias or {}).items()}
    found = {
        "repetition_penalty": params.repetition_penalty,
        "frequency_penalty": params.frequency_penalty,
        "presence_penalty": params.presence_penalty,
        "bias_ids": list(bias),
        "bias_values": list(bias.values()),
    }
    if uses_penalty(params):
        found["repetition_from"] = found["count_from"] = prompt_len
    if params.min_new_tokens:
        found["min_tokens"] = prompt_len + params.min_new_tokens
        found["stop_ids"] = _stop_token_ids(request, vocab)
    return found

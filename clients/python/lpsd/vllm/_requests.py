"""Turns vLLM's SamplingParams into lpsd's arguments."""

from __future__ import annotations

import math
from typing import Any

from vllm.sampling_params import SamplingParams

from .._serving.requests import MOST_LOGPROBS, PROCESSED, RAW, SCALED

# The fields that lpsd applies, and then those that do not bear on the sampler.
_KNOWN = """temperature top_k top_p min_p seed repetition_penalty frequency_penalty presence_penalty
    min_tokens logit_bias allowed_token_ids bad_words logprobs logprob_token_ids structured_outputs
    thinking_token_budget extra_args

    n stop stop_token_ids ignore_eos max_tokens prompt_logprobs prompt_logprob_token_ids
    prompt_logprob_start flat_logprobs detokenize skip_special_tokens spaces_between_special_tokens
    include_stop_str_in_output output_kind stream_interval skip_clone output_text_buffer_length
    skip_reading_prefix_cache repetition_detection routed_experts_prompt_start watermarking"""

# A request that sets any other field goes to vLLM's sampler, so a new release's is never ignored.
_UNKNOWN_DEFAULTS: dict[str, Any] = {
    name: getattr(SamplingParams(), name)
    for name in SamplingParams.__struct_fields__
    if name not in _KNOWN.split() and not name.startswith("_")
}


def obstacle(params: Any, with_drafts: bool) -> str | None:
    """What a request asks for that lpsd cannot do."""
    for name, default in _UNKNOWN_DEFAULTS.items():
        if getattr(params, name) != default:
            return name
    if params.logprobs is not None and not 0 <= params.logprobs <= MOST_LOGPROBS:
        return f"more than {MOST_LOGPROBS} logprobs"
    if params.logprob_token_ids and with_drafts:
        return "logprob_token_ids under speculative decoding"
    if not all(value < math.inf for value in (params.logit_bias or {}).values()):
        return "an infinite logit_bias"
    return None


def thinking_obstacle(params: Any, config: Any) -> str | None:
    """vLLM forces a thought's end past every ban, and may force other tokens than it looks for."""
    if params.thinking_token_budget is None:
        return None
    markers, grammars = config.reasoning_config, config.structured_outputs_config
    if markers.reasoning_end_token_ids != markers.natural_reasoning_end_token_ids:
        return "thinking_token_budget and a message at its end"
    grammar_waits = grammars.reasoning_parser and not grammars.enable_in_reasoning
    if params.allowed_token_ids or (params.structured_outputs and not grammar_waits):
        return "thinking_token_budget and a constrained thought"
    return None


def _logprobs(params: Any, mode: str) -> dict[str, int]:
    if params.num_logprobs is None:
        return {}
    # vLLM's greedy rows keep their whole distribution, where lpsd's "processed" keeps one token.
    processed = PROCESSED if params.temperature > 0 else SCALED
    return {
        "logprobs": 0 if params.logprob_token_ids else params.logprobs,
        "logprobs_mode": RAW if mode.startswith("raw") else processed,
    }


def arguments(params: Any, prompt_len: int, logprobs_mode: str, markers: Any) -> dict[str, Any]:
    """All but the seed. A step's `offset` is the sequence's length, so it counts the prompt."""
    bias = params.logit_bias or {}
    found = _logprobs(params, logprobs_mode) | {
        "temperature": params.temperature,
        "top_k": min(max(params.top_k, 0), 1 << 31),
        "top_p": params.top_p,
        "min_p": params.min_p,
        "repetition_penalty": params.repetition_penalty,
        "frequency_penalty": params.frequency_penalty,
        "presence_penalty": params.presence_penalty,
        "bias_ids": list(bias),
        "bias_values": list(bias.values()),
        "allowed_ids": params.allowed_token_ids,
    }
    if params.frequency_penalty or params.presence_penalty:
        found["count_from"] = prompt_len
    if params.min_tokens:
        found["min_tokens"] = prompt_len + params.min_tokens
        found["stop_ids"] = list(params.all_stop_token_ids)
    if params.bad_words_token_ids:
        found["bad_words"] = [token for word in params.bad_words_token_ids for token in (*word, -1)]
        found["sequence_from"] = prompt_len
    if params.thinking_token_budget is not None:
        found["thinking_budget"] = min(params.thinking_token_budget, 1 << 31)
        found["thinking_start"] = markers.reasoning_start_token_ids
        found["thinking_end"] = markers.reasoning_end_token_ids
    return found

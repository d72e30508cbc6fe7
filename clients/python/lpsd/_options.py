"""The keywords of each call, for type checkers. A test holds them to arguments.def."""

from __future__ import annotations

from typing import Any, TypedDict


class MaskOptions(TypedDict, total=False):
    """Those of `apply_token_bitmask`."""

    constraints: Any
    timeout: float | None
    cuda_stream: Any


class Tables(TypedDict, total=False):
    """Those that name lists which stay in place."""

    bias_ids: Any
    bias_values: Any
    bias_rows: Any
    bias_start: Any
    bias_len: Any
    history_rows: Any
    history_start: Any
    history_len: Any
    stop_rows: Any
    stop_start: Any
    stop_len: Any


class Shared(MaskOptions, Tables, total=False):
    """Those that `filter`, `score`, `sample` and `verify` share."""

    order: Any
    top_p_rule: Any
    probs: Any
    valid_vocab: Any
    rows: Any
    mask_rows: Any
    bias: Any
    history: Any
    repetition_penalty: Any
    frequency_penalty: Any
    presence_penalty: Any
    repetition_from: Any
    count_from: Any
    stop_ids: Any
    min_tokens: Any
    commit: bool
    check: bool
    temperature: Any
    top_k: Any
    top_p: Any
    min_p: Any
    seed: Any
    offset: Any
    stream: Any


class FilterOptions(Shared, total=False):
    """Those of `filter`. It ignores `seed`, `stream` and `commit`."""

    status: Any


class Options(Shared, total=False):
    """Those of `sample`, `score` and `verify`. `score` ignores `seed`, `stream` and `commit`."""

    logprobs: Any
    logprobs_mode: Any
    out: Any

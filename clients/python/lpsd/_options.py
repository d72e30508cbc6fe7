"""The keywords of each call, for type checkers. A test holds them to arguments.def."""

from __future__ import annotations

from typing import Any, TypedDict


class CallOptions(TypedDict, total=False):
    """Those of every operation."""

    constraints: Any
    timeout: float | None
    cuda_stream: Any
    workspace: Any


class MaskOptions(CallOptions, total=False):
    """Those of `apply_token_bitmask`."""

    slots: Any


class Tables(TypedDict, total=False):
    """Those that name lists which stay in place."""

    bias_ids: Any
    bias_values: Any
    sequence_ids: Any
    sequence_values: Any
    history_rows: Any
    history_start: Any
    history_len: Any
    bias_rows: Any
    bias_start: Any
    bias_len: Any
    stop_rows: Any
    stop_start: Any
    stop_len: Any
    allowed_rows: Any
    allowed_start: Any
    allowed_len: Any
    bad_words_rows: Any
    bad_words_start: Any
    bad_words_len: Any
    sequence_rows: Any
    sequence_start: Any
    sequence_len: Any
    ngram_exempt_rows: Any
    ngram_exempt_start: Any
    ngram_exempt_len: Any
    dry_breakers_rows: Any
    dry_breakers_start: Any
    dry_breakers_len: Any
    thinking_start_rows: Any
    thinking_start_start: Any
    thinking_start_len: Any
    thinking_end_rows: Any
    thinking_end_start: Any
    thinking_end_len: Any


class Cuts(TypedDict, total=False):
    """Those of the rarer samplers."""

    top_n_sigma: Any
    top_h: Any
    typical_p: Any
    epsilon_cutoff: Any
    eta_cutoff: Any
    min_keep: Any
    xtc_probability: Any
    xtc_threshold: Any
    dynatemp_range: Any
    dynatemp_exponent: Any
    mirostat: Any
    mirostat_tau: Any
    mirostat_eta: Any
    adaptive_target: Any
    adaptive_decay: Any
    state: Any
    chain: Any
    chain_rows: Any
    chain_start: Any
    chain_len: Any


class Rules(Tables, Cuts, total=False):
    """Those that every operation but `apply_token_bitmask` takes by keyword alone."""

    draw: Any
    slots: Any
    allowed_ids: Any
    bad_words: Any
    sequence_bias: Any
    sequence_from: Any
    no_repeat_ngram_size: Any
    ngram_from: Any
    ngram_exempt: Any
    dry_multiplier: Any
    dry_base: Any
    dry_allowed_length: Any
    dry_from: Any
    dry_breakers: Any
    thinking_budget: Any
    thinking_start: Any
    thinking_end: Any


class DrawOptions(TypedDict, total=False):
    """Those that only `sample` and `verify` take."""

    error_token: Any
    kept: int | None


class MoreOptions(Rules, DrawOptions, total=False):
    """Those of `sample` that follow its named parameters."""

    token_ids: Any
    entropy: bool
    workspace: Any


class Shared(CallOptions, Rules, total=False):
    """Those that `filter`, `score` and `verify` share with `sample`."""

    temperature: Any
    top_k: Any
    top_p: Any
    min_p: Any
    seed: Any
    offset: Any
    stream: Any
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


class FilterOptions(Shared, total=False):
    """Those of `filter`. It ignores `draw` and `commit`, and only XTC uses its `seed`."""

    status: Any


class Options(Shared, total=False):
    """Those of `score`. It ignores `draw` and `commit`, and only XTC uses its `seed`."""

    logprobs: Any
    logprobs_mode: Any
    entropy: bool
    out: Any


class VerifyOptions(Options, DrawOptions, total=False):
    """Those of `verify`."""

    cu_rows: Any
    max_drafts: int | None
    draft_parents: Any

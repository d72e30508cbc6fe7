"""transformers' logits processors: which run inside lpsd, and how the others run in torch."""

from __future__ import annotations

import math
from typing import Any

import torch
from transformers import generation

# The warpers that lpsd replaces, from the last in transformers' order to the first: each one's
# class, its attribute, and lpsd's option.
_WARPERS = (
    (generation.EtaLogitsWarper, "epsilon", "eta_cutoff"),
    (generation.EpsilonLogitsWarper, "epsilon", "epsilon_cutoff"),
    (generation.TypicalLogitsWarper, "mass", "typical_p"),
    (generation.MinPLogitsWarper, "min_p", "min_p"),
    (generation.TopPLogitsWarper, "top_p", "top_p"),
    (generation.TopKLogitsWarper, "top_k", "top_k"),
    (generation.TopHLogitsWarper, "top_h", "top_h"),
    (generation.TemperatureLogitsWarper, "temperature", "temperature"),
)
_LONGEST_NGRAM = 1024


class _UnpaddedRepetition:
    """The repetition penalty of transformers 5.23 and later, which leaves the padding out."""

    def __init__(self, stock: Any, padding: Any) -> None:
        self.stock, self.penalty, self.prompt_ignore_length = stock, stock.penalty, padding

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        positions = torch.arange(input_ids.shape[1], device=input_ids.device)
        real = positions >= self.prompt_ignore_length[:, None]
        return self.stock(input_ids.where(real, input_ids[:, -1:]), scores)


def without_padding(processors: list[Any], input_ids: Any, mask: Any) -> list[Any]:
    """Keeps a prompt's left padding from the penalty, so that the batch cannot change its text."""
    if mask is None or mask.shape != input_ids.shape:
        return list(processors)
    padding = (mask != 0).int().argmax(dim=1).to(input_ids.device)
    return [
        _UnpaddedRepetition(processor, padding)
        if type(processor) is generation.RepetitionPenaltyLogitsProcessor
        and processor.prompt_ignore_length is None
        else processor
        for processor in processors
    ]


def _take_ban(processor: Any, options: dict[str, Any], prompt_length: int) -> bool:
    """Adds a ban to lpsd's options, if lpsd has it. Bans and edits may run in any order."""
    kind = type(processor)
    if kind is generation.SuppressTokensLogitsProcessor:
        words = [[token] for token in processor.suppress_tokens.tolist()]
        options["bad_words"] = options.get("bad_words", []) + words
    elif kind is generation.NoBadWordsLogitsProcessor:
        words = [list(map(int, word)) for word in processor.sequence_bias]
        options["bad_words"] = options.get("bad_words", []) + words
    elif kind is generation.NoRepeatNGramLogitsProcessor and processor.ngram_size <= _LONGEST_NGRAM:
        return bool(
            options.setdefault("no_repeat_ngram_size", processor.ngram_size) == processor.ngram_size
        )
    elif kind in (
        generation.MinLengthLogitsProcessor,
        generation.MinNewTokensLengthLogitsProcessor,
    ):
        eos = processor.eos_token_id.flatten().tolist()
        if options.setdefault("stop_ids", eos) != eos:
            return False
        if kind is generation.MinLengthLogitsProcessor:
            length = processor.min_length
        else:
            length = processor.prompt_length_to_skip + processor.min_new_tokens
        options["min_tokens"] = max(options.get("min_tokens", 0), length - prompt_length)
    else:
        return False
    return True


def _take_edit(processor: Any, options: dict[str, Any]) -> bool:
    """As _take_ban. lpsd has one of each edit, and adds sequence biases before the penalty."""
    if "sequence_bias" in options:
        return False
    if type(processor) is generation.SequenceBiasLogitsProcessor:
        options["sequence_bias"] = processor.sequence_bias
        return True
    kinds = generation.RepetitionPenaltyLogitsProcessor, _UnpaddedRepetition
    if type(processor) not in kinds or "repetition_penalty" in options:
        return False
    options["repetition_penalty"] = processor.penalty
    if processor.prompt_ignore_length is not None:
        options["repetition_from"] = processor.prompt_ignore_length
    return True


def fuse(
    processors: list[Any], config: Any, prompt_length: int
) -> tuple[list[Any], dict[str, Any]]:
    """The processors that torch must run first, and lpsd's options for the others."""
    first = list(processors)
    options: dict[str, Any] = {"order": "hf", "temperature": float(bool(config.do_sample))}
    if first and type(first[-1]) is generation.LogitNormalization:
        first.pop()  # it changes no draw
    for kind, attribute, name in _WARPERS if config.do_sample else ():
        if (
            first
            and type(first[-1]) is kind
            and getattr(first[-1], "filter_value", -math.inf) == -math.inf
            and getattr(first[-1], "min_tokens_to_keep", 1) == 1
        ):
            value = getattr(first.pop(), attribute)
            options[name] = value.item() if torch.is_tensor(value) else value
    while first and (
        _take_ban(first[-1], options, prompt_length) or _take_edit(first[-1], options)
    ):
        first.pop()
    return first, options


def run(processors: list[Any], input_ids: Any, scores: Any, banned: Any) -> Any:
    """Applies processors to float32 `scores`, which it may overwrite.

    `banned` is None, or true for each token that a constraint forbids. The constraint comes first,
    and a processor gives way in a row where it would leave nothing that the constraint allows.
    """
    if banned is None:
        return generation.LogitsProcessorList(processors)(input_ids, scores)
    scores, constrained = scores.masked_fill(banned, -math.inf), banned.any(dim=1, keepdim=True)
    for processor in processors:
        changed = processor(input_ids, scores.clone()).masked_fill(banned, -math.inf)
        emptied = constrained & changed.isneginf().all(dim=1, keepdim=True)
        scores = scores.where(emptied, changed)
    return scores

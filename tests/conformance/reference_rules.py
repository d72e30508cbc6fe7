"""The bans and edits that follow from lists of ids and from the history, by plain search."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from reference import Params

MAX_MATCH, MAX_MARKER = 1024, 256
LARGEST_LOG = 88.7228391  # of a float32
LARGEST_FLOAT = float(np.finfo(np.float32).max)


def ends_with(history: Sequence[int], ids: Sequence[int]) -> bool:
    return len(ids) <= len(history) and list(history[len(history) - len(ids) :]) == list(ids)


def valid(params: Params, vocab: int) -> bool:
    biases = params.sequence_bias or {}
    dry = params.dry_multiplier == 0 or (
        0 < params.dry_multiplier < math.inf
        and params.dry_base < math.inf
        and 0 <= params.dry_allowed_length <= MAX_MATCH
    )
    thinking = params.thinking_budget < 0 or (
        0 < len(params.thinking_end) <= MAX_MARKER and len(params.thinking_start) <= MAX_MARKER
    )
    return (
        dry
        and thinking
        and 0 <= params.no_repeat_ngram_size <= MAX_MATCH
        and all(ids[-1] < vocab and value < math.inf for ids, value in biases.items())
        and not (params.probs and (biases or params.dry_multiplier))
    )


def _open_thought(params: Params) -> Sequence[int] | None:
    """The ids after the latest start marker, unless an end marker has come since."""
    history, start = params.history, params.thinking_start
    for at in range(len(history), 0, -1):
        if ends_with(history[:at], params.thinking_end):
            return None
        if start and ends_with(history[:at], start):
            return history[at:]
    return None if start else history


def restrictions(params: Params) -> list[Sequence[int]]:
    """Lists of ids, outside each of which nothing is allowed."""
    found = [] if params.allowed_ids is None else [params.allowed_ids]
    thought = _open_thought(params) if params.thinking_budget >= 0 else None
    if thought is not None and len(thought) >= params.thinking_budget:
        end = params.thinking_end
        written = max(size for size in range(len(end)) if ends_with(thought, end[:size]))
        found.append([end[written]])
    return found


def bans_that_give_way(params: Params) -> list[int]:
    """Ids that are banned, unless that would leave nothing allowed."""
    banned = list(params.stop_ids) if params.offset < params.min_tokens else []
    recent = params.history[params.sequence_from :]
    banned += [ids[-1] for ids in params.bad_words or () if ends_with(recent, ids[:-1])]
    if size := params.no_repeat_ngram_size:
        window = params.history[params.ngram_from :]
        grams = (window[at : at + size] for at in range(len(window) - size + 1))
        repeats = (gram[-1] for gram in grams if ends_with(window, gram[:-1]))
        banned += [token for token in repeats if token not in params.ngram_exempt]
    return banned


def sequence_biases(params: Params) -> dict[int, np.float32]:
    """The sum for each id, taken in the order of the sequences."""
    found: dict[int, np.float32] = {}
    for ids, value in (params.sequence_bias or {}).items():
        if ends_with(params.history[params.sequence_from :], ids[:-1]):
            found[ids[-1]] = found.get(ids[-1], np.float32(0)) + np.float32(value)
    return found


def dry_penalties(params: Params, vocab: int) -> dict[int, float]:
    window, base = params.history[params.dry_from :], params.dry_base
    free, breakers = params.dry_allowed_length, [list(ids) for ids in params.dry_breakers or ()]
    if params.dry_multiplier == 0 or base < 1 or len(window) <= free:
        return {}
    ends = (at for at in range(len(window) + 1) for ids in breakers if ends_with(window[:at], ids))
    unbroken = min(len(window) - max(ends, default=0), MAX_MATCH)
    longest: dict[int, int] = {}
    for at in range(1, len(window)):
        size = 0
        while size < min(at, unbroken) and window[at - 1 - size] == window[-1 - size]:
            size += 1
        longest[window[at]] = max(size, longest.get(window[at], 0))
    most = int(LARGEST_LOG / math.log(base)) if base > 1 else 0
    return {
        token: min(params.dry_multiplier * base ** min(size - free, most), LARGEST_FLOAT)
        for token, size in longest.items()
        if size >= free and 0 <= token < vocab and [token] not in breakers
    }

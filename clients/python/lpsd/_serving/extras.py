"""The samplers that the engines lack, which a request names in its field for extra arguments."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

import lpsd

from .._breakers import DEFAULT_STRINGS

# Each one's value when a request leaves it out. Its type is the one that the request must give.
NUMBERS: dict[str, float] = {
    "top_n_sigma": 0.0,
    "top_h": 0.0,
    "typical_p": 1.0,
    "epsilon_cutoff": 0.0,
    "eta_cutoff": 0.0,
    "min_keep": 0,
    "xtc_probability": 0.0,
    "xtc_threshold": 0.1,
    "dynatemp_range": 0.0,
    "dynatemp_exponent": 1.0,
    "mirostat": 0,
    "mirostat_tau": 5.0,
    "mirostat_eta": 0.1,
    "adaptive_target": -1.0,
    "adaptive_decay": 0.9,
    "no_repeat_ngram_size": 0,
    "ngram_from": 0,
    "dry_multiplier": 0.0,
    "dry_base": 1.75,
    "dry_allowed_length": 2,
    "dry_from": 0,
}
_LISTS = ("ngram_exempt", "dry_breakers")
# Each character of a breaker costs a pass over the vocabulary, in the server's front end.
_MOST_BREAKER_CHARACTERS = 64
_LARGEST = (1 << 31) - 1


def named_in(given: Mapping[str, Any] | None) -> dict[str, Any]:
    """The entries of a request's extra arguments that are lpsd's."""
    items = (given or {}).items()
    return {name: v for name, v in items if (name in NUMBERS or name in _LISTS) and v is not None}


def _is_number(value: Any, kind: type) -> bool:
    return type(value) in (int, kind) and abs(value) <= _LARGEST


def checked(given: Mapping[str, Any] | None, vocab: int) -> dict[str, Any]:
    """Those entries as lpsd's arguments. A ValueError names one that would fail its row."""
    extras = named_in(given)
    if not extras:
        return extras
    for name, value in extras.items():
        if name in NUMBERS and not _is_number(value, type(NUMBERS[name])):
            kind = "an integer" if type(NUMBERS[name]) is int else "a number"
            raise ValueError(f"{name} is {value!r:.40}; expected {kind} of at most {_LARGEST}")
        if name in _LISTS and not (
            isinstance(value, list) and all(type(v) is int and -1 <= v < vocab for v in value)
        ):
            raise ValueError(f"{name} is {value!r:.40}; expected a list of token ids")
    tables: dict[str, Any] = {
        name: np.array([extras[name]], np.int32) for name in _LISTS if name in extras
    }
    try:
        with lpsd.embedded() as sampler:
            sampler.sample(np.zeros((1, vocab), np.float32), **extras | tables)
    except lpsd.RowError as error:
        name = error.parameter or "an extra argument"
        raise ValueError(f"{name} is {extras.get(name)!r:.40}, which is out of range") from None
    return extras


@functools.lru_cache(maxsize=64)
def _breaker_ids(tokenizer: Any, strings: tuple[str, ...]) -> list[int]:
    return [token for ids in lpsd.dry_breakers(tokenizer, strings) for token in (*ids, -1)]


def with_breaker_ids(given: Mapping[str, Any], tokenizer: Any) -> dict[str, Any]:
    """Turns DRY's breakers from strings into ids, in the front end, which has the tokenizer."""
    strings = given.get("dry_breakers")
    if strings is None and given.get("dry_multiplier") and tokenizer is not None:
        strings = list(DEFAULT_STRINGS)
    if not (strings and isinstance(strings, list) and all(isinstance(s, str) for s in strings)):
        return dict(given)
    if tokenizer is None:
        raise ValueError("dry_breakers holds strings, but the server has no tokenizer")
    if not all(strings) or sum(map(len, strings)) > _MOST_BREAKER_CHARACTERS:
        raise ValueError(
            f"dry_breakers takes no empty string, and {_MOST_BREAKER_CHARACTERS} characters in all"
        )
    return {**given, "dry_breakers": list(_breaker_ids(tokenizer, tuple(strings)))}

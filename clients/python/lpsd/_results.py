"""What the calls return. Arrays are of the logits' kind, and lie on their device."""

from __future__ import annotations

import enum
from dataclasses import KW_ONLY, dataclass
from typing import Any


class Status(enum.IntEnum):
    """How a row ended. Later releases may add statuses."""

    OK = 0
    BAD_PARAM = 1
    BAD_VALUE = 2
    EMPTY = 3
    CONSTRAINT_FAILED = 4
    SKIPPED = 5


@dataclass(eq=False, slots=True)
class Result:
    """The outcome of `sample`. A field is None unless the call asked for it."""

    tokens: Any
    status: Any
    seed: Any
    logprob: Any = None
    rank: Any = None
    top_ids: Any = None
    top_logprobs: Any = None
    _: KW_ONLY
    token_logprobs: Any = None
    token_ranks: Any = None
    kept_ids: Any = None
    kept_count: Any = None
    entropy: Any = None
    state: Any = None  # of Mirostat or adaptive-p, for the next call


@dataclass(eq=False, slots=True)
class Verification(Result):
    """The outcome of `verify`: each row's `accepted` drafts, one more token, and then -1."""

    accepted: Any = None
    _: KW_ONLY
    path: Any = None  # with `draft_parents`: the indices of the accepted drafts, and then -1


@dataclass(eq=False, slots=True)
class Scores:
    """The outcome of `score`. `logprob` and `rank` are shaped like its `token_ids`."""

    status: Any
    logprob: Any
    rank: Any
    top_ids: Any = None
    top_logprobs: Any = None
    _: KW_ONLY
    entropy: Any = None


@dataclass(eq=False, slots=True)
class Filtered:
    """The `result` of a RowError from `filter`."""

    logits: Any
    status: Any

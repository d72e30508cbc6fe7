"""The arguments of a server's requests, which are written once and then read by slot."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

import lpsd

from .. import _native
from .._arguments import ARGUMENTS, LISTS, VALUES
from .._arrays import NDArray
from . import extras
from .tables import Table, as_argument, upload

RAW, MASKED, SCALED, PROCESSED = ARGUMENTS["logprobs_mode"].choices.values()
MOST_LOGPROBS = _native.MAX_LOGPROBS

_LISTS = """allowed_ids bias_ids stop_ids bad_words ngram_exempt dry_breakers thinking_start
    thinking_end""".split()  # noqa: SIM905
# Each column's value when a request leaves it out. Its type is the column's.
_COLUMNS: dict[str, float] = {
    "temperature": 1.0,
    "top_k": 0,
    "top_p": 1.0,
    "min_p": 0.0,
    "seed": 0,
    "repetition_penalty": 1.0,
    "frequency_penalty": 0.0,
    "presence_penalty": 0.0,
    "repetition_from": 0,
    "count_from": 0,
    "sequence_from": 0,
    "min_tokens": 0,
    "thinking_budget": -1,
    "logprobs": -1,
    "logprobs_mode": RAW,
    "allowed_rows": -1,
    **{column: 0 for name in _LISTS for column in LISTS[name][1:]},
    **extras.NUMBERS,
}
_READ_HISTORY = frozenset(
    """repetition_penalty frequency_penalty presence_penalty bad_words_len thinking_budget
    no_repeat_ngram_size dry_multiplier""".split()  # noqa: SIM905
)
_OFF = np.array(tuple(_COLUMNS.values()), [(name, type(off)) for name, off in _COLUMNS.items()])
_OFF_BITS = _OFF.reshape(1).view(np.int64)


def reads_history(arguments: Mapping[str, Any]) -> bool:
    return not _READ_HISTORY.isdisjoint(arguments)


def keeps_state(arguments: Mapping[str, Any]) -> bool:
    return "mirostat" in arguments or "adaptive_target" in arguments


class _List:
    """One list argument of every slot, end to end in one row. Equal lists share their place."""

    def __init__(self, name: str, sampler: lpsd.Sampler, device: torch.device) -> None:
        _, self._start, self.length = LISTS[name]
        self._dtypes: dict[str, Any] = {name: np.int32}
        if name in VALUES:
            self._dtypes[VALUES[name]] = np.float32
        self.tables = {
            own: Table(sampler, 1, getattr(torch, dtype.__name__), device)
            for own, dtype in self._dtypes.items()
        }
        self._entries: dict[int, tuple[bytes, ...]] = {}
        self.grown = False

    def set(self, slot: int, arguments: Mapping[str, Any]) -> int:
        """Takes the slot's list from `arguments`, and gives its length."""
        lists = {own: arguments.get(own) or () for own in self._dtypes}
        length = min(map(len, lists.values()))
        self._entries.pop(slot, None)
        if length:
            self._entries[slot] = tuple(
                np.array(values, self._dtypes[own]).tobytes() for own, values in lists.items()
            )
            self.grown = True
        return length

    def write(self, records: NDArray) -> list[int]:
        """Lays every list out anew, and gives the slots whose records it changed."""
        starts: dict[tuple[bytes, ...], int] = {}
        end = 0
        for slot, entry in self._entries.items():
            if entry not in starts:
                starts[entry] = end
                end += records[self.length][slot]
            records[self._start][slot] = starts[entry]
        for (own, dtype), parts in zip(self._dtypes.items(), zip(*starts)):
            self.tables[own].write(0, np.frombuffer(bytearray().join(parts), dtype))
        self.grown = False
        return list(self._entries)


class Requests:
    """One record of columns for each slot, and its lists."""

    def __init__(self, sampler: lpsd.Sampler, slots: int, device: torch.device) -> None:
        self.records = np.full(slots, _OFF)
        self._bits = self.records.view(np.int64).reshape(slots, -1)
        self._shared = sampler.empty(self._bits.shape, torch.int64, device)
        typed = {int: self._shared, float: self._shared.view(torch.float64)}
        self._columns = {
            name: as_argument(typed[type(off)][:, index])
            for index, (name, off) in enumerate(_COLUMNS.items())
        }
        self._lists = [_List(name, sampler, device) for name in _LISTS]
        self._new = set(range(slots))
        # What Mirostat and adaptive-p carry from step to step.
        self.states = torch.empty((slots, _native.STATE_SIZE), dtype=torch.float32, device=device)

    def set(self, slot: int, **arguments: Any) -> None:
        """Gives a slot to a request. Each argument is a number, or a list that may be empty."""
        self.records[slot] = _OFF
        record = self.records[slot]
        for name in arguments.keys() & _COLUMNS.keys():
            record[name] = arguments[name]
        for own in self._lists:
            record[own.length] = own.set(slot, arguments)
        if record["allowed_len"]:
            record["allowed_rows"] = 0
        self._new.add(slot)

    def used_by(self, slots: NDArray | list[int]) -> dict[str, Any]:
        """The columns that some request in `slots` has not left off."""
        used = (self._bits[slots] != _OFF_BITS).any(axis=0).tolist()
        return {name: array for (name, array), on in zip(self._columns.items(), used) if on}

    def arguments(self, slots: NDArray) -> dict[str, Any]:
        """A call's arguments for these slots, which hold until the next `set`.

        The device is written only here, so that the writes are on the stream that samples.
        """
        if self._new:
            self._write()
        used = self.used_by(slots)
        for own in self._lists:
            if own.length in used:
                used |= {name: table.array for name, table in own.tables.items()}
        return used

    def _write(self) -> None:
        device = self._shared.device
        self.states.index_fill_(0, upload(list(self._new), device), torch.nan)
        moved = [own.write(self.records) for own in self._lists if own.grown]
        slots = list(self._new.union(*moved))
        self._shared[upload(slots, device)] = upload(self._bits[slots], device)
        self._new.clear()

"""Each request's tokens. SGLang keeps only counts of them on the device."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

import lpsd

from .._arrays import NDArray
from .._serving.tables import Table, upload


class History:
    """The length of every sequence, and the ids of those whose arguments read them."""

    def __init__(self, sampler: lpsd.Sampler, slots: int, device: torch.device) -> None:
        self._table = Table(sampler, slots, torch.int32, device)
        self._lengths = np.zeros(slots, np.int64)
        self._kept = np.zeros(slots, bool)
        self._unwritten: dict[int, list[int]] = {}

    def start(self, slot: int, request: Any, keep: bool) -> None:
        self._lengths[slot] = len(request.origin_input_ids) + len(request.output_ids)
        self._kept[slot] = keep
        if keep:
            self._unwritten[slot] = [*request.origin_input_ids, *request.output_ids]

    def _write(self, width: int) -> None:
        """Only a step writes to the device, so that the writes are on the stream that samples."""
        while self._unwritten:
            self._table.write(*self._unwritten.popitem())
        self._table.reserve(width)

    def arguments(self, slots: NDArray) -> dict[str, Any]:
        lengths, kept = self._lengths[slots], self._kept[slots]
        if not kept.any():
            return {"offset": lengths}
        self._write(int(lengths[kept].max()))
        return {"offset": lengths, "history": self._table.array, "history_len": lengths * kept}

    def append(self, slots: NDArray, tokens: torch.Tensor) -> None:
        places = np.flatnonzero(self._kept[slots])
        if len(places):
            ends = self._lengths[slots[places]]
            self._write(int(ends.max()) + 1)
            outputs, rows, columns = upload(np.stack([places, slots[places], ends]), tokens.device)
            self._table.array[rows, columns] = tokens[outputs].int()
        self._lengths[slots] += 1

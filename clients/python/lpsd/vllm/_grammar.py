"""One request's place in its grammar, as vLLM's scheduler moves it."""

from __future__ import annotations

from collections.abc import Collection
from concurrent.futures import Executor, Future
from typing import Any

import numpy as np
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

import lpsd

from .._arrays import WORD_BITS, NDArray
from .._serving.engine import log


def _allows(mask: NDArray, token: int) -> bool:
    word, bit = divmod(token, WORD_BITS)
    return 0 <= word < len(mask) and bool(mask.item(word) >> bit & 1)


def _bitmask(tokens: Collection[int], words: int) -> NDArray:
    bits = np.zeros(words * WORD_BITS, bool)
    bits[[token for token in tokens if 0 <= token < len(bits)]] = True
    return np.packbits(bits, bitorder="little").view(np.int32)


class Grammar(StructuredOutputGrammar):  # type: ignore[misc]
    """A token costs two calls: its commit, at which lpsd starts on the next mask, and that mask.

    With a `background`, both run there while the model does, since each is a round trip.

    vLLM walks a step's drafts three times: to trim them, to mask them and to accept them. So a
    rollback moves only `_position`. The constraint stays at the end of `_path`, whose last masks
    are kept, until the output leaves that path.

    An exception here would end the server. A position at which lpsd fails has the mask None
    instead, and accepts no token, so vLLM fails the request if its output gets that far.
    """

    def __init__(
        self,
        constraint: lpsd.Constraint,
        eos: frozenset[int],
        stop_ids: Collection[int],
        vocab: int,
        drafts: int,
        background: Executor | None,
    ) -> None:
        self._constraint, self._eos, self._ends = constraint, eos, eos.union(stop_ids)
        self._words = -(-vocab // WORD_BITS)
        own_stops = self._ends - eos
        self._own_stops = _bitmask(own_stops, self._words) if own_stops else None
        self._drafts = drafts
        self._path: list[int] = []
        self._masks: dict[int, NDArray | None] = {}
        self._position = 0
        self._background = background
        self._ahead: Future[NDArray] | None = None  # the mask at the end of `_path`

    def _commit(self, token: int) -> None:
        def commit_and_mask() -> NDArray:
            self._constraint.commit(token)
            return self._fetch_mask()

        if self._background is None:
            self._constraint.commit(token)
        else:
            self._ahead = self._background.submit(commit_and_mask)

    def _collect(self) -> None:
        """Takes the constraint back from the background."""
        ahead, self._ahead = self._ahead, None
        if ahead is not None:
            try:
                self._masks[len(self._path)] = ahead.result()
            except lpsd.Error as error:
                self._fail_at(len(self._path), error)

    def _leave_path(self) -> None:
        """Takes back what lies past `_position`."""
        self._collect()
        for position in range(self._position + 1, len(self._path) + 1):
            self._masks.pop(position, None)
        del self._path[self._position :]
        if excess := self._constraint.position - self._position:
            self._constraint.rollback(excess)

    def _fetch_mask(self) -> NDArray:
        mask = self._constraint.mask()[: self._words]
        if len(mask) < self._words:  # the logits are wider than the tokenizer
            mask = np.concatenate([mask, np.zeros(self._words - len(mask), np.int32)])
        if self._own_stops is None:
            return mask
        # A request's own stop ids act as EOS. Their ban gives way if nothing else is allowed.
        if all(_allows(mask, token) for token in self._eos):
            return mask | self._own_stops
        others: NDArray = mask & ~self._own_stops
        return others if others.any() else mask

    def _fail_at(self, position: int, error: lpsd.Error) -> None:
        # A GrammarError may quote the grammar or the output.
        cause = "the grammar cannot go on" if isinstance(error, lpsd.GrammarError) else error
        log.error("lpsd has no mask for a request's token %d: %s", position, cause)
        self._masks[position] = None

    def _mask(self) -> NDArray | None:
        if self._position not in self._masks:
            self._masks.pop(self._position - self._drafts - 2, None)
            self._collect()
        if self._position not in self._masks:
            try:
                self._leave_path()
                self._masks[self._position] = self._fetch_mask()
            except lpsd.Error as error:
                self._fail_at(self._position, error)
        return self._masks[self._position]

    def _advance(self, tokens: list[int]) -> int:
        """Moves over the tokens as far as an end or a forbidden one, and says how many."""
        start = self._position
        for token in tokens:
            if self.is_terminated() or (mask := self._mask()) is None or not _allows(mask, token):
                break
            if self._path[self._position : self._position + 1] != [token]:
                try:
                    self._leave_path()
                    if token not in self._ends:  # no mask follows an end
                        self._commit(token)
                except lpsd.Error as error:
                    self._fail_at(self._position + 1, error)
                self._path.append(token)
            self._position += 1
        return self._position - start

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        taken = self._advance(tokens)
        if taken == len(tokens) or self.is_terminated():
            return True
        self.rollback(taken)
        return False

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        taken = self._advance(tokens)
        self.rollback(taken)
        return tokens[:taken]

    def rollback(self, num_tokens: int) -> None:
        self._position -= num_tokens

    def fill_bitmask(self, bitmask: Any, batch_index: int) -> None:
        mask = self._mask()
        bitmask.numpy()[batch_index] = _bitmask(self._eos, self._words) if mask is None else mask

    def is_terminated(self) -> bool:
        return self._position > 0 and self._path[self._position - 1] in self._ends

    def reset(self) -> None:
        self._position = 0

    def close(self) -> None:
        self._collect()
        self._constraint.close()

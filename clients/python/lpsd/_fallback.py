"""Logs each change of a sampler that falls back, between the daemon and its own process."""

from __future__ import annotations

import threading
from dataclasses import dataclass

from . import _native


@dataclass(frozen=True, slots=True)
class FallbackState:
    """What `Sampler.fallback_state` gives."""

    active: bool  # calls run embedded now
    changes: int  # how often `active` has changed, from False
    calls: int  # how many ran embedded
    reason: str  # why the sampler last fell back


def state(sampler: _native.Handle) -> FallbackState:
    active, changes, calls, reason = _native.fallback_state(sampler)
    return FallbackState(active, changes, calls, reason.decode(errors="replace"))


class ChangeLog:
    def __init__(self, sampler: _native.Handle) -> None:
        self._sampler = sampler
        self._logged = 0
        self._lock = threading.Lock()

    def update(self) -> None:
        """Runs after every call, so with no change it costs one load in the library."""
        if _native.fallback_changes(self._sampler) == self._logged:
            return
        import logging  # slow to import, and most programs never get here

        logger = logging.getLogger("lpsd")
        with self._lock:
            now, first = state(self._sampler), self._logged
            self._logged = now.changes
        for change in range(first, now.changes):
            if change % 2 == 0:
                logger.warning("lpsd is sampling in this process: %s", now.reason)
            else:
                logger.warning("lpsd is sampling through the daemon again")

"""Times contenders side by side, so that a change in the machine's speed touches them alike."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping

Call = Callable[[], object]

MOST_ROUNDS = 21
FEWEST_ROUNDS = 3
WARM_SECONDS = 0.015
BURST_SECONDS = 0.004
CONTENDER_SECONDS = 0.3
ALTERNATING_SECONDS = 0.7


def seconds(call: Call, repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats


def take_turns(calls: Mapping[str, Call], rows: int) -> dict[str, float]:
    """Each contender's microseconds a row, over rounds in which they take turns.

    It is the lower quartile, since a machine's other tenants only ever add time.
    """
    pace = {name: seconds(call) for name, call in calls.items()}
    times: dict[str, list[float]] = {name: [] for name in calls}
    for turn in range(MOST_ROUNDS):
        for name, call in calls.items():
            if turn >= FEWEST_ROUNDS and turn * pace[name] > CONTENDER_SECONDS:
                continue
            # The contender before may have emptied the caches, and the last level takes several
            # passes to fill again. A slow contender hardly notices.
            if warm_ups := int(WARM_SECONDS / pace[name]):
                pace[name] = seconds(call, warm_ups)
            times[name].append(seconds(call, 1 + int(BURST_SECONDS / pace[name])))
    return {name: sorted(values)[len(values) // 4] * 1e6 / rows for name, values in times.items()}


def alternate(calls: Mapping[str, Call], rows: int) -> dict[str, float]:
    """As `take_turns`, but medians of far shorter turns, for quick contenders over the same logits.

    They keep the caches warm for each other, and share even a brief change in the machine's speed.
    """
    times: dict[str, list[float]] = {name: [] for name in calls}
    end = time.perf_counter() + ALTERNATING_SECONDS
    while time.perf_counter() < end:
        for name, call in calls.items():
            call()
            times[name].append(seconds(call))
    return {name: statistics.median(values) * 1e6 / rows for name, values in times.items()}

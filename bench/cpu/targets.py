"""The project's speed targets, each with the worst figure that the cells reached."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from statistics import geometric_mean

from suites import GREEDY, MIN_P, NO_FILTER, PEAKED, SAMPLED, TOP_K, TOP_P, Cell


@dataclass(frozen=True)
class Verdict:
    what: str
    figure: float
    target: str
    met: bool
    where: str


def worst(
    what: str, cells: Iterable[Cell], figure: Callable[[Cell], float], sign: str, bound: float
) -> Iterator[Verdict]:
    if chosen := list(cells):
        cell = (max if sign == "<=" else min)(chosen, key=figure)
        met = figure(cell) <= bound if sign == "<=" else figure(cell) >= bound
        yield Verdict(what, figure(cell), f"{sign} {bound}", met, f"{cell.rows}, {cell.setting}")


def ratio(over: str, under: str) -> Callable[[Cell], float]:
    return lambda cell: cell.ratio(over, under)


def judge(results: Mapping[str, list[Cell]]) -> Iterator[Verdict]:
    def cells(suite: str, *settings: str, peaked: bool = False) -> list[Cell]:
        return [
            cell
            for cell in results.get(suite, [])
            if (not settings or cell.setting in settings) and (not peaked or cell.rows in PEAKED)
        ]

    cheap = cells("filters", GREEDY, TOP_K, MIN_P, peaked=True)
    yield from worst("greedy, top-k, min-p in reads", cheap, ratio("lpsd", "read"), "<=", 1.3)
    loops = ratio("lpsd", "loop")
    yield from worst("no filter in bare loops", cells("filters", NO_FILTER), loops, "<=", 1.25)
    yield from worst("top-p in bare loops", cells("filters", TOP_P, peaked=True), loops, "<=", 1.5)
    if raced := [cell for cell in cells("filters", *SAMPLED) if "llama.cpp" in cell.times]:
        yield from worst("speed-up over the faster peer", raced, Cell.speedup, ">=", 4.5)
        mean = geometric_mean(map(Cell.speedup, raced))
        yield Verdict("its geometric mean", mean, ">= 14", mean >= 14, f"{len(raced)} cells")
    greedy = cells("filters", GREEDY)
    yield from worst("greedy against NumPy", greedy, ratio("lpsd", "numpy"), "<=", 1.1)
    for suite, name, bound in (
        ("dtypes", "bf16", 1.0),
        ("dtypes", "f16", 1.0),
        ("masks", "90% mask", 1.15),
        ("masks", "50% mask", 1.15),
        ("masks", "1% mask", 1.0),
    ):
        yield from worst(f"{name} against f32", cells(suite), ratio(name, "lpsd"), "<=", bound)
    yield from worst("any row in bare loops", cells("hard_rows") + cells("filters"), loops, "<=", 5)
    yield from worst("two threads", cells("threads"), ratio("lpsd", "two threads"), ">=", 1.7)
    penalised = cells("features")[:1]
    yield from worst("history and biases", penalised, ratio("lpsd", "plain"), "<=", 1.3)
    yield from worst(
        "microseconds that Python adds",
        cells("binding"),
        lambda cell: cell.times["Python"] - cell.times.get("C", 0),
        "<=",
        8,
    )

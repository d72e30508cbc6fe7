"""The project's speed targets, each with the worst figure that the cells reached."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from statistics import geometric_mean

from reads import BUDGETS, COLUMNS, column
from samplers import DEFAULT_CHAIN, KEPT, TYPICAL
from suites import GREEDY, SAMPLED, Cell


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


def judge(results: Mapping[str, list[Cell]], isa: str) -> Iterator[Verdict]:
    def cells(suite: str, *settings: str) -> list[Cell]:
        return [c for c in results.get(suite, []) if not settings or c.setting in settings]

    for budget, (batch, dtype) in product(BUDGETS, COLUMNS):
        timed = [c for c in cells("reads", *budget.settings) if c.rows == column(batch, dtype)]
        most = budget.most(batch, dtype, isa)
        yield from worst(f"{budget.name} in reads", timed, ratio("lpsd", "read"), "<=", most)
    if peered := [cell for cell in cells("filters", *SAMPLED) if "llama.cpp" in cell.times]:
        yield from worst("speed-up over the faster peer", peered, Cell.speedup, ">=", 4.5)
        for draw, name, least in (
            ("cdf", "lpsd", 14),
            ("race", "race", 40 if isa == "avx512" else 25),
        ):
            mean = geometric_mean(cell.speedup(name) for cell in peered)
            yield Verdict(
                f"its geometric mean, {draw}",
                mean,
                f">= {least}",
                mean >= least,
                f"{len(peered)} cells",
            )
    both = [cell for suite in results.values() for cell in suite if "other build" in cell.times]
    yield from worst("against the other build", both, ratio("this build", "other build"), "<=", 1.0)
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
    loops = ratio("lpsd", "loop")
    yield from worst("any row in bare loops", cells("hard_rows") + cells("filters"), loops, "<=", 5)
    yield from worst("two threads", cells("threads"), ratio("lpsd", "two threads"), ">=", 1.7)
    for setting, least in ((DEFAULT_CHAIN, 5), (TYPICAL, 10)):
        peered = [cell for cell in cells("samplers", setting) if "llama.cpp" in cell.times]
        yield from worst(setting, peered, Cell.speedup, ">=", least)
    yield from worst(KEPT, cells("samplers", KEPT), ratio("lpsd", "plain"), "<=", 1.15)
    penalised = cells("features")[:1]
    yield from worst("history and biases", penalised, ratio("lpsd", "plain"), "<=", 1.3)
    yield from worst(
        "microseconds that Python adds",
        cells("binding"),
        lambda cell: cell.times["Python"] - cell.times.get("C", 0),
        "<=",
        8,
    )

"""The table of targets: what a row may cost, in plain reads of its own bytes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product

import ml_dtypes
import numpy as np
from contenders import Contenders, Options
from suites import (
    CACHED_BATCH,
    GREEDY,
    JOINT,
    MIN_P,
    NO_FILTER,
    SETTINGS,
    TEMPERATURE,
    TOP_K,
    TOP_P,
    Cell,
    aligned,
    beside_reads,
    synthetic,
)

MEMORY_BATCH = 256
DTYPES = {"f32": np.float32, "bf16": ml_dtypes.bfloat16}
COLUMNS = tuple(product((MEMORY_BATCH, CACHED_BATCH), DTYPES))


@dataclass(frozen=True)
class Budget:
    name: str
    settings: Mapping[str, Options]
    reads: tuple[float, float, float, float]  # for each of COLUMNS
    weighs: bool = False  # so narrower vectors cost it more

    def most(self, batch: int, dtype: str, isa: str) -> float:
        most = self.reads[COLUMNS.index((batch, dtype))]
        narrow = self.weighs and batch == CACHED_BATCH and isa != "avx512"
        return round(most * 4 / 3, 2) if narrow else most


def settings(*names: str, draw: str = "cdf") -> dict[str, Options]:
    return {f"{name}, {draw}": {**SETTINGS[name], "draw": draw} for name in names}


LOGPROBS: Options = {"temperature": TEMPERATURE, "top_k": 50, "logprobs": 5}
BUDGETS = (
    Budget("one pass", settings(GREEDY, MIN_P, TOP_K), (1.3, 1.5, 1.5, 2.0)),
    Budget("race", settings(NO_FILTER, TOP_P, JOINT, draw="race"), (1.5, 2.0, 2.2, 3.3)),
    Budget("cdf", settings(NO_FILTER, TOP_P), (2.0, 3.3, 3.5, 6.5), weighs=True),
    Budget("logprobs", {"top-k 50, 5 logprobs": LOGPROBS}, (2.4, 4.0, 4.5, 8.5), weighs=True),
)


def column(batch: int, dtype: str) -> str:
    return f"{dtype} B={batch}"


def reads(who: Contenders, peers: bool) -> Iterator[Cell]:
    prose = synthetic("prose", MEMORY_BATCH)
    for batch, dtype in COLUMNS:
        x = aligned(prose[:batch], DTYPES[dtype])
        for budget in BUDGETS:
            for setting, options in budget.settings.items():
                times = beside_reads(who, x, {"lpsd": who.lpsd(x, options)})
                yield Cell(column(batch, dtype), setting, times)

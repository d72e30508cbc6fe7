"""The cells of the benchmark. A cell holds microseconds a row for each contender."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import ml_dtypes
import numpy as np
import rows
import torch
from contenders import Contenders, Options
from timing import Call, alternate, take_turns

VOCAB, BATCH, TEMPERATURE = 128256, 32, 0.8
CACHED_BATCH = 8
GREEDY, NO_FILTER, TOP_K, TOP_P, MIN_P, JOINT = (
    *("greedy", "no filter", "top-k 50 + top-p 0.9", "top-p 0.9", "min-p 0.05"),
    "joint top-k + top-p",
)
SETTINGS: dict[str, Options] = {
    GREEDY: {"temperature": 0.0},
    NO_FILTER: {"temperature": TEMPERATURE},
    TOP_K: {"temperature": TEMPERATURE, "top_k": 50, "top_p": 0.9, "order": "hf"},
    TOP_P: {"temperature": TEMPERATURE, "top_p": 0.9},
    MIN_P: {"temperature": TEMPERATURE, "min_p": 0.05},
    JOINT: {"temperature": TEMPERATURE, "top_k": 50, "top_p": 0.9, "order": "joint"},
}
SAMPLED = (NO_FILTER, TOP_K, TOP_P, MIN_P)
PEERS = ("llama.cpp", "transformers")


@dataclass(frozen=True)
class Cell:
    rows: str
    setting: str
    times: dict[str, float]

    def ratio(self, over: str, under: str) -> float:
        return self.times[over] / self.times[under]

    def speedup(self, name: str = "lpsd") -> float:
        """Over the faster peer."""
        return min(self.times[peer] for peer in PEERS if peer in self.times) / self.times[name]


Suite = Callable[[Contenders, bool], Iterator[Cell]]


def aligned(x: Any, dtype: Any = np.float32) -> Any:
    """A copy that starts on a cache line, as an engine's tensors do."""
    size = x.size * np.dtype(dtype).itemsize
    memory = np.empty(size + 64, np.uint8)
    copy = memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(x.shape)
    copy[:] = x
    return copy


def synthetic(shape: str, batch: int = BATCH, vocab: int = VOCAB) -> Any:
    return aligned(rows.logits(shape, batch, vocab, np.random.default_rng(0)))


def beside_reads(who: Contenders, x: Any, calls: dict[str, Call]) -> dict[str, float]:
    reads = {"read": who.read(x), "ahead": who.read(x, ahead=16), "best read": who.read(x, 4)}
    times = alternate(reads | calls, len(x))
    times["read"] = min(times["read"], times.pop("ahead"))  # without prefetching, or with it
    times["best read"] = min(times["best read"], times["read"])
    return times


def beside_peers(who: Contenders, name: str, x: Any, setting: str, peers: bool) -> Cell:
    options = SETTINGS[setting]
    calls = {"lpsd": who.lpsd(x, options), "race": who.lpsd(x, {**options, "draw": "race"})}
    calls |= who.builds(x, options)
    if x.shape[1] % 128 == 0:
        calls["loop"] = who.loop(x, TEMPERATURE)
    if setting == GREEDY:
        calls["numpy"] = lambda: x.argmax(axis=1)
    times = beside_reads(who, x, calls)
    if peers and setting != JOINT:
        rivals = {"llama.cpp": who.llama(x, options), "transformers": who.transformers(x, options)}
        times.update(take_turns(rivals, len(x)))
    return Cell(name, setting, times)


def filters(who: Contenders, peers: bool) -> Iterator[Cell]:
    for shape in rows.SHAPES:
        x = synthetic(shape)
        for setting in SETTINGS:
            yield beside_peers(who, shape, x, setting, peers)


def sizes(who: Contenders, peers: bool) -> Iterator[Cell]:
    for vocab, batch in product((32000, 128256, 262144), (1, 32, 256)):
        x = synthetic("prose", batch, vocab)
        # transformers sorts every row for top-p, which takes half a minute at the largest size.
        for setting in (NO_FILTER, MIN_P) if batch > BATCH else SAMPLED:
            yield beside_peers(who, f"V={vocab} B={batch}", x, setting, peers)


def dtypes(who: Contenders, peers: bool) -> Iterator[Cell]:
    """They take long turns, since together they would not fit the cache."""
    for shape in rows.SHAPES:
        x = synthetic(shape)
        typed = {"lpsd": x, "bf16": aligned(x, ml_dtypes.bfloat16), "f16": aligned(x, np.float16)}
        for setting in (GREEDY, *SAMPLED):
            calls = {name: who.lpsd(logits, SETTINGS[setting]) for name, logits in typed.items()}
            yield Cell(shape, setting, take_turns(calls, BATCH))


def random_masks() -> dict[str, Any]:
    rng = np.random.default_rng(1)
    return {f"{share}% mask": rng.random((BATCH, VOCAB)) < share / 100 for share in (90, 50, 1)}


def masks(who: Contenders, peers: bool) -> Iterator[Cell]:
    packed = {"lpsd": None} | {name: rows.pack(mask) for name, mask in random_masks().items()}
    for shape in rows.SHAPES:
        x = synthetic(shape)
        for setting in (GREEDY, *SAMPLED):
            calls = {name: who.lpsd(x, SETTINGS[setting], mask) for name, mask in packed.items()}
            yield Cell(shape, setting, alternate(calls, BATCH))


def masks_alone(who: Contenders, peers: bool) -> Iterator[Cell]:
    """A mask that bans the best token leaves a flatter row, which costs more with or without it.

    Here the banned logits are -inf already, so both contenders draw the same tokens.
    """
    allowed = random_masks()["50% mask"]
    for shape in rows.SHAPES:
        x = aligned(np.where(allowed, synthetic(shape), -np.inf))
        for setting in (GREEDY, *SAMPLED):
            calls = {"lpsd": who.lpsd(x, SETTINGS[setting])}
            calls["50% mask"] = who.lpsd(x, SETTINGS[setting], rows.pack(allowed))
            yield Cell(shape, setting, alternate(calls, BATCH))


def hard_rows(who: Contenders, peers: bool) -> Iterator[Cell]:
    flat = synthetic("flat")
    shapes = {
        "all equal": np.zeros_like(flat),
        "rising": np.sort(flat),
        "falling": np.sort(flat)[:, ::-1],
        "two values": flat > 0,
        "flat": flat,
        "prose": synthetic("prose"),
    }
    wide: dict[str, Options] = {
        "top-k 20,000": {"temperature": TEMPERATURE, "top_k": 20000},
        "top-p 0.999": {"temperature": TEMPERATURE, "top_p": 0.999},
    }
    for name, values in shapes.items():
        x = aligned(values)
        for setting, options in (wide if name in rows.SHAPES else {**SETTINGS, **wide}).items():
            calls = {"lpsd": who.lpsd(x, options), "loop": who.loop(x, TEMPERATURE)}
            yield Cell(name, setting, alternate(calls, BATCH))


def threads(who: Contenders, peers: bool) -> Iterator[Cell]:
    for shape, setting in (("prose", NO_FILTER), ("prose", TOP_P), ("flat", TOP_P)):
        x, options = synthetic(shape), SETTINGS[setting]
        calls = {"lpsd": who.lpsd(x, options), "two threads": who.lpsd(x, options, threads=2)}
        yield Cell(shape, setting, take_turns(calls, BATCH))


def features(who: Contenders, peers: bool) -> Iterator[Cell]:
    """What histories, biases and log-probabilities add to a top-k row."""
    rng = np.random.default_rng(2)
    x, plain = synthetic("prose"), SETTINGS[TOP_K]

    def table(values: Any, dtype: Any) -> Any:
        return np.tile(np.asarray(values, dtype), (BATCH, 1))

    def cell(name: str, call: Call, peer: Call | None) -> Cell:
        times = alternate({"lpsd": call, "plain": who.lpsd(x, plain)}, BATCH)
        if peer:
            rivals = {"transformers": peer, "plain transformers": who.transformers(x, plain)}
            times.update(take_turns(rivals, BATCH))
        return Cell("prose", name, times)

    history = rng.integers(0, VOCAB, 1000).tolist()
    bias = dict(zip(rng.choice(VOCAB, 300, replace=False).tolist(), rng.uniform(-3, 3, 300)))
    penalties = {"repetition_penalty": 1.1, "frequency_penalty": 0.1, "presence_penalty": 0.1}
    tables = {
        "history": table(history, np.int32),
        "bias_ids": table(list(bias), np.int32),
        "bias_values": table(list(bias.values()), np.float32),
    }
    options = {**plain, **penalties, "history": history, "bias": bias}
    yield cell("1,000-token history + 300 biases", who.lpsd(x, options, tables=tables), None)

    # Text repeats its common words, so a long history follows Zipf's law.
    history = rng.permutation(VOCAB)[(rng.zipf(1.2, 128000) - 1) % VOCAB].tolist()
    options = {**plain, "repetition_penalty": 1.1, "history": history}
    call = who.lpsd(x, options, tables={"history": table(history, np.int32)})
    yield cell("128,000-token history", call, who.transformers(x, options) if peers else None)

    history = rng.integers(0, VOCAB, 8000).tolist()
    for presence in (0.1, -0.1):
        options = {**plain, "presence_penalty": presence, "history": history}
        call = who.lpsd(x, options, tables={"history": table(history, np.int32)})
        yield cell(f"8,000-token history at {presence:+}", call, None)

    scored = table(rng.integers(0, VOCAB, 1024), np.int32)
    yield cell("1,024 ids scored", lambda: who.sampler.score(x, scored), None)

    call = who.lpsd(x, {**plain, "logprobs": 20})
    yield cell("20 log-probabilities", call, who.transformers(x, plain, 20) if peers else None)


def binding(who: Contenders, peers: bool) -> Iterator[Cell]:
    calls, x, sample = 500, synthetic("flat", 1, 64), who.sampler.sample

    def python() -> None:
        for offset in range(calls):
            sample(x, temperature=0.8, top_k=50, top_p=0.9, seed=1, offset=offset)

    yield Cell("V=64 B=1", JOINT, alternate({"Python": python, "C": who.c_calls(x, calls)}, calls))

    call = who.sampler.prepare("sample", x, temperature=0.8, top_k=50, top_p=0.9, seed=1)

    def prepared() -> None:
        for offset in range(calls):
            call(offset=offset)

    yield Cell(
        "V=64 B=1", "prepared", alternate({"Python": prepared, "C": who.c_calls(x, calls)}, calls)
    )
    yield from prepared_steps(who, calls)


def prepared_steps(who: Contenders, calls: int) -> Iterator[Cell]:
    """A server's whole call, run on no outputs. So it counts the library's checks, but no row."""
    slots, batch = 256, 32
    reals = (
        "temperature",
        "top_p",
        "min_p",
        "repetition_penalty",
        "frequency_penalty",
        "presence_penalty",
    )
    wholes = (
        "top_k",
        "seed",
        "min_tokens",
        "count_from",
        "bias_len",
        "stop_len",
        "allowed_rows",
        "bad_words_len",
    )
    fixed = {name: torch.ones(slots) for name in reals}
    fixed |= {name: torch.zeros(slots, dtype=torch.int64) for name in wholes}
    for name in ("history", "bias_ids", "stop_ids", "allowed_ids", "bad_words"):
        fixed[name] = torch.zeros(slots, 16, dtype=torch.int32)
    fixed["bias_values"] = torch.zeros(slots, 16)
    step = {
        name: torch.zeros(batch, dtype=torch.int64) for name in ("slots", "offset", "history_len")
    }
    step["logits"] = torch.zeros(batch, VOCAB, dtype=torch.bfloat16)
    call = who.sampler.prepare("sample", **fixed, **step, draw="race", logprobs=5, error_token=0)

    def run(replaced: dict[str, Any]) -> Call:
        def runs() -> None:
            for _ in range(calls):
                call(0, **replaced)

        return runs

    fresh = step | {"tokens": torch.empty(batch, 1, dtype=torch.int64)}
    for setting, replaced in (("prepared", {}), ("5 tensors replaced", fresh)):
        yield Cell("24 tensors B=0", setting, alternate({"Python": run(replaced)}, calls))

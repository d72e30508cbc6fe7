"""The cells of the rarer samplers, the rules and the kept set."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from ctypes import c_void_p
from itertools import count
from typing import Any

import llama_samplers as llama
import numpy as np
import torch
import transformers
from contenders import Contenders, Options
from suites import SETTINGS, TEMPERATURE, TOP_K, VOCAB, Cell, synthetic
from timing import Call, alternate, take_turns

BATCH = 8
DEFAULT_CHAIN, TYPICAL, KEPT, IDLE = (
    *("llama.cpp's default + DRY + XTC", "typical 0.9"),
    *("kept set of top-k 50", "all given, all off"),
)
HISTORIES = (8000, 32000, 128000)
DRY: Options = {"dry_multiplier": 0.8, "dry_base": 1.75, "dry_allowed_length": 2}


def lpsd(who: Contenders, x: Any, options: Options) -> Call:
    offsets = count()
    return lambda: who.sampler.sample(x, seed=1, offset=next(offsets), **options)


def llama_chain(
    who: Contenders, x: Any, options: Options, names: Sequence[str], first: Sequence[c_void_p] = ()
) -> Call:
    stages = [llama.stage(name, options) for name in names]
    return who.llama_samplers(x, [*first, *stages, llama.new("dist", llama.SEED)])


def text(length: int) -> Any:
    """Text repeats its common words, so a history follows Zipf's law."""
    rng = np.random.default_rng(2)
    return rng.permutation(VOCAB)[(rng.zipf(1.2, length) - 1) % VOCAB].astype(np.int32)


def against_peers(who: Contenders, shape: str, peers: bool) -> Iterator[Cell]:
    x = synthetic(shape, BATCH)
    history = np.concatenate([text(60), text(4)])
    options = {"top_k": 40, "top_p": 0.95, "min_p": 0.05, "temperature": TEMPERATURE, **DRY}
    options.update(order="llamacpp", xtc_probability=0.5)
    calls = {"lpsd": lpsd(who, x, {**options, "history": history})}
    if peers:
        dry = llama.dry(None, {**DRY, "history": history.tolist()})
        names = "top_k", "top_p", "min_p", "xtc", "temperature"
        calls["llama.cpp"] = llama_chain(who, x, options, names, [dry])
    yield Cell(shape, DEFAULT_CHAIN, take_turns(calls, BATCH))

    typical = {"temperature": TEMPERATURE, "typical_p": 0.9}
    calls = {"lpsd": lpsd(who, x, typical)}
    if peers:
        scores, warper = torch.from_numpy(x), transformers.TypicalLogitsWarper(0.9)
        calls["llama.cpp"] = llama_chain(who, x, typical, list(typical))
        calls["transformers"] = lambda: (
            warper(None, scores / TEMPERATURE).softmax(-1).multinomial(1)
        )
    yield Cell(shape, TYPICAL, take_turns(calls, BATCH))


def samplers(who: Contenders, peers: bool) -> Iterator[Cell]:
    for shape in ("chat", "prose"):
        yield from against_peers(who, shape, peers)

    x, plain = synthetic("prose"), SETTINGS[TOP_K]
    idle = {"xtc_probability": 0.0, "dry_multiplier": 0.0, "no_repeat_ngram_size": 0}
    for name, extra in ((KEPT, {"kept": 64}), (IDLE, idle)):
        calls = {"lpsd": lpsd(who, x, {**plain, **extra}), "plain": lpsd(who, x, plain)}
        yield Cell("prose", name, alternate(calls, len(x)))

    x = x[:BATCH]
    # The histories end alike, since the last id decides how many places are compared.
    for kind, ids in (
        ("text", text(max(HISTORIES))),
        ("one token", np.ones(max(HISTORIES), np.int32)),
    ):
        for name, rule in (("DRY", DRY), ("35-grams", {"no_repeat_ngram_size": 35})):
            calls = {
                f"{length} ids": lpsd(who, x, {**plain, **rule, "history": ids[-length:]})
                for length in HISTORIES
            }
            yield Cell(kind, name, alternate(calls, BATCH))

"""What the groups of check.py share: random inputs, the judge of a draw, and the digest."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import asdict, fields, replace
from typing import Any

import ml_dtypes
import numpy as np
import rows
from reference import Params, Row

Verdicts = Iterator[tuple[bool, str]]
Group = Callable[[Any, np.random.Generator], Verdicts]

DTYPES = (np.float32, np.float16, ml_dtypes.bfloat16)
VOCABS = (61, 64, 255, 1000, 4097, 32000, 50257, 128256, 151936)
FILTERS = ("temperature", "top_k", "top_p", "min_p", "order", "top_p_rule")
ADJUSTMENTS = (
    "bias", "history", "repetition_penalty", "frequency_penalty", "presence_penalty",
    "repetition_from", "count_from", "stop_ids", "min_tokens", "offset",
)  # fmt: skip
digest = hashlib.sha256()


def record(data: bytes) -> None:
    """Adds results to the digest."""
    digest.update(data)


def pick(rng: np.random.Generator, *choices: Any) -> Any:
    return choices[rng.integers(len(choices))]


def random_params(rng: np.random.Generator) -> Params:
    return Params(
        temperature=pick(rng, 0.0, 0.05, 0.6, 0.8, 1.0, 1.0, 1.7),
        top_k=pick(rng, 0, 0, 0, 1, 7, 50, 1000, 20000),
        top_p=pick(rng, 1.0, 1.0, 0.1, 0.5, 0.9, 0.95, 0.999),
        min_p=pick(rng, 0.0, 0.0, 0.001, 0.05, 0.3),
        order=pick(rng, "joint", "hf", "vllm", "llamacpp"),
        top_p_rule=pick(rng, "cover", "exceed", "within"),
    )


def random_batch(rng: np.random.Generator, batch: int, vocab: int, dtype: Any) -> tuple[Any, Any]:
    x = np.concatenate([rows.logits(pick(rng, *rows.SHAPES), 1, vocab, rng) for _ in range(batch)])
    density = rng.choice([1.0, 1.0, 0.97, 0.5, 0.01, 2 / vocab], (batch, 1))
    return x.astype(dtype), rows.pack(rng.random((batch, vocab)) < density)


def columns(params: list[Any], names: tuple[str, ...] = FILTERS) -> dict[str, list[Any]]:
    return {name: [getattr(p, name) for p in params] for name in names}


def random_words(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.integers(0, 1 << 64, count, dtype=np.uint64)


def judge_draws(result: Any, expected: list[Row], positions: list[float], where: str) -> Verdicts:
    record(np.asarray(result.tokens, "<i8").tobytes())
    for i, (row, position) in enumerate(zip(expected, positions, strict=True)):
        token, status = int(result.tokens[i]), int(result.status[i])
        settings = {k: v for k, v in asdict(row.params).items() if k in FILTERS}
        yield (
            status == row.status and row.may_draw(token, position),
            f"{where} row {i} {settings}: token {token} status {status}, "
            f"expected {row.token(position)} status {row.status}",
        )


def with_adjustments(params: Params, x: np.ndarray, rng: np.random.Generator) -> Params:
    likely = np.argsort(-x.astype(np.float32), kind="stable")[:40]
    history = [*rng.choice(likely, 60).tolist(), *rng.integers(0, len(x), 200).tolist()]
    history += [-1, len(x)]
    biased = [*likely[:3].tolist(), int(rng.integers(len(x)))]
    return replace(
        params,
        bias=pick(rng, None, {t: pick(rng, -np.inf, -4.0, 2.5, 25.0) for t in biased}),
        history=rng.permutation(history).tolist(),
        repetition_penalty=pick(rng, 1.0, 0.8, 1.1, 2.0),
        frequency_penalty=pick(rng, 0.0, -0.5, 0.7),
        presence_penalty=pick(rng, 0.0, -1.0, 1.5),
        repetition_from=pick(rng, 0, 100, -64, 999),
        count_from=pick(rng, 0, 100, -64, -999),
        stop_ids=likely[:2].tolist(),
        min_tokens=pick(rng, 0, 5),
        offset=pick(rng, 4, 5),
    )


def same_results(found: Any, expected: Any) -> bool:
    """Whether they agree bit for bit in each array that `expected` has."""
    pairs = (
        (getattr(found, f.name), getattr(expected, f.name))
        for f in fields(expected)
        if f.name != "seed"
    )
    return all(b is None or (a.shape, a.tobytes()) == (b.shape, b.tobytes()) for a, b in pairs)

"""check.py's groups for a server's step: the race, slots, ragged drafts, and further results."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np
import rows
from reference import BAD_PARAM, BAD_VALUE, EMPTY, OK, SKIPPED, Params, Row, race_noise, uniform
from trials import (
    ADJUSTMENTS,
    DTYPES,
    FILTERS,
    Group,
    Verdicts,
    columns,
    pick,
    random_batch,
    random_params,
    random_words,
    record,
    same_results,
    with_adjustments,
)


def race(s: Any, rng: np.random.Generator) -> Verdicts:
    """Rows of every kind, some with the other draw, against a race in which every id has noise."""
    for vocab, batch in ((61, 24), (128, 24), (1000, 24), (4097, 24), (50257, 8), (128256, 4)):
        for dtype, probs in [*((d, False) for d in DTYPES), (np.float32, True)]:
            x, mask = random_batch(rng, batch, vocab, dtype)
            params = [replace(random_params(rng), probs=probs) for _ in x]
            if probs:
                x = np.exp(x - x.max(axis=1, keepdims=True))
            else:
                params[::3] = [with_adjustments(*pair, rng) for pair in zip(params[::3], x[::3])]
            params[1::3] = [replace(p, offset=int(random_words(rng, 1)[0])) for p in params[1::3]]
            seeds, streams = random_words(rng, batch).tolist(), rng.integers(1 << 32, size=batch)
            draws = [pick(rng, "race", "race", "race", "cdf") for _ in x]
            options = {"seed": seeds, "stream": streams, "draw": draws, "probs": probs}
            r = s.sample(x, mask, check=False, **options, **columns(params, FILTERS + ADJUSTMENTS))
            record(np.asarray(r.tokens, "<i8").tobytes())
            for i, p in enumerate(params):
                row, token, key = (
                    Row(x[i], mask[i], p),
                    int(r.tokens[i]),
                    (seeds[i], p.offset, int(streams[i])),
                )
                if draws[i] == "race":
                    right = row.may_win(token, race_noise(*key, vocab))
                else:
                    right = row.may_draw(token, uniform(*key))
                where = f"V={vocab} {np.dtype(dtype).name} probs={probs} row {i} {draws[i]}"
                yield right and r.status[i] == row.status, f"{where}: token {token}"


def race_invariance(s: Any, rng: np.random.Generator) -> Verdicts:
    """The winner does not depend on the losers, on V, or on the size of equal logits."""
    x = np.concatenate([rows.logits(shape, 8, 5000, rng) for shape in rows.SHAPES])
    options = {"draw": "race", "seed": random_words(rng, len(x)), "temperature": 1.3}
    tokens = s.sample(x, **options).tokens
    record(np.asarray(tokens, "<i8").tobytes())
    allowed = rng.random(x.shape) < rng.choice([0.9, 0.5, 0.001], (len(x), 1))
    allowed[np.arange(len(x)), x.argmax(axis=1)] = False
    allowed[np.arange(len(x)), tokens] = True
    variants = {
        "losers masked": s.sample(x, rows.pack(allowed), **options),
        "losers at -inf": s.sample(np.where(allowed, x, np.float32(-np.inf)), **options),
        "later ids cut off": s.sample(x, valid_vocab=tokens + 1, **options),
        "a wider row": s.sample(np.pad(x, ((0, 0), (0, 999)), constant_values=-99), **options),
    }
    for name, result in variants.items():
        yield np.array_equal(result.tokens, tokens), f"{name}: {result.tokens} != {tokens}"
    noise = race_noise(1, 2, 3, 1000)
    for value, heat in ((0, 1), (3e38, 1), (-1e9, 1e-30), (5, 3e38)):
        even = np.full(1000, value, np.float32)
        token = s.sample(even, draw="race", temperature=heat, seed=1, offset=2, stream=3).tokens
        yield int(token) == noise.argmax(), f"equal logits of {value} at temperature {heat}"


def slots(s: Any, rng: np.random.Generator) -> Verdicts:
    """Columns and lists by slot give what their gathered rows give."""
    for vocab, count, batch in ((255, 40, 12), (4097, 5, 12), (1000, 12, 12), (1000, 9, 1)):
        x, mask = random_batch(rng, batch, vocab, pick(rng, *DTYPES))
        chosen = rng.integers(count, size=batch)
        params = [with_adjustments(random_params(rng), x[i % batch], rng) for i in range(count)]
        by_slot = columns(params, FILTERS + ADJUSTMENTS[:-1])
        by_slot |= {
            "seed": random_words(rng, count).tolist(),
            "logprobs": [pick(rng, None, 0, 3) for _ in params],
        }
        by_slot |= {"draw": [pick(rng, "race", "cdf") for _ in params], "error_token": range(count)}
        by_slot["logprobs"][chosen[0]] = 3
        gathered = {name: [column[slot] for slot in chosen] for name, column in by_slot.items()}
        step = {"offset": rng.integers(3, 7, batch), "check": False}
        expected = s.sample(x, mask, **gathered, **step)
        record(np.asarray(expected.tokens, "<i8").tobytes())
        found = s.sample(x, mask, slots=chosen, **by_slot, **step)
        yield same_results(found, expected), f"V={vocab}, {count} slots"

        table, lengths = np.array(by_slot.pop("history")), rng.integers(200, size=batch)
        gathered["history"] = [ids[:length] for ids, length in zip(gathered["history"], lengths)]
        found = s.sample(
            x, mask, slots=chosen, history=table, history_len=lengths, **by_slot, **step
        )
        yield same_results(found, s.sample(x, mask, **gathered, **step)), f"V={vocab}, a table"


def ragged(s: Any, rng: np.random.Generator) -> Verdicts:
    """Drafts laid out by cu_rows give plain decoding's text, with either draw."""
    sizes = np.array([3, 1, 5, 0, 2, 5, 4, 1, 5])
    bounds, count = np.append(0, sizes.cumsum()), len(sizes)
    x = rows.logits("prose", bounds[-1], 2050, rng).astype(ml_dtypes.bfloat16)
    mask = rows.pack(rng.random(x.shape) < 0.7)
    for draw in ("cdf", "race"):
        options = {"top_p": 0.9, "presence_penalty": 2, "draw": draw, "seed": 5}
        fed, expected = np.full(len(x), 7), np.full((count, 5), -1)
        for i, (first, size) in enumerate(zip(bounds, sizes)):
            text: list[int] = []
            for j in range(size):
                step = {"history": [1, *text], "offset": 10 + j, "stream": i}
                text.append(int(s.sample(x[first + j], mask[first + j], **step, **options).tokens))
            right = int(rng.integers(size)) if size and i % 2 else max(size - 1, 0)
            fed[first + 1 : first + size] = [t ^ (j == right) for j, t in enumerate(text[:-1])]
            expected[i, : min(right + 1, size)] = text[: right + 1]
        v = s.verify(x, fed, bitmask=mask, cu_rows=bounds, history=[1], offset=10, **options)
        record(np.asarray(v.tokens, "<i8").tobytes())
        yield np.array_equal(v.tokens, expected), f"{draw}: {v.tokens} against {expected}"
        accepted = np.maximum((expected >= 0).sum(axis=1) - 1, 0)
        yield np.array_equal(v.accepted, accepted), f"{draw}: accepted {v.accepted}"
        yield np.array_equal(v.status, np.where(sizes, OK, SKIPPED)), f"{draw}: status {v.status}"


def scored_ids(s: Any, rng: np.random.Generator) -> Verdicts:
    """`sample` scores token_ids as the reference does, and draws as it would without them."""
    for vocab in (61, 4097, 32000):
        x, _ = random_batch(rng, 4, vocab, pick(rng, *DTYPES))
        mask = rows.pack(rng.random(x.shape) < 0.7)
        ids = np.argsort(-x.astype(np.float32), kind="stable")[:, [0, 9, 1, 50, 9, 3]]
        ids[:, -1] = (-1, vocab, 0, vocab - 1)
        options = {"temperature": 0.7, "top_k": 8, "seed": 1, "draw": pick(rng, "cdf", "race")}
        tokens = s.sample(x, mask, **options).tokens
        modes = {
            "raw": Params(),
            "masked": Params(),
            "scaled": Params(0.7),
            "processed": Params(0.7, 8),
        }
        for mode, params in modes.items():
            r = s.sample(x, mask, token_ids=ids, logprobs_mode=mode, **options)
            record(np.asarray(r.token_logprobs, "<f4").tobytes())
            yield np.array_equal(r.tokens, tokens), f"V={vocab} {mode}: other tokens"
            for i, values in enumerate(x):
                row = Row(values, None if mode == "raw" else mask[i], params)
                ranks = {
                    token: at + 1 for at, token in enumerate(row.ranking[: row.count].tolist())
                }
                expected = [ranks.get(token, 0) for token in ids[i].tolist()]
                exact = np.append(-np.inf, row.logprobs())[expected]
                close = np.allclose(r.token_logprobs[i], exact, rtol=1e-6, atol=1e-4)
                yield close and list(r.token_ranks[i]) == expected, f"V={vocab} {mode} row {i}"


def error_tokens(s: Any, rng: np.random.Generator) -> Verdicts:
    """A failed row gets its error token and keeps its status. A skipped one is no failure."""
    x = rows.logits("prose", 5, 300, rng)
    x[1, 7], x[3] = np.nan, -np.inf
    options = {"temperature": [0, 0, np.nan, 0, 0], "error_token": [9, 8, 7, 0, 5], "check": False}
    expected = [int(x[0].argmax()), 8, 7, 0, -1], [OK, BAD_VALUE, BAD_PARAM, EMPTY, SKIPPED]
    r = s.sample(x, rows=[0, 1, 2, 3, -1], **options)
    yield (list(r.tokens), list(r.status)) == expected, f"sample: {r.tokens} {r.status}"
    v = s.verify(x, [[-1]] * 5, rows=[[0, 0], [1, 1], [2, 2], [3, 3], [-1, -1]], **options)
    right = (list(v.tokens[:, 0]), list(v.status)) == expected and (v.tokens[:, 1] == -1).all()
    yield right and not v.accepted.any(), f"verify: {v.tokens} {v.status}"


GROUPS: list[Group] = [race, race_invariance, slots, ragged, scored_ids, error_tokens]

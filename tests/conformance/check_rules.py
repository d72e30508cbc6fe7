"""check.py's groups for the rules from the history, the kept set, and trees of drafts."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import rows
from reference import BAD_PARAM, OK, Params, Row, uniform
from trials import (
    ADJUSTMENTS,
    DTYPES,
    FILTERS,
    Group,
    Verdicts,
    columns,
    judge_draws,
    pick,
    random_batch,
    random_params,
    random_words,
    record,
    with_adjustments,
)

RULES = (
    "allowed_ids", "bad_words", "sequence_bias", "sequence_from", "no_repeat_ngram_size",
    "ngram_from", "ngram_exempt", "dry_multiplier", "dry_base", "dry_allowed_length", "dry_from",
    "dry_breakers", "thinking_budget", "thinking_start", "thinking_end",
)  # fmt: skip
EVERYTHING = FILTERS + ADJUSTMENTS + RULES


def with_rules(params: Params, likely: list[int], rng: np.random.Generator) -> Params:
    """The history and the sequences hold a few likely ids, so they often match and matter."""

    def ids(fewest: int, most: int) -> list[int]:
        return [pick(rng, *likely[:4]) for _ in range(rng.integers(fewest, most + 1))]

    def start() -> Any:
        return pick(rng, 0, 0, 0, 5, -1, -12, 999, -999)

    phrase = ids(1, 12)
    history = (
        ids(0, 9) + phrase + [pick(rng, *likely, -1)] + ids(0, 9) + phrase * pick(rng, 1, 1, 9)
    )
    rules: list[dict[str, Any]] = [
        {"allowed_ids": pick(rng, [], likely[:1], likely[1:], [*likely[::2], *range(50), -1] * 2)},
        {"bad_words": [ids(1, 4) for _ in range(6)], "sequence_from": start()},
        {"sequence_bias": {tuple(ids(1, 3)): pick(rng, -np.inf, -3.0, 0.1, 4.0) for _ in range(9)}},
        {
            "no_repeat_ngram_size": pick(rng, 1, 2, 3, 6),
            "ngram_from": start(),
            "ngram_exempt": ids(0, 1),
        },
        {
            "dry_multiplier": pick(rng, 0.1, 0.8, 3.0),
            "dry_base": pick(rng, 0.9, 1.0, 1.1, 1.75, 8.0),
            "dry_allowed_length": pick(rng, 0, 1, 2, 2, 5),
            "dry_from": start(),
            "dry_breakers": pick(rng, None, [ids(1, 1)], [ids(2, 4), ids(3, 5), likely[-1:]]),
        },
        {
            "thinking_budget": pick(rng, 0, 2, 9),
            "thinking_start": ids(0, 2),
            "thinking_end": ids(2, 4),
        },
    ]
    chosen = {name: value for rule in rules if rng.random() < 0.35 for name, value in rule.items()}
    return replace(params, history=pick(rng, history, history, history, ids(0, 2)), **chosen)


def best_ids(values: np.ndarray) -> list[int]:
    found: list[int] = np.argsort(-values.astype(np.float32), kind="stable")[:8].tolist()
    return found


def rules(s: Any, rng: np.random.Generator) -> Verdicts:
    """Random mixtures of the rules. The scores of the likely ids show every ban and edit."""
    for vocab, batch in ((61, 150), (1000, 150), (4097, 60), (50257, 12)):
        x, mask = random_batch(rng, batch, vocab, pick(rng, *DTYPES))
        likely, params = [best_ids(values) for values in x], [random_params(rng) for _ in x]
        params[::4] = [with_adjustments(*pair, rng) for pair in zip(params[::4], x[::4])]
        params = [with_rules(*pair, rng) for pair in zip(params, likely)]
        seeds = random_words(rng, batch).tolist()
        options = {"check": False, **columns(params, EVERYTHING)}
        expected = [Row(*args) for args in zip(x, mask, params, strict=True)]
        positions = [uniform(seed, p.offset, 0) for seed, p in zip(seeds, params, strict=True)]
        yield from judge_draws(
            s.sample(x, mask, seed=seeds, **options), expected, positions, f"V={vocab}"
        )

        scores = s.score(x, likely, mask, logprobs_mode="scaled", **options | {"temperature": 1})
        record(np.asarray(scores.logprob, "<f4").tobytes())
        filtered = s.filter(x.copy(), mask, **options).astype(np.float32)
        for i, p in enumerate(params):
            uncut = Row(x[i], mask[i], replace(p, temperature=1, top_k=0, top_p=1, min_p=0))
            exact = np.full(vocab, -np.inf)
            if uncut.status == OK:
                exact[uncut.ranking] = uncut.logprobs()
                kept = np.flatnonzero(filtered[i] != -np.inf)
                yield expected[i].may_keep(kept), f"V={vocab} row {i}: filter kept {kept}, {p}"
            close = np.allclose(scores.logprob[i], exact[likely[i]], rtol=1e-6, atol=1e-4)
            yield close, f"V={vocab} row {i}: {scores.logprob[i]} != {exact[likely[i]]}, {p}"


def bad_rules(s: Any, rng: np.random.Generator) -> Verdicts:
    """A bad value fails its own row."""
    bad: list[dict[str, Any]] = [
        {},
        {"sequence_bias": {(1, 61): 1.0}},
        {"sequence_bias": {(1,): np.nan}},
        {"sequence_bias": {(2, 1): np.inf}},
        {"no_repeat_ngram_size": -1},
        {"no_repeat_ngram_size": 1025},
        {"dry_multiplier": -1},
        {"dry_multiplier": np.nan},
        {"dry_multiplier": 1, "dry_base": np.inf},
        {"dry_multiplier": 1, "dry_allowed_length": -1},
        {"thinking_budget": 3},
        {"thinking_budget": 3, "thinking_end": [1] * 257},
    ]
    params = [Params(history=[1, 2, 1], **values) for values in bad]
    x = rows.logits("prose", len(bad), 61, rng)
    r = s.sample(x, seed=1, check=False, **columns(params, EVERYTHING))
    for values, p, status in zip(bad, params, r.status, strict=True):
        right = status == Row(x[0], None, p).status == (BAD_PARAM if values else OK)
        yield right, f"{values}: status {status}"


def kept_sets(s: Any, rng: np.random.Generator) -> Verdicts:
    """The kept set is the reference's, and scoring over it repeats the log-probability's bits."""
    for vocab, room in ((61, 61), (1000, 1000), (4097, 40), (50257, 3000)):
        x, mask = random_batch(rng, 12, vocab, pick(rng, *DTYPES))
        params = [random_params(rng) for _ in x]
        params[::3] = [with_adjustments(*pair, rng) for pair in zip(params[::3], x[::3])]
        options = {"check": False, **columns(params, FILTERS + ADJUSTMENTS)}
        asked = {"kept": room, "logprobs": 0, "logprobs_mode": "processed"}
        r = s.sample(x, mask, seed=1, draw=["cdf", "race"] * 6, **asked, **options)
        record(np.asarray(r.kept_ids, "<i8").tobytes() + np.asarray(r.kept_count, "<i4").tobytes())
        again = s.score(x, r.tokens, allowed_ids=r.kept_ids, logprobs_mode="scaled", **options)
        for i, p in enumerate(params):
            row, count = Row(x[i], mask[i], p), int(r.kept_count[i])
            ids = np.sort(row.ranking[:count]).tolist() if row.status == OK else []
            right = row.fewest <= count <= row.most if row.status == OK else count == 0
            right = right and r.kept_ids[i].tolist() == (ids + [-1] * room)[:room]
            yield right, f"V={vocab} row {i}: {count} kept"
            repeated = again.logprob[i].tobytes() == r.logprob[i].tobytes()
            yield (
                repeated or count > room,
                f"V={vocab} row {i}: {again.logprob[i]} != {r.logprob[i]}",
            )


def trees(s: Any, rng: np.random.Generator) -> Verdicts:
    """A tree gives plain decoding's tokens, with each rule following the path."""
    batch, drafts, vocab = 16, 12, 300
    x = rows.logits("prose", batch * (drafts + 1), vocab, rng).reshape(batch, drafts + 1, vocab)
    likely = [17, 130, 299, 0, 5, 64, 200, 33]
    x[..., likely[:4]] = 19 + rng.normal(size=(batch, drafts + 1, 4))
    tokens = rng.choice(likely[:4], (batch, drafts))
    parents = np.array(
        [[rng.integers(-1, j // 2 + 1) if j else -1 for j in range(drafts)] for _ in x]
    )
    tokens[0, 5:] = -1
    params = [with_rules(Params(2.0, presence_penalty=0.5), likely, rng) for _ in x]
    params = [replace(p, allowed_ids=None) for p in params]
    options = columns(params, EVERYTHING) | {"seed": range(batch), "draw": ["cdf", "race"] * 8}
    v = s.verify(x, tokens, draft_parents=parents, check=False, **options)
    record(np.asarray(v.tokens, "<i8").tobytes() + np.asarray(v.path, "<i4").tobytes())

    expected, paths = np.full((batch, drafts + 1), -1), np.full((batch, drafts), -1)
    node, going = np.full(batch, -1), np.ones(batch, bool)
    for depth in range(drafts + 1):
        history = [[*p.history, *text[:depth]] for p, text in zip(params, expected.tolist())]
        step = options | {"history": history, "offset": depth, "check": False}
        drawn = s.sample(x[np.arange(batch), node + 1], **step).tokens
        for i in np.flatnonzero(going):
            expected[i, depth] = drawn[i]
            children = np.flatnonzero((parents[i] == node[i]) & (tokens[i] == drawn[i]))
            going[i] = drawn[i] >= 0 and len(children) > 0
            if going[i]:
                paths[i, depth] = node[i] = children[0]
            elif drawn[i] < 0:
                expected[i], paths[i] = -1, -1
    yield np.array_equal(v.tokens, expected), f"{v.tokens} against {expected}"
    yield np.array_equal(v.path, paths), f"path {v.path} against {paths}"
    yield np.array_equal(v.accepted, (paths >= 0).sum(axis=1)), f"accepted {v.accepted}"


GROUPS: list[Group] = [rules, bad_rules, kept_sets, trees]

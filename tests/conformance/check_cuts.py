"""check.py's groups for the rarer samplers, their chains and state, and the entropy."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import rows
from reference import BAD_PARAM, OK, Params, Row, race_noise, uniform
from reference_cuts import ORDERS, Chain, Cuts, entropy, log_softmax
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
    with_adjustments,
)

CUTS = tuple(field.name for field in fields(Cuts))


def random_cuts(rng: np.random.Generator) -> Cuts:
    settings: list[dict[str, Any]] = [
        {"top_n_sigma": pick(rng, 0.3, 1.0, 4.0)},
        {"top_h": pick(rng, 0.2, 0.6, 0.95)},
        {"typical_p": pick(rng, 0.0, 0.2, 0.9)},
        {"epsilon_cutoff": pick(rng, 3e-4, 0.02, 0.9)},
        {"eta_cutoff": pick(rng, 6e-4, 0.05, 0.9)},
        {"min_keep": pick(rng, 1, 3, 40)},
        {"xtc_probability": pick(rng, 0.5, 1.0), "xtc_threshold": pick(rng, 0.003, 0.1, 0.6)},
        {"dynatemp_range": pick(rng, 0.3, 1.5), "dynatemp_exponent": pick(rng, 0.5, 1.0, 2.0)},
        {"chain": [pick(rng, *ORDERS["hf"]) for _ in range(rng.integers(12))]},
    ]
    return Cuts(**{k: v for setting in settings if rng.random() < 0.3 for k, v in setting.items()})


def judge_chains(r: Any, expected: list[Chain], draws: Sequence[str], where: str) -> Verdicts:
    """`r` has each row's kept set, and its `processed` log-probability and entropy."""
    record(np.asarray(r.tokens, "<i8").tobytes() + np.asarray(r.kept_count, "<i4").tobytes())
    for i, (chain, draw) in enumerate(zip(expected, draws, strict=True)):
        token, count = int(r.tokens[i]), int(r.kept_count[i])
        about = f"{where} row {i} {draw}, {chain.cuts}, {columns([chain.params])}"
        yield r.status[i] == chain.status, f"{about}: status {r.status[i]}"
        if chain.status != OK or chain.unsure:
            continue
        kept = np.array_equal(r.kept_ids[i, :count], np.sort(chain.ids))
        yield kept, f"{about}: kept {count}, expected {len(chain.ids)}"
        if not kept:
            continue
        row = chain.last_row()
        if draw == "race":
            drawn = row.may_win(token, race_noise(*chain.key, chain.vocab))
        else:
            drawn = row.may_draw(token, uniform(*chain.key))
        yield drawn, f"{about}: token {token}"
        exact = [*log_softmax(chain.logits)[chain.ids == token], entropy(chain.logits)]
        found = [r.logprob[i], r.entropy[i]]
        yield drawn and np.allclose(found, exact, 1e-5, 1e-4), f"{about}: {found} != {exact}"


def asked(vocab: int) -> dict[str, Any]:
    return {
        "kept": vocab,
        "logprobs": 0,
        "logprobs_mode": "processed",
        "entropy": True,
        "check": False,
    }


def chains(s: Any, rng: np.random.Generator) -> Verdicts:
    """Random cuts, in every order and in random chains."""
    for vocab, batch, probs in (
        (61, 150, False),
        (255, 60, True),
        (1000, 150, False),
        (32000, 8, False),
    ):
        x, mask = random_batch(rng, batch, vocab, np.float32 if probs else pick(rng, *DTYPES))
        params = [replace(random_params(rng), probs=probs) for _ in x]
        if probs:
            x = np.exp(x - x.max(axis=1, keepdims=True))
        else:
            params[::5] = [with_adjustments(*pair, rng) for pair in zip(params[::5], x[::5])]
        cuts, seeds = [random_cuts(rng) for _ in x], random_words(rng, batch).tolist()
        options = {
            "seed": seeds,
            "probs": probs,
            **columns(params, FILTERS + ADJUSTMENTS),
            **columns(cuts, CUTS),
        }
        draws = [pick(rng, "cdf", "race") for _ in x]
        r = s.sample(x, mask, draw=draws, **asked(vocab), **options)
        expected = [
            Chain(x[i], mask[i], p, cuts[i], (seeds[i], p.offset, 0)) for i, p in enumerate(params)
        ]
        yield from judge_chains(r, expected, draws, f"V={vocab}")
        unsure = sum(chain.unsure for chain in expected)
        yield unsure <= 3 + batch // 8, f"V={vocab}: {unsure} of {batch} rows lie too near a cut"
        filtered = s.filter(x.copy(), mask, check=False, **options).astype(np.float32)
        for i in np.flatnonzero(r.status == OK):
            kept = np.flatnonzero(filtered[i] != (0 if probs else -np.inf))
            same = np.array_equal(kept, r.kept_ids[i, : r.kept_count[i]])
            yield same, f"V={vocab} row {i}: filter kept {len(kept)}, {cuts[i]}"


def stateful(s: Any, rng: np.random.Generator) -> Verdicts:
    """Mirostat and adaptive-p over a generation, and the same text through `verify`."""
    batch, steps, vocab = 12, 8, 700
    x = random_batch(rng, batch * steps, vocab, np.float32)[0].reshape(batch, steps, vocab)
    params = [Params(pick(rng, 0.7, 1.0, 1.5), min_p=pick(rng, 0, 0.01)) for _ in x]
    cuts = [
        Cuts(
            mirostat=i % 3,
            mirostat_tau=pick(rng, 2, 5),
            mirostat_eta=pick(rng, 0.1, 0.5),
            adaptive_target=pick(rng, 0.1, 0.6),
            adaptive_decay=pick(rng, 0, 0.9, 1),
        )
        for i in range(batch)
    ]
    draws = ["cdf", "race"] * (batch // 2)
    options = {"seed": 3, "draw": draws, **columns(params), **columns(cuts, CUTS)}
    state, text = None, []
    for step in range(steps):
        r = s.sample(x[:, step], offset=step, state=state, **asked(vocab), **options)
        before = [None] * batch if state is None else state.tolist()
        expected = [
            Chain(x[i, step], None, params[i], cuts[i], (3, step, i), before[i])
            for i in range(batch)
        ]
        yield from judge_chains(r, expected, draws, f"step {step}")
        record(np.asarray(r.state, "<f4").tobytes())
        for chain, token, found in zip(expected, r.tokens.tolist(), r.state):
            if not chain.unsure and token in chain.ids:
                exact = chain.next_state(token)
                yield np.allclose(found, exact, 1e-5, 1e-4), f"{chain.cuts}: {found} != {exact}"
        state = r.state
        text.append(r.tokens)
    v = s.verify(x, np.column_stack(text[:-1]), **options)
    yield np.array_equal(v.tokens, np.column_stack(text)), f"verify gave {v.tokens}"
    yield np.array_equal(v.state, state), f"verify left the state {v.state}, not {state}"


def entropies(s: Any, rng: np.random.Generator) -> Verdicts:
    for vocab in (61, 4097, 128256):
        x, _ = random_batch(rng, 3, vocab, pick(rng, *DTYPES))
        mask, heat = rows.pack(rng.random(x.shape) < 0.7), pick(rng, 0.05, 0.7, 1.7)
        options = {"temperature": heat, "top_k": 12, "bias": {3: 9.0}, "entropy": True}
        scaled = Params(heat, bias={3: 9.0})
        modes = {
            "raw": Params(),
            "masked": Params(),
            "scaled": scaled,
            "processed": replace(scaled, top_k=12),
        }
        for mode, params in modes.items():
            found = s.sample(x, mask, seed=1, logprobs_mode=mode, **options).entropy
            record(np.asarray(found, "<f4").tobytes())
            masks = [None] * 3 if mode == "raw" else mask
            exact = [entropy(Row(*row, params).logprobs()) for row in zip(x, masks)]
            yield np.allclose(found, exact, 1e-5, 1e-4), f"V={vocab} {mode}: {found} != {exact}"
            scored = s.score(x, [0] * 3, mask, logprobs_mode=mode, **options).entropy
            yield np.array_equal(scored, found), f"V={vocab} {mode}: score gave {scored}"


def bad_cuts(s: Any, rng: np.random.Generator) -> Verdicts:
    """A bad value fails its own row."""
    bad: list[dict[str, Any]] = [{}, {"min_keep": -1}, {"mirostat": 3}, {"top_h": 1.5}]
    bad += [{field.name: np.nan} for field in fields(Cuts) if field.type == "float"]
    bad += [{name: -1} for name in ("typical_p", "epsilon_cutoff", "eta_cutoff", "dynatemp_range")]
    bad += [{"chain": ["top_k"] * 33}]
    x, cuts = rows.logits("prose", len(bad), 61, rng), [Cuts(**values) for values in bad]
    for values, status in zip(bad, s.sample(x, seed=1, check=False, **columns(cuts, CUTS)).status):
        yield status == (BAD_PARAM if values else OK), f"{values}: status {status}"


GROUPS: list[Group] = [chains, stateful, entropies, bad_cuts]

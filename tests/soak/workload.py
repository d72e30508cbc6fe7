"""What the soak's clients do. Every token is checked against the embedded library's."""

import random
import re
from dataclasses import dataclass

import numpy as np
from grammars import EOS, TOKEN_BYTES, grammars

import lpsd

VOCABS = (257, 4099, 32000)
ROUNDS_OF_GRAMMARS = 2  # more grammars than the daemon is told to cache, so it keeps compiling
DRAFTS = 3

SAMPLERS = [
    {},
    {"logprobs": 5, "entropy": True},
    {"repetition_penalty": 1.2, "frequency_penalty": 0.3},
    {"dry_multiplier": 0.8, "no_repeat_ngram_size": 3},
    {"bad_words": [[5], [6, 7]], "sequence_bias": {(3,): 9.0, (4, 5): -2.0}},
    {"allowed_ids": list(range(0, 250, 3)), "kept": 16},
    {"thinking_budget": 8, "thinking_end": [200, 201]},
    {"xtc_probability": 0.5, "xtc_threshold": 0.05, "order": "llamacpp"},
    {"typical_p": 0.9, "top_n_sigma": 2.0},
    {"top_h": 0.6, "epsilon_cutoff": 3e-4, "eta_cutoff": 2e-3},
    {"dynatemp_range": 0.5, "chain": ["min_p", "temperature", "top_k"]},
    {"mirostat": 1},
    {"mirostat": 2},
    {"adaptive_target": 0.3},
]


@dataclass
class Batch:
    logits: np.ndarray
    arguments: dict
    tokens: list


@dataclass
class Generation:
    grammar: dict
    seed: int
    tokens: list


def expect(got, wanted, what):
    if got != wanted:
        raise AssertionError(f"{what}: got {got}, wanted {wanted}")


def random_batch(rng, sampler, draw, extras):
    rows, vocab = int(rng.integers(1, 9)), int(rng.choice(VOCABS))
    logits = rng.normal(0, 3, (rows, vocab)).astype(rng.choice([np.float32, np.float16]))
    if rng.random() < 0.2:
        logits[0] = np.nan
    arguments = {
        "temperature": rng.choice([0, 0.7, 1.3], rows),
        "top_k": rng.choice([0, 50], rows),
        "top_p": rng.choice([1, 0.9], rows),
        "min_p": rng.choice([0, 0.05], rows),
        "seed": int(rng.integers(2**62)),
        "draw": draw,
        # A few ids come back often, so that the rules on repetition have work.
        "history": rng.integers(0, 12, (rows, 200)).tolist(),
        "check": False,
        **extras,
    }
    if rng.random() < 0.5:
        arguments["bitmask"] = rng.integers(-(2**31), 2**31, (rows, -(-vocab // 32)), np.int32)
    result = sampler.sample(logits, **arguments)
    assert (result.tokens[1:] >= 0).all(), f"{extras} fails its rows"
    return Batch(logits, arguments, result.tokens.tolist())


def generate(sampler, constraint, seed):
    """Every fourth step verifies random drafts, most of which the grammar forbids."""
    rng, tokens = np.random.default_rng(seed), []
    logits = np.zeros((1, DRAFTS + 1, len(TOKEN_BYTES)), np.float32)
    logits[..., [EOS, ord('"'), ord(">")]] = 4  # free text then ends soon
    while EOS not in tokens:
        arguments = {"constraints": [constraint], "seed": seed, "offset": len(tokens)}
        arguments["draw"] = "race" if seed % 2 else "cdf"
        if len(tokens) % 4 == 3:
            result = sampler.verify(logits, rng.integers(97, 123, (1, DRAFTS)), **arguments)
            tokens += result.tokens[0, : result.accepted[0] + 1].tolist()
        else:
            tokens += sampler.sample(logits[:, 0], **arguments).tokens.tolist()
    return tokens


class Workload:
    """Seeded calls with their right answers, and clients that replay them."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        with lpsd.embedded() as sampler:
            self.batches = [
                random_batch(rng, sampler, draw, extras)
                for draw in ("cdf", "race")
                for extras in SAMPLERS
            ]
            tokenizer = sampler.tokenizer(TOKEN_BYTES, eos=[EOS])
            self.generations = []
            for number in range(ROUNDS_OF_GRAMMARS):
                for grammar, pattern in grammars(number):
                    seed = int(rng.integers(2**62))
                    tokens = generate(sampler, sampler.constraint(tokenizer, **grammar), seed)
                    text = bytes(tokens[: tokens.index(EOS)])
                    assert re.fullmatch(pattern.encode(), text, re.DOTALL), (grammar, text)
                    self.generations.append(Generation(grammar, seed, tokens))

    def sample(self, sampler, rng, batch=None):
        batch = batch or rng.choice(self.batches)
        logits = batch.logits
        if rng.random() < 0.5:
            logits = sampler.empty(logits.shape, logits.dtype)
            logits[:] = batch.logits
        result = sampler.sample(logits, **batch.arguments)
        expect(result.tokens.tolist(), batch.tokens, "a batch's tokens")
        return len(batch.tokens)

    def constrain(self, sampler, rng, case=None):
        case = case or rng.choice(self.generations)
        tokenizer = sampler.tokenizer(TOKEN_BYTES, eos=[EOS])
        constraint = sampler.constraint(tokenizer, **case.grammar)
        fork = constraint.fork()
        for each in (constraint, fork):
            expect(generate(sampler, each, case.seed), case.tokens, case.grammar)
            each.close()
        tokenizer.close()
        return 2 * len(case.tokens)

    def blunder(self, sampler, rng):
        batch = rng.choice(self.batches)
        tokenizer = sampler.tokenizer(TOKEN_BYTES, eos=[EOS])
        error, call = rng.choice(
            [
                (lpsd.InvalidArgument, lambda: sampler.sample(batch.logits, rows=[99])),
                (lpsd.RowError, lambda: sampler.sample(batch.logits, temperature=float("nan"))),
                (lpsd.GrammarError, lambda: sampler.constraint(tokenizer, regex="(")),
                (lpsd.GrammarError, lambda: sampler.constraint(tokenizer, regex="a").commit(0)),
            ]
        )
        try:
            call()
        except error:
            return 0
        finally:
            tokenizer.close()
        raise AssertionError(f"a bad call did not raise {error.__name__}")

    def hurry(self, sampler, rng):
        batch = rng.choice(self.batches)
        try:
            result = sampler.sample(
                batch.logits, timeout=rng.uniform(1e-6, 2e-4), **batch.arguments
            )
        except lpsd.Timeout:
            return 0
        expect(result.tokens.tolist(), batch.tokens, "a hurried batch's tokens")
        return len(batch.tokens)

    def step(self, sampler, rng):
        """Makes one random call or generation, and returns the number of tokens checked."""
        actions = [self.sample, self.constrain, self.blunder, self.hurry]
        return rng.choices(actions, [16, 2, 1, 1])[0](sampler, rng)

    def cover(self, sampler):
        """Makes every call once, which leaves the daemon's caches the same each time."""
        rng = random.Random(0)
        for batch in self.batches:
            self.sample(sampler, rng, batch)
        for case in self.generations:
            self.constrain(sampler, rng, case)

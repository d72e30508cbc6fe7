"""The rarer samplers beside llama.cpp's and transformers' own, on the logits of distilgpt2."""

import os

import llama_samplers as llama
import numpy as np
import pytest
import torch
import transformers as hf

import lpsd

MODEL = "distilbert/distilgpt2"
TEXT = (
    'Rule one: the harbour is quiet before dawn. Rule two: the harbour is "quiet" at night.\n'
    "The boats rock against the pier, and the boats rock against the pier, and the boats rock "
    "against the wall. In 1987 the town council voted to rebuild the old lighthouse. Rule one: the"
)
# The peers add up 50,257 probabilities in float32, where lpsd's sums are exact. So a cut may fall
# a few light tokens away, which moves this much of the probability at most.
ROUNDING = 2e-3

VALUES = {
    "temperature": (0.7, 1.0, 1.3),
    "top_k": (5, 40, 2000),
    "top_p": (0.5, 0.9, 0.97),
    "min_p": (0.005, 0.05),
    "typical_p": (0.2, 0.6, 0.95),
    "top_n_sigma": (0.7, 1.5, 3.0),
    "xtc": (0.02, 0.1),
    "top_h": (0.3, 0.8, 0.95),
    "epsilon_cutoff": (3e-4, 0.02),
    "eta_cutoff": (3e-4, 0.02),
}
LLAMA_STAGES = ("temperature", "top_k", "top_p", "min_p", "typical_p", "top_n_sigma", "xtc")
WARPERS = {
    "temperature": hf.TemperatureLogitsWarper,
    "top_k": hf.TopKLogitsWarper,
    "top_p": hf.TopPLogitsWarper,
    "min_p": hf.MinPLogitsWarper,
    "typical_p": hf.TypicalLogitsWarper,
    "top_h": hf.TopHLogitsWarper,
    "epsilon_cutoff": hf.EpsilonLogitsWarper,
    "eta_cutoff": hf.EtaLogitsWarper,
}


@pytest.fixture(scope="module")
def tokenizer():
    return hf.AutoTokenizer.from_pretrained(MODEL)


@pytest.fixture(scope="module")
def ids(tokenizer):
    return tokenizer(TEXT).input_ids


@pytest.fixture(scope="module")
def logits(ids):
    with torch.no_grad():
        return hf.AutoModelForCausalLM.from_pretrained(MODEL)(torch.tensor([ids])).logits[0].numpy()


@pytest.fixture(scope="module")
def s():
    with lpsd.embedded(threads=1) as sampler:
        yield sampler


def probabilities(row):
    weights = np.exp(row.astype(np.float64) - row.max())
    return weights / weights.sum()


def expect_alike(s, row, theirs, **options):
    """Compares the distributions, and returns whether the kept sets are equal too."""
    r = s.sample(row, seed=0, kept=len(row), logprobs=1024, logprobs_mode="processed", **options)
    ours, expected = np.zeros(len(row), bool), probabilities(theirs)
    ours[r.kept_ids[: int(r.kept_count)]] = True
    top = r.top_ids >= 0
    assert expected[~ours].sum() <= ROUNDING, options
    assert np.abs(np.exp(r.top_logprobs[top]) - expected[r.top_ids[top]]).sum() <= 2 * ROUNDING, (
        options
    )
    return np.array_equal(ours, theirs > -np.inf)


def random_chains(stages, logits):
    """Each stage alone with each of its values, and then chains in any order."""
    rng = np.random.default_rng(0)
    chains = [{name: value} for name in stages for value in VALUES[name] for _ in range(2)]
    for _ in range(120):
        names = rng.permutation(stages)[: rng.integers(2, len(stages) + 1)].tolist()
        chains.append({name: VALUES[name][rng.integers(len(VALUES[name]))] for name in names})
    return [(logits[rng.integers(len(logits))], chain, rng) for chain in chains]


def tied_in_typical(s, row, theirs, options):
    """Whether the kept sets differ, but only in tokens as far from the entropy as the last one.

    One above the entropy and one below may swap places there, however much they weigh.
    """
    ours = row.copy()
    s.filter(ours, chain=["typical_p"], **options)
    allowed = row > -np.inf
    p, ours, theirs = (
        probabilities(row[allowed]),
        ours[allowed] > -np.inf,
        theirs[allowed] > -np.inf,
    )
    distance = np.abs(np.log(p) - p @ np.log(p))
    gaps = np.abs(distance[ours != theirs] - distance[ours].max())
    return len(gaps) > 0 and gaps.max() <= ROUNDING


def expect_same_chain(s, row, chain, peer, options):
    """Compares each stage on the peer's input, since a later stage can magnify a rounding. Where no
    stage rounded otherwise, it compares the whole chain too, and returns True."""
    theirs, equal = row, True
    for name in chain:
        before, theirs = theirs, peer(name, theirs, options)
        tied = name == "typical_p" and tied_in_typical(s, before, theirs, options)
        equal &= not tied and expect_alike(s, before, theirs, chain=[name], **options)
    if equal:
        assert expect_alike(s, row, theirs, chain=chain, **options), options
    return equal


def test_chains_keep_what_llama_cpp_keeps(s, logits):
    def peer(name, row, options):
        return llama.apply([llama.stage(name, options)], row)[0]

    equal = []
    for row, options, rng in random_chains(LLAMA_STAGES, logits):
        chain = list(options)
        if "xtc" in options:
            options.update(xtc_threshold=options.pop("xtc"), xtc_probability=1.0)
        options["min_keep"] = int(rng.choice([0, 0, 3, 30]))
        if "temperature" in options and rng.random() < 0.5:
            options.update(dynatemp_range=0.2, dynatemp_exponent=float(rng.choice([0.5, 1, 2])))
        equal.append(expect_same_chain(s, row, chain, peer, options))
    print(f"{sum(equal)} of {len(equal)} chains keep the very same tokens")
    assert np.mean(equal) > 0.8


def test_chains_keep_what_transformers_keeps(s, logits):
    def peer(name, row, options):
        return WARPERS[name](options[name])(None, torch.from_numpy(row)[None])[0].numpy()

    chains = random_chains(tuple(WARPERS), logits)
    equal = [expect_same_chain(s, row, list(options), peer, options) for row, options, _ in chains]
    print(f"{sum(equal)} of {len(equal)} chains keep the very same tokens")
    assert np.mean(equal) > 0.8


def expect_same_edits(s, row, theirs, **options):
    """Returns how many tokens the peer changed."""
    changed = np.flatnonzero(theirs != row)
    scored = [*changed.tolist(), int(theirs.argmax())]
    r = s.score(row, scored, logprobs_mode="scaled", **options)
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(r.logprob, np.log(probabilities(theirs))[scored], 1e-5, 1e-4)
    assert expect_alike(s, row, theirs, **options)
    return len(changed)


@pytest.mark.parametrize("breakers", [(), llama.BREAKERS, ("s rock ag", "one:")])
def test_dry_penalises_as_llama_cpp_does(s, tokenizer, ids, logits, breakers):
    vocab = llama.vocabulary(os.environ["LPSD_GPT2_GGUF"])
    sequences = lpsd.dry_breakers(tokenizer, breakers)
    changed = 0
    for end in range(len(ids), 20, -3):
        options = {"history": ids[:end], "dry_multiplier": 0.8, "dry_base": 1.2 + end % 2 / 2}
        options["dry_allowed_length"] = 1 + end % 2
        theirs, _ = llama.apply([llama.dry(vocab, options, breakers)], logits[end - 1])
        changed += expect_same_edits(s, logits[end - 1], theirs, dry_breakers=sequences, **options)
    assert changed > 3


def test_bans_and_biases_are_those_of_transformers(s, ids, logits):
    sequences = {tuple(ids[at : at + 1 + at % 3]): 0.5 - at / 20 for at in range(0, len(ids), 2)}
    words = [list(sequence) for sequence in sequences]
    cases = [
        *(({"no_repeat_ngram_size": n}, hf.NoRepeatNGramLogitsProcessor(n)) for n in (1, 2, 5)),
        ({"sequence_bias": sequences}, hf.SequenceBiasLogitsProcessor(sequences)),
        ({"bad_words": words}, hf.NoBadWordsLogitsProcessor(words)),
    ]
    for options, processor in cases:
        changed = 0
        for end in range(5, len(ids), 3):
            row = logits[end - 1]
            theirs = processor(torch.tensor([ids[:end]]), torch.from_numpy(row)[None])[0].numpy()
            changed += expect_same_edits(s, row, theirs, history=ids[:end], **options)
        assert changed > 0


@pytest.mark.parametrize(
    ("options", "last"),
    [
        ({"mirostat": 2, "mirostat_tau": 4.0}, ("mirostat_v2", llama.SEED, 4.0, 0.1)),
        ({"mirostat": 1, "mirostat_tau": 3.0}, ("mirostat", 50257, llama.SEED, 3.0, 0.1, 100)),
        ({"adaptive_target": 0.3, "min_p": 0.02}, ("adaptive_p", 0.3, 0.9, llama.SEED)),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else "",
)
def test_state_follows_llama_cpp_over_a_generation(s, logits, options, last):
    """lpsd follows llama.cpp's tokens, and each step's distribution shows both sides' state."""
    samplers = [llama.new("min_p", 0.02, 0)] * ("min_p" in options) + [llama.new(*last)]
    state, equal, states = None, [], []
    for row in logits:
        theirs, token = llama.apply(samplers, row)
        llama.accept(samplers[-1], token)
        equal.append(expect_alike(s, row, theirs, state=state, **options))
        # The same row and state with many streams, of which one draws the token.
        for seed in range(100):
            many = np.broadcast_to(row, (64, len(row)))
            each = None if state is None else np.tile(state, (64, 1))
            r = s.sample(many, seed=seed, state=each, **options)
            if token in r.tokens:
                break
        state = r.state[r.tokens.tolist().index(token)]
        states.append(state[0])
    assert np.mean(equal) > 0.9
    assert np.ptp(states) > 0.5

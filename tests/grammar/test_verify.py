"""Constraints under speculative decoding."""

import random

import numpy as np
import pytest
from grammars import SCHEMAS, TOOLS, allowed
from speculation import check_verify_equals_sample
from vocabularies import BYTE_EOS, BYTES

import lpsd

V = len(BYTES)


def test_verify_gives_the_tokens_of_sample(sampler, embedded):
    check_verify_equals_sample(sampler, embedded, np.asarray, rows=8, steps=40)


@pytest.mark.parametrize(
    ("drafts", "returned"),
    [
        (b"abc", [*b"abc", BYTE_EOS]),
        (b"xbc", [*b"a"]),
        (b"axc", [*b"ab"]),
        ([97, -1, 99], [*b"ab"]),
        ([-1, -1, -1], [*b"a"]),
        ([*b"abc", BYTE_EOS, 97], [*b"abc", BYTE_EOS, BYTE_EOS]),
    ],
)
@pytest.mark.parametrize("with_probs", [False, True])
def test_exactly_the_tokens_returned_commit(sampler, byte_tokenizer, drafts, returned, with_probs):
    c = sampler.constraint(byte_tokenizer, regex="abc")
    logits = np.zeros((1, len(drafts) + 1, V), np.float32)
    logits[..., ord("x")] = 50
    probs = np.ones((1, len(drafts), V), np.float32) if with_probs else None
    for commit in (False, True):
        result = sampler.verify(logits, [list(drafts)], probs, constraints=[c], commit=commit)
        assert [token for token in result.tokens[0] if token >= 0] == returned
        assert c.position == commit * len(returned)
    assert allowed(c.mask()) == [[*b"abc", BYTE_EOS][min(len(returned), 3)]]


def test_a_mask_that_fails_matters_only_if_it_is_reached(sampler):
    tokenizer = sampler.tokenizer([b"a", b"b", b""], eos=2)
    constraints = [sampler.constraint(tokenizer, regex="a[xy]|b") for _ in range(2)]
    logits = np.array([[[9, 0, 0]] * 2, [[0, 9, 0]] * 2], np.float32)
    result = sampler.verify(logits, [[0], [0]], constraints=constraints, temperature=0, check=False)
    assert result.status.tolist() == [lpsd.Status.CONSTRAINT_FAILED, lpsd.Status.OK]
    assert result.tokens.tolist() == [[-1, -1], [1, -1]]
    assert [c.position for c in constraints] == [0, 1]


CALL = b'>hi <tool_call>\n{"name": "get_time", "arguments": {"hour":1}}\n</tool_call>'


def logits_after(output):
    """A model that wants to think "a.a..", and then to write CALL."""
    logits = np.random.default_rng([len(output), *output[-2:]]).standard_normal(V, np.float32)
    logits[[*b"a.a..", *CALL, BYTE_EOS][min(len(output), len(CALL) + 5)]] += 12
    return logits


def random_tree(rng, truth, as_chain):
    """Drafts, their parents, and each position's path. The true path may take any of them."""
    drafts, parents, paths = [], [], [[]]
    for _ in range(7):
        parent = (
            len(drafts) - 1 if as_chain else rng.randrange(max(-1, len(drafts) - 3), len(drafts))
        )
        path = paths[parent + 1]
        right = len(path) < len(truth) and rng.random() < 0.8
        drafts.append(truth[len(path)] if right else rng.choice(b'.<{"a1'))
        parents.append(parent)
        paths.append([*path, drafts[-1]])
    return drafts, parents, paths


@pytest.mark.parametrize("shape", ["chain", "tree", "ragged"])
@pytest.mark.parametrize(
    ("grammar", "rules"),
    [
        ({"json_schema": SCHEMAS[0]}, {"dry_multiplier": 2.0}),
        ({"json_schema": SCHEMAS[0], "after": list(b"..")}, {}),
        ({"tools": TOOLS, "tool_format": "hermes", "after": list(b"..")}, {}),
    ],
    ids=["dry", "thought", "trigger"],
)
def test_drafts_of_any_shape_give_plain_decoding(sampler, byte_tokenizer, shape, grammar, rules):
    c = sampler.constraint(byte_tokenizer, **grammar)

    def options(output):
        return {"constraints": [c], "seed": 1, "offset": len(output), "history": [output], **rules}

    plain = []
    while not c.done and len(plain) < 90:
        plain += sampler.sample(logits_after(plain)[None], **options(plain)).tokens.tolist()
    assert "tools" not in grammar or bytes(plain[:-1]).endswith(CALL)
    c.reset()
    rng = random.Random(0)
    output = []
    longest = 0
    while len(output) < len(plain):
        drafts, parents, paths = random_tree(rng, plain[len(output) :], shape != "tree")
        logits = np.stack([logits_after(output + path) for path in paths])
        if shape == "ragged":
            result = sampler.verify(logits, [0, *drafts], cu_rows=[0, 8], **options(output))
        else:
            tree = {"draft_parents": [parents]} if shape == "tree" else {}
            result = sampler.verify(logits[None], [drafts], **tree, **options(output))
        returned = [token for token in result.tokens[0].tolist() if token >= 0]
        output += returned
        longest = max(longest, len(returned))
        assert c.position == len(output)
    assert (output[: len(plain)], longest > 2) == (plain, True)


def test_a_failed_row_with_an_error_token_moves_no_constraint(sampler, byte_tokenizer):
    constraints = [sampler.constraint(byte_tokenizer, regex="ab") for _ in range(2)]
    logits = np.zeros((2, V), np.float32)
    logits[0] = -np.inf
    result = sampler.sample(logits, constraints=constraints, error_token=ord("a"), check=False)
    assert result.tokens.tolist() == [ord("a")] * 2
    assert [c.position for c in constraints] == [0, 1]
    assert [allowed(c.mask()) for c in constraints] == [[ord("a")], [ord("b")]]

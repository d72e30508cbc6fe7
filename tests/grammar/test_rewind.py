"""Going back in the engine gives the masks that going forward does."""

import random

import numpy as np
import pytest
from grammars import GRAMMARS, TOOLS, allowed
from vocabularies import EOS, with_added

import lpsd

SOURCE = with_added("<think>", "</think>", "<tool_call>", "</tool_call>")
THOUGHT_END = SOURCE.token_to_id("</think>")
MARKERS = set(range(THOUGHT_END, SOURCE.get_vocab_size()))
# After "a" or "b" and an "x", the engine's lexer is in one state, and its cache cannot tell.
TWINS = 'start: ("(" (("a" W "1") | ("b" W "2")))+\nW: /x+/'
CASES = [
    {"lark": TWINS},
    {"lark": TWINS.replace("W: /x+/", "w[max_tokens=3]: /x+/").replace("W", "w")},
    {"gbnf": 'root ::= ("a" !</think>{0,3} | "b" <think>) root?'},
    {"tools": TOOLS, "tool_format": "hermes", "after": [THOUGHT_END]},
    {"json_schema": {"type": "array"}, "after": [THOUGHT_END, THOUGHT_END]},
    *GRAMMARS[:2],
    GRAMMARS[-1],
]


def check_rewinding_walk(embedded, forward, grammar, seed, steps):
    rng = random.Random(seed)
    c, reference = (
        s.constraint(s.tokenizer(SOURCE, eos=EOS), **grammar) for s in (embedded, forward)
    )
    tokens = []
    for _ in range(steps):
        choices = allowed(c.mask())
        assert choices == allowed(reference.mask()), (grammar, tokens)
        markers = sorted(MARKERS.intersection(choices))
        tokens.append(rng.choice(markers if markers and rng.random() < 0.3 else choices))
        if rng.random() < 0.2:
            logits = np.zeros((1, 3, SOURCE.get_vocab_size()), np.float32)
            drafts = [rng.choices(choices, k=2)]
            embedded.verify(logits, drafts, constraints=[c], commit=False, check=False)
        if rng.random() < 0.2:
            c.forced()
        c.commit(tokens[-1])
        reference.commit(tokens[-1])
        if rng.random() < 0.25:
            c.mask()
            count = rng.randint(1, min(4, len(tokens)))
            del tokens[-count:]
            c = c.fork() if rng.random() < 0.2 else c
            c.rollback(count)
            reference.reset()
            reference.mask()
            reference.commit(tokens)


@pytest.fixture(scope="module")
def forward():
    with lpsd.embedded() as opened:
        yield opened


@pytest.mark.parametrize("seed", range(len(CASES)))
def test_a_rewound_constraint_has_the_masks_of_a_fresh_one(embedded, forward, seed):
    check_rewinding_walk(embedded, forward, CASES[seed], seed, steps=150)


def test_a_resumed_output_may_hold_an_added_token_as_text(embedded):
    source = with_added("<b>")
    tokenizer = embedded.tokenizer(source, eos=EOS)
    ids = source.encode("a<b>c").ids
    assert source.token_to_id("<b>") in ids
    c = embedded.constraint(tokenizer, regex="a(<b>|x)c", tokens=ids)
    assert (c.accepting, c.position) == (True, 3)
    c.rollback(2)
    assert source.token_to_id("x") in allowed(c.mask())
    with pytest.raises(lpsd.GrammarError, match=r"does not allow token .* at position 1"):
        embedded.constraint(tokenizer, regex="a<bc", tokens=ids)

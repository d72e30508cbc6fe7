"""A constraint's methods, and how calls move it."""

import random

import numpy as np
import pytest
from grammars import PERSON, allowed, generate, logits_of
from vocabularies import BYTE_EOS, BYTES, EOS, trained

import lpsd

V = len(BYTES)
FLAT = np.zeros(V, np.float32)


def test_a_life_from_start_to_eos(sampler, byte_tokenizer):
    c = sampler.constraint(byte_tokenizer, regex="ab?")
    assert (c.position, c.accepting, c.done) == (0, False, False)
    assert sampler.sample(FLAT, constraints=c).tokens == ord("a")
    assert (c.position, c.accepting, allowed(c.mask())) == (1, True, [ord("b"), BYTE_EOS])
    c.commit(ord("b"))
    for position in (3, 4):
        assert sampler.sample(FLAT, constraints=c).tokens == BYTE_EOS
        assert (c.position, c.accepting, c.done) == (position, True, True)
    c.rollback(3)
    assert (c.position, c.done, allowed(c.mask())) == (1, False, [ord("b"), BYTE_EOS])


@pytest.mark.parametrize("tokens", [b"x", b"abx", [BYTE_EOS], [97, BYTE_EOS, 98], [V], [2**32 - 1]])
def test_a_forbidden_token_commits_nothing(sampler, byte_tokenizer, tokens):
    c = sampler.constraint(byte_tokenizer, regex="ab*")
    reason = f"does not allow token {tokens[-1]} at position {len(tokens) - 1}"
    with pytest.raises(lpsd.GrammarError, match=reason):
        c.commit(list(tokens))
    with pytest.raises(lpsd.GrammarError, match=reason):
        sampler.constraint(byte_tokenizer, regex="ab*", tokens=list(tokens))
    assert c.position == 0
    c.commit([*b"abb", BYTE_EOS])
    assert c.done


def test_going_back_leaves_no_stale_mask(sampler, byte_tokenizer):
    c = sampler.constraint(byte_tokenizer, lark='start: "a" W "1" | "b" W "2"\nW: /x+/')
    for go_back in (c.reset, lambda: c.rollback(2)):
        for text, last in ((b"ax", b"1x"), (b"bx", b"2x")):
            c.commit(list(text))
            assert allowed(c.mask()) == list(last)
            go_back()


def test_rollback_fork_and_reset_are_exact(sampler, byte_tokenizer):
    """A stack of open brackets tells what each mask must be."""
    lark = 'start: item*\nitem: "(" item* ")" | "[" item* "]" | /[a-f]/'
    closers = {ord("("): ord(")"), ord("["): ord("]")}

    def expected(tokens):
        stack = [BYTE_EOS]
        for token in tokens:
            if token in closers:
                stack.append(closers[token])
            elif token == stack[-1]:
                stack.pop()
        return sorted([*b"([abcdef", stack[-1]])

    rng = random.Random(5)
    states = [(sampler.constraint(byte_tokenizer, lark=lark), [])]
    for _ in range(250):
        c, tokens = rng.choice(states)
        move = rng.random()
        if move < 0.1:
            states = [*states[-3:], (c.fork(), tokens.copy())]
        elif move < 0.12:
            c.reset()
            tokens.clear()
        elif move < 0.4:
            count = rng.randint(0, min(len(tokens), rng.choice([3, 40])))
            c.rollback(count)
            del tokens[len(tokens) - count :]
        else:
            for _ in range(rng.choice([1, 2, 20])):
                tokens.append(rng.choice([t for t in expected(tokens) if t != BYTE_EOS]))
            c.commit(tokens[c.position :])
        c, tokens = rng.choice(states)
        assert (c.position, allowed(c.mask())) == (len(tokens), expected(tokens))


def test_a_long_output_can_be_replayed(embedded):
    """Each character of a string with a maxLength is new work for the engine's lexer."""
    tokenizer = embedded.tokenizer([b'"', b"sixteen letters ", b""], eos=2)
    grammar = {"json_schema": {"type": "string", "maxLength": 16 * 4000}}
    c = embedded.constraint(tokenizer, **grammar)
    c.mask()
    c.commit([0] + [1] * 4000)
    assert allowed(c.mask()) == [0]
    c.rollback(1000)
    assert allowed(c.mask()) == [0, 1]


def test_a_resumed_output_may_have_any_spelling(embedded):
    source = trained("gpt2")
    text = "shipping" * 40
    letters = [source.token_to_id(letter) for letter in text]
    c = embedded.constraint(embedded.tokenizer(source, eos=EOS), regex=text, tokens=letters)
    assert allowed(c.mask()) == EOS


def test_forced_is_capped_and_commits_nothing(embedded):
    source = trained("gpt2")
    c = embedded.constraint(embedded.tokenizer(source, eos=EOS), regex="q{100000}b")
    assert c.forced() == [source.token_to_id("q")] * 256
    assert c.position == 0
    c.commit(c.forced())
    assert c.position == 256


def test_forced_stops_at_a_choice_in_any_row(sampler):
    source = trained("gpt2")
    tokenizer = sampler.tokenizer(source, eos=EOS)
    schema = {**PERSON, "x-guidance": {"whitespace_flexible": False}}
    constraints = [sampler.constraint(tokenizer, json_schema=schema) for _ in range(3)]
    generate(sampler, constraints[1:], tokenizer.vocab_size, EOS, steps=1)
    assert source.decode(constraints[0].forced()) == '{"name'
    assert [c.forced() for c in constraints[1:]] == [constraints[0].forced()[1:]] * 2


def test_a_bitmask_combines_with_a_constraint(sampler, byte_tokenizer):
    constraints = [sampler.constraint(byte_tokenizer, regex=r) for r in ("[a-c]", "[x-z]")]
    bitmask = sampler.constraint(byte_tokenizer, regex="[c-e]").mask()
    result = sampler.sample(
        np.zeros((3, V), np.float32),
        bitmask=np.tile(bitmask, (3, 1)),
        constraints=[*constraints, None],
        temperature=0,
        check=False,
    )
    assert result.tokens.tolist() == [ord("c"), -1, ord("c")]
    assert result.status[1] == lpsd.Status.EMPTY
    assert [c.position for c in constraints] == [1, 0]


def test_only_a_committing_call_commits(sampler, byte_tokenizer):
    c = sampler.constraint(byte_tokenizer, regex="[ab]+")
    twice = np.zeros((2, V), np.float32)
    assert set(sampler.sample(twice, constraints=[c, c], commit=False).tokens) <= set(b"ab")
    assert np.flatnonzero(sampler.filter(FLAT.copy(), constraints=c) == 0).tolist() == list(b"ab")
    sampler.sample(twice, rows=[-1], constraints=[c])
    with pytest.raises(lpsd.InvalidArgument, match="once"):
        sampler.sample(twice, constraints=[c, c])
    assert c.position == 0


def test_more_constraints_than_one_process_takes(sampler, byte_tokenizer):
    first = sampler.constraint(byte_tokenizer, regex="[a-z]{3}")
    constraints = [first, *(first.fork() for _ in range(149))]
    outputs = generate(sampler, constraints, V, [BYTE_EOS])
    assert all(len(tokens) == 4 and bytes(tokens[:3]).islower() for tokens in outputs)


def nested(depth, wrap):
    text = '{"type": "integer"}'
    for _ in range(depth):
        text = wrap % text
    return text


@pytest.mark.parametrize(
    ("grammar", "reason"),
    [
        ({"json_schema": "{"}, "JSON schema was refused: .*line 1"),
        ({"json_schema": {"type": "sting"}}, "sting"),
        ({"json_schema": {"type": "array", "uniqueItems": True}}, "uniqueItems"),
        ({"json_schema": {"oneOf": [{"format": "uri"}, {"type": "string"}]}}, "oneOf .* anyOf"),
        ({"json_schema": {"$ref": "#/$defs/missing"}}, "missing"),
        ({"json_schema": False}, "[Uu]nsatisfiable"),
        ({"json_schema": {"x-guidance": {"lenient": True}}}, "lenient"),
        ({"json_schema": {"x-guidance": {"coerce_one_of": True}}}, "coerce_one_of"),
        ({"lark": 'start: %json {"x-guidance": {"lenient": true}}'}, "lenient"),
        ({"json_schema": '{"items":' * 100_000 + "{}" + "}" * 100_000}, "more than 128 deep"),
        ({"json_schema": " " * (8 << 20) + "{}"}, "limit is 8388608"),
        ({"regex": "(a"}, "regex was refused: (?s:.*)unclosed"),
        ({"regex": "é" * 2000 + "(a"}, "regex was refused"),
        ({"regex": "a\0"}, "holds a NUL"),
        ({"lark": 'start: "\0"'}, "Lark grammar: line 1: byte 0x00"),
        ({"lark": "start: missing"}, "Lark grammar was refused: (?s:.*)missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_grammar_is_refused_with_the_reason(sampler, byte_tokenizer, grammar, reason):
    with pytest.raises(lpsd.GrammarError, match=reason):
        sampler.constraint(byte_tokenizer, **grammar)
    assert allowed(sampler.constraint(byte_tokenizer, regex="a").mask()) == [ord("a")]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_lark_with_any_line_end(embedded, end):
    lark = end.join(["// a comment", "start: item", 'item: "a"'])
    c = embedded.constraint(embedded.tokenizer(BYTES, eos=BYTE_EOS), lark=lark)
    assert allowed(c.mask()) == [ord("a")]


def test_large_grammars_compile(embedded):
    tokenizer = embedded.tokenizer(BYTES, eos=BYTE_EOS)
    chain = "".join(f'r{i}: "a" r{i + 1} | "b"\n' for i in range(3000))
    wide = {"type": "object", "properties": {f"key{i}": PERSON for i in range(300)}}
    for grammar, first in [
        ({"lark": f'start: r0\n{chain}r3000: "b"'}, b"ab"),
        ({"json_schema": nested(126, '{"type": "array", "items": %s}')}, b"["),
        ({"json_schema": wide}, b"{"),
    ]:
        assert allowed(embedded.constraint(tokenizer, **grammar).mask()) == list(first)


def test_thousands_of_choices_at_once(embedded):
    tokenizer = embedded.tokenizer(BYTES, eos=BYTE_EOS)
    schema = {"anyOf": [{"const": [i]} for i in range(2500)]}
    c = embedded.constraint(tokenizer, json_schema=schema)
    c.commit([*b"[2499]", BYTE_EOS])
    assert c.done


def test_a_row_without_a_mask_fails_alone(sampler):
    tokenizer = sampler.tokenizer([b"a", b"b", b""], eos=2)
    stuck, sound = (sampler.constraint(tokenizer, regex=regex) for regex in ("a[xy]", "ab"))
    logits = logits_of(2, 3, 0)
    assert sampler.sample(logits, constraints=[stuck, sound]).tokens.tolist() == [0, 0]
    result = sampler.sample(logits, constraints=[stuck, sound], check=False)
    assert result.tokens.tolist() == [-1, 1]
    assert result.status[0] == lpsd.Status.CONSTRAINT_FAILED
    with pytest.raises(lpsd.GrammarError, match="gave no mask"):
        stuck.mask()
    assert (stuck.position, stuck.accepting) == (1, False)
    stuck.rollback(1)
    assert allowed(stuck.mask()) == [0]

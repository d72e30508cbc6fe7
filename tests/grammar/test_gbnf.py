"""llama.cpp's grammar format."""

import functools
import itertools
import random

import pytest
from grammars import accepts, allowed, takes
from vocabularies import EOS, with_added

import lpsd


@pytest.mark.parametrize(
    ("grammar", "valid", "invalid"),
    [
        ('root ::= "do" "ne" | "don"', ["done", "don"], ["do"]),
        (
            'root ::= "do" tail | "don" root\ntail ::= "ne" | "(" tail',
            ["done", "dondo(ne"],
            ["don"],
        ),
        ('root ::= [a-z]+ "end" | "(" root ")"', ["(friend)", "endend"], ["end"]),
        (
            '# a\r\nroot ::= ( # b\r\n "a" |\r\n "b" )\r\n | x-y_1\r\nx-y_1 ::= ',
            ["a", "b", ""],
            ["ab"],
        ),
        (r'root ::= "\x41\u00e9\U0001F642\n\"\\\x00" [\]\-^] [^a-y] .', ['Aé🙂\n"\\\0]z\n'], ["A"]),
        (
            'root ::= "a"{2} "b"{1,} "c"{0,2} "d"{0} [-x]?',
            ["aab", "aabbcc-"],
            ["ab", "aabccc", "aabd"],
        ),
        ('root ::= root "+" root | "1"', ["1+1+1"], ["1+"]),
        ('root ::= [あ-ん]+ "を" | "(" root', ["(ををを"], ["を"]),
    ],
)
def test_a_grammar_takes_its_texts(on_bytes, grammar, valid, invalid):
    c = on_bytes(gbnf=grammar)
    assert [text for text in valid + invalid if takes(c, text)] == valid


@pytest.mark.parametrize(
    ("grammar", "reason"),
    [
        ("", "no rule named root"),
        ('start ::= "a"', "no rule named root"),
        ('root ::= "a"\n  more', "rule more, at line 2, is not defined"),
        ('root ::= "a', "not closed"),
        ('root ::= ("a"', r"expected \)"),
        (r'root ::= "\q"', "bad escape"),
        (r'root ::= "\ud800"', "surrogate"),
        ('root ::= "a"{3,2}', "backwards"),
        ('root ::= "a"{100001}', "0 to 100000"),
        ("root ::= <[257]>", "0 to 256"),
        ("root ::= <none>", "no token <none>"),
        ("root ::= " + "(" * 100_000, "more than 128 deep"),
        ('root ::= "a"' + "*" * 100_000, "more than 128 deep"),
        ("root ::= " + " ".join(f"r{i}" for i in range(20_000)), "the limit is 20000"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_grammar_is_refused_with_the_reason(on_bytes, grammar, reason):
    with pytest.raises(lpsd.GrammarError, match=f"GBNF grammar was refused: .*{reason}"):
        on_bytes(gbnf=grammar)


def test_tokens_by_name_and_id(embedded):
    source = with_added("<think>", "</think>")
    start, end, a = map(source.token_to_id, ["<think>", "</think>", "a"])
    c = embedded.constraint(
        embedded.tokenizer(source, eos=EOS), gbnf=f'root ::= <think> !</think>* <[{end}]> "a"'
    )
    assert accepts(c, [start, a, start, end, a, EOS[0]])
    assert not accepts(c, [start, end, end])
    c.commit(start)
    assert set(range(source.get_vocab_size())) - set(allowed(c.mask())) == set(EOS)


def test_a_string_matches_an_added_token_by_its_text(embedded):
    source = with_added("<think>")
    c = embedded.constraint(embedded.tokenizer(source, eos=EOS), gbnf='root ::= "<think>" "a"')
    assert {source.token_to_id("<think>"), source.token_to_id("<")} <= set(allowed(c.mask()))
    assert accepts(c, [*source.encode("<think>a").ids, EOS[0]])


def random_rules(rng):
    """Three rules, as lists of sequences of (item, repeat). Few letters make many ambiguities."""

    def item(first):
        if not first and rng.random() < 0.3:
            return rng.randrange(3)
        return rng.choice(["a", "b", "ab", "ba", "aab", "c", ("a", "b")])

    return [
        [
            [
                (item(i == 0), rng.choice(["", "", "", "?", "+"] if i else ["", "+"]))
                for i in range(rng.randint(1, 3))
            ]
            for _ in range(rng.randint(1, 3))
        ]
        + [[("c", "")]]
        for _ in range(3)
    ]


def gbnf_of(rules):
    names = ["root", "one", "two"]

    def written(item):
        return (
            names[item]
            if isinstance(item, int)
            else f'"{item}"'
            if isinstance(item, str)
            else "[ab]"
        )

    bodies = [
        " | ".join(" ".join(written(item) + repeat for item, repeat in row) for row in rule)
        for rule in rules
    ]
    return "\n".join(f"{name} ::= {body}" for name, body in zip(names, bodies))


def derives(rules, text):
    @functools.cache
    def ends(item, repeat, at):
        if repeat:
            once = ends(item, "", at)
            return once | ({at} if repeat == "?" else {e for s in once for e in ends(item, "+", s)})
        if not isinstance(item, int):
            return (
                {at + (len(item) if isinstance(item, str) else 1)}
                if text.startswith(item, at)
                else set()
            )
        found = set()
        for row in rules[item]:
            places = {at}
            for piece in row:
                places = {end for start in places for end in ends(*piece, start)}
            found |= places
        return found

    return len(text) in ends(0, "", 0)


def check_random_grammar(on_bytes, seed):
    rules = random_rules(random.Random(seed))
    c = on_bytes(gbnf=gbnf_of(rules))
    texts = ["".join(t) for size in range(7) for t in itertools.product("abc", repeat=size)]
    valid = {text for text in texts if derives(rules, text)}
    for text in [*sorted(valid), *texts[:40]]:
        assert takes(c, text) == (text in valid), (gbnf_of(rules), text)


@pytest.mark.parametrize("seed", range(15))
def test_random_grammars_lose_no_text_to_the_greedy_lexer(on_bytes, seed):
    check_random_grammar(on_bytes, seed)

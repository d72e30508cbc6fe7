"""What lpsd rewrites in a JSON Schema before the engine sees it."""

import itertools
import json
import random
import re

import jsonschema
import numpy as np
import pytest
from grammars import PERSON, compact, takes
from vocabularies import BYTES

import lpsd

STRING = {"type": "string"}
COUNT = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
DECIMAL = r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"


class Parsed:
    """Stands in for an instance of a pydantic model."""

    def __init__(self, fields):
        self.model_dump = lambda **options: fields
        self.model_json_schema = lambda: {**COUNT, "title": "Parsed"} if "n" in fields else {}


def tagged(tag, **more):
    return {"type": "object", "properties": {"kind": {"const": tag}, **more}}


def test_json_ends_although_the_model_prefers_newlines(sampler, byte_tokenizer):
    logits = np.zeros(len(BYTES), np.float32)
    logits[[ord("\n"), ord("}"), ord("1")]] = 3, 2, 1
    for longest in (64, 3, 0):
        c = sampler.constraint(byte_tokenizer, json_schema=COUNT, max_whitespace=longest)
        text = b""
        while not c.done and len(text) < 1000:
            text += BYTES[sampler.sample(logits, constraints=c, temperature=0).tokens]
        assert json.loads(text) == {"n": 1}
        assert max(map(len, re.findall(rb"\n*", text))) == longest


def test_the_bound_on_whitespace_can_be_lifted(on_bytes):
    spaced = '{"n":' + " " * 65 + "1}"
    own = {**COUNT, "x-guidance": {"whitespace_pattern": " +"}}
    assert not takes(on_bytes(json_schema=COUNT), spaced)
    assert not takes(on_bytes(lark=f"start: %json {json.dumps(COUNT)}"), spaced)
    assert takes(on_bytes(json_schema=COUNT, max_whitespace=None), spaced)
    assert takes(on_bytes(json_schema=own), spaced)


@pytest.mark.parametrize(
    "wrapped",
    [
        {"name": "count", "parameters": COUNT},
        {"name": "count", "schema": COUNT, "strict": True},
        {"name": "count", "description": "Counts.", "input_schema": COUNT},
        {"type": "function", "function": {"name": "count", "parameters": COUNT}},
        {"type": "function", "name": "count", "parameters": COUNT},
        {"type": "json_schema", "json_schema": {"name": "count", "schema": COUNT}},
        {"type": "json_schema", "name": "count", "schema": COUNT},
        {"type": "json_object", "schema": COUNT},
        {"type": "json_object", "json_schema": {"name": "count", "schema": COUNT}},
        {
            "type": "json_schema",
            "json_schema": {"name": "count", "type": "object", "schema": COUNT},
        },
        Parsed({"name": "count", "parameters": COUNT}),
        Parsed({"type": "json_schema", "json_schema": {"name": "count", "schema": COUNT}}),
        Parsed({"type": "text", "n": 1}),
    ],
)
def test_a_schema_holds_inside_its_wrapper(on_bytes, wrapped):
    c = on_bytes(json_schema=wrapped)
    assert [takes(c, text) for text in ('{"n":1}', '"anything"', "{}")] == [True, False, False]


def test_the_other_response_formats(on_bytes):
    assert takes(on_bytes(json_schema={"type": "text"}), "any {text")
    assert takes(on_bytes(json_schema=Parsed({"type": "text"})), "any {text")
    c = on_bytes(json_schema={"type": "json_object"})
    assert [takes(c, '{"a":[1]}'), takes(c, "[1]")] == [True, False]


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ({"type": "object", "name": "n", "parameters": STRING}, [{}], ["x"]),
        ({"type": "object", "propertyNames": STRING}, [{"a": 1}], [1]),
        ({"propertyNames": {"enum": ["a", "é."]}}, [{"é.": 1, "a": 2}], [{"éx": 1}]),
        ({"propertyNames": {"pattern": "^x"}}, [{"xy": 1}], [{"y": 1}]),
        ({"propertyNames": {"maxLength": 2}}, [{"ab": 1}], [{"abc": 1}]),
        ({**STRING, "format": "textarea"}, ["a\nb"], [1]),
        ({"format": "uri-reference"}, ["../a?b#c", "", "http://[::1]/"], ["a b", "é", ":x", "%g"]),
        ({"format": "iri"}, ["http://é.org/東京"], ["/é", "a: b"]),
        ({"format": "uri-template"}, ["/a{/b,c*}{?d:3}"], ["{a", "{}"]),
        ({"format": "json-pointer"}, ["", "/a~0/"], ["a", "/~2"]),
        ({"format": "relative-json-pointer"}, ["0#", "12/a"], ["01", "/a"]),
        ({"pattern": "^(?!-)[a-z-]+$"}, ["a-b"], ["-a", ""]),
        ({"pattern": DECIMAL}, ["1.50", "-.5"], ["", "+.", "1e3"]),
        ({"pattern": r"^(?=.*\d)(?=.*[A-Z]).{3}$"}, ["a1B"], ["a1b", "AB", "A1bc"]),
        ({"pattern": r"^((?!\.\.).)*$"}, ["a.b."], ["a..b"]),
        ({"pattern": r"^a{b[[]\<$"}, ["a{b[<"], ["ab"]),
        ({**STRING, "nullable": True}, [None, "a"], [1]),
        ({"enum": [2**53 + 2, "a\0"]}, [2**53 + 2, "a\0"], [2**53 + 1, "a"]),
        ({"dependencies": {"a": ["b"]}}, [{"b": 1}, {"b": 1, "a": 1}, 3], [{"a": 1}]),
        ({"dependentSchemas": {"a": COUNT}}, [{}, {"n": 1, "a": 1}], [{"a": 1}]),
        (
            {"oneOf": [tagged("a", x=STRING), tagged("b")]},
            [{"kind": "a"}, {"kind": "b"}, {"x": 1}],
            [{}, {"x": "s"}, {"kind": "c"}],
        ),
        (
            {
                "$defs": {"a": {**tagged("a"), "required": ["kind"]}},
                "oneOf": [{"$ref": "#/$defs/a"}, tagged("b")],
            },
            [{"kind": "a"}, {}],
            [{"kind": 1}],
        ),
        (
            {"oneOf": [{"required": ["b"]}, {"required": ["c"]}], "properties": {"a": {}, "b": {}}},
            [{"a": 1, "b": 1}],
            [{"a": 1}, {"b": 1, "c": 1}],
        ),
        ({**STRING, "enum": None, "minLength": None}, ["a"], [1]),
        ({**STRING, "oneOf": [{"format": "date"}, {"format": "ipv4"}]}, ["1.2.3.4"], ["a"]),
        ({"oneOf": [{"minimum": 1}, {"maximum": 2}]}, [0.5, 3], [1, 1.5, "a"]),
        ({"exclusiveMinimum": 0, "maximum": 0.5}, [0.001, 0.5], [0, 0.0, 0.6]),
        ({"minimum": -1.5, "exclusiveMaximum": -1}, [-1.001], [-1, -1.0]),
        ({"not": {"enum": ["", "no", 0]}}, ["n", "not", 1, -0.5, None], ["", "no", 0]),
        ({"if": {"minimum": 5}, "then": {"multipleOf": 5}, "else": {"const": 1}}, [1, 10], [2, 7]),
        ({"items": {"enum": [1, 2]}, "uniqueItems": True}, [[], [2, 1]], [[1, 1]]),
        ({"contains": STRING, "maxItems": 3}, [[1, 2, "a"]], [[], [1]]),
        ({"items": [STRING], "additionalItems": False}, [["a"]], [[1], ["a", "a"]]),
        ({"properties": {"a": {}, "b": {}}, "minProperties": 1}, [{"b": 1}, {"c": 1}], [{}]),
        ({"allOf": [COUNT], "unevaluatedProperties": False}, [{"n": 1}], [{"n": 1, "m": 1}]),
        (
            {
                "$id": "http://a.test/b/root",
                "$defs": {"s": {"$id": "../c/s", "$anchor": "here", **STRING}, "a/b": {"const": 1}},
                "anyOf": [{"$ref": "/c/s#here"}, {"$ref": "#/$defs/a~1%62"}],
            },
            ["s", 1],
            [2],
        ),
    ],
    ids=lambda value: compact(value)[:50] if isinstance(value, dict) else "",
)
def test_what_is_rewritten_is_exact(on_bytes, schema, valid, invalid):
    c = on_bytes(json_schema=schema)
    assert c.warnings == []
    assert [value for value in valid + invalid if takes(c, compact(value))] == valid


def test_a_recursive_union_whose_tags_have_defaults(on_bytes):
    union = {"type": "object", "oneOf": [{"$ref": "#/$defs/node"}, {"$ref": "#/$defs/leaf"}]}
    c = on_bytes(
        json_schema={
            "$defs": {"node": tagged("a", x=union), "leaf": tagged("b")},
            "$ref": "#/$defs/node",
        }
    )
    assert takes(c, '{"x":{"kind":"a","x":{"kind":"b"}}}')
    assert not takes(c, '{"x":{"kind":"a","x":{}}}')


def test_an_escape_does_not_evade_a_ban_on_a_key(on_bytes):
    c = on_bytes(json_schema={"not": {"required": ["a"]}})
    assert [takes(c, text) for text in (r'{"b":"\n"}', '{"a":1}', r'{"\u0061":1}')] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    "schema",
    [
        {
            "properties": {"é b": {}},
            "additionalProperties": False,
            "propertyNames": {"pattern": r"^\S+$"},
        },
        {"allOf": [COUNT], "if": COUNT, "then": tagged("a"), "unevaluatedProperties": False},
    ],
)
def test_what_cannot_be_told_is_refused(on_bytes, schema):
    with pytest.raises(lpsd.GrammarError, match="cannot be enforced"):
        on_bytes(json_schema=schema)


def test_of_equal_keys_the_last_counts(on_bytes):
    c = on_bytes(json_schema='{"not": {"type": "string", "type": "null"}}')
    assert [takes(c, "null"), takes(c, '"a"')] == [False, True]


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("enum", [1234567890123456789]),
        ("uniqueItems", True),
        ("contains", STRING),
        ("pattern", "a(?!b)"),
        ("pattern", r"(a)\1"),
        ("patternProperties", {"^(?!a)": STRING}),
        ("not", {"pattern": "\\bx"}),
        ("$ref", "http://a.test/elsewhere"),
        ("required", True),
    ],
)
def test_lenient_names_what_it_leaves_out(sampler, byte_tokenizer, keyword, value):
    schema = {**PERSON, "properties": {"a": {keyword: value}}, "required": ["a"]}
    with pytest.raises(lpsd.GrammarError):
        sampler.constraint(byte_tokenizer, json_schema=schema)
    c = sampler.constraint(byte_tokenizer, json_schema=schema, lenient=True)
    assert c.warnings == [f"{keyword} is not enforced, first at #/properties/a"]
    assert c.fork().warnings == c.warnings
    assert [takes(c, '{"a":1}'), takes(c, '{"b":1}')] == [True, False]


@pytest.mark.parametrize(
    ("schema", "warning"),
    [
        ({"format": "regex"}, 'format "regex" is not enforced, first at #'),
        (
            {"name": "f", "parameters": {"a": STRING}},
            "the schema has no keyword that forbids anything",
        ),
        ({"schema": COUNT}, "the schema has no keyword that forbids anything"),
        (
            {"maximum": 2**63 - 1},
            "maximum is enforced more strictly than it is written, first at #",
        ),
    ],
)
def test_some_warnings_need_no_leniency(on_bytes, schema, warning):
    assert on_bytes(json_schema=schema).warnings == [warning]


def test_a_wide_bound_is_never_passed(on_bytes):
    c = on_bytes(json_schema={"type": "integer", "minimum": 2**53 + 1, "maximum": 2**64})
    assert [takes(c, str(n)) for n in (2**53, 2**60, 2**64 + 1)] == [False, True, False]


def random_regex(rng, depth=0):
    def piece():
        atom = rng.choice(["a", "b", "[ab]", "[^a]", ".", r"\d", "é"])
        if depth < 2 and rng.random() < 0.25:
            atom = f"({random_regex(rng, depth + 1)})"
        return atom + rng.choice(["", "", "", "*", "+", "?", "{1,2}"])

    return "|".join(
        "".join(piece() for _ in range(rng.randint(1, 2))) for _ in range(rng.randint(1, 2))
    )


def check_random_lookahead(on_bytes, seed):
    """Returns whether the pattern compiled. The opposite of a few is too long a regex."""
    rng = random.Random(seed)
    pattern = f"^(?!{rng.choice(['', '.*'])}({random_regex(rng)}){rng.choice(['', '$'])})|^c"
    try:
        c = on_bytes(json_schema={**STRING, "pattern": pattern})
    except lpsd.GrammarError:
        return False
    for size in range(4):
        for text in map("".join, itertools.product("ab1é", repeat=size)):
            assert takes(c, compact(text)) == bool(re.search(pattern, text)), (pattern, text)
    return True


def test_a_negative_lookahead_is_the_complement(on_bytes):
    assert sum(check_random_lookahead(on_bytes, seed) for seed in range(20)) >= 18


SCALARS = [None, True, 0, 1, 2, 1.5, "", "a", "ab"]
INSTANCES = [
    *SCALARS,
    [],
    *([value] for value in (0, 2, "a")),
    *([0, value] for value in (0, "a")),
    {},
    *({key: value} for key in "abc" for value in (0, 2, "a", None, {}, {"a": 1})),
    *({"a": a, "b": b} for a in (0, 2, "a") for b in (0, "a")),
]


def random_schema(rng, depth=0):
    def inner():
        return random_schema(rng, depth + 1)

    def keys():
        return rng.sample("ab", rng.randint(1, 2))

    kinds = ["null", "boolean", "integer", "number", "string", "array", "object"]
    leaves = {
        "type": lambda: rng.sample(kinds, rng.randint(1, 4)),
        "enum": lambda: rng.sample(SCALARS, 4),
        "required": keys,
        "pattern": lambda: rng.choice(["^a$", "b", "^(?!ab)"]),
        "additionalProperties": lambda: rng.choice([False, STRING]),
        "dependentRequired": lambda: {"a": ["b"]},
        **dict.fromkeys(["minimum", "maxLength", "minItems", "minProperties"], lambda: 1),
    }
    branches = {
        "properties": lambda: {key: inner() for key in keys()},
        **dict.fromkeys(["not", "if", "then", "else", "items"], inner),
        **dict.fromkeys(["oneOf", "anyOf", "allOf"], lambda: [inner(), inner()]),
    }
    makers = branches if depth == 0 else {**leaves, **branches} if depth == 1 else leaves
    schema = {key: makers[key]() for key in rng.sample(sorted(makers), rng.randint(1, 2))}
    return {**schema, "then": inner()} if "if" in schema else schema


def check_random_schema(on_bytes, seed):
    """Returns whether the schema compiled."""
    schema = random_schema(random.Random(seed))
    judge = jsonschema.Draft202012Validator(schema)
    try:
        c = on_bytes(json_schema=schema)
    except lpsd.GrammarError:
        return False
    strict = c.warnings != []
    for value in INSTANCES:
        orders = [value, dict(reversed(value.items()))] if isinstance(value, dict) else [value]
        taken = any(takes(c, compact(order)) for order in orders)
        assert taken == judge.is_valid(value) or (strict and not taken), (schema, value)
    return True


def test_random_schemas_agree_with_jsonschema(on_bytes):
    assert sum(check_random_schema(on_bytes, seed) for seed in range(40)) >= 30

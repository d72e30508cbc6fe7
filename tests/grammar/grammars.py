"""Grammars, and ways to walk them."""

import json

import numpy as np
from vocabularies import BYTE_EOS

import lpsd


def _record(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


SHORT = {"type": "string", "maxLength": 12}
PERSON = _record(
    name=SHORT,
    age={"type": "integer", "minimum": 0, "maximum": 150},
    city={"enum": ["東京", "Rome"]},
)
SCHEMAS = [
    PERSON,
    _record(shipping=_record(address=SHORT, fragile={"type": "boolean"}), note={"type": "null"}),
    {"type": "array", "items": {"type": "number", "minimum": -1, "maximum": 1}, "maxItems": 3},
    {"anyOf": [{"type": "integer", "maximum": 9, "minimum": -9}, SHORT]},
    {"type": "string", "pattern": "^[a-f0-9]{4}-[A-Z]{2}$"},
    {"type": "array", "prefixItems": [{"const": "x"}, {"type": "boolean"}], "items": False},
    _record(day={"type": "string", "format": "date"}, id={"type": "string", "format": "uuid"}),
    {
        "$defs": {"tree": _record(next={"anyOf": [{"type": "null"}, {"$ref": "#/$defs/tree"}]})},
        "$ref": "#/$defs/tree",
    },
    {
        "type": "object",
        "properties": {"a": SHORT, "b": {"const": 1}},
        "additionalProperties": False,
    },
    {"type": "integer", "minimum": 10, "maximum": 9999, "multipleOf": 7},
]

REGEXES = [r"[0-9]{3}-[0-9]{4}", r"(yes|no|naïve)( please){0,2}", r"[a-z]{1,8}@[a-z]{1,8}\.org"]
ARITHMETIC = """
start: sum
sum: term (("+" | "*") term)?
term: NUMBER | "(" sum ")"
NUMBER: /[1-9][0-9]?/
"""
GRAMMARS = [
    *({"json_schema": schema} for schema in SCHEMAS),
    *({"regex": regex} for regex in REGEXES),
    {"lark": ARITHMETIC},
]


def allowed(mask):
    return np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little")).tolist()


def logits_of(rows, vocab, step):
    return np.random.default_rng(step).standard_normal((rows, vocab), np.float32)


def generate(sampler, constraints, vocab, eos, seed=0, steps=400, between=lambda step: None):
    """Samples each constraint until it ends, and returns the tokens of each, EOS included."""
    outputs = [[] for _ in constraints]
    for step in range(steps):
        live = [i for i, tokens in enumerate(outputs) if not tokens or tokens[-1] not in eos]
        if not live:
            break
        between(step)
        result = sampler.sample(
            logits_of(len(constraints), vocab, step)[live],
            constraints=[constraints[i] for i in live],
            seed=[seed + i for i in live],
            offset=step,
        )
        for i, token in zip(live, result.tokens.tolist()):
            outputs[i].append(token)
    return outputs


def accepts(constraint, tokens):
    """Whether the masks allow each of the tokens."""
    try:
        constraint.commit(tokens)
    except lpsd.GrammarError:
        return False
    constraint.reset()
    return True


def compare_walk(constraint, peer_tokenizer, grammar, eos, rng, steps=60):
    """Holds each mask of a random walk against llguidance's package, and returns their number."""
    import llguidance  # here, as the suites that run beside torch lack it

    ((kind, source),) = grammar.items()
    text = json.dumps(source) if kind == "json_schema" else source
    peer = llguidance.LLMatcher(peer_tokenizer, llguidance.grammar_from(kind, text), log_level=0)
    for step in range(steps):
        mask = constraint.mask()
        # The package's mask may have a spare word.
        assert mask.tobytes().rstrip(b"\0") == peer.compute_bitmask().rstrip(b"\0"), (grammar, step)
        assert constraint.accepting == peer.is_accepting()
        token = rng.choice(allowed(mask))
        constraint.commit(token)
        if token in eos:
            break
        assert peer.consume_token(token), peer.get_error()
    return step + 1


def spelling(sampler, tokenizer, text):
    with sampler.constraint(tokenizer, lark=f"start: {json.dumps(text, ensure_ascii=False)}") as c:
        return c.forced()


def takes(constraint, text):
    """Whether a constraint on the vocabulary of bytes allows the text, and then the end."""
    return accepts(constraint, [*text.encode(), BYTE_EOS])


def compact(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def tool(name, **properties):
    return {"type": "function", "function": {"name": name, "parameters": _record(**properties)}}


TOOLS = [tool("get_weather", city=SHORT), tool("get_time", hour={"enum": [1, 2]})]

"""Valid grammars of each kind, each behind the byte of settings that translation.h reads."""

import json

TEXT = {"type": "string"}
PATTERNS = [r"^(?!-|a{2,3}$)[a-z\-\d]+$", r"^(?=.*\x41)(a|[^\s])*$|b", r"^((?!ab).)*$", "[^]{x"]
SCHEMAS = [
    {"anyOf": [{"pattern": pattern} for pattern in PATTERNS], "format": "iri", "nullable": True},
    {
        "oneOf": [
            {"required": ["a"]},
            {"properties": {"a": {"enum": [1, "x", None]}}},
            {"$ref": "#"},
        ]
    },
    {"not": {"items": [TEXT], "minimum": 1, "patternProperties": {"^a": TEXT}, "maxLength": 2}},
    {"if": {"const": 9007199254740993}, "then": False, "dependencies": {"a": ["b"], "b": TEXT}},
    {"$id": "http://a/b/../c", "$defs": {"x": {"$anchor": "y"}}, "items": {"$ref": "c#y"}},
    {"properties": {"a": {"$ref": "#/properties/~0%41"}, "~A": True}, "minProperties": 1},
    {"propertyNames": {"enum": ["a"]}, "allOf": [TEXT], "unevaluatedProperties": False},
    {"items": {"enum": [1, 2]}, "uniqueItems": True, "contains": TEXT, "maxItems": 2},
    {
        "prefixItems": [TEXT],
        "unevaluatedItems": False,
        "x-guidance": {"whitespace_flexible": False},
    },
    {"type": "json_schema", "json_schema": {"name": "n", "schema": {"exclusiveMinimum": 0}}},
]


def settled(grammars, settings):
    texts = [grammar if isinstance(grammar, str) else json.dumps(grammar) for grammar in grammars]
    return [bytes([byte]) + text.encode() for text in texts for byte in settings]


def schema():
    return settled(SCHEMAS, [0, 8, 9])


def gbnf():
    first = 'root ::= "do" a{1,3} | "don" root # c\na ::= [^a-c\\x00]* ("\\u00e9" | .)+ root?'
    return settled([first, "root ::= <t> !<[1,2-3]>{2,} b\r\nb ::= "], [0])


def tags():
    text = {"type": "any_text", "excludes": ["aab", "<t>"]}
    tag = {
        "begin": "<f><t>",
        "content": {"type": "json_schema", "json_schema": TEXT},
        "end": ["b", "c"],
    }
    token = {"begin": {"token": 3}, "content": {"type": "any_tokens"}, "end": {"token": "b"}}
    formats = [
        {"type": "triggered_tags", "triggers": ["<f"], "tags": [tag], "at_least_one": True},
        {"type": "token_triggered_tags", "trigger_tokens": [3], "tags": [token]},
        {"type": "tags_with_separator", "tags": [tag], "separator": ",", "stop_after_first": False},
        {"type": "sequence", "elements": [text, {"type": "regex", "pattern": "a/"}, tag]},
        {"type": "repeat", "min": 1, "max": -1, "content": {"type": "const_string", "value": "a"}},
        {"type": "dispatch", "rules": [["a", {"type": "grammar", "grammar": 'root ::= "a"'}]]},
    ]
    older = {"structures": [{"begin": "ab", "schema": TEXT, "end": "c"}], "triggers": ["a"]}
    return settled([older, *({"format": each} for each in formats)], [0])


def tools():
    listed = [{"type": "function", "function": {"name": "f", "parameters": {}}}, {"name": "g"}]
    allowed = {"type": "allowed_tools", "mode": "required", "tools": listed[1:]}
    requests = [
        {"tools": listed, "tool_choice": choice, "parallel_tool_calls": True}
        for choice in ("none", "f", allowed)
    ]
    return settled([listed, *requests], [0, 2, 4, 6]) + settled([["a", "b\0"]], [16])


def lark():
    return settled(['start: "a\\"" /b\\// <[0]> | <t> %json {"not":\n{}} // c\r# d'], [0, 9])


MAKERS = (schema, gbnf, tags, tools, lark)

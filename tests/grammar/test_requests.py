"""Choices, reasoning, structural tags and tools."""

import pytest
from grammars import TOOLS, accepts, allowed, takes
from vocabularies import BYTE_EOS, EOS, with_added

import lpsd

NUMBER = {"type": "json_schema", "json_schema": {"type": "array", "items": {"type": "integer"}}}
TEXT = {"type": "any_text"}
WEATHER = '{"name": "get_weather", "arguments": {"city": "Rome"}}'
TIME = '{"name": "get_time", "arguments": {"hour": 2}}'
WRONG = '{"name": "get_time", "arguments": {"city": "Rome"}}'


def check(constraint, valid, invalid):
    assert [text for text in valid + invalid if takes(constraint, text)] == valid


def test_a_choice(sampler, byte_tokenizer):
    texts = ["yes", "yes!", "", "a|b.*", 'é"\\\n\0']
    check(sampler.constraint(byte_tokenizer, choice=texts), texts, ["ye", "a", "yesyes"])


def test_after_is_free_until_its_ids_have_come(sampler, byte_tokenizer):
    c = sampler.constraint(byte_tokenizer, regex="[0-9]", after=list(b"aab"))
    check(c, ["aab1", "x\0aaab1", "aaxaab1"], ["1", "aab", "aabaab1", "aa"])
    c.commit(list(b"aaa"))
    assert (allowed(c.mask()), c.accepting, c.forced()) == (list(range(256)), False, [])
    c.commit([*b"b1", BYTE_EOS])
    c.rollback(3)
    fork = c.fork()
    fork.commit(ord("b"))
    assert allowed(fork.mask()) == list(b"0123456789")


def tag(begin, content, end):
    return {"type": "tag", "begin": begin, "content": content, "end": end}


def sequence(*elements):
    return {"type": "sequence", "elements": elements}


def constant(value):
    return {"type": "const_string", "value": value}


def triggered(**flags):
    tags = [tag("<f=a>", NUMBER, "</f>"), tag("<f=b>", TEXT, "</f>")]
    return {"type": "triggered_tags", "triggers": ["<f="], "tags": tags, **flags}


A = "<f=a>[1]</f>"


@pytest.mark.parametrize(
    ("format", "valid", "invalid"),
    [
        (triggered(), ["", "a <f", f"<{A}<f=b>x</</f> é"], ["<f=", "<f=a>x</f>", f"{A}<f=c"]),
        (triggered(at_least_one=True), [A, f"{A}x{A}"], ["", f"x{A}"]),
        (triggered(stop_after_first=True), ["x", f"x{A}"], [f"{A}x"]),
        (triggered(excludes=["no"]), [f"n{A}o"], ["a no"]),
        (tag("(", triggered(), "))"), [f"(){A})x))"], ["())x))"]),
        (sequence(tag("<t>", TEXT, "</t>"), NUMBER), ["<t>a</</t>[]"], ["<t></t></t>[]"]),
        (
            sequence({**TEXT, "excludes": ["aab"]}, constant("aab"), NUMBER),
            ["aaaab[]"],
            ["aabaab[]"],
        ),
        (sequence({**TEXT, "excludes": ["<f="]}, triggered(at_least_one=True)), [f"<{A}"], ["<f"]),
        (sequence(TEXT, NUMBER), ["a [ b [1]"], ["a [1"]),
        (tag("", NUMBER, ["\n;", "!"]), ["[1]\n;", "[]!"], ["[1]"]),
        (tag("/", {"type": "regex", "pattern": "[a-z/]+"}, "end"), ["/a/endend"], ["/end"]),
        (tag("", {"type": "grammar", "grammar": 'root ::= "a" root?'}, "ab"), ["aaab"], ["ab"]),
        ({"type": "or", "elements": [NUMBER, constant("[x")]}, ["[1]", "[x"], ["[x]"]),
        ({"type": "repeat", "min": 1, "max": 2, "content": NUMBER}, ["[][1]"], ["", "[][][]"]),
        (
            {**triggered(), "type": "tags_with_separator", "separator": ","},
            ["", f"{A},{A}"],
            [A + A],
        ),
        ({"type": "dispatch", "rules": [["n=", NUMBER]]}, ["a n=[1] n"], ["n=x"]),
        ({**NUMBER, "max_whitespace_cnt": 1}, ["[ 1]"], ["[  1]"]),
    ],
)
def test_structural_tags(on_bytes, format, valid, invalid):
    check(on_bytes(structural_tag={"type": "structural_tag", "format": format}), valid, invalid)


def test_the_older_structural_tag_and_its_response_format(on_bytes):
    structure = {"begin": "<f=a>", "schema": NUMBER["json_schema"], "end": "</f>"}
    older = {"type": "structural_tag", "structures": [structure], "triggers": ["<f"]}
    for c in (on_bytes(structural_tag=older), on_bytes(json_schema=older)):
        check(c, [f"x{A}y"], ["<f=a>1</f>"])


def hermes(*calls):
    return "\n".join(f"<tool_call>\n{call}\n</tool_call>" for call in calls)


def llama(call):
    return call.replace("arguments", "parameters")


NAMED = {"type": "function", "function": {"name": "get_time"}}
ALLOWED = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [NAMED]}}
MISTRAL = f'[TOOL_CALLS] [{WEATHER}, {TIME[:-1]}, "id": "a1B2c3D4e"}}]'


@pytest.mark.parametrize(
    ("format", "choice", "parallel", "valid", "invalid"),
    [
        (None, None, None, [WEATHER, "", "Hi {"], [WRONG, " {", f"[{TIME}]"[1:]]),
        ("json", "required", True, [f"[{TIME}, {TIME}]"], ["[]", TIME, "Hi"]),
        ("json", "none", None, ["Hi"], [TIME]),
        ("hermes", "auto", None, ["Hi <tool", "Well. " + hermes(WEATHER, TIME)], [hermes(WRONG)]),
        ("hermes", "required", False, [hermes(TIME)], ["Hi", hermes(TIME, TIME)]),
        ("qwen", NAMED, True, [hermes(TIME)], [hermes(WEATHER), hermes(TIME, TIME)]),
        ("hermes", ALLOWED, None, ["Hi", hermes(TIME)], [hermes(WEATHER)]),
        ("hermes", "none", None, ["Hi"], [hermes(TIME)]),
        ("llama3", None, None, ["Hi", llama(TIME)], [TIME, llama(f"{TIME}; {TIME}")]),
        ("llama3", {"type": "any"}, True, [llama(f"{TIME}; {WEATHER}")], ["Hi"]),
        ("mistral", None, None, ["Hi", MISTRAL], ["[TOOL_CALLS][]", f"[TOOL_CALLS][{WRONG}]"]),
        ("mistral", "get_time", None, [f"[TOOL_CALLS][{TIME}]"], [MISTRAL]),
    ],
)
def test_tools(on_bytes, format, choice, parallel, valid, invalid):
    options = {"tool_choice": choice, "parallel_tool_calls": parallel}
    check(on_bytes(tools=TOOLS, tool_format=format, **options), valid, invalid)
    check(
        on_bytes(tools={"model": "m", "tools": TOOLS, **options}, tool_format=format),
        valid,
        invalid,
    )


def test_a_request_without_tools_is_text(on_bytes):
    for request in ({"messages": []}, {"tools": None, "tool_choice": "none"}):
        check(on_bytes(tools=request), ["Hi"], [TIME])


def test_a_tool_without_parameters_and_one_with_references(on_bytes):
    referring = {"properties": {"a": {"$ref": "#/$defs/a"}}, "$defs": {"a": {"const": 1}}}
    tools = [{"name": 'n"ow'}, {"name": "f", "input_schema": referring}]
    calls = [r'"n\"ow", "arguments": {}', '"f", "arguments": {"a":1}']
    wrong = [r'"n\"ow", "arguments": {"a":1}', '"f", "arguments": {"a":2}', '"f", "arguments": 1']
    c = on_bytes(tools=tools, tool_choice="required")
    check(c, *([f'{{"name": {call}}}' for call in group] for group in (calls, wrong)))


@pytest.mark.parametrize(
    ("format", "names", "valid", "invalid"),
    [
        (
            "hermes",
            ["<think>", "<tool_call>", "</tool_call>"],
            "<think>a" + hermes(TIME, TIME),
            "<tool_call>a",
        ),
        ("llama3", ["<|python_tag|>"], "<|python_tag|>" + llama(TIME), "a<|python_tag|>"),
        ("mistral", ["[TOOL_CALLS]"], MISTRAL, "[TOOL_CALLS]a"),
        (
            "mistral",
            ["[TOOL_CALLS]", "[ARGS]"],
            '[TOOL_CALLS]get_time[ARGS]{"hour": 1}' * 2,
            MISTRAL,
        ),
    ],
)
def test_a_marker_that_is_a_token_comes_as_that_token(embedded, format, names, valid, invalid):
    source = with_added(*names, special=format != "hermes")
    tokenizer = embedded.tokenizer(source, eos=EOS)

    def resumed(text):
        ids = [*source.encode(text).ids, EOS[0]]
        return embedded.constraint(tokenizer, tools=TOOLS, tool_format=format, tokens=ids)

    assert resumed(valid).done
    with pytest.raises(lpsd.GrammarError, match="does not allow"):
        resumed(invalid)


def test_tags_of_tokens(embedded):
    source = with_added("<a>", "</a>")
    start, end, x = map(source.token_to_id, ["<a>", "</a>", "x"])
    part = tag(
        {"type": "token", "token": "<a>"}, {"type": "any_tokens"}, {"type": "token", "token": end}
    )
    format = {"type": "token_triggered_tags", "trigger_tokens": [start], "tags": [part]}
    c = embedded.constraint(embedded.tokenizer(source, eos=EOS), structural_tag={"format": format})
    assert accepts(c, [x, start, x, end, x, EOS[0]])
    assert not accepts(c, [x, start, x, EOS[0]])


@pytest.mark.parametrize(
    ("grammar", "reason"),
    [
        ({"choice": []}, "array of 1 to 100000 strings"),
        ({"choice": ["a"] * 100_001}, "array of 1 to 100000 strings"),
        ({"choice": ["a", 1]}, "must be a string"),
        ({"regex": "a", "after": [BYTE_EOS]}, r"after\[0\] is the EOS"),
        ({"regex": "a", "after": [1, 257]}, r"after\[1\] is 257"),
        ({"lark": 'start: "a" <[256]> "b"'}, "is an EOS, so nothing can follow"),
        ({"structural_tag": {}}, 'with "format"'),
        ({"structural_tag": '{"format":' * 200 + "1" + "}" * 200}, "more than 128 deep"),
        ({"structural_tag": {"format": {"type": "poem"}}}, '"poem" is not supported'),
        ({"structural_tag": {"format": {**NUMBER, "style": "qwen_xml"}}}, "qwen_xml"),
        ({"structural_tag": {"format": {**TEXT, "max_tokens": 3}}}, "max_tokens .* cannot be"),
        ({"structural_tag": {"format": triggered(triggers=["<g"])}}, "no trigger starts"),
        ({"structural_tag": {"format": {**TEXT, "excludes": ["a" * 2049]}}}, "limit is 2048"),
        ({"tools": TOOLS * 2}, "two tools are named"),
        ({"tools": TOOLS * 513}, "at most 1024"),
        ({"tools": [{"type": "web_search"}]}, '"web_search" is not supported'),
        ({"tools": [{"type": "custom", "name": "c"}]}, '"custom" is not supported'),
        ({"tools": [{"name": "g", "parameters": {"$ref": "#/x"}}]}, r"\$ref at g# cannot"),
        ({"tools": [*TOOLS, {"name": "g", "parameters": False}]}, 'parameters of "g"'),
        ({"tools": TOOLS, "tool_choice": "nap"}, '"nap", which is no tool'),
        ({"tools": [], "tool_choice": "required"}, "there is no tool"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_refused_with_the_reason(on_bytes, grammar, reason):
    with pytest.raises(lpsd.GrammarError, match=reason):
        on_bytes(**grammar)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"choice": "yes"}, "choice .* a list of strings"),
        ({"regex": "a", "after": [0] * 257}, "limit is 256"),
        ({"regex": "a", "max_whitespace": -1}, "max_whitespace .* 0 to 65536"),
        ({"regex": "a", "tool_choice": "auto"}, "tool_choice needs tools"),
        ({"regex": "a", "tool_format": "json"}, "tool_format needs tools"),
        ({"tools": TOOLS, "tool_format": "xml"}, "tool_format .* one of json"),
    ],
)
def test_a_bad_argument_is_refused(on_bytes, arguments, reason):
    with pytest.raises(lpsd.InvalidArgument, match=reason):
        on_bytes(**arguments)


def test_an_eos_in_a_grammar_ends_only_a_complete_output(on_bytes):
    assert takes(on_bytes(lark='start: "a" <[256]>'), "a")
    check(on_bytes(lark='start: <[97,256]>* "b"'), ["b", "ab"], ["", "a"])

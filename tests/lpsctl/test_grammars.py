"""Each kind of grammar, and each kind of tokenizer file."""

import base64
import json

import ctl
import pytest

BYTES = [base64.b64encode(bytes([byte])).decode() for byte in range(256)]
TOOLS = json.dumps([{"name": "add"}, {"name": "mul"}])
TAG = json.dumps({"format": {"type": "const_string", "value": "x"}})
ARRAY = '{"type": "array", "items": {"const": 1}}'


def ids(text):
    return ",".join(map(str, text.encode()))


@pytest.fixture
def on_bytes(tmp_path):
    lines = "".join(f"{word} {rank}\n" for rank, word in enumerate(BYTES))
    path = ctl.save(tmp_path / "bytes.tiktoken", lines.encode())
    return ["constraint", "--embedded", "--tokenizer", path, "--eos=256"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--choice", '["yes", "no"]'], "ny"),
        (["--gbnf", "-"], "ab"),
        (["--structural-tag", TAG], "x"),
        (["--tools", TOOLS, "--tool-choice=required", "--tool-format=hermes"], "<"),
        (["--tools", TOOLS, "--tool-choice=mul", "--tokens", ids('{"name": "')], "m"),
        (["--regex", "z", "--after", ids("."), "--tokens", ids("Hm.")], "z"),
        (["--json-schema", ARRAY, "--max-whitespace=0", "--tokens", ids("[")], "1]"),
        (
            ["--json-schema", ARRAY, "--max-whitespace=any", "--tokens", ids("[" + " " * 70)],
            "\t\n\r 1]",
        ),
    ],
)
def test_each_kind(on_bytes, arguments, expected):
    got = ctl.answer(*on_bytes, *arguments, stdin=b"root ::= [ab]")
    assert "".join(token["word"] for token in got["tokens"]) == expected


def test_lenient_warns(on_bytes):
    arguments = [*on_bytes, "--json-schema", '{"uniqueItems": true}']
    assert "uniqueItems at # cannot be enforced" in ctl.refusal(*arguments)
    warning = ctl.run(*arguments, "--lenient").stderr
    assert warning == b"lpsctl: warning: uniqueItems is not enforced, first at #\n"


def test_a_setting_needs_its_grammar(on_bytes):
    assert "--tool-choice needs --tools" in ctl.refusal(
        *on_bytes, "--regex=a", "--tool-choice=auto"
    )
    assert "must be json, hermes" in ctl.refusal(*on_bytes, "--tools", TOOLS, "--tool-format=xml")


def test_a_tekken_file(tmp_path):
    config = {"pattern": ".", "default_vocab_size": 259, "default_num_special_tokens": 3}
    vocab = [{"rank": rank, "token_bytes": word} for rank, word in enumerate(BYTES)]
    path = ctl.save(tmp_path / "tekken.json", {"config": config, "vocab": vocab})
    got = ctl.answer("constraint", "--embedded", "--tokenizer", path, "--eos=2", "--regex=ab")
    assert ctl.ids(got["forced"]) == [100, 101]
    assert [token["word"] for token in got["forced"]] == ["a", "b"]

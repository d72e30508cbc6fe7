"""Tokenizers: their masks and spelling against the makers' packages, and their files."""

import base64
import codecs
import json
import random

import llguidance
import numpy as np
import pytest
from grammars import GRAMMARS, PERSON, TOOLS, allowed, compare_walk, spelling
from vocabularies import BYTE_EOS, BYTES, EOS, FAMILIES, TOOL, document, lines, trained

import lpsd


@pytest.mark.parametrize("family", ["gpt2", "llama3", "llama2", "metaspace"])
def test_masks_equal_llguidance(embedded, family):
    text = trained(family).to_str()
    tokenizer = embedded.tokenizer(text.encode(), eos=EOS)
    peer = llguidance.LLTokenizer(text, eos_token=EOS)
    rng = random.Random(family)
    compared = sum(
        compare_walk(
            embedded.constraint(tokenizer, max_whitespace=None, **grammar), peer, grammar, EOS, rng
        )
        for grammar in GRAMMARS * 3
    )
    assert compared > 500


@pytest.mark.parametrize("family", FAMILIES)
def test_forced_tokens_are_the_tokenizers_spelling(embedded, family):
    source = trained(family)
    tokenizer = embedded.tokenizer(source, eos=EOS)
    for text in lines(1, 40):
        assert spelling(embedded, tokenizer, text) == source.encode(text).ids, text


def opened(sampler, edited, eos=EOS):
    return sampler.tokenizer(json.dumps(edited).encode(), eos=eos)


def test_no_leading_space_is_forced(embedded):
    prepend = {"type": "Prepend", "prepend": "▁"}
    llama2, mistral, gpt2 = document("llama2"), document("mistral"), document("gpt2")
    llama2["normalizer"] = {"type": "Sequence", "normalizers": [prepend, llama2["normalizer"]]}
    mistral["pre_tokenizer"]["prepend_scheme"] = "first"
    gpt2["pre_tokenizer"]["add_prefix_space"] = True
    for family, edited in [("llama2", llama2), ("mistral", mistral), ("gpt2", gpt2)]:
        tokens = spelling(embedded, opened(embedded, edited), "name of")
        assert tokens == trained(family).encode("name of").ids


def test_merges_written_as_strings(embedded):
    edited = document("gpt2")
    edited["model"]["merges"] = [" ".join(pair) for pair in edited["model"]["merges"]]
    tokens = spelling(embedded, opened(embedded, edited), "shipping address")
    assert tokens == trained("gpt2").encode("shipping address").ids


def as_unigram(edited):
    names = sorted(edited["model"]["vocab"], key=edited["model"]["vocab"].get)
    edited["model"] = {"type": "Unigram", "vocab": [[name, -1.0] for name in names]}


@pytest.mark.parametrize(
    "edit",
    [
        as_unigram,
        lambda edited: edited.update(normalizer={"type": "Lowercase"}),
        lambda edited: edited.update(pre_tokenizer={"type": "Whitespace"}),
        lambda edited: edited["model"].update(dropout=0.1),
        lambda edited: edited["added_tokens"][-1].update(lstrip=True),
    ],
)
def test_an_unknown_spelling_forces_nothing(embedded, edit):
    edited = document("llama2")
    edit(edited)
    constraint = embedded.constraint(opened(embedded, edited), regex="name of")
    assert constraint.forced() == []
    constraint.commit([*trained("llama2").encode("name of").ids, EOS[0]])
    assert constraint.done


def with_decoder(*steps):
    return {**document("llama2"), "decoder": {"type": "Sequence", "decoders": steps}}


def test_a_decoder_may_replace_by_a_plain_regex(embedded):
    replace = {"type": "Replace", "pattern": {"Regex": "▁"}, "content": " "}
    tokenizer = opened(embedded, with_decoder(replace, {"type": "ByteFallback"}))
    space = trained("llama2").token_to_id("▁")
    assert space in allowed(embedded.constraint(tokenizer, regex=" a|b").mask())
    assert space not in allowed(embedded.constraint(tokenizer, regex=r"\S+").mask())


@pytest.mark.parametrize(
    "step",
    [
        {"type": "Replace", "pattern": {"Regex": "▁+"}, "content": " "},
        {"type": "Replace", "pattern": {"String": "a"}, "content": "b"},
        {"type": "Strip", "content": " ", "start": 1, "stop": 0},
        {"type": "CTC"},
    ],
)
def test_a_decoders_unknown_step_is_refused(embedded, step):
    with pytest.raises(lpsd.GrammarError, match=f'step "{step["type"]}"'):
        opened(embedded, with_decoder({"type": "ByteFallback"}, step))


def test_unigram_with_metaspace(embedded):
    names = ["</s>", "▁up", "▁hill", "up", "▁", "hill", "<0x75>"]
    edited = {
        "model": {"type": "Unigram", "vocab": [[name, -1.0] for name in names]},
        "added_tokens": [{"id": 0, "content": "</s>", "special": True}],
        "decoder": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"},
    }
    c = embedded.constraint(embedded.tokenizer(json.dumps(edited).encode(), eos=0), regex="up hill")
    assert allowed(c.mask()) == [1, 3, 4]  # the decoder drops a first space
    c.commit(1)
    assert allowed(c.mask()) == [2, 4]
    c.commit([2, 0])
    assert c.done


@pytest.mark.parametrize("pattern", [r"[\p{L}&&[^a]]+|.", r"\p{N}{1,3}+|.", r"\h+|.", "(?m:.)"])
def test_a_split_that_pcre2_reads_otherwise_forces_nothing(embedded, pattern):
    edited = document("llama3")
    edited["pre_tokenizer"]["pretokenizers"][0]["pattern"] = {"Regex": pattern}
    assert spelling(embedded, opened(embedded, edited), "name 12345") == []


RANKED = [*BYTES[:256], b"bc", b"ab", b"abc", b"cd", b" a", b"unused"]


def encoded(token):
    return base64.b64encode(token).decode()


def test_a_tiktoken_file(embedded, tmp_path):
    lines = [f"{encoded(token)} {rank}\r\n" for rank, token in enumerate(RANKED)]
    (tmp_path / "mine.tiktoken").write_text("".join(lines))
    tokenizer = embedded.tokenizer(tmp_path, eos=[300])
    assert tokenizer.vocab_size == 301
    c = embedded.constraint(tokenizer, regex="abc")
    assert allowed(c.mask()) == [ord("a"), 257, 258]
    c.commit([258, 300])
    with pytest.raises(lpsd.GrammarError, match="entry 2 of the tiktoken file"):
        embedded.tokenizer(b"YQ== 0\nYg== b\n", eos=2)


def test_a_tekken_file(embedded):
    config = {"pattern": r" ?\w+|.", "default_vocab_size": 271, "default_num_special_tokens": 10}
    vocab = [{"rank": rank, "token_bytes": encoded(token)} for rank, token in enumerate(RANKED)]
    tokenizer = embedded.tokenizer(json.dumps({"config": config, "vocab": vocab}).encode(), eos=2)
    assert tokenizer.vocab_size == 271
    ranks = [token - 10 for token in spelling(embedded, tokenizer, "abcd abd")]
    assert [RANKED[rank] for rank in ranks] == [b"abc", b"d", b" ", b"ab", b"d"]
    c = embedded.constraint(tokenizer, tools=TOOLS, tool_format="mistral", tool_choice="required")
    assert allowed(c.mask()) == [9]  # [TOOL_CALLS]


def test_a_list_of_bytes_forces_nothing(embedded):
    constraint = embedded.constraint(embedded.tokenizer(BYTES, eos=BYTE_EOS), regex="abc")
    assert allowed(constraint.mask()) == [ord("a")]
    assert constraint.forced() == []


def test_special_tokens_come_only_by_name(embedded):
    source = trained("gpt2")
    tokenizer = embedded.tokenizer(source, eos=EOS)
    quote = source.token_to_id('"')
    string = embedded.constraint(tokenizer, json_schema={"type": "string"}, tokens=[quote])
    assert not {*EOS, TOOL} & set(allowed(string.mask()))
    assert source.token_to_id("lpsd") in allowed(string.mask())
    string.commit(quote)
    assert allowed(string.mask()) == EOS

    assert TOOL not in spelling(embedded, tokenizer, "<|tool|>")
    named = embedded.constraint(tokenizer, lark='start: <|tool|> "a"')
    assert allowed(named.mask()) == [TOOL]


def test_an_eos_with_ordinary_bytes_is_no_text(embedded):
    tokenizer = embedded.tokenizer([b"a", b"</s>", None], eos=1)
    constraint = embedded.constraint(tokenizer, regex=".{2,9}")
    assert allowed(constraint.mask()) == [0]
    constraint.commit([0, 0])
    assert allowed(constraint.mask()) == [0, 1]


def test_a_name_may_hold_nul(embedded):
    edited = document("llama2")
    vocab = edited["model"]["vocab"]
    first = trained("llama2").get_vocab_size()
    vocab.update({"a\0b": first, "\\u0000": first + 1})
    tokenizer = opened(embedded, edited)
    assert first in allowed(embedded.constraint(tokenizer, regex=r"a\x00b|x").mask())
    assert first not in allowed(embedded.constraint(tokenizer, regex="ab|x").mask())
    assert first + 1 in allowed(embedded.constraint(tokenizer, regex=r"\\u0000|x").mask())


@pytest.mark.parametrize("width", [200, 257, 300, 5000])
def test_logits_of_another_width(sampler, byte_tokenizer, width):
    logits = np.arange(width, dtype=np.float32)
    constraint = sampler.constraint(byte_tokenizer, regex="[a-z]+")
    assert sampler.sample(logits, constraints=constraint, temperature=0).tokens == ord("z")


def test_one_batch_mixes_tokenizers(sampler, byte_tokenizer):
    wide = sampler.tokenizer(trained("gpt2"), eos=EOS)
    constraints = [sampler.constraint(t, regex="x") for t in (byte_tokenizer, wide)]
    logits = np.tile(np.arange(wide.vocab_size, dtype=np.float32), (2, 1))
    result = sampler.sample(logits, constraints=constraints, temperature=0)
    assert result.tokens.tolist() == [ord("x"), trained("gpt2").token_to_id("x")]


ENCODINGS = [
    (mark, f"utf-{bits}{order}")
    for bits, order in [(8, ""), (16, "-le"), (16, "-be"), (32, "-le"), (32, "-be")]
    for mark in ("", "\ufeff")
]


@pytest.mark.parametrize(("mark", "encoding"), ENCODINGS)
def test_files_in_any_encoding(embedded, mark, encoding):
    def saved(value):
        text = json.dumps(value, ensure_ascii=False, indent=1).replace("\n", "\r\n")
        return codecs.encode(mark + text + "\r\n", encoding)

    source = trained("llama2")
    tokenizer = embedded.tokenizer(saved(document("llama2")), eos=EOS)
    constraint = embedded.constraint(tokenizer, json_schema=saved({"const": "東京 🙂"}))
    assert constraint.forced() == source.encode('"東京 🙂"').ids


def with_model(vocab, **rest):
    return json.dumps(
        {"model": {"vocab": vocab}, "decoder": {"type": "ByteLevel"}, **rest}
    ).encode()


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (b"", "not valid JSON at line 1"),
        (b'{\n"model": {\n,', "not valid JSON at line 3"),
        (b"[" * 100_000, "not valid JSON"),
        (b'{"a": "\xe9"}', "line 1: byte 0xe9 is not UTF-8"),
        (json.dumps(PERSON).encode(), "not a tokenizer.json"),
        (with_model({"a": 0}, decoder={"type": "WordPiece"}), "no ByteLevel, ByteFallback or"),
        (with_model({"a": -1}), "token id -1 "),
        (with_model({"a": "0"}), "is not a number"),
        (with_model({"a": 0.5}), "token id 0.5 "),
        (with_model({"a": 4_194_304}), "below 4194304"),
        (with_model({"a": 0}, added_tokens=[{"id": 1}]), "has no text"),
        (with_model({"a" * 1025: 0}), "token 0 has 1025 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_the_reason(embedded, source, reason):
    with pytest.raises(lpsd.GrammarError, match=reason):
        embedded.tokenizer(source, eos=0)


def test_bad_eos_is_refused(sampler):
    with pytest.raises(lpsd.InvalidArgument, match=r"eos\[1\] is 257, but the tokenizer has 257"):
        sampler.tokenizer(BYTES, eos=[256, 257])
    with pytest.raises(lpsd.InvalidArgument, match="eos"):
        sampler.tokenizer(BYTES, eos=[])

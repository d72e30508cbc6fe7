"""Python's side of tokenizers and constraints. tests/grammar tests what they allow."""

import json

import numpy as np
import pytest
import tokenizers

import lpsd

BYTES = [bytes([byte]) for byte in range(256)] + [None]
EOS = 256
SCHEMA = {"enum": ["é"]}


class Model:
    @classmethod
    def model_json_schema(cls):
        return SCHEMA


@pytest.mark.parametrize("schema", [SCHEMA, json.dumps(SCHEMA), json.dumps(SCHEMA).encode(), Model])
def test_a_schema_in_any_form_steers_its_row_alone(sampler, schema):
    with sampler.tokenizer(BYTES, eos=EOS) as tokenizer:
        constraint = sampler.constraint(tokenizer, json_schema=schema)
    x, drawn = np.zeros((2, 300), np.float32), []
    x[:, 299] = x[:, EOS] = 1
    while not constraint.done:
        drawn.append(sampler.sample(x, temperature=0, constraints=[constraint, None]).tokens)
    assert np.transpose(drawn).tolist() == [[*'"é"'.encode(), EOS], [EOS] * 5]


def test_a_constraint_moves_by_hand(sampler):
    tokenizer = sampler.tokenizer(BYTES, eos=[EOS])
    constraint = sampler.constraint(tokenizer, regex="abc[de]", tokens=np.array([ord("a")]))
    assert tokenizer.vocab_size == 257 and constraint.mask().tolist() == [0, 0, 0, 4, 0, 0, 0, 0, 0]
    constraint.commit(np.int64(ord("b")))
    with constraint.fork() as fork:
        fork.commit(list(b"ce"))
        assert (fork.position, fork.accepting, fork.done) == (4, True, False)
    with pytest.raises(lpsd.InvalidArgument, match="the constraint is closed"):
        sampler.sample(np.zeros(257), constraints=fork)
    for forbidden in (ord("z"), -1):
        with pytest.raises(lpsd.GrammarError):
            constraint.commit(forbidden)
    constraint.rollback(1)
    assert constraint.position == 1
    constraint.reset()
    assert constraint.position == 0


def test_a_tokenizer_comes_from_a_file_a_folder_or_an_object(sampler, tmp_path):
    vocabulary = {f"<0x{byte:02X}>": byte for byte in range(256)} | {"ab": 256, "<eos>": 257}
    description = {
        "version": "1.0",
        "added_tokens": [],
        "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
        "model": {"type": "BPE", "byte_fallback": True, "vocab": vocabulary, "merges": []},
    }
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps(description))
    source = tokenizers.Tokenizer.from_file(str(path))
    for form in (source, path, str(path), tmp_path, path.read_bytes()):
        constraint = sampler.constraint(sampler.tokenizer(form, eos=257), regex="ab")
        assert np.isfinite(sampler.filter(np.zeros(258), constraints=constraint))[256]


def test_bad_sources_are_refused_with_the_cause(tmp_path):
    sampler, other = lpsd.embedded(), lpsd.embedded()
    tokenizer = sampler.tokenizer(BYTES, eos=EOS)
    constraint = sampler.constraint(tokenizer, regex="a")
    huge, deep = tmp_path / "model.safetensors", {}
    with open(huge, "wb") as sparse:
        sparse.truncate(1 << 36)
    for _ in range(100_000):
        deep = {"items": deep}
    for call, message in (
        (lambda: sampler.tokenizer(tmp_path, eos=0), "No such file"),
        (lambda: sampler.tokenizer(huge, eos=0), "limit|at most|more than"),
        (lambda: sampler.tokenizer(BYTES), "eos is None"),
        (lambda: sampler.tokenizer([b"a", "b"], eos=0), "token 1 is 'b'"),
        (lambda: sampler.constraint(tokenizer), "but got none"),
        (lambda: sampler.constraint(tokenizer, regex="a", lark="b"), "but got regex and lark"),
        (lambda: sampler.constraint(tokenizer, {"const": {1}}), "cannot be written"),
        (lambda: sampler.constraint(tokenizer, deep), "cannot be written"),
        (lambda: other.constraint(tokenizer, regex="a"), "from this sampler"),
        (lambda: other.sample(np.zeros(257), constraints=constraint), "from this sampler"),
        (lambda: constraint.rollback(-1), "n is -1"),
    ):
        with pytest.raises(lpsd.Error, match=message):
            call()


def test_a_tokenizers_text_in_place_of_its_path_gets_a_short_refusal():
    with pytest.raises(lpsd.InvalidArgument, match="File name too long") as refused:
        lpsd.embedded().tokenizer(json.dumps({"vocab": list(range(10_000))}), eos=0)
    assert len(str(refused.value)) < 500

"""The slow suite: GBNF's masks, held against llama.cpp's own grammar sampler along random walks."""

import ctypes
import os
import random
import sys
from pathlib import Path

import numpy as np
import pytest
from grammars import allowed

EXAMPLES = Path(__file__).resolve().parents[3] / "shared/data/llama.cpp-grammars"
CANDIDATE = np.dtype([("id", "i4"), ("logit", "f4"), ("p", "f4")])
EOS = 50256

OWN = {
    "prefixes": 'root ::= ("do" "ne" | "don" | "(" root ")")+',
    "words": 'root ::= word (" " word){0,5} "end" | "[" root "]"\nword ::= [a-z]+ | [à-ÿ]{2}',
    "lists": r"""
root ::= "(" gap (item gap)* ")"
item ::= root | "'" ([^'\\] | "\\" .)* "'" | "-"? [0-9]{1,4} # a comment
gap ::= | " " | "\n" [ \t]{0,3}
""",
}


class Candidates(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("size", ctypes.c_size_t),
        ("selected", ctypes.c_int64),
        ("sorted", ctypes.c_bool),
    )


class ModelParams(ctypes.Structure):
    """Larger than llama.cpp's, which is only passed on."""

    _fields_ = (("words", ctypes.c_uint64 * 64),)


class Llama:
    def __init__(self, path):
        self.library = ctypes.CDLL(str(Path(sys.prefix, "lib/libllama.so")))
        self.call("backend_init")
        self.library.llama_model_default_params.restype = ModelParams
        model = self.call(
            "model_load_from_file", path.encode(), self.library.llama_model_default_params()
        )
        self.vocab = self.call("model_get_vocab", model)
        self.pieces = [self.piece(token) for token in range(EOS)] + [b""]

    def call(self, name, *arguments):
        function = getattr(self.library, f"llama_{name}")
        function.restype = ctypes.c_void_p
        return ctypes.c_void_p(function(*arguments))

    def piece(self, token):
        room = ctypes.create_string_buffer(256)
        size = self.library.llama_token_to_piece(self.vocab, token, room, len(room), 0, False)
        return room.raw[:size]

    def allowed(self, sampler):
        data = np.zeros(len(self.pieces), CANDIDATE)
        data["id"] = range(len(data))
        self.call(
            "sampler_apply", sampler, ctypes.byref(Candidates(data.ctypes.data, len(data), -1))
        )
        return set(data["id"][np.isfinite(data["logit"])].tolist())


@pytest.fixture(scope="module")
def llama():
    return Llama(os.environ["GPT2_GGUF"])


def compare(embedded, llama, grammar):
    # llama.cpp never allows a NUL, and allows parts of characters that no text could complete.
    whole = {
        i
        for i, p in enumerate(llama.pieces)
        if p.decode(errors="ignore").encode() == p and 0 not in p
    }
    c = embedded.constraint(embedded.tokenizer(llama.pieces, eos=EOS), gbnf=grammar)
    rng = random.Random(0)
    for _ in range(3):
        sampler = llama.call("sampler_init_grammar", llama.vocab, grammar.encode(), b"root")
        assert sampler
        text = b""
        for _ in range(25):
            choices = whole.intersection(allowed(c.mask()))
            assert choices == whole & llama.allowed(sampler), text
            marks = [i for i in sorted(choices) if not llama.pieces[i].strip().isalnum()]
            token = rng.choice(marks if marks and rng.random() < 0.6 else sorted(choices))
            if token == EOS:
                break
            c.commit(token)
            llama.call("sampler_accept", sampler, token)
            text += llama.pieces[token]
        llama.call("sampler_free", sampler)
        c.reset()


@pytest.mark.parametrize("name", OWN)
def test_masks_equal_llama_cpps(embedded, llama, name):
    compare(embedded, llama, OWN[name])


def test_llama_cpps_examples(embedded, llama):
    if not EXAMPLES.is_dir():
        pytest.skip(f"llama.cpp's grammars are not at {EXAMPLES}")
    paths = sorted(EXAMPLES.glob("*.gbnf"))
    assert paths
    for path in paths:
        compare(embedded, llama, path.read_text("utf-8"))

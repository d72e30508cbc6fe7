"""The slow suite: published tokenizers, from the Hugging Face hub."""

import random
from pathlib import Path

import llguidance
import pytest
from grammars import GRAMMARS, compare_walk, generate, spelling
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from vocabularies import lines

MODELS = {
    "openai-community/gpt2": ["<|endoftext|>"],
    "HuggingFaceTB/SmolLM2-135M-Instruct": ["<|im_end|>", "<|endoftext|>"],
    "EleutherAI/pythia-70m": ["<|endoftext|>"],
    "FacebookAI/roberta-base": ["</s>"],
}


@pytest.fixture(params=MODELS)
def published(request):
    try:
        path = hf_hub_download(request.param, "tokenizer.json")
    except OSError as error:
        pytest.skip(f"cannot download {request.param}: {error}")
    source = Tokenizer.from_file(path)
    return path, source, [source.token_to_id(name) for name in MODELS[request.param]]


def test_masks_equal_llguidance(embedded, published):
    path, source, eos = published
    tokenizer = embedded.tokenizer(path, eos=eos)
    peer = llguidance.LLTokenizer(source.to_str(), eos_token=eos)
    rng = random.Random(0)
    for grammar in GRAMMARS * 2:
        compare_walk(
            embedded.constraint(tokenizer, max_whitespace=None, **grammar), peer, grammar, eos, rng
        )


def test_forced_tokens_are_the_tokenizers_spelling(embedded, published):
    path, source, eos = published
    tokenizer = embedded.tokenizer(path, eos=eos)
    code = Path(random.__file__).read_text("utf-8")
    for text in [*lines(2, 150), *(code[at : at + 200] for at in range(0, 30_000, 200))]:
        ids = source.encode(text, add_special_tokens=False).ids
        # Some vocabularies lack a byte, and drop it.
        if source.decode(ids) == text:
            assert spelling(embedded, tokenizer, text) == ids, text


def test_t5_writes_what_a_regex_says(embedded):
    try:
        path = hf_hub_download("google-t5/t5-small", "tokenizer.json")
    except OSError as error:
        pytest.skip(f"cannot download T5's tokenizer: {error}")
    source = Tokenizer.from_file(path)
    tokenizer = embedded.tokenizer(path, eos=1)
    assert embedded.constraint(tokenizer, regex="up hill", tokens=source.encode("up hill").ids).done
    constraints = [embedded.constraint(tokenizer, regex="up hill") for _ in range(20)]
    outputs = generate(embedded, constraints, tokenizer.vocab_size, [1])
    assert {source.decode(tokens) for tokens in outputs} == {"up hill"}

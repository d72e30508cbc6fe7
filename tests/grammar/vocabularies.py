"""Small tokenizers in the style of the common families, trained here so that no hub is needed."""

import collections
import functools
import json
import random

from tokenizers import Tokenizer

EOS = [0, 1]
SPECIAL = ["<|end|>", "<|eot|>", "<|tool|>"]
TOOL = 2
ADDED = ["\n\n\n", "lpsd"]
UNMERGED = ["unmerged"]  # a token that no merge leads to
MERGES = 250

# Each byte is its own id, and EOS follows.
BYTES = [bytes([byte]) for byte in range(256)] + [b""]
BYTE_EOS = 256

PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
BYTE_NAMES = {byte: chr(byte) for byte in PRINTABLE} | {
    byte: chr(0x100 + i) for i, byte in enumerate(sorted(set(range(256)) - set(PRINTABLE)))
}

PHRASE = (
    "name age city shipping address items price true false null the of and in it's we'll I'M "
    "Zürich naïve 東京 日本語 привет 🙂 12 345 2024 0.5 1000000 aaaa aaaaaaa camelCase snake_case"
)
WORDS = PHRASE.split()
GLUE = [" ", " ", " ", "  ", "    ", "\n", "\t", "\r\n", '":"', '","', '{"', '"}', '":', ", ", "."]
UNSEEN = [
    "ß",
    "𐍈",
    "\0",
    "\u00a0",
    "٣",
    "½",
    "\\",
    "<",
    "\n\n\n\n",
    "lpsd",
    "_lpsd",
    "\nunmerged\n",
]

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def lines(seed, count, words=WORDS + UNSEEN):
    rng = random.Random(seed)
    return [
        "".join(rng.choice(words) + rng.choice([*GLUE, ""]) for _ in range(rng.randint(1, 8)))
        for _ in range(count)
    ]


@functools.cache
def _merges(rewrite):
    """Learnt from whole lines, so that a wrong split of the text shows in its spelling."""
    words = [list(rewrite(line)) for line in lines(0, 150, WORDS)]
    merges = []
    for _ in range(MERGES):
        pairs = collections.Counter(pair for word in words for pair in zip(word, word[1:]))
        left, right = max(pairs, key=lambda pair: pairs[pair] / (1 + len("".join(pair)) // 8))
        merges.append([left, right])
        for word in words:
            for i in reversed(range(len(word) - 1)):
                if word[i : i + 2] == [left, right]:
                    word[i : i + 2] = [left + right]
    return merges


def _byte_names(text):
    return "".join(BYTE_NAMES[byte] for byte in text.encode())


def _space_names(text):
    return text.replace(" ", "▁")


def _document(alphabet, rewrite, decoder, normalizer, pre_tokenizer, **options):
    merges = _merges(rewrite)
    names = dict.fromkeys([*SPECIAL, *alphabet, *map("".join, merges), *map(rewrite, UNMERGED)])
    vocab = {name: i for i, name in enumerate(names)}
    added = [*enumerate(SPECIAL), *enumerate(ADDED, len(vocab))]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": i, "content": text, "special": text in SPECIAL, **flags} for i, text in added
        ],
        "normalizer": normalizer,
        "pre_tokenizer": pre_tokenizer,
        "decoder": decoder,
        "model": {"type": "BPE", "vocab": vocab, "merges": merges, **options},
    }


def _byte_level(*splits, normalizer=None, use_regex=True, **options):
    step = {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": False,
        "use_regex": use_regex,
    }
    steps = {"type": "Sequence", "pretokenizers": [*splits, step]} if splits else step
    return _document(BYTE_NAMES.values(), _byte_names, step, normalizer, steps, **options)


def _replace(old, new):
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def _byte_fallback(normalizer=None, pre_tokenizer=None):
    steps = [_replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}]
    decoder = {"type": "Sequence", "decoders": steps}
    letters = sorted(set(_space_names("".join(WORDS + GLUE))))
    alphabet = [*(f"<0x{byte:02X}>" for byte in range(256)), *letters]
    return _document(alphabet, _space_names, decoder, normalizer, pre_tokenizer, byte_fallback=True)


def _split(behavior="Isolated", invert=False, **pattern):
    pattern = pattern or {"Regex": LLAMA3_PATTERN}
    return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert}


def _metaspace(split):
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never", "split": split}


FAMILIES = {
    "gpt2": _byte_level,
    "llama3": lambda: _byte_level(_split(), use_regex=False, ignore_merges=True),
    "qwen": lambda: _byte_level(_split(), normalizer={"type": "NFC"}, use_regex=False),
    "inverted": lambda: _byte_level(_split("Removed", True), use_regex=False),
    "smollm": lambda: _byte_level({"type": "Digits", "individual_digits": True}),
    "llama2": lambda: _byte_fallback(_replace(" ", "▁")),
    "gemma": lambda: _byte_fallback(_replace(" ", "▁"), _split("MergedWithPrevious", String=" ")),
    "mistral": lambda: _byte_fallback(None, _metaspace(False)),
    "metaspace": lambda: _byte_fallback(None, _metaspace(True)),
}


def saved(family):
    """A family's tokenizer.json."""
    return json.dumps(FAMILIES[family](), ensure_ascii=False).encode()


def document(family):
    """The same, to edit."""
    return json.loads(saved(family))


@functools.cache
def trained(family):
    """The same, in Hugging Face's hands."""
    return Tokenizer.from_str(saved(family).decode())


def with_added(*names, special=False):
    """The gpt2 family with more added tokens, as <think> is in Qwen's vocabulary."""
    edited = document("gpt2")
    template = edited["added_tokens"][-1]
    edited["added_tokens"] += [
        {**template, "id": template["id"] + i, "content": name, "special": special}
        for i, name in enumerate(names, 1)
    ]
    return Tokenizer.from_str(json.dumps(edited))

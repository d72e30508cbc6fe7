"""Writes valid inputs for the fuzzers to start from: seeds.py FOLDER"""

import json
import re
import struct
import sys
from pathlib import Path

import grammar_seeds

TOP = Path(__file__).parents[2]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"]


def varint(number):
    low, rest = number & 127, number >> 7
    return bytes([low | 128]) + varint(rest) if rest else bytes([low])


def protobuf(value):
    if isinstance(value, bytes):
        return value
    encoded = b""
    for number, field in value.items():
        if isinstance(field, int):
            encoded += varint(number << 3) + varint(field)
        else:
            encoded += varint(number << 3 | 2) + varint(len(protobuf(field))) + protobuf(field)
    return encoded


def packet():
    span = {1: 1, 2: 4096, 3: 300}
    bodies = [
        {2: {1: 1, 2: b"server"}},
        {3: {1: 1, 2: 64}},
        {4: {}},
        {5: {1: span}},
        {6: {1: 2, 2: 1, 3: 1 << 33, 4: 1, 5: bytes(16), 6: bytes(64)}},
        {9: {1: 1, 2: bytes(64)}},
        {11: {1: 2, 2: 7, 3: 1, 5: span, 6: span, 7: span, 8: span, 9: 1 << 60}},
        {2: 3, 3: b"the daemon is stopping"},
        {5: {1: 1, 2: 1 << 50, 3: 256, 4: bytes(16), 5: b"no GPU"}},
        {6: {1: 7, 2: 50257, 3: 2, 4: 1, 5: 1}},
        *({number: {1: 1}} for number in (7, 8, 10)),
        {2: {1: 1, 2: b"n" * 63}},
        {2: 3, 3: b"m" * 1023, 5: {5: b"d" * 1023}},
    ]
    return [b"LPSD" + protobuf({1: 9, **body}) for body in bodies]


def argument_names():
    batch = (TOP / "include/lpsd_batch.h").read_text().split("typedef struct lpsd_batch {")[1]
    return ", ".join(re.findall(r"^    lpsd_array ([\w, ]+);", batch, re.MULTILINE)).split(", ")


def request(op, **arguments):
    """An entry and its region. An argument is a number, or (struct's letter, rows of numbers)."""
    types, value, host = {"f": 1, "e": 2, "d": 4, "i": 5, "q": 6, "I": 7}, 1, 2
    entries, data = b"", b""
    for name, given in arguments.items():
        number = argument_names().index(name)
        if not isinstance(given, tuple):
            letter = "d" if isinstance(given, float) else "q"
            entries += struct.pack(
                f"<HBBI{letter}QII", number, types[letter], value, 0, given, 0, 1, 1
            )
            continue
        letter, rows = given
        data += bytes(-len(data) % 8)
        offset, cols = 32 * (1 + len(arguments)) + len(data), len(rows[0])
        place = (1, offset, cols * struct.calcsize(letter), len(rows), cols)
        entries += struct.pack("<HBBIQQII", number, types[letter], host, *place)
        data += b"".join(struct.pack(f"<{cols}{letter}", *row) for row in rows)
    header = struct.pack("<HHIIIQQ", 1, op, len(arguments), 0, 0, 0, 0)
    return struct.pack("<QQII", 1, 0, 1, 0) + header + entries + data


def ring():
    sample, cut, mask, score, verify = range(1, 6)
    rows = [[(i * 7 + row) % 23 / 4 for i in range(150)] for row in range(2)]
    ids, one = ("i", [[3, 5, 3], [7, -1, 149]]), ("i", [[0], [0]])
    bitmask = ("I", [[0xF0F0FF0F] * 5] * 2)
    filters = {"temperature": 0.8, "top_k": 9, "top_p": 0.9, "min_p": 0.01, "order": 1}
    adjust = {"history": ids, "repetition_penalty": 1.2, "frequency_penalty": 0.1, "count_from": 1}
    bias = {"bias_ids": ("i", [[1, 2]]), "bias_values": ("f", [[1, -2]]), "bias_len": 2}
    top = {"top_ids": ids, "top_logprobs": ("f", [[0] * 3] * 2), "logprobs_mode": 3, "rank": one}
    drafts = {"draft_tokens": ("i", [[3]]), "tokens": ("q", [[0, 0]]), "accepted": ("i", [[0]])}
    for logits in [("f", rows), ("e", rows)]:
        draw = {"logits": logits, "seed": 1, "tokens": one, "status": one}
        yield request(sample, **draw, top_p=0.7, top_p_rule=2, valid_vocab=140)
        yield request(sample, **draw, **filters, bitmask=bitmask, rows=one, mask_rows=one)
        yield request(sample, **draw, **adjust, **bias, stop_ids=ids, min_tokens=2, offset=1)
        yield request(sample, **draw, **top, probs=1)
        yield request(cut, logits=logits, **filters, **adjust, bitmask=bitmask)
        yield request(mask, logits=logits, bitmask=bitmask)
        yield request(score, logits=logits, token_ids=ids, logprob=("f", [[0] * 3] * 2), rank=ids)
        yield request(verify, logits=logits, seed=1, **drafts, **filters)
        yield request(verify, logits=logits, seed=1, **drafts, draft_probs=("f", rows[:1]))


def config():
    sample = (TOP / "packaging/lpsd.json").read_text()
    rest = '{"socket": "/a\\u00e9", "socket_mode": "0660", "allowed_uids": [0, 7], "poll": true}'
    return [sample.encode(), *(rest.encode(encoding) for encoding in ENCODINGS)]


def npy():
    for descr in ["<f4", ">f8", "<f2", "<V2", "|b1", "|u1", ">i2", "<i4", "<u8"]:
        for version, shape, fortran in [(1, (6,), False), (2, (2, 3), True), (3, (1, 3, 2), True)]:
            text = f"{ {'descr': descr, 'fortran_order': fortran, 'shape': shape} }\n".encode()
            size = struct.pack("<H" if version == 1 else "<I", len(text))
            yield b"\x93NUMPY" + bytes([version, 0]) + size + text + bytes(6 * int(descr[2]))


def numbers():
    texts = [
        "[[1.5, -Infinity, NaN], [1e-3, 2, -0]]",
        '{"note": {"a": ["\\"", null]}, "logits": [[[true, false]]]}',
        "[1,2],[3],null",
        '18446744073709551615,random,"7"',
        'hf,"joint"',
        "5:1.5,7:-inf",
        '[{"5": 1.5}, null]',
    ]
    return [text.encode(encoding) for text in texts for encoding in ("utf-8", "utf-16")]


def tokenizer_json(space, decoder, pre_tokenizer, merges, extra=()):
    tokens = ["<s>", *"theas,12", space, "th", "the", space + "h", "at", *extra]
    model = {"type": "BPE", "vocab": {token: i for i, token in enumerate(tokens)}, "merges": merges}
    model["byte_fallback"] = bool(extra)
    added = [
        {"id": 0, "content": "<s>", "special": True},
        {"id": 30, "content": '{"', "special": False},
    ]
    parts = {"added_tokens": added, "pre_tokenizer": pre_tokenizer, "decoder": decoder}
    return json.dumps({**parts, "normalizer": None, "model": model}, ensure_ascii=False)


def tokenizer():
    level = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
    split = {"type": "Split", "pattern": {"Regex": r" ?\p{L}+|\s+|."}, "behavior": "Isolated"}
    steps = [split, {"type": "Digits", "individual_digits": True}, {**level, "use_regex": False}]
    replace = {"type": "Replace", "pattern": {"String": "▁"}, "content": " "}
    fallback = {
        "type": "Sequence",
        "decoders": [replace, {"type": "ByteFallback"}, {"type": "Fuse"}],
    }
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    texts = [
        tokenizer_json("Ġ", level, level, ["t h", "th e", "Ġ h", "a t"]),
        tokenizer_json("Ġ", level, {"type": "Sequence", "pretokenizers": steps}, [["t", "h"]]),
        tokenizer_json("▁", fallback, metaspace, ["t h", "▁ h"], ["<0x0A>", "<0xC3>", "<0xA4>"]),
        json.dumps({"decoder": fallback, "model": {"type": "Unigram", "vocab": [["▁a", -1.5]]}}),
        "YQ== 0\nYg== 1\nYWI= 2\n",
        '{"config": {"pattern": ".+", "default_vocab_size": 5, "default_num_special_tokens": 2}, '
        '"vocab": [{"rank": 0, "token_bytes": "dA=="}, {"rank": 1, "token_bytes": "dGg="}]}',
    ]
    listed = struct.pack("<4I", 1, 0, 2, 3) + b"abcdef"
    return [*(text.encode() for text in texts), texts[0].encode("utf-16"), listed]


def vocabulary():
    return [*tokenizer(), '{"Ġthe": 9, "Ċ": 2, "\\u0000": 3}'.encode(), b'["a", " b", "<0x0A>"]']


def main():
    named = (packet, ring, config, npy, tokenizer, vocabulary, *grammar_seeds.MAKERS)
    makers = {make.__name__: make for make in named}
    for target, make in {**makers, "json": numbers}.items():
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(make()):
            (folder / f"seed-{number}").write_bytes(seed)


if __name__ == "__main__":
    main()

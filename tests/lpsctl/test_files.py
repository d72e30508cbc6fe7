"""Files as people save them are read rightly, or refused with the cause."""

import gzip
import io
import json
import os
import pickle
import struct
import zipfile

import ctl
import ml_dtypes
import numpy as np
import pytest
import rows

VALUES = np.array([[1.5, -2, 3, 0.25, -np.inf], [4, 0, -1, np.nan, 7]], np.float32)
PRETTY = json.dumps(VALUES.tolist(), indent=2)


def npy(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def read(content):
    """The logits as lpsctl understood them, through a pipe in each direction."""
    output = ctl.run("mask", "-", "--embedded", "--output", "-", stdin=content).stdout
    array = np.load(io.BytesIO(output))
    return array.view(ml_dtypes.bfloat16) if array.dtype.kind == "V" else array


@pytest.mark.parametrize("dtype", ["<f2", "<f4", "<f8", ">f2", ">f4", ">f8", ml_dtypes.bfloat16])
@pytest.mark.parametrize("order", "CF")
def test_floats_of_any_width_and_order(dtype, order):
    array = np.stack([VALUES, VALUES + 1, VALUES * 2]).astype(dtype, order=order)
    np.testing.assert_array_equal(read(npy(array)).astype(float), array.astype(float), strict=True)


@pytest.mark.parametrize("dtype", ["i1", "<i4", ">i4", ">i8", "u1", ">u4"])
def test_integers(dtype):
    array = np.array([3, -7, 100]).astype(dtype)
    np.testing.assert_array_equal(read(npy(array)), array.astype(np.float32), strict=True)


SAME_VALUES = {
    "npy 2": npy(VALUES, (2, 0)),
    "npy 3": npy(VALUES, (3, 0)),
    "npy of Python 2": npy(VALUES).replace(b"(2, 5), }  ", b"(2L, 5L), }"),
    "json": PRETTY.encode(),
    "bom": PRETTY.encode("utf-8-sig"),
    "crlf": PRETTY.replace("\n", "\r\n").encode(),
    "utf-16": PRETTY.encode("utf-16"),
    "utf-16-be": PRETTY.encode("utf-16-be"),
    "repr": repr(VALUES.tolist()).encode(),
    "strings": json.dumps(VALUES.astype(str).tolist()).encode(),
    "lines": "\n".join(json.dumps(row) for row in VALUES.tolist()).encode(),
    "only member": json.dumps({"scores": VALUES.tolist()}).encode(),
    "named member": json.dumps({"a": {"]": '"['}, "logits": VALUES.tolist(), "b": 1}).encode(),
    "trailing commas": b"[[1.5, -2, 3e0, .25, -Infinity,], [4, 0, -1, NaN, +7,],]",
}


@pytest.mark.parametrize("kind", SAME_VALUES)
def test_one_array_saved_in_many_ways(kind):
    np.testing.assert_array_equal(read(SAME_VALUES[kind]), VALUES, strict=True)


def test_json_keeps_every_bit_and_its_shape():
    array = np.random.default_rng(1).normal(size=(2, 3, 5000)).astype(np.float32)
    np.testing.assert_array_equal(read(json.dumps(array.tolist()).encode()), array, strict=True)


def test_a_huge_integer_leaves_its_neighbours_alone():
    assert read(b"[-1, 9223372036854775808, 2]").tolist() == [-1, 2.0**63, 2]


def archive(name):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as zipped:
        zipped.writestr(name, npy(VALUES))
    return stream.getvalue()


REFUSED = [
    (archive("arr_0.npy"), "neither .npy"),
    (pickle.dumps(VALUES), "numpy.save"),
    (gzip.compress(npy(VALUES)), "nor JSON"),
    (struct.pack("<Q", 2) + b"{}", "byte 0x00"),
    (npy(VALUES)[:-1], "truncated: shape [2, 5] needs 40 bytes of data, and it has 39"),
    (npy(VALUES)[:30], "truncated"),
    (npy(VALUES)[:7], "truncated"),
    (npy(VALUES) * 2, "several arrays"),
    (npy(VALUES).replace(b"\x01\x00", b"\x04\x00", 1), "version 4"),
    (npy(VALUES).replace(b"(2, 5), }" + b" " * 9, b"(2, 4000000000), }"), "truncated"),
    (npy(np.array([[1], [2, 3]], dtype=object)), "pickled Python objects"),
    (npy(np.zeros(2, [("logit", "f4")])), "structured"),
    (npy(VALUES.astype(complex)), "complex"),
    (npy(VALUES > 0), "--mask"),
    (npy(VALUES.astype(ml_dtypes.bfloat16).view(np.int16)), "16-bit integers"),
    (npy(np.array(1.0)), "shape is []"),
    (npy(np.zeros((2, 0))), "shape is [2, 0]"),
    (b"", "empty"),
    (b"[[1, 2],\n [3]]", "line 2, column 5: the array is ragged"),
    (b"[[1, 2], 3]", "mixed"),
    (b"[[1, 2], [3,", "ends early"),
    (b"[1, null]", "null is not a number"),
    (b"[1. 2. 3.]", "expected ',' or ']', found '2.'"),
    (b"[1, 2, ..., 9]", "found '...'"),
    (b"[1, 2] 3", "expected the end"),
    (b"1,2,3\n4,5,6\n", "CSV"),
    (b'{"a": [1], "b": [2]}', 'no member "logits"'),
    (b'{"logits": [1], "logits": [2]}', "twice"),
    (b"[" * 100_000, "nested"),
    (b"[1, \x1b[31m]", r"\x1b"),
]


@pytest.mark.parametrize(("content", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_refusals_name_the_file_and_the_cause(tmp_path, content, cause):
    message = ctl.refusal("sample", ctl.save(tmp_path / "input", content), "--embedded")
    assert cause in message.partition(f"{tmp_path}/input: ")[2]


def test_files_that_cannot_be_read(tmp_path):
    assert "No such file" in ctl.refusal("sample", tmp_path / "absent", "--embedded")
    assert "Is a directory" in ctl.refusal("sample", tmp_path, "--embedded")
    assert "only once" in ctl.refusal("sample", "-", "--mask", "-", "--embedded", stdin=b"[1]")
    os.truncate(ctl.save(tmp_path / "huge", b""), 5 << 30)
    assert "longer than 4294967296 bytes" in ctl.refusal("sample", tmp_path / "huge", "--embedded")


def test_output_that_cannot_be_written(tmp_path):
    for path, status, cause in [(tmp_path / "no/file", 2, "No such"), ("/dev/full", 4, "No space")]:
        arguments = ["filter", "-", "--embedded", "--output", path]
        assert cause in ctl.refusal(*arguments, stdin=b"[1]", status=status)


ALLOWED = np.random.default_rng(2).random((2, 70)) < 0.5
ALLOWED[:, 31] = True
WORDS = rows.pack(ALLOWED)
ZEROS = npy(np.zeros((2, 70), np.float32))


@pytest.mark.parametrize(
    ("option", "mask"),
    [
        ("--mask", ALLOWED),
        ("--mask", np.asfortranarray(ALLOWED.astype(np.int64))),
        ("--mask", ALLOWED.astype(np.float16)),
        ("--mask", ALLOWED.tolist()),
        ("--mask", ALLOWED.astype(int).tolist()),
        ("--bitmask", ALLOWED),
        ("--bitmask", WORDS),
        ("--bitmask", WORDS.astype(">u4")),
        ("--bitmask", WORDS.tolist()),
    ],
)
def test_masks(tmp_path, option, mask):
    path = ctl.save(tmp_path / "mask", mask)
    kept = ctl.answer("mask", "-", option, path, "--embedded", stdin=ZEROS)["rows"]
    assert [ctl.ids(row["tokens"]) for row in kept] == [list(np.flatnonzero(r)) for r in ALLOWED]


@pytest.mark.parametrize(
    ("option", "mask", "cause"),
    [
        ("--bitmask", ALLOWED.astype(np.int32), "give it after --mask"),
        ("--bitmask", np.packbits(ALLOWED, axis=-1), "8-bit words"),
        ("--bitmask", [1 << 32], "does not fit"),
        ("--bitmask", WORDS.astype(np.float32), "floats"),
        ("--mask", WORDS, "--bitmask"),
        ("--mask", [1, 0, 1], "--bitmask"),
        ("--mask", np.where(ALLOWED, 0, -np.inf), "mask == 0"),
        ("--mask", np.ones(71, bool), "71 entries"),
        ("--mask", np.ones((3, 70), bool), "3 rows for 2 rows"),
    ],
)
def test_a_mask_is_never_guessed_at(tmp_path, option, mask, cause):
    path = ctl.save(tmp_path / "mask", mask)
    assert cause in ctl.refusal("sample", "-", option, path, "--embedded", stdin=ZEROS)


BYTE_LEVEL = {"a": 0, "Ġcaf\u00c3\u00a9": 1, "Ċ": 2}
PIECES = ["a", "▁café", "<0x0A>"]


@pytest.mark.parametrize(
    "vocabulary",
    [
        ["a", " café", "\n"],
        {"0": "a", "2": "\n", "1": " café"},
        BYTE_LEVEL,
        json.dumps(BYTE_LEVEL, ensure_ascii=False).encode("utf-16"),
        {"model": {"vocab": BYTE_LEVEL | {"Ċ": 9}}, "added_tokens": [{"id": 2, "content": "\n"}]},
        {"model": {"vocab": [[piece, -1.5] for piece in PIECES]}},
    ],
)
def test_vocabularies(tmp_path, vocabulary):
    path = ctl.save(tmp_path / "words", vocabulary)
    [row] = ctl.answer("mask", "-", "--tokenizer", path, "--embedded", stdin=b"[0,0,0,0]")["rows"]
    assert [token["word"] for token in row["tokens"]] == ["a", " café", "\n", None]


def test_words_stay_text(tmp_path):
    words = ["\x1b[2J", "a\0b", "\\u0000", '"%s', "\u202e", "😀"]
    arguments = ["mask", "-", "--embedded", "--tokenizer", ctl.save(tmp_path / "words", words)]
    [row] = ctl.answer(*arguments, stdin=b"[0,0,0,0,0,0]")["rows"]
    assert [token["word"] for token in row["tokens"]] == words
    assert ctl.text(*arguments, stdin=b"[0,0,0,0,0,0]").endswith(
        r'0 "\x1b[2J", 1 "a\x00b", 2 "\\u0000", 3 "\"%s", 4 "\u202e", 5 "😀"' + "\n"
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'["a",\n oops]', "line 2"),
        (b'{"a": -1}', 'entry 1 ("a")'),
        (b'{"a": 1e9}', 'entry 1 ("a")'),
        (b"[]", "no tokens"),
        (b"\r\n", "it is empty"),
        (b"\x0a\x0e\x0a\x05<unk>\x15\0\0\0\0\x18\x02", "not UTF-8"),
    ],
)
def test_bad_vocabularies(tmp_path, content, cause):
    path = ctl.save(tmp_path / "words", content)
    assert cause in ctl.refusal("sample", "-", "--tokenizer", path, "--embedded", stdin=b"[1]")

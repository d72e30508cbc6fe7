"""The rules, the rarer filters and their results, against the library."""

import json

import ctl
import numpy as np
import pytest

import lpsd

LOGITS = np.random.default_rng(5).normal(0, 1.5, (3, 40)).astype(np.float32)
STDIN = json.dumps(LOGITS.tolist()).encode()
BEST = np.argsort(-LOGITS[0]).tolist()
COMMON = {"seed": 9, "history": [7, 8, BEST[0], 7, 8]}

# Each case's keywords, and the stages that explain shows for them.
CASES = [
    ({"draw": "race"}, []),
    ({"allowed_ids": [[1, 2, 3], [4], [5, 6]]}, ["allowed_ids"]),
    ({"bad_words": [[BEST[1]], [7, 8, BEST[0]], [9, BEST[2]]]}, ["bad_words"]),
    ({"bad_words": [[[BEST[0]], [8, BEST[1]]], [[1], [2]], [[3], [8, 4]]]}, ["bad_words"]),
    ({"sequence_bias": {(7, 8, 3): 4.5, (BEST[0],): -2.0}}, ["sequence_bias"]),
    ({"no_repeat_ngram_size": 3}, ["no_repeat_ngram_size"]),
    (
        {"dry_multiplier": 2.0, "dry_breakers": [[5, 6]], "presence_penalty": 1.0},
        ["penalties", "dry"],
    ),
    (
        {"thinking_budget": 1, "thinking_start": [BEST[0]], "thinking_end": [4, 5]},
        ["thinking_budget"],
    ),
    ({"top_n_sigma": 2.0, "top_h": 0.8, "eta_cutoff": 0.1}, ["top_n_sigma", "top_h", "eta_cutoff"]),
    ({"typical_p": 0.4, "epsilon_cutoff": 0.1, "min_keep": 2}, ["typical_p", "epsilon_cutoff"]),
    ({"xtc_probability": 1.0, "xtc_threshold": 0.03, "top_k": 9}, ["top_k", "xtc"]),
    (
        {"xtc_probability": 1.0, "xtc_threshold": 0.03, "temperature": 0, "order": "llamacpp"},
        ["xtc", "greedy"],
    ),
    ({"dynatemp_range": 0.5, "min_p": 0.1}, ["dynatemp", "min_p"]),
    ({"mirostat": 2, "mirostat_tau": 2.0, "top_k": 1}, ["mirostat"]),
    ({"adaptive_target": 0.1, "top_k": 8}, ["top_k", "adaptive_p"]),
    (
        {
            "chain": ["min_p", "temperature", "top_p"],
            "min_p": 0.1,
            "top_p": 0.7,
            "temperature": 2,
            "top_k": 1,
        },
        ["min_p", "top_p"],
    ),
]


def flags(**keywords):
    if "sequence_bias" in keywords:
        biases = keywords["sequence_bias"].items()
        keywords["sequence_bias"] = {" ".join(map(str, ids)): bias for ids, bias in biases}
    return ctl.flags(**keywords)


def run(command, *more, **keywords):
    return ctl.answer(command, "-", "--embedded", *more, *flags(**keywords), stdin=STDIN)


@pytest.mark.parametrize(("keywords", "stages"), CASES, ids=[next(iter(case[0])) for case in CASES])
def test_sample_and_explain_agree_with_the_library(keywords, stages):
    keywords = COMMON | keywords
    results = {"kept": 40, "logprobs": 40, "logprobs_mode": "processed"}
    expected = lpsd.embedded().sample(LOGITS, entropy=True, **results, **keywords)
    rows = run("sample", "--entropy", **results, **keywords)["rows"]
    assert ctl.ids(rows) == expected.tokens.tolist()
    assert [row["entropy"] for row in rows] == pytest.approx(expected.entropy.tolist())
    kept = [ids[ids >= 0].tolist() for ids in expected.kept_ids]
    assert [(row["kept_count"], row["kept_ids"]) for row in rows] == [(len(k), k) for k in kept]

    trace = run("explain", top=40, **keywords)
    assert [stage["name"] for stage in trace["stages"]] == ["input", *stages]
    assert trace["drawn"]["token"] == expected.tokens[0]
    chances = {entry["token"]: np.exp(entry["logprob"]) for entry in rows[0]["top"]}
    shown = {entry["token"]: entry["after"] for entry in trace["top"] if not entry["cut_by"]}
    assert shown == pytest.approx(chances) and trace["stages"][-1]["kept"] == len(kept[0])


def test_explain_marks_the_tokens_that_a_band_cuts():
    text = ctl.text(
        "explain",
        "-",
        "--embedded",
        "--xtc-probability=1",
        "--xtc-threshold=0.2",
        stdin=b"[2, 1.9, 0]",
    )
    assert text.count("cut by xtc") == 1 and "cuts after" not in text


def test_the_state_goes_from_step_to_step():
    keywords, state, library = {"mirostat": 2, "seed": 1}, {}, None
    for offset in range(3):
        rows = run("sample", offset=offset, **keywords, **state)["rows"]
        state = {"state": [row["state"] for row in rows]}
        library = lpsd.embedded().sample(LOGITS, offset=offset, state=library, **keywords).state
        assert np.array_equal(np.float32(state["state"]), library)


def test_sample_scores_named_ids_and_takes_an_error_token():
    for ids in ([3, 5], [3, -1, 5]):
        scores = [row["scores"] for row in run("sample", token_ids=ids)["rows"]]
        assert [score["token"] for score in scores[0]] == ids
        assert scores == [row["tokens"] for row in run("score", token_ids=ids)["rows"]]
    done = ctl.run(
        "sample",
        "-",
        "--embedded",
        "--json",
        "--top-h=0.5,7,0.5",
        "--error-token=4",
        stdin=STDIN,
        status=1,
    )
    assert json.loads(done.stdout)["rows"][1]["token"] == 4
    assert b"row 1: BAD_PARAM" in done.stderr and done.stderr.endswith(b"top_h\n")


def test_an_empty_list_of_allowed_ids_allows_nothing():
    assert (
        b"EMPTY"
        in ctl.run("sample", "-", "--embedded", "--allowed-ids=[]", stdin=b"[1]", status=1).stderr
    )


def test_verify_follows_a_tree():
    logits = json.dumps(np.eye(4)[[2, 0, 3, 1]].tolist()).encode()
    tree = ["--draft-tokens=1,2,3", "--draft-parents=-1,-1,1", "--temperature=0"]
    [row] = ctl.answer("verify", "-", "--embedded", *tree, stdin=logits)["rows"]
    assert (ctl.ids(row["tokens"]), row["path"]) == ([2, 3, 1], [1, 2])


@pytest.mark.parametrize("option", ["--allow", "--allowed-ids"])
def test_a_mask_is_not_taken_for_ids(tmp_path, option):
    logits, mask = ctl.save(tmp_path / "l", np.zeros(32000, np.float32)), np.arange(32000) == 7
    packed = np.packbits(mask, bitorder="little").view(np.int32)
    for content, hint in [
        (mask, "--mask"),
        (mask.astype(np.int32)[None], "--mask"),
        (packed, "--bitmask"),
    ]:
        given = f"{option}=@{ctl.save(tmp_path / 'm', content)}"
        assert f"after {hint}" in ctl.refusal("sample", logits, "--embedded", given)
    assert ctl.answer("sample", logits, "--embedded", f"{option}=1,0")["rows"][0]["token"] in (0, 1)

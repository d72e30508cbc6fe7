"""A stock llama-server with liblpsd-llama.so preloaded, beside one without it."""

import json
import math
import os
import re
import shutil
import subprocess

import checks
import pytest
from daemons import PATIENCE_S
from llama_server import llama_server

PROMPT = "The cat sat on the mat. The dog sat on the mat. The cat sat on"
NAME = "llama-server"
DRY = {"dry_multiplier": 0.8, "dry_allowed_length": 1}
NO_FILTERS = {"top_k": 0, "top_p": 1, "min_p": 0}
SCHEMA = {"type": "object", "properties": {"n": {"enum": [1, 2]}}, "required": ["n"]}

EDITS = {
    "none": {},
    "bias": {"logit_bias": {"262": -100, "257": 2.5}, "ignore_eos": True},
    "penalties": {"repeat_penalty": 1.3, "frequency_penalty": 0.4, "presence_penalty": 0.6},
    "a short window": {"repeat_penalty": 2.0, "repeat_last_n": 3},
    "dry": DRY,
    "dry and penalties": DRY
    | {"dry_penalty_last_n": 12, "repeat_penalty": 1.2, "repeat_last_n": 5},
    "dry's breakers": DRY | {"dry_sequence_breakers": [".", "t sa"]},
}
FILTERS = {
    "no filter": NO_FILTERS,
    "top-p": NO_FILTERS | {"top_p": 0.97, "temperature": 1.4},
    "min-keep": {"top_p": 0.1, "min_p": 0.9, "min_keep": 4},
    "n-sigma": NO_FILTERS | {"top_n_sigma": 2.5},
    "typical": {"typical_p": 0.5, "min_p": 0, "logit_bias": {"262": -7}},
    "xtc": {"xtc_probability": 1, "xtc_threshold": 0.02, "min_p": 0, "top_p": 1},
    "dynatemp": {"dynatemp_range": 0.5, "dynatemp_exponent": 0.7, "min_p": 0.001},
    "mirostat 1": {"mirostat": 1, "mirostat_tau": 2},
    "mirostat 2": {"mirostat": 2},
    "adaptive-p": {"samplers": ["min_p", "adaptive_p"], "adaptive_target": 0.1, "min_p": 0.003},
    "another order": {"samplers": ["temperature", "min_p", "top_k"], "temperature": 3, "top_k": 9},
}


@pytest.fixture(scope="module")
def stock():
    with llama_server(None) as started:
        yield started


@pytest.fixture(scope="module", params=["embedded", "daemon"])
def server(request, daemon):
    with llama_server(daemon if request.param == "daemon" else "embedded") as started:
        yield started
        assert "llama.cpp runs" not in started.log()


def steps(server, count=1, top=10, prompt=PROMPT, **settings):
    """Each step's token, and the best tokens' probabilities after the chain."""
    settings |= {"n_predict": count, "n_probs": top, "post_sampling_probs": True}
    answer = server.post("/completion", prompt=prompt, **settings)
    found = []
    for step in answer["completion_probabilities"]:
        best = {entry["id"]: entry["prob"] for entry in step["top_probs"]}
        assert step["prob"] > 0 and best.get(step["id"], step["prob"]) == step["prob"]
        found.append((step["id"], best))
    return found


def stop(server):
    """Ends the server as its user would, and returns its log."""
    server.process.terminate()
    server.process.wait(PATIENCE_S)
    return server.log()


@pytest.mark.parametrize("settings", EDITS.values(), ids=EDITS)
def test_greedy_text_equals_stock(server, stock, settings):
    settings = settings | {"temperature": 0, "max_tokens": 12}
    assert server.complete(PROMPT, **settings).text == stock.complete(PROMPT, **settings).text


@pytest.mark.parametrize("stream", [False, True])
def test_chat_equals_stock(server, stock, stream):
    settings = {"temperature": 0, "max_tokens": 8, "stream": stream}
    assert server.chat("Hello", **settings) == stock.chat("Hello", **settings) != ""


def test_a_grammar_holds(server, stock):
    settings = {"json_schema": SCHEMA | {"additionalProperties": False}, "max_tokens": 48}
    greedy = settings | {"temperature": 0, "max_tokens": 8}
    assert server.complete(PROMPT, **greedy).text == stock.complete(PROMPT, **greedy).text
    assert json.loads(server.complete(PROMPT, seed=1, **settings).text) in ({"n": 1}, {"n": 2})


@pytest.mark.parametrize("settings", (EDITS | FILTERS).values(), ids=EDITS | FILTERS)
def test_probabilities_after_the_chain_equal_stock(server, stock, settings):
    settings = {"min_p": 0.001, "top_p": 0.999} | settings
    [(_, ours)], [(_, theirs)] = steps(server, **settings), steps(stock, **settings)
    assert len(theirs) > 1 and ours == pytest.approx(theirs, rel=2e-3)


def test_log_probabilities_equal_stock(server, stock):
    settings = {"prompt": PROMPT, "temperature": 0, "n_predict": 3, "n_probs": 3}
    ours, theirs = (one.post("/completion", **settings) for one in (server, stock))
    assert ours["completion_probabilities"] == theirs["completion_probabilities"]


def assert_lpsd_drew(server, draw):
    settings = NO_FILTERS | {"top_k": checks.TOP, "temperature": 2, "seed": 7, "ignore_eos": True}
    found = steps(server, 16, checks.TOP, "Once", **settings)
    logs = [(token, {id: math.log(p) for id, p in best.items()}) for token, best in found]
    checks.assert_lpsd_drew(logs, seed=7, first_offset=0, draw=draw)


def test_lpsd_draws_the_tokens(server):
    assert_lpsd_drew(server, "race")


def test_seeds_repeat_and_choices_differ(server):
    def texts(**settings):
        answer = server.client.completions.create(
            model="model", prompt="Once", max_tokens=8, **settings
        )
        return [choice.text for choice in answer.choices]

    assert texts(seed=1) == texts(seed=1) != texts(seed=2)
    assert len(set(texts(n=3, temperature=1.5))) == 3


def test_what_stays_in_llama_cpp_is_logged_once_and_counted(stock):
    late_penalty = {"samplers": ["top_k", "penalties", "temperature"], "repeat_penalty": 1.5}
    refused = {"top_p": -1, "temperature": 0, "max_tokens": 3}
    with llama_server("embedded", env={"LPSD_DRAW": "cdf"}) as server:
        for _ in range(2):
            assert steps(server, **late_penalty)[0][1] == pytest.approx(
                steps(stock, **late_penalty)[0][1], rel=2e-3
            )
            assert server.complete(PROMPT, **refused).text == stock.complete(PROMPT, **refused).text
        assert_lpsd_drew(server, "cdf")
        log = stop(server)
    assert re.findall(r"lpsd: llama.cpp runs (.*) for a request", log) == [
        "top-k",
        "the whole chain",
    ]
    assert re.search("whole chain for a request: BAD_PARAM.*top_p", log)
    assert "lpsd: drew 18 tokens" in log
    assert "ran top-k for 2 tokens" in log and "ran the whole chain for 6 tokens" in log


@pytest.mark.parametrize(
    "flags",
    [
        [
            "--spec-type",
            "draft-simple",
            "--model-draft",
            os.environ["LLAMA_MODEL"],
            "--spec-draft-p-min",
            0.05,
        ],
        ["--backend-sampling"],
    ],
    ids=["drafts", "backend sampling"],
)
def test_other_modes_keep_a_seeds_text(flags):
    settings = {"prompt": PROMPT, "seed": 3, "n_predict": 16, "temperature": 0.5}
    with (
        llama_server("embedded", slots=1) as plain,
        llama_server("embedded", *flags, slots=1) as other,
    ):
        answer = other.post("/completion", **settings)
        assert answer["content"] == plain.post("/completion", **settings)["content"]
        assert ("--model-draft" in flags) == (answer["timings"].get("draft_n_accepted", 0) > 0)


def test_two_servers_share_a_daemon(start_daemon):
    daemon = start_daemon()
    default = {"LPSD_SAMPLER": ""}
    with llama_server(daemon) as first, llama_server(daemon, env=default) as second:
        first.complete(PROMPT, max_tokens=2, ignore_eos=True)
        second.complete(PROMPT, max_tokens=3, ignore_eos=True)
        assert sorted(checks.rows_served(daemon, NAME)) == [2, 3]
        assert checks.top_frame(daemon).count(NAME) == 2


def test_the_server_outlives_its_daemon(start_daemon):
    daemon, texts = start_daemon(), {}
    daemon.kill()
    with llama_server(daemon) as server:

        def request(seed):
            text = server.complete("Once", seed=seed % 3, max_tokens=4, ignore_eos=True).text
            assert texts.setdefault(seed % 3, text) == text

        for seed in range(3):
            request(seed)
        daemon.start()
        checks.assert_outlives_daemon(daemon, NAME, request)
        changes = re.findall(r"lpsd: sampling (in this process|through the daemon)", server.log())
    assert changes[:6] == ["in this process", "through the daemon"] * 3


def refusal(**options):
    with llama_server("embedded", **options) as server:
        assert server.process.wait(PATIENCE_S) == 1
        return server.log()


def compile_c(folder, source, *flags):
    subprocess.run(["cc", "-xc", "-", *flags], input=source, text=True, cwd=folder, check=True)


def test_a_bad_variable_is_refused():
    assert "LPSD_DRAW is 'gumbel'; it must be race or cdf" in refusal(env={"LPSD_DRAW": "gumbel"})


def test_a_version_whose_hook_differs_is_refused_by_name(tmp_path):
    source = """void *llama_sampler_init_top_k(int);
        void *llama_sampler_init_min_p(int k) { return llama_sampler_init_top_k(1); }"""
    compile_c(tmp_path, source, "-shared", "-fPIC", "-o", "other.so")
    log = refusal(preload=[tmp_path / "other.so"])
    assert re.search(r"llama.cpp build \d+ \(\w+\) is not supported: llama_sampler_init_min_p", log)


def test_a_static_server_is_refused_and_other_programs_are_left_alone(tmp_path):
    compile_c(tmp_path, "int main(void) { return 0; }", "-o", "other")
    shutil.copy(tmp_path / "other", tmp_path / NAME)
    env = {"LD_PRELOAD": os.environ["LLAMA_PRELOAD"]}
    other, static = (
        subprocess.run(tmp_path / name, env=env, capture_output=True, text=True)
        for name in ("other", NAME)
    )
    assert (other.returncode, other.stderr) == (0, "")
    assert static.returncode == 1 and "linked statically" in static.stderr

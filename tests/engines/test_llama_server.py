"""A stock llama-server with liblpsd-llama.so preloaded, beside one without it."""

import json
import math
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import checks
import openai
import pytest
from daemons import PATIENCE_S, wait_until
from llama_server import llama_server

PROMPT = "The cat sat on the mat. The dog sat on the mat. The cat sat on"
NAME = "llama-server"
DRY = {"dry_multiplier": 0.8, "dry_allowed_length": 1}
NO_FILTERS = {"top_k": 0, "top_p": 1, "min_p": 0}
SCHEMA = {"type": "object", "properties": {"n": {"enum": [1, 2]}}, "required": ["n"]}
DRAFTS = ["--spec-type", "draft-simple", "--spec-draft-p-min", 0.05]
DRAFTS += ["--model-draft", os.environ["LLAMA_MODEL"]]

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
    "flags", [DRAFTS, ["--backend-sampling"]], ids=["drafts", "backend sampling"]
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


# ---- LPSD_GRAMMAR ----

ON = {"LPSD_GRAMMAR": "1"}
STRICT = SCHEMA | {"additionalProperties": False}
WORD, PATTERN = 1, 2  # kinds of trigger
# llama.cpp derives the tools' grammar from the template. A bias makes gpt2 write its mark.
TEMPLATE = """{% for m in messages %}{{ m.role }}: {{ m.content or "" }}\
{% for c in m.tool_calls or [] %}@@{"name": "{{ c.function.name }}", \
"arguments": {{ c.function.arguments | tojson }}}$${% endfor %};
{% endfor %}{% if add_generation_prompt %}assistant: {% endif %}"""
LAZY = {"grammar": 'root ::= "he mat" [0-9]{3}', "grammar_lazy": True}
# Each request, and a regex for its whole output.
GRAMMARS = {
    "gbnf": ({"grammar": 'root ::= " " ("é" | [a-z]{2,9}) "=" [0-9]{3}'}, r" (é|[a-z]+)=\d{3}"),
    "schema": ({"json_schema": STRICT}, r'\{\s*"n"\s*:\s*[12]\s*}\s*'),
    "lazy": (
        LAZY | {"grammar_triggers": [{"type": WORD, "value": "he mat"}]},
        r" the mat\d{3}",
    ),
}


def generate(server, **settings):
    settings = {"prompt": PROMPT, "temperature": 0, "n_predict": 64} | settings
    return server.post("/completion", return_tokens=True, **settings)


def left_to_llama_cpp(server):
    return re.findall("lpsd: llama.cpp enforces a request's grammar: (.*)", server.log())


def grammar_status(daemon):
    with daemon.connect() as sampler:
        return sampler.describe()["grammar"]


@pytest.fixture(scope="module")
def switched_off():
    """lpsd draws, under llama.cpp's own grammar sampler."""
    env = {"LPSD_GRAMMAR": "0"}
    with llama_server("embedded", "--chat-template", TEMPLATE, env=env) as started:
        yield started
        assert "grammar" not in "".join(re.findall("lpsd: .*", stop(started)))


@pytest.fixture(scope="module", params=["embedded", "daemon"])
def switched_on(request, daemon):
    sampler = daemon if request.param == "daemon" else "embedded"
    with llama_server(sampler, "--chat-template", TEMPLATE, env=ON) as started:
        yield started
        assert not left_to_llama_cpp(started)
        assert re.search(r"lpsd: masked \d+ tokens", stop(started))


@pytest.mark.parametrize("name", GRAMMARS)
def test_lpsds_grammar_gives_stocks_greedy_tokens(switched_on, stock, name):
    settings, output = GRAMMARS[name]
    ours, theirs = (generate(one, n_probs=3, **settings) for one in (switched_on, stock))
    assert re.fullmatch(output, ours["content"]) and ours["stop_type"] == "eos"
    assert ours["tokens"] == theirs["tokens"]
    assert ours["completion_probabilities"] == theirs["completion_probabilities"]


def test_the_switch_changes_no_seeds_tokens_in_parallel_slots(switched_on, switched_off):
    def run(server, seed):
        settings, output = GRAMMARS["gbnf" if seed % 2 else "schema"]
        answer = generate(
            server,
            prompt="A",
            seed=seed,
            temperature=1.5,
            n_probs=3,
            post_sampling_probs=True,
            **settings,
        )
        assert re.fullmatch(output, answer["content"])
        return answer["completion_probabilities"]

    with ThreadPoolExecutor(4) as pool:
        ours = list(pool.map(run, [switched_on] * 4, range(4)))
    assert ours == [run(switched_off, seed) for seed in range(4)]


def test_response_formats_and_tool_calls(switched_on, switched_off):
    def chat(**settings):
        settings |= {"messages": [{"role": "user", "content": "n"}], "temperature": 0}
        answers = [
            one.post("/v1/chat/completions", max_tokens=80, **settings)["choices"]
            for one in (switched_on, switched_off)
        ]
        for choice in answers[0] + answers[1]:
            for call in choice["message"].get("tool_calls", []):
                del call["id"]
        assert answers[0] == answers[1]
        return [choice["message"] for choice in answers[0]]

    wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": STRICT}}
    first, second = chat(response_format=wanted, n=2)
    assert first == second and json.loads(first["content"]) in ({"n": 1}, {"n": 2})
    tools = [{"type": "function", "function": {"name": "pick", "parameters": STRICT}}]
    # The mark comes first, and its call ends as soon as it may. 50256 ends the text.
    one_call = {"logit_bias": {"@@": 100, "}}": 60, "$$": 60, "50256": 80}, "presence_penalty": 50}
    for choice in "auto", "required":
        [message] = chat(tools=tools, tool_choice=choice, **one_call)
        [call] = (call["function"] for call in message["tool_calls"])
        assert call["name"] == "pick" and json.loads(call["arguments"]) in ({"n": 1}, {"n": 2})


def test_an_invalid_grammar_fares_as_in_stock(switched_on, stock):
    def outcome(server, **settings):
        try:
            return generate(server, n_predict=2, **settings)["content"]
        except openai.BadRequestError as error:
            return error.body

    # lpsd alone would take the left recursion.
    for grammar in "root ::= (", 'root ::= root "a" | "b"':
        assert outcome(switched_on, grammar=grammar) == outcome(stock, grammar=grammar)
    assert switched_on.log().count("lpsd: llama.cpp finds a request's grammar invalid") == 2
    refused = outcome(switched_on, json_schema={"type": "colour"})
    assert refused == outcome(stock, json_schema={"type": "colour"}) and refused["code"] == 400


def test_drafts_under_a_grammar_and_what_stays_in_llama_cpp(stock):
    left = [
        LAZY | {"grammar_triggers": [{"type": PATTERN, "value": "he m[a-z]t"}]},
        {"grammar": "root ::= <[257]> [0-9]{2}"},
        {"grammar": 'root ::= "a" [^] "b"'},
    ]
    with llama_server("embedded", *DRAFTS, "--spec-draft-n-max", 2, slots=1, env=ON) as server:
        drafted = accepted = 0
        for settings in [settings for settings, _ in GRAMMARS.values()] + left:
            answer = generate(server, **settings)
            assert answer["tokens"] == generate(stock, **settings)["tokens"]
            assert answer["stop_type"] == "eos"
            drafted += answer["timings"].get("draft_n", 0)
            accepted += answer["timings"].get("draft_n_accepted", 0)
        assert 0 < accepted < drafted
        assert left_to_llama_cpp(server) == [
            "a trigger is a regex, not a word or a token",
            "it names a token",
            "it has an empty class",
        ]


def test_without_the_engine_llama_cpp_enforces_the_grammar(tmp_path):
    settings, output = GRAMMARS["gbnf"]
    with llama_server("embedded", env=ON | {"LPSD_LLGUIDANCE": str(tmp_path)}) as server:
        assert re.fullmatch(output, generate(server, prompt="A", **settings)["content"])
        [reason] = left_to_llama_cpp(server)
    assert "llguidance" in reason


def test_two_servers_compile_a_grammar_once_and_outlive_a_restart(start_daemon):
    daemon = start_daemon()
    settings = {"prompt": "A", "grammar": 'root ::= ([a-z] "," [0-9]){8}', "temperature": 1}
    settings |= {"seed": 1}
    with llama_server(daemon, env=ON) as first, llama_server(daemon, env=ON) as second:
        # An output that is cut short leaves its constraint open, so both servers hold the grammar.
        start = generate(first, **settings | {"n_predict": 2})["content"]
        text = generate(second, **settings)["content"]
        assert re.fullmatch(r"([a-z],\d){8}", text) and start == text[:2]
        wait_until(lambda: grammar_status(daemon)["constraints"] == 1, "the second to close")
        status = grammar_status(daemon)
        assert (status["tokenizers"], status["compiles"], status["cache_hits"]) == (1, 1, 1)

        with ThreadPoolExecutor() as pool:
            before = sum(checks.rows_served(daemon, NAME))
            answer = pool.submit(generate, first, **settings)
            wait_until(lambda: sum(checks.rows_served(daemon, NAME)) > before + 2, "some tokens")
            daemon.restart()
            assert answer.result()["content"] == text

        def is_back():
            assert generate(second, **settings | {"n_predict": 1})["content"] == text[0]
            return grammar_status(daemon)["compiles"] == 1

        wait_until(is_back, "the grammar to return to the daemon")
        assert not left_to_llama_cpp(first) + left_to_llama_cpp(second)


def refusal(**options):
    with llama_server("embedded", **options) as server:
        assert server.process.wait(PATIENCE_S) == 1
        return server.log()


def compile_c(folder, source, *flags):
    subprocess.run(["cc", "-xc", "-", *flags], input=source, text=True, cwd=folder, check=True)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    subprocess.run(["make", "--assume-old=all", "install", f"PREFIX={prefix}"], check=True)
    return prefix


def test_the_installed_library_enforces_grammars_before_and_after_a_sleep(installed):
    settings, output = GRAMMARS["gbnf"]
    env = ON | {"LD_PRELOAD": "liblpsd-llama.so", "LD_LIBRARY_PATH": str(installed / "lib")}
    with llama_server("embedded", "--sleep-idle-seconds", 1, slots=1, env=env) as server:

        def is_asleep():
            return server.client.get(f"{server.url}/props", cast_to=object)["is_sleeping"]

        for _ in range(2):
            assert re.fullmatch(output, generate(server, prompt="A", **settings)["content"])
            wait_until(is_asleep, "the server to free its model")
        assert not left_to_llama_cpp(server) and "lpsd: masked" in stop(server)


def test_the_installed_adapter_is_two_files_that_build_by_the_first_releases_command(installed):
    folder = installed / "share/lpsd/llama"
    assert sorted(os.listdir(folder)) == ["lpsd_llama.c", "lpsd_llama.h"]
    source = """#include "lpsd_llama.h"
        int main(void) { return lpsd_llama_tokenizer(0, 0, 0, 0) != LPSD_INVALID_ARGUMENT; }"""
    config = ["pkg-config", "--cflags", "--libs", installed / "lib/pkgconfig/lpsd.pc"]
    lpsd = subprocess.check_output(config, text=True).split()
    peers = Path(os.environ["LLAMA_SERVER"]).parents[1]
    llama = ["-idirafter", peers / "include", peers / "lib/libllama.so"]
    paths = f"-Wl,-rpath,{installed}/lib:{peers}/lib"
    compile_c(
        installed, source, folder / "lpsd_llama.c", "-xnone", f"-I{folder}", *lpsd, *llama, paths
    )
    subprocess.run(installed / "a.out", check=True)


def test_a_bad_variable_is_refused():
    assert "LPSD_GRAMMAR is 'yes'; it must be 1 or 0" in refusal(env={"LPSD_GRAMMAR": "yes"})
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

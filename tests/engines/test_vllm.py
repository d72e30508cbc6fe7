"""Real vLLM servers, stock and with lpsd. Each takes long to start, so the tests share them."""

import contextlib
import json
import re
from concurrent.futures import ThreadPoolExecutor

import checks
import jsonschema
import launch
import openai
import pytest
from checks import OPEN_PROMPT, PROMPT, TOP
from daemons import Daemon, wait_until

DRAFTS = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 2}
PLAIN = {"temperature": 0, "max_tokens": 10}
OPEN_TEXT = " the floor of the house, and the cat sat"
# Each of these changes that text.
EDITS = {
    "repetition_penalty": {"repetition_penalty": 1.5},
    "frequency_penalty": {"frequency_penalty": 2},
    "presence_penalty": {"presence_penalty": 2},
    "logit_bias": {"logit_bias": {"262": -100, "3290": 4}},
    "allowed_token_ids": {"allowed_token_ids": [11, 257, 2603, 3290]},
    "bad_words": {"bad_words": ["the mat", "the floor"]},
    "min_tokens": {"min_tokens": 5, "stop_token_ids": [2603, 4314]},
    # It forces no text, of which lpsd would allow one spelling and XGrammar all.
    "regex": {"structured_outputs": {"regex": "( [x-z])+"}},
    "json": {"response_format": {"type": "json_object"}},
}
# And each of these leaves only the best token.
CUTS = {"top_k": {"top_k": 1}, "top_p": {"top_p": 1e-6}, "min_p": {"min_p": 1.0}}
# The servers on the daemon give it their grammars too. The embedded one keeps vLLM's.
GRAMMARS = {"LPSD_GRAMMAR": "1"}
SCHEMA = {
    "type": "object",
    "properties": {"pet": {"enum": ["cat", "dog"]}, "legs": {"enum": [2, 4]}},
    "required": ["pet", "legs"],
    "additionalProperties": False,
}
# distilgpt2 would fill a JSON value with whitespace, which llguidance 1.7 cannot bound.
COMPACT = {"x-guidance": {"whitespace_flexible": False}}


@pytest.fixture(scope="module")
def shared_daemon():
    with contextlib.closing(Daemon()) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def servers(request, shared_daemon):
    """Starts the servers that the chosen tests name, side by side."""
    tools = "--enable-auto-tool-choice", "--tool-call-parser", "hermes"
    starters = {
        "stock": lambda: launch.vllm(None),
        "embedded": lambda: launch.vllm("embedded"),
        "daemon": lambda: launch.vllm(shared_daemon, *tools, env=GRAMMARS),
        "drafting": lambda: launch.vllm(
            shared_daemon, "--speculative-config", json.dumps(DRAFTS), runner="cuda", env=GRAMMARS
        ),
        "parallel": lambda: launch.vllm(shared_daemon, "--tensor-parallel-size", "2"),
    }
    marks = [mark for item in request.session.items for mark in item.iter_markers("servers")]
    named = {name for mark in marks for name in mark.args}
    with contextlib.ExitStack() as stack:
        yield {name: stack.enter_context(starters[name]()) for name in named}


def each(*names):
    return pytest.mark.parametrize(
        "name", [pytest.param(name, marks=pytest.mark.servers(name)) for name in names]
    )


def assert_lpsd_draws(server, seed, tokens=12):
    choice = server.complete(
        PROMPT,
        seed=seed,
        top_k=TOP,
        logprobs=TOP,
        max_tokens=tokens,
        ignore_eos=True,
        return_token_ids=True,
        return_tokens_as_token_ids=True,
    )
    tops = [
        {int(name.removeprefix("token_id:")): value for name, value in top.items()}
        for top in choice.logprobs.top_logprobs
    ]
    checks.assert_lpsd_drew(list(zip(choice.token_ids, tops)), seed, len(choice.prompt_token_ids))
    return choice.text


@each("embedded", "daemon")
@pytest.mark.servers("stock")
@pytest.mark.parametrize("case", EDITS)
def test_greedy_text_is_the_stock_servers(servers, name, case):
    parameters = PLAIN | EDITS[case]
    expected = servers["stock"].complete(OPEN_PROMPT, **parameters).text
    assert servers[name].complete(OPEN_PROMPT, **parameters).text == expected
    assert expected != OPEN_TEXT


@each("embedded", "daemon")
@pytest.mark.servers("stock")
def test_the_tightest_filters_give_the_greedy_text(servers, name):
    expected = servers["stock"].complete(OPEN_PROMPT, **PLAIN).text
    assert expected == OPEN_TEXT
    for cut in {}, *({"temperature": 1.5} | cut for cut in CUTS.values()):
        assert servers[name].complete(OPEN_PROMPT, **PLAIN | cut).text == expected


@each("embedded", "daemon")
@pytest.mark.servers("stock")
@pytest.mark.parametrize("case", ["repetition_penalty", "min_tokens", "regex"])
def test_logprobs_are_the_stock_servers(servers, name, case):
    parameters = PLAIN | EDITS[case] | {"logprobs": 20}
    ours, stock = (servers[own].complete(PROMPT, **parameters) for own in (name, "stock"))
    checks.assert_same_logprobs(ours, stock)


@each("embedded", "daemon")
@pytest.mark.servers("stock")
def test_chat_and_streaming(servers, name):
    greedy = PLAIN | {"frequency_penalty": 1}
    assert servers[name].chat("Hello", True, **greedy) == servers["stock"].chat("Hello", **greedy)
    seeded = {"seed": 7, "top_p": 0.9, "max_tokens": 10}
    assert servers[name].chat("Hello", True, **seeded) == servers[name].chat("Hello", **seeded)


@each("embedded", "daemon")
def test_lpsd_draws_the_tokens_alone_and_in_a_crowd(servers, name):
    alone = assert_lpsd_draws(servers[name], 0)
    with ThreadPoolExecutor(8) as pool:
        crowd = list(pool.map(lambda seed: assert_lpsd_draws(servers[name], seed), range(8)))
    assert crowd[0] == alone
    assert len(set(crowd)) > 4
    assert len({servers[name].complete(PROMPT, max_tokens=10).text for _ in range(3)}) > 1
    assert "own sampler" not in servers[name].log()


@each("embedded", "daemon")
def test_extra_samplers_come_through_vllm_xargs(servers, name):
    checks.assert_extra_samplers_work(
        lambda extras, **rest: servers[name].complete(PROMPT, vllm_xargs=extras, **rest).text
    )
    assert "lpsd drops" not in servers[name].log()


@each("embedded", "daemon")
def test_the_log_says_what_lpsd_does(servers, name):
    servers[name].complete(PROMPT, max_tokens=1)
    assert re.search(f"INFO .* lpsd samples for vLLM: {name}", servers[name].log())
    assert ("lpsd computes the masks" in servers[name].log()) == (name == "daemon")


@pytest.mark.servers("stock")
def test_the_plugin_does_nothing_unless_asked(servers):
    with pytest.raises(AssertionError, match="At index"):
        assert_lpsd_draws(servers["stock"], 0, tokens=20)
    assert "lpsd samples" not in servers["stock"].log()


@pytest.mark.servers("stock", "drafting")
def test_the_cuda_runner_with_drafts_gives_the_stock_text(servers):
    def ask(name, case):
        return servers[name].complete(PROMPT, **PLAIN | EDITS.get(case, {}) | {"logprobs": 2})

    cases = ["plain", "frequency_penalty", "bad_words", "min_tokens", "regex"]
    with ThreadPoolExecutor(len(cases)) as pool:
        for case, ours in zip(cases, pool.map(lambda case: ask("drafting", case), cases)):
            checks.assert_same_logprobs(ours, ask("stock", case))
    drafting = servers["drafting"]
    metrics = drafting.client.get(f"{drafting.url}/metrics", cast_to=str)
    assert float(
        re.search(r"^vllm:spec_decode_num_accepted_tokens_total\S* (.*)", metrics, re.M)[1]
    )


@pytest.mark.servers("embedded", "drafting")
def test_drafts_do_not_change_a_seeded_text(servers):
    assert assert_lpsd_draws(servers["drafting"], 3) == assert_lpsd_draws(servers["embedded"], 3)


@pytest.mark.servers("daemon", "drafting")
def test_two_servers_share_a_daemon(servers, shared_daemon):
    for name in "daemon", "drafting":
        servers[name].complete(PROMPT, max_tokens=2)
    assert sum(rows > 0 for rows in checks.rows_served(shared_daemon, "vllm")) >= 2
    assert len(re.findall(r"\bvllm\b", checks.top_frame(shared_daemon))) >= 2


def grammar_counts(daemon):
    """Waits until no constraint is open, and gives the daemon's counts."""
    with daemon.connect() as sampler:
        wait_until(lambda: not sampler.describe()["grammar"]["constraints"], "constraints to close")
        return sampler.describe()["grammar"]


@pytest.mark.servers("daemon", "drafting")
def test_two_servers_compile_a_schema_once(servers, shared_daemon):
    # The prompt gives the drafts, of which the grammar allows some.
    prompt = '{"pet":"cat","legs":3} {"pet":"cow","legs":4} '
    wanted = {"structured_outputs": {"json": SCHEMA | COMPACT}, "seed": 1, "max_tokens": 40}
    before, texts = grammar_counts(shared_daemon), []
    for name in "daemon", "drafting":
        texts.append(servers[name].complete(prompt, **wanted).text)
        after = grammar_counts(shared_daemon)
    jsonschema.validate(json.loads(texts[0]), SCHEMA)
    assert texts[0] == texts[1]
    assert [after[name] - before[name] for name in ("compiles", "cache_hits")] == [1, 1]


@pytest.mark.servers("daemon")
def test_choices_tools_and_bad_grammars(servers, shared_daemon):
    server, before = servers["daemon"], grammar_counts(shared_daemon)
    with pytest.raises(openai.BadRequestError, match="unclosed group"):
        server.complete(PROMPT, structured_outputs={"regex": "(a"})

    wanted = {"structured_outputs": {"choice": [" it", " me"]}}
    answer = server.post("/v1/completions", model=server.model, prompt=PROMPT, n=3, **wanted)
    assert [choice["text"] in (" it", " me") for choice in answer["choices"]] == [True] * 3

    function = {"name": "adopt", "parameters": SCHEMA | COMPACT, "strict": True}
    for tool_choice in "required", {"type": "function", "function": {"name": "adopt"}}:
        answer = server.client.chat.completions.create(
            model=server.model,
            messages=[{"role": "user", "content": "Adopt a pet."}],
            tools=[{"type": "function", "function": function}],
            tool_choice=tool_choice,
            parallel_tool_calls=False,
            seed=1,
        )
        (call,) = answer.choices[0].message.tool_calls
        jsonschema.validate(json.loads(call.function.arguments), SCHEMA)
    after = grammar_counts(shared_daemon)
    assert sum(after[name] - before[name] for name in ("compiles", "cache_hits")) == 5
    assert "lpsd leaves" not in server.log()


@pytest.mark.servers("daemon")
def test_an_aborted_request_frees_its_constraint(servers, shared_daemon):
    server, before = servers["daemon"], grammar_counts(shared_daemon)
    wanted = {"structured_outputs": {"regex": "( [a-z]+){500}"}, "max_tokens": 200}
    create = server.client.completions.create
    with create(model=server.model, prompt=PROMPT, stream=True, extra_body=wanted) as stream:
        next(stream)
    assert grammar_counts(shared_daemon)["masks"] > before["masks"]


@pytest.mark.servers("parallel")
def test_tensor_parallel_ranks_agree_with_no_broadcast(servers, shared_daemon):
    server = servers["parallel"]
    assert_lpsd_draws(server, 3)
    # Had one rank drawn other tokens, its half of the model would give other log-probabilities.
    drawn = server.complete(
        PROMPT, max_tokens=12, ignore_eos=True, logprobs=0, return_token_ids=True
    )
    ids = drawn.prompt_token_ids + drawn.token_ids
    scored = server.complete(ids, max_tokens=1, echo=True, logprobs=0).logprobs.token_logprobs
    assert drawn.logprobs.token_logprobs == pytest.approx(scored[-13:-1], abs=2e-3)
    assert sum(rows >= 24 for rows in checks.rows_served(shared_daemon, "vllm")) >= 2


@pytest.mark.servers("daemon")
def test_the_server_outlives_its_daemon(servers, shared_daemon):
    server = servers["daemon"]
    before = assert_lpsd_draws(server, 0)
    checks.assert_outlives_daemon(
        shared_daemon, "vllm", lambda seed: assert_lpsd_draws(server, seed)
    )
    assert assert_lpsd_draws(server, 0) == before
    checks.assert_logged_each_change_once(server.log())

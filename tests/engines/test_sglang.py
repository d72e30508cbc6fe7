"""Real SGLang servers, stock and with lpsd. Each takes long to start, so the tests share them."""

import contextlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import checks
import launch
import pytest
from checks import OPEN_PROMPT, PROMPT, TOP
from daemons import Daemon

PLAIN = {"temperature": 0, "max_tokens": 10}
# Each of these changes distilgpt2's greedy text.
EDITS = {
    "repetition_penalty": {"repetition_penalty": 1.5},
    "frequency_penalty": {"frequency_penalty": 2},
    "presence_penalty": {"presence_penalty": 2},
    "logit_bias": {"logit_bias": {"262": -100, "3290": 4}},
    "min_tokens": {"min_tokens": 5, "stop_token_ids": [4314]},
    "regex": {"regex": "( (red|green|blue))+"},
    "json": {"response_format": {"type": "json_object"}},
    "all penalties": {"repetition_penalty": 1.2, "frequency_penalty": 1, "presence_penalty": -0.5},
}
each = pytest.mark.parametrize("name", ["embedded", "daemon"])


@pytest.fixture(scope="module")
def own_daemon():
    with contextlib.closing(Daemon()) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def servers(own_daemon):
    samplers = {"stock": None, "embedded": "embedded", "daemon": own_daemon}
    with contextlib.ExitStack() as stack:
        # A prompt then often takes several steps, and only the last one's token may count.
        flags = "--chunked-prefill-size", "6", "--max-running-requests", "16"
        yield {
            name: stack.enter_context(launch.sglang(samplers[name], *flags)) for name in samplers
        }


@pytest.fixture(scope="module")
def stock_choices(servers):
    return ask_all(servers["stock"], logprobs=20)


def ask_all(server, **parameters):
    """Sends every case at once, so that each batch mixes them."""
    cases = {"plain": {}} | EDITS
    with ThreadPoolExecutor(len(cases)) as pool:
        choices = pool.map(
            lambda own: server.complete(OPEN_PROMPT, **PLAIN, **own, **parameters), cases.values()
        )
        return dict(zip(cases, choices))


def generate(server, options=None, **parameters):
    parameters = {"max_new_tokens": 12, "ignore_eos": True} | parameters
    body = {"text": PROMPT, "sampling_params": parameters, "return_logprob": True} | (options or {})
    return server.post("/generate", **body)["meta_info"]


def assert_lpsd_draws(server, seed):
    answer = generate(server, {"top_logprobs_num": TOP}, top_k=TOP, sampling_seed=seed)
    tokens = [token for _, token, _ in answer["output_token_logprobs"]]
    tops = [{token: value for value, token, _ in top} for top in answer["output_top_logprobs"]]
    checks.assert_lpsd_drew(list(zip(tokens, tops)), seed, answer["prompt_tokens"])
    return tokens


@each
def test_greedy_text_and_logprobs_are_the_stock_servers(servers, stock_choices, name):
    texts = {case: choice.text for case, choice in stock_choices.items()}
    assert [case for case in EDITS if texts[case] == texts["plain"]] == []
    assert {case: choice.text for case, choice in ask_all(servers[name]).items()} == texts
    for case, choice in ask_all(servers[name], logprobs=20).items():
        checks.assert_same_logprobs(choice, stock_choices[case])
    assert servers[name].log().count("repetition_penalty beside another penalty") == 1


@each
@pytest.mark.parametrize("cut", [{"top_k": 1}, {"top_p": 1e-6}, {"min_p": 1.0}], ids=str)
def test_the_tightest_filters_give_the_greedy_text(servers, stock_choices, name, cut):
    choice = servers[name].complete(OPEN_PROMPT, **PLAIN | {"temperature": 1.5} | cut)
    assert choice.text == stock_choices["plain"].text


@each
def test_named_ids_are_scored_at_the_requests_temperature(servers, name):
    options, parameters = {"token_ids_logprob": [5, 262, 13]}, {"temperature": 0.7, "top_p": 1e-6}
    ours, stock = (generate(servers[own], options, **parameters) for own in (name, "stock"))
    for our_step, stock_step in zip(*(own["output_token_ids_logprobs"] for own in (ours, stock))):
        assert [entry[1] for entry in our_step] == [5, 262, 13]
        assert [e[0] for e in our_step] == pytest.approx([e[0] for e in stock_step], abs=2e-3)


@each
def test_chat_and_streaming(servers, name):
    greedy = PLAIN | {"frequency_penalty": 1}
    assert servers[name].chat("Hello", True, **greedy) == servers["stock"].chat("Hello", **greedy)
    seeded = {"seed": 7, "top_p": 0.9, "max_tokens": 10}
    assert servers[name].chat("Hello", True, **seeded) == servers[name].chat("Hello", **seeded)


@each
def test_lpsd_draws_the_tokens_alone_and_in_a_crowd(servers, name):
    alone = assert_lpsd_draws(servers[name], 0)
    with ThreadPoolExecutor(8) as pool:
        crowd = list(pool.map(lambda seed: assert_lpsd_draws(servers[name], seed), range(8)))
    assert crowd[0] == alone
    assert len(set(map(tuple, crowd))) > 4
    assert len({servers[name].complete(PROMPT, max_tokens=10).text for _ in range(3)}) > 1
    assert "lpsd samples" not in servers["stock"].log()


@each
def test_extra_samplers_come_through_custom_params(servers, name):
    checks.assert_extra_samplers_work(
        lambda extras, **rest: servers[name].complete(PROMPT, custom_params=extras, **rest).text
    )
    assert "lpsd drops" not in servers[name].log()


def test_what_lpsd_cannot_do_runs_in_sglang_and_changes_no_other_request(servers):
    server = servers["embedded"]
    many = {"top_logprobs_num": 1025}, {"temperature": 0}
    with ThreadPoolExecutor() as pool:
        masks = pool.submit(generate, server, {"return_sampling_mask": True}, top_k=3)
        ours = pool.submit(generate, server, many[0], **many[1])
        list(pool.map(lambda seed: assert_lpsd_draws(server, seed), range(3)))
    assert [len(kept) for kept in masks.result()["output_token_sampling_mask"]] == [3] * 12
    stock = generate(servers["stock"], many[0], **many[1])
    for our_top, stock_top in zip(
        ours.result()["output_top_logprobs"], stock["output_top_logprobs"]
    ):
        assert [e[0] for e in our_top] == pytest.approx([e[0] for e in stock_top], abs=2e-3)
    named = generate(server, {"token_ids_logprob": list(range(1025))})
    assert [len(step) for step in named["output_token_ids_logprobs"]] == [1025] * 12
    assert "made itself" not in server.log()
    for reason in "return_sampling_mask", "more than 1024 logprobs":
        assert server.log().count(f"requests with {reason} to SGLang's own sampler") == 1


def test_the_server_outlives_its_daemon(servers, own_daemon):
    server = servers["daemon"]
    before = assert_lpsd_draws(server, 0)
    checks.assert_outlives_daemon(
        own_daemon, "sglang", lambda seed: assert_lpsd_draws(server, seed)
    )
    assert assert_lpsd_draws(server, 0) == before
    checks.assert_logged_each_change_once(server.log())


def test_a_release_with_other_hooks_is_refused_by_name():
    program = """from sglang.srt.sampling.sampling_pipeline import SamplingPipeline
SamplingPipeline.sample = lambda self, logits: None
from lpsd.sglang._hooks import install
install()"""
    env = os.environ | {"SGLANG_USE_CPU_ENGINE": "1"}
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    assert "Unsupported: lpsd does not fit SGLang 1.0.1: <lambda> takes (logits)" in done.stderr

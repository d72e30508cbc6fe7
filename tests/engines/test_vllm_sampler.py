"""lpsd.vllm beside vLLM's own sampler classes. Triton's interpreter runs the CUDA runner's."""

import logging
import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode
from vllm_rig import CPU, SLOTS, VOCAB, Request, Rig, make_runner

# isort: split
from vllm import SamplingParams

import lpsd
from lpsd.vllm import _hooks

RUNNERS = ["cpu", "cuda"]
MODES = ["raw_logprobs", "processed_logprobs", "raw_logits", "processed_logits"]
# The likely tokens, from which the histories and lists are drawn too, so that they all interact.
LIKELY = range(10)


@pytest.fixture(autouse=True)
def fresh_counts():
    _hooks.VLLM.handovers.clear()


@pytest.fixture
def connected(daemon, monkeypatch):
    """Has the test sample through the daemon. The others run embedded."""
    monkeypatch.setenv("LPSD_SOCKET", daemon.socket)


def make_logits(rows, seed=0):
    logits = torch.randn((rows, VOCAB), generator=torch.Generator().manual_seed(seed))
    logits[:, : len(LIKELY)] += 3
    return logits


def random_request(rng, **fixed):
    def ids(count):
        return rng.sample(LIKELY, count)

    offered = {
        "repetition_penalty": rng.choice([0.7, 1.6]),
        "frequency_penalty": rng.uniform(-1, 1),
        "presence_penalty": rng.uniform(-1, 1),
        "logit_bias": {token: rng.uniform(-3, 3) for token in ids(3)},
        "allowed_token_ids": [*ids(6), *range(40, 40 + rng.randrange(2, 30))],
        "min_tokens": rng.randrange(6),
        "stop_token_ids": ids(3),
        "top_k": rng.randrange(2, 9),
        "top_p": rng.uniform(0.3, 0.95),
        "min_p": rng.uniform(0.01, 0.3),
    }
    chosen = {name: value for name, value in offered.items() if rng.random() < 0.4}
    request = Request(
        SamplingParams(**chosen | fixed), ids(4), rng.choices(LIKELY, k=rng.randrange(5))
    )
    if rng.random() < 0.4:
        tail = [*request.prompt, *request.output][-2:]
        request.params._bad_words_token_ids = [ids(1), [tail[-1], *ids(1)], [*tail, *ids(1)]]
    return request


def random_grammar(rng, stride):
    names = [str(index) for index in rng.sample(range(SLOTS), 5)]
    words = np.random.default_rng(rng.getrandbits(32)).integers(1 << 32, size=(5 * stride, 3))
    words[:, 1] |= 0x300  # ids 40 and 41 are always allowed, so no row is empty
    return names, words.astype(np.uint32).view(np.int32)


def kept(output):
    rows = zip(output.sampled_token_ids.tolist(), output.num_sampled.tolist())
    return [tokens[:count] for tokens, count in rows]


def assert_same_row(ours, stock, row, columns):
    our_ids, our_values = (part[row, columns] for part in ours.logprobs_tensors[:2])
    stock_ids, stock_values = (part[row, columns] for part in stock.logprobs_tensors[:2])
    torch.testing.assert_close(our_values, stock_values, atol=1e-4, rtol=1e-4)
    possible = stock_values.isfinite()
    assert our_ids[possible].tolist() == stock_ids[possible].tolist()
    assert our_ids.min() >= 0
    assert len(our_ids.unique()) == len(stock_ids.unique())


@pytest.mark.parametrize("kind", RUNNERS)
def test_greedy_tokens_are_the_stock_samplers(kind, connected):
    rig, rng = Rig(make_runner(kind)), random.Random(1)
    for trial in range(6 if kind == "cpu" else 2):
        rig.admit([random_request(rng, temperature=0) for _ in range(SLOTS)])
        logits, grammar = make_logits(SLOTS, trial), random_grammar(rng, 1)
        assert kept(rig.step(logits, grammar=grammar)) == kept(rig.step(logits, True, grammar))
    assert not _hooks.VLLM.handovers


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", RUNNERS)
def test_logprobs_are_the_stock_samplers(kind, mode):
    rig, rng = Rig(make_runner(kind, logprobs_mode=mode)), random.Random(2)
    asked = [{}, {"logprobs": 0}, {"logprobs": 9}, {"logprob_token_ids": [3, 41, 90]}]
    requests = [
        random_request(rng, temperature=temperature, **wanted)
        for temperature in (0, 0, 0.7, 1.3)
        for wanted in asked
    ]
    rig.admit(requests)
    logits, grammar = make_logits(SLOTS), random_grammar(rng, 1)
    ours, stock = rig.step(logits, grammar=grammar), rig.step(logits, True, grammar)
    assert ours.logprobs_tensors.logprobs.shape == stock.logprobs_tensors.logprobs.shape
    for row, request in enumerate(requests):
        if (count := request.params.num_logprobs) is None:
            continue
        assert ours.logprobs_tensors.logprob_token_ids[row, 0] == ours.sampled_token_ids[row, 0]
        if count:
            assert_same_row(ours, stock, row, slice(1, 1 + count))
        if request.params.temperature == 0:
            assert_same_row(ours, stock, row, slice(1))
            assert ours.logprobs_tensors[2][row] == stock.logprobs_tensors[2][row]
    assert not _hooks.VLLM.handovers


@pytest.mark.parametrize("draw", ["race", "cdf"])
@pytest.mark.parametrize("kind", RUNNERS)
def test_a_seed_gives_lpsds_token_at_any_place_in_the_batch(kind, draw, monkeypatch):
    monkeypatch.setenv("LPSD_DRAW", draw)
    rig, logits = Rig(make_runner(kind)), make_logits(SLOTS)
    for seed in 0, -5, 2**63 - 1:
        rig.admit([Request(SamplingParams(seed=seed, top_p=0.9)) for _ in range(SLOTS)])
        expected = lpsd.embedded().sample(
            logits, top_p=0.9, seed=seed, offset=3, stream=0, draw=draw
        )
        assert kept(rig.step(logits)) == expected.tokens[:, None].tolist()


@pytest.mark.parametrize("kind", RUNNERS)
def test_a_request_in_the_middle_of_its_prompt_gets_no_token(kind):
    rig = Rig(make_runner(kind))
    for unread in 1, 0:
        rig.admit([Request(SamplingParams(), unread=unread), Request(SamplingParams())])
        output = rig.step(make_logits(2))
        assert output.num_sampled.tolist() == [1 - unread, 1]
        assert output.num_rejected.tolist() == [0, 0]


@pytest.mark.parametrize("kind", RUNNERS)
def test_a_row_of_nans_spoils_no_other(kind, caplog):
    _hooks.VLLM.logged_statuses.discard(lpsd.Status.BAD_VALUE)
    rig, logits = Rig(make_runner(kind)), make_logits(2)
    rig.admit([Request(SamplingParams(temperature=0)) for _ in range(2)])
    logits[0] = torch.nan
    for _ in range(2):
        assert kept(rig.step(logits)) == [[0], [logits[1].argmax()]]
    assert caplog.text.count("token 0 for a row that is BAD_VALUE") == 1


def with_likely_drafts(rng, requests):
    """Gives each request up to three drafts, and returns logits that often accept them."""
    rows = []
    for request in requests:
        request.drafts = rng.choices(LIKELY, k=rng.randrange(4))
        own = make_logits(len(request.drafts) + 1, rng.getrandbits(32))
        own[range(len(request.drafts)), request.drafts] += 3
        rows.append(own)
    return torch.cat(rows)


@pytest.mark.parametrize("mode", [None, "raw_logprobs", "processed_logits"])
def test_greedy_drafts_end_as_under_the_stock_sampler(mode, connected):
    rig = Rig(make_runner("cuda", drafts=3, logprobs_mode=mode or MODES[0]))
    rng = random.Random(3)
    requests = [random_request(rng, temperature=0, logprobs=mode and 2) for _ in range(SLOTS)]
    logits, grammar = with_likely_drafts(rng, requests), random_grammar(rng, 4)
    rig.admit(requests)
    ours, stock = rig.step(logits, grammar=grammar), rig.step(logits, True, grammar)
    assert kept(ours) == kept(stock)
    assert ours.num_rejected.tolist() == stock.num_rejected.tolist()
    assert ours.num_sampled.max() > 2
    assert ours.num_rejected.max() > 1
    if mode:
        bounds = stock.logprobs_tensors.cu_num_generated_tokens
        assert ours.logprobs_tensors.cu_num_generated_tokens == bounds
        for first, count in zip(bounds, ours.num_sampled.tolist()):
            for row in range(first, first + count):
                assert_same_row(ours, stock, row, slice(3))


def test_drafts_from_the_targets_own_distribution_are_all_accepted():
    rig, rng = Rig(make_runner("cuda", drafts=3)), random.Random(4)
    params = SamplingParams(temperature=0.8)
    requests = [
        Request(params, output=[1], drafts=rng.choices(LIKELY, k=3 - i % 2)) for i in range(SLOTS)
    ]
    rig.admit(requests)
    bounds, logits = rig.batch.cu_num_logits_np, make_logits(len(rig.batch.positions))
    cache = SimpleNamespace(values=torch.zeros((SLOTS, 3, VOCAB)))
    for slot, first, end in zip(rig.batch.idx_mapping_np, bounds, bounds[1:]):
        cache.values[slot, : end - first - 1] = logits[first : end - 1]
    tokens = kept(rig.step(logits, draft_logits=cache))
    assert [own[:-1] for own in tokens] == [request.drafts for request in requests]


EXTRAS = [
    {"top_n_sigma": 1.0},
    {"top_h": 0.4},
    {"typical_p": 0.3, "min_keep": 2},
    {"epsilon_cutoff": 0.1},
    {"eta_cutoff": 0.5},
    {"xtc_probability": 1, "xtc_threshold": 0.05},
    {"dynatemp_range": 0.9, "dynatemp_exponent": 2},
    {"mirostat": 2, "mirostat_tau": 1.5, "mirostat_eta": 0.8},
    {"adaptive_target": 0.1, "adaptive_decay": 0.5},
    {"no_repeat_ngram_size": 2, "ngram_from": 1, "ngram_exempt": [2]},
    {"dry_multiplier": 2.0, "dry_base": 2, "dry_allowed_length": 1, "dry_breakers": [4, -1]},
    {},
]


@pytest.mark.parametrize("kind", RUNNERS)
def test_each_request_gets_its_own_extra_samplers(kind, connected):
    rig, history = Rig(make_runner(kind)), [1, 2, 3, 1, 5, 4, 1, 2, 6, 1]
    for seed in range(3):
        params = [SamplingParams(seed=seed, extra_args=own | {"other": 1}) for own in EXTRAS]
        rig.admit([Request(own, history) for own in params])
        states = [None] * len(EXTRAS)
        for step in range(4):
            logits = make_logits(1, step)
            tokens = kept(rig.step(logits.repeat(len(EXTRAS), 1)))
            for index, own in enumerate(EXTRAS):
                tables = {name: np.array([v]) for name, v in own.items() if isinstance(v, list)}
                options = {"order": "vllm", "draw": "race", "seed": seed, "offset": len(history)}
                expected = lpsd.embedded().sample(
                    logits, history=history, state=states[index], **options, **own | tables
                )
                assert tokens[index] == expected.tokens.tolist(), own
                states[index] = expected.state


@pytest.mark.parametrize(("kind", "drafts"), [("cpu", 0), ("cuda", 3)])
def test_a_thinking_budget_ends_a_thought_as_in_vllm(kind, drafts):
    markers = SimpleNamespace(
        reasoning_start_token_ids=[50, 51],
        reasoning_end_token_ids=[60, 61],
        natural_reasoning_end_token_ids=[60, 61],
    )
    rig, rng = Rig(make_runner(kind, drafts, markers)), random.Random(7)
    outputs = [[], [1], [1, 2], [1, 2, 3], [1, 2, 3, 60], [1, 60, 61, 2], [60, 61, 50, 51, 1, 2, 3]]
    params = SamplingParams(temperature=0, thinking_token_budget=3)
    requests = [Request(params, [7, 50, 51], output) for output in outputs]
    logits = with_likely_drafts(rng, requests) if drafts else make_logits(len(requests))
    rig.admit(requests)
    tokens = kept(rig.step(logits))
    assert tokens == kept(rig.step(logits, stock=True))
    assert [tokens[index][0] for index in (3, 4, 6)] == [60, 61, 60]
    assert not _hooks.VLLM.handovers


class Force:
    """A custom logits processor, for the requests that name a token."""

    def __init__(self):
        self.tokens = {}

    def add_request(self, slot, params):
        self.tokens[slot] = (params.extra_args or {}).get("force")
        return self.tokens[slot] is not None

    def apply_staged_writes(self):
        pass

    def apply(self, logits, context):
        for row, slot in enumerate(context.expanded_idx_mapping.tolist()):
            logits[row, self.tokens[slot] or []] = 100
        return logits


@pytest.mark.parametrize(("kind", "drafts"), [("cpu", 0), ("cuda", 0), ("cuda", 3)])
def test_what_lpsd_cannot_do_runs_in_vllm_and_changes_no_other_request(kind, drafts, caplog):
    runner = make_runner(kind, drafts, enable_trace_replay=True)
    runner.sampler.logits_processors.append(Force())
    rig, rng = Rig(runner), random.Random(5)
    requests = [random_request(rng, seed=index, logprobs=1) for index in range(8)]
    logits = with_likely_drafts(rng, requests) if drafts else make_logits(8)
    rig.admit(requests)
    alone = rig.step(logits)

    requests[1].params = SamplingParams(trace_decode_token_ids=[77] * 9)
    requests[2].params = SamplingParams(temperature=0, logprobs=-1)
    requests[4].params = requests[6].params = SamplingParams(extra_args={"force": 88})
    with caplog.at_level(logging.WARNING, "lpsd"):
        rig.admit(requests)
    ours, stock = rig.step(logits), rig.step(logits, stock=True)

    assert [kept(ours)[index] for index in (1, 4, 6)] == [[77], [88], [88]]
    assert kept(ours)[2] == kept(stock)[2]
    assert_same_row(ours, stock, rig.batch.cu_num_logits_np[2], slice(None))
    for index in 0, 3, 5, 7:
        assert kept(ours)[index] == kept(alone)[index]
        assert_same_row(ours, alone, rig.batch.cu_num_logits_np[index], slice(2))
    assert _hooks.VLLM.handovers == {
        "trace_decode_token_ids": 1,
        "more than 1024 logprobs": 1,
        "a custom logits processor": 2,
    }
    assert caplog.text.count("to vLLM's own sampler") == 3


def test_a_step_reads_no_tensor_on_the_host():
    class Forbid(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            waits = "item", "tolist", "cpu", "nonzero", "__bool__", "__int__", "__index__"
            assert function.__name__ not in waits
            return function(*args, **kwargs or {})

    rig, rng = Rig(make_runner("cuda")), random.Random(6)
    rig.admit([random_request(rng, logprobs=3) for _ in range(SLOTS)])
    logits = make_logits(SLOTS)
    with Forbid():
        output = rig.step(logits)
    assert output.sampled_token_ids.device == CPU


@pytest.mark.parametrize("head", ["linear", "biased", "filled"])
def test_the_model_writes_its_logits_into_the_daemons_memory(head, connected):
    weight, hidden, linear = torch.randn(128, 8), torch.randn(3, 8), torch.nn.functional.linear
    compute = {
        "linear": lambda x: linear(x, weight, None),
        "biased": lambda x: linear(x, weight, weight[:, 0]),
        "filled": lambda x: torch.empty((len(x), 128), dtype=x.dtype).copy_(x @ weight.T),
    }[head]
    runner = make_runner("cpu")
    runner.model.compute_logits = compute
    Rig(runner)
    first = runner.model.compute_logits(hidden)
    assert first.equal(compute(hidden))
    assert runner.model.compute_logits(hidden[:1]).data_ptr() == first.data_ptr()
    many = torch.randn(SLOTS + 1, 8)
    assert runner.model.compute_logits(many).equal(compute(many))


def test_a_server_that_returns_sampling_masks_keeps_its_sampler(caplog):
    rig = Rig(make_runner("cuda", return_sampling_mask=True))
    assert rig.runner.sampler is rig.stock.sampler
    assert "lpsd is off, since --return-sampling-mask" in caplog.text


def test_a_release_with_other_hooks_is_refused_by_name():
    runner = make_runner("cuda")
    runner.sampler.add_request = lambda req_idx, prompt_len, sampling_params: None
    with pytest.raises(lpsd.Unsupported, match=r"vLLM 0\.3\d\.0: .*takes \(req_idx, prompt_len"):
        Rig(runner)
    del runner.req_states
    with pytest.raises(lpsd.Unsupported, match=r"vLLM 0\.3\d\.0: .* has no req_states"):
        Rig(runner)


@pytest.mark.parametrize("variable", ["LPSD_SAMPLER", "LPSD_DRAW"])
def test_a_misspelt_setting_is_refused(variable, monkeypatch):
    monkeypatch.setenv(variable, "yes")
    with pytest.raises(lpsd.InvalidArgument, match=f"{variable} is 'yes'; expected"):
        Rig(make_runner("cpu"))

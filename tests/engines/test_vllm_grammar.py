"""lpsd.vllm under vLLM's own StructuredOutputManager and requests, with no model and no server."""

import collections
import copy
import json
import os
import random
import re
from pathlib import Path
from types import SimpleNamespace

import launch

os.environ.update(launch.vllm_env("cuda"))

import jsonschema
import mistral_common
import numpy as np
import pytest
import torch
from daemons import wait_until
from tokenizers import Tokenizer, decoders, models
from transformers import AutoTokenizer, PreTrainedTokenizerFast
from vllm import EngineArgs, SamplingParams
from vllm.config import StructuredOutputsConfig
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import StructuredOutputsParams
from vllm.tokenizers.mistral import MistralTokenizer
from vllm.tool_parsers.structural_tag_registry import get_model_structural_tag
from vllm.v1 import kv_cache_interface, structured_output
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request, RequestStatus

import lpsd
from lpsd.vllm import _hooks
from lpsd.vllm._grammar import Grammar

EOS, OTHER_EOS, THINK, END_THINK, PADDED_VOCAB = 50256, 50257, 50258, 50259, 50400
SCHEMA = {
    "type": "object",
    "properties": {"age": {"type": "integer", "minimum": 0, "maximum": 99}, "ok": {"enum": ["é"]}},
    "required": ["age", "ok"],
    "additionalProperties": False,
}
TAG = {"type": "tag", "begin": "<a>", "content": {"type": "regex", "pattern": "x+y"}, "end": "</a>"}


def fits_schema(text):
    return jsonschema.Draft202012Validator(SCHEMA).is_valid(json.loads(text))


KINDS = {
    "json": ({"json": SCHEMA}, fits_schema),
    "regex": ({"regex": "^[a-c]{3}-[0-9]$"}, re.compile("[a-c]{3}-[0-9]").fullmatch),
    "choice": ({"choice": ["do", 'd"on\n', "done"]}, {"do", 'd"on\n', "done"}.__contains__),
    "ebnf": ({"grammar": 'root ::= "(" root ")" | "é"'}, re.compile(r"\(*é\)*").fullmatch),
    "lark": ({"grammar": 'start: "a" N\nN: /[0-9]{2}/'}, re.compile("a[0-9]{2}").fullmatch),
    "tag": (
        {"structural_tag": json.dumps({"type": "structural_tag", "format": TAG})},
        re.compile("<a>x+y</a>").fullmatch,
    ),
}


@pytest.fixture(scope="module")
def gpt2():
    tokenizer = AutoTokenizer.from_pretrained(launch.model_folder(launch.MODEL))
    tokenizer.add_tokens(["<|end|>"], special_tokens=True)
    tokenizer.add_tokens(["<think>", "</think>"])
    return tokenizer


class Engine:
    """Makes the calls on the manager that vLLM's front end and scheduler do."""

    def __init__(self, tokenizer, drafts=0, vocab=PADDED_VOCAB, eos=(EOS, OTHER_EOS), **settings):
        self.tokenizer, self.generation = tokenizer, {"eos_token_id": list(eos)}
        self.config = SimpleNamespace(
            parallel_config=SimpleNamespace(distributed_executor_backend="uni"),
            scheduler_config=SimpleNamespace(max_num_seqs=4),
            structured_outputs_config=StructuredOutputsConfig(**settings),
            speculative_config=None,
            num_speculative_tokens=drafts,
            num_spec_tokens_for_verification=drafts,
            model_config=SimpleNamespace(
                skip_tokenizer_init=False,
                is_diffusion=False,
                hf_config=SimpleNamespace(model_type="gpt2"),
                get_vocab_size=lambda: vocab,
                try_get_generation_config=lambda: self.generation,
            ),
        )
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(structured_output, "cached_tokenizer_from_config", lambda **_: tokenizer)
            self.manager = structured_output.StructuredOutputManager(self.config)

    def admit(self, stop_token_ids=None, name="one", **grammar):
        wanted = StructuredOutputsParams(**copy.deepcopy(grammar))
        params = SamplingParams(
            structured_outputs=wanted, stop_token_ids=stop_token_ids, max_tokens=200
        )
        params._validate_structured_outputs(
            self.config.model_config, self.config.structured_outputs_config, self.tokenizer
        )
        params.update_from_generation_config(self.generation, self.tokenizer.eos_token_id)
        request = Request(name, [1], params, None)
        self.manager.grammar_init(request)
        wait_until(lambda: grammar_of(request) is not None, "the grammar to compile")
        return request

    def allowed(self, request, drafts=()):
        """The ids that are allowed at each position of a step."""
        rows = self.manager.grammar_bitmask({"one": request}, ["one"], {"one": list(drafts)})
        return [ids_in(row) for row in rows[: len(drafts) + 1]]

    def accept(self, request, tokens):
        tokens = self.tokenizer.encode(tokens) if isinstance(tokens, str) else tokens
        request.append_output_token_ids(tokens)
        return self.manager.accept_tokens(request, tokens)

    def finish(self, request, seed):
        """Takes allowed tokens at random up to an EOS, and gives the text before it."""
        rng = random.Random(seed)
        while not grammar_of(request).is_terminated():
            assert self.accept(request, [rng.choice(self.allowed(request)[0])])
        return self.tokenizer.decode(request.output_token_ids[:-1])


def scheduler_of(engine, blocks, **arguments):
    """vLLM's own scheduler over the engine's manager, whose cache has 16 tokens in a block."""
    model = str(launch.model_folder(launch.MODEL))
    config = EngineArgs(
        model=model, max_num_seqs=4, enable_prefix_caching=False, block_size=16, **arguments
    ).create_engine_config()
    config.cache_config.num_gpu_blocks = blocks
    spec = kv_cache_interface.AttentionSpec(
        block_size=16, num_kv_heads=1, head_size=1, dtype=torch.float32
    )
    group = kv_cache_interface.KVCacheGroup(
        {"layer": spec}, FullAttentionManager.config(), spec.block_size, spec.dcp_sharded
    )
    return config.scheduler_config.get_scheduler_cls()(
        vllm_config=config,
        kv_cache_config=kv_cache_interface.KVCacheConfig(
            num_blocks=blocks, kv_cache_tensors=[], kv_cache_groups=[group]
        ),
        block_size=16,
        structured_output_manager=engine.manager,
    )


def ids_in(mask):
    return np.flatnonzero(np.unpackbits(mask.view(np.uint8), bitorder="little")).tolist()


def grammar_of(request):
    return request.structured_output_request.grammar


def counts(daemon):
    with daemon.connect() as sampler:
        return sampler.describe()["grammar"]


@pytest.fixture
def start(monkeypatch, daemon, gpt2):
    """start(**settings) gives an Engine on the shared daemon, or on `place`."""
    manager, engines = structured_output.StructuredOutputManager, []
    monkeypatch.setattr(manager, "__init__", manager.__init__)
    monkeypatch.setattr(Scheduler, "_free_blocks", Scheduler._free_blocks)
    monkeypatch.setenv("LPSD_GRAMMAR", "1")
    _hooks.hook_grammars()

    def start(place=daemon, tokenizer=gpt2, **settings):
        for name, value in launch.sampler_env(place).items():
            monkeypatch.setenv(name, value)
        engines.append(Engine(tokenizer, **settings))
        return engines[-1]

    yield start
    for engine in engines:
        engine.manager.clear_backend()


@pytest.fixture
def calls(monkeypatch):
    """Counts the calls on constraints that reach the daemon."""
    counted = collections.Counter()

    def count(name, function):
        monkeypatch.setattr(
            lpsd._native, f"constraint_{name}", lambda *a: counted.update([name]) or function(*a)
        )

    for name in "mask", "commit", "rollback", "state", "fork":
        count(name, getattr(lpsd._native, f"constraint_{name}"))
    return counted


def test_the_switch_is_off_unless_it_is_1(monkeypatch):
    init = structured_output.StructuredOutputManager.__init__
    for value in "", "0":
        monkeypatch.setenv("LPSD_GRAMMAR", value)
        _hooks.hook_grammars()
    monkeypatch.setenv("LPSD_GRAMMAR", "yes")
    with pytest.raises(lpsd.InvalidArgument, match="LPSD_GRAMMAR is 'yes'; expected 0 or 1"):
        _hooks.hook_grammars()
    assert structured_output.StructuredOutputManager.__init__ is init


def test_each_kind_gives_the_same_valid_text_connected_and_embedded(start):
    engines = start(), start("embedded")
    for name, (grammar, is_valid) in KINDS.items():
        for seed in range(3):
            requests = [engine.admit(**grammar) for engine in engines]
            assert all(isinstance(grammar_of(request), Grammar) for request in requests), name
            one, other = (own.finish(request, seed) for own, request in zip(engines, requests))
            assert one == other
            assert is_valid(one), (name, one)
    assert not any(name in engines[0].manager.backends for name in ("xgrammar", "guidance"))


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "f"}}])
def test_the_tag_that_vllm_makes_of_tools(start, choice):
    tools = [{"type": "function", "function": {"name": "f", "parameters": SCHEMA, "strict": True}}]
    chat = ChatCompletionRequest(messages=[], tools=tools, tool_choice=choice)
    tag = get_model_structural_tag("hermes", chat.tools, chat.tool_choice, reasoning=False)
    engine = start()
    request = engine.admit(structural_tag=tag.model_dump_json())
    assert isinstance(grammar_of(request), Grammar)
    assert EOS not in engine.allowed(request)[0]
    call = '<tool_call>\n{"name": "f", "arguments": {"age": 7, "ok": "é"}}\n</tool_call>'
    assert not engine.accept(request, call.replace("7", "700"))
    assert engine.accept(request, call)
    assert EOS in engine.allowed(request)[0]


def test_the_servers_settings_for_json(start):
    loose = start()
    tight = start(
        backend="guidance", disable_any_whitespace=True, disable_additional_properties=True
    )
    schema = {"type": "object", "properties": {"a": {"type": "integer"}}}
    for grammar, text, is_tight in [
        ({"json": schema}, '{"a":1}', True),
        ({"json": schema}, '{"a": 1}', False),
        ({"json": schema}, '{"a":1,"b":2}', False),
        ({"json_object": True}, '{"b":[]}', True),
        ({"json_object": True}, '{"b": []}', False),
    ]:
        for engine, expected in (loose, True), (tight, is_tight):
            request = engine.admit(**grammar)
            assert isinstance(grammar_of(request), Grammar)
            assert engine.accept(request, text) == expected, text
    assert not loose.accept(loose.admit(json_object=True), "[")


def test_choices_reach_lpsd_as_a_list_where_vllm_does_not_rewrite_them(start):
    engine = start(backend="guidance")
    request = engine.admit(choice=["yes", "no"])
    assert isinstance(grammar_of(request), Grammar)
    assert engine.finish(request, 0) in ("yes", "no")


def test_every_end_waits_for_the_grammar(start, gpt2):
    engine, (a, b, c) = start(), gpt2.convert_tokens_to_ids(["a", "b", "c"])
    past_tokenizer = PADDED_VOCAB - 1
    for end in EOS, OTHER_EOS, b, past_tokenizer:
        request = engine.admit(regex="[ab]c?", stop_token_ids=[b, past_tokenizer])
        assert engine.allowed(request) == [[a, *gpt2.encode("ac"), *gpt2.encode("bc")]]
        assert not engine.accept(request, [end])
        assert engine.accept(request, [a])
        assert engine.allowed(request) == [[b, c, EOS, OTHER_EOS, past_tokenizer]]
        assert engine.accept(request, [end, a])
        assert grammar_of(request).is_terminated()
    assert engine.allowed(engine.admit(regex="b", stop_token_ids=[b])) == [[b]]


def test_logits_may_be_narrower_than_the_tokenizer(start, gpt2):
    engine = start(vocab=4096)
    (allowed,) = engine.allowed(engine.admit(regex="[a-z]+"))
    words = [token for token in range(4096) if re.fullmatch("[a-z]+", gpt2.decode([token]))]
    assert allowed == words


def test_a_token_costs_two_calls_and_its_mask_is_computed_ahead(start, daemon, calls):
    engine = start()
    request = engine.admit(regex="[0-9]+")
    for step in range(1, 4):
        token = engine.allowed(request)[0][step]
        before = counts(daemon)["masks"]
        assert engine.accept(request, [token])
        wait_until(lambda before=before: counts(daemon)["masks"] == before + 1, "the next mask")
        # The mask is fetched too before the scheduler asks for it, and not again then.
        wait_until(lambda step=step: calls["mask"] > step, "its fetch")
        assert calls == {"mask": step + 1, "commit": step}


def test_drafts_are_masked_as_plain_decoding_would_be_and_sent_once(start, gpt2, calls):
    engine, plain, rng = start(drafts=3), start(), random.Random(0)
    text = [*gpt2.encode('{"age": 42, "ok": "é"}'), EOS]
    request, expected = plain.admit(json=SCHEMA), []
    for token in text:
        expected += plain.allowed(request)
        assert plain.accept(request, [token])

    for _ in range(10):
        request = engine.admit(json=SCHEMA)
        while (at := request.num_output_tokens) < len(text):
            right = rng.randrange(min(4, len(text) - at + 1))
            # The wrong drafts are allowed or forbidden, or vLLM's padding.
            wrong = rng.choice([-1, 0, *rng.choices(expected[min(at + right, len(text) - 1)], k=2)])
            calls.clear()
            drafts = (text[at : at + right] + [wrong] * 3)[:3]
            drafts = engine.manager.trim_spec_tokens(request, drafts)
            assert drafts[:right] == text[at : at + right]
            known = expected[at : at + right + 1]
            assert engine.allowed(request, drafts)[: len(known)] == known
            assert engine.accept(request, text[at : at + right + 1])
            assert calls["mask"] <= 4 and calls["commit"] <= 4 and calls["rollback"] <= 1
        assert len(grammar_of(request)._masks) <= 5
        grammar_of(request).reset()
        assert engine.allowed(request) == expected[:1]


def test_the_grammar_starts_after_a_thought_that_ends_among_drafts(start, gpt2):
    engine = start(drafts=3, reasoning_parser="deepseek_r1")
    request, (x, y) = engine.admit(regex="x[y]?"), gpt2.convert_tokens_to_ids(["x", "y"])
    assert engine.accept(request, [THINK, y])
    free, still_free, first, second = engine.allowed(request, [y, END_THINK, x])
    assert len(free) == len(still_free) >= PADDED_VOCAB
    assert (first, second) == (sorted([x, *gpt2.encode("xy")]), [y, EOS, OTHER_EOS])
    assert engine.accept(request, [y, END_THINK, x])
    assert engine.allowed(request) == [second]


@pytest.mark.parametrize("ahead", [False, True], ids=["sync", "async"])
def test_preemption_keeps_the_place_and_an_end_or_abort_frees_it(start, start_daemon, ahead):
    own, grammar = start_daemon(), {"regex": "( [a-z]){40}"}
    engine = start(own, eos=[EOS])
    # An output has 41 to 81 tokens, so the cache holds any one of them, but not three.
    scheduler = scheduler_of(engine, blocks=7, async_scheduling=ahead)
    *requests, aborted = (engine.admit(name=str(seed), **grammar) for seed in range(4))
    for request in *requests, aborted:
        scheduler.add_request(request)
    rngs = {str(seed): random.Random(seed) for seed in range(4)}

    def run(step):
        names, tokens = list(step.num_scheduled_tokens), {}
        if masks := scheduler.get_grammar_bitmask(step):
            for name, row in zip(masks.structured_output_request_ids, masks.grammar_bitmask):
                tokens[name] = [rngs[name].choice(ids_in(row))]
        return step, ModelRunnerOutput(names, [tokens.get(name, []) for name in names])

    # An async scheduler plans a step before it has the tokens of the last, and masks it afterwards.
    last = run(scheduler.schedule())
    for _ in range(300):
        if aborted.num_output_tokens == 5:
            scheduler.finish_requests(aborted.request_id, RequestStatus.FINISHED_ABORTED)
        step = scheduler.schedule() if ahead else None
        scheduler.update_from_output(*last)
        last = run(step or scheduler.schedule())

    assert not scheduler.has_unfinished_requests()
    assert any(request.num_preemptions for request in requests)
    assert aborted.status == RequestStatus.FINISHED_ABORTED
    wait_until(lambda: counts(own)["constraints"] == 0, "the constraints to be freed")
    for seed, request in enumerate(requests):
        text = engine.tokenizer.decode(request.output_token_ids[:-1])
        assert text == engine.finish(engine.admit(**grammar), seed)


def test_two_engines_compile_once_and_free_their_constraints(start, start_daemon):
    own = start_daemon()
    engines = [start(own), start(own)]
    requests = [engine.admit(json=SCHEMA) for engine in engines * 2]
    assert counts(own)["constraints"] == len(requests)
    del requests
    wait_until(lambda: counts(own)["constraints"] == 0, "the constraints to be freed")
    assert [counts(own)[name] for name in ("tokenizers", "compiles", "cache_hits")] == [1, 1, 3]


def test_an_output_outlives_the_daemon(start, start_daemon, caplog):
    own = start_daemon()
    engine = start(own)
    request = engine.admit(json=SCHEMA)
    assert engine.accept(request, '{"age":')
    own.kill()
    assert engine.accept(request, " 42")
    assert fits_schema(engine.finish(engine.admit(json=SCHEMA), 0))
    assert "lpsd keeps grammars in this server" in caplog.text
    own.start()
    wait_until(lambda: engine.admit(json=SCHEMA) and "daemon again" in caplog.text, "the daemon")
    assert json.loads(engine.finish(request, 0)) == {"age": 42, "ok": "é"}
    assert counts(own)["masks"] > 2


def test_a_grammar_that_fails_midway_ends_only_a_request_that_gets_there(start, caplog):
    a, b, eos = range(3)
    gapped = Tokenizer(models.BPE({"a": a, "b": b, "<e>": eos}, []))
    gapped.decoder = decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=gapped, eos_token="<e>")
    engine = start(tokenizer=tokenizer, vocab=3, eos=[], drafts=1)
    failing, passing = (engine.admit(regex="a[xy]|b") for _ in range(2))
    for request in failing, passing:
        assert engine.allowed(request, [a]) == [[a, b], [eos]]
    assert not engine.accept(failing, [a, eos])
    assert engine.accept(passing, [b, eos])
    assert "lpsd has no mask for a request's token 1" in caplog.text


def test_a_failed_call_fails_the_request_and_raises_nothing(start):
    engine = start()
    request = engine.admit(regex="[0-9]+")
    engine.allowed(request)
    engine.manager.clear_backend()
    engine.accept(request, "1")
    assert engine.allowed(request) == [[EOS, OTHER_EOS]]
    assert not engine.accept(request, [EOS])


def test_what_lpsd_refuses_goes_to_vllm_and_the_log_quotes_nothing(start, caplog):
    engine = start()
    request = engine.admit(grammar='root ::= secret "b"\nsecret ::= "a" (= "b")')
    assert type(grammar_of(request)).__name__ == "XgrammarGrammar"
    assert engine.finish(request, 0) == "ab"
    assert "lpsd leaves a grammar request to xgrammar" in caplog.text

    schema = {"type": "object", "properties": {"secret": {"format": "idn-email"}}}
    for _ in range(3):
        assert isinstance(grammar_of(engine.admit(json=schema)), Grammar)
    assert caplog.text.count('format "idn-email" is not enforced') == 1
    assert not any("secret" in record.getMessage() for record in caplog.records)

    with pytest.raises(VLLMValidationError, match="unclosed"):
        engine.admit(regex="(a")


def test_a_tekken_tokenizer_is_read_from_its_file(start, tmp_path):
    data = Path(mistral_common.__file__).parent / "data"
    (tmp_path / "tekken.json").symlink_to(data / "tekken_240911.json")
    tokenizer = MistralTokenizer.from_pretrained(tmp_path)
    engine = start(tokenizer=tokenizer, vocab=len(tokenizer), eos=[])
    request = engine.admit(json=SCHEMA)
    assert isinstance(grammar_of(request), Grammar)
    assert fits_schema(engine.finish(request, 0))


def test_without_the_grammar_engine_vllm_keeps_all_grammars(start, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("LPSD_LLGUIDANCE", str(tmp_path))
    engine = start("embedded", backend="guidance")
    assert "lpsd leaves all grammars to vLLM" in caplog.text
    assert engine.finish(engine.admit(regex="ab"), 0) == "ab"


def test_a_tokenizer_that_finds_no_room_leaves_all_grammars_to_vllm(start, monkeypatch, caplog):
    def refuse(*_):
        raise lpsd.Busy("cannot start the grammar service")

    monkeypatch.setattr(lpsd.Sampler, "tokenizer", refuse)
    engine = start("embedded", backend="guidance")
    assert "lpsd leaves all grammars to vLLM: cannot start" in caplog.text
    assert engine.finish(engine.admit(regex="ab"), 0) == "ab"


def test_where_the_manual_says_that_xgrammar_allows_more(start, gpt2):
    engine = start()
    stock = structured_output.StructuredOutputManager._get_backend(engine.manager, "xgrammar")
    for regex, text in ("a.b", "a\nb"), ("<think>a", "<think>a"):
        request, tokens = engine.admit(regex=regex), gpt2.encode(text)
        theirs = stock.compile_grammar(*request.structured_output_request.structured_output_key)
        assert theirs.validate_tokens(tokens) == tokens
        assert grammar_of(request).validate_tokens(tokens) != tokens

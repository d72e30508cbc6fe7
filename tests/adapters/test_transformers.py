"""The transformers adapter on a tiny model, so that it is quick to run on each version."""

import pytest
import torch
import transformers as hf

import lpsd
import lpsd.transformers

A, B, EOS, OTHER = range(4)
WORDS = [b"a", b"b", None, None]
sample = lpsd.embedded().sample


def tiny_model(vocab, **tokens):
    torch.manual_seed(0)
    shape = {"n_embd": 16, "n_layer": 1, "n_head": 2, "initializer_range": 0.5}
    config = hf.GPT2Config(vocab_size=vocab, bos_token_id=None, **shape, **tokens)
    return hf.GPT2LMHeadModel(config).eval()


def constant_model(logits, eos=EOS):
    model = tiny_model(len(logits), eos_token_id=eos, pad_token_id=eos)
    model.lm_head.register_forward_hook(
        lambda _, __, out: torch.zeros_like(out) + torch.tensor(logits)
    )
    return model


def generate(model, prompts, through=lpsd.transformers.generate, **options):
    """The new tokens. The prompts are padded on the left with EOS."""
    width = max(map(len, prompts))
    ids = torch.tensor([[EOS] * (width - len(prompt)) + prompt for prompt in prompts])
    mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts])
    options = {"max_new_tokens": 8, "attention_mask": mask, "custom_generate": through} | options
    return model.generate(ids, **options)[:, width:].tolist()


def constrained(regex, eos=EOS):
    sampler = lpsd.embedded()
    constraint = sampler.constraint(sampler.tokenizer(WORDS, eos=eos), regex=regex)
    return {"sampler": sampler, "constraint": constraint}


@pytest.mark.parametrize("later", [[], [hf.InfNanRemoveLogitsProcessor()]], ids=["lpsd", "torch"])
def test_padding_is_not_penalised(later):
    model = constant_model([0, 1.8, 2])
    options = {"repetition_penalty": 1.3, "max_new_tokens": 1, "logits_processor": later}
    assert generate(model, [[0]], **options) == [[2]]
    assert generate(model, [[0], [0, 2, 0]], **options) == [[2], [1]]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"min_new_tokens": 6}, [A, B, EOS]),
        ({"no_repeat_ngram_size": 1}, [A, B, EOS]),
        ({"bad_words_ids": [[A, B]], "suppress_tokens": [A]}, [A, B, EOS]),
        ({"forced_eos_token_id": EOS, "max_new_tokens": 2}, [A, B]),
        ({"do_sample": True, "typical_p": 0.1, "forced_eos_token_id": EOS}, [A, B, EOS]),
    ],
)
def test_a_ban_gives_way_to_the_constraint(settings, expected):
    model = constant_model([0, 1, 2, 9])
    assert generate(model, [[B, A]], **constrained("ab"), **settings) == [expected]


def test_a_ban_holds_where_the_constraint_leaves_a_choice():
    model = constant_model([0, 1, 2, 9])
    options = constrained("[ab]*") | {"min_new_tokens": 2, "suppress_tokens": [B]}
    assert generate(model, [[B]], **options) == [[A, A, EOS]]


def test_scores_show_the_constraint():
    options = {"return_dict_in_generate": True, "output_scores": True, **constrained("a")}
    output = constant_model([0, 1, 2, 9]).generate(
        torch.tensor([[B]]), custom_generate=lpsd.transformers.generate, max_new_tokens=4, **options
    )
    assert torch.cat(output.scores).isfinite().nonzero()[:, 1].tolist() == [A, EOS]


@pytest.mark.parametrize(("model_eos", "pad"), [(EOS, EOS), (None, OTHER)])
def test_a_constraints_own_eos_ends_its_sequence(model_eos, pad):
    model, options = constant_model([0, 9, 2, 1], model_eos), constrained("a", eos=OTHER)
    assert generate(model, [[B]], **options) == [[A, OTHER]]
    options |= {"constraint": [options["constraint"], None], "max_new_tokens": 3}
    assert generate(model, [[B], [B]], **options) == [[A, OTHER, pad], [B, B, B]]


def test_a_list_of_constraints_serves_twice():
    model, options = constant_model([0, 1, 2, 9]), constrained("ab")
    options["constraint"] = [options["constraint"]] * 2
    for _ in range(2):
        assert generate(model, [[B], [A]], **options) == [[A, B, EOS]] * 2
    with pytest.raises(lpsd.InvalidArgument, match="each of the 1 sequences"):
        generate(model, [[B]], **options)


@pytest.mark.parametrize("turned_on_by", ["the caller", "FSDP"])
def test_a_finished_rank_steps_on_until_the_others_finish(monkeypatch, turned_on_by):
    model, steps = constant_model([0, 1, 2, 0]), []
    model.register_forward_hook(lambda *_: steps.append(None))
    monkeypatch.setattr(torch.distributed, "all_reduce", lambda flag, op: flag.add_(len(steps) < 5))
    options = {"synced_gpus": True}
    if turned_on_by == "FSDP":
        options, model._is_fsdp_managed_module = {}, True
        monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
        monkeypatch.setattr(torch.distributed, "get_world_size", lambda *_: 2)
    assert generate(model, [[A]], **options) == [[EOS]]
    assert len(steps) == 5


@pytest.mark.parametrize("draw", ["cdf", "race"])
def test_the_draw_is_the_one_asked_for(draw):
    logits = torch.linspace(0, 1, 50)
    model = constant_model(logits.tolist(), eos=None)
    expected = [int(sample(logits, seed=3, offset=i, draw=draw).tokens) for i in range(8)]
    chosen = {"draw": draw} if draw == "race" else {}
    assert generate(model, [[A]], do_sample=True, seed=3, **chosen) == [expected]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"use_cache": False},
        {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2},
        {"min_new_tokens": 4, "sequence_bias": [[[EOS], 30.0]]},
        {"sequence_bias": [[[7], 9.0], [[7, 9], 30.0]], "repetition_penalty": 3.0},
        {"sequence_bias": [[[7], 30.0]], "bad_words_ids": [[7, 7]], "suppress_tokens": [3, 4]},
    ],
)
def test_greedy_text_equals_stock(settings):
    model, prompts = tiny_model(40, eos_token_id=EOS, pad_token_id=EOS), [[5, 6, 7], [9, 8, 9]]
    assert generate(model, prompts, **settings) == generate(model, prompts, None, **settings)


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 1.7, "top_h": 0.6},
        {"typical_p": 0.5, "top_k": 20, "repetition_penalty": 1.4},
        {"epsilon_cutoff": 0.02, "min_new_tokens": 5, "no_repeat_ngram_size": 1},
        {"eta_cutoff": 0.05, "top_p": 0.97, "min_p": 0.001, "suppress_tokens": [3, 4]},
        {
            "sequence_bias": [[[7], 3.0], [[7, 9], 5.0]],
            "repetition_penalty": 2.0,
            "bad_words_ids": [[7, 7]],
        },
    ],
)
def test_the_whole_chain_runs_in_lpsd_and_keeps_what_transformers_keeps(monkeypatch, settings):
    model = tiny_model(40, eos_token_id=EOS, pad_token_id=EOS)
    options = {"do_sample": True, "seed": 5, "draw": "race", "max_new_tokens": 12, **settings}
    options |= {"custom_generate": lpsd.transformers.generate, "return_dict_in_generate": True}
    ids = torch.tensor([[5, 6, 7]])
    scored = model.generate(ids, output_scores=True, **options)
    drawn = [
        sample(row, seed=5, offset=i, draw="race").tokens for i, row in enumerate(scored.scores)
    ]
    assert torch.cat(drawn).tolist() == scored.sequences[0, 3:].tolist()
    monkeypatch.delattr("lpsd._processors.run")
    assert torch.equal(model.generate(ids, **options).sequences, scored.sequences)


def test_the_cache_is_returned_as_stock_returns_it():
    model, ids = tiny_model(40, eos_token_id=None), torch.tensor([[5, 6]])
    options = {"return_dict_in_generate": True, "max_new_tokens": 2}
    ours = model.generate(ids, custom_generate=lpsd.transformers.generate, **options)
    assert list(ours) == list(model.generate(ids, **options))
    assert ours[-1].get_seq_length() == 3

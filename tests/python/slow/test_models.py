"""Real models: lpsd against transformers' own sampling, and speculation."""

import json

import pytest
import torch
import transformers as hf

import lpsd
import lpsd.transformers

PROMPTS = ["The meaning of life is", "One, two, three, one, two, three, one,", "Hi"]
THROUGH_LPSD = {"custom_generate": lpsd.transformers.generate}
TEXT = (
    "The harbour was quiet before dawn, and the boats rocked against the pier. In 1987 the town "
    "council voted to rebuild the old lighthouse, which had stood empty for forty years."
)


@pytest.fixture(scope="module", autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def tokenizer():
    loaded = hf.AutoTokenizer.from_pretrained("openai-community/gpt2", padding_side="left")
    loaded.pad_token = loaded.eos_token
    return loaded


@pytest.fixture(scope="module")
def gpt2():
    return hf.AutoModelForCausalLM.from_pretrained("openai-community/gpt2")


@pytest.fixture(scope="module")
def distilgpt2():
    return hf.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")


@pytest.fixture(scope="module")
def inputs(tokenizer):
    padded = tokenizer(PROMPTS, return_tensors="pt", padding=True)
    return {**padded, "pad_token_id": tokenizer.pad_token_id, "max_new_tokens": 6}


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "min_p", "penalty"),
    [
        (1.0, 50, 1.0, 0.0, 1.0),
        (0.8, 0, 0.9, 0.0, 1.0),
        (0.8, 50, 0.9, 0.0, 1.3),
        (1.3, 0, 1.0, 0.05, 1.0),
        (0.6, 400, 0.95, 0.01, 1.1),
    ],
)
def test_kept_sets_equal_transformers(gpt2, tokenizer, temperature, top_k, top_p, min_p, penalty):
    ids = tokenizer(TEXT, return_tensors="pt").input_ids
    logits = gpt2(ids).logits[0]
    history = ids.expand(len(logits), -1)
    values = hf.RepetitionPenaltyLogitsProcessor(penalty)(history, logits)
    cuts = [hf.TemperatureLogitsWarper(temperature), hf.TopKLogitsWarper(top_k or len(logits[0]))]
    cuts += [hf.TopPLogitsWarper(top_p), hf.MinPLogitsWarper(min_p)]
    theirs = hf.LogitsProcessorList(cuts)(history, values).isfinite()
    filters = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "min_p": min_p}
    options = {"order": "hf", "history": history, "repetition_penalty": penalty, **filters}
    ours = lpsd.embedded().filter(logits.clone(), **options).isfinite()

    differing = (ours != theirs).any(dim=1)
    assert differing.sum() <= len(logits) // 10
    for row in differing.nonzero()[:, 0]:  # only ties, and float32's rounding, at the cut
        disputed = values[row][ours[row] != theirs[row]]
        assert (disputed - values[row][ours[row]].min()).abs().max() < 1e-3


@pytest.mark.parametrize("penalty", [1.0, 1.4])
def test_greedy_generation_equals_stock(gpt2, inputs, daemon, penalty):
    options = inputs | {"max_new_tokens": 16, "repetition_penalty": penalty}
    ours = gpt2.generate(**options, **THROUGH_LPSD, sampler=daemon.connect())
    assert torch.equal(ours, gpt2.generate(**options))


def test_eos_padding_criteria_and_other_processors_are_honoured(distilgpt2, tokenizer, inputs):
    stop = hf.StoppingCriteriaList([hf.StopStringCriteria(tokenizer, ["three"])])
    options = inputs | {"eos_token_id": [262, 13], "min_new_tokens": 2, "no_repeat_ngram_size": 6}
    options |= {"stopping_criteria": stop, "max_new_tokens": 10}
    ours = distilgpt2.generate(**options, **THROUGH_LPSD)
    assert torch.equal(ours, distilgpt2.generate(**options))
    assert (ours[:, -1] == tokenizer.pad_token_id).any()


def test_an_encoder_decoder_returns_what_stock_does():
    model = hf.AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small")
    tokenizer = hf.AutoTokenizer.from_pretrained("google-t5/t5-small")
    options = {**tokenizer("translate English to German: Good morning.", return_tensors="pt")}
    options |= {"max_new_tokens": 8, "repetition_penalty": 1.2, "return_dict_in_generate": True}
    options |= {f"output_{k}": True for k in ("scores", "logits", "hidden_states")}
    ours, stock = model.generate(**options, **THROUGH_LPSD), model.generate(**options)
    assert type(ours) is type(stock) and list(ours) == list(stock)
    for name in set(stock) - {"past_key_values", "cache"}:
        torch.testing.assert_close(ours[name], stock[name], rtol=0, atol=0)


@pytest.mark.parametrize("settings", [{"top_p": 0.8, "temperature": 1.5}, {"typical_p": 0.3}])
def test_draws_are_lpsds_on_the_scores_of_transformers(distilgpt2, inputs, settings):
    options = inputs | settings | {"do_sample": True, "repetition_penalty": 1.2, "seed": 3}
    options |= {"return_dict_in_generate": True, "output_scores": True}
    output = distilgpt2.generate(**options, **THROUGH_LPSD)
    drawn = [lpsd.sample(scores, seed=3, offset=i) for i, scores in enumerate(output.scores)]
    assert torch.equal(torch.stack(drawn, dim=1), output.sequences[:, -6:])


def test_seeds_repeat_and_choices_differ(distilgpt2, inputs):
    def generate(**options):
        return distilgpt2.generate(**inputs, **THROUGH_LPSD, do_sample=True, **options).tolist()

    choices = generate(seed=[1, 2, 3], num_return_sequences=2)
    assert choices[::2] == generate(seed=[1, 2, 3]) != choices[1::2]
    assert generate(seed=torch.tensor([1, 2, 3]), num_return_sequences=2) == choices
    hf.set_seed(0)
    first, second = generate(), generate()
    hf.set_seed(0)
    assert generate() == first != second


def test_a_constraint_and_a_streamer(distilgpt2, tokenizer):
    sampler = lpsd.embedded()
    constraint = sampler.constraint(sampler.tokenizer(tokenizer), regex=r"\[[1-9], [1-9]\]")
    streamer = hf.TextIteratorStreamer(tokenizer, True, 1, skip_special_tokens=True)
    options = {"sampler": sampler, "constraint": constraint, "streamer": streamer}
    prompt = tokenizer("Numbers: ", return_tensors="pt")
    distilgpt2.generate(**prompt, max_new_tokens=20, **options, **THROUGH_LPSD)
    assert len(json.loads("".join(streamer))) == 2 and constraint.position == 0


def test_a_streamer_is_found_through_a_wrapper(distilgpt2, tokenizer):
    def wrapper(*arguments, **options):
        return lpsd.transformers.generate(*arguments, **options)

    streamer = hf.TextIteratorStreamer(tokenizer, timeout=1)
    options = {**tokenizer("One,", return_tensors="pt"), "max_new_tokens": 3, "streamer": streamer}
    output = distilgpt2.generate(**options, custom_generate=wrapper)
    assert "".join(streamer) == tokenizer.decode(output[0])


def test_a_setting_that_cannot_be_honoured_is_named(distilgpt2, inputs):
    for name, options in {
        "num_beams=2": {"num_beams": 2},
        "prompt_lookup_num_tokens": {"prompt_lookup_num_tokens": 3},
        "assistant_model": {"assistant_model": distilgpt2},
        "watermarking_config.* beside bias": {
            "do_sample": True,
            "watermarking_config": hf.WatermarkingConfig(),
            "bias": {1: 1.0},
        },
    }.items():
        with pytest.raises(lpsd.Unsupported, match=f"(?s){name}"):
            distilgpt2.generate(**inputs, **options, **THROUGH_LPSD)


def test_stop_strings_is_refused_by_transformers_and_its_criterion_works(distilgpt2, tokenizer):
    options = {**tokenizer(PROMPTS[1], return_tensors="pt"), "max_new_tokens": 9, **THROUGH_LPSD}
    with pytest.raises(ValueError, match="stop strings"):
        distilgpt2.generate(**options, stop_strings=["two"], tokenizer=tokenizer)
    criteria = [hf.StopStringCriteria(tokenizer, ["two"])]
    output = distilgpt2.generate(**options, stopping_criteria=criteria)
    assert tokenizer.decode(output[0]) == PROMPTS[1] + " two"


def test_verify_gives_the_tokens_of_sample(gpt2, distilgpt2, tokenizer, daemon):
    sampler, drafts_a_step = daemon.connect(), 3
    options = {"temperature": 0.8, "top_p": 0.9, "repetition_penalty": 1.2, "seed": 11}
    text, accepted = tokenizer.encode(PROMPTS[0]), []
    start = len(text)

    def sample(logits, history):
        offset = len(history) - start
        return int(sampler.sample(logits, history=history, offset=offset, **options).tokens)

    for _ in range(8):
        guess = list(text)
        for _ in range(drafts_a_step):
            guess.append(sample(distilgpt2(torch.tensor([guess])).logits[0, -1], guess))
        target = gpt2(torch.tensor([guess])).logits[0, -drafts_a_step - 1 :]
        offset, drafts = len(text) - start, guess[len(text) :]
        verdict = sampler.verify(target, drafts, history=text, offset=offset, **options)
        accepted.append(int(verdict.accepted))
        for position in range(accepted[-1] + 1):
            text.append(sample(target[position], text))
        assert verdict.tokens.tolist() == [*text[start + offset :], -1, -1, -1][:4]
    assert min(accepted) == 0 < max(accepted)

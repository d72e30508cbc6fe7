"""Parameters in every form that Python allows, and what the calls return."""

import inspect
import pickle

import numpy as np
import pytest
import rows

import lpsd

FLAT = np.zeros((4, 5000), np.float32)
PROSE = rows.logits("prose", 4, 300, np.random.default_rng(0))
BEST = np.argsort(-PROSE, axis=1, kind="stable")


def tokens(sampler, logits=FLAT, **options):
    return sampler.sample(logits, **options).tokens.tolist()


@pytest.mark.parametrize("seed", [None, 7, [None] * 4, [1, None, 2, None], np.arange(4)])
def test_the_result_names_seeds_that_replay_the_call(sampler, seed):
    result = sampler.sample(FLAT, seed=seed)
    assert np.shape(result.seed) == np.shape(seed)
    assert tokens(sampler, seed=result.seed) == result.tokens.tolist()
    assert len(set(result.tokens.tolist())) > 1


def test_one_seed_numbers_the_streams_and_seeds_per_row_do_not(sampler):
    for one in (7, np.uint64(7), np.array(7), np.array([7])):
        assert tokens(sampler, seed=one) == tokens(sampler, seed=[7] * 4, stream=range(4))
    for each in ([7] * 4, np.full(4, 7), np.broadcast_to(7, 4)):
        assert tokens(sampler, seed=each) == tokens(sampler, seed=7, stream=0)


def test_the_shared_sampler_takes_either_draw():
    drawn = {draw: tokens(lpsd.embedded(), seed=0, draw=draw) for draw in ("cdf", "race")}
    assert lpsd.sample(FLAT).tolist() == drawn["cdf"] != drawn["race"]
    assert lpsd.sample(FLAT, draw="race").tolist() == drawn["race"]


def test_seeds_wrap_and_other_numbers_saturate(sampler):
    expected = tokens(sampler, seed=[2**64 - 1] * 4, offset=2**64 - 2, stream=2**32 - 3)
    for seed, offset, stream in ((-1, -2, -3), (2**65 - 1, 2**70 - 2, 2**80 - 3)):
        assert tokens(sampler, seed=seed, offset=offset, stream=stream) == expected
        listed = {"seed": [seed] * 4, "offset": [offset] * 4, "stream": [stream] * 4}
        assert tokens(sampler, **listed) == expected
    assert tokens(sampler, seed=np.full(4, -1), offset=-2, stream=-3) == expected
    for top_k in (2**100, -(2**100), [2**100, -(2**100), 2**32 + 1, 0], np.full(4, 2**64 - 1)):
        assert tokens(sampler, seed=1, top_k=top_k) == tokens(sampler, seed=1)


def test_columns_take_any_container_and_dtype(sampler):
    top_k = [1, 2, 3, 50]
    expected = tokens(sampler, PROSE, seed=1, top_k=top_k, temperature=[2, 2.0, 2, 2])
    for form in (
        tuple(top_k),
        np.array(top_k, np.int16),
        np.array(top_k, ">i8"),
        np.array(top_k, object),
        np.array(top_k)[:, None],
        np.array(top_k[::-1])[::-1],
        [np.int32(k) for k in top_k],
    ):
        assert tokens(sampler, PROSE, seed=1, top_k=form, temperature=np.float16(2)) == expected
    nested = tokens(
        sampler, PROSE.reshape(2, 2, -1), seed=1, top_k=[[1, 2], [3, 50]], temperature=2
    )
    assert nested == [expected[:2], expected[2:]]


def test_histories_as_lists_and_as_tables_agree(sampler):
    lists = [BEST[0, :3].tolist(), None, BEST[2, :1], tuple(BEST[3, :2])]
    options = {"temperature": 0, "presence_penalty": 100}
    expected = BEST[range(4), [3, 0, 1, 2]].tolist()
    assert tokens(sampler, PROSE, history=lists, **options) == expected

    table = sampler.empty((6, 10), np.int32)
    table[[5, 0, 2, 1]] = BEST[:, :10]
    named = {"history": table, "history_rows": [5, -1, 2, 1], "history_len": [3, 0, 1, 2]}
    assert tokens(sampler, PROSE, **named, **options) == expected
    padded = np.where(np.arange(3) < [[3], [0], [1], [2]], BEST[:, :3], -1)
    assert tokens(sampler, PROSE, history=padded, **options) == expected


def test_one_list_serves_every_row(sampler):
    for ids in ([0, 1], {0, 1}, np.array([0, 1], np.uint8), range(2)):
        assert tokens(sampler, temperature=0, history=ids, presence_penalty=1) == [2] * 4
        assert tokens(sampler, temperature=0, stop_ids=ids, min_tokens=[1, 0, 1, 0]) == [2, 0, 2, 0]


def test_a_history_of_128000_tokens_is_counted(sampler):
    history = np.arange(128_000, dtype=np.int32) % 5000  # ids from 3000 on come once less
    assert tokens(sampler, temperature=0, history=history, frequency_penalty=1) == [3000] * 4


def test_biases_as_dicts_and_as_arrays_agree(sampler):
    assert tokens(sampler, temperature=0, bias={9: 1}) == [9] * 4
    each = [{9: 1.0, 4: 2.0}, None, {}, {0: -np.inf}]
    assert tokens(sampler, temperature=0, bias=each) == [4, 0, 0, 1]
    arrays = {"bias_ids": np.array([9, 4, 0]), "bias_values": np.array([1, 2, -np.inf], "f4")}
    spans = {"bias_start": [0, 0, 0, 2], "bias_len": [2, 0, 0, 1]}
    assert tokens(sampler, temperature=0, **arrays, **spans) == [4, 0, 0, 1]


def test_each_row_asks_for_its_own_logprobs(sampler):
    result = sampler.sample(PROSE, temperature=0, logprobs=[3, None, 0, 1])
    assert result.top_ids.tolist() == [[*BEST[0, :3]], [-1] * 3, [-1] * 3, [BEST[3, 0], -1, -1]]
    assert result.rank.tolist() == [1, 0, 1, 1]
    assert sampler.sample(PROSE, logprobs=0).top_ids.shape == (4, 0)
    assert sampler.sample(PROSE).logprob is None


def test_score_gives_the_logprobs_of_the_ids_named(sampler):
    exact = PROSE - np.log(np.exp(PROSE.astype(np.float64)).sum(axis=1, keepdims=True))
    scores = sampler.score(PROSE, BEST[:, [4, 0]], logprobs=2)
    assert np.allclose(scores.logprob, np.take_along_axis(exact, BEST[:, [4, 0]], 1), atol=1e-4)
    assert scores.rank.tolist() == [[5, 1]] * 4 and np.array_equal(scores.top_ids, BEST[:, :2])
    assert sampler.score(PROSE, BEST[:, 2].tolist()).rank.tolist() == [3] * 4
    assert int(sampler.score(PROSE[0], int(BEST[0, 1])).rank) == 2


def test_verify_takes_ragged_drafts_and_flat_logits(sampler):
    best = BEST[:, 0].tolist()
    drafts, places = [best[:2], [best[3]], []], [[0, 1, 2], [3, 0, -1], [1, -1, -1]]
    expected = [best[:3], [best[3], best[0], -1], [best[1], -1, -1]]
    for logits, options in ((PROSE[np.array(places)], {}), (PROSE, {"rows": places})):
        result = sampler.verify(logits, drafts, temperature=0, logprobs=1, **options)
        assert result.tokens.tolist() == expected == result.top_ids[..., 0].tolist()
        assert result.accepted.tolist() == [2, 1, 0]
    assert sampler.verify(PROSE[:2], best[:1], temperature=0).tokens.tolist() == best[:2]
    assert sampler.verify(PROSE[:, None], [[]] * 4, temperature=0).tokens[:, 0].tolist() == best


def test_lists_of_drafts_may_all_be_shorter_than_the_target():
    sampler, target = lpsd.embedded(), np.zeros((2, 4, 9), np.float32)
    result = sampler.verify(target, [[0], [0, 0]], temperature=0)
    assert result.tokens.tolist() == [[0, 0, -1, -1], [0, 0, 0, -1]]
    assert sampler.verify(target[0], [], temperature=0).tokens.tolist() == [0, -1, -1, -1]
    assert sampler.verify(target[:0], []).tokens.shape == (0, 4)
    with pytest.raises(lpsd.InvalidArgument, match=r"draft_tokens of shape \(2, 2\)"):
        sampler.verify(target, np.zeros((2, 2), int))


def test_lists_may_be_nested_like_the_outputs_or_held_in_arrays():
    sampler, grid = lpsd.embedded(), FLAT.reshape(2, 2, -1)
    greedy = {"temperature": 0, "presence_penalty": 1}
    expected = [[1, 0], [2, 0]]
    for history in ([[[0], [1]], [[0, 1], None]], [[0], [1], {0: 0, 1: 0}.keys(), np.array([])]):
        assert tokens(sampler, grid, history=history, **greedy) == expected
    for bias in ([[{1: 1}, None], [{2: 1}, {}]], np.array([{1: 1}, None, {2: 1}, None])):
        assert tokens(sampler, grid, bias=bias, **greedy) == expected
    for history in ([[0], [1]], [[[0]], [[1]]]):
        assert tokens(sampler, grid[:, :1], history=history, **greedy) == [[1], [0]]
    assert tokens(sampler, history=np.array([]), stop_ids=np.array([]), **greedy) == [0] * 4
    asked = sampler.sample(FLAT, logprobs=np.array([1, None, 0, 0]), temperature=0)
    assert asked.rank.tolist() == [1, 0, 1, 1]


def test_a_number_means_the_same_alone_and_in_a_list():
    sampler, masks = lpsd.embedded(), np.array([[1], [2]], np.int32)
    for row in (1, np.int64(1), np.array(1), [1] * 4):
        assert tokens(sampler, bitmask=masks, mask_rows=row) == [1] * 4
    for temperature in (10**400, [10**400] * 4):
        result = sampler.sample(FLAT, temperature=temperature, check=False)
        assert result.status.tolist() == [lpsd.Status.BAD_PARAM] * 4


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": np.ones((3, 2))},
        {"bitmask": np.ones((3, 2, 1), np.int32)},
        {"bitmask": np.ones((6, 1), np.int32), "mask_rows": np.zeros((3, 2), int)},
        {"history": np.zeros((3, 2, 7), int)},
        {"bias_ids": np.zeros((3, 2, 1), int), "bias_values": np.zeros((3, 2, 1))},
    ],
)
def test_a_transposed_argument_is_refused(options):
    with pytest.raises(lpsd.InvalidArgument, match=r"shape \(3, 2\); expected \(2, 3"):
        lpsd.embedded().sample(np.zeros((2, 3, 5), np.float32), **options)


def test_verify_and_score_refuse_shapes_that_only_have_the_right_size():
    sampler, target, drafts = lpsd.embedded(), np.ones((2, 4, 5)), np.zeros((2, 3), int)
    with pytest.raises(lpsd.InvalidArgument, match=r"logits has positions of shape \(4, 2\)"):
        sampler.verify(target.transpose(1, 0, 2), drafts)
    with pytest.raises(lpsd.InvalidArgument, match=r"draft_probs has shape \(3, 2, 5\)"):
        sampler.verify(target, drafts, np.ones((3, 2, 5)))
    with pytest.raises(lpsd.InvalidArgument, match=r"token_ids has shape \(4, 2\)"):
        sampler.score(target, np.zeros((4, 2), int))


def test_a_failed_row_raises_with_the_whole_result(sampler):
    x = np.array([[1, 2], [np.nan, 0], [2, 1]], np.float32)
    with pytest.raises(lpsd.RowError, match="1 of 3 rows failed: row 1 is BAD_VALUE") as raised:
        sampler.sample(x, top_k=1)
    result = pickle.loads(pickle.dumps(raised.value)).result
    assert result.tokens.tolist() == [1, -1, 0] and result.status[1] == lpsd.Status.BAD_VALUE

    status = np.zeros(3, np.int64)
    assert sampler.filter(x.copy(), top_k=1, check=False, status=status)[0, 0] == -np.inf
    with pytest.raises(lpsd.RowError) as raised:
        sampler.filter(x, top_k=1)
    assert raised.value.result.logits is x and x[2, 1] == -np.inf
    assert raised.value.result.status.tolist() == status.tolist() == [0, 2, 0]


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"top_p": np.array([1, 1, -1, 1.0])}, "top_p"),
        ({"temperature": [1, 1, np.nan, 1]}, "temperature"),
        (
            {
                "bias_ids": np.array([[1, 2], [1, 2], [3, 3], [1, 2]]),
                "bias_values": np.ones((4, 2)),
            },
            "bias_ids",
        ),
        ({"bias": [None, None, {5: np.inf}, None]}, "bias_values"),
        ({"dry_multiplier": [0, 1, -1, 0]}, "dry_multiplier"),
    ],
)
def test_a_row_error_names_the_bad_parameter(sampler, options, name):
    for call in (
        lambda: sampler.sample(FLAT, **options),
        lambda: sampler.filter(FLAT.copy(), **options),
        sampler.prepare("score", FLAT, [0] * 4, **options),
    ):
        with pytest.raises(lpsd.RowError, match=rf"row 2 is BAD_PARAM: .* \({name}\)$") as raised:
            call()
        assert pickle.loads(pickle.dumps(raised.value)).parameter == name


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": "hot"}, "temperature is 'hot'"),
        ({"temperature": [1, 1, None, 1]}, r"temperature\[2\] is None"),
        ({"temperature": np.ones(3)}, "temperature has 3 entries"),
        ({"top_k": 50.0}, "top_k is 50.0; expected a whole number"),
        ({"seed": np.float32(1.5)}, r"seed is .*1\.5"),
        ({"rows": [True, False, True, False]}, "not booleans"),
        ({"top_k": [1, 2, 3, 4.5]}, r"top_k\[3\] is 4.5"),
        ({"seed": [1, 2]}, "seed has 2 entries"),
        ({"seed": [1, 2, 3, "x"]}, r"seed\[3\] is 'x'"),
        ({"order": ["hf", "hf", "HF", "hf"]}, r"order\[2\] is 'HF'; expected one of joint"),
        ({"rows": [0.5]}, r"rows\[0\] is 0.5"),
        ({"rows": [2**70]}, "rows"),
        ({"mask_rows": [0]}, "mask_rows has 1 entries"),
        ({"history": [[1], [2]]}, "history has 2 entries"),
        ({"history": "text"}, "history is 'text'"),
        ({"history": np.zeros((4, 2))}, "history has dtype float64"),
        ({"history": [[1]] * 4, "history_len": 1}, "history_len goes with an array"),
        ({"bias": {"7": 1.0}}, "is '7'"),
        ({"bias": [1.0] * 4}, "bias is 1.0"),
        ({"bias_ids": [1]}, "bias_values"),
        ({"logprobs": 1025}, "logprobs is 1025"),
        ({"logprobs": 2**70}, "logprobs is 1180591620717411303424; expected 0 to"),
        ({"logprobs": -1}, "logprobs is -1"),
        ({"constraints": ["[a-z]+"] * 4}, "constraints is"),
        ({"timeout": -1}, "timeout is -1"),
        ({"timeout": float("nan")}, "timeout is nan"),
        ({"cuda_stream": "main"}, "cuda_stream is 'main'"),
    ],
)
def test_a_bad_argument_is_named_with_its_value(options, message):
    with pytest.raises(lpsd.InvalidArgument, match=message):
        lpsd.embedded().sample(FLAT, **options)


def test_a_misspelt_keyword_is_a_type_error():
    with pytest.raises(TypeError, match=r"sample\(\) got an unexpected keyword argument 'topk'"):
        lpsd.embedded().sample(FLAT, topk=1)


def test_sample_takes_every_parameter_by_position_too():
    defaults = {"bitmask": None, "temperature": 1.0, "top_k": 0, "top_p": 1.0, "min_p": 0.0}
    defaults |= {"seed": None, "offset": 0, "stream": None, "order": "joint", "top_p_rule": "cover"}
    defaults |= {"probs": False, "valid_vocab": None, "rows": None, "mask_rows": None, "bias": None}
    defaults |= {"history": None, "repetition_penalty": 1.0, "frequency_penalty": 0.0}
    defaults |= {"presence_penalty": 0.0, "repetition_from": 0, "count_from": 0, "stop_ids": None}
    defaults |= {"min_tokens": 0, "logprobs": None, "logprobs_mode": "raw", "constraints": None}
    defaults |= {"commit": True, "check": True, "out": None, "timeout": None, "cuda_stream": None}
    sampler = lpsd.embedded()
    _, *parameters, _ = inspect.signature(sampler.sample).parameters.values()
    assert [(p.name, p.default) for p in parameters] == list(defaults.items())

    result = sampler.sample(
        FLAT, *(defaults | {"seed": 1, "bias": {9: 99}, "logprobs": 1}).values()
    )
    assert result.tokens.tolist() == [9] * 4 and result.top_ids.tolist() == [[0]] * 4

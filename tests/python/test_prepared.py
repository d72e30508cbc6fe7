"""A prepared call gives what the plain call gives, on the arrays as they are at each run."""

import dataclasses
import gc
import sys
import tracemalloc

import numpy as np
import pytest
import rows

import lpsd

RNG = np.random.default_rng(0)
X = rows.logits("flat", 8, 200, RNG)
MASK = rows.pack(RNG.random(X.shape) < 0.5)
BEST = np.argsort(-X, axis=1, kind="stable")


def same(found, expected, count):
    """The first `count` rows of each array that the plain call returned."""
    for field in dataclasses.fields(expected):
        value = getattr(expected, field.name)
        if field.name != "seed" and value is not None:
            assert np.array_equal(getattr(found, field.name)[:count], value), field.name


def per_output():
    return {
        "bitmask": MASK.copy(),
        "temperature": np.linspace(0.5, 2, 8, dtype="f4"),
        "seed": np.arange(8),
        "offset": np.zeros(8, np.int32),
        "history": BEST[:, :5].copy(),
        "history_len": np.arange(8) % 5,
        "bias_ids": BEST[:, 20:22].copy(),
        "bias_values": np.full((8, 2), 2.0),
    }


def test_each_run_reads_the_arrays_anew_and_may_take_fewer_rows(sampler):
    x, arrays, shared = X.copy(), per_output(), {"presence_penalty": 2, "top_k": 30, "logprobs": 3}
    call = sampler.prepare("sample", x, **arrays, **shared)
    for count in (8, 3, 1, 0, 8):
        x[:] = np.roll(x, 1, axis=0)
        arrays["offset"] += 1
        cut = {name: array[:count] for name, array in arrays.items()}
        expected = sampler.sample(x[:count], **cut, **shared)
        call.result.tokens[:] = -7
        assert call(count) is call.result
        same(call.result, expected, count)
        assert (call.result.tokens[count:] == -7).all()
        call.result.tokens[:] = -7
        same(call(logits=x[:count].copy()), expected, count)


def test_an_array_of_one_value_is_read_anew_too():
    sampler, offset = lpsd.embedded(), np.zeros((), np.int64)
    call = sampler.prepare("sample", X, seed=1, offset=offset)
    offset[...] = 5
    same(call(), sampler.sample(X, seed=1, offset=5), 8)


def test_a_replacement_lasts_for_one_run(sampler):
    options = {
        "seed": 3,
        "top_k": 9,
        "bitmask": MASK,
        "mask_rows": np.arange(8)[::-1],
        "logprobs": 2,
    }
    options["mask_rows"] = options["mask_rows"].copy()
    call = sampler.prepare("sample", X, **options)
    for replaced in (
        {"top_k": None, "temperature": 3, "offset": 2**64 + 1},
        {"order": "llamacpp", "temperature": 0.1, "top_p": np.float32(0.5)},
        {"top_k": [1, 2, 3, 4, 5, 6, 7, 8], "logprobs_mode": ["masked"] * 8, "timeout": 60},
        {"bitmask": MASK[2], "mask_rows": None},
        {"stop_ids": BEST[:, :4], "min_tokens": 1, "top_k": np.arange(16)[::2]},
        {},
    ):
        same(call(**replaced), sampler.sample(X, **options | replaced), 8)
    call.result.rank[:] = -7
    same(call(bitmask=None, logprobs=None), sampler.sample(X, seed=3, top_k=9), 8)
    assert (call.result.rank == -7).all()


def test_a_run_may_bring_its_own_results_and_outgrow_the_prepared_ones(sampler):
    call = sampler.prepare("sample", X[:2], MASK[0], seed=1, logprobs=1)
    ids, values = np.zeros((9, 4), np.int32), np.zeros((9, 4), np.float32)
    own = {"tokens": ids[:, :1], "logprob": values[:, 0], "status": np.ones(8, np.int64)}
    call(logits=X, **own, rank=None, logprobs=3, top_ids=ids[:, 1:], top_logprobs=values[:, 1:])
    expected = sampler.sample(X, MASK[0], seed=1, logprobs=3)
    assert np.array_equal(ids[:8], np.column_stack([expected.tokens, expected.top_ids]))
    assert np.array_equal(values[:8], np.column_stack([expected.logprob, expected.top_logprobs]))


def test_columns_under_slots_keep_their_length(sampler):
    slots, lengths = np.zeros(8, np.int32), np.zeros(8, np.int32)
    by_slot = {"temperature": np.linspace(0, 2, 20), "seed": np.arange(20), "presence_penalty": 9}
    by_slot["history"] = np.tile(BEST[:4, :6], (5, 1))
    call = sampler.prepare("sample", X, slots=slots, history_len=lengths, **by_slot)
    slots[:3], lengths[:3] = (16, 1, 6), (6, 2, 3)
    gathered = {
        name: np.take(by_slot[name], slots[:3], 0) for name in ("temperature", "seed", "history")
    }
    expected = sampler.sample(X[:3], **gathered, history_len=lengths[:3], presence_penalty=9)
    same(call(3), expected, 3)


def test_the_other_operations(sampler):
    call = sampler.prepare("score", X, BEST[:, :2].copy(), logprobs=1)
    same(call(5, token_ids=BEST[:, 3:5]), sampler.score(X[:5], BEST[:5, 3:5], logprobs=1), 5)

    target, drafts = X.reshape(4, 2, -1), BEST[::2, :1].copy()
    options = {"draft_probs": np.full((4, 1, 200), 0.005, np.float32), "seed": 1, "logprobs": 2}
    call = sampler.prepare("verify", target, drafts, **options)
    expected = sampler.verify(
        target[:3], drafts[:3], **options | {"draft_probs": options["draft_probs"][:3]}
    )
    same(call(3), expected, 3)
    same(call(logits=target[:3].copy()), expected, 3)

    x, other = X.copy(), X.copy()
    assert sampler.prepare("filter", x, top_k=2)(5) is x
    assert np.isfinite(x).sum(axis=1).tolist() == [2] * 5 + [200] * 3
    assert sampler.prepare("apply_token_bitmask", x, MASK)(logits=other) is other
    assert np.array_equal(other, sampler.apply_token_bitmask(X.copy(), MASK))


def test_ragged_drafts_change_their_shape_at_each_run(sampler):
    fed, bounds = np.roll(BEST[:, 0], 1), np.array([0, 2, 4, 6, 8])
    call = sampler.prepare("verify", X, fed, cu_rows=bounds, max_drafts=3, temperature=0)
    assert call().accepted.tolist() == [1] * 4
    result = call(logits=X[:5], cu_rows=np.array([0, 4, 5]))
    assert result.tokens[:2].tolist() == [BEST[:4, 0].tolist(), [BEST[4, 0], -1, -1, -1]]
    assert call(1, draft_tokens=np.array([0, -2])).accepted[0] == 0


def test_constraints_may_be_replaced(sampler):
    pytest.importorskip("llguidance")
    tokenizer = sampler.tokenizer([b"a", b"b", b""], eos=2)
    first, second = (sampler.constraint(tokenizer, regex=text) for text in ("aa", "b"))
    call = sampler.prepare("sample", np.zeros((2, 3), np.float32), constraints=[first, None])
    assert call(1).tokens[0] == 0
    assert call(constraints=[second, first]).tokens.tolist() == [1, 0]
    assert (first.position, second.position) == (2, 1)


def test_each_unseeded_run_is_fresh():
    call = lpsd.embedded().prepare("sample", np.zeros((8, 5000), np.float32))
    assert call().tokens.tolist() != call().tokens.tolist() and call.result.seed is None


def test_a_failed_row_raises_with_the_arrays_of_its_run():
    sampler, bad, tokens = lpsd.embedded(), X.copy(), np.zeros(8, np.int64)
    bad[6] = np.nan
    call = sampler.prepare("sample", bad, temperature=0)
    assert call(6).tokens[:6].tolist() == BEST[:6, 0].tolist()
    with pytest.raises(lpsd.RowError, match="1 of 8 rows failed: row 6 is BAD_VALUE") as raised:
        call(tokens=tokens)
    assert raised.value.result.tokens is tokens and tokens[6] == -1
    assert sampler.prepare("sample", bad, check=False)().status[6] == lpsd.Status.BAD_VALUE
    with pytest.raises(lpsd.RowError) as raised:
        sampler.prepare("filter", X.copy(), top_k=1)(logits=bad)
    assert raised.value.result.logits is bad


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"logits": X.astype("f8")}, "logits of a prepared call holds float64.*expected float32"),
        ({"logits": np.asfortranarray(X)}, "logits of a prepared call.*contiguous rows"),
        ({"top_k": np.ones(8, np.int16)}, "top_k of a prepared call holds int16"),
        ({"bitmask": X > 0}, "bitmask holds booleans"),
        ({"slots": np.arange(8), "history": [[1]] * 8}, "history holds lists"),
    ],
)
def test_an_array_that_would_be_copied_once_and_go_stale_is_refused(options, message):
    with pytest.raises(lpsd.InvalidArgument, match=message):
        lpsd.embedded().prepare("sample", **{"logits": X} | options)


@pytest.mark.parametrize(
    ("count", "replaced", "message"),
    [
        (9, {}, "names 9 outputs, but logits has rows for 8"),
        (-1, {}, "count is -1"),
        (X[0], {}, "arrays by keyword"),
        (None, {"logits": np.tile(X, (2, 1))}, "tokens has shape"),
        (None, {"logits": None}, "logits is missing"),
        (None, {"logits": X.astype("f8")}, "logits has type f64"),
        (None, {"logits": np.asfortranarray(X)}, "logits has rows that are not contiguous"),
        (None, {"top_k": np.ones(3, int)}, "top_k has 3 values"),
        (None, {"top_k": np.ones(8, np.int16)}, "top_k has dtype int16"),
        (None, {"top_k": 1.5}, "top_k is 1.5"),
        (None, {"order": "HF"}, "order is 'HF'; expected one of"),
        (None, {"history": [1, 2]}, "expected an array or None"),
        (None, {"constraints": 1}, "constraints is 1"),
        (None, {"tokens": np.broadcast_to(0, 8)}, "tokens is read-only"),
    ],
)
def test_a_bad_run_is_refused_by_name(count, replaced, message):
    with pytest.raises(lpsd.InvalidArgument, match=message):
        lpsd.embedded().prepare("sample", X)(count, **replaced)


def test_unknown_names_are_refused():
    with pytest.raises(lpsd.InvalidArgument, match="op is 'smaple'; expected one of sample"):
        lpsd.embedded().prepare("smaple", X)
    for name in ("topk", "draft_tokens", "commit"):
        with pytest.raises(TypeError, match=f"unexpected keyword argument '{name}'"):
            lpsd.embedded().prepare("sample", X)(**{name: None})


def test_it_keeps_what_it_was_prepared_with_and_nothing_from_a_run():
    call = lpsd.embedded().prepare("sample", X.copy(), temperature=np.zeros(8))
    gc.collect()
    offset = np.arange(8)
    before = sys.getrefcount(offset), sys.getrefcount(call.result)
    call(offset=offset, top_k=[1] * 8)
    tracemalloc.start()
    for _ in range(200):
        call(4, offset=offset, order="hf", top_k=[1] * 8)
    grown = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert (sys.getrefcount(offset), sys.getrefcount(call.result)) == before and grown < 3000
    assert call().tokens.tolist() == BEST[:, 0].tolist()


def test_a_table_replaces_the_whole_of_a_list_that_python_packed(sampler):
    lists = {"allowed_ids": [[1], [2], None, [4]], "bias": [{1: 1.0}, None, {}, {3: 2.0, 4: 1.0}]}
    call = sampler.prepare("sample", X[:4], temperature=0, **lists)
    allowed = np.arange(100, 132).reshape(4, 8)
    biases = {"bias_ids": allowed[:, 5:7].copy(), "bias_values": np.tile([90.0, 99.0], (4, 1))}
    best = 100 + 8 * np.arange(4) + np.take_along_axis(X[:4], allowed, 1).argmax(1)
    assert np.array_equal(call(allowed_ids=allowed).tokens, best)
    assert np.array_equal(call(allowed_ids=allowed, **biases).tokens, allowed[:, 6])
    assert call().tokens[[0, 1, 3]].tolist() == [1, 2, 4]


def test_no_fresh_seed_is_frozen(sampler):
    with pytest.raises(lpsd.InvalidArgument, match="seed"):
        sampler.prepare("sample", X[:4], seed=[1, None, None, 2])
    x = np.empty((1, 3), np.float32)

    def first_is_kept(call, **replaced):
        x[:] = [1.2, 1.1, 1.0]
        return bool(np.isfinite(call(**replaced)[0, 0]))

    unseeded = sampler.prepare("filter", x, xtc_probability=0.5)
    assert {first_is_kept(unseeded) for _ in range(64)} == {False, True}
    seeded = sampler.prepare("filter", x, seed=3)
    assert len({first_is_kept(seeded, xtc_probability=0.5) for _ in range(64)}) == 1


def test_none_leaves_out_what_a_keyword_stands_for_but_not_the_check(sampler):
    call = sampler.prepare("sample", X, temperature=0, bias={int(BEST[0, -1]): 99.0}, kept=2)
    call.result.kept_count[:] = -7
    assert np.array_equal(call(bias=None, kept=None).tokens, BEST[:, 0])
    assert (call.result.kept_count == -7).all()
    with pytest.raises(TypeError, match="bias_ids and bias_values"):
        call(bias={1: 1.0})
    with pytest.raises(lpsd.InvalidArgument, match="check=False"):
        call(status=None)

"""Lists of ids, sequences, slots and drafts, in every form that Python allows."""

import numpy as np
import pytest

import lpsd

# Greedy decoding takes the lowest id that is left.
X = np.tile(-np.arange(12, dtype=np.float32), (3, 1))


def best(sampler, logits=X, **options):
    return sampler.sample(logits, temperature=0, check=False, **options).tokens.tolist()


def test_allowed_ids_tell_none_from_empty(sampler):
    for ids in ([7, 5], {5, 7}, range(5, 8), np.array([7, 5, -1], np.int32)):
        assert best(sampler, allowed_ids=ids) == [5] * 3
    assert best(sampler, allowed_ids=[[4], None, []]) == [4, 0, -1]
    assert best(sampler, allowed_ids=[None] * 3) == [0] * 3
    assert best(sampler, allowed_ids=[None, [], None]) == [0, -1, 0]
    assert best(sampler, allowed_ids=[]) == [-1] * 3
    table = {"allowed_rows": [1, -1, 0], "allowed_start": 1, "allowed_len": [1, 0, 2]}
    assert best(sampler, allowed_ids=np.array([[1, 9, 8], [2, 6, 3]]), **table) == [6, 0, 8]


def test_sequences_are_shared_or_listed_for_each_output(sampler):
    history = [[5], [6], [5, 6]]
    for words in (
        [[0], [5, 1]],
        {(0,), (5, 1)},
        [np.array([0]), (5, 1), []],
        np.array([0, -1, 5, 1]),
    ):
        assert best(sampler, history=history, bad_words=words) == [2, 1, 1]
    assert best(sampler, history=history, bad_words=[[[0]], None, [[5, 6, 0], [1]]]) == [1, 0, 2]
    assert best(sampler, history=history, bad_words=[[], [[6, 0]], []]) == [0, 1, 0]
    assert best(sampler, history=history, bad_words=[[5, 6, 0]], sequence_from=-1) == [0] * 3
    for each in ([[[0]], [[0], [1]], None], [[[[0]]], [[[0], [1]]], [None]]):
        assert best(sampler, X[:, None], bad_words=each) == [[1], [2], [0]]


def test_sequence_biases_as_dicts_and_as_tables_agree(sampler):
    history = [[5], [6], [5]]
    assert best(sampler, history=history, sequence_bias={(5, 9): 20, 3: 5.0}) == [9, 3, 9]
    assert best(sampler, history=history, sequence_bias=[{(5, 9): 20}, {(4,): 9}, None]) == [
        9,
        4,
        0,
    ]
    table = {"sequence_ids": np.array([5, 9, -1, 4]), "sequence_values": np.array([0, 20, 0, 9.0])}
    spans = {"sequence_start": [0, 3, 0], "sequence_len": [2, 1, 0]}
    assert best(sampler, history=history, **table, **spans) == [9, 4, 0]


def test_none_in_a_list_turns_a_budget_or_an_error_token_off(sampler):
    thinking = {"history": [9, 1, 1], "thinking_start": [9], "thinking_end": [[8], [7, 6], [5]]}
    assert best(sampler, thinking_budget=[None, 2, 3], **thinking) == [0, 7, 0]
    assert best(sampler, allowed_ids=[], error_token=[4, None, 0]) == [4, -1, 0]


def test_lists_under_slots_are_the_slots(sampler):
    by_slot = {"allowed_ids": [[3, 4], None, [9], [5, 6], None], "presence_penalty": 99}
    by_slot |= {"history": [[3], [0, 1], [], [], [0]], "bias": [None, None, None, {6: 5}, None]}
    for slots in ([3, 0, 1], np.array([3, 0, 1], np.int32)):
        assert best(sampler, slots=slots, **by_slot) == [6, 4, 2]
    assert best(sampler, slots=4, **by_slot) == [1] * 3


def test_sample_scores_the_ids_that_it_is_given(sampler):
    result = sampler.sample(X, token_ids=[[3, 0], None, [11]])
    assert result.token_ranks.tolist() == [[4, 1], [0, 0], [12, 0]] and result.logprob is None
    expected = sampler.score(X, [[3, 0], [], [11]]).logprob
    assert np.array_equal(result.token_logprobs, expected)
    assert sampler.sample(X, token_ids=[2, 1, 0]).token_ranks.tolist() == [3, 2, 1]
    again = sampler.sample(X, token_ids=np.zeros((3, 2), int), out=result)
    assert again.token_ranks is result.token_ranks and (result.token_ranks == 1).all()


def test_the_kept_set_is_counted_past_its_room(sampler):
    result = sampler.sample(X[:, ::-1], top_k=[1, 2, 5], kept=3)
    assert result.kept_ids.tolist() == [[11, -1, -1], [10, 11, -1], [7, 8, 9]]
    assert result.kept_count.tolist() == [1, 2, 5]
    assert sampler.sample(X, top_k=4, kept=0).kept_count.tolist() == [4] * 3
    verified = sampler.verify(X[:2], [5], top_k=2, kept=2)
    assert verified.kept_ids.tolist() == [[0, 1], [-1, -1]]


def test_ragged_drafts_find_their_width(sampler):
    options = {"cu_rows": [0, 2, 3], "temperature": 0}
    assert sampler.verify(X, [9, 0, 9], **options).tokens.tolist() == [[0, 0], [0, -1]]
    assert sampler.verify(X, [9, 0, 9], max_drafts=3, **options).tokens.shape == (2, 4)
    out = np.zeros((2, 3), np.int32)
    sampler.verify(X, np.array([[9, 9], [1, 0], [9, 9]])[:, 0], out=out, **options)
    assert out.tolist() == [[0, -1, -1]] * 2


def test_one_tree_may_serve_every_output(sampler):
    target, drafts = np.stack([X[[0] * 4]] * 2), [[4, 0, 0], [0, 4]]
    result = sampler.verify(target, drafts, draft_parents=[-1, -1, 1], temperature=0)
    assert result.path.tolist() == [[1, 2, -1], [0, -1, -1]] and result.accepted.tolist() == [2, 1]
    each = sampler.verify(target, drafts, draft_parents=[[-1, -1, 1], [-1, -1]], temperature=0)
    assert np.array_equal(each.path, result.path) and sampler.verify(target, drafts).path is None


def test_chains_are_named_once_or_for_each_output(sampler):
    def kept(chain):
        options = {"temperature": 0.1, "top_k": 4, "min_p": 0.01, "kept": 0}
        return sampler.sample(X, chain=chain, **options).kept_count.tolist()

    assert kept(["min_p", "temperature"]) == kept(np.array([3, 0])) == [5] * 3
    assert kept(["penalties", "dry", "top-k", "typ_p", "adaptive_p", "temp"]) == [4] * 3
    assert kept([None, [], ("top_k",)]) == [1, 12, 4]
    assert kept([]) == [12] * 3


def test_a_state_is_passed_back_whole_or_by_rows(sampler):
    options = {"mirostat": 2, "mirostat_tau": 1, "seed": [1, 2, 3]}
    first = sampler.sample(X, **options)
    second = sampler.sample(X, state=first.state, **options).state
    assert first.state.shape == (3, 2) and (first.state[:, 0] != second[:, 0]).all()
    mixed = sampler.sample(X, state=[first.state[0], None, first.state[2].tolist()], **options)
    assert np.array_equal(mixed.state, [second[0], first.state[1], second[2]])
    call = sampler.prepare("sample", X, state=first.state, out=first, **options)
    assert call().state is first.state and np.array_equal(first.state, second)
    assert sampler.sample(X, mirostat=None).state is None


def test_entropy_is_given_when_it_is_asked_for(sampler):
    flat = np.zeros((2, 8), np.float32)
    for result in (
        sampler.sample(flat, entropy=True),
        sampler.score(flat, [0, 0], entropy=True),
        sampler.verify(flat, [0], temperature=0, entropy=True),
    ):
        assert result.entropy.shape == (2,) and np.allclose(result.entropy, np.log(8))
    assert sampler.sample(flat, entropy=False).entropy is None


def test_filter_tosses_xtcs_coin_as_sample_does(sampler):
    x, options = np.tile(X[0], (40, 1)), {"xtc_probability": 0.5, "offset": 3}
    dropped = sampler.sample(x, seed=9, kept=1, **options).kept_ids[:, 0] != 0
    assert 5 < dropped.sum() < 35
    assert np.array_equal(np.isinf(sampler.filter(x.copy(), seed=9, **options)[:, 0]), dropped)
    assert not np.array_equal(*(sampler.filter(x.copy(), **options) for _ in range(2)))


def test_the_released_fields_keep_their_places():
    assert lpsd.Verification(*range(8)).accepted == 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draw": "gumbel"}, "draw is 'gumbel'; expected one of cdf, race"),
        ({"bad_words": [5, 6]}, r"bad_words is \[5, 6\]; expected a list of sequences"),
        ({"bad_words": [[5], None, None]}, r"bad_words\[0\] is \[5\]; expected a list of seq"),
        ({"bad_words": ["word"]}, r"bad_words\[0\] is 'word'"),
        ({"bad_words": [[1, -1, 2]]}, "expected ids that are not negative"),
        ({"bad_words": [[[1]], [[2]]]}, "bad_words has 2 entries"),
        ({"dry_breakers": ["\n"]}, r"dry_breakers\[0\] is '\\n'"),
        ({"sequence_bias": [[[1], 2.0]] * 3}, "expected a {tuple of ids: value}"),
        ({"sequence_bias": {(1,): "x"}}, "sequence_bias values"),
        ({"sequence_ids": [1]}, "sequence_ids and sequence_values go together"),
        ({"allowed_ids": [1], "allowed_len": 1}, "allowed_len goes with an array"),
        ({"slots": [0, 1]}, "slots has 2 entries"),
        ({"slots": [0, 1, 4], "top_k": [1] * 4}, r"slots\[2\] is 4"),
        ({"slots": [0, 1, 4], "history": [[1]] * 4}, "expected 0 to 3, as history has no more"),
        ({"slots": [0, 1, 2], "offset": [1] * 4}, "offset has 4 entries"),
        ({"token_ids": [1, 2]}, r"token_ids has shape \(2,\)"),
        ({"chain": "top_k"}, "chain is 'top_k'; expected a list of names"),
        ({"chain": ["top_a"]}, "a stage of chain is 'top_a'; expected one of temperature"),
        ({"chain": ["top_k", "dry"]}, "expected dry before every other stage"),
        ({"chain": [["top_k"], None]}, "chain has 2 entries"),
        ({"state": np.zeros(3)}, r"state has shape \(3,\).*expected floats of shape \(3, 2\)"),
        ({"state": [None, [1.0], None]}, "expected a row of a result's state"),
        ({"entropy": 5}, "entropy is 5"),
        ({"kept": -1}, "kept is -1"),
        ({"kept": [1, 2, 3]}, "kept is .*expected a whole number"),
    ],
)
def test_a_bad_form_is_named(options, message):
    with pytest.raises(lpsd.InvalidArgument, match=message):
        lpsd.embedded().sample(X, **options)


@pytest.mark.parametrize(
    ("drafts", "options", "message"),
    [
        ([1], {"cu_rows": [0, 3]}, "fed at each of the 3 rows"),
        ([1, 1, 1], {"cu_rows": []}, r"cu_rows has shape \(0,\)"),
        ([1, 1, 1], {"cu_rows": [0, 3], "max_drafts": 1}, "room for 2"),
        ([1, 1, 1], {"cu_rows": [0, 3], "max_drafts": 256}, "max_drafts is 256"),
        ([1, 1, 1], {"cu_rows": [0, 3], "rows": [0]}, "give one of them"),
        ([1, 1], {"max_drafts": 2}, "cu_rows is not given"),
        ([1, 1], {"draft_parents": np.array([-1])}, r"draft_parents has shape \(1,\)"),
    ],
)
def test_a_bad_layout_of_drafts_is_named(drafts, options, message):
    with pytest.raises(lpsd.InvalidArgument, match=message):
        lpsd.embedded().verify(X, drafts, **options)


def test_breakers_are_tokens_that_hold_a_string_or_begin_it():
    tokens = [b"a", b":", b"a:b", b"x<", b"br", b">", b"<br", b"<br>.", None, b"\xc3", b"\xa9"]
    assert lpsd.dry_breakers(tokens) == [(1,), (2,)]
    assert lpsd.dry_breakers(tokens, "<br>") == [(3, 4, 5), (6, 5), (7,)]
    assert lpsd.dry_breakers(tokens, ["é"]) == [(9, 10)]
    for tokenizer, strings in (("tokenizer.json", ":"), (tokens, [""]), (tokens, [b":"])):
        with pytest.raises(lpsd.InvalidArgument):
            lpsd.dry_breakers(tokenizer, strings)


def test_a_breakers_tail_gets_no_leading_space():
    tokenizers = pytest.importorskip("tokenizers")
    pieces = ["▁", "\n", "<", "b", "▁b", ">", "▁<", ":"]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram([(piece, -1.0) for piece in pieces]))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    tokenizer.decoder = tokenizers.decoders.Metaspace()
    assert lpsd.dry_breakers(tokenizer, ["<b", ":"]) == [(2, 3), (6, 3), (7,)]

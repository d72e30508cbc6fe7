"""Arrays as callers really hold them: every layout and dtype is read rightly, or refused."""

import ml_dtypes
import numpy as np
import pytest
import rows

import lpsd

V = 203


def logits(*shape):
    """Values that every dtype holds exactly."""
    values = np.random.default_rng(0).integers(-40, 40, (*shape, V)) / 8
    return values.astype(np.float32)


def unaligned(x):
    moved = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    moved[...] = x
    return moved


def within(x, shape, index):
    view = np.full(shape, np.nan, x.dtype)[index]
    view[...] = x
    return view


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__
        self.array = array


class OldDLPack(OnlyDLPack):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda stream: array.__dlpack__(stream=stream)


LAYOUTS = {
    "dense": np.copy,
    "float16": lambda x: x.astype(np.float16),
    "bfloat16": lambda x: x.astype(ml_dtypes.bfloat16),
    "float64": lambda x: x.astype(np.float64),
    "big-endian": lambda x: x.astype(">f4"),
    "big-endian float16": lambda x: x.astype(">f2"),
    "Fortran": np.asfortranarray,
    "Fortran bfloat16": lambda x: np.asfortranarray(x.astype(ml_dtypes.bfloat16)),
    "unaligned": unaligned,
    "padded rows": lambda x: within(x, (2, 3, V + 9), np.s_[..., 4:-5]),
    "uneven rows": lambda x: within(x, (2, 5, V), np.s_[:, 1:4]),
    "every other value": lambda x: within(x, (2, 3, 2 * V), np.s_[..., ::2]),
    "reversed": lambda x: within(x, x.shape, np.s_[::-1, ::-1]),
    "DLPack": lambda x: OnlyDLPack(x.copy()),
    "DLPack before 1.0": lambda x: OldDLPack(x.copy()),
    "strided DLPack": lambda x: OnlyDLPack(np.asfortranarray(x)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_results(sampler, layout):
    x = logits(2, 3)
    mask = rows.pack(np.random.default_rng(1).random(x.shape) < 0.5)
    odd = LAYOUTS[layout](x)
    tokens = sampler.sample(odd, mask, seed=1).tokens
    assert tokens.shape == (2, 3) and tokens.dtype == np.int64
    assert np.array_equal(tokens, sampler.sample(x, mask, seed=1).tokens)

    for change in (
        lambda y: sampler.apply_token_bitmask(y, mask),
        lambda y: sampler.filter(y, top_k=5),
    ):
        assert change(odd) is odd
        assert np.array_equal(np.asarray(getattr(odd, "array", odd), np.float32), change(x))
    assert (np.isfinite(x).sum(-1) == 5).all()


def test_float64_values_that_are_kept_keep_their_bits(sampler):
    x = np.array([0.1, 0.7, np.pi])
    assert sampler.filter(x, top_k=2).tolist() == [-np.inf, 0.7, np.pi]


def test_lists_broadcasts_and_saved_bfloat16_are_read(sampler):
    assert sampler.sample([[1, 3, 2], [4, 0, 0]], temperature=0).tokens.tolist() == [1, 0]
    x = logits()
    expected = sampler.sample(np.tile(x, (4, 1)), seed=2).tokens
    assert np.array_equal(sampler.sample(np.broadcast_to(x, (4, V)), seed=2).tokens, expected)
    as_npy_loads_it = np.tile(x, (4, 1)).astype(ml_dtypes.bfloat16).view("V2")
    assert np.array_equal(sampler.sample(as_npy_loads_it, seed=2).tokens, expected)


def test_one_row_and_no_rows_keep_their_shapes(sampler):
    one = sampler.sample(logits(), logprobs=2)
    assert one.tokens.shape == one.status.shape == () and one.top_ids.shape == (2,)
    none = sampler.sample(logits(0), [], logprobs=2, seed=[], history=[], temperature=[])
    assert none.tokens.shape == (0,) and none.top_ids.shape == (0, 2)


def test_masks_in_every_form_agree(sampler):
    x, allowed = logits(4), np.random.default_rng(2).random((4, V)) < 0.1
    words = rows.pack(allowed)
    expected = sampler.sample(x, words, seed=1).tokens
    assert allowed[np.arange(4), expected].all()
    unsigned = words.view(np.uint32)
    forms = [allowed, np.asfortranarray(allowed), allowed.tolist(), words.astype(">i4")]
    for mask in [*forms, unsigned, words.tolist(), unsigned.tolist()]:
        assert np.array_equal(sampler.sample(x, mask, seed=1).tokens, expected)
    shared = sampler.sample(x, words, mask_rows=2, seed=1).tokens
    assert np.array_equal(sampler.sample(x, allowed[2], seed=1).tokens, shared)
    assert allowed[2, shared].all()


def test_out_receives_the_tokens(sampler):
    x = logits(4)
    expected = sampler.sample(x, seed=1).tokens
    for out in (
        np.zeros(4, np.int32),
        np.zeros((4, 1), np.int64),
        np.zeros((4, 7), np.int64)[:, 3],
        np.zeros(4, np.int32)[::-1],
        sampler.empty(4, np.int32),
    ):
        assert sampler.sample(x, seed=1, out=out).tokens is out
        assert np.array_equal(out.ravel(), expected)


def test_out_reuses_a_whole_result_and_nothing_else_does(sampler):
    first = sampler.sample(logits(4), seed=1, logprobs=2)
    tokens = first.tokens.copy()
    second = sampler.sample(logits(4), seed=2, logprobs=2)
    assert np.array_equal(first.tokens, tokens) and not np.array_equal(second.tokens, tokens)
    third = sampler.sample(logits(4), seed=2, logprobs=2, out=first)
    assert third.logprob is first.logprob and np.array_equal(first.logprob, second.logprob)


def test_a_reused_result_reports_its_own_failures(sampler):
    x = logits(4)
    first = sampler.sample(x, temperature=0)
    x[2] = np.nan
    with pytest.raises(lpsd.RowError, match="row 2 is BAD_VALUE") as raised:
        sampler.sample(x, temperature=0, out=first)
    assert raised.value.result.status is first.status and first.tokens[2] == -1


def read_only(x):
    x.flags.writeable = False
    return x


def test_a_read_only_dlpack_export_is_read():
    x = read_only(logits(3))
    assert np.array_equal(lpsd.sample(OnlyDLPack(x), 0.0), x.argmax(axis=1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.sample(np.zeros((2, 3), np.int64)), "logits has dtype int64"),
        (lambda s: s.sample(np.zeros(3, np.complex64)), "logits has dtype complex64"),
        (lambda s: s.sample(np.zeros(3, ml_dtypes.float8_e5m2)), "logits has dtype"),
        (lambda s: s.sample(1.5), "logits is 1.5"),
        (lambda s: s.sample(None), "logits is None"),
        (lambda s: s.sample([[1.0], [1.0, 2.0]]), "lists of one length"),
        (lambda s: s.sample(np.ma.masked_less(logits(), 0)), "masked array"),
        (lambda s: s.sample(np.zeros((2, 0), np.float32)), "logits has 0 tokens"),
        (lambda s: s.sample(np.broadcast_to(logits(), (1 << 33, V))), "limit is 65536"),
        (lambda s: s.sample(logits(2), np.ones((2, V), np.int64)), "bitmask has dtype int64"),
        (lambda s: s.sample(logits(2), np.ones((2, V))), "bitmask has dtype float64"),
        (lambda s: s.sample(logits(3), np.ones((2, V), bool)), "bitmask has 2 rows"),
        (lambda s: s.sample(logits(2), np.ones((2, V), np.int32)), "not packed"),
        (lambda s: s.sample(logits(), [0, 1] * 101 + [0]), "not packed"),
        (lambda s: s.apply_token_bitmask(logits(), np.ones(V, np.uint32)), "not packed"),
        (lambda s: s.sample(logits(), [1 << 32]), "bitmask is"),
        (lambda s: s.sample(logits(2), out=np.zeros(3, np.int64)), r"out has shape \(3,\)"),
        (lambda s: s.sample(logits(2), out=np.zeros(2)), "out has dtype float64"),
        (lambda s: s.sample(logits(2), out=[0, 0]), "out is"),
        (lambda s: s.sample(logits(2), out=read_only(np.zeros(2, int))), "out is read-only"),
        (lambda s: s.filter([1.0, 2.0]), "written in place"),
        (lambda s: s.filter(read_only(logits())), "logits is read-only"),
        (lambda s: s.filter(OnlyDLPack(read_only(logits()))), "logits is read-only"),
        (lambda s: s.empty((2, -1)), "shape is"),
        (lambda s: s.empty((0, 2**70)), "shape is"),
        (lambda s: s.empty(2, "f4,,"), "dtype is"),
        (lambda s: s.empty(2, object), "dtype is"),
        (lambda s: s.empty(2, device="tpu"), "device is 'tpu'"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(call, message):
    with pytest.raises(lpsd.InvalidArgument, match=message):
        call(lpsd.embedded())

"""CUDA arrays without torch, on the stand-in driver. It shows logic, and nothing about a GPU."""

import contextlib
import gc
import pickle
from ctypes import byref, c_int, c_uint64, c_void_p

import ml_dtypes
import numpy as np
import pytest
import rows
from daemons import Daemon, needs_stand_in

import lpsd
from lpsd import _cuda

pytestmark = needs_stand_in
X = rows.logits("prose", 4, 130, np.random.default_rng(0))
MASK = rows.pack(np.random.default_rng(1).random(X.shape) < 0.5)


@pytest.fixture(scope="module")
def gpu_daemon():
    with contextlib.closing(Daemon("--backend", "auto")) as started:
        yield started


@pytest.fixture(params=["embedded", "connected"])
def gpu(request, gpu_daemon):
    with lpsd.embedded() if request.param == "embedded" else gpu_daemon.connect() as opened:
        yield opened


def upload(values):
    """In plain CUDA memory, as another library's array would be."""
    values = np.asarray(values)
    array = lpsd.DeviceArray(_cuda.allocate(values.shape, values.dtype, 0, 0))
    array.copy_from(values)
    return array


class Strided:
    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = array.__cuda_array_interface__ | changes


class OnlyDLPack:
    """NumPy builds the capsule, over device memory that it never reads."""

    def __init__(self, array):
        self.array, self.streams = array, []
        self.__array_interface__ = array.__cuda_array_interface__

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream):
        self.streams.append(stream)
        return np.asarray(self).__dlpack__()


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_results_lie_on_the_logits_device(gpu, dtype):
    x = X.astype(dtype).reshape(2, 2, -1)
    options = {"top_k": np.array([0, 3, 9, 1]), "seed": np.array(5), "temperature": np.ones(1) / 2}
    options |= {"history": x.argmax(-1)[..., None], "presence_penalty": np.arange(4.0)}
    expected = gpu.sample(x, MASK, logprobs=[2, 1, 0, 2], **options)
    own = gpu.empty(x.shape, dtype, device="cuda")
    own.copy_from(x)
    uploaded = {name: upload(value) for name, value in options.items()}
    for result in (
        gpu.sample(own, MASK, logprobs=[2, 1, 0, 2], **options),
        gpu.sample(upload(x), upload(MASK), logprobs=upload([2, 1, 0, 2]), **uploaded),
    ):
        for name in ("tokens", "status", "logprob", "rank", "top_ids", "top_logprobs"):
            assert np.array_equal(getattr(result, name).to_host(), getattr(expected, name))


def test_strides_dlpack_and_tokens_on_the_host(gpu):
    expected, out = gpu.sample(X[::2, :100], seed=1).tokens, np.zeros(2, np.int32)
    gpu.sample(Strided(upload(X), shape=(2, 100), strides=(2 * 130 * 4, 4)), seed=1, out=out)
    assert np.array_equal(out, expected)
    capsule = OnlyDLPack(upload(X[::2, :100]))
    assert np.array_equal(gpu.sample(capsule, seed=1).tokens.to_host(), expected)
    assert capsule.streams == [1]


def test_the_other_operations(gpu):
    x, best = upload(X), X.argmax(axis=1)
    assert gpu.score(x, upload(best)).rank.to_host().tolist() == [1] * 4
    assert np.array_equal(gpu.verify(x, upload(best[:3]), temperature=0).tokens.to_host(), best)
    assert np.array_equal(lpsd.sample(x, 0.0).to_host(), best)
    assert gpu.filter(lpsd.apply_token_bitmask(x, upload(MASK)), top_k=3) is x
    assert np.array_equal(x.to_host(), gpu.filter(X.copy(), MASK, top_k=3))
    with pytest.raises(lpsd.RowError, match="row 1 is BAD_PARAM"):
        gpu.sample(x, top_p=upload([1, -1, 1, 1.0]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shape": (130, 4), "strides": (4, 520)}, "expected contiguous rows"),
        ({"shape": (4, 65), "typestr": "<f8"}, "float64.*expected float32"),
        ({"data": (X.ctypes.data, False)}, "no CUDA memory"),
    ],
)
def test_what_would_take_a_copy_is_refused(changes, message):
    with pytest.raises(lpsd.InvalidArgument, match=message):
        lpsd.embedded().sample(Strided(upload(X), **changes))


def test_a_graph_replays_a_call_and_refuses_what_it_cannot_repeat():
    sampler, x, offset = lpsd.embedded(), upload(X), upload([0])
    stream, graph, runnable = c_void_p(), c_void_p(), c_void_p()
    with _cuda._current(0):
        _cuda._call("cuStreamCreate", byref(stream), 1)
        options = {"temperature": 3, "seed": 1, "offset": offset, "check": False}
        options |= {"cuda_stream": stream.value}
        options["out"] = result = sampler.sample(x, **options)

        gc.collect()  # freeing an earlier test's CUDA array would ruin the capture
        _cuda._call("cuStreamBeginCapture_v2", stream, c_int(0))
        refused = {"check": True, "seed": None, "offset": 3, "out": None, "logprobs": offset}
        for name, value in refused.items():
            with pytest.raises(lpsd.InvalidArgument, match=f"^{name}.*graph"):
                sampler.sample(x, **options | {name: value})
        sampler.sample(x, **options)
        _cuda._call("cuStreamEndCapture", stream, byref(graph))
        _cuda._call("cuGraphInstantiateWithFlags", byref(runnable), graph, c_uint64(0))
        for step in (4, 5):
            offset.copy_from(step)
            _cuda._call("cuGraphLaunch", runnable, stream)
            expected = sampler.sample(X, temperature=3, seed=1, offset=step).tokens
            assert np.array_equal(result.tokens.to_host(), expected)


def test_a_row_error_takes_its_values_to_another_process(gpu):
    with pytest.raises(lpsd.RowError) as raised:
        gpu.sample(upload(np.array([[0, 1], [np.nan, 0]], np.float32)), temperature=0)
    result = pickle.loads(pickle.dumps(raised.value)).result
    assert result.tokens.tolist() == [1, -1] and result.status[1] == lpsd.Status.BAD_VALUE


def test_a_prepared_call_runs_on_cuda_arrays_and_checks_only_if_asked(gpu):
    bad, offset = X.copy(), upload(np.arange(4))
    bad[1] = np.nan
    call = gpu.prepare("sample", upload(X), seed=1, offset=offset, temperature=3)
    offset.copy_from(7)
    expected = gpu.sample(X, MASK, seed=1, offset=7, temperature=3).tokens
    assert np.array_equal(call(3, bitmask=upload(MASK)).tokens.to_host()[:3], expected[:3])
    assert call(logits=upload(bad)).status.to_host()[1] == lpsd.Status.BAD_VALUE
    checked = gpu.prepare("sample", upload(bad), check=True)
    checked(1)
    with pytest.raises(lpsd.RowError, match="1 of 2 rows failed: row 1 is BAD_VALUE"):
        checked(2, status=upload(np.zeros(4, np.int64)))

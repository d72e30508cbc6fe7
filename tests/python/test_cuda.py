"""CUDA arrays without torch, on the stand-in driver. It shows logic, and nothing about a GPU."""

import contextlib
import functools
import gc
import pickle
import sys
import weakref
from ctypes import byref, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from types import SimpleNamespace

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


class Stream:
    """As a model's: its work can be held back, or captured."""

    def __init__(self):
        self.handle, gate = c_void_p(), c_void_p()
        _cuda.call("cuStreamCreate", byref(self.handle), 1)
        _cuda.call("cuMemHostAlloc", byref(gate), c_size_t(4), 0)
        self.ptr, self.gate = self.handle.value, c_uint32.from_address(gate.value)

    def is_idle(self):
        return _cuda.is_done("cuStreamQuery", self.handle)

    def finish(self):
        _cuda.call("cuStreamSynchronize", self.handle)

    def copy(self, target, source):
        _cuda.call(
            "cuMemcpyAsync", address(target), address(source), c_size_t(X.nbytes), self.handle
        )

    @contextlib.contextmanager
    def held_back(self):
        self.gate.value = 0
        _cuda.call("cuStreamWaitValue32_v2", self.handle, byref(self.gate), 1, 0)
        try:
            yield
        finally:
            self.gate.value = 1

    @contextlib.contextmanager
    def capture(self):
        graph = c_void_p()
        _cuda.call("cuStreamBeginCapture_v2", self.handle, c_int(0))
        try:
            yield graph
        finally:
            _cuda.call("cuStreamEndCapture", self.handle, byref(graph))

    def instantiate(self, graph):
        """A function that replays the graph, and waits for it."""
        instance = c_void_p()
        _cuda.call("cuGraphInstantiateWithFlags", byref(instance), graph, c_uint64(0))
        return lambda: (_cuda.call("cuGraphLaunch", instance, self.handle), self.finish())


@pytest.fixture
def stream():
    """The thread has the GPU's context, in the capture mode that every program starts in."""
    _cuda.call("cuCtxPushCurrent_v2", _cuda._primary_context(0))
    yield Stream()
    _cuda.call("cuCtxPopCurrent_v2", byref(c_void_p()))


def address(array):
    return c_uint64(array.__cuda_array_interface__["data"][0])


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


class LikeJax(OnlyDLPack):
    """It also has a read-only interface of version 2, which names no stream."""

    def __init__(self, array):
        super().__init__(array)
        interface = {"shape": array.shape, "typestr": array.dtype.str, "version": 2}
        self.__cuda_array_interface__ = interface | {"data": (address(array).value, True)}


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


def test_a_graph_replays_a_call_and_refuses_what_it_cannot_repeat(stream):
    sampler, x, offset = lpsd.embedded(), upload(X), upload([0])
    options = {"temperature": 3, "seed": 1, "offset": offset, "check": False}
    options |= {"cuda_stream": stream.ptr}
    options["out"] = result = sampler.sample(x, **options)

    with stream.capture() as graph:
        refused = {"check": True, "seed": None, "offset": 3, "out": None, "logprobs": offset}
        for name, value in refused.items():
            with pytest.raises(lpsd.InvalidArgument, match=f"^{name}.*graph"):
                sampler.sample(x, **options | {name: value})
        sampler.sample(x, **options)
    replay = stream.instantiate(graph)
    for step in (4, 5):
        offset.copy_from(step)
        replay()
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


def test_an_old_interface_gives_way_to_dlpack(stream):
    sampler, x = lpsd.embedded(), LikeJax(upload(X))
    tokens = sampler.sample(x, temperature=0, cuda_stream=stream.ptr).tokens
    assert x.streams == [stream.ptr]
    assert np.array_equal(tokens.to_host(), X.argmax(axis=1))
    with pytest.raises(lpsd.InvalidArgument, match="read-only"):
        sampler.filter(x, top_k=1)


@pytest.mark.parametrize("prepared", [False, True])
def test_another_streams_array_is_awaited_and_held_until_the_launch_has_run(stream, prepared):
    sampler, producer = lpsd.embedded(), Stream()
    source, zeros, late = upload(X), upload(0 * X), upload(0 * X)
    options = {"temperature": 0, "check": False, "cuda_stream": stream.ptr}
    options["out"] = result = sampler.sample(zeros, **options)
    call = sampler.prepare("sample", zeros, **options) if prepared else sampler.sample
    stream.finish()

    logits = Strided(late, stream=producer.ptr)
    alive = weakref.ref(logits)
    with stream.held_back():
        with producer.held_back():
            producer.copy(late, source)
            call(logits=logits, **{} if prepared else options)
            producer.copy(late, zeros)  # it must not overtake the launch
            del logits
        lpsd._streams.release_finished()
        assert alive() is not None
    producer.finish()
    assert stream.is_idle()
    assert np.array_equal(result.tokens.to_host(), X.argmax(axis=1))
    lpsd.empty_cache()
    assert alive() is None


def test_a_launch_waits_for_the_stream_that_writes_its_logits(stream):
    sampler, producer, source, late = lpsd.embedded(), Stream(), upload(X), upload(0 * X)
    options = {"temperature": 0, "check": False, "cuda_stream": stream.ptr}
    options["out"] = result = sampler.sample(late, **options)
    later, spare = Stream(), upload(X)
    with producer.held_back():
        producer.copy(late, source)
        sampler.sample(Strided(late, stream=producer.ptr), **options)
        for _ in range(20):  # time enough for a launch that does not wait
            later.copy(spare, source)
            later.finish()
        assert not stream.is_idle()
    assert np.array_equal(result.tokens.to_host(), X.argmax(axis=1))


def test_a_foreign_array_is_let_go_at_once_after_a_checked_call():
    logits = Strided(upload(X))
    alive = weakref.ref(logits)
    lpsd.embedded().sample(logits)
    del logits
    assert alive() is None


def test_garbage_collection_leaves_a_capture_valid(gpu, stream):
    sampler = lpsd.embedded()
    garbage = [sampler.sample(upload(X)), sampler.empty(4, device="cuda"), sampler]
    garbage += [gpu.empty(4, device="cuda"), garbage]
    addresses = [address(array).value for array in (garbage[0].tokens, garbage[1], garbage[3])]
    with stream.capture():
        del sampler, garbage
        gc.collect()
    assert [_cuda.device_of("freed", freed, 0) for freed in addresses] == [0, 0, 0]
    lpsd.empty_cache()
    for freed in addresses:
        with pytest.raises(lpsd.InvalidArgument, match="no CUDA memory"):
            _cuda.device_of("freed", freed, 0)


def test_logits_that_the_capture_itself_allocates(stream):
    sampler, source, pooled = lpsd.embedded(), upload(X), c_uint64()
    options = {"temperature": 0, "seed": 1, "offset": upload([0]), "check": False}
    options["out"] = result = sampler.sample(upload(0 * X), **options)
    result.tokens.to_host()
    with stream.capture() as graph:
        _cuda.call("cuMemAllocAsync", byref(pooled), c_size_t(X.nbytes), stream.handle)
        logits = Strided(source, data=(pooled.value, False), stream=stream.ptr)
        stream.copy(logits, source)
        sampler.sample(logits, **options)
        _cuda.call("cuMemFreeAsync", pooled, stream.handle)
    stream.instantiate(graph)()
    assert np.array_equal(result.tokens.to_host(), X.argmax(axis=1))


def test_a_capture_refuses_to_freeze_an_unseeded_coin(stream):
    sampler, x = lpsd.embedded(), upload(X)
    options = {"xtc_probability": 0.5, "check": False, "cuda_stream": stream.ptr}
    sampler.filter(x, **options)
    with stream.capture():
        with pytest.raises(lpsd.InvalidArgument, match="seed is absent while a CUDA graph"):
            sampler.filter(x, **options)
        sampler.filter(x, seed=1, **options)


def server_options():
    """On the host: per-slot columns, some of which need scratch memory."""
    options = {"slots": [2, 0, 3, 1], "temperature": [0.5, 1, 2, 3], "top_k": [0, 9, 0, 50]}
    options |= {"offset": [0, 1, 2, 3], "history": X.argsort()[:, -3:], "min_p": [0.0] * 4}
    options |= {"presence_penalty": [2.0, 0, 1, 0], "typical_p": [1, 1, 0.5, 1], "seed": [7] * 4}
    return {name: np.asarray(value) for name, value in options.items()}


def on_device(options):
    return {name: upload(value) for name, value in options.items()}


@pytest.mark.parametrize("named_stream", [False, True])
@pytest.mark.parametrize("seeded", [False, True])
def test_a_prepared_launch_takes_at_most_four_driver_calls(stream, named_stream, seeded):
    sampler, x, options = lpsd.embedded(), upload(X), on_device(server_options())
    options |= {"cuda_stream": stream.ptr} if named_stream else {}
    options |= {} if seeded else {"seed": None}
    workspace = upload(np.zeros(sampler.workspace_size("sample", x, **options), np.uint8))
    call = sampler.prepare("sample", x, upload(MASK), workspace=workspace, **options)
    count = _cuda._driver().cuStandinCallCount
    call()
    before = count()
    call(3)
    assert count() - before == (3 if seeded else 4)
    if seeded:
        expected = sampler.sample(X, MASK, **server_options()).tokens
        assert np.array_equal(call.result.tokens.to_host(), expected)
    stream.finish()


def test_a_graph_with_a_workspace_has_many_instances(stream):
    sampler, x = lpsd.embedded(), upload(X)
    options = on_device(server_options()) | {"cuda_stream": stream.ptr}
    size = sampler.workspace_size("sample", x, **options)
    call = sampler.prepare("sample", x, **options)
    with stream.capture() as allocating:
        call()
    stream.instantiate(allocating)
    with pytest.raises(lpsd.Error, match="cuGraphInstantiate"):
        stream.instantiate(allocating)

    half = upload(np.zeros(size // 2, np.uint8))
    with stream.capture() as graph:
        call(workspace=half)
    for replay in [stream.instantiate(graph) for _ in range(2)]:
        call.result.tokens.copy_from(-1)
        replay()
        expected = sampler.sample(X, **server_options()).tokens
        assert np.array_equal(call.result.tokens.to_host(), expected)


def test_a_workspace_changes_no_token_wherever_the_call_runs(gpu):
    options, workspace = server_options(), upload(np.zeros(1 << 20, np.uint8))
    expected = gpu.sample(X, **options).tokens
    assert gpu.workspace_size("sample", X, **options) == 0
    assert gpu.workspace_size("sample", upload(X), top_k=5) == 0
    assert (gpu.workspace_size("sample", upload(X), **options) == 0) == gpu._connected
    for given in (workspace, np.empty(0, np.uint8)):
        assert np.array_equal(gpu.sample(X, workspace=given, **options).tokens, expected)
        tokens = gpu.sample(upload(X), workspace=given, **options).tokens
        assert np.array_equal(tokens.to_host(), expected)


def test_a_bad_workspace_is_refused_with_the_cause():
    sample = functools.partial(lpsd.embedded().sample, upload(X), **server_options())
    small = upload(np.zeros(64, np.uint8))
    for workspace, cause in [
        (small, r"has 64 bytes, but one output needs \d+"),
        (np.zeros(64, np.uint8), "must be one row of CUDA memory"),
        (upload(X), "has type f32; it takes u8"),
        (Strided(small, shape=(32,), strides=(2,)), "expected a dense, writable array"),
    ]:
        with pytest.raises(lpsd.InvalidArgument, match=f"^workspace.*{cause}"):
            sample(workspace=workspace)


def test_warming_up(gpu):
    for device in ("cpu", "cuda", 0):
        gpu.warm_up(device)
    with pytest.raises(lpsd.InvalidArgument, match="no GPU 7"):
        gpu.warm_up("cuda:7")
    if gpu._connected:
        with pytest.raises(lpsd.InvalidArgument, match="serves another"):
            gpu.warm_up("cuda:1")


class Tensor:
    """What lpsd asks of a dense CUDA tensor. No torch for the CPU can make a real one."""

    is_cuda, is_cpu, __dlpack__ = True, False, None

    def __init__(self, values):
        self.array, self.dtype, self.shape = upload(values), f"torch.{values.dtype}", values.shape
        self.steps = tuple(stride // values.itemsize for stride in values.strides)

    def data_ptr(self):
        return address(self.array).value

    def stride(self):
        return self.steps

    def get_device(self):
        return 0

    def is_contiguous(self):
        return True

    def is_inference(self):
        return True


@pytest.fixture
def greedy_tensors(stream, monkeypatch):
    """Keywords for a call on such tensors, while `stream` is torch's current one."""
    torch = SimpleNamespace(
        Tensor=Tensor,
        _C=SimpleNamespace(_cuda_getCurrentRawStream=lambda device: stream.ptr),
        autograd=SimpleNamespace(graph=SimpleNamespace(increment_version=lambda tensors: None)),
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    out = lpsd.Result(Tensor(np.zeros(4, np.int64)), Tensor(np.zeros(4, np.int32)), None)
    lpsd.embedded().warm_up(0)
    return {"temperature": Tensor(np.zeros(4)), "seed": 1, "out": out, "check": False}


def test_a_prepared_run_on_tensors_takes_three_driver_calls_on_torchs_stream(
    stream, greedy_tensors
):
    call, logits = lpsd.embedded().prepare("sample", Tensor(0 * X), **greedy_tensors), Tensor(-X)
    count, tokens = _cuda._driver().cuStandinCallCount, call.result.tokens.array
    call(logits=logits)
    stream.finish()
    late = upload(X)
    with stream.held_back():
        stream.copy(logits.array, late)
        before = count()
        call(logits=logits)
        assert count() - before == 3
    stream.finish()
    assert np.array_equal(tokens.to_host(), X.argmax(axis=1))


@pytest.mark.parametrize("named_in", ["call", "prepare", "run"])
def test_a_named_stream_follows_torchs_and_holds_its_tensors(stream, greedy_tensors, named_in):
    sampler, side, source, logits = lpsd.embedded(), Stream(), upload(X), Tensor(0 * X)
    named, memory, alive = {"cuda_stream": side.ptr}, logits.array, weakref.ref(logits)
    prepare = functools.partial(sampler.prepare, "sample", Tensor(0 * X), **greedy_tensors)
    call = {
        "call": functools.partial(sampler.sample, **greedy_tensors, **named),
        "prepare": prepare(**named),
        "run": functools.partial(prepare(), **named),
    }[named_in]
    with stream.held_back():
        stream.copy(memory, source)
        call(logits=logits)
        del logits
        assert alive() is not None
    side.finish()
    assert np.array_equal(greedy_tensors["out"].tokens.array.to_host(), X.argmax(axis=1))
    lpsd.empty_cache()
    assert alive() is None

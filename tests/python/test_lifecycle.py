"""Samplers over time: closing, threads, fork, signals, deadlines and the daemon's death."""

import contextlib
import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from daemons import PATIENCE_S, wait_until

import lpsd

FLAT = np.zeros((4, 1000), np.float32)
both_transports = pytest.mark.parametrize("transport", ["ring", "socket"])


@contextlib.contextmanager
def soon(function, *arguments):
    """Calls it from another thread while the body waits."""
    timer = threading.Timer(0.1, function, arguments)
    timer.start()
    try:
        yield
    finally:
        timer.join()


def test_importing_loads_nothing_optional():
    code = "import lpsd, sys; lpsd.sample([1.0]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "lpsd" in loaded and not {"torch", "ml_dtypes", "llguidance", "asyncio"} & set(loaded)


def test_an_absent_daemon_is_named(tmp_path, monkeypatch):
    with pytest.raises(lpsd.Unavailable, match=r"absent\.sock") as raised:
        lpsd.connect(tmp_path / "absent.sock")
    assert raised.value.retryable
    monkeypatch.setenv("LPSD_SOCKET", str(tmp_path / "named.sock"))
    with pytest.raises(lpsd.Unavailable, match=r"named\.sock"):
        lpsd.connect()


def test_a_sampler_describes_itself(sampler):
    assert sampler.describe()["version"] == lpsd.__version__


def test_a_buffer_outlives_its_sampler(sampler):
    row = sampler.empty((2, 1 << 16))[1]
    row[:] = 3
    sampler.close()
    sampler.close()
    gc.collect()
    assert row.sum() == 3 << 16
    with pytest.raises(lpsd.InvalidArgument, match="closed"):
        sampler.sample(row)


def test_dropped_samplers_and_buffers_release_everything(daemon):
    def held():
        maps = Path("/proc/self/maps").read_text()
        return len(os.listdir("/proc/self/fd")), maps.count("memfd:")

    def use():
        for sampler in (daemon.connect(), lpsd.embedded(2)):
            x = sampler.empty((4, 1000))
            x[:] = 0
            sampler.sample(x)

    gc.collect()
    use()
    before = held()
    for _ in range(10):
        use()
    assert held() == before


def test_threads_share_a_sampler(sampler):
    def draw(seed):
        return [sampler.sample(FLAT, seed=seed, offset=i).tokens.tolist() for i in range(25)]

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(draw, range(6))) == [draw(seed) for seed in range(6)]


@both_transports
def test_another_thread_runs_during_a_wait_and_may_close_the_sampler(start_daemon, transport):
    daemon = start_daemon()
    sampler = daemon.connect(transport=transport)
    sampler.sample(FLAT)
    daemon.pause()
    with soon(sampler.close), pytest.raises(lpsd.InvalidArgument, match="closed"):
        sampler.sample(FLAT)


def other_threads_sleep():
    """ASan does not hold its allocator's locks across fork, so a busy thread can hang the child."""
    states = []
    for stat in Path("/proc/self/task").glob("*/stat"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has ended
            states.append(stat.read_text().rpartition(") ")[2][0])
    return len(states) - states.count("S") == 1


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_opens_its_own_and_leaves_the_parent_alone(sampler, daemon):
    expected = sampler.sample(FLAT, seed=0).tokens
    assert np.array_equal(lpsd.sample(FLAT), expected)
    buffers = [sampler.empty(FLAT.shape)]

    def child():
        with pytest.raises(lpsd.InvalidArgument, match="fork"):
            sampler.sample(FLAT)
        buffers.clear()
        sampler.close()
        assert np.array_equal(lpsd.sample(FLAT), expected)
        assert np.array_equal(daemon.connect().sample(FLAT, seed=0).tokens, expected)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    wait_until(other_threads_sleep, "the other threads to sleep")
    process.start()
    process.join(PATIENCE_S)
    assert process.exitcode == 0
    buffers[0][:] = 0
    assert np.array_equal(sampler.sample(buffers[0], seed=0).tokens, expected)


def assert_ctrl_c_ends(wait):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as raised, soon(os.kill, os.getpid(), signal.SIGINT):
            wait()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert raised.value.__context__ is None  # no Timeout came first


def test_ctrl_c_ends_the_waits_of_setting_up(start_daemon):
    daemon = start_daemon()
    sampler = daemon.connect(timeout=None)
    tokenizer = sampler.tokenizer([b"a", b""], eos=1)
    daemon.pause()
    assert_ctrl_c_ends(lambda: daemon.connect(timeout=None))
    assert_ctrl_c_ends(lambda: sampler.empty(4))
    assert_ctrl_c_ends(lambda: sampler.tokenizer([b"b", b""], eos=1))
    assert_ctrl_c_ends(lambda: sampler.constraint(tokenizer, regex="aa"))
    assert_ctrl_c_ends(sampler.describe)
    daemon.resume()
    assert sampler.constraint(tokenizer, regex="a").mask().tolist() == [1]
    wait_until(lambda: all(t.name != "lpsd" for t in threading.enumerate()), "the calls to end")


@both_transports
def test_a_deadline_or_ctrl_c_ends_a_wait_and_nothing_is_written_later(start_daemon, transport):
    daemon = start_daemon()
    sampler = daemon.connect(transport=transport)
    out = sampler.empty(4, np.int64)
    expected = sampler.sample(FLAT, seed=1).tokens
    out[:] = -7
    daemon.pause()
    for _ in ("in flight", "while a new buffer is being registered"):
        assert_ctrl_c_ends(lambda: sampler.sample(FLAT, out=out))
    with pytest.raises(lpsd.Timeout):
        sampler.sample(FLAT, out=out, timeout=0.3)
    daemon.resume()
    assert np.array_equal(sampler.sample(FLAT, seed=1).tokens, expected)
    assert (out == -7).all()


@both_transports
def test_a_sampler_and_its_buffers_survive_a_restart(start_daemon, transport):
    daemon = start_daemon()
    sampler = daemon.connect(transport=transport)
    x = sampler.empty((4, 1000))
    x[:] = np.random.default_rng(0).normal(size=x.shape)
    first = sampler.sample(x)
    daemon.kill()
    with pytest.raises(lpsd.Unavailable):
        sampler.sample(x)
    daemon.start()
    assert np.array_equal(sampler.sample(x, seed=first.seed).tokens, first.tokens)


def test_announcing_a_call_changes_no_token_and_never_waits(start_daemon):
    daemon, x = start_daemon(), np.arange(9, dtype=np.float32)
    for sampler in (lpsd.embedded(), daemon.connect()):
        daemon.pause()
        for seconds in (0, 0.001, 1e30):
            sampler.announce(seconds)
        daemon.resume()
        assert sampler.sample(x, top_k=1).tokens == 8
        with pytest.raises(lpsd.InvalidArgument, match="seconds is -1"):
            sampler.announce(-1)

"""The real kernel source, daemon and client on the stand-in driver, which is no GPU."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from daemons import PATIENCE_S, PROGRAMS

import lpsd

ROOT = Path(__file__).parents[2]
OUT = PROGRAMS.resolve().parent
LOGITS = np.random.default_rng(0).normal(size=(3, 200)).astype(np.float32)
CONFORMANCE_PATIENCE_S = 900
# The C programs bring their own sanitizer, which also looks for leaks.
PLAIN_ENV = {k: v for k, v in os.environ.items() if k not in ("LD_PRELOAD", "ASAN_OPTIONS")}


def run(*command, **env):
    options = {"capture_output": True, "text": True, "timeout": 2 * PATIENCE_S}
    return subprocess.run(command, cwd=OUT, env=PLAIN_ENV | env, check=False, **options)


def tokens_of(sampler):
    return sampler.sample(LOGITS, top_p=0.9, seed=5).tokens.tolist()


@pytest.mark.parametrize("name", run(OUT / "tests/gpu-check", "list").stdout.split())
def test_the_bundles_check(name):
    ended = run(OUT / "tests/gpu-check", name)
    assert ended.returncode == 0, ended.stdout + ended.stderr


@pytest.mark.parametrize(("sm", "blocks"), [("80", 1), ("90", 8)])
def test_clusters_are_used_where_the_gpu_has_them(sm, blocks):
    ended = run(OUT / "tests/gpu-check", "self-check", STANDIN_SM=sm)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    assert ended.stdout == f"the most blocks in a cluster: {blocks}\n"


UNUSABLE = [
    ({"STANDIN_GPUS": "0"}, "finds no GPU"),
    ({"STANDIN_INEXACT": "1"}, "disagrees with the CPU"),
]


@pytest.mark.parametrize(("env", "reason"), UNUSABLE)
def test_cuda_without_a_usable_gpu_exits_with_the_reason(tmp_path, env, reason):
    ended = run(PROGRAMS / "lpsd", "--socket", tmp_path / "s", "--backend", "cuda", **env)
    assert ended.returncode > 0
    assert reason in ended.stderr


@pytest.mark.parametrize(("env", "reason"), UNUSABLE)
def test_auto_without_a_usable_gpu_serves_on_the_cpu(start_daemon, env, reason):
    daemon = start_daemon("--backend", "auto", env=env)
    with daemon.connect() as sampler, lpsd.embedded() as cpu:
        assert tokens_of(sampler) == tokens_of(cpu)
        with pytest.raises(lpsd.Unsupported):
            sampler.sample(sampler.empty((1, 8), np.float32, device="cuda"))
    assert reason in daemon.log()


@pytest.mark.parametrize(
    ("device", "reason"),
    [
        ("2", "there is no GPU 2"),
        ("GPU-b", "no GPU has the UUID GPU-b"),
        ("GPU-a", "more than one GPU"),
        ("first", '"first"'),
    ],
)
def test_a_device_that_is_not_there(tmp_path, device, reason):
    ended = run(
        PROGRAMS / "lpsd", "--socket", tmp_path / "s", "--backend", "cuda", "--device", device
    )
    assert ended.returncode > 0
    assert reason in ended.stderr


@pytest.mark.parametrize("device", ["1", "GPU-A1a1"])
def test_the_daemon_serves_only_its_device(start_daemon, device):
    daemon = start_daemon("--backend", "cuda", "--device", device)
    with daemon.connect() as sampler, lpsd.embedded() as cpu:
        logits = sampler.empty(LOGITS.shape, np.float32, device="cuda:1")
        logits.copy_from(LOGITS)
        assert sampler.sample(logits, top_p=0.9, seed=5).tokens.to_host().tolist() == tokens_of(cpu)
        with pytest.raises(lpsd.InvalidArgument, match=r"GPU-a0a0.*serves another"):
            sampler.sample(sampler.empty((1, 8), np.float32, device="cuda:0"))


@pytest.mark.parametrize("ipc", ["descriptor", "handle"])
def test_the_two_sides_may_number_their_gpus_differently(start_daemon, monkeypatch, ipc):
    monkeypatch.setenv("LPSD_CUDA_IPC", ipc)
    daemon = start_daemon("--backend", "cuda", "--device", "1", env={"STANDIN_FIRST": "1"})
    with daemon.connect() as sampler, lpsd.embedded() as cpu:
        logits = sampler.empty(LOGITS.shape, np.float32, device="cuda:0")
        logits.copy_from(LOGITS)
        assert sampler.sample(logits, top_p=0.9, seed=5).tokens.to_host().tolist() == tokens_of(cpu)


def test_an_embedded_sampler_refuses_a_gpu_that_disagrees_with_the_cpu():
    script = """if True:
        import lpsd, pytest
        sampler = lpsd.embedded()
        logits = sampler.empty((1, 8), "float32", device="cuda")
        for use in (lambda: sampler.sample(logits), sampler.warm_up):
            with pytest.raises(lpsd.Unsupported, match="disagrees with the CPU"):
                use()
        assert sampler.sample([0.0, 1.0], temperature=0).tokens == 1"""
    ended = run(sys.executable, "-c", script, **os.environ, STANDIN_INEXACT="1")
    assert ended.returncode == 0, ended.stderr


def test_a_fatal_error_fails_the_request_and_ends_the_daemon(start_daemon, tmp_path):
    fault = tmp_path / "fault"
    daemon = start_daemon("--backend", "cuda", env={"STANDIN_FAULT": str(fault)})
    with daemon.connect() as sampler:
        before = tokens_of(sampler)
        fault.touch()
        with pytest.raises(lpsd.Unavailable):
            tokens_of(sampler)
        assert daemon.process.wait(PATIENCE_S) > 0
        assert "CUDA_ERROR_ILLEGAL_ADDRESS" in daemon.log()
        fault.unlink()
        daemon.start()
        assert tokens_of(sampler) == before


def test_device_memory_is_out_of_the_hosts_reach():
    """Otherwise the other tests would miss host code that reads through a device address."""
    script = """if True:
        import ctypes, lpsd
        array = lpsd.embedded().empty((4,), "float32", device="cuda")
        print("allocated", flush=True)
        ctypes.string_at(array.__cuda_array_interface__["data"][0], 4)"""
    ended = run(sys.executable, "-c", script, **os.environ)
    assert ended.stdout == "allocated\n"
    assert ended.returncode != 0
    assert ended.returncode < 0 or "SEGV" in ended.stderr


def test_conformance_gives_the_cpus_digest(start_daemon):
    daemon = start_daemon("--backend", "cuda")
    path = os.pathsep.join([os.environ["PYTHONPATH"], str(ROOT / "tests/conformance")])
    subprocess.run(
        [sys.executable, ROOT / "tests/gpu/digests.py", daemon.socket],
        env=os.environ | {"PYTHONPATH": path},
        timeout=CONFORMANCE_PATIENCE_S,
        check=True,
    )

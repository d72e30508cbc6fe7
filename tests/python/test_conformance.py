"""tests/conformance/check.py, on every instruction set, thread count and transport at once."""

import contextlib
import dataclasses
import hashlib
import itertools
import platform
from pathlib import Path

import check
import numpy as np
import pytest
import trials
from daemons import Daemon

import lpsd

# For each of check.py's sets, its digest, which never changes: users keep seeds. Then the digest of
# the logits that it made, which depend on NumPy's generators and exp.
PINNED = {
    "first": ("d7e4ef0bacc82063", "a6a0ddc85c459201"),
    "serving": ("4554ecc5ca9f37af", "679f5d03b9e5193b"),
    "rules": ("87e70dafdc62faba", "408de3e00eb671ea"),
    "cuts": ("3071ccc71917f1cd", "336bbd8193fea02c"),
}


def instruction_sets():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    found = {
        "scalar": True,
        "neon": platform.machine() == "aarch64",
        "avx2": {"avx2", "fma", "f16c"} <= flags,
        "avx512": {"avx512f", "avx512bw", "avx512dq", "avx512vl"} <= flags,
    }
    return [name for name, present in found.items() if present]


def bits(result):
    if not dataclasses.is_dataclass(result):
        return result.tobytes()
    return [np.asarray(getattr(result, f.name)).tobytes() for f in dataclasses.fields(result)]


class Chorus:
    """Makes each call on every sampler, and requires the same bits from all. That costs one run
    of check.py's slow reference, where a run for each sampler would cost many."""

    def __init__(self, samplers):
        self.first, *self.others = samplers
        self.empty = self.others[-1].empty
        self.inputs = hashlib.sha256()

    def __getattr__(self, operation):
        def call(logits, *arguments, **options):
            self.inputs.update(logits.tobytes())
            in_place = operation in ("filter", "apply_token_bitmask")
            copies = [logits.copy() if in_place else logits for _ in self.others]
            result = getattr(self.first, operation)(logits, *arguments, **options)
            if operation in ("sample", "verify"):
                options["seed"] = result.seed
            for sampler, copy in zip(self.others, copies):
                again = getattr(sampler, operation)(copy, *arguments, **options)
                assert bits(again) == bits(result), f"{operation}: {sampler.describe()}"
            return result

        return call


@pytest.fixture(scope="module")
def samplers():
    found, transports = [lpsd.embedded(1), lpsd.embedded(2)], itertools.cycle(("ring", "socket"))
    with contextlib.ExitStack() as stack:
        for isa, threads in itertools.product(instruction_sets(), (1, 2)):
            daemon = Daemon("--threads", threads, env={"LPSD_ISA": isa})
            stack.callback(daemon.close)
            found.append(daemon.connect(transport=next(transports)))
        yield found


@pytest.mark.parametrize("name", check.SETS)
def test_every_group_passes_with_one_digest_everywhere(name, samplers, monkeypatch):
    chorus, (digest, inputs) = Chorus(samplers), PINNED[name]
    monkeypatch.setattr(trials, "digest", hashlib.sha256())
    for group in check.SETS[name]:
        verdicts = list(group(chorus, np.random.default_rng(0)))
        assert verdicts and [detail for holds, detail in verdicts if not holds] == []
    if (found := chorus.inputs.hexdigest()[:16]) != inputs:
        pytest.skip(f"all passed, but this NumPy makes other logits ({found}) than those pinned")
    assert trials.digest.hexdigest()[:16] == digest

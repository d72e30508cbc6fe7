"""As a container's process 1, the daemon inherits the children of a grammar worker that dies."""

import ctypes
import functools
import os
import signal
import subprocess
from pathlib import Path

from daemons import wait_until

PR_SET_CHILD_SUBREAPER = 36


def children(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(word) for path in lists for word in path.read_text().split()]


def test_orphans_are_reaped(start_daemon, monkeypatch):
    # A subreaper inherits orphans as process 1 does, and needs no privilege.
    adopt = functools.partial(ctypes.CDLL(None).prctl, PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    monkeypatch.setattr(subprocess, "Popen", functools.partial(subprocess.Popen, preexec_fn=adopt))
    daemon = start_daemon()
    with daemon.connect() as sampler:
        tokenizer = sampler.tokenizer([b"a", b"b", None], eos=2)
        constraint = sampler.constraint(tokenizer, regex="ab")
        [worker] = children(daemon.pid)
        orphans = children(worker)
        assert orphans
        os.kill(worker, signal.SIGKILL)
        wait_until(lambda: worker not in children(daemon.pid), "the worker to be reaped")
        constraint.commit([0])
        constraint.close()
    for orphan in orphans:
        wait_until(lambda pid=orphan: not Path(f"/proc/{pid}").exists(), "an orphan to be reaped")

"""Runs a daemon under clients that come, go, blunder and get killed, and watches for growth.

The time is split into rounds, of which the first is a warm-up. After each, the daemon and its
grammar processes are measured at rest. One client stays connected throughout. Now and then the
daemon is stopped for a moment, which sends the clients that have a fallback there and back.
"""

import argparse
import contextlib
import logging
import mmap
import os
import random
import signal
import time
import traceback
from collections import Counter
from pathlib import Path

import numpy as np
from daemons import PATIENCE_S, Daemon
from workload import Workload

CACHED_GRAMMARS = 4
KILL_CHANCE = 0.05  # for each client, at each step of the resident one
PAUSE_CHANCE = 0.01  # likewise, for the daemon
STALL_SECONDS = 0.05
SETTLE_SECONDS = 30
ROUND_SECONDS = 60
MIN_ROUNDS = 4
# How far each figure may rise above the warm-up's. The allocator keeps some of what it was given.
MARGINS = {"processes": 0, "threads": 0, "descriptors": 0, "mappings": 16, "memory_kb": 16384}


def family(pid):
    yield pid
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in children.read_text().split():
            yield from family(int(child))


def measure(daemon):
    """Sums over the daemon and its descendants, or None if one of them ended meanwhile."""
    usage = Counter()
    try:
        for pid in family(daemon):
            proc = Path(f"/proc/{pid}")
            status = dict(line.split(":", 1) for line in (proc / "status").read_text().splitlines())
            usage["processes"] += 1
            usage["threads"] += int(status["Threads"])
            usage["descriptors"] += len(os.listdir(proc / "fd"))
            usage["mappings"] += len((proc / "maps").read_text().splitlines())
            usage["memory_kb"] += int(status["RssAnon"].split()[0])
    except (OSError, KeyError):  # a zombie's files are root's, and name no memory
        return None
    return usage


def grown(usage, baseline):
    return [name for name, margin in MARGINS.items() if usage[name] > baseline[name] + margin]


class Soak:
    def __init__(self, options, daemon):
        self.daemon = daemon
        self.rng = random.Random(options.seed)
        self.workload = Workload(options.seed)
        self.pids = [0] * options.clients
        # Each has a counter for each client's slot, and a last one for the resident client.
        counters = np.frombuffer(mmap.mmap(-1, 16 * (options.clients + 1)), np.int64)
        self.checked, self.fallen_back = counters.reshape(2, -1)
        self.started = self.killed = 0
        self.resident = daemon.connect()

    def client(self, slot, rng):
        fallback = {"fallback": True, "stall": STALL_SECONDS} if slot % 2 else {}
        sampler = self.daemon.connect(transport=rng.choice(["ring", "socket"]), **fallback)
        for _ in range(rng.randrange(1, 40)):
            self.checked[slot] += self.workload.step(sampler, rng)
        if fallback:
            self.fallen_back[slot] += sampler.fallback_state.calls
        if rng.random() < 0.5:
            sampler.close()

    def start(self, slot):
        rng = random.Random(self.rng.getrandbits(64))
        self.started += 1
        self.pids[slot] = os.fork()
        if self.pids[slot]:
            return
        try:
            self.client(slot, rng)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)

    def reap(self, slot, kill):
        if kill:
            os.kill(self.pids[slot], signal.SIGKILL)
        pid, status = os.waitpid(self.pids[slot], 0 if kill else os.WNOHANG)
        if not pid:
            return
        self.pids[slot] = 0
        code = os.waitstatus_to_exitcode(status)
        if kill and code == -signal.SIGKILL:
            self.killed += 1
        elif code:
            raise SystemExit(f"a client failed with status {code}")

    def stall(self):
        self.daemon.pause()
        time.sleep(self.rng.uniform(1, 4) * STALL_SECONDS)
        self.daemon.resume()

    def has_done_all(self):
        return self.killed and self.checked[:-1].any() and self.fallen_back.any()

    def churn(self, seconds):
        """Goes on past its time until clients have been killed, checked tokens and fallen back."""
        end = time.monotonic() + seconds
        try:
            while time.monotonic() < end or not self.has_done_all():
                if time.monotonic() > end + PATIENCE_S:
                    raise SystemExit("the clients make no progress")
                for slot, pid in enumerate(self.pids):
                    if pid:
                        self.reap(slot, kill=self.rng.random() < KILL_CHANCE)
                    else:
                        self.start(slot)
                self.checked[-1] += self.workload.step(self.resident, self.rng)
                time.sleep(self.rng.uniform(0, 0.02))
                if self.rng.random() < PAUSE_CHANCE:
                    self.stall()
        finally:
            for slot, pid in enumerate(self.pids):
                if pid:
                    self.reap(slot, kill=True)

    def rest(self, baseline):
        """The daemon's usage, once it has let go of the dead clients or had the time to."""
        self.workload.cover(self.resident)
        deadline, last = time.monotonic() + SETTLE_SECONDS, None
        while True:
            usage = measure(self.daemon.pid)
            steady = usage and usage == last and not (baseline and grown(usage, baseline))
            if steady or (usage and time.monotonic() > deadline):
                return usage
            if self.daemon.process.poll() is not None or time.monotonic() > deadline + PATIENCE_S:
                raise SystemExit(f"the daemon ended, or cannot be measured:\n{self.daemon.log()}")
            last = usage
            time.sleep(0.1)

    def run(self, seconds):
        rounds = max(MIN_ROUNDS, round(seconds / ROUND_SECONDS))
        names = ["clients", "killed", "tokens", "fallen back", *MARGINS]
        print("round", *(f"{name:>11}" for name in names))
        baseline = None
        for number in range(rounds):
            self.churn(seconds / rounds)
            usage = self.rest(baseline)
            figures = [self.started, self.killed, self.checked.sum(), self.fallen_back.sum()]
            figures += map(usage.get, MARGINS)
            print(f"{number:5}", *(f"{figure:11}" for figure in figures), flush=True)
            baseline = baseline or usage
            if grown(usage, baseline):
                raise SystemExit(f"the daemon's {' and '.join(grown(usage, baseline))} grew")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--clients", type=int, default=4)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    logging.getLogger("lpsd").setLevel(logging.ERROR)  # each fallback is a warning

    with contextlib.closing(Daemon("--grammar-cache", CACHED_GRAMMARS)) as daemon:
        Soak(options, daemon).run(options.seconds)
    print(f"{options.seconds:g} s of soak: no wrong token, and no growth")


if __name__ == "__main__":
    main()

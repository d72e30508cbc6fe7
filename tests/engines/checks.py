"""What must hold of any server that samples with lpsd."""

import itertools
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from daemons import PROGRAMS, wait_until

import lpsd

PROMPT = "The cat sat on the mat, and the cat sat on"
# distilgpt2 is less sure how this one goes on, so a penalty changes its text.
OPEN_PROMPT = "The cat sat on"
TOP = 5


def assert_same_logprobs(ours, stock, tolerance=2e-3):
    """Compares two choices of the completions endpoint."""
    assert ours.logprobs.tokens == stock.logprobs.tokens
    expected = pytest.approx(stock.logprobs.token_logprobs, abs=tolerance)
    assert ours.logprobs.token_logprobs == expected
    for our_top, stock_top in zip(ours.logprobs.top_logprobs, stock.logprobs.top_logprobs):
        assert len(our_top) == len(stock_top)
        assert _possible(our_top) == pytest.approx(_possible(stock_top), abs=tolerance)


def _possible(top):
    """Which ids stand for the impossible tokens is arbitrary."""
    return {token: value for token, value in top.items() if value > -9000}


def assert_lpsd_drew(steps, seed, first_offset, draw="race"):
    """Draws again from each step's (token, {id: log-probability}), made with top_k=TOP.

    Another sampler's tokens would agree at under half of the steps.
    """
    logits = np.full((len(steps), 1 + max(max(top) for _, top in steps)), -np.inf, np.float32)
    for row, (_, top) in zip(logits, steps):
        row[list(top)] = list(top.values())
    offsets = first_offset + np.arange(len(steps))
    with lpsd.embedded() as sampler:
        again = sampler.sample(logits, top_k=TOP, seed=seed, offset=offsets, stream=0, draw=draw)
    assert [token for token, _ in steps] == again.tokens.tolist()


def assert_extra_samplers_work(complete):
    """`complete(extras, **parameters)` gives a text, with `extras` in the engine's own field."""
    greedy = {"temperature": 0, "max_tokens": 24}
    plain = complete({}, **greedy)
    for extras in {"no_repeat_ngram_size": 2}, {"dry_multiplier": 5}:
        assert complete(extras, **greedy) != plain
    # No repetition is measured across a breaker.
    assert complete({"dry_multiplier": 5, "dry_breakers": [" "]}, **greedy) == plain
    for extras in {"top_n_sigma": 1e-6}, {"mirostat": 2, "mirostat_tau": 0}:
        assert complete(extras, max_tokens=24) == plain
    for name, value in ("mirostat", 3), ("min_keep", "many"), ("dry_breakers", [10**6]):
        with pytest.raises(openai.BadRequestError, match=name):
            complete({name: value}, **greedy)


def rows_served(daemon, name):
    """The rows that the daemon has sampled for each of its clients of this name."""
    with daemon.connect() as sampler:
        clients = sampler.describe()["clients"]
    return [client["rows"] for client in clients if client["name"] == name]


def top_frame(daemon):
    """One frame of `lpsctl top`, as text."""
    command = [PROGRAMS / "lpsctl", "top", "--socket", daemon.socket, "--count", "1"]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def assert_logged_each_change_once(log):
    """After assert_outlives_daemon. A crowded machine may add stalls of its own."""
    changes = re.findall("lpsd is sampling (in this process|through the daemon again)", log)
    assert len(changes) >= 4
    assert all(one != following for one, following in itertools.pairwise(changes))


def assert_outlives_daemon(daemon, name, request, clients=6):
    """Kills, restarts and stalls the daemon while `clients` threads call `request(seed)`."""
    stop, finished = threading.Event(), []

    def load(seed):
        while not stop.is_set():
            request(seed)
            finished.append(seed)
            seed += clients

    def served_or_failed(count):
        for loader in loaders:
            if loader.done():
                loader.result()
        return len(finished) >= count

    def serve_a_round():
        count = len(finished) + clients
        wait_until(lambda: served_or_failed(count), "requests to finish")

    def return_to_daemon():
        before = sum(rows_served(daemon, name))
        wait_until(
            lambda: served_or_failed(0) and sum(rows_served(daemon, name)) > before + clients,
            "the server to use the daemon",
        )

    with ThreadPoolExecutor(clients) as pool:
        loaders = [pool.submit(load, seed) for seed in range(clients)]
        try:
            for harm, mend in (daemon.kill, daemon.start), (daemon.pause, daemon.resume):
                return_to_daemon()
                harm()
                try:
                    serve_a_round()
                finally:
                    mend()
            return_to_daemon()
        finally:
            stop.set()
        for loader in loaders:
            loader.result()

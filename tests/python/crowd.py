"""Many processes with mixed parameters join and leave one daemon."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import trials
from daemons import PATIENCE_S

import lpsd

PROCESSES = 32


def decode(open_sampler, seed, visits, vocabs):
    """What one worker draws. Each visit is a new connection, and its batch changes every step."""
    rng, drawn = np.random.default_rng(seed), []
    for visit in range(visits):
        with open_sampler(trials.pick(rng, "ring", "socket")) as sampler:
            dtype, vocab = trials.pick(rng, *trials.DTYPES), trials.pick(rng, *vocabs)
            buffer = sampler.empty((3, vocab), dtype)
            for step in range(rng.integers(1, 4)):
                x, mask = trials.random_batch(rng, rng.integers(1, 4), vocab, dtype)
                params = [trials.with_adjustments(trials.random_params(rng), row, rng) for row in x]
                options = trials.columns(params, trials.FILTERS + trials.ADJUSTMENTS)
                buffer[: len(x)] = x
                logits = buffer[: len(x)] if (visit + step) % 2 else x
                seeds = trials.random_words(rng, len(x))
                result = sampler.sample(logits, mask, seed=seeds, check=False, **options)
                drawn += result.tokens.tolist()
    return drawn


def compare(socket, visits, vocabs):
    context = multiprocessing.get_context("fork")
    start, results = context.Barrier(PROCESSES), context.SimpleQueue()

    def connect(transport):
        return lpsd.connect(socket, transport=transport, timeout=PATIENCE_S)

    def work(seed):
        start.wait(PATIENCE_S)
        results.put((seed, decode(connect, seed, visits, vocabs)))

    workers = [context.Process(target=work, args=(i,), daemon=True) for i in range(PROCESSES)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(2 * PATIENCE_S)
        assert worker.exitcode == 0
    drawn = dict(results.get() for _ in workers)
    for seed in range(PROCESSES):
        assert drawn[seed] == decode(lambda _: lpsd.embedded(), seed, visits, vocabs)
    assert sum(token >= 0 for tokens in drawn.values() for token in tokens) > PROCESSES * visits


def assert_each_gets_its_embedded_tokens(daemon, visits, vocabs):
    """The workers are forks of a new interpreter, as a thread of this one may hold a lock."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(compare, daemon.socket, visits, vocabs).result()

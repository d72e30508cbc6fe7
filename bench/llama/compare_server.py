"""usage: compare_server.py PROBE [speed] [seeds]

Starts llama-server three times, stock, with lpsd embedded and with the daemon, and takes turns.
lpsd enforces the schema in the last two, unless LPSD_GRAMMAR is 0.
"""

import contextlib
import os
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from daemons import Daemon
from llama_server import llama_server

ROUNDS, STEPS = 2, 8
SEEDED_REQUESTS, SEEDED_TOKENS = 8, 64
TOP_P = {"top_k": 0, "min_p": 0, "top_p": 0.9}
RARER = {"repeat_penalty": 1.1, "dry_multiplier": 0.8, "xtc_probability": 0.5}
TEXT = {"type": "string", "minLength": 200}
SCHEMA = {"json_schema": {"type": "object", "properties": {"text": TEXT}, "required": ["text"]}}
CASES: list[tuple[str, int, dict[str, Any]]] = [
    ("defaults", 1, {}),
    ("penalty, DRY, XTC", 1, RARER),
    ("top-p 0.9", 1, TOP_P),
    ("top-p 0.9", 32, TOP_P),
    ("JSON schema", 1, SCHEMA),
    ("JSON schema", 32, SCHEMA),
]
SUBJECTS = "river", "king", "engine", "garden", "storm", "letter", "market", "doctor"
PROMPTS = [f"{word} {subject}" for word in ("The", "A", "My", "That") for subject in SUBJECTS]


def report_speed(servers: dict[str, Any], folder: Path) -> None:
    print("chain              batch  sampler   median us   mean us  tokens/s")
    for chain, batch, settings in CASES:
        seconds = dict.fromkeys(servers, 0.0)
        for name, server in servers.items():
            # The first request under a grammar loads the vocabulary, and compiles.
            server.complete(PROMPTS[0], max_tokens=1, **settings)
            (folder / name).write_text("")
        for name in list(servers) * ROUNDS:
            start = time.perf_counter()
            servers[name].complete(PROMPTS[:batch], max_tokens=STEPS, ignore_eos=True, **settings)
            seconds[name] += time.perf_counter() - start
        for name in servers:
            times = list(map(int, (folder / name).read_text().split()))
            step, rate = statistics.median(times) / 1e3, len(times) / seconds[name]
            mean = statistics.mean(times) / 1e3
            print(f"{chain:19}{batch:5}  {name:9}{step:10.0f}{mean:10.0f}{rate:10.1f}")


def repeats(server: Any) -> int:
    def text(seed: int) -> str:
        options = {"seed": seed, "max_tokens": SEEDED_TOKENS, "ignore_eos": True, **TOP_P}
        return str(server.complete(PROMPTS[seed], **options).text)

    alone = [text(seed) for seed in range(SEEDED_REQUESTS)]
    with ThreadPoolExecutor(SEEDED_REQUESTS) as pool:
        return sum(a == b for a, b in zip(alone, pool.map(text, range(SEEDED_REQUESTS))))


def main(probe: str, *parts: str) -> None:
    print("llama-server, gpt2 in q8_0, one thread; the time includes building the candidates")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        daemon = stack.enter_context(contextlib.closing(Daemon("--threads", "1")))
        servers = {}
        for name, sampler in {"stock": None, "embedded": "embedded", "daemon": daemon}.items():
            (folder / name).touch()
            switch = os.environ.get("LPSD_GRAMMAR", "1")
            env = {"STEP_TIMES": str(folder / name), "LPSD_GRAMMAR": switch}
            servers[name] = stack.enter_context(
                llama_server(
                    sampler, "--no-cache-prompt", slots=32, ubatch=512, preload=[probe], env=env
                )
            )
        for server in servers.values():
            server.complete(PROMPTS[0], max_tokens=2)
        if "speed" in parts or not parts:
            report_speed(servers, folder)
        if "seeds" in parts or not parts:
            print(
                f"Seeded requests of {SEEDED_TOKENS} tokens that repeat their lone text in a crowd:"
            )
            for name in "stock", "embedded":
                print(f"  {name}: {repeats(servers[name])} of {SEEDED_REQUESTS}")


if __name__ == "__main__":
    main(*sys.argv[1:])

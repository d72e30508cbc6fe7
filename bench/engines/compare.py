"""usage: compare.py vllm|sglang MODEL [speed] [seeds], or compare.py vllm MODEL grammars

Starts the engine three times, stock, with lpsd embedded and with the daemon, and takes turns.
For `grammars` it starts vLLM twice on the daemon, with LPSD_GRAMMAR off and on.
"""

from __future__ import annotations

import contextlib
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import launch
import numpy as np
from daemons import Daemon

BATCHES = 1, 32
ROUNDS, STEPS = 3, 12
SEEDED_REQUESTS, SEEDED_TOKENS = 8, 64
SAMPLING = {"temperature": 0.8, "top_p": 0.9, "ignore_eos": True}
SUBJECTS = "river", "king", "engine", "garden", "storm", "letter", "market", "doctor"
PROMPTS = [f"{word} {subject}" for word in ("The", "A", "My", "That") for subject in SUBJECTS]
RECORD = {"type": "object", "properties": {"name": {"type": "string"}, "age": {"type": "integer"}}}
SCHEMA = {"type": "array", "items": RECORD | {"required": ["name", "age"]}, "minItems": 3}

launch.PLUGINS["vllm.general_plugins"]["probe"] = "probe:vllm"
launch.PLUGINS["sglang.srt.plugins"] = {"probe": "probe:sglang"}


class Speed(NamedTuple):
    step_us: float
    lpsd_us: float
    python_us: float
    tokens_per_s: float


class Contender:
    def __init__(self, server: Any, times: Path) -> None:
        self.server, self._times = server, times

    def run(self, batch: int, **more: Any) -> tuple[list[list[int]], float]:
        """The probe's lines for the steps of this size, and the tokens a second."""
        self._times.write_text("")
        start = time.perf_counter()
        self.server.complete(PROMPTS[:batch], max_tokens=STEPS, **SAMPLING, **more)
        rate = batch * STEPS / (time.perf_counter() - start)
        lines = [list(map(int, line.split())) for line in self._times.read_text().splitlines()]
        return [line[1:] for line in lines if line[0] == batch], rate

    def repeats(self) -> int:
        """How many seeded requests give the same text alone and in a crowd."""

        def text(seed: int) -> str:
            options = {"seed": seed, "max_tokens": SEEDED_TOKENS, **SAMPLING}
            return str(self.server.complete(PROMPTS[seed], **options).text)

        alone = [text(seed) for seed in range(SEEDED_REQUESTS)]
        with ThreadPoolExecutor(SEEDED_REQUESTS) as pool:
            crowd = list(pool.map(text, range(SEEDED_REQUESTS)))
        return sum(one == other for one, other in zip(alone, crowd))


def measure_speed(contenders: dict[str, Contender], batch: int, **more: Any) -> dict[str, Speed]:
    rounds = [
        {name: own.run(batch, **more) for name, own in contenders.items()}
        for _ in range(ROUNDS + 1)
    ]
    speeds = {}
    for name in contenders:
        counted = [one[name] for one in rounds[1:]]
        step, inside = np.array([line for lines, _ in counted for line in lines]).T / 1e3
        columns = step, inside, step - inside, np.array([rate for _, rate in counted])
        speeds[name] = Speed(*(float(np.median(column)) for column in columns))
    return speeds


def report_speed(engine: str, contenders: dict[str, Contender]) -> None:
    print("batch  sampler    step, us   in lpsd   adapter  tokens/s")
    for batch in BATCHES:
        speeds = measure_speed(contenders, batch)
        for name, own in speeds.items():
            parts = "" if name == "stock" else f"{own.lpsd_us:10.0f}{own.python_us:10.0f}"
            print(f"{batch:5}  {name:9}{own.step_us:10.0f}{parts:20}{own.tokens_per_s:10.1f}")
    if engine == "vllm":
        stock, embedded, daemon = speeds.values()
        print(f"stock step / embedded step: {stock.step_us / embedded.step_us:.1f} (target: >= 30)")
        print(f"the adapter's Python: {embedded.python_us:.0f} us (target: <= 120)")
        print(f"daemon step / embedded step: {daemon.step_us / embedded.step_us:.2f} (<= 1.15)")


def report_seeds(engine: str, contenders: dict[str, Contender]) -> None:
    print(f"Seeded requests of {SEEDED_TOKENS} tokens that repeat their lone text in a crowd:")
    for name in "stock", "embedded":
        print(f"  {name}: {contenders[name].repeats()} of {SEEDED_REQUESTS}")


def report_grammars(engine: str, contenders: dict[str, Contender]) -> None:
    print("batch  LPSD_GRAMMAR  the scheduler's grammar calls, us a step  tokens/s")
    for batch in BATCHES:
        speeds = measure_speed(contenders, batch, structured_outputs={"json": SCHEMA})
        for name, own in speeds.items():
            print(f"{batch:5}  {name:12}{own.step_us:42.0f}{own.tokens_per_s:10.1f}")


def main(engine: str, model: str, *parts: str) -> None:
    print(f"{Path(sys.prefix).name}, {model} in bfloat16, {SAMPLING}")
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        # One thread, as the embedded sampler and the stock one have.
        daemon = stack.enter_context(contextlib.closing(Daemon("--threads", "1")))
        contenders = {}
        samplers = {"stock": None, "embedded": "embedded", "daemon": daemon}
        reports = {"speed": report_speed, "seeds": report_seeds}
        if grammars := "grammars" in parts:
            samplers, reports = {"0": daemon, "1": daemon}, {"grammars": report_grammars}
        for name, sampler in samplers.items():
            times = folder / name
            times.touch()
            env = {"STEP_TIMES": str(times), "LPSD_GRAMMAR": name if grammars else ""}
            options = {"model": model, "env": env}
            server = getattr(launch, engine)(sampler, "--dtype", "bfloat16", **options)
            contenders[name] = Contender(stack.enter_context(server), times)
        for contender in contenders.values():
            contender.server.complete(PROMPTS[0], max_tokens=1)
        for part, report in reports.items():
            if part in parts or not parts:
                report(engine, contenders)


if __name__ == "__main__":
    main(*sys.argv[1:])

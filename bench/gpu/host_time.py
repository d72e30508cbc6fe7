"""Times Python's calls on the host, from the call until its launch is queued."""

from __future__ import annotations

import argparse
import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

import lpsd
import lpsd.torch

ROWS, HISTORY = 32, 64
RUNS = 301


def calls(device: str, vocab: int) -> dict[str, Callable[[], Any]]:
    def column(value: float) -> torch.Tensor:
        return torch.full((ROWS,), value, device=device)

    sampler = lpsd.embedded()
    sampler.warm_up(device)
    logits = torch.randn(ROWS, vocab, device=device).bfloat16()
    numbers = {"temperature": 0.8, "top_k": 50, "top_p": 0.9, "min_p": 0.0, "seed": 1, "offset": 0}
    columns: dict[str, Any] = {name: column(value) for name, value in numbers.items()}
    history = torch.randint(vocab, (ROWS, HISTORY), device=device)
    penalties = columns | {"history": history, "presence_penalty": column(0.5)}
    size = sampler.workspace_size("sample", logits, **penalties)
    workspace = torch.empty(size, dtype=torch.uint8, device=device)

    def plain(options: dict[str, Any]) -> Callable[[], Any]:
        return functools.partial(sampler.sample, logits, check=False, **options)

    prepare = functools.partial(sampler.prepare, "sample", logits, check=False)
    return {
        "sample, numbers": plain(numbers),
        "sample, six columns": plain(columns),
        "sample, and penalties": plain(penalties),
        "prepared, six columns": prepare(**columns),
        "prepared, and new logits": functools.partial(prepare(**columns), logits=logits),
        "prepared, penalties": prepare(**penalties),
        "prepared, and a workspace": prepare(**penalties, workspace=workspace),
        "torch.ops, six columns": functools.partial(torch.ops.lpsd.sample, logits, **columns),
        "torch.argmax, to compare": functools.partial(logits.argmax, -1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    device = parser.parse_args().device
    if device == "cpu":
        print("A rehearsal in miniature, on the CPU: these are not a GPU's times.")
    print(f"Microseconds on the host for {ROWS} rows, median and 99th percentile")
    for name, call in calls(device, 128256 if device == "cuda" else 64).items():
        times = []
        for _ in range(RUNS):
            start = time.perf_counter()
            call()
            times.append((time.perf_counter() - start) * 1e6)
            getattr(torch, device).synchronize()
        print(f"{name:26} {statistics.median(times):8.1f} {sorted(times)[RUNS * 99 // 100]:8.1f}")


if __name__ == "__main__":
    main()

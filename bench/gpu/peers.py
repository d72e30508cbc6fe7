"""Times lpsd beside a peer on the same tensors, with the same timer and a cold L2."""

from __future__ import annotations

import argparse
import functools
import importlib
import itertools
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import rows  # type: ignore[import-not-found, unused-ignore]
import torch

import lpsd

VOCABS = (32000, 128256, 262144)
BATCHES = (1, 32, 128, 256)
DTYPES = (torch.bfloat16, torch.float32)
TEMPERATURE, TOP_P = 0.8, 0.9
TOP_KS = (50, 0)
DRAWS = ("cdf", "race")
DISTINCT_ROWS = 8
RUNS = 9
# Writing this much empties the L2, and takes longer than Python needs to queue lpsd's launch.
FLUSH_BYTES = 1 << 30


@dataclass
class Cell:
    logits: torch.Tensor
    top_k: int
    bitmask: torch.Tensor | None = None
    banned: torch.Tensor | None = None  # the peers get the mask already unpacked

    def prepared(self) -> torch.Tensor:
        x = self.logits.float() / TEMPERATURE
        return x if self.banned is None else x.masked_fill_(self.banned, -torch.inf)


def sort_path(cell: Cell) -> torch.Tensor:
    """One sort serves both filters, and the draw needs no wait for the host."""
    values, ids = cell.prepared().sort(descending=True)
    if cell.top_k:
        values[:, cell.top_k :] = -torch.inf
    probs = values.softmax(-1)
    probs.masked_fill_(probs.cumsum(-1) - probs >= TOP_P, 0)
    return ids.gather(-1, probs.div_(torch.empty_like(probs).exponential_()).argmax(-1, True))


def flashinfer_path(cell: Cell) -> Any:
    sampling = importlib.import_module("flashinfer.sampling")
    if cell.top_k:
        return sampling.top_k_top_p_sampling_from_logits(cell.prepared(), cell.top_k, TOP_P)
    return sampling.top_p_sampling_from_probs(sampling.softmax(cell.prepared()), TOP_P)


PEERS: dict[str, Callable[[Cell], Any]] = {"torch": sort_path, "flashinfer": flashinfer_path}


class Bench:
    def __init__(self, peer: str, device: str) -> None:
        self.peer = PEERS[peer]
        self.device = device
        self.sampler = lpsd.embedded()
        self.flush = torch.empty(FLUSH_BYTES * (device == "cuda"), dtype=torch.uint8, device=device)

    def time_once(self, path: Callable[[Cell], Any], cell: Cell) -> float:
        if self.device == "cpu":
            began = time.perf_counter()
            path(cell)
            return (time.perf_counter() - began) * 1e6
        make_event: Any = torch.cuda.Event
        start, end = make_event(enable_timing=True), make_event(enable_timing=True)
        self.flush.zero_()
        start.record()
        path(cell)
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3

    def time(self, path: Callable[[Cell], Any], cell: Cell) -> float:
        path(cell)
        return statistics.median(self.time_once(path, cell) for _ in range(RUNS))

    def lpsd_path(self, draw: str, cell: Cell) -> Any:
        options: dict[str, Any] = {"top_k": cell.top_k, "top_p": TOP_P, "order": "hf", "seed": 1}
        return self.sampler.sample(
            cell.logits, cell.bitmask, temperature=TEMPERATURE, draw=draw, check=False, **options
        ).tokens

    def time_lpsd(self, draw: str, cell: Cell) -> float:
        path = functools.partial(self.lpsd_path, draw)
        bitmask = None if cell.bitmask is None else cell.bitmask[:DISTINCT_ROWS].cpu()
        expected = path(Cell(cell.logits[:DISTINCT_ROWS].cpu(), cell.top_k, bitmask))
        if not torch.equal(path(cell)[:DISTINCT_ROWS].cpu(), expected):
            raise SystemExit("lpsd's tokens differ from the CPU's")
        return self.time(path, cell)

    def run(self, vocab: int, shape: str, batches: tuple[int, ...]) -> list[float]:
        """Prints a line for each batch, type and mask, and returns the peer's times over lpsd's."""
        rng = np.random.default_rng(0)
        allowed = rng.random((DISTINCT_ROWS, vocab)) < 0.5
        distinct = (rows.logits(shape, DISTINCT_ROWS, vocab, rng), rows.pack(allowed), ~allowed)
        ratios = []
        for batch, dtype, masked in itertools.product(batches, DTYPES, (False, True)):
            picks = torch.arange(batch, device=self.device) % DISTINCT_ROWS
            logits, bitmask, banned = (torch.from_numpy(a).to(self.device)[picks] for a in distinct)
            line = f"{vocab:7} {batch:4} {dtype!s:14} {shape:6} {'mask' if masked else 'none'}"
            for top_k in TOP_KS:
                cell = Cell(logits.to(dtype), top_k)
                if masked:
                    cell.bitmask, cell.banned = bitmask, banned
                theirs = self.time(self.peer, cell)
                line += f" | {theirs:9.1f}"
                for draw in DRAWS:
                    ours = self.time_lpsd(draw, cell)
                    ratios.append(theirs / ours)
                    line += f" {ours:8.1f} {theirs / ours:6.1f}x"
            print(line)
        return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    args = parser.parse_args()
    rehearsal = args.device == "cpu"
    if rehearsal:
        print("A rehearsal in miniature, on the CPU: these are not a GPU's times.")
    print(f"Median microseconds of {args.peer}, which also applies the mask and the temperature;")
    print("then lpsd's, and the ratio, with the cdf draw and with the race.")
    print("The two halves are: top-k 50 with top-p 0.9 under hf | top-p 0.9 alone")
    bench = Bench(args.peer, args.device)
    ratios = []
    for vocab, shape in itertools.product(VOCABS, rows.SHAPES):
        ratios += bench.run(
            *((vocab // 500, shape, (1, 2)) if rehearsal else (vocab, shape, BATCHES))
        )
    ahead = sum(ratio > 1 for ratio in ratios)
    print(f"lpsd is ahead in {ahead} of {len(ratios)} cells; the least ratio is {min(ratios):.2f}")


if __name__ == "__main__":
    main()

"""Times lpsd's CPU kernels beside the hardware's floors and its peers, in one run."""

from __future__ import annotations

import argparse
import json
import platform
import re
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

import chart
import models
import reads
import samplers
import suites
import targets
import transformers
from contenders import Contenders
from suites import Cell, Suite

SUITES: dict[str, Suite] = {
    suite.__name__: suite
    for suite in (
        *(reads.reads, suites.filters, suites.dtypes, suites.masks, suites.masks_alone),
        *(suites.hard_rows, suites.threads, suites.features, suites.binding, suites.sizes),
        *(samplers.samplers, models.real_logits, models.generation),
    )
}


def processor() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found.group(1) if found else platform.machine()


def line(cell: Cell) -> str:
    times = "  ".join(f"{name} {time:,.1f}" for name, time in cell.times.items())
    ratios = [f"{cell.ratio('lpsd', 'read'):.2f} reads"] if "read" in cell.times else []
    if "llama.cpp" in cell.times:
        ratios += [f"{n} {cell.speedup(n):.1f}x" for n in ("lpsd", "race") if n in cell.times]
    return f"  {cell.rows:<16} {cell.setting:<26} {times}  {'; '.join(ratios)}".rstrip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the C contenders, and takes the results")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument("--no-peers", action="store_true", help="only lpsd and the floors")
    parser.add_argument("--beside", type=Path, help="another build's liblpsd.so, to time as well")
    args = parser.parse_args()
    if unknown := set(args.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    who = Contenders(args.folder, args.beside)
    machine = f"{processor()} ({who.isa})"
    chosen = args.suites or list(SUITES)
    results: dict[str, list[Cell]] = {name: [] for name in chosen}
    for number, name in enumerate(chosen, 1):
        print(f"[{number}/{len(chosen)}] {name}: microseconds a row on {machine}", flush=True)
        for cell in SUITES[name](who, not args.no_peers):
            results[name].append(cell)
            print(line(cell), flush=True)

    verdicts = list(targets.judge(results, who.isa))
    print("Targets, each at its worst cell")
    for v in verdicts:
        outcome = "met" if v.met else "MISSED"
        print(f"  {v.what:<31} {v.figure:6.2f}  {v.target:<8} {outcome:<7} {v.where}")
    report = {
        "machine": machine,
        "versions": {name: metadata.version(name) for name in ("numpy", "torch", "transformers")},
        "microseconds_a_row": {name: list(map(asdict, cells)) for name, cells in results.items()},
        "targets": list(map(asdict, verdicts)),
    }
    (args.folder / "cpu.json").write_text(json.dumps(report, indent=1) + "\n")
    print(f"Wrote {args.folder / 'cpu.json'}")
    if "filters" in results and not args.no_peers:
        chart.draw(results["filters"], machine, args.folder / "speed")
        print(f"Wrote {args.folder / 'speed.svg'} and .png")


if __name__ == "__main__":
    main()

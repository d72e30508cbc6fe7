"""Runs every conformance group on the CPU and through a daemon, and compares the two digests."""

from __future__ import annotations

import argparse
import subprocess
import sys

import check  # type: ignore[import-not-found, unused-ignore]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("socket")
    command = [sys.executable, check.__file__, *check.GROUPS]
    runs = {
        name: subprocess.Popen(command + options, stdout=subprocess.PIPE, text=True)
        for name, options in (("CPU", []), ("daemon", ["--socket", parser.parse_args().socket]))
    }
    outputs = {name: run.communicate()[0] for name, run in runs.items()}
    for name, output in outputs.items():
        print(f"{name}: {'; '.join(output.splitlines())}")
    return int(any(run.returncode for run in runs.values()) or outputs["CPU"] != outputs["daemon"])


if __name__ == "__main__":
    sys.exit(main())

"""Samples with the installed package: the favourite c, then what ba{2} leaves, then EOS."""

import subprocess
import sys
import tempfile
from pathlib import Path

import lpsd


def report(name, sampler):
    regex = sampler.constraint(sampler.tokenizer([b"a", b"b", b"c", b""], eos=3), regex="ba{2}")
    steps = [None] + 4 * [regex]
    results = [sampler.sample([2.0, 1.0, 3.0, 0.0], temperature=0, constraints=c) for c in steps]
    print(f"{name}:", *(int(result.tokens) for result in results))


assert lpsd.__file__.startswith(sys.prefix)
commands = Path(sys.prefix, "bin")
with tempfile.TemporaryDirectory() as folder:
    socket = f"{folder}/lpsd.sock"
    # The daemon starts first, so that it does not inherit the engine's place from this process.
    with subprocess.Popen([commands / "lpsd", "--socket", socket, "--backend", "cpu"]) as daemon:
        try:
            health = [commands / "lpsctl", "health", "--socket", socket, "--wait", "60s"]
            subprocess.run(health, check=True, stdout=sys.stderr)
            report("embedded", lpsd.embedded())
            report("connected", lpsd.connect(socket))
        finally:
            daemon.terminate()
assert daemon.returncode == 0

"""Which files of llguidance the worker finds, and what the log and doctor say of their version."""

import json
import os
import re

import pytest
from commands import TOP, run
from daemons import PROGRAMS, wait_until

PINNED = re.search(r"LLGUIDANCE_TESTED := (\S+)", (TOP / "grammar/build.mk").read_text())[1]
CAVEAT = f"(untested: lpsd is tested up to llguidance {PINNED})"


def engine_copy(site, name="_lib.abi3.so", version=PINNED):
    """The engine of `make engine`, under another name or version."""
    library = (TOP / os.environ["BUILD"] / "llguidance/_lib.abi3.so").read_bytes()
    old = f"llguidance@{PINNED}".encode()
    new = f"llguidance@{version}".encode().ljust(len(old))
    assert old in library and len(new) == len(old)
    (site / "llguidance").mkdir(parents=True)
    (site / "llguidance" / name).write_bytes(library.replace(old, new))
    return site / "llguidance" / name


def doctor(daemon):
    command = [PROGRAMS / "lpsctl", "doctor", "--json", "--timeout=60s", "--socket", daemon.socket]
    return json.loads(run(*command))["grammar"]


@pytest.mark.parametrize(
    ("version", "tested"), [(PINNED, True), ("1.8.0", True), ("1.100", False), ("9.0.0", False)]
)
def test_a_newer_engine_is_named_as_untested(start_daemon, tmp_path, version, tested):
    daemon = start_daemon("--grammar-engine", engine_copy(tmp_path, version=version))
    finding = doctor(daemon)
    assert finding["verdict"] == "ok"
    wait_until(lambda: "grammar engine: " in daemon.log(), "the engine's line in the log")
    for text in finding["detail"], daemon.log():
        assert f"llguidance@{version} " in text
        assert (CAVEAT not in text) == tested


@pytest.mark.parametrize("named", ["", "llguidance"])
def test_the_engine_of_a_free_threaded_python_is_found(start_daemon, tmp_path, named):
    site = tmp_path / "site [3.14t]"
    library = engine_copy(site, "_lib.cpython-314t-x86_64-linux-gnu.so")
    daemon = start_daemon("--grammar-engine", site / named)
    assert doctor(daemon)["detail"].endswith(f", at {library}")

"""The build's controls for packagers: its flags and its folders."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from commands import TOP, make, run

BUILD = Path(os.environ["BUILD"])


def plan(*settings):
    """The objects that make would compile."""
    return set(re.findall(r" -c \S+ -o \S*/obj/(\S+)", make("--dry-run", "all", *settings)))


@pytest.mark.parametrize("name", ["CC", "CFLAGS", "CPPFLAGS", "LDFLAGS"])
def test_a_change_of_flags_rebuilds_every_object(name):
    changed = f"{name}={os.environ.get(name, 'cc' if name == 'CC' else '')} -DCHANGED"
    assert plan() == set()
    assert plan(changed) == plan("--always-make") > {"daemon/main.o", "proto/lpsd.pb.o"}


def test_another_prefix_rebuilds_nothing():
    assert plan("PREFIX=/opt/other") == plan("PREFIX=/usr", "LIBDIR=/usr/lib/multiarch") == set()


def test_warnings_are_errors_only_on_request(monkeypatch):
    monkeypatch.delenv("WERROR", raising=False)
    assert " -Werror " not in make("--dry-run", "--always-make", "all")
    assert " -Werror " in make("--dry-run", "--always-make", "all", "WERROR=-Werror")


@pytest.mark.skipif(BUILD.is_absolute(), reason="it copies the build folder with the checkout")
def test_libexecdir_and_sysconfdir_move_the_worker_and_the_settings(tmp_path):
    # A copy, since these settings change the programs that the other tests use.
    tree, stage, etc = tmp_path / "tree", tmp_path / "stage", tmp_path / "etc"
    shutil.copytree(TOP, tree, ignore=shutil.ignore_patterns("build", BUILD.parts[0], ".git"))
    (tree / BUILD).mkdir(parents=True)
    built = [TOP / BUILD / name for name in ("obj", "gen", "cuda", "llguidance")]
    run("cp", "-a", *filter(Path.exists, built), tree / BUILD)
    folders = ["PREFIX=/usr", "LIBEXECDIR=/usr/lib/helpers", f"SYSCONFDIR={etc}"]
    make("-C", tree, "install", f"DESTDIR={stage}", *folders)

    doctor = [stage / "usr/bin/lpsctl", "doctor", "--json", "--socket", tmp_path / "absent.sock"]
    finding = json.loads(subprocess.run(doctor, env={}, stdout=subprocess.PIPE).stdout)["grammar"]
    assert finding["detail"].endswith(f"at {stage}/usr/lib/helpers/lpsd/llguidance/_lib.abi3.so")

    (etc / "lpsd").mkdir(parents=True)
    (etc / "lpsd/lpsd.json").write_text('{"misspelt": 1}')
    with pytest.raises(AssertionError, match="misspelt"):
        run(stage / "usr/bin/lpsd", "--check-config")
    assert f"{etc}/lpsd/lpsd.json" in (stage / "usr/share/man/man8/lpsd.8").read_text()

    make("-C", tree, "uninstall", f"DESTDIR={stage}", *folders)
    assert [path for path in stage.rglob("*") if not path.is_dir()] == []

"""The scripts that judge the project: the summary of suites, CI's stages, and the layers."""

import os
import re
import shutil
import subprocess

import pytest
from commands import TOP

SUITES = """
good:
\t@echo "1 passed, 1 skipped: a test, and not the suite"
bad:
\t@echo "skipped: one part"; false
absent:
\t@echo "skipped: it needs cuda.h"
confined:
\t@echo "skipped: this machine refuses namespaces"
ping pong:
\t@touch $@.started; until test -e ping.started -a -e pong.started; do sleep 0.01; done
"""


def script(folder, *command):
    env = {"PATH": os.environ["PATH"]}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 60}
    return subprocess.run(command, cwd=folder, env=env, **options)


def summary(done):
    return dict(re.findall(r"^  (\S+) +(\w+) +\d+ s", done.stdout, re.MULTILINE))


def run_suites(folder, *arguments):
    (folder / "Makefile").write_text(SUITES)
    return script(folder, TOP / "scripts/run-suites.sh", *arguments)


def test_a_skipped_suite_is_shown_with_its_reason(tmp_path):
    done = run_suites(tmp_path, "absent", "good")
    assert (done.returncode, summary(done)) == (0, {"absent": "skipped", "good": "passed"})
    assert "(it needs cuda.h)\n" in done.stdout
    assert "1 of 2 suites passed, and 1 skipped" in done.stdout


@pytest.mark.parametrize("arguments", ["bad good", "good --beside bad", "bad --beside good"])
def test_a_failed_suite_fails_the_run_and_stops_no_other(tmp_path, arguments):
    done = run_suites(tmp_path, *arguments.split())
    assert (done.returncode, summary(done)) == (1, {"bad": "FAILED", "good": "passed"})


def test_suites_run_side_by_side(tmp_path):
    assert run_suites(tmp_path, "ping", "--beside", "pong").returncode == 0


def run_ci(folder, target, recipe):
    """.ci/run, in a tree whose targets all succeed except for one with the given recipe."""
    for name in (".ci", "scripts"):
        (folder / name).mkdir()
    shutil.copy(TOP / ".ci/run", folder / ".ci")
    for name in ("setup.sh", "unpack-promtool.sh"):
        (folder / "scripts" / name).symlink_to(shutil.which("true"))
    (folder / "suites.mk").write_text(SUITES)
    (folder / "Makefile").write_text(f"include suites.mk\n{target}:\n\t@{recipe}\n%:\n\t@true\n")
    return script(folder, folder / ".ci/run")


@pytest.mark.parametrize(
    ("target", "suites", "result", "status"),
    [
        ("test", "good", "passed", 0),
        ("test", "absent good", "skipped", 1),
        ("test", "good --beside absent", "skipped", 1),
        ("test-slow", "absent", "skipped", 1),
        ("test-compat", "absent", "skipped", 0),
        ("test-compat", "bad", "FAILED", 1),
        ("test-systemd", "confined", "skipped", 0),
        ("test-systemd", "bad", "FAILED", 1),
        ("test-dist", "confined", "skipped", 0),
        ("test-dist", "absent", "skipped", 1),
        ("test", "confined", "skipped", 1),
        ("lint", "bad", "FAILED", 1),
    ],
)
def test_ci_lacks_only_the_release_or_a_container(tmp_path, target, suites, result, status):
    done = run_ci(tmp_path, target, f"'{TOP}/scripts/run-suites.sh' {suites}")
    assert (done.returncode, summary(done)[target]) == (status, result), done.stdout
    shown = re.search(rf"^  {target} .* s  \(.+\)$", done.stdout, re.MULTILINE)
    assert bool(shown) == (result == "skipped")


def test_without_history_the_release_is_skipped(tmp_path):
    shutil.copy(TOP / "tests/compat/build.mk", tmp_path / "Makefile")
    done = script(tmp_path, "make", "test-compat")
    assert done.returncode == 0 and done.stdout.startswith("skipped: the release")


@pytest.mark.parametrize(
    ("file", "header", "allowed"),
    [
        ("core/base/a.c", "core/base/a.h", True),
        ("core/base/a.c", "core/batch/task.h", False),
        ("core/base/a.c", "core/base/../batch/task.h", False),
        ("kernels/cpu/a.c", "kernels/row.h", True),
        ("kernels/cpu/a.c", "grammar/grammar.h", False),
        ("kernels/row.h", "kernels/cpu/cpu.h", False),
        ("kernels/cuda/host/run.c", "kernels/cpu/cpu.h", False),
        ("kernels/cuda/host/self_check.c", "kernels/cpu/cpu.h", True),
        ("daemon/a.c", "kernels/cpu/cpu.h", True),
        ("daemon/a.c", "kernels/row.h", False),
        ("tests/a.c", "bench/a.h", False),
        ("unlisted/a.c", "core/base/a.h", False),
        ("unlisted/a.c", "lpsd.h", True),
    ],
)
def test_layers(tmp_path, file, header, allowed):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f'#include <sys/types.h>\n#include "{header}"\n')
    done = script(tmp_path, TOP / "scripts/check-layers.sh", file)
    refusal = (1, f"{file}:2: this layer may not include {header}\n")
    assert (done.returncode, done.stdout) == ((0, "") if allowed else refusal)

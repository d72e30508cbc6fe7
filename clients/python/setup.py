"""Runs make for the extension, the library and the programs, and adds them to the package."""

import contextlib
import os
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_py import build_py
from setuptools.command.sdist import sdist

HERE = Path(__file__).resolve().parent
# An sdist holds the part of the repository that make needs, in this folder beside the package.
SDIST_TREE = "repository"
SDIST_PARTS = (
    "Makefile",
    "clients/lib",
    "clients/lpsctl",
    "clients/python/build.mk",
    "clients/python/licences.sh",
    "clients/python/native",
    "core",
    "daemon",
    "grammar",
    "include",
    "kernels",
    "packaging/build.mk",
    "proto",
    "scripts",
)
ROOT = HERE / SDIST_TREE if (HERE / SDIST_TREE).is_dir() else HERE.parent.parent
SCRATCH = ROOT / "build" / "setuptools"


def announce_cuda(make):
    """pip hides a build's output, so make's notice of the long compile goes to the terminal."""
    plan = subprocess.run([*make, "--dry-run"], cwd=ROOT, stdout=subprocess.PIPE, text=True).stdout
    notice = re.search(r"^Compiling the CUDA kernels.*", plan, re.MULTILINE)
    if notice and not sys.stdout.isatty():
        with contextlib.suppress(OSError), open("/dev/tty", "w") as terminal:
            print(f"\nlpsd: {notice[0]}", file=terminal)


class BuildWithMake(build_py):
    def run(self):
        if self.editable_mode:
            sys.exit("lpsd has no editable install; `make python` gives one in build/venv")
        if not shutil.which("make"):
            sys.exit("Building lpsd needs make and a C compiler. Install them, or use a wheel.")
        package = Path(self.build_lib) / "lpsd"
        shutil.rmtree(package, ignore_errors=True)
        super().run()
        jobs = [] if "MAKEFLAGS" in os.environ else [f"-j{len(os.sched_getaffinity(0))}"]
        # A folder of its own, since make cannot take a path with a space, as the checkout's may be.
        with tempfile.TemporaryDirectory(dir=SCRATCH) as payload:
            settings = [f"PAYLOAD={Path(payload).relative_to(ROOT)}", f"PYTHON='{sys.executable}'"]
            make = ["make", *jobs, "python-payload", *settings]
            announce_cuda(make)
            if subprocess.run(make, cwd=ROOT).returncode != 0:
                sys.exit("lpsd did not build; make's output, above, has the cause")
            shutil.copytree(payload, package, dirs_exist_ok=True)
        package.chmod(0o755)


class SdistWithRepository(sdist):
    def make_release_tree(self, base_dir, files):
        super().make_release_tree(base_dir, files)
        for part in SDIST_PARTS:
            target = Path(base_dir, SDIST_TREE, part)
            target.parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if (ROOT / part).is_dir() else shutil.copy)(ROOT / part, target)


class BinaryDistribution(Distribution):
    def has_ext_modules(self):
        return True


try:
    runpy.run_path(str(HERE / "lpsd/_interpreter.py"))
except ImportError as refusal:
    sys.exit(str(refusal))
if not (ROOT / "kernels").is_dir():
    sys.exit(
        "lpsd builds from an sdist or its whole repository: pip install CHECKOUT/clients/python"
    )
SCRATCH.mkdir(parents=True, exist_ok=True)
setup(
    version=re.search(r"^VERSION := (\S+)", (ROOT / "Makefile").read_text(), re.MULTILINE)[1],
    cmdclass={"build_py": BuildWithMake, "sdist": SdistWithRepository},
    distclass=BinaryDistribution,
    options={
        "build": {"build_base": str(SCRATCH)},
        "bdist_wheel": {"py_limited_api": "cp310"},
    },
)

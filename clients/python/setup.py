"""Runs make for the extension, the library and the programs, and adds them to the package."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parents[2]
SCRATCH = ROOT / "build" / "setuptools"


class BuildWithMake(build_py):
    def run(self):
        if self.editable_mode:
            sys.exit("lpsd has no editable install; `make python` gives one in build/venv")
        package = Path(self.build_lib) / "lpsd"
        shutil.rmtree(package, ignore_errors=True)
        super().run()
        jobs = [] if "MAKEFLAGS" in os.environ else [f"-j{len(os.sched_getaffinity(0))}"]
        # A folder of its own, since make cannot take a path with a space, as the checkout's may be.
        with tempfile.TemporaryDirectory(dir=SCRATCH) as payload:
            settings = [f"PAYLOAD={Path(payload).relative_to(ROOT)}", f"PYTHON='{sys.executable}'"]
            command = ["make", *jobs, "python-payload", *settings]
            subprocess.run(command, cwd=ROOT, check=True)
            shutil.copytree(payload, package, dirs_exist_ok=True)
        package.chmod(0o755)


class BinaryDistribution(Distribution):
    def has_ext_modules(self):
        return True


if not (ROOT / "kernels").is_dir():
    sys.exit("lpsd builds from its whole repository: pip install CHECKOUT/clients/python")
SCRATCH.mkdir(parents=True, exist_ok=True)
setup(
    version=re.search(r"^VERSION := (\S+)", (ROOT / "Makefile").read_text(), re.MULTILINE)[1],
    cmdclass={"build_py": BuildWithMake},
    distclass=BinaryDistribution,
    options={
        "build": {"build_base": str(SCRATCH)},
        "bdist_wheel": {"py_limited_api": "cp310"},
    },
)

"""An extension that was compiled against a newer Python's headers serves an older Python."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import lpsd

ROOT = Path(__file__).parents[3]
USE = """
import sys, lpsd
assert lpsd._native.__file__.startswith(sys.argv[1])
sampler, before = lpsd.embedded(), sys.getrefcount(None)
for _ in range(1000):
    sampler.sample([0.0, 1.0])
    lpsd.embedded().close()
assert sys.getrefcount(None) > before - 500
try:
    lpsd.connect(sys.argv[1] + "/absent.sock")  # its path goes through a "#" format
except lpsd.Unavailable:
    print("refused")
"""


@pytest.mark.skipif(not shutil.which("micromamba"), reason="needs micromamba for other Pythons")
@pytest.mark.parametrize("builder", ["3.12", "3.14"])
def test_any_builders_extension_runs_here(builder, tmp_path):
    prefix, package, built = tmp_path / "builder", tmp_path / "lpsd", Path(lpsd.__file__).parent
    create = ["micromamba", "create", "--quiet", "--yes", "--no-deps", "--override-channels"]
    subprocess.run([*create, "-c", "conda-forge", "-p", prefix, f"python={builder}"], check=True)
    shutil.copytree(built, package, ignore=shutil.ignore_patterns("bin", "lib", "libexec"))

    includes = [f"-I{ROOT}", f"-I{ROOT}/include", f"-I{prefix}/include/python{builder}"]
    sources = [*ROOT.glob("clients/python/native/*.c"), built / "../../obj/libcore.a"]
    library = [f"-L{built}/lib", "-llpsd", f"-Wl,-rpath,{built}/lib"]
    output = ["-shared", "-fPIC", "-o", package / "_native.abi3.so"]
    subprocess.run(["cc", "-D_GNU_SOURCE", *includes, *output, *sources, *library], check=True)

    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    command = [sys.executable, "-c", USE, tmp_path]
    assert subprocess.check_output(command, env=environment, text=True) == "refused\n"

"""What the wheel holds, and that it is enough on a bare system."""

import os
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from products import TOKENS, USE, WHEEL, run

import lpsd

ROOTS = [Path(path) for path in os.environ["LPSD_ROOTS"].split(":")]
PYTHONS = [Path(path) for path in os.environ["LPSD_PYTHONS"].split(":")]
BINARIES = ("bin/lpsd", "bin/lpsctl", "libexec/lpsd/lpsd-grammar", "_native.abi3.so")
INSTALL_AND_USE = """
if command -v cc || command -v gcc || command -v make; then exit 1; fi
/opt/bin/python -m venv /tmp/env
/tmp/env/bin/pip install --quiet --no-index --find-links /mnt 'lpsd[grammar]'
/tmp/env/bin/python /mnt/use.py
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with zipfile.ZipFile(WHEEL) as wheel:
        wheel.extractall(folder)
    return folder


def test_it_is_a_manylinux_wheel_for_every_python():
    assert WHEEL.name.startswith(f"lpsd-{lpsd.__version__}-cp310-abi3-manylinux_")


@pytest.mark.parametrize("binary", BINARIES)
def test_it_needs_only_the_c_library(site, binary):
    (site / "lpsd" / binary).chmod(0o755)
    system = ("linux-vdso", "ld-linux", "libc.so", "libm.so", "libdl.so", "libpthread.so")
    for line in run("ldd", site / "lpsd" / binary).splitlines():
        assert str(site) in line or any(name in line for name in system), line


def test_each_bundled_library_has_its_licence(site):
    shared = {re.sub(r"-[0-9a-f]{8}\b|\.so.*", "", path.name) for path in site.glob("lpsd.libs/*")}
    licences = {path.stem: path.read_text().lower() for path in site.glob("lpsd/licences/*.txt")}
    assert "libuv" in shared
    assert set(licences) == shared | {"libprotobuf-nanopb"}
    assert all("copyright" in text and "warrant" in text for text in licences.values())


@pytest.mark.skipif(not os.environ["LPSD_CUDA_IMAGE"], reason="the build had no nvcc")
@pytest.mark.parametrize("binary", ["bin/lpsd", "bin/lpsctl", "lib/liblpsd.so.0"])
def test_it_holds_the_cuda_kernels(site, binary):
    image = Path(os.environ["LPSD_CUDA_IMAGE"]).read_bytes()
    assert (site / "lpsd" / binary).read_bytes().count(image) == 1


@pytest.fixture(scope="module", params=PYTHONS, ids=lambda path: path.name)
def python_and_files(request, tmp_path_factory):
    """A Python, and a folder of the wheels that it needs."""
    files = tmp_path_factory.mktemp("files")
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"]
    target = ["--python-version", request.param.name, "--only-binary", ":all:"]
    run(*download, *target, "--dest", files, f"{WHEEL}[grammar]")
    shutil.copy(USE, files)
    run("chmod", "-R", "a+rX", files)
    return request.param, files


@pytest.mark.parametrize("root", ROOTS, ids=lambda path: path.name)
def test_it_samples_on_bare_debian(root, python_and_files):
    enter = [Path(__file__).with_name("in-root.sh"), root, *python_and_files]
    assert run(*enter, "sh", "-ec", INSTALL_AND_USE) == TOKENS

"""pip builds the package from the sdist and from a git URL, outside the checkout."""

import contextlib
import os
import pty
import shutil
import signal
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from products import ROOT, SDIST, TOKENS, USE, run

import lpsd

FREE_THREADED = Path(os.environ["LPSD_FREE_THREADED"], "bin/python")
REFUSAL = "lpsd does not support free-threaded Python"


@pytest.fixture(autouse=True)
def as_a_user(tmp_path, monkeypatch):
    for name in ("PYTHONPATH", "LPSD_LLGUIDANCE", "MAKEFLAGS", "BUILD", "CUDA_ARCHS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NVCC", "")  # the wheel's build has compiled the CUDA kernels already
    monkeypatch.chdir(tmp_path)


def new_environment(python=sys.executable):
    """The folder of its commands."""
    run(python, "-m", "venv", "new env")
    return Path("new env/bin").absolute()


def install_and_use(url):
    commands = new_environment()
    run(commands / "pip", "install", "--quiet", "--no-cache-dir", f"lpsd[grammar] @ {url}")
    assert run(commands / "python", USE) == TOKENS
    assert run(commands / "lpsd", "--version") == f"lpsd {lpsd.__version__}\n"
    assert list(commands.parent.glob("lib/python*/site-packages/lpsd/py.typed"))


def test_the_sdist_installs():
    install_and_use(SDIST.as_uri())


def test_the_sdist_holds_nothing_that_was_built():
    with tarfile.open(SDIST) as sdist:
        names = [Path(name) for name in sdist.getnames()]
    assert len(names) > 100
    assert [n for n in names if "build" in n.parts or n.suffix in (".o", ".so", ".pyc")] == []


def test_a_git_url_installs(tmp_path):
    # A repository of the working tree, so that what is not yet committed is tested too.
    copy = tmp_path / "repository"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns("build", ".git", "__pycache__"))
    git = ("git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for step in (("init", "--quiet"), ("add", "."), ("commit", "--quiet", "--message", "Copy")):
        run(*git, *step)
    install_and_use(f"git+file://localhost{copy}#subdirectory=clients/python")


@pytest.mark.skipif(not os.environ["LPSD_CUDA_IMAGE"], reason="needs nvcc")
def test_pip_says_on_the_terminal_that_it_compiles_for_gpus(monkeypatch, tmp_path):
    pip = new_environment() / "pip"
    monkeypatch.delenv("NVCC")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    terminal, its_end = pty.openpty()
    command = ["setsid", "--ctty", pip, "install", "--no-deps", "--no-cache-dir", SDIST]
    with subprocess.Popen(command, stdin=its_end, stdout=its_end, stderr=its_end) as installer:
        os.close(its_end)
        # Reading fails once pip has exited.
        with contextlib.suppress(OSError), open(terminal, errors="replace") as screen:
            for line in screen:
                if "CUDA" in line:
                    os.killpg(installer.pid, signal.SIGKILL)
                    break
    assert line.startswith("lpsd: Compiling the CUDA kernels for sm_") and "NVCC=" in line


def test_free_threaded_python_is_refused_by_pip():
    command = [new_environment(FREE_THREADED) / "pip", "install", "--no-deps", SDIST]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and REFUSAL in done.stderr


def test_free_threaded_python_is_refused_on_import(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(lpsd.__file__).parents[1]))
    done = subprocess.run([FREE_THREADED, "-c", "import lpsd"], capture_output=True, text=True)
    assert done.returncode == 1 and f"ImportError: {REFUSAL}" in done.stderr

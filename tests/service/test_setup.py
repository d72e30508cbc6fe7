"""The set-up scripts, on a PATH that holds only what each test puts there."""

import os
import shutil
import subprocess

import pytest
from commands import TOP, make


@pytest.fixture
def path(tmp_path):
    for program in ["bash", "dirname", "env", "chmod", "touch", "clang-format", "clang-tidy"]:
        (tmp_path / program).symlink_to(shutil.which(program) or shutil.which("true"))
    return tmp_path


def script(path, name, *arguments):
    command = [TOP / "scripts" / name, *arguments]
    return subprocess.run(command, env={"PATH": str(path)}, capture_output=True, text=True)


def add_apt(path):
    """A stand-in that notes its arguments, and installs shellcheck when asked to."""
    bodies = {
        "sudo": '"$@"',
        "apt-get": f"""echo "$*" >>{path}/apt.log
            case $* in *install*) touch {path}/shellcheck; chmod +x {path}/shellcheck ;; esac""",
    }
    for name, body in bodies.items():
        (path / name).write_text(f"#!/bin/sh\n{body}\n")
        (path / name).chmod(0o755)


def test_it_installs_just_what_is_missing_and_says_so(path):
    add_apt(path)
    done = script(path, "setup.sh", "lint")
    assert (done.returncode, done.stdout) == (0, "Installing with apt-get: shellcheck\n")
    assert (path / "apt.log").read_text().endswith("--no-install-recommends shellcheck\n")
    assert script(path, "setup.sh", "lint").stdout == ""


def test_a_check_installs_nothing(path):
    add_apt(path)
    done = script(path, "setup.sh", "--check", "lint")
    assert done.returncode == 1 and "apt-get install shellcheck" in done.stderr
    assert not (path / "apt.log").exists()


def test_elsewhere_it_names_the_packages(path):
    done = script(path, "setup.sh", "lint")
    assert done.returncode == 1 and "name them: shellcheck\n" in done.stderr


@pytest.mark.parametrize("folder", ["include", "include/nanopb", "elsewhere"])
def test_nanopb_is_found_as_debian_12_and_13_install_it(path, folder):
    """The stand-in compiler sees the test's folder in place of /usr."""
    (path / folder).mkdir(parents=True)
    (path / folder / "pb.h").touch()
    (path / "cc").write_text(
        f"#!{path}/bash\nPATH='{os.environ['PATH']}'\n"
        f'exec cc -nostdinc -isystem {path}/include "${{@/#\\/usr/{path}}}"\n'
    )
    (path / "cc").chmod(0o755)
    missing = script(path, "setup.sh", "--check", "build").stderr
    assert ("libnanopb-dev" in missing) == (folder == "elsewhere")


def test_the_compiler_is_given_the_same_folder_for_nanopb():
    commands = make("--dry-run", "--always-make", f"{os.environ['BUILD']}/obj/proto/wire.o")
    assert "-idirafter /usr/include/nanopb" in commands


def test_the_peers_need_micromamba(path):
    done = script(path, "peers-env.sh", path / "peers")
    assert done.returncode == 1 and "Install micromamba" in done.stderr


def test_an_environment_that_exists_is_left_alone(path):
    (path / "peers").mkdir()
    (path / "peers/mine").touch()
    done = script(path, "peers-env.sh", path / "peers")
    assert done.returncode == 1 and "lacks these conda-forge packages: python" in done.stderr
    assert [file.name for file in (path / "peers").iterdir()] == ["mine"]

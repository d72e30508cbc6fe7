"""The Debian package, which dpkg installs into a temporary root, and the pod."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from commands import TOP, make, run

import lpsd

TOKENS = "2 1 0 0 3 "  # the free favourite c, then what the regex ba{2} leaves, then EOS
PYTHON_CLIENT = """
import sys, lpsd, numpy
sampler = lpsd.connect(sys.argv[1])
regex = sampler.constraint(sampler.tokenizer([b"a", b"b", b"c", b""], eos=[3]), regex="ba{2}")
logits = numpy.array([[2, 1, 3, 0]], numpy.float32)
for constraint in [None] + 4 * [regex]:
    print(sampler.sample(logits, temperature=0, constraints=[constraint]).tokens[0], end=" ")
"""


def dpkg(root, *arguments):
    """The root holds no other package, so the libraries and the scripts' tools are the host's."""
    force = "--force-depends,script-chrootless,not-root,bad-path"
    as_root = ["fakeroot"] if os.geteuid() else []
    return run(*as_root, "dpkg", f"--root={root}", f"--log={root}/log", force, *arguments)


def install(package, root):
    for folder in ["var/lib/dpkg/info", "var/lib/dpkg/updates"]:
        (root / folder).mkdir(parents=True)
    (root / "var/lib/dpkg/status").touch()
    dpkg(root, "--install", package)
    return root


@pytest.fixture(scope="module")
def package():
    return TOP / make("deb").splitlines()[-1].removeprefix("Built ")


@pytest.fixture(scope="module")
def root(package, tmp_path_factory):
    return install(package, tmp_path_factory.mktemp("root"))


@pytest.fixture(scope="module")
def socket(root):
    path = root / "lpsd.sock"
    command = [root / "usr/bin/lpsd", "--config", root / "etc/lpsd/lpsd.json", "--socket", path]
    with subprocess.Popen(command, cwd=root) as daemon:
        try:
            run(root / "usr/bin/lpsctl", "--socket", path, "health", "--wait", "60s")
            yield path
        finally:
            daemon.terminate()
    assert daemon.returncode == 0


def test_lintian_finds_no_error(package):
    run("lintian", "--fail-on", "error", package)


def test_the_copyright_file_has_the_licences_of_nanopb_and_the_engine(root):
    text = (root / "usr/share/doc/lpsd/copyright").read_text()
    nanopb, _, engine = text.partition("llguidance")
    assert "Petteri Aimonen" in nanopb and "must not be misrepresented" in nanopb
    assert "MIT License" in engine


def test_the_daemon_uses_the_packaged_engine(root, socket):
    with lpsd.connect(socket) as sampler:
        assert f"{root}/usr/" in sampler.describe()["grammar"]["engine"]


def test_a_c_program_built_with_pkg_config_samples(root, socket):
    (pc,) = root.glob("usr/lib/*/pkgconfig/lpsd.pc")
    env = {
        "PATH": os.environ["PATH"],
        "PKG_CONFIG_LIBDIR": pc.parent,
        "PKG_CONFIG_SYSROOT_DIR": root,
        "LD_LIBRARY_PATH": pc.parents[1],
    }
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "lpsd", env=env))
    run("cc", Path(__file__).with_name("client.c"), *flags, "-o", "client", cwd=root)
    assert run(root / "client", socket, cwd=root, env=env) == TOKENS
    assert run(root / "client", cwd=root, env=env) == TOKENS


def test_the_python_package_samples(root, socket):
    assert run(sys.executable, "-c", PYTHON_CLIENT, socket, cwd=root) == TOKENS


def test_it_adds_its_user_enables_nothing_and_purges_cleanly(package, tmp_path):
    root = install(package, tmp_path)
    assert (root / "etc/passwd").read_text().startswith("lpsd:")
    assert not (root / "etc/systemd").exists()
    dpkg(root, "--purge", "lpsd")
    assert list(root.rglob("*lpsd*")) == []


def test_the_pod_fits_the_kubernetes_schema(tmp_path):
    validate = [Path(sys.executable).with_name("kubernetes-validate"), "--strict"]
    pod = TOP / "packaging/pod.yaml"
    assert "passed for resource pod" in run(*validate, pod)

    misspelt = tmp_path / "pod.yaml"
    misspelt.write_text(pod.read_text().replace("startupProbe", "startProbe"))
    with pytest.raises(AssertionError, match="startProbe"):
        run(*validate, misspelt)

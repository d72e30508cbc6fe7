"""The installed units, as systemd's own tools judge them without a running systemd."""

import os
import re
import shlex
import shutil
import signal
import subprocess

import pytest
from commands import TOP, make, run

UNITS = ["lpsd.service", "lpsd.socket", "lpsd@1.service", "lpsd@1.socket", "lpsd-nvidia.service"]
MAX_EXPOSURE = 2.0


def analyze(units, *arguments):
    env = {**os.environ, "SYSTEMD_UNIT_PATH": f"{units}:"}
    return run("systemd-analyze", *arguments, env=env, cwd=units)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    make("install", f"PREFIX={folder}")
    return folder


@pytest.fixture
def units(prefix):
    return prefix / "lib/systemd/system"


def verify(units, unit):
    return analyze(units, "verify", "--man=no", "--recursive-errors=no", unit)


@pytest.mark.parametrize("unit", UNITS)
def test_verify_is_clean(units, unit):
    assert verify(units, unit) == ""


def test_verify_would_notice_a_misspelt_key(units, tmp_path):
    copy = shutil.copytree(units, tmp_path / "units")
    service = copy / "lpsd.service"
    service.write_text(service.read_text().replace("ProtectHome", "ProtectHouse"))
    with pytest.raises(AssertionError, match="ProtectHouse"):
        verify(copy, "lpsd.service")


@pytest.mark.parametrize("unit", ["lpsd.service", "lpsd@1.service"])
def test_exposure_is_low(units, unit):
    report = analyze(units, "security", "--offline=true", unit)
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", report)[1]) <= MAX_EXPOSURE


def test_the_daemon_accepts_the_units_flags_and_the_sample_configuration(prefix, units):
    sample = prefix / "share/doc/lpsd/examples/lpsd.json"
    for unit in ["lpsd.service", "lpsd@.service.d/gpu.conf"]:
        (line,) = re.findall(r"^ExecStart=(.+)$", (units / unit).read_text(), re.MULTILINE)
        command = line.replace("%i", "1").split()
        assert command[0] == f"{prefix}/bin/lpsd"
        run(*command, "--config", sample, "--check-config")


def test_the_pods_flags_are_valid_and_fit_its_memory_limit(prefix):
    pod = (TOP / "packaging/pod.yaml").read_text()
    flags = dict(re.findall(r"^ +- (--\S+)=(\S+)$", pod, re.MULTILINE))
    checked = run(prefix / "bin/lpsd", *map("=".join, flags.items()), "--check-config")
    assert checked == "the configuration is valid\n"
    limit = int(re.search(r"limits:\s+memory: (\d+)Gi", pod)[1]) << 10
    grammars = int(flags["--grammar-total-mb"])
    regions = int(flags["--max-mapped-bytes"].removesuffix("GiB")) << 10
    assert 0 < int(flags["--grammar-memory-mb"]) < grammars
    assert limit - grammars - regions >= 1024


@pytest.mark.parametrize("page", ["docs/operations.md", "packaging/Containerfile"])
def test_podman_is_told_to_use_the_format_that_has_a_health_check(page):
    (command,) = re.findall(r"podman build .*", (TOP / page).read_text())
    assert "--format docker" in command


def hang_up_by_default():
    """Under nohup a child would ignore the signal."""
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


def test_a_reload_checks_the_file_and_then_signals_with_only_a_shell(prefix, units):
    check, send = re.findall(
        r"^ExecReload=(.+)$", (units / "lpsd.service").read_text(), re.MULTILINE
    )
    assert check == f"{prefix}/bin/lpsd --check-config"
    with subprocess.Popen(["sleep", "60"], preexec_fn=hang_up_by_default) as main:
        run(*shlex.split(send.replace("${MAINPID}", str(main.pid))), env={"PATH": str(units)})
    assert main.returncode == -signal.SIGHUP


def test_uninstall_removes_what_install_staged_and_nothing_else(tmp_path):
    stage = tmp_path / "a stage"
    other = stage / "opt/lpsd/bin/other"
    other.parent.mkdir(parents=True)
    other.touch()
    places = [f"DESTDIR={stage}", "PREFIX=/opt/lpsd", "MANDIR=/opt/man"]
    make("install", *places)
    assert "/opt/lpsd/share/doc/lpsd" in (stage / "opt/man/man8/lpsd.8").read_text()
    assert subprocess.run(["grep", "-rqF", stage, stage]).returncode == 1
    make("uninstall", *places)
    assert [path for path in stage.rglob("*") if not path.is_dir()] == [other]

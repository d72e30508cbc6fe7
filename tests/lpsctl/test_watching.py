"""status, top, health, doctor and bench, against daemons in good and bad states."""

import fcntl
import os
import pty
import select
import shutil
import socket
import struct
import subprocess
import termios
from pathlib import Path

import ctl
import numpy as np
import pytest
from daemons import PATIENCE_S, PROGRAMS, wait_until

NOBODY = 65534
STANDIN = PROGRAMS.resolve().parent / "tests/standin"


def wait_until_alone(client):
    """The connection that found the daemon listening is counted until the daemon has freed it."""
    wait_until(lambda: client.describe()["connections"]["open"] == 1, "other clients to go")


def test_status_counts_and_keeps_names_plain(start_daemon):
    daemon = start_daemon()
    with daemon.connect(name='%s"日本\\') as client:
        client.sample(np.array([[1, 2], [np.nan, 0], [0, 0]], np.float32), check=False)
        wait_until_alone(client)
        shown = ctl.text("status", env={"LPSD_SOCKET": daemon.socket})
        state = ctl.answer("status", "--socket", daemon.socket)
    assert (state["pid"], state["requests"], state["rows"]) == (daemon.pid, 1, 3)
    assert "rows      3, 1 BAD_VALUE\n" in shown
    assert "clients   1 besides this one" in shown
    cells = shown.splitlines()[-1].split()
    assert (cells[0], cells[5:8], cells[-1]) == (str(os.getpid()), list("131"), '%s"日本\\')


@pytest.mark.parametrize("command", ["status", "top", "bench"])
def test_an_absent_daemon_is_worth_a_retry(command, tmp_path):
    assert "no daemon" in ctl.refusal(command, "--socket", tmp_path / "s", status=3)


def test_top_puts_the_busiest_first_and_shows_rates(start_daemon):
    daemon = start_daemon()
    with daemon.connect(name="quiet"), daemon.connect(name="busy") as busy:
        busy.sample(np.zeros((1000, 2), np.float32))
        shown = ctl.text("top", "--socket", daemon.socket, "--count=2", "--interval=10ms")
    clients = [line.split() for line in shown.splitlines() if line.endswith(("busy", "quiet"))]
    assert [(cells[-1], cells[2] != "0") for cells in clients] == [
        ("busy", True),
        ("quiet", False),
        ("quiet", False),
        ("busy", False),
    ]


def read_until(terminal, wanted):
    seen = bytearray()

    def shown():
        if select.select([terminal], [], [], 0)[0]:
            seen.extend(os.read(terminal, 4096))
        return wanted in seen

    wait_until(shown, wanted)


@pytest.mark.parametrize("ending", ["key", "signal"])
def test_top_outlives_the_daemon_and_restores_the_terminal(start_daemon, ending):
    daemon = start_daemon()
    terminal, device = pty.openpty()
    # Wide enough for the pid, however long the socket's path.
    fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 24, 200, 0, 0))
    before = termios.tcgetattr(device)
    arguments = ["top", "--socket", daemon.socket, "--interval=20ms"]
    with ctl.running(*arguments, stdin=device, stdout=device, env={"TERM": "xterm"}) as top:
        read_until(terminal, b"q quits")
        daemon.kill()
        read_until(terminal, b"waiting for the daemon")
        daemon.start()
        read_until(terminal, f"pid {daemon.pid}".encode())
        os.write(terminal, b"q") if ending == "key" else top.terminate()
        read_until(terminal, b"\x1b[?1049l")
        assert top.wait(PATIENCE_S) == 0
    assert termios.tcgetattr(device) == before
    os.close(terminal)
    os.close(device)


def test_health(start_daemon):
    daemon = start_daemon()
    arguments = ["health", "--socket", daemon.socket]
    assert ctl.text(*arguments) == "healthy\n"
    daemon.pause()
    assert ctl.text(*arguments, "--timeout=50ms", status=1).startswith("unhealthy: ")
    daemon.kill()
    assert ctl.answer(*arguments, status=1)["healthy"] is False
    with ctl.running(*arguments, "--wait=1m") as waiting:
        daemon.start()
        assert waiting.wait(PATIENCE_S) == 0


def diagnosis(path, *arguments, **options):
    finding = ctl.answer("doctor", "--socket", path, *arguments, status=1, **options)["socket"]
    assert finding["verdict"] == "failed"
    return f"{finding['detail']}: {finding['remedy']}"


def test_doctor_on_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "lpsd --socket absent" in diagnosis("absent")
    assert "at most 107 bytes" in diagnosis("x" * 108)
    assert "is a folder" in diagnosis(".")
    with socket.socket(socket.AF_UNIX) as stream:
        stream.bind("stream")
        stream.listen()
        assert "ListenSequentialPacket" in diagnosis("stream")


def test_doctor_on_daemons(start_daemon):
    daemon = start_daemon("--max-clients", 2)
    with daemon.connect() as first:
        wait_until_alone(first)
        with daemon.connect():
            assert "max_clients" in diagnosis(daemon.socket)
    daemon.pause()
    assert "nothing answers" in diagnosis(daemon.socket, "--timeout=50ms")
    daemon.kill()
    assert "left it behind" in diagnosis(daemon.socket)


def test_doctor_on_a_user_who_is_not_listed(start_daemon):
    daemon = start_daemon("--allowed-uids", os.geteuid() + 1)
    assert "allowed_uids" in diagnosis(daemon.socket)
    assert ctl.refusal("status", "--socket", daemon.socket, status=4)


def test_doctor_on_permissions(start_daemon):
    daemon = start_daemon()
    # Root may use any socket, so it runs a copy of the program as a user who may not.
    stranger = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
    stranger["executable"] = shutil.copy(ctl.LPSCTL, daemon.folder)
    daemon.folder.chmod(0o755)
    os.chmod(daemon.socket, 0o400)
    assert "mode 0400): run as its owner" in diagnosis(daemon.socket, **stranger)
    closed = daemon.folder / "closed"
    closed.mkdir(0o600)
    assert f"may not use {closed} (" in diagnosis(closed / "inner/s", **stranger)


def test_doctor_on_the_optional_parts(start_daemon, daemon, tmp_path):
    pytest.importorskip("llguidance")
    findings = ctl.answer("doctor", "--socket", daemon.socket)
    assert [finding["verdict"] for finding in findings.values()] == ["ok", "ok", "absent", "ok"]
    assert "--backend cpu" in findings["gpu"]["detail"]
    without = start_daemon("--grammar-engine", tmp_path / "absent.so")
    finding = ctl.answer("doctor", "--socket", without.socket)["grammar"]
    assert finding["verdict"] == "absent" and "--grammar-engine" in finding["remedy"]


def test_doctor_on_a_gpu_that_only_the_daemon_lacks(start_daemon):
    if not STANDIN.exists():
        pytest.skip("the stand-in CUDA driver is built only where cuda.h is")
    driver = {"LD_LIBRARY_PATH": str(STANDIN)}
    daemon = start_daemon("--backend", "auto", env=driver | {"STANDIN_GPUS": "0"})
    finding = ctl.answer("doctor", "--socket", daemon.socket, env=driver)["gpu"]
    assert finding["verdict"] == "absent" and "restart the daemon" in finding["remedy"]


@pytest.mark.parametrize(
    "options", ["--dtype=bf16 --shape=chat --top-k=5", "--dtype=f16 --transport=socket --gap=1ms"]
)
def test_bench_reports_what_the_daemon_saw(start_daemon, options):
    daemon = start_daemon()
    load = ["--clients=3", "--batch=20", "--vocab=300", "--duration=50ms", *options.split()]
    got = ctl.answer("bench", "--socket", daemon.socket, *load)
    state = ctl.answer("status", "--socket", daemon.socket)
    assert got["wrong_tokens"] == 0
    assert 3 <= got["requests"] <= state["requests"]
    assert got["rows"] == 20 * got["requests"] and state["rows"] == state["rows_by_status"]["OK"]
    assert got["rows_per_s"] == pytest.approx(got["rows"] / got["seconds"])
    times = [got["latency_us"][name] for name in ("p50", "p90", "p99", "p999", "max")]
    assert times == sorted(times) and 0 < got["latency_us"]["mean"] <= times[-1]


def test_bench_embedded_and_its_refusals():
    assert "all equal" in ctl.text("bench", "--embedded", "--vocab=50", "--duration=10ms")
    assert "--min-p" in ctl.refusal("bench", "--embedded", "--vocab=50", "--min-p=2")
    assert "must be a number" in ctl.refusal("bench", "--embedded", "--top-p=true")
    assert "must be ring or socket" in ctl.refusal("bench", "--transport=default")
    assert "from 1 to 1024" in ctl.refusal("bench", "--embedded", "--clients=0")
    huge = ["--clients=1024", "--batch=65536", "--vocab=4194304"]
    assert "would take" in ctl.refusal("bench", "--embedded", *huge)


def test_bench_counts_each_wrong_token_and_fails():
    faulty = ctl.LPSCTL.parents[1] / "tests/faulty-lpsctl"
    load = ["--clients=3", "--batch=5", "--vocab=50", "--duration=10ms"]
    assert "tokens    3 DIFFER" in ctl.text(
        "bench", "--embedded", *load, status=1, executable=faulty
    )


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("victim", ["daemon", "bench"])
def test_bench_leaves_no_client_behind(start_daemon, victim):
    daemon = start_daemon()

    def clients():
        state = ctl.answer("status", "--socket", daemon.socket)
        return [client["pid"] for client in state["clients"] if client["requests"]]

    load = ["--clients=2", "--vocab=50", "--gap=2ms", "--duration=1h"]
    with ctl.running("bench", "--socket", daemon.socket, *load, stderr=subprocess.PIPE) as bench:
        wait_until(lambda: len(clients()) == 2, "the load")
        pids = clients()
        (daemon if victim == "daemon" else bench).kill()
        assert bench.wait(PATIENCE_S) == (3 if victim == "daemon" else -9)
    wait_until(lambda: not any(map(is_running, pids)), "the clients to end")

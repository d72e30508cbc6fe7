"""Prometheus text, printed and served."""

import contextlib
import http.client
import os
import re
import shutil
import socket
import subprocess

import ctl
import numpy as np
import pytest
from daemons import PATIENCE_S


def samples(page):
    lines = [line.rpartition(" ") for line in page.splitlines() if not line.startswith("#")]
    return {name: float(value) for name, _, value in lines}


@contextlib.contextmanager
def exporter(daemon):
    with ctl.running("metrics", "--socket", daemon.socket, "--listen=0") as process:
        announced = process.stdout.readline()
        yield int(re.fullmatch(rb"serving http://127\.0\.0\.1:(\d+)/metrics\n", announced)[1])
        process.terminate()
        assert process.wait(PATIENCE_S) == 0


def fetch(port, path="/metrics", method="GET"):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, PATIENCE_S)) as peer:
        peer.request(method, path)
        reply = peer.getresponse()
        return reply.status, reply.read().decode()


def test_counts_and_histograms(start_daemon):
    daemon = start_daemon()
    with daemon.connect() as client:
        client.sample(np.zeros((1, 2), np.float32))
        client.sample(np.array([[1, 2], [np.nan, 0], [0, 0]], np.float32), check=False)
    got = samples(ctl.text("metrics", "--socket", daemon.socket))
    expected = {
        "lpsd_up": 1,
        "lpsd_healthy": 1,
        "lpsd_queue_depth": 0,
        'lpsd_requests_total{code="OK"}': 2,
        'lpsd_rows_total{status="OK"}': 3,
        'lpsd_rows_total{status="BAD_VALUE"}': 1,
        'lpsd_batch_rows_bucket{le="2"}': 1,
        'lpsd_batch_rows_bucket{le="4"}': 2,
        "lpsd_batch_rows_sum": 4,
        'lpsd_request_duration_seconds_bucket{le="+Inf"}': 2,
        "lpsd_request_duration_seconds_count": 2,
    }
    assert {name: got[name] for name in expected} == expected


def test_promtool_accepts_them(daemon, tmp_path):
    promtool = shutil.which(os.environ.get("PROMTOOL", "promtool"))
    if not promtool:
        pytest.skip("promtool is not installed (Debian's prometheus package has it)")
    for path, status in (daemon.socket, 0), (tmp_path / "s", 3):
        page = ctl.run("metrics", "--socket", path, status=status).stdout
        subprocess.run([promtool, "check", "metrics"], input=page, check=True)


def test_the_docs_name_every_metric(daemon):
    page = ctl.text("metrics", "--socket", daemon.socket)
    documented = re.findall(r"`(lpsd_\w+)", (ctl.ROOT / "docs/lpsctl.md").read_text())
    assert set(re.findall(r"# TYPE (\w+)", page)) == set(documented)


def test_serving_follows_the_daemon(start_daemon):
    daemon = start_daemon()
    with exporter(daemon) as port:
        for step, up in (lambda: None, 1), (daemon.kill, 0), (daemon.start, 1), (daemon.restart, 1):
            step()
            status, page = fetch(port, "/metrics?a=b")
            assert (status, samples(page)["lpsd_up"]) == (200, up)
        assert fetch(port, method="HEAD") == (200, "")
        assert fetch(port, "/metricsx")[0] == 404
        assert fetch(port, method="POST")[0] == 405
        taken = ctl.refusal("metrics", "--socket", daemon.socket, "--listen", port, status=4)
        assert "in use" in taken


def test_bad_scrapers_hold_up_no_other(daemon):
    with exporter(daemon) as port, contextlib.ExitStack() as stack:

        def connect(first_bytes):
            peer = stack.enter_context(socket.create_connection(("127.0.0.1", port), PATIENCE_S))
            peer.sendall(first_bytes)
            return peer

        for first_bytes in [b"", b"GET /met", b"\0\xff\x16", b"GET /metrics HTTP/1.1\r\n\r\n"] * 30:
            connect(first_bytes)
        connect(b"GET /metrics HTTP/1.1\r\n\r\n").close()
        assert connect(b"GET /" + b"a" * 20_000).recv(100).startswith(b"HTTP/1.1 400")
        slow = connect(b"GET /metrics HTTP/1.0\r\n")
        assert fetch(port)[0] == 200
        slow.sendall(b"\r\n")
        assert slow.recv(100).startswith(b"HTTP/1.0 200")


@pytest.mark.parametrize("address", ["", "http", "65536", "127.0.0.1", "127.0.0.1:-1"])
def test_bad_addresses(address):
    assert "PORT, IP:PORT" in ctl.refusal("metrics", "--listen", address)

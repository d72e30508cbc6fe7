"""The installed service, through the events that docs/operations.md describes."""

import json

import pytest
from guest import ADMIN, CONFIG, OUTSIDER


def status(guest):
    return json.loads(guest.run("lpsctl status --json", ADMIN))


def test_a_member_of_the_group_starts_the_daemon_by_sampling(guest):
    assert guest.run("cat /proc/1/comm; ls /sys/class/net").split() == ["systemd", "lo"]
    assert guest.show("ActiveState") == "inactive"
    assert guest.sample() == "ok"
    assert guest.show("ActiveState") == "active"
    assert status(guest)["grammar"]["compiles"] == 1
    assert guest.run("journalctl --quiet --priority warning --unit 'lpsd*'") == ""


def test_a_user_outside_the_group_is_refused_and_told_why(guest):
    assert "Permission denied" in guest.sample(OUTSIDER, fails=True)
    assert "usermod -aG lpsd" in guest.run("lpsctl doctor", OUTSIDER, fails=True)
    assert guest.show("ActiveState") == "inactive"


def test_the_daemon_and_its_grammar_processes_run_confined(guest):
    with guest.client():
        pids = guest.run("cat /sys/fs/cgroup/system.slice/lpsd.service/cgroup.procs").split()
        assert len(pids) == 3
        for pid in pids:
            lines = guest.run(f"cat /proc/{pid}/status").splitlines()
            fields = {name: value.split() for name, value in (line.split(":") for line in lines)}
            assert fields["Uid"] == 4 * [guest.run("id -u lpsd")]
            assert fields["NoNewPrivs"] == ["1"]
            assert fields["CapBnd"] == [16 * "0"]
            assert guest.run(f"grep core /proc/{pid}/limits").split()[-3:] == ["0", "0", "bytes"]
            # The container has filters of its own.
            of_container = guest.run("grep Seccomp_filters /proc/self/status").split()[1]
            assert int(fields["Seccomp_filters"][0]) > int(of_container)
            assert "Read-only" in guest.run(f"touch /proc/{pid}/root/etc/new", fails=True)


def test_the_sandbox_refuses_what_its_user_may_do_outside_it(guest):
    guest.run("""
        install -d -m 777 /srv/open /tmp/of-another
        chmod 755 /home/alice
        mknod -m 666 /dev/other c 10 200  # a second name of /dev/net/tun, which any user may open
    """)
    outside = dict(map(str.split, guest.run("./probe.sh", "lpsd").splitlines()))
    assert set(outside.values()) == {"allowed"}, outside

    guest.override("lpsd.service", "[Service]\nExecStartPre=sh -c '/mnt/probe.sh >%C/lpsd/probe'\n")
    assert guest.sample() == "ok"
    inside = dict(map(str.split, guest.run("cat /var/cache/lpsd/probe").splitlines()))
    assert inside == dict.fromkeys(outside, "refused")


def test_a_reload_applies_a_good_file_and_refuses_a_bad_one(guest):
    with guest.client("load"):
        pid = guest.show("MainPID")
        guest.write(CONFIG, '{"max_requests": 9}')
        guest.run("systemctl reload lpsd")
        guest.await_log("reloaded the settings")
        assert status(guest)["limits"]["max_requests"] == 9

        guest.write(CONFIG, '{"max_requests": 8,\n"threads": 2.5}')
        guest.run("systemctl reload lpsd", fails=True)
        guest.await_log('line 2: threads is "2.5"')
        assert status(guest)["limits"]["max_requests"] == 9
        assert guest.show("MainPID") == pid


def test_restarts_under_load_lose_no_token(guest):
    with guest.client("load") as first, guest.client("load") as second:
        for _ in range(5):
            guest.run("systemctl restart lpsd")
            first()
            second()
    journal = guest.journal()
    assert journal.count("is serving") == 6
    assert journal.count("Deactivated successfully") == 5
    assert guest.run("journalctl --quiet --priority warning --unit 'lpsd*'") == ""


@pytest.mark.parametrize("signal", ["KILL", "SEGV"])
def test_a_crash_under_load_is_followed_by_a_restart(guest, signal):
    with guest.client("load"):
        guest.run(f"kill -{signal} {guest.show('MainPID')}")
        guest.await_log(f"/{signal}")
    assert guest.show("NRestarts") == "1"


def test_the_watchdog_replaces_a_daemon_that_hangs_and_no_other(guest):
    guest.run("systemctl start lpsd")
    assert guest.show("WatchdogUSec") == "30s"
    guest.override("lpsd.service", "[Service]\nWatchdogSec=6\n")
    guest.run("systemctl restart lpsd")
    guest.run("sleep 8")
    assert guest.show("NRestarts") == "0"
    with guest.client("load"):
        guest.run(f"kill -STOP {guest.show('MainPID')}")
        guest.await_log("Failed with result 'watchdog'")
    assert guest.show("NRestarts") == "1"


def test_a_client_waits_in_the_socket_until_a_bad_file_is_mended(guest):
    guest.write(CONFIG, '{"thread": 2}')
    with guest.start("./client", ADMIN) as client:
        # That is more failures than systemd's default limit on starts.
        guest.await_log("restart counter is at 6")
        assert "thread" in guest.run("journalctl --priority err --unit lpsd")
        guest.write(CONFIG, "{}")
        assert client.communicate("\n")[0] == "ok\n"


def test_a_daemon_for_a_missing_gpu_fails_and_says_why(guest):
    guest.run("systemctl start lpsd@0.service", fails=True)
    guest.await_log("libcuda", "lpsd@0.service")
    assert guest.run("stat -c '%G %a' /run/lpsd/gpu0.sock") == "lpsd 660"
    assert guest.sample() == "ok"


def test_the_drivers_device_files_are_made_before_the_daemon_starts(guest):
    guest.write("/usr/bin/nvidia-smi", "#!/bin/sh\necho a stand-in for nvidia-smi\n")
    guest.run("chmod +x /usr/bin/nvidia-smi")
    try:
        assert guest.sample() == "ok"
    finally:
        guest.run("rm /usr/bin/nvidia-smi && systemctl stop lpsd-nvidia")
    journal = guest.journal("'lpsd*'")
    assert journal.index("a stand-in") < journal.index("Starting lpsd.service")


def test_the_total_of_grammar_memory_is_enforced_inside_the_sandbox(guest):
    """A tokenizer exceeds this bound only if the daemon can read its size from /proc."""
    guest.write(CONFIG, '{"grammar_total_mb": 1}')
    assert "tokenizer is too large for grammar_total_mb" in guest.sample(fails=True)
    guest.write(CONFIG, '{"grammar_total_mb": 64}')
    guest.run("systemctl restart lpsd")
    assert guest.sample() == "ok"

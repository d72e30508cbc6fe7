"""The commands and examples of the manual, as they stand there."""

import re

from guest import ADMIN, CONFIG, OUTSIDER, TOP, blocks


def test_a_setting_is_changed(guest):
    (commands,) = blocks("operations.md", "Change a setting", "sh")
    guest.run("systemctl start lpsd")
    guest.run(commands, ADMIN)
    guest.await_log("reloaded the settings")
    guest.run(f"chmod 600 {CONFIG}")
    assert "Permission denied" in guest.run(commands, ADMIN, fails=True)


def test_the_example_file_and_flags_are_valid(guest):
    guest.write("/tmp/lpsd.json", blocks("configuration.md", "Configuration", "json")[0])
    (command,) = blocks("configuration.md", "Configuration", "sh")
    assert guest.run(f"cd /tmp && {command}", ADMIN) == "the configuration is valid"


def test_the_socket_is_changed_in_its_unit_and_not_in_the_file(guest):
    guest.write(CONFIG, '{"socket_mode": "0666"}')
    assert guest.sample() == "ok"
    guest.await_log("set them in the socket unit")

    guest.override("lpsd.socket", *blocks("operations.md", "The socket", "ini"))
    guest.run(f"systemctl restart lpsd.socket && usermod -aG users {OUTSIDER}")
    moved = "LPSD_SOCKET=/run/models/lpsd.sock"
    assert guest.sample(OUTSIDER, moved) == "ok"
    assert "Permission denied" in guest.sample(ADMIN, moved, fails=True)


def test_the_daemon_shares_a_user_and_the_folder_of_mps(guest):
    assert guest.sample() == "ok"
    guest.run("useradd --system --groups lpsd models")
    guest.run("mkdir /tmp/nvidia-mps && touch /tmp/nvidia-mps/control /dev/shm/events", "models")
    (lines,) = blocks("operations.md", "Share a user with the model server", "ini")
    guest.override("lpsd.service", lines)
    guest.run("systemctl restart lpsd")
    assert guest.sample("models") == "ok"
    process = f"/proc/{guest.show('MainPID')}"
    assert guest.run(f"stat -c %U {process} /var/cache/lpsd").split() == ["models", "models"]
    guest.run(f"test -w {process}/root/tmp/nvidia-mps/control -a -w {process}/root/dev/shm/events")
    guest.run("systemctl stop lpsd && test -e /dev/shm/events")


def test_each_command_that_watches_the_daemon_answers(guest):
    section = (TOP / "docs/operations.md").read_text().split("## Watch it")[1].split("##")[0]
    answers = {
        "lpsctl health": "healthy",
        "lpsctl status": "/run/lpsd/lpsd.sock",
        "lpsctl top": "REQUESTS/S",
        "lpsctl doctor": "the right token",
        "lpsctl metrics --listen 9464": "9464",
        "sudo journalctl -u lpsd": "is serving",
    }
    assert re.findall(r"\? \| `(.+?)`", section) == list(answers)
    for command, words in answers.items():
        guest.run(f"grep -qF '{words}' <(timeout 60 {command} 2>&1)", ADMIN)

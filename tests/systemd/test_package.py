"""The package's life on a running system: an upgrade, its removal and its purge."""

import json

from guest import ADMIN, CONFIG

LEFT = "find /etc /usr /var/cache /run/lpsd -name '*lpsd*' -not -path /run/lpsd"


def test_an_upgrade_under_load_keeps_the_settings_and_the_clients(bare):
    def status():
        return json.loads(bare.run("lpsctl status --json", ADMIN))

    bare.install("./release.deb")
    bare.run(f"""sed -i 's/"max_requests": 256/"max_requests": 77/' {CONFIG}""")
    bare.run("systemctl restart lpsd")
    edited = bare.run(f"cat {CONFIG}")
    with bare.client("load"), bare.client():
        assert status()["version"] == "0.1.0"
        # With no input, a question from dpkg about the edited file would fail this.
        bare.run("apt-get install ./build/lpsd_*.deb")
    assert status()["version"] == bare.run("dpkg-deb --field build/*.deb Version") != "0.1.0"
    assert status()["limits"]["max_requests"] == 77
    assert bare.run(f"cat {CONFIG}") == edited
    assert bare.run("systemctl is-enabled lpsd.socket") == "enabled"
    assert bare.show("NeedDaemonReload") == "no"
    assert bare.sample() == "ok"


def test_removal_stops_everything_a_reinstall_resumes_and_a_purge_leaves_nothing(bare):
    bare.run("apt-get install ./build/lpsd_*.deb")
    assert bare.run("systemctl list-units --no-legend 'lpsd*'") == ""
    bare.install()
    bare.run("systemctl enable --now lpsd.service lpsd@1.socket")
    bare.write(CONFIG, '{"threads": 1}')
    assert bare.sample() == "ok"

    bare.run("apt-get remove lpsd")
    assert (
        bare.run("systemctl list-units --no-legend --state active,activating,failed 'lpsd*'") == ""
    )
    assert "lpsd" not in bare.run("cat /proc/[0-9]*/comm || true")
    assert bare.run("ls /run/lpsd") == ""
    assert bare.run(f"cat {CONFIG}") == '{"threads": 1}'

    bare.run("apt-get install ./build/lpsd_*.deb")
    assert bare.run("ls /run/lpsd").split() == ["gpu1.sock", "lpsd.sock"]
    assert bare.sample() == "ok"

    bare.run("apt-get purge lpsd")
    assert bare.run(LEFT) == ""

import contextlib

import pytest
from guest import CONFIG, Guest


@pytest.fixture
def bare():
    """A guest of the test's own, without lpsd."""
    with contextlib.ExitStack() as stack:
        yield Guest(stack)


@pytest.fixture(scope="module")
def installed():
    with contextlib.ExitStack() as stack:
        guest = Guest(stack)
        guest.install()
        yield guest


@pytest.fixture
def guest(installed):
    """The shared guest as installed, with its socket listening, no daemon and an empty journal."""
    installed.run(f"""
        systemctl stop lpsd.socket lpsd.service 'lpsd@*'
        rm -rf /etc/systemd/system/lpsd*.d
        install -m 644 /usr/share/doc/lpsd/examples/lpsd.json {CONFIG}
        systemctl daemon-reload
        systemctl reset-failed
        journalctl --sync && journalctl --rotate --vacuum-time 1us
        systemctl start lpsd.socket
    """)
    yield installed
    print(installed.journal())

import contextlib

import daemons
import pytest
from versions import RELEASE, TODAY


@pytest.fixture(scope="session")
def sockets(daemon):
    """The socket of a running daemon of each version."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(daemons, "PROGRAMS", RELEASE.built / "bin")
        released = daemons.Daemon()
    with contextlib.closing(released):
        yield {RELEASE: released.socket, TODAY: daemon.socket}

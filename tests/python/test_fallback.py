"""A sampler with a fallback gives the same tokens with and without its daemon, and says which."""

import asyncio

import numpy as np
import pytest
import rows
from daemons import wait_until

import lpsd

X = rows.logits("flat", 4, 500, np.random.default_rng(0))
EXPECTED = lpsd.embedded().sample(X, seed=1).tokens.tolist()
WAYS = {
    "shortcut": lambda s: lambda: s.sample(X, seed=1),
    "general": lambda s: lambda: s.sample(X, seed=1, top_k=[0] * 4),
    "prepared": lambda s: s.prepare("sample", X, seed=1),
    "async": lambda s: lambda: asyncio.run(s.sample_async(X, seed=1)),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_change_is_logged_once(start_daemon, caplog, way):
    daemon = start_daemon()
    with daemon.connect(fallback=True, stall=60) as sampler:
        call = WAYS[way](sampler)

        def logged():
            assert call().tokens.tolist() == EXPECTED
            return [record.getMessage() for record in caplog.records if record.name == "lpsd"]

        assert logged() == []
        daemon.kill()
        (gone,) = logged()
        assert (
            logged()
            == [gone]
            == [f"lpsd is sampling in this process: {sampler.fallback_state.reason}"]
        )
        assert sampler.fallback_state.active and sampler.fallback_state.calls == 2
        daemon.start()
        wait_until(lambda: len(logged()) > 1, "the daemon to be used again")
        assert logged() == [gone, "lpsd is sampling through the daemon again"]
        assert not sampler.fallback_state.active


def test_a_stalled_daemon_is_left(start_daemon):
    daemon = start_daemon()
    with daemon.connect(fallback=True, stall=0.05, threads=2) as sampler:
        daemon.pause()
        assert sampler.sample(X, seed=1).tokens.tolist() == EXPECTED
        assert sampler.fallback_state.active


def test_it_starts_without_a_daemon(tmp_path, caplog):
    with lpsd.connect(tmp_path / "s", fallback=True) as sampler:
        assert len(caplog.records) == 1 and str(tmp_path) in caplog.text
        assert sampler.sample(X, seed=1).tokens.tolist() == EXPECTED
    assert len(caplog.records) == 1 and lpsd.embedded().fallback_state is None


@pytest.mark.parametrize("options", [{"stall": -1}, {"stall": "1s"}, {"threads": 0}])
def test_bad_settings_are_named(tmp_path, options):
    with pytest.raises(lpsd.InvalidArgument, match=f"^{next(iter(options))} is"):
        lpsd.connect(tmp_path / "s", fallback=True, **options)

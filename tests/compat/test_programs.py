"""The release's programs, with any mixture of the two versions, give the release's results."""

import functools
import json
import re

import pytest
from versions import RELEASE, TODAY, run

CORE, EVERY_GROUP = "bf31cabd5e98878f", "d7e4ef0bacc82063"
DEMO = RELEASE.sources / "examples/demo"

# The release's check.py hashes as it goes, so one run gives the digest after the core groups and
# the digest after the rest.
CONFORMANCE = f"""
import sys
sys.path.insert(0, {str(RELEASE.sources / "tests/conformance")!r})
import check
options = sys.argv[1:]
assert check.main() == 0
sys.argv[1:] = [*options, "logprobs", "verify"]
assert check.main() == 0
print(open("/proc/self/maps").read())
"""


@functools.cache
def digests(package, library, socket=None):
    options = ["--socket", socket] if socket else []
    output = package.python("-c", CONFORMANCE, *options, library=library)
    assert f"{package.built.resolve()}/python/lpsd/_native" in output
    assert f"{library.lib.resolve()}/liblpsd" in output
    return re.findall(r"^digest (\w+)$", output, re.M)


@pytest.mark.parametrize(
    ("package", "library", "server"),
    [
        pytest.param(RELEASE, TODAY, None, id="released package, today's library"),
        pytest.param(RELEASE, RELEASE, TODAY, id="released package, today's daemon"),
        pytest.param(TODAY, TODAY, RELEASE, id="today's package, released daemon"),
    ],
)
def test_conformance_and_its_digests(sockets, package, library, server):
    found = digests(package, library, sockets.get(server))
    if found != [CORE, EVERY_GROUP]:
        # The logits come from NumPy's generators and exp, which may change.
        assert found == digests(RELEASE, RELEASE)
        pytest.skip("the digests are the release's, but this NumPy does not give the pinned ones")


@pytest.mark.parametrize("source", ["examples/sample.c", "tests/service/client.c"])
def test_c_binaries(tmp_path, sockets, source):
    binary = tmp_path / "program"
    RELEASE.cc(RELEASE.sources / source, "-o", binary, "-L", RELEASE.lib, "-llpsd")

    def output(library, server):
        if source == "examples/sample.c":
            arguments = [] if server else ["--embedded"]
        else:
            arguments = [sockets[server]] if server else []
        socket = sockets.get(server, tmp_path / "absent.sock")
        return run(binary, *arguments, LD_LIBRARY_PATH=library.lib, LPSD_SOCKET=socket)

    expected = output(RELEASE, RELEASE)
    assert expected
    for library, server in [(TODAY, None), (TODAY, TODAY), (TODAY, RELEASE), (RELEASE, TODAY)]:
        assert output(library, server) == expected, (library, server)


NEW_ARGUMENT = """
import sys
import numpy as np
import lpsd
logits = np.arange(100, dtype=np.float32)[None] / 50
try:
    lpsd.connect(sys.argv[1]).sample(logits, draw="race")
except lpsd.Error as error:
    print(type(error).__name__, error)
s = lpsd.connect(sys.argv[1], fallback=True, stall=60)
s.sample(logits)
assert not s.fallback_state.active
tokens = [one.sample(logits, draw="race", seed=1).tokens for one in (s, lpsd.embedded())]
assert tokens[0] == tokens[1] and s.fallback_state.active
print(s.fallback_state.reason)
"""


def test_the_released_daemon_is_not_sent_a_new_argument(sockets):
    refusal, reason = TODAY.python("-c", NEW_ARGUMENT, sockets[RELEASE]).splitlines()
    assert refusal.startswith("Unsupported")
    assert "does not know the argument draw;" in refusal
    assert refusal.endswith(reason)


def holds(new, old):
    """Whether a JSON value is `old`, except for keys that its objects have gained."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("transport", ["ring", "socket"])
@pytest.mark.parametrize(
    "command",
    [
        ["sample", "--seed", "1", "--top-p", "0.9", "--logprobs", "3"],
        ["sample", "--seed", "2", "--bitmask", DEMO / "bitmask.npy"],
        ["sample", "--seed", "3", "--regex", " [A-Z][a-z]+", "--eos", "50256"],
        ["filter", "--top-k", "5"],
        ["score", "--token-ids", "1,2,3"],
    ],
    ids=["logprobs", "bitmask", "regex", "filter", "score"],
)
def test_lpsctl(sockets, command, transport):
    def output(client, server):
        files = [DEMO / "logits.npy", "--tokenizer", DEMO / "words.json"]
        options = ["--json", "--socket", sockets[server], "--transport", transport]
        return json.loads(client.program("lpsctl", *command, *files, *options))

    expected = output(RELEASE, RELEASE)
    assert output(RELEASE, TODAY) == expected
    assert holds(output(TODAY, RELEASE), expected)


@pytest.mark.parametrize("command", ["status", "health", "metrics"])
def test_lpsctl_watches_the_other_versions_daemon(sockets, command):
    assert RELEASE.program("lpsctl", command, "--socket", sockets[TODAY])
    assert TODAY.program("lpsctl", command, "--socket", sockets[RELEASE])


NEW_GRAMMARS = """
import sys, lpsd
s = lpsd.connect(sys.argv[1])
t = s.tokenizer([b"a", b""], eos=1)
assert s.constraint(t, regex="a").mask() == [1]
for grammar in ({"choice": ["a"]}, {"regex": "a", "after": [0]}, {"regex": "a", "lenient": True}):
    try:
        s.constraint(t, **grammar)
    except lpsd.Unsupported as error:
        print(error)
"""


def test_the_released_daemon_refuses_new_grammars_and_settings(sockets):
    refusals = TODAY.python("-c", NEW_GRAMMARS, sockets[RELEASE]).splitlines()
    assert ["too old" in refusal for refusal in refusals] == [True] * 3

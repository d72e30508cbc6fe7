"""docs/protocol.md is enough to write a client from: plain_client.py gets the library's answers."""

import contextlib
import math
import re
from pathlib import Path

import lpsd_pb2 as pb
import numpy as np
import plain_client
import pytest
from daemons import wait_until
from plain_client import Client, RefusedError

import lpsd

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/protocol.md").read_text()
INVALID_ARGUMENT = 2
REGEX = 2
WORDS = [b"a", b"b", b"c", b""]
EOS = 3


@pytest.fixture(params=["ring", "socket"])
def client(request, daemon):
    with contextlib.closing(Client(daemon.socket, ring=request.param == "ring")) as opened:
        yield opened


def test_tokens_are_the_embedded_ones(client):
    logits = np.random.default_rng(1).normal(size=(3, 64)).astype(np.float32)
    mask = np.array([[0x0F0F0F0F, -1]] * 3, np.int32)
    top_k = [0, 5, 20]
    settings = {"temperature": 0.8, "top_p": 0.9, "seed": 7}
    tokens = client.table("q", [[-1]] * 3)
    arrays = {
        "logits": client.table("f", logits.tolist()),
        "bitmask": client.table("i", mask.tolist()),
        "top_k": client.table("i", [[k] for k in top_k]),
    }
    with lpsd.embedded() as embedded:
        for offset in range(plain_client.SLOTS + 10):
            client.run("sample", **arrays, **settings, offset=offset, tokens=tokens)
            expected = embedded.sample(logits, mask, top_k=top_k, offset=offset, **settings)
            assert tokens.read() == expected.tokens[:, None].tolist()


def test_the_other_results_and_in_place_work(client):
    logits = client.table("f", [[0.0, 0.0, 1.0], [math.nan, 0.0, 0.0]])
    status, logprob = client.table("i", [[9], [9]]), client.table("f", [[9], [9]])
    ids = client.table("i", [[2], [2]])
    client.run("score", logits=logits, token_ids=ids, logprob=logprob, status=status)
    assert status.read() == [[lpsd.Status.OK], [lpsd.Status.BAD_VALUE]]
    assert logprob.read()[0] == pytest.approx([1 - math.log(2 + math.e)], abs=1e-4)
    client.run("apply_token_bitmask", logits=logits, bitmask=client.table("I", [[6], [2]]))
    assert logits.read() == [[-math.inf, 0, 1], [-math.inf, 0, -math.inf]]


def test_an_error_has_its_code_and_cause(client):
    with pytest.raises(RefusedError, match="tokens is missing") as caught:
        client.run("sample", logits=client.table("f", [[0.0]]))
    assert caught.value.code == INVALID_ARGUMENT


def open_constraint(client, pattern):
    tokenizer = client.grammar(
        pb.GRAMMAR_TOKENIZER,
        text=client.table("B", [b"".join(WORDS)]).range(),
        lens=client.table("I", [[len(word) for word in WORDS]]).range(),
        tokens=client.table("I", [[EOS]]).range(),
    ).grammar
    assert tokenizer.vocab == len(WORDS)
    text = client.table("B", [pattern]).range()
    opened = client.grammar(pb.GRAMMAR_OPEN, handle=tokenizer.opened, kind=REGEX, text=text)
    return opened.grammar.opened


def draw(client, constraint):
    tokens = client.table("i", [[-1]])
    logits = client.table("f", [[0.0] * len(WORDS)])
    client.run("sample", logits=logits, constraints=constraint, tokens=tokens)
    return tokens.read()[0][0]


def test_a_constraint_steers_and_follows_the_draws(client):
    constraint = open_constraint(client, b"cab")
    mask = client.table("I", [[0]])
    assert client.grammar(pb.GRAMMAR_MASK, handle=constraint, out=mask.range()).count == 1
    assert mask.read() == [[0b100]]
    assert [draw(client, constraint) for _ in range(4)] == [2, 0, 1, EOS]
    state = client.grammar(pb.GRAMMAR_STATE, handle=constraint).grammar
    assert (state.position, state.done) == (4, True)
    assert client.grammar(pb.GRAMMAR_ROLLBACK, handle=constraint, count=3).grammar.position == 1
    assert draw(client, constraint) == 0


def test_every_draw_is_committed(client):
    constraint = open_constraint(client, b"(abc)*")
    client.grammar(pb.GRAMMAR_COMMIT, handle=constraint, tokens=client.table("I", [[0]]).range())
    tokens = client.table("i", [[-1]])
    logits = client.table("f", [[0.0, 0.0, 0.0, -math.inf]])
    for position in range(1, 600):
        client.run("sample", logits=logits, constraints=constraint, tokens=tokens)
        assert tokens.read() == [[position % 3]]


def test_constraints_belong_to_their_connection_and_end_with_it(start_daemon):
    daemon = start_daemon("--log-level", "debug")
    owner, other = Client(daemon.socket, ring=True), Client(daemon.socket, ring=True)
    constraint = open_constraint(owner, b"cab")
    with pytest.raises(RefusedError):
        draw(other, constraint)
    for op in pb.GRAMMAR_STATE, pb.GRAMMAR_FORK, pb.GRAMMAR_ROLLBACK, pb.GRAMMAR_CLOSE:
        with pytest.raises(RefusedError):
            other.grammar(op, handle=constraint)
    with pytest.raises(RefusedError):
        open_constraint(other, b"secret(")
    assert draw(owner, constraint) == 2
    owner.close()
    wait_until(lambda: other.describe()["grammar"]["constraints"] == 0, "the constraint to close")
    other.close()
    assert "secret" not in daemon.log()


def keys_of(value):
    if isinstance(value, list):
        return set().union(*map(keys_of, value))
    if isinstance(value, dict):
        return set(value).union(*map(keys_of, value.values()))
    return set()


def test_the_manual_explains_the_whole_status(client):
    status = client.describe()
    limits = (ROOT / "docs/limits.md").read_text()
    assert [key for key in status["limits"] if f"`{key}`" not in limits] == []
    pages = MANUAL + (ROOT / "docs/errors.md").read_text()
    assert [key for key in keys_of(status | {"limits": {}}) if f"`{key}`" not in pages] == []


def test_the_manual_numbers_the_arguments_as_the_header_does():
    header = (ROOT / "include/lpsd_batch.h").read_text()
    fields = ", ".join(re.findall(r"^    lpsd_array ([a-z_, ]+);", header, re.MULTILINE))
    listed = {name: int(number) for number, name in re.findall(r"(\d+) `([a-z_]+)`", MANUAL)}
    expected = {name: number for number, name in enumerate(fields.split(", "))}
    assert expected.items() <= listed.items()
    assert plain_client.ARGUMENTS.items() <= expected.items()

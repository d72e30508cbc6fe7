"""Workers and daemons that die, hang or are missing."""

import concurrent.futures
import contextlib
import os
import resource
import shutil
import signal
from pathlib import Path

import llguidance
import numpy as np
import pytest
from daemons import PROGRAMS, wait_until
from grammars import SCHEMAS, allowed, generate
from vocabularies import BYTE_EOS, BYTES, EOS, trained

import lpsd

FLAT = np.zeros(len(BYTES), np.float32)
GONE = {"Z", "X"}  # states in /proc


def workers_of(parent):
    """The living grammar workers that are children of a process."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            pid, name, state, its_parent = stat.read_text().split()[:4]
            if name == "(lpsd-grammar)" and int(its_parent) == parent and state != "Z":
                found.append(int(pid))
    return found


def grammar_processes_of(parent):
    return [child for worker in workers_of(parent) for child in workers_of(worker)]


def send(pids, number):
    assert pids
    for pid in pids:
        os.kill(pid, number)
    if number == signal.SIGSTOP:
        wait_until(lambda: states_of(pids) <= {"T", *GONE}, "every thread to stop")
    elif number == signal.SIGKILL:
        wait_until(lambda: states_of(pids) <= GONE, "every thread to end")


def states_of(pids):
    """Those of all their threads."""
    states = set()
    for pid in pids:
        with contextlib.suppress(OSError):
            for thread in os.listdir(f"/proc/{pid}/task"):
                with contextlib.suppress(OSError):
                    states.add(Path(f"/proc/{pid}/task/{thread}/stat").read_text().split()[2])
    return states


def eight_generations(sampler, between=lambda step: None):
    tokenizer = sampler.tokenizer(trained("gpt2"), eos=EOS)
    constraints = [sampler.constraint(tokenizer, json_schema=schema) for schema in SCHEMAS[:8]]
    return generate(sampler, constraints, tokenizer.vocab_size, EOS, steps=30, between=between)


@pytest.fixture(scope="module")
def undisturbed(embedded):
    outputs = eight_generations(embedded)
    assert max(map(len, outputs)) == 30
    return outputs


def at_steps(act):
    return lambda step: act() if step in (3, 17) else None


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["kill", "stop"])
@pytest.mark.parametrize("victims", [workers_of, grammar_processes_of])
def test_a_lost_worker_changes_no_token(start_daemon, undisturbed, victims, number):
    daemon = start_daemon("--grammar-mask-ms", 1000)
    struck = []

    def strike():
        wait_until(lambda: victims(daemon.pid), "a worker")
        struck.extend(victims(daemon.pid))
        send(struck, number)

    with daemon.connect() as sampler:
        assert eight_generations(sampler, lambda step: step == 5 and strike()) == undisturbed
        tokenizer = sampler.tokenizer(trained("gpt2"), eos=EOS)
        assert sampler.constraint(tokenizer, regex="q").forced()
    assert set(victims(daemon.pid)) - set(struck)
    wait_until(lambda: "grammar worker" in daemon.log(), "the log to name the loss")
    assert "shipping" not in daemon.log()


def test_a_killed_worker_changes_no_token_when_embedded(undisturbed):
    others = set(workers_of(os.getpid()))
    with lpsd.embedded() as sampler:
        kill = at_steps(lambda: send(set(workers_of(os.getpid())) - others, signal.SIGKILL))
        assert eight_generations(sampler, kill) == undisturbed
    assert set(workers_of(os.getpid())) <= others


@pytest.mark.parametrize("transport", ["ring", "socket"])
def test_a_killed_daemon_changes_no_token(start_daemon, undisturbed, transport):
    daemon = start_daemon()

    def restart():
        orphans = workers_of(daemon.pid) + grammar_processes_of(daemon.pid)
        daemon.restart()
        wait_until(lambda: states_of(orphans) <= GONE, "the workers to follow the daemon")
        with contextlib.suppress(lpsd.Unavailable):
            sampler.sample(FLAT)

    with daemon.connect(transport=transport) as sampler:
        assert eight_generations(sampler, at_steps(restart)) == undisturbed


@pytest.mark.parametrize("transport", ["ring", "socket"])
@pytest.mark.parametrize("stalled", ["daemon", "worker"])
def test_a_timeout_moves_no_constraint(start_daemon, transport, stalled):
    daemon = start_daemon("--grammar-mask-ms", 60_000)
    with daemon.connect(transport=transport) as sampler:
        c = sampler.constraint(sampler.tokenizer(BYTES, eos=BYTE_EOS), regex="abcd")
        processes = grammar_processes_of(daemon.pid)
        send(processes, signal.SIGSTOP)
        assert sampler.sample(FLAT, constraints=c).tokens == ord("a")
        if stalled == "daemon":
            send(processes, signal.SIGCONT)
            c.mask()
            daemon.pause()
        with pytest.raises(lpsd.Timeout):
            sampler.sample(FLAT, constraints=c, timeout=0.05)
        send([daemon.pid, *processes], signal.SIGCONT)
        assert c.position == 1
        assert bytes(int(sampler.sample(FLAT, constraints=c).tokens) for _ in range(3)) == b"bcd"


def test_the_masks_of_a_clients_calls_are_bounded(start_daemon):
    """A mask has 17.5 kB here. Its process is stopped, so the call that fits stays in flight."""
    daemon = start_daemon("--grammar-mask-ms", 600_000)
    with concurrent.futures.ThreadPoolExecutor() as pool, daemon.connect() as sampler:
        tokenizer = sampler.tokenizer([b"a", b"", *[None] * 140_000], eos=1)
        c = sampler.constraint(tokenizer, regex="a")
        logits = np.zeros((1, tokenizer.vocab_size), np.float32)

        def look(rows):
            return sampler.sample(logits, rows=[0] * rows, constraints=c, commit=False)

        with pytest.raises(lpsd.InvalidArgument, match=r"limit .* is 1073741824"):
            look(65_536)
        c = sampler.constraint(tokenizer, regex="a")  # the failure has cost the first its handle
        send(grammar_processes_of(daemon.pid), signal.SIGSTOP)
        c.commit(0)
        calls = concurrent.futures.as_completed([pool.submit(look, 40_000) for _ in range(2)])
        assert isinstance(next(calls).exception(), lpsd.Busy)
        daemon.restart()
        assert isinstance(next(calls).exception(), lpsd.Unavailable)


def test_the_log_holds_no_grammar(start_daemon):
    daemon = start_daemon("--log-level", "debug")
    with daemon.connect() as sampler:
        tokenizer = sampler.tokenizer(BYTES, eos=BYTE_EOS)
        with pytest.raises(lpsd.GrammarError, match="secret"):
            sampler.constraint(tokenizer, json_schema={"type": "secret"})
        with pytest.raises(lpsd.GrammarError, match="token 115"):
            sampler.constraint(tokenizer, regex="a").commit(115)
    assert "secret" not in daemon.log()
    assert "token 115" not in daemon.log()


def slow_schema(depth=30):
    """Each level's choices must be proved disjoint, and each refers twice to the next."""
    levels = {f"d{depth}": {"type": "integer"}}
    for i in range(depth):
        inner = {"$ref": f"#/$defs/d{i + 1}"}
        levels[f"d{i}"] = {"oneOf": [{"allOf": [inner, inner]}, {"allOf": [inner, {"minimum": i}]}]}
    return {"$defs": levels, "$ref": "#/$defs/d0"}


def test_one_of_nested_30_deep_compiles(start_daemon):
    with start_daemon("--grammar-compile-ms", 1000).connect() as sampler:
        tokenizer = sampler.tokenizer(BYTES, eos=BYTE_EOS)
        assert sampler.constraint(tokenizer, json_schema=slow_schema()).warnings == []
        assert sampler.sample(FLAT).status == lpsd.Status.OK


def test_a_slow_compile_delays_no_other_client(start_daemon, undisturbed):
    """The compile is stopped, so it cannot end before the other client has."""
    daemon = start_daemon("--grammar-compile-ms", 600_000)
    large = {"properties": {f"key{i}": {"pattern": f"^a{{{i}}}$"} for i in range(3000)}}
    with daemon.connect() as slow, concurrent.futures.ThreadPoolExecutor() as pool:
        tokenizer = slow.tokenizer(trained("gpt2"), eos=EOS)
        (worker,) = workers_of(daemon.pid)
        compiling = pool.submit(slow.constraint, tokenizer, json_schema=large)
        wait_until(lambda: workers_of(worker), "the compile to start")
        send(workers_of(worker), signal.SIGSTOP)
        try:
            with daemon.connect() as other:
                assert eight_generations(other) == undisturbed
            assert not compiling.done()
            assert workers_of(daemon.pid) == [worker]
        finally:
            daemon.restart()
        assert isinstance(compiling.exception(), lpsd.Unavailable)


def test_without_the_engine_a_constraint_is_an_error(start_daemon, tmp_path):
    worker = tmp_path / "libexec/lpsd/lpsd-grammar"
    worker.parent.mkdir(parents=True)
    shutil.copy(PROGRAMS / "../libexec/lpsd/lpsd-grammar", worker)
    with start_daemon("--grammar-worker", worker, env={"LPSD_LLGUIDANCE": ""}).connect() as sampler:
        with pytest.raises(lpsd.Unsupported, match=f"pip install .*--target {worker.parent} "):
            sampler.tokenizer(BYTES, eos=BYTE_EOS)
        assert sampler.sample(FLAT).status == lpsd.Status.OK

        # Installing it there is enough.
        engine = worker.parent / "llguidance"
        engine.symlink_to(Path(llguidance.__file__).parent)
        c = sampler.constraint(sampler.tokenizer(BYTES, eos=BYTE_EOS), regex="abc")
        assert sampler.sample(FLAT, constraints=c).tokens == ord("a")


def test_a_sampler_finds_an_engine_that_is_named_after_it_opens(monkeypatch, tmp_path):
    """The package names its interpreter's llguidance only once a tokenizer is asked for."""
    monkeypatch.setenv("LPSD_LLGUIDANCE", str(tmp_path))
    with lpsd.embedded() as sampler:
        with pytest.raises(lpsd.Unsupported, match="engine is not at"):
            sampler.tokenizer(BYTES, eos=BYTE_EOS)
        monkeypatch.delenv("LPSD_LLGUIDANCE")
        assert sampler.tokenizer(BYTES, eos=BYTE_EOS).vocab_size == len(BYTES)


def test_a_row_is_never_sampled_without_its_mask(start_daemon, tmp_path):
    engine = tmp_path / "llguidance"
    engine.symlink_to(Path(llguidance.__file__).parent)
    daemon = start_daemon("--grammar-engine", engine)
    with daemon.connect() as sampler:
        c = sampler.constraint(sampler.tokenizer(BYTES, eos=BYTE_EOS), regex="abc")
        engine.rename(tmp_path / "aside")
        send(grammar_processes_of(daemon.pid) + workers_of(daemon.pid), signal.SIGKILL)
        wait_until(lambda: "of a tokenizer" in daemon.log(), "the daemon to notice")
        c.commit(ord("a"))
        result = sampler.sample(np.stack([FLAT, FLAT]), constraints=[c, None], check=False)
        assert result.status.tolist() == [lpsd.Status.CONSTRAINT_FAILED, lpsd.Status.OK]
        with pytest.raises(lpsd.Unsupported, match="engine is not at"):
            c.mask()
        (tmp_path / "aside").rename(engine)
        assert sampler.sample(FLAT, constraints=c).tokens == ord("b")


def test_a_process_that_cannot_start_is_not_the_grammars_fault(start_daemon):
    """No room for its thread's stack stands in for a limit on threads, which root does not have."""
    daemon = start_daemon()
    with daemon.connect() as sampler:
        tokenizer = sampler.tokenizer(BYTES, eos=BYTE_EOS)
        (worker,) = workers_of(daemon.pid)
        pages = int(Path(f"/proc/{worker}/statm").read_text().split()[0])
        room = pages * resource.getpagesize() + (64 << 20)
        resource.prlimit(worker, resource.RLIMIT_AS, (room, room))
        with pytest.raises(lpsd.Busy, match="cannot start a thread for the grammar"):
            sampler.constraint(tokenizer, regex="a")
        assert "died" not in daemon.log()
        send([worker], signal.SIGKILL)
        assert allowed(sampler.constraint(tokenizer, regex="a").mask()) == [ord("a")]


def test_a_worker_lost_at_the_descriptor_limit_is_busy(start_daemon):
    daemon = start_daemon()
    with daemon.connect() as sampler:
        c = sampler.constraint(sampler.tokenizer(BYTES, eos=BYTE_EOS), regex="abc")
        assert sampler.sample(FLAT, constraints=c, commit=False).tokens == ord("a")
        limits = resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        send(grammar_processes_of(daemon.pid), signal.SIGKILL)
        c.commit(ord("a"))
        with pytest.raises(lpsd.Busy, match="cannot open a socket"):
            sampler.sample(FLAT, constraints=c)
        resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE, limits)
        assert sampler.sample(FLAT, constraints=c).tokens == ord("b")


def test_a_copy_has_the_warnings_and_tokens_and_ends_with_the_daemon(start_daemon):
    daemon = start_daemon()
    schema = {"type": "array", "items": {"type": "integer"}, "uniqueItems": True, "minItems": 3}
    constraints, outputs = [], []
    for sampler in [daemon.connect() for _ in range(3)]:
        tokenizer = sampler.tokenizer(BYTES, eos=BYTE_EOS)
        constraints.append(sampler.constraint(tokenizer, schema, lenient=True, max_whitespace=0))
        outputs.append(generate(sampler, constraints[-1:], len(BYTES), [BYTE_EOS], steps=30))
    assert outputs[0] == outputs[1] == outputs[2]
    assert [c.warnings for c in constraints] == [["uniqueItems is not enforced, first at #"]] * 3
    assert sampler.describe()["grammar"]["compiles"] == 1

    processes = grammar_processes_of(daemon.pid)
    assert len(processes) == 3
    send(processes, signal.SIGSTOP)  # so that only a signal can end them
    daemon.kill()
    wait_until(lambda: states_of(processes) <= GONE, "the grammars' processes to end")

"""The sampler, connected or embedded."""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, TypeVar, overload

import numpy as np

from . import (
    _buffers,
    _constraints,
    _engine,
    _fallback,
    _grammars,
    _native,
    _operations,
    _prepared,
    _shortcut,
)
from ._call import Call
from ._columns import choice, whole
from ._constraints import Constraint, Tokenizer
from ._errors import refusal
from ._fallback import ChangeLog, FallbackState
from ._interrupts import interruptibly
from ._prepared import PreparedCall
from ._results import Result, Scores, Verification
from ._time import nanoseconds

if TYPE_CHECKING:
    from ._waiting import Waiters

P = ParamSpec("P")
R = TypeVar("R")

_TRANSPORTS = {"ring": 1, "socket": 2}
_BACKENDS = {"auto": 0, "cpu": 1, "cuda": 2}
_LARGEST_U32 = (1 << 32) - 1
_NS_PER_MS = 1_000_000


def _blocking(
    operation: Callable[Concatenate[Sampler, P], Call[R]],
    shortcut: Callable[[Sampler, tuple[Any, ...], dict[str, Any]], R | None] | None = None,
) -> Callable[Concatenate[Sampler, P], R]:
    @functools.wraps(operation, ("__name__", "__doc__"))
    def method(self: Sampler, /, *args: P.args, **kwargs: P.kwargs) -> R:
        try:
            if shortcut and (result := shortcut(self, args, kwargs)):
                return result
            call = operation(self, *args, **kwargs)
            _native.run(*self._run_arguments(call))
            return call.finish()
        finally:
            if self._changes:
                self._changes.update()

    return method


def _awaitable(
    operation: Callable[Concatenate[Sampler, P], Call[R]],
) -> Callable[Concatenate[Sampler, P], Coroutine[Any, Any, R]]:
    @functools.wraps(operation, ("__doc__",))
    async def method(self: Sampler, /, *args: P.args, **kwargs: P.kwargs) -> R:
        call = operation(self, *args, **kwargs)
        await self._waiters.run(call, call.timeout_ns or self._timeout_ns)
        if self._changes:
            self._changes.update()
        return call.finish()

    method.__name__ = method.__qualname__ = f"{operation.__name__}_async"
    return method


class Sampler:
    """Turns logits into token ids. `connect` and `embedded` make one.

    Any number of threads and tasks may share it. A forked child needs its own.
    """

    def __init__(self, handle: _native.Handle, timeout_ns: int, connected: bool) -> None:
        self._handle = handle
        self._timeout_ns = timeout_ns
        self._connected = connected
        self._changes: ChangeLog | None = None  # with a fallback

    def _run_arguments(self, call: Call[Any]) -> _native.RunArguments:
        timeout_ns = call.timeout_ns or self._timeout_ns
        handle, connected = self._handle, self._connected
        return handle, call.op, call.arguments, call.flags, timeout_ns, call.stream, connected

    sample = _blocking(_operations.sample, _shortcut.sample)
    filter = _blocking(_operations.filter)
    apply_token_bitmask = _blocking(_operations.apply_token_bitmask)
    score = _blocking(_operations.score)
    verify = _blocking(_operations.verify)

    sample_async = _awaitable(_operations.sample)
    filter_async = _awaitable(_operations.filter)
    apply_token_bitmask_async = _awaitable(_operations.apply_token_bitmask)
    score_async = _awaitable(_operations.score)
    verify_async = _awaitable(_operations.verify)

    @overload
    def prepare(
        self, op: Literal["sample"], /, *arguments: Any, **options: Any
    ) -> PreparedCall[Result]: ...
    @overload
    def prepare(
        self, op: Literal["verify"], /, *arguments: Any, **options: Any
    ) -> PreparedCall[Verification]: ...
    @overload
    def prepare(
        self, op: Literal["score"], /, *arguments: Any, **options: Any
    ) -> PreparedCall[Scores]: ...
    @overload
    def prepare(self, op: str, /, *arguments: Any, **options: Any) -> PreparedCall[Any]: ...
    def prepare(self, op: str, /, *arguments: Any, **options: Any) -> PreparedCall[Any]:
        """The operation named `op` with these arguments, ready to be run at every step.

        Each run reads the arrays where they lie, so change their contents between runs. Lists and
        dicts are converted now. With CUDA logits `check` is False by default, so no run waits.
        """
        return _prepared.prepare(self, op, arguments, options)

    def workspace_size(self, op: str, /, *arguments: Any, **options: Any) -> int:
        """The bytes of `workspace` past which `prepare`'s call with these arguments gains nothing.

        It is 0 if the call would use none, as on the CPU. A smaller workspace keeps fewer outputs
        in flight, and the least is the size for one output.
        """
        call = _prepared.fixed_call(self, op, arguments, options)
        return _native.workspace_size(*self._run_arguments(call))

    def warm_up(self, device: Any = "cuda") -> None:
        """Does now what the first call on that device would, such as checking its kernels."""
        interruptibly(_native.warm_up, self._handle, _buffers.device_index(device))

    @functools.cached_property
    def _waiters(self) -> Waiters:
        from ._waiting import Waiters  # asyncio is slow to import

        # From Python 3.12 on, threads may get here together. Two sets of waiters on one loop would
        # replace each other's reader, and a task would never wake.
        waiters: Waiters = vars(self).setdefault("_waiters", Waiters(self._handle))
        return waiters

    def empty(self, shape: Any, dtype: Any = np.float32, device: Any = None) -> Any:
        """An array that the sampler reads in place. It stays valid after `close`.

        A torch dtype gives a tensor. Any other gives a NumPy array, or with `device="cuda"` a
        DeviceArray.
        """
        return _buffers.empty(self._handle, shape, dtype, device)

    def tokenizer(self, path: Any, eos: Any = None) -> Tokenizer:
        """Loads a vocabulary, whose outputs end with one of the ids in `eos`.

        `path` is a tokenizer.json, tekken.json or tiktoken file (the file, its folder or its
        bytes), a tokenizer of the tokenizers or transformers package, or a list of each token's
        bytes.
        """
        _engine.announce()
        return interruptibly(_constraints.open_tokenizer, self._handle, path, eos)

    def constraint(
        self,
        tokenizer: Tokenizer,
        json_schema: Any = None,
        regex: str | None = None,
        lark: str | None = None,
        tokens: Any = (),
        timeout: float | None = None,
        *,
        gbnf: str | None = None,
        choice: Any = None,
        structural_tag: Any = None,
        tools: Any = None,
        tool_choice: Any = None,
        tool_format: str | None = None,
        parallel_tool_calls: bool | None = None,
        after: Any = (),
        max_whitespace: int | None = _grammars.DEFAULT_WHITESPACE,
        lenient: bool = False,
    ) -> Constraint:
        """Compiles one grammar. `tokens`, already produced, resume a request.

        `json_schema` is a dict, JSON text, or a class with `model_json_schema()`, and may be
        wrapped in a response_format or a tool. `tools` are OpenAI's, written in a `tool_format`:
        "json", "hermes", "llama3" or "mistral". The grammar starts once the ids of `after` have
        come. With `lenient`, what cannot be enforced is left out and named in `warnings`.
        """
        kind, text = _grammars.text_of(
            {
                "json_schema": json_schema,
                "regex": regex,
                "lark": lark,
                "gbnf": gbnf,
                "choice": choice,
                "structural_tag": structural_tag,
                "tools": tools,
            },
            {"tool_choice": tool_choice, "parallel_tool_calls": parallel_tool_calls},
        )
        settings = _grammars.settings(kind, lenient, max_whitespace, tool_format)
        arguments = self._handle, tokenizer, kind, text, tokens, after, nanoseconds(timeout)
        return interruptibly(_constraints.open_constraint, *arguments, settings)

    def describe(self) -> dict[str, Any]:
        """The sampler's state, as `lpsctl status --json` shows the daemon's."""
        text = interruptibly(_native.describe, self._handle).decode(errors="replace")
        state: dict[str, Any] = json.loads(text)
        return state

    def announce(self, seconds: float = 0.0) -> None:
        """Says that a call comes in about `seconds`, so that the daemon is awake for it.

        It never waits, and does nothing on an embedded sampler. The daemon learns the pace of a
        regular decoder by itself.
        """
        _native.announce(self._handle, nanoseconds(seconds, "seconds") if seconds else 0)

    @property
    def fallback_state(self) -> FallbackState | None:
        """Whether calls run embedded now, and why. None unless `connect` was given `fallback`."""
        if not self._changes:
            return None
        self._changes.update()
        return _fallback.state(self._handle)

    def close(self) -> None:
        """Fails the calls in flight, and every later one. Closing again does nothing."""
        _native.shutdown(self._handle)

    def __enter__(self) -> Sampler:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _thread_count(threads: int) -> int:
    if not 1 <= whole("threads", threads) <= _LARGEST_U32:
        raise refusal("threads", threads, "a number of threads, at least 1")
    return threads


def connect(
    path: str | os.PathLike[str] | None = None,
    *,
    timeout: float | None = None,
    transport: str | None = None,
    name: str | None = None,
    fallback: bool = False,
    stall: float | None = None,
    threads: int = 1,
) -> Sampler:
    """Connects to the daemon at `path`, by default $LPSD_SOCKET and then /run/lpsd/lpsd.sock.

    `timeout` is in seconds, for calls that name none. `transport` is "ring" or "socket", and
    `name` is what lpsctl shows for this client.

    With `fallback`, calls run in this process, on `threads` threads and with the same tokens, while
    the daemon is absent, dead, or silent for `stall` seconds (0.25). The logger "lpsd" reports each
    change.
    """
    if path is not None and (not isinstance(path, (str, os.PathLike)) or "\0" in str(path)):
        raise refusal("path", path, "the path of the daemon's socket")
    if name is not None and not (isinstance(name, str) and name.isprintable()):
        raise refusal("name", name, "printable text")
    code = 0 if transport is None else choice("transport", transport, _TRANSPORTS)
    encoded = None if path is None else os.fsencode(path)
    timeout_ns = nanoseconds(timeout)
    stall_ms = min(-(-nanoseconds(stall, "stall") // _NS_PER_MS), _LARGEST_U32)
    own = bool(fallback), stall_ms, _thread_count(threads)
    handle = interruptibly(_native.connect, encoded, code, timeout_ns, name, *own)
    sampler = Sampler(handle, timeout_ns, connected=True)
    if fallback:
        sampler._changes = ChangeLog(handle)
        sampler._changes.update()
    return sampler


def embedded(threads: int = 1, *, backend: str = "auto", timeout: float | None = None) -> Sampler:
    """The same methods and the same tokens, with the kernels running in this process.

    `threads` work across rows. `backend` is "auto" (where the data lies), "cpu" or "cuda".
    """
    threads, timeout_ns = _thread_count(threads), nanoseconds(timeout)
    handle = _native.embedded(threads, choice("backend", backend, _BACKENDS), timeout_ns)
    return Sampler(handle, timeout_ns, connected=False)

"""Tokenizers, and the constraints that keep an output within a grammar."""

from __future__ import annotations

import array
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from . import _grammars, _native
from ._arrays import U64, WORD_BITS, NDArray
from ._call import Call
from ._columns import is_list, per_output, unboxed, whole
from ._errors import GrammarError, InvalidArgument, refusal

_TOKENIZER_FILES = ("tokenizer.json", "tekken.json", "*.tiktoken", "tiktoken.model")
_LARGEST_ID = (1 << 32) - 1

H = TypeVar("H", bound="_Held")


class _Held:
    """An object of the library. It is freed once it is closed and no call is using it."""

    def __init__(self, sampler: _native.Handle, handle: _native.Handle) -> None:
        self._sampler = sampler
        self._open: _native.Handle | None = handle

    @property
    def _handle(self) -> _native.Handle:
        handle = self._open
        if handle is None:
            raise InvalidArgument(f"the {type(self).__name__.lower()} is closed")
        return handle

    def close(self) -> None:
        """Frees it. So does dropping the last reference."""
        self._open = None

    def __enter__(self: H) -> H:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Tokenizer(_Held):
    """A vocabulary, from `Sampler.tokenizer`. Its constraints keep working once it is closed."""

    def __init__(self, sampler: _native.Handle, handle: _native.Handle, vocab_size: int) -> None:
        super().__init__(sampler, handle)
        self.vocab_size = vocab_size


class Constraint(_Held):
    """One output's place in a grammar, from `Sampler.constraint`. One thread uses it at a time."""

    def __init__(
        self, sampler: _native.Handle, opened: tuple[_native.Handle, int], vocab_size: int
    ) -> None:
        super().__init__(sampler, opened[0])
        self._id = opened[1]
        self._vocab_size = vocab_size

    @property
    def position(self) -> int:
        """The number of committed tokens, EOS included."""
        return _native.constraint_position(self._handle)

    @property
    def accepting(self) -> bool:
        """Whether EOS is allowed."""
        return bool(_native.constraint_state(self._handle)[0])

    @property
    def done(self) -> bool:
        """Whether EOS was committed."""
        return bool(_native.constraint_state(self._handle)[1])

    @property
    def warnings(self) -> list[str]:
        """A line for each keyword of a schema that is not enforced as it is written."""
        return _native.constraint_warnings(self._handle).decode().split("\n")[:-1]

    def mask(self) -> NDArray:
        """The bitmask of the next token, as int32 words."""
        words = -(-self._vocab_size // WORD_BITS)
        return np.frombuffer(_native.constraint_mask(self._handle, words), np.int32)

    def commit(self, token: Any) -> None:
        """Advances by a token, or by all of several. A forbidden one raises, and commits none."""
        _native.constraint_commit(self._handle, _ids("token", token, GrammarError))

    def forced(self) -> list[int]:
        """The next tokens, as far as the grammar leaves no choice. It commits nothing."""
        return array.array("I", _native.constraint_forced(self._handle)).tolist()

    def rollback(self, n: int) -> None:
        """Takes back the last `n` committed tokens."""
        if not 0 <= whole("n", n) <= _LARGEST_ID:
            raise refusal("n", n, f"0 to the position, {self.position}")
        _native.constraint_rollback(self._handle, n)

    def reset(self) -> None:
        """Returns to the start of the grammar."""
        _native.constraint_reset(self._handle)

    def fork(self) -> Constraint:
        """An independent constraint in the same state."""
        return Constraint(self._sampler, _native.constraint_fork(self._handle), self._vocab_size)


def _ids(name: str, value: Any, error: type[Exception] = InvalidArgument) -> bytes:
    if hasattr(value, "tolist"):
        value = value.tolist()
    several = isinstance(value, Iterable) and not isinstance(value, (str, bytes))
    ids = [whole(name, token) for token in (value if several else [value])]
    for token in ids:
        if not 0 <= token <= _LARGEST_ID:
            raise error(f"{name} holds {token}, which is no token id")
    return array.array("I", ids).tobytes()


def _tokenizer_file(folder: Path) -> Path:
    found = (path for name in _TOKENIZER_FILES for path in sorted(folder.glob(name)))
    return next(found, folder / _TOKENIZER_FILES[0])


def _tokenizer_json(source: Any) -> bytes:
    if isinstance(source, (str, os.PathLike)):
        path = Path(source)
        try:
            with open(_tokenizer_file(path) if path.is_dir() else path, "rb") as file:
                return file.read(_native.MAX_TOKENIZER_BYTES + 1)  # the library refuses the excess
        except (OSError, ValueError) as error:
            # A "path" that is a file's whole text would otherwise fill the message.
            raise refusal(
                "path", str(path), f"a readable tokenizer.json ({error!s:.300})"
            ) from None
    if isinstance(source, bytes):
        return source
    backend = getattr(source, "backend_tokenizer", source)
    if not hasattr(backend, "to_str"):
        raise refusal("path", source, "a tokenizer.json, a tokenizer, or each token's bytes")
    return str(backend.to_str()).encode()


def open_tokenizer(sampler: _native.Handle, source: Any, eos: Any) -> Tokenizer:
    if eos is None and (eos := getattr(source, "eos_token_id", None)) is None:
        raise refusal("eos", None, "the id, or the ids, that end an output")
    text = joined = lengths = None
    if is_list(source):
        tokens = [b"" if token is None else token for token in source]
        for i, token in enumerate(tokens):
            if not isinstance(token, (bytes, bytearray)):
                raise refusal(f"token {i}", token, "bytes")
        joined, lengths = b"".join(tokens), array.array("I", map(len, tokens)).tobytes()
    else:
        text = _tokenizer_json(source)
    opened = _native.tokenizer_open(sampler, text, joined, lengths, _ids("eos", eos))
    return Tokenizer(sampler, *opened)


def open_constraint(
    sampler: _native.Handle,
    tokenizer: Any,
    kind: str,
    text: bytes,
    tokens: Any,
    after: Any,
    timeout_ns: int,
    settings: _grammars.Settings,
) -> Constraint:
    marker = _ids("after", () if after is None else after)
    if not isinstance(tokenizer, Tokenizer) or tokenizer._sampler is not sampler:
        raise refusal("tokenizer", tokenizer, "one from this sampler's tokenizer()")
    ids = _ids("tokens", tokens, GrammarError)
    opened = _native.constraint_open(
        tokenizer._handle, _grammars.KINDS[kind], text, ids, timeout_ns, marker, *settings
    )
    return Constraint(sampler, opened, tokenizer.vocab_size)


def put(sampler: _native.Handle, call: Call[Any], value: Any) -> None:
    """The `constraints` argument: one for every output, or one, or None, for each."""
    value = unboxed(value)
    constraints = per_output(call, "constraints", value) if is_list(value) else [value] * call.count
    for constraint in constraints:
        if constraint is None:
            continue
        if not isinstance(constraint, Constraint) or constraint._sampler is not sampler:
            raise refusal("constraints", constraint, "None or one from this sampler's constraint()")
    call.kept = [constraint._handle for constraint in constraints if constraint]
    if call.kept:
        ids = np.array([constraint._id if constraint else 0 for constraint in constraints], "u8")
        call.arguments["constraints"] = (ids, U64, len(ids), 1, ids.itemsize)

"""Tokenizers, and the constraints that keep an output within a grammar."""

from __future__ import annotations

import array
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from . import _native
from ._arrays import U64, WORD_BITS, NDArray
from ._call import Call
from ._columns import is_list, per_output, unboxed, whole
from ._errors import GrammarError, InvalidArgument, refusal

# The numbers are lpsd.h's.
_KINDS = {
    "json_schema": 1,
    "regex": 2,
    "lark": 3,
    "gbnf": 4,
    "choice": 5,
    "structural_tag": 6,
    "tools": 7,
}
_TOOL_FORMATS = {"json": 0, "hermes": 1, "qwen": 1, "llama3": 2, "mistral": 3}
DEFAULT_WHITESPACE = 64
_MAX_WHITESPACE = 65536
_WHITESPACE_CODES = {DEFAULT_WHITESPACE: 0, 0: 0xFFFFFFFE, None: 0xFFFFFFFF}

_JSON_KINDS = {
    "json_schema": ((dict, bool), "a dict, a model or text"),
    "choice": ((list, tuple), "a list of strings"),
    "structural_tag": ((dict,), "a dict or text"),
    "tools": ((list, tuple, dict), "a list or text"),
}
_SCHEMA_KEYS = {"schema", "parameters", "input_schema", "inputSchema"}
_WRAPPER_TYPES = ("json_schema", "json_object", "function", "text", "structural_tag")
_WRAPPER_KEYS = {*_SCHEMA_KEYS, "type", "name", "description", "strict", "json_schema", "function"}
_WRAPPER_KEYS |= {"format", "structures", "triggers"}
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
            raise refusal("path", str(path), f"a readable tokenizer.json ({error})") from None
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


def _as_json(value: Any) -> Any:
    """What stands for a pydantic class, or for an instance such as a server's parsed request."""
    if isinstance(value, type) and hasattr(value, "model_json_schema"):
        return value.model_json_schema()
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True, exclude_none=True)
    raise TypeError(f"JSON has no {type(value).__name__}")


def _is_wrapper(model: Any) -> bool:
    """Whether it is a parsed response_format or tool. Any other instance stands for its class."""
    if isinstance(model, type) or not hasattr(model, "model_dump"):
        return False
    fields = model.model_dump(by_alias=True, exclude_none=True)
    named = "name" in fields and not _SCHEMA_KEYS.isdisjoint(fields)
    return fields.keys() <= _WRAPPER_KEYS and (named or fields.get("type") in _WRAPPER_TYPES)


def _source_text(kind: str, source: Any, tool_options: dict[str, Any]) -> bytes:
    containers, wanted = _JSON_KINDS.get(kind, ((), "text"))
    if kind == "json_schema" and hasattr(source, "model_json_schema"):
        source = _as_json(source) if _is_wrapper(source) else source.model_json_schema()
    elif containers and hasattr(source, "model_dump"):
        source = _as_json(source)
    if not isinstance(source, containers if kind == "choice" else (str, bytes, *containers)):
        raise refusal(kind, source, wanted)
    try:
        if tool_options:
            tools = json.loads(source) if isinstance(source, (str, bytes)) else source
            source = {**tool_options, "tools": tools}
        if not isinstance(source, (str, bytes)):
            source = json.dumps(source, ensure_ascii=False, allow_nan=False, default=_as_json)
        return source.encode() if isinstance(source, str) else bytes(source)
    except (TypeError, ValueError, RecursionError) as error:
        raise GrammarError(f"{kind} cannot be written as text: {error}") from None


def grammar_text(grammars: dict[str, Any], tool_options: dict[str, Any]) -> tuple[str, bytes]:
    """The one kind of grammar that was given, and its text."""
    given = [kind for kind, source in grammars.items() if source is not None]
    if len(given) != 1:
        found = " and ".join(given) or "none"
        raise InvalidArgument(f"a constraint needs one of {', '.join(_KINDS)}, but got {found}")
    kind = given[0]
    tool_options = {name: value for name, value in tool_options.items() if value is not None}
    if tool_options and kind != "tools":
        raise InvalidArgument(f"{next(iter(tool_options))} needs tools")
    return kind, _source_text(kind, grammars[kind], tool_options)


def settings(
    kind: str, after: Any, lenient: Any, max_whitespace: Any, tool_format: Any
) -> tuple[bytes, int, int, int]:
    """The last arguments of the native constraint_open."""
    if tool_format is not None and kind != "tools":
        raise InvalidArgument("tool_format needs tools")
    if tool_format not in (None, *_TOOL_FORMATS):
        raise refusal("tool_format", tool_format, f"one of {', '.join(_TOOL_FORMATS)}")
    if lenient not in (False, True):
        raise refusal("lenient", lenient, "True or False")
    longest = None if max_whitespace is None else whole("max_whitespace", max_whitespace)
    if longest is not None and not 0 <= longest <= _MAX_WHITESPACE:
        raise refusal("max_whitespace", longest, f"0 to {_MAX_WHITESPACE}, or None")
    return (
        _ids("after", () if after is None else after),
        int(lenient),
        _WHITESPACE_CODES.get(longest, longest or 0),
        _TOOL_FORMATS[tool_format or "json"],
    )


def open_constraint(
    sampler: _native.Handle,
    tokenizer: Any,
    kind: str,
    text: bytes,
    tokens: Any,
    timeout_ns: int,
    rest: tuple[bytes, int, int, int],
) -> Constraint:
    if not isinstance(tokenizer, Tokenizer) or tokenizer._sampler is not sampler:
        raise refusal("tokenizer", tokenizer, "one from this sampler's tokenizer()")
    ids = _ids("tokens", tokens, GrammarError)
    opened = _native.constraint_open(tokenizer._handle, _KINDS[kind], text, ids, timeout_ns, *rest)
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

"""Turns a grammar, in any form that a caller may give it, into the library's text and settings."""

from __future__ import annotations

import json
from typing import Any, TypeAlias

from ._columns import whole
from ._errors import GrammarError, InvalidArgument, refusal

# The flags, max_whitespace and tool_format of lpsd_constraint_source.
Settings: TypeAlias = "tuple[int, int, int]"

# The numbers are lpsd.h's.
KINDS = {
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


def text_of(grammars: dict[str, Any], tool_options: dict[str, Any]) -> tuple[str, bytes]:
    """The one kind of grammar that was given, and its text."""
    given = [kind for kind, source in grammars.items() if source is not None]
    if len(given) != 1:
        found = " and ".join(given) or "none"
        raise InvalidArgument(f"a constraint needs one of {', '.join(KINDS)}, but got {found}")
    kind = given[0]
    tool_options = {name: value for name, value in tool_options.items() if value is not None}
    if tool_options and kind != "tools":
        raise InvalidArgument(f"{next(iter(tool_options))} needs tools")
    return kind, _source_text(kind, grammars[kind], tool_options)


def settings(kind: str, lenient: Any, max_whitespace: Any, tool_format: Any) -> Settings:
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
        int(lenient),
        _WHITESPACE_CODES.get(longest, longest or 0),
        _TOOL_FORMATS[tool_format or "json"],
    )

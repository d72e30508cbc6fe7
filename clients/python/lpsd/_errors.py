"""The exceptions, one for each of the library's codes."""

from __future__ import annotations

import reprlib
from typing import Any


class Error(Exception):
    """Every failure of lpsd. `retryable` says whether the same call may succeed later."""

    retryable = False


class InvalidArgument(Error, ValueError):
    """An argument is wrong. The message names it and its value."""


class Unavailable(Error, ConnectionError):
    """The daemon, the GPU or the grammar worker is gone."""

    retryable = True


class Busy(Error):
    """A limit on work in progress was reached."""

    retryable = True


class Timeout(Error, TimeoutError):
    """The deadline passed."""

    retryable = True


class GrammarError(Error, ValueError):
    """A grammar, a tokenizer or a token was refused."""


class Unsupported(Error):
    """This build or this machine cannot do that."""


class NoMemory(Error, MemoryError):
    """Memory ran out, on the host or on the GPU."""


class Denied(Error):
    """This user may not use the daemon."""


class RowError(Error):
    """Some rows failed. `result` holds the whole result, in which the others are good.

    `parameter` is the first argument that the message blames for a BAD_PARAM, or None.
    """

    def __init__(self, message: str, result: Any = None, parameter: str | None = None) -> None:
        super().__init__(message)
        self.result = result
        self.parameter = parameter


_BY_CODE: dict[int, type[Error]] = {
    2: InvalidArgument,
    3: Unavailable,
    4: Busy,
    5: Timeout,
    6: GrammarError,
    7: Unsupported,
    8: NoMemory,
    9: Denied,
}


def error_class(code: int) -> type[Error]:
    """The class that the extension raises for an lpsd_code."""
    return _BY_CODE.get(code, Error)


def refusal(name: str, value: object, expected: str) -> InvalidArgument:
    return InvalidArgument(f"{name} is {reprlib.repr(value)}; expected {expected}")

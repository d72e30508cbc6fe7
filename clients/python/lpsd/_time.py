"""Deadlines."""

from __future__ import annotations

import numbers
from typing import Any

from ._errors import refusal

_FOREVER_S = 1e9
_REAL: Any = (float, int, numbers.Real)  # the first two are quicker to test


def nanoseconds(timeout: Any, name: str = "timeout") -> int:
    """Seconds as the library's timeout_ns, in which 0 stands for None."""
    if timeout is None:
        return 0
    if not isinstance(timeout, _REAL) or not timeout >= 0:
        raise refusal(name, timeout, "None, or seconds that are not negative")
    return int((timeout if timeout < _FOREVER_S else _FOREVER_S) * 1e9) or 1

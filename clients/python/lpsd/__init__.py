"""Turns logits into token ids, through the lpsd daemon or inside this process.

>>> import lpsd
>>> s = lpsd.embedded()  # or lpsd.connect()
>>> s.sample([[0.0, 2.0, 1.0]], temperature=0.8, top_k=1).tokens
array([1])
"""

from . import _interpreter, _native  # noqa: F401
from ._breakers import dry_breakers
from ._buffers import empty_cache
from ._constraints import Constraint, Tokenizer
from ._cuda import DeviceArray
from ._errors import (
    Busy,
    Denied,
    Error,
    GrammarError,
    InvalidArgument,
    NoMemory,
    RowError,
    Timeout,
    Unavailable,
    Unsupported,
)
from ._fallback import FallbackState
from ._functions import apply_token_bitmask, sample
from ._prepared import PreparedCall
from ._results import Filtered, Result, Scores, Status, Verification
from ._sampler import Sampler, connect, embedded

__version__ = _native.VERSION
__all__ = [
    "Busy",
    "Constraint",
    "Denied",
    "DeviceArray",
    "Error",
    "FallbackState",
    "Filtered",
    "GrammarError",
    "InvalidArgument",
    "NoMemory",
    "PreparedCall",
    "Result",
    "RowError",
    "Sampler",
    "Scores",
    "Status",
    "Timeout",
    "Tokenizer",
    "Unavailable",
    "Unsupported",
    "Verification",
    "apply_token_bitmask",
    "connect",
    "dry_breakers",
    "embedded",
    "empty_cache",
    "sample",
]

# Tracebacks and pickles then name lpsd.Timeout, wherever a later release defines it.
for _name in __all__:
    globals()[_name].__module__ = __name__

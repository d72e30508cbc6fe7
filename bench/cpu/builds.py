"""A build of liblpsd, called from C so that two builds can be timed alike in one process."""

from __future__ import annotations

import ctypes
import itertools
import os
from ctypes import byref, c_double, c_int64, c_uint32, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
import reference

ORDERS = ("joint", "hf")


class Settings(ctypes.Structure):
    _fields_ = (
        *((name, c_double) for name in ("temperature", "top_p", "min_p")),
        *((name, c_int64) for name in ("top_k", "order")),
    )


class Build:
    def __init__(self, library: Path, c_calls: ctypes.CDLL) -> None:
        # Deep binding keeps each build's calls to its own functions inside it.
        self._library = ctypes.CDLL(str(library.resolve()), os.RTLD_DEEPBIND)
        self._c_sample = c_calls.c_sample
        self._sampler = c_void_p()
        if code := self._library.lpsd_embedded(None, byref(self._sampler)):
            raise SystemExit(f"{library} gave no sampler: code {code}")

    def call(self, x: Any, p: reference.Params) -> Any:
        """A call over f32 logits. It returns its tokens, and takes a new offset each time."""
        settings = Settings(p.temperature, p.top_p, p.min_p, p.top_k, ORDERS.index(p.order))
        tokens = np.empty(len(x), np.int64)
        given = (
            self._library.lpsd_sample,
            self._sampler,
            c_void_p(x.ctypes.data),
            *map(c_uint32, x.shape),
            byref(settings),
        )
        out, offsets = c_void_p(tokens.ctypes.data), itertools.count()

        def call() -> Any:
            if code := self._c_sample(*given, c_int64(next(offsets)), out):
                raise SystemExit(f"lpsd_sample failed with code {code}")
            return tokens

        return call

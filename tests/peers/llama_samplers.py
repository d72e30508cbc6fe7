"""llama.cpp's own samplers, through the libllama beside this Python."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Mapping, Sequence
from ctypes import c_bool, c_char, c_char_p, c_float, c_int32, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

library = ctypes.CDLL(str(Path(sys.prefix) / "lib" / "libllama.so"))
CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])
BREAKERS = ("\n", ":", '"', "*")
SEED = 1
SILENCE = ctypes.CFUNCTYPE(None, c_int32, c_char_p, c_void_p)(lambda *_: None)


class Candidates(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t), ("selected", c_int64), ("sorted", c_bool))


class ModelParams(ctypes.Structure):
    """Room for llama_model_params, which is only handed on."""

    _fields_ = (("bytes", c_char * 512),)


def pointer_from(name: str, *arguments: Any) -> c_void_p:
    function = getattr(library, name)
    function.restype = c_void_p
    return c_void_p(function(*arguments))


def vocabulary(gguf: str) -> c_void_p:
    library.llama_log_set(SILENCE, None)
    library.llama_backend_init()
    library.llama_model_default_params.restype = ModelParams
    params = library.llama_model_default_params()
    model = pointer_from("llama_model_load_from_file", gguf.encode(), params)
    if not model:
        raise OSError(f"llama.cpp cannot load {gguf}")
    return pointer_from("llama_model_get_vocab", model)


def new(name: str, *arguments: Any) -> c_void_p:
    typed = (c_float(each) if isinstance(each, float) else each for each in arguments)
    return pointer_from(f"llama_sampler_init_{name}", *typed)


def stage(name: str, options: Mapping[str, Any]) -> c_void_p:
    """The sampler for one of lpsd's stages, set by lpsd's parameters."""
    get, min_keep = options.get, c_size_t(options.get("min_keep", 0))
    if name == "temperature":
        spread = get("dynatemp_range", 0.0), get("dynatemp_exponent", 1.0)
        return new("temp_ext", options[name], *spread)
    if name == "xtc":
        return new(name, options["xtc_probability"], get("xtc_threshold", 0.1), min_keep, SEED)
    if name in ("top_k", "top_n_sigma"):
        return new(name, options[name])
    return new("typical" if name == "typical_p" else name, options[name], min_keep)


def dry(
    vocab: c_void_p | None, options: Mapping[str, Any], breakers: Sequence[str] = ()
) -> c_void_p:
    """DRY over the options' whole history, which it has accepted."""
    history = options["history"]
    strings = (c_char_p * len(breakers))(*(each.encode() for each in breakers))
    settings = options["dry_multiplier"], options["dry_base"], options["dry_allowed_length"]
    sampler = new("dry", vocab, len(history), *settings, -1, strings, c_size_t(len(breakers)))
    for token in history:
        accept(sampler, token)
    return sampler


def accept(sampler: c_void_p, token: int) -> None:
    library.llama_sampler_accept(sampler, c_int32(token))


def apply(samplers: Sequence[c_void_p], logits: Any) -> tuple[Any, int]:
    """The logits that the samplers leave, with -inf for what they drop, and the token they drew.

    llama.cpp would count the banned tokens in its array, so they are taken out before each stage.
    """
    records = np.zeros(len(logits), CANDIDATE)
    records["id"], records["logit"] = np.arange(len(logits)), logits
    token = -1
    for sampler in samplers:
        records = records[records["logit"] > -np.inf]
        array = Candidates(records.ctypes.data, len(records), -1, False)
        library.llama_sampler_apply(sampler, ctypes.byref(array))
        first = (array.data - records.ctypes.data) // CANDIDATE.itemsize
        records = records[first : first + array.size]
        token = int(records["id"][array.selected]) if array.selected >= 0 else token
    left = np.full(len(logits), -np.inf, np.float32)
    left[records["id"]] = records["logit"]
    return left, token

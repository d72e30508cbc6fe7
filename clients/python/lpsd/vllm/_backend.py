"""Compiles the grammars of vLLM's requests in lpsd, and leaves to vLLM those that lpsd refuses."""

from __future__ import annotations

import collections
import dataclasses
import json
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from vllm.utils.mistral import is_mistral_tokenizer
from vllm.v1.structured_output.backend_guidance import process_for_additional_properties
from vllm.v1.structured_output.backend_types import StructuredOutputBackend
from vllm.v1.structured_output.utils import grammar_is_likely_lark

import lpsd

from .. import _fallback
from .._grammars import DEFAULT_WHITESPACE
from .._serving.engine import log, open_sampler
from ._grammar import Grammar

BACKGROUND_THREADS = 4


def _source(kind: str, text: str, settings: Any) -> dict[str, Any]:
    """The grammar as arguments of `constraint`. `kind` names a StructuredOutputOptions."""
    closed = settings.disable_additional_properties
    if kind == "JSON":
        return {"json_schema": process_for_additional_properties(text) if closed else text}
    if kind == "JSON_OBJECT":
        return {"json_schema": {"type": "object"}}
    if kind == "REGEX":
        return {"regex": text}
    if kind == "CHOICE":
        return {"choice": json.loads(text)}
    if kind == "GRAMMAR":
        return {"lark" if grammar_is_likely_lark(text) else "gbnf": text}
    if kind != "STRUCTURAL_TAG":
        raise lpsd.Unsupported("lpsd has no such kind")
    if closed:
        raise lpsd.Unsupported("lpsd has no disable_additional_properties in tags")
    return {"structural_tag": text}


def _eos_ids(tokenizer: Any, model_config: Any) -> frozenset[int]:
    more = model_config.try_get_generation_config().get("eos_token_id")
    ids = [tokenizer.eos_token_id, *(more if isinstance(more, list) else [more])]
    return frozenset(token for token in ids if token is not None)


class _Compiler:
    """The engine's sampler and tokenizer, which vLLM's compiling threads share."""

    def __init__(self, config: Any, tokenizer: Any) -> None:
        self._config, self._eos = config, _eos_ids(tokenizer, config.model_config)
        self._counts: collections.Counter[str] = collections.Counter()
        self._lock = threading.Lock()
        self._fell_back = False
        if is_mistral_tokenizer(tokenizer) and tokenizer.is_tekken:
            tokenizer = tokenizer.tokenizer.file_path
        self.sampler = open_sampler("vllm-grammars")
        self._tokenizer = self.sampler.tokenizer(tokenizer, sorted(self._eos))
        # An embedded call costs less than a change of thread, and the masks along drafts are
        # wanted at once.
        waits = self.sampler._connected and not config.num_speculative_tokens
        self._background = ThreadPoolExecutor(BACKGROUND_THREADS, "lpsd") if waits else None

    def warn(self, line: str) -> None:
        """Logs the first request that `line` holds for, and then the 10th, the 100th and so on."""
        with self._lock:
            self._counts[line] += 1
            count = self._counts[line]
        if str(count).rstrip("0") == "1":
            log.warning("%s (requests so far: %d)", line, count)

    def _log_place(self) -> None:
        state = _fallback.state(self.sampler._handle)
        with self._lock:
            fell_back, self._fell_back = self._fell_back, state.active
        if state.active and not fell_back:
            log.warning("lpsd keeps grammars in this server: %s", state.reason)
        elif fell_back and not state.active:
            log.warning("lpsd gives grammars to the daemon again")

    def compile(self, kind: str, text: str, stop_ids: set[int]) -> Grammar:
        config, settings = self._config, self._config.structured_outputs_config
        constraint = self.sampler.constraint(
            self._tokenizer,
            max_whitespace=0 if settings.disable_any_whitespace else DEFAULT_WHITESPACE,
            **_source(kind, text, settings),
        )
        self._log_place()
        for warning in constraint.warnings:
            # The place holds the names of the user's properties.
            self.warn(f"lpsd warns of a grammar: {warning.partition(', first at ')[0]}")
        vocab, drafts = config.model_config.get_vocab_size(), config.num_speculative_tokens
        return Grammar(constraint, self._eos, stop_ids, vocab, drafts, self._background)


@dataclasses.dataclass
class _Backend(StructuredOutputBackend):  # type: ignore[misc]
    """Stands before the backend that vLLM chose when it validated a request."""

    compiler: _Compiler
    name: str
    get_stock: Callable[[str], Any]

    def compile_grammar(
        self, request_type: Any, grammar_spec: str, stop_token_ids: set[int] | None = None
    ) -> Any:
        try:
            return self.compiler.compile(request_type.name, grammar_spec, stop_token_ids or set())
        except lpsd.Error as error:
            # Only Unsupported is sure not to quote the grammar.
            cause = error if isinstance(error, lpsd.Unsupported) else type(error).__name__
            kind = request_type.name.lower()
            self.compiler.warn(f"lpsd leaves a {kind} request to {self.name}: {cause}")
        stock = self.get_stock(self.name)
        return stock.compile_grammar(request_type, grammar_spec, stop_token_ids=stop_token_ids)

    def destroy(self) -> None:
        self.compiler.sampler.close()


def install(manager: Any) -> None:
    config = manager.vllm_config
    try:
        compiler = _Compiler(config, manager.tokenizer)
    except lpsd.Error as error:
        log.warning("lpsd leaves all grammars to vLLM: %s", error)
        return
    get_backend, lock = manager._get_backend, threading.Lock()

    # vLLM's backends take long to build, so each waits for its first grammar, on any thread.
    def get_stock(name: str) -> Any:
        with lock:
            return get_backend(name)

    def get_ours(name: str) -> Any:
        ours = _Backend(config, manager.tokenizer, vocab, compiler, name, get_stock)
        return manager.backends.setdefault(f"lpsd before {name}", ours)

    vocab = config.model_config.get_vocab_size()
    manager._get_backend = get_ours
    log.info("lpsd computes the masks of vLLM's grammars")

"""lpsd, its peers and the hardware's floors, each as a call over the same logits."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Mapping, Sequence
from ctypes import c_float, c_int32, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

import llama_samplers
import numpy as np
import reference
import torch
import transformers
from builds import Build
from timing import Call

import lpsd

Options = Mapping[str, Any]

SEED = 1
CHECKED_ROWS = 2


def address(array: Any) -> c_void_p:
    return c_void_p(array.ctypes.data)


def expected_rows(x: Any, mask: Any, options: Options) -> list[Any]:
    """What float64 arithmetic says of the first rows."""
    known = {k: v for k, v in options.items() if k in reference.Params.__dataclass_fields__}
    return [
        reference.Row(x[i], None if mask is None else mask[i], reference.Params(**known))
        for i in range(min(len(x), CHECKED_ROWS))
    ]


def check_kept(peer: str, tokens: Any, x: Any, options: Options) -> None:
    """A peer has its own random stream, but must draw from the same tokens."""
    for token, row in zip(tokens, expected_rows(x, None, options)):
        lowest = row.values[min(row.most + row.most // 100, len(row.values)) - 1]
        if int(token) not in row.ranking[row.values >= lowest]:
            raise SystemExit(f"{peer} drew {token}, which {dict(options)} does not keep")


class Contenders:
    def __init__(self, libraries: Path, beside: Path | None) -> None:
        torch.set_num_threads(1)
        self.sampler = lpsd.embedded(threads=1)
        self.isa: str = self.sampler.describe()["isa"]
        self._floors = ctypes.CDLL(str(libraries / f"floors-{self.isa}.so"))
        self._c_calls = ctypes.CDLL(str(libraries / "c_calls.so"))
        self._llama = ctypes.CDLL(str(libraries / "llama_chain.so"))
        self._llama.chain_of.restype = c_void_p
        paths = (
            {"this build": libraries / "../lib/liblpsd.so", "other build": beside} if beside else {}
        )
        self._builds = {name: Build(path, self._c_calls) for name, path in paths.items()}

    def lpsd(
        self,
        x: Any,
        options: Options,
        mask: Any = None,
        threads: int = 1,
        tables: Options | None = None,
    ) -> Call:
        """`tables` replaces some of the options with the arrays that a server would keep."""
        sampler = self.sampler if threads == 1 else lpsd.embedded(threads=threads)
        given = {k: v for k, v in options.items() if not (tables and k in ("bias", "history"))}
        given.update(tables or {}, seed=SEED)
        tokens = sampler.sample(x, mask, **given).tokens
        if options.get("draw") == "race":
            check_kept("lpsd", tokens, x, options)
        else:
            for i, row in enumerate(expected_rows(x, mask, options)):
                if not row.may_draw(int(tokens[i]), reference.uniform(SEED, 0, i)):
                    raise SystemExit(f"lpsd drew a wrong token for row {i} under {dict(options)}")
        # A new offset each time, so that no draw repeats.
        offsets = iter(range(1, 1 << 62))
        return lambda: sampler.sample(x, mask, offset=next(offsets), **given)

    def builds(self, x: Any, options: Options) -> dict[str, Call]:
        """This build and the other one, if there is one. They must draw the same tokens."""
        p = reference.Params(**options)
        calls = {name: build.call(x, p) for name, build in self._builds.items()}
        if len({call().tobytes() for call in calls.values()}) > 1:
            raise SystemExit(f"the two builds drew different tokens under {dict(options)}")
        return calls

    def read(self, x: Any, streams: int = 1, ahead: int = 0) -> Call:
        arguments = address(x), *map(c_size_t, (x.nbytes, streams, ahead))
        return lambda: self._floors.plain_read(*arguments)

    def loop(self, x: Any, temperature: float) -> Call:
        arguments = address(x), *map(c_size_t, x.shape), c_float(temperature)
        return lambda: self._floors.bare_loop(*arguments)

    def c_calls(self, x: Any, calls: int) -> Call:
        def call() -> None:
            if code := self._c_calls.c_calls(address(x), c_uint32(x.size), c_uint32(calls)):
                raise SystemExit(f"lpsd_sample failed with code {code}")

        return call

    def llama_samplers(self, x: Any, steps: Sequence[c_void_p]) -> Callable[[], Any]:
        rows, vocab = c_size_t(x.shape[0]), c_int32(x.shape[1])
        array = (c_void_p * len(steps))(*steps)
        chain = c_void_p(self._llama.chain_of(vocab, array, c_size_t(len(steps))))
        tokens = np.empty(len(x), np.int64)

        def call() -> Any:
            self._llama.chain_sample(chain, address(x), rows, vocab, address(tokens))
            return tokens

        weakref.finalize(call, self._llama.chain_free, chain)
        return call

    def llama(self, x: Any, options: Options) -> Call:
        """The distribution of lpsd's order "hf", for settings that do not mix min-p with top-p.

        Top-k and min-p come before the temperature, which is cheapest for llama.cpp.
        """
        p, keep = reference.Params(**options), c_size_t(1)
        sampled = p.temperature > 0
        steps = [
            (not sampled, "greedy", ()),
            (sampled and p.top_k > 0, "top_k", (p.top_k,)),
            (sampled and p.min_p > 0, "min_p", (p.min_p**p.temperature, keep)),
            (sampled, "temp", (p.temperature,)),
            (sampled and p.top_p < 1, "top_p", (p.top_p, keep)),
            (sampled, "dist", (SEED,)),
        ]
        used = [llama_samplers.new(name, *settings) for on, name, settings in steps if on]
        call = self.llama_samplers(x, used)
        check_kept("llama.cpp", call(), x, options)
        return call

    def transformers(self, x: Any, options: Options, logprobs: int = 0) -> Call:
        """The processors and the draw of `generate`."""
        p = reference.Params(**options)
        scores = torch.from_numpy(x)
        history = torch.tensor(p.history, dtype=torch.int64).expand(len(x), -1)
        steps = [
            (p.repetition_penalty != 1, "RepetitionPenaltyLogitsProcessor", p.repetition_penalty),
            (p.temperature > 0, "TemperatureLogitsWarper", p.temperature),
            (p.top_k > 0, "TopKLogitsWarper", p.top_k),
            (p.top_p < 1, "TopPLogitsWarper", p.top_p),
            (p.min_p > 0, "MinPLogitsWarper", p.min_p),
        ]
        processors = [getattr(transformers, name)(value) for used, name, value in steps if used]

        def call() -> Any:
            if logprobs:
                scores.log_softmax(-1).topk(logprobs)
            processed = scores
            for processor in processors:
                processed = processor(history, processed)
            if p.temperature <= 0:
                return processed.argmax(-1)
            return torch.multinomial(processed.softmax(-1), 1)[:, 0]

        check_kept("transformers", call(), x, options)
        return call

"""A plugin for vLLM and SGLang that times each step of the sampler, whichever it is.

It appends a line to the file STEP_TIMES: the rows, the step's nanoseconds, and those inside lpsd.
Where LPSD_GRAMMAR is 0 or 1, it times the scheduler's calls on grammars instead.
"""

import functools
import os
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any

import lpsd

inside_lpsd = [0]


def _time_prepared_calls() -> None:
    prepare = lpsd.Sampler.prepare

    def prepare_timed(*args: Any, **options: Any) -> Callable[..., None]:
        call = prepare(*args, **options)

        def run(*count: int, **replaced: Any) -> None:
            start = perf_counter_ns()
            call(*count, **replaced)
            inside_lpsd[0] = perf_counter_ns() - start

        return run

    lpsd.Sampler.prepare = prepare_timed  # type: ignore[method-assign,assignment]


def _time_steps(owner: type, name: str, rows: Callable[[Any], int]) -> None:
    step = getattr(owner, name)
    file = os.open(os.environ["STEP_TIMES"], os.O_WRONLY | os.O_APPEND)

    @functools.wraps(step)
    def timed(self: Any, logits: Any, batch: Any, **options: Any) -> Any:
        start = perf_counter_ns()
        output = step(self, logits, batch, **options)
        took = perf_counter_ns() - start
        os.write(file, f"{rows(logits)} {took} {inside_lpsd[0]}\n".encode())
        return output

    setattr(owner, name, timed)
    _time_prepared_calls()


def _time_grammars(manager: Any) -> None:
    accept, fill, accepting = manager.accept_tokens, manager.grammar_bitmask, [0]
    file = os.open(os.environ["STEP_TIMES"], os.O_WRONLY | os.O_APPEND)

    def accept_timed(*args: Any) -> Any:
        start = perf_counter_ns()
        accepted = accept(*args)
        accepting[0] += perf_counter_ns() - start
        return accepted

    def fill_timed(self: Any, requests: Any, ids: list[str], drafts: Any) -> Any:
        start = perf_counter_ns()
        bitmask = fill(self, requests, ids, drafts)
        took, accepting[0] = perf_counter_ns() - start + accepting[0], 0
        os.write(file, f"{len(ids)} {took} 0\n".encode())
        return bitmask

    manager.accept_tokens, manager.grammar_bitmask = accept_timed, fill_timed


def vllm() -> None:
    if os.environ.get("LPSD_GRAMMAR"):
        from vllm.v1.structured_output import StructuredOutputManager

        _time_grammars(StructuredOutputManager)
    elif os.environ.get("LPSD_SAMPLER"):
        from lpsd.vllm._sampler import Sampler

        _time_steps(Sampler, "__call__", len)
    else:
        from vllm.v1.worker.cpu.sampler import CPUSampler

        _time_steps(CPUSampler, "__call__", len)


def sglang() -> None:
    from sglang.srt.model_executor.model_runner import ModelRunner

    _time_steps(ModelRunner, "sample", lambda output: len(output.next_token_logits))

"""Has a model on the CPU write its logits where the daemon reads them, which saves a copy."""

from __future__ import annotations

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

import lpsd

# vLLM pads the head's vocabulary to a multiple of 64, or more with LoRA.
_MOST_PADDING = 1024


class _Redirect(TorchFunctionMode):  # type: ignore[misc]
    """Puts the first result of the logits' shape into `memory`.

    vLLM's head is either torch's linear, or oneDNN's, which fills a torch.empty.
    """

    def __init__(self, memory: torch.Tensor, rows: int, vocab: int) -> None:
        self._memory: torch.Tensor | None = memory
        self._rows, self._vocab = rows, vocab

    def _claim(self, shape: Any, dtype: Any) -> torch.Tensor | None:
        memory = self._memory
        if memory is None or dtype != memory.dtype or not isinstance(shape, tuple):
            return None
        if shape[:-1] != (self._rows,) or not 0 <= shape[-1] - self._vocab <= _MOST_PADDING:
            return None
        self._memory = None
        return memory[: self._rows * shape[-1]].view(shape)

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is torch.empty and len(args) == 1:
            if (out := self._claim(args[0], kwargs.get("dtype"))) is not None:
                return out
        elif function is torch.nn.functional.linear and len(args) == 3:
            x, weight, bias = args
            if (out := self._claim((*x.shape[:-1], len(weight)), x.dtype)) is not None:
                if bias is None:
                    return torch.mm(x, weight.t(), out=out)
                return torch.addmm(bias, x, weight.t(), out=out)
        return function(*args, **kwargs)


def write_logits_in_place(runner: Any, sampler: lpsd.Sampler) -> None:
    """Each result of `compute_logits` then lasts until the next, as long as vLLM needs it."""
    compute_logits, vocab = runner.model.compute_logits, runner.vocab_size
    most_rows = runner.max_num_reqs * runner.structured_outputs_worker.mask_stride
    memory = sampler.empty(most_rows * (vocab + _MOST_PADDING), runner.model_config.head_dtype)

    def compute_logits_in_place(hidden_states: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        if len(hidden_states) > most_rows:
            return compute_logits(hidden_states, *args, **kwargs)
        with _Redirect(memory, len(hidden_states), vocab):
            logits = compute_logits(hidden_states, *args, **kwargs)
        sampler.announce()  # the daemon then wakes while vLLM makes its way to the sampler
        return logits

    runner.model.compute_logits = compute_logits_in_place

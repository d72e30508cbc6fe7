"""Arrays on the logits' device, which the host fills without waiting for it."""

from __future__ import annotations

from typing import Any

import torch

import lpsd

_LEAST_WIDTH = 16


def upload(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> torch.Tensor:
    """A list or NumPy array as a tensor on `device`. On the CPU it may share their memory."""
    tensor = torch.as_tensor(values, dtype=dtype)
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def as_argument(tensor: torch.Tensor) -> Any:
    """The same memory in the form that a prepared call reads fastest."""
    return tensor.numpy() if tensor.is_cpu else tensor


class Table:
    """Rows as wide as the longest so far. The sampler reads `array` in place."""

    def __init__(
        self, sampler: lpsd.Sampler, rows: int, dtype: torch.dtype, device: torch.device
    ) -> None:
        self._sampler = sampler
        self.array = torch.empty((rows, 0), dtype=dtype, device=device)

    def reserve(self, width: int) -> None:
        old = self.array
        if width > old.shape[1]:
            shape = len(old), max(width, 2 * old.shape[1], _LEAST_WIDTH)
            self.array = self._sampler.empty(shape, old.dtype, old.device)
            self.array[:, : old.shape[1]] = old

    def write(self, row: int, values: Any) -> None:
        self.reserve(len(values))
        self.array[row, : len(values)] = upload(values, self.array.device, self.array.dtype)

"""An adapter's settings, its check of the engine, and its log."""

from __future__ import annotations

import collections
import dataclasses
import importlib.metadata
import inspect
import logging
import os
from collections.abc import Callable, Sequence
from typing import Any

import torch

import lpsd

from .._arrays import NDArray
from . import extras

log = logging.getLogger("lpsd")


def setting(variable: str, default: str, choices: Sequence[str]) -> str:
    value = os.environ.get(variable) or default
    if value not in choices:
        raise lpsd.InvalidArgument(f"{variable} is {value!r}; expected {' or '.join(choices)}")
    return value


def open_sampler(name: str) -> lpsd.Sampler:
    """The sampler that LPSD_SAMPLER names. `name` is what lpsctl shows for it."""
    default = "daemon" if os.environ.get("LPSD_SOCKET") else "embedded"
    embedded = setting("LPSD_SAMPLER", default, ("daemon", "embedded")) == "embedded"
    return lpsd.embedded() if embedded else lpsd.connect(name=name, fallback=True)


@dataclasses.dataclass
class Engine:
    """A model server. `package` is its distribution, and `versions` those that have been run."""

    name: str
    package: str
    versions: str
    handovers: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    logged_statuses: set[int] = dataclasses.field(default_factory=lambda: {lpsd.Status.OK})

    def open(self, device: torch.device) -> tuple[lpsd.Sampler, str]:
        """The sampler that LPSD_SAMPLER names, and the draw that LPSD_DRAW names."""
        draw = setting("LPSD_DRAW", "race", ("race", "cdf"))
        if device.type not in ("cpu", "cuda") or (device.type == "cuda" and torch.version.hip):
            raise lpsd.Unsupported(f"lpsd needs a CPU or an NVIDIA GPU, and {device} is neither")
        sampler = open_sampler(self.package)
        place = "daemon" if sampler._connected else "embedded"
        log.info("lpsd samples for %s: %s, draw %s", self.name, place, draw)
        sampler.warm_up(device)
        return sampler, draw

    def count_handover(self, reason: str) -> None:
        """Counts a request that needs the engine's own sampler."""
        self.handovers[reason] += 1
        count = self.handovers[reason]
        if count == 1:
            log.warning("lpsd leaves requests with %s to %s's own sampler", reason, self.name)
        elif str(count).rstrip("0") == "1":
            log.info("lpsd has left %d requests with %s to %s", count, reason, self.name)

    def log_failures(self, statuses: NDArray) -> None:
        """Logs the first row that fails in each way. Only a step on the CPU can wait to know."""
        if statuses.any():
            for status in set(statuses.tolist()) - self.logged_statuses:
                self.logged_statuses.add(status)
                log.warning("lpsd gave token 0 for a row that is %s", lpsd.Status(status).name)

    def extras(self, given: Any, vocab: int, obstacle: str | None) -> dict[str, Any]:
        """A request's extra arguments, in a worker, which has no way to fail the request."""
        try:
            found = extras.checked(given, vocab)
            if found and obstacle:
                raise ValueError(f"they do not work with {obstacle}")
        except ValueError as error:
            log.error("lpsd drops a request's extra arguments: %s", error)
            return {}
        return found

    def refusal(self, cause: object) -> lpsd.Unsupported:
        version = importlib.metadata.version(self.package)
        return lpsd.Unsupported(
            f"lpsd does not fit {self.name} {version}: {cause}. It works with {self.versions}."
        )

    def require_names(self, owner: Any, names: str) -> None:
        """Refuses the engine unless `owner` has each of the names, which spaces part."""
        for name in names.split():
            if not hasattr(owner, name) and name not in getattr(owner, "__annotations__", ()):
                kind = getattr(owner, "__name__", type(owner).__name__)
                raise self.refusal(f"{kind} has no {name}")

    def require_parameters(self, function: Callable[..., Any], names: str) -> None:
        """Refuses the engine unless `function` takes exactly these parameters."""
        found = [name for name in inspect.signature(function).parameters if name != "self"]
        if found != names.split():
            raise self.refusal(f"{function.__qualname__} takes ({', '.join(found)})")

"""SGLang's plugin, which adds `--sampling-backend lpsd`."""

from __future__ import annotations


def register() -> None:
    """The entry point, which SGLang calls in each process before it reads its arguments."""
    from ._hooks import add_backend

    add_backend()

"""vLLM's plugin. With LPSD_SAMPLER set to daemon or embedded, lpsd draws the server's tokens."""

from __future__ import annotations

import os


def register() -> None:
    """The entry point, which vLLM calls in each of its processes."""
    if os.environ.get("LPSD_SAMPLER"):
        from ._hooks import hook_grammars, hook_validation, hook_workers

        hook_validation()
        hook_workers()
        hook_grammars()

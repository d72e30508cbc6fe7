"""Refuses a Python that the extension cannot run in. setup.py runs this file too."""

import sys

# The extension is built for the stable ABI, and relies on the global interpreter lock.
if "t" in sys.abiflags:
    raise ImportError(
        f"lpsd does not support free-threaded Python, which {sys.executable} is; "
        "use the standard build of Python 3.10 or later"
    )

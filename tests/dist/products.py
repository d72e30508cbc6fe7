"""What `make dist` built, as tests/dist/build.mk names it."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
(WHEEL,) = Path(os.environ["LPSD_DIST"]).glob("*.whl")
(SDIST,) = Path(os.environ["LPSD_DIST"]).glob("*.tar.gz")

# A script that samples from an installed package, and what it prints.
USE = Path(__file__).with_name("use.py")
TOKENS = "embedded: 2 1 0 0 3\nconnected: 2 1 0 0 3\n"


def run(*command, **options):
    return subprocess.check_output(command, text=True, timeout=1200, **options)

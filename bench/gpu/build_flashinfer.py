"""Installs FlashInfer's wheels, if there are any, and compiles its sampling kernels.

That takes minutes and launches nothing, so the bundle does it beside its first timings.
"""

import argparse
import importlib
import subprocess
import sys
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("wheels", type=Path)
parser.add_argument("site", help="a folder on PYTHONPATH")
args = parser.parse_args()

if wheels := sorted(args.wheels.glob("*.whl")):
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--target", args.site, *wheels], check=True)
    importlib.invalidate_caches()
importlib.import_module("flashinfer.sampling").get_sampling_module()
importlib.import_module("flashinfer.topk").get_topk_module()

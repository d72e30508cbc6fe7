"""Stands in for SGLang's package of kernels: every name imports, and raises if it is called."""

import importlib.abc
import importlib.util
import sys

import numpy as np
import torch

__path__ = []


@torch.library.custom_op("sgl_kernel::murmur_hash32_cpu", mutates_args=())
def noise(seeds: torch.Tensor, positions: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
    """The one kernel that a seeded draw needs. Other random bits serve as well as the real hash."""
    keys = zip(seeds.tolist(), positions.tolist())
    rows = [np.random.default_rng(key).integers(1 << 32, size=len(columns)) for key in keys]
    return torch.from_numpy(np.array(rows, np.uint32))


def __getattr__(name):
    if name.startswith("__") or name == "scalar_type":
        raise AttributeError(name)

    def absent(*args, **kwargs):
        raise NotImplementedError(f"sgl_kernel.{name} needs a GPU")

    return absent


class Submodules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name, path, target=None):
        # SGLang has its own fallback for scalar_type, whose members it uses on import.
        if name.startswith("sgl_kernel.") and name != "sgl_kernel.scalar_type":
            return importlib.util.spec_from_loader(name, self, is_package=True)
        return None

    def exec_module(self, module):
        module.__getattr__ = __getattr__


sys.meta_path.append(Submodules())

"""Stands in for SGLang's package of GPU kernels: every name imports, and none may be called."""

import importlib.abc
import importlib.util
import sys

__path__ = []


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

"""The two builds that are compared: the release's, and today's."""

import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import lpsd


def run(*command, **variables):
    """The output of a command that must succeed, with `variables` added to its environment."""
    env = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, f"{command}:\n{done.stdout}{done.stderr}"
    return done.stdout


@dataclass(frozen=True)
class Version:
    sources: Path
    built: Path

    def program(self, name, *arguments):
        return run(self.built / "bin" / name, *arguments)

    def python(self, *arguments, library=None):
        """Runs Python with this version's package, over its own liblpsd or that of `library`."""
        folders = {"PYTHONPATH": self.built / "python", "LD_LIBRARY_PATH": (library or self).lib}
        return run(sys.executable, *arguments, **folders)

    def cc(self, *arguments):
        """Runs the C compiler with this version's headers."""
        compiler = shlex.split(os.environ["CC"])
        return run(*compiler, "-std=c11", "-Werror", "-I", self.built / "include", *arguments)

    @property
    def lib(self):
        return self.built / "lib"


_release = Path(os.environ["LPSD_RELEASE"])
RELEASE = Version(_release, _release / "build")
TODAY = Version(Path(__file__).parents[2], Path(lpsd.__file__).parents[2])

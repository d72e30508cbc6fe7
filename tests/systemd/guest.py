"""A booted container, and the commands that the tests run in it."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from daemons import PATIENCE_S, wait_until

HERE = Path(__file__).parent
TOP = HERE.parents[1]
CONFIG = "/etc/lpsd/lpsd.json"
ADMIN, OUTSIDER = "alice", "bob"


def blocks(page, heading, language):
    """The code blocks under a heading of the manual."""
    text = (TOP / "docs" / page).read_text()
    section = re.split(r"^##+ ", text.split(f"# {heading}\n")[1], flags=re.MULTILINE)[0]
    return re.findall(rf"^```{language}\n(.*?)^```", section, re.MULTILINE | re.DOTALL)


class Guest:
    """The packages and the client are in /mnt. ADMIN may use sudo, and OUTSIDER may not."""

    def __init__(self, stack):
        files = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        files.chmod(0o755)
        (files / "build").mkdir()
        shutil.copy(os.environ["PACKAGE"], files / "build")
        shutil.copy(os.environ["RELEASE_PACKAGE"], files / "release.deb")
        shutil.copy(os.environ["CLIENT"], files / "client")
        shutil.copy(HERE / "probe.sh", files)
        self.console = files / "console.log"
        # The guest must not outlive a pytest that is killed.
        boot = ["setpriv", "--pdeathsig", "TERM", HERE / "boot.sh"]
        command = [*boot, os.environ["GUEST_ROOT"], files]
        with self.console.open("w") as console:
            self.process = subprocess.Popen(command, stdout=console, stderr=console)
        stack.callback(self.process.wait, 2 * PATIENCE_S)
        stack.callback(self.process.terminate)
        wait_until(self._has_booted, "the guest to boot")
        self.run(f"useradd --create-home {ADMIN} && useradd {OUTSIDER}")
        self.write("/etc/sudoers.d/admin", f"{ADMIN} ALL=(ALL) NOPASSWD: ALL\n")
        self.write("/etc/apt/apt.conf.d/yes", "APT::Get::Assume-Yes true;\n")

    def _has_booted(self):
        assert self.process.poll() is None, f"the guest did not boot:\n{self.console.read_text()}"
        self.init = self.process.pid
        # The guest's systemd is the end of a chain of only children, with brief helpers on the way.
        with contextlib.suppress(OSError, IndexError):
            while Path(f"/proc/{self.init}/comm").read_text() != "systemd\n":
                children = Path(f"/proc/{self.init}/task/{self.init}/children")
                self.init = children.read_text().split()[0]
            return Path(f"/proc/{self.init}/root/run/dbus/system_bus_socket").exists()
        return False

    def start(self, script, user="root"):
        """The guest's systemd runs the script, with the groups that a new login would have."""
        enter = ["nsenter", "--all", "--target", self.init]
        unit = ["systemd-run", "--quiet", "--pipe", "--collect", "--working-directory=/mnt"]
        # systemd would expand variables in the command.
        shell = ["/bin/bash", "-ec", script.replace("$", "$$")]
        return subprocess.Popen(
            [*enter, *unit, "--description=test", f"--uid={user}", *shell],
            env={"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, script, user="root", *, stdin="", fails=False):
        process = self.start(script, user)
        output, _ = process.communicate(stdin, timeout=5 * PATIENCE_S)
        assert (process.returncode != 0) == fails, f"{script}: {process.returncode}\n{output}"
        return output.strip()

    def write(self, path, text):
        self.run(f"mkdir -p $(dirname {path}) && cat >{path}", stdin=text)

    def override(self, unit, text):
        """`systemctl edit` insists on a terminal, which `script` gives it."""
        self.write("/run/editor", f"cat >\"${{@: -1}}\" <<'END'\n{text}END\n")
        self.run(f"SYSTEMD_EDITOR='bash /run/editor' script -qec 'systemctl edit {unit}' /dev/null")

    def show(self, name, unit="lpsd.service"):
        return self.run(f"systemctl show --value --property {name} {unit}")

    def journal(self, unit="lpsd.service"):
        return self.run(f"journalctl --sync && journalctl --output cat --unit {unit}")

    def await_log(self, words, unit="lpsd.service"):
        follow = f"timeout {PATIENCE_S} journalctl --follow --lines all --unit {unit}"
        self.run(f"grep -qF {shlex.quote(words)} <({follow})")

    def install(self, package="./build/lpsd_*.deb"):
        """Follows the manual, from where the package has been built."""
        script = blocks("operations.md", "Install", "sh")[0].removeprefix("make deb\n")
        return self.run(script.replace("./build/lpsd_*.deb", package), ADMIN)

    def sample(self, user=ADMIN, environment="", **options):
        return self.run(f"{environment} ./client", user, stdin="\n", **options)

    @contextlib.contextmanager
    def client(self, *arguments):
        """A client that stays connected. Gives a function that sees it through a generation."""

        def generate():
            print(file=process.stdin, flush=True)
            assert process.stdout.readline() == "ok\n"

        # The time limit ends a wait for a daemon that never comes back.
        with self.start(
            f"timeout {5 * PATIENCE_S} ./client {' '.join(arguments)}", ADMIN
        ) as process:
            generate()
            yield generate
            generate()
        assert process.returncode == 0

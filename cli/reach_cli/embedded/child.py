"""A child process that cannot outlive this one."""

import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

# The read returns when our end of the pipe closes, which the kernel sees to however we die.
GUARDIAN = ["/bin/sh", "-c", "read -r _; kill -s KILL 0"]


class GuardedChild:
    """Runs a command in a new process group, led by a guardian that kills the group once we are gone.

    Signals meant for our own group, such as Ctrl-C at a terminal, reach neither of the two.
    """

    def __init__(self, command: Sequence[str | Path], folder: Path, stdin: IO[bytes], log: Path) -> None:
        self._guardian = subprocess.Popen(
            GUARDIAN, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, process_group=0
        )
        try:
            with log.open("ab") as output:
                self.process = subprocess.Popen(
                    command,
                    cwd=folder,
                    env=os.environ | {"LC_ALL": "C.UTF-8"},  # in the C locale Java cannot open a non-ASCII path
                    stdin=stdin,
                    stdout=output,
                    stderr=output,
                    umask=0o077,
                    process_group=self._guardian.pid,
                )
        except BaseException:
            self._guardian.communicate(b"\n")
            raise

    def stop(self, timeout: float) -> None:
        """Ask the child to exit, and kill it after `timeout` seconds."""
        try:
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(timeout)
        finally:
            self.kill()

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        if self._guardian.returncode is None:
            self._guardian.communicate(b"\n")  # it takes along whatever the child forked

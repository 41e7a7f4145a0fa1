"""What embedded Kafka and Valkey share: a folder, an endpoint and a life cycle."""

import fcntl
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, ClassVar, Self

from reach_cli.embedded.child import GuardedChild
from reach_cli.embedded.endpoint import Endpoint, choose_endpoint
from reach_cli.embedded.errors import EmbeddedError, explain_os_errors
from reach_cli.embedded.files import make_private_folder, write_private_file

START_TIMEOUT = 120.0  # room to replay a large log
STOP_TIMEOUT = 10.0
PREDECESSOR_TIMEOUT = 10.0
POLL_INTERVAL = 0.02
LOG_TAIL_LINES = 20

Command = Sequence[str | Path]


class EmbeddedServer(ABC):
    """A server on loopback that keeps its state in `folder`. Every method blocks, and any thread may call it."""

    name: ClassVar[str]
    # One range for each port. All lie below the ephemeral ports, or else an outgoing connection could take a
    # remembered port while its server is down.
    port_ranges: ClassVar[tuple[range, ...]]

    def __init__(self, folder: Path) -> None:
        self.folder = folder.absolute()
        self.log = self.folder / "server.log"
        self._child: GuardedChild | None = None
        self._endpoint: Endpoint | None = None
        self._transition = threading.RLock()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.process.poll() is None

    @property
    def pid(self) -> int:
        """The server's own process id, from its latest start."""
        if self._child is None:
            raise self._never_started()
        return self._child.process.pid

    @property
    def endpoint(self) -> Endpoint:
        if self._endpoint is None:
            raise self._never_started()
        return self._endpoint

    @abstractmethod
    def env(self) -> dict[str, str]:
        """The settings that point Agent-Reach at this server."""

    def launch(self) -> None:
        """The first half of `start`: install what is missing and spawn the server, unless it is running."""
        remedy = "Check that path, its permissions and the free disk space."
        with self._transition, explain_os_errors(f"Cannot start {self.name}", remedy):
            if self.running:
                return
            self.kill()  # a server that died by itself still has its guardian
            make_private_folder(self.folder)
            lock_file = self.folder / "server.lock"
            lock_file.touch(0o600)
            with lock_file.open("rb+") as lock:
                self._wait_for_predecessor(lock)
                self._begin_log()
                # The server inherits the lock as its standard input, and so holds it for exactly as long as it lives.
                self._child = GuardedChild(self._prepare(lock), self.folder, lock, self.log)

    def start(self) -> None:
        """Return once the server answers an authenticated client. If that fails, nothing is left running."""
        self.launch()
        self.wait_until_serving()

    def wait_until_serving(self) -> None:
        """The second half of `start`."""
        try:
            if not _wait_until(lambda: not self.running or self._serves(), START_TIMEOUT):
                raise self._failure(f"did not answer within {START_TIMEOUT:.0f} s")
            if not self.running:
                raise self._failure("exited while starting")
        except BaseException:
            self.kill()
            raise

    def stop(self) -> None:
        """Shut down cleanly, or by force after `STOP_TIMEOUT`."""
        with self._transition:
            if self._child:
                self._child.stop(STOP_TIMEOUT)

    def kill(self) -> None:
        """Send SIGKILL and wait until the process is gone."""
        with self._transition:
            if self._child:
                self._child.kill()

    @abstractmethod
    def _prepare(self, lock: IO[bytes]) -> Command:
        """Install and configure the server, and return the command that runs it in its folder."""

    @abstractmethod
    def _serves(self) -> bool:
        """Probe the server once, for a second or so at most."""

    def _choose_endpoint(self) -> Endpoint:
        self._endpoint = choose_endpoint(self.folder / "endpoint.json", self.port_ranges)
        return self._endpoint

    def _wait_for_predecessor(self, lock: IO[bytes]) -> None:
        if not _wait_until(lambda: _try_lock(lock), PREDECESSOR_TIMEOUT):
            raise EmbeddedError(f"Another {self.name} is running in {self.folder}. Stop it, or use another folder.")

    def _begin_log(self) -> None:
        if self.log.exists():
            self.log.replace(self.folder / "previous.log")
        write_private_file(self.log, "")

    def _failure(self, what_happened: str) -> EmbeddedError:
        tail = "\n".join(self.log.read_text("utf-8", "replace").splitlines()[-LOG_TAIL_LINES:])
        return EmbeddedError(
            f"{self.name} {what_happened}. Fix what its log reports and start again, or move {self.folder} away "
            f"to start without its data.\nThe end of {self.log}:\n{tail or '(empty)'}"
        )

    def _never_started(self) -> EmbeddedError:
        return EmbeddedError(f"{self.name} has not been started. Call start() first.")


def _try_lock(file: IO[bytes]) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _wait_until(condition: Callable[[], bool], timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_INTERVAL)
    return True

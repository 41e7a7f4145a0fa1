"""A broker with its own Kafka and Valkey that leaves nothing behind."""

import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import msgspec

from reach_cli import local
from reach_cli.bench.fleet import Broker
from reach_cli.bench.http_server import HttpServer
from reach_cli.embedded.jars import install_kafka_jars
from reach_cli.embedded.java import find_or_install_java
from reach_cli.embedded.server import Command

STOP_SECONDS = 30


class DevBroker(HttpServer):
    name = "The broker"
    port_ranges = (range(15000, 16000),)
    ready_path = "/readyz"

    @property
    def data_dir(self) -> Path:
        return self.folder / "data"

    def stop(self) -> None:
        if self._child:
            self._child.process.send_signal(signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                self._child.process.wait(STOP_SECONDS)
        self.kill()

    def _prepare(self, lock: IO[bytes]) -> Command:
        # Downloaded here, they show their progress and do not count against the time allowed for starting.
        install_kafka_jars()
        find_or_install_java()
        [port] = self._choose_endpoint().ports
        return ["env", f"REACH_DATA_DIR={self.data_dir}", sys.executable, "-m", "reach_cli", "dev", "--port", str(port)]


@contextmanager
def throwaway_broker() -> Iterator[Broker]:
    """Run `reach dev` in a temporary folder. Raises EmbeddedError, with the end of its log, if it does not start."""
    with TemporaryDirectory(prefix="reach-bench-") as folder, DevBroker(Path(folder)) as server:
        yield msgspec.json.decode((server.data_dir / local.FILE_NAME).read_bytes(), type=Broker)

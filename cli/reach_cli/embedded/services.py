"""Kafka and Valkey together, in one locked data folder."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from reach_cli.embedded.errors import EmbeddedError, explain_os_errors
from reach_cli.embedded.files import make_private_folder, write_private_file
from reach_cli.embedded.kafka import EmbeddedKafka
from reach_cli.embedded.valkey import EmbeddedValkey

DATA_FORMAT = 1
LOCK_TIMEOUT = 0.5  # an owner that was killed a moment ago may not have let go yet


@dataclass(frozen=True)
class EmbeddedServices:
    kafka: EmbeddedKafka
    valkey: EmbeddedValkey

    def env(self) -> dict[str, str]:
        return self.kafka.env() | self.valkey.env()


@contextmanager
def embedded_services(data_dir: Path) -> Iterator[EmbeddedServices]:
    """Run both servers for the length of the block, with `data_dir` locked against any other user."""
    with ExitStack() as stack:
        with explain_os_errors(f"Cannot use {data_dir} for data", "Choose a folder that you own and can write to."):
            make_private_folder(data_dir)
            stack.callback(_lock(data_dir).release)
            _check_format(data_dir / "format")
        services = EmbeddedServices(EmbeddedKafka(data_dir / "kafka"), EmbeddedValkey(data_dir / "valkey"))
        stack.callback(services.kafka.stop)
        services.kafka.launch()  # Valkey installs and loads while the JVM boots
        stack.enter_context(services.valkey)
        services.kafka.wait_until_serving()
        yield services


def _lock(data_dir: Path) -> FileLock:
    lock = FileLock(data_dir / "lock", mode=0o600, thread_local=False)
    try:
        lock.acquire(timeout=LOCK_TIMEOUT)
    except Timeout:
        raise EmbeddedError(
            f"{data_dir} is in use by another Agent-Reach. Stop that one, or choose another data folder."
        ) from None
    return lock


def _check_format(file: Path) -> None:
    if not file.exists():
        write_private_file(file, f"{DATA_FORMAT}\n")
    elif (found := file.read_text("utf-8", "replace").strip()) != str(DATA_FORMAT):
        raise EmbeddedError(
            f"{file.parent} holds data in format {found!r}, and this version reads only format {DATA_FORMAT}. "
            "Upgrade Agent-Reach, or choose another data folder."
        )

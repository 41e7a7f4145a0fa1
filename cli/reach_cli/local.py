"""The file in which `reach dev` tells other commands how to reach it."""

import os
import tempfile
from pathlib import Path

import msgspec

from reach_cli.errors import CommandError

FILE_NAME = "broker.json"


class LocalBroker(msgspec.Struct):
    url: str
    operator_key: str
    env: dict[str, str]

    def save(self, folder: Path) -> None:
        # The temporary file is readable by its owner alone, and the rename shows readers all of it or nothing.
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(msgspec.json.encode(self))
            file.flush()
            os.fsync(file.fileno())
        Path(file.name).replace(folder / FILE_NAME)


def data_dir() -> Path:
    return Path(os.environ.get("REACH_DATA_DIR") or ".reach").absolute()


def read_local_broker(folder: Path) -> LocalBroker | None:
    path = folder / FILE_NAME
    return msgspec.json.decode(path.read_bytes(), type=LocalBroker) if path.exists() else None


def require_local_broker() -> LocalBroker:
    if broker := read_local_broker(data_dir()):
        return broker
    raise CommandError(
        f"no local broker has its data in {data_dir()}; start one with `reach dev`, "
        "or set REACH_DATA_DIR, or REACH_URL and REACH_KEY"
    )

"""A sequence too long for memory."""

import tempfile
from collections.abc import Iterator
from typing import Generic, TypeVar

import msgspec

T = TypeVar("T")


class Spool(Generic[T]):
    """Values as JSON Lines in a nameless file, which vanishes with the process. Fill it first, then read it."""

    def __init__(self, kind: type[T]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the spool)
        self._decode = msgspec.json.Decoder(kind).decode
        self._length = 0

    def __del__(self) -> None:
        self._file.close()

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        self._file.seek(0)
        return map(self._decode, self._file)

    def append(self, value: object) -> None:
        """Add anything that encodes as a `T` does, on one line."""
        self._file.write(msgspec.json.encode(value) + b"\n")
        self._length += 1

    def chunks(self, size: int = 256 * 1024) -> Iterator[bytes]:
        self._file.seek(0)
        while chunk := self._file.read(size):
            yield chunk

"""Large values, in a folder or in S3. Blobs live in folders, one per call or batch, which expire as a whole."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from pathlib import Path

import obstore
from obstore.exceptions import BaseError
from obstore.store import LocalStore, from_url

from agent_reach.errors import ReachError
from reach_core.logs import log
from reach_core.model.params import digest
from reach_core.settings import Settings
from reach_core.store.script import Script

READ_CHUNK_BYTES = 256 << 10
PART_BYTES = 5 << 20  # the least that S3 accepts


def folder_of(agent_id: str, owner_id: str) -> str:
    """The agent is part of the path, so that no name an agent sends can lead to another's blob."""
    return f"{digest(agent_id.encode())}/{owner_id}"


class Blobs:
    """Failures of the store are raised as `unavailable`, and a missing blob as `not_found`."""

    def __init__(self, settings: Settings, script: Script) -> None:
        self._script = script
        self._url = settings.blob_url or (settings.data_dir.absolute() / "blobs").as_uri()
        self._store = from_url(self._url, mkdir=True) if self._url.startswith("file:") else from_url(self._url)
        self._root = Path(self._store.prefix or "/") if isinstance(self._store, LocalStore) else None
        if self._root and not settings.blob_url:
            self._root.chmod(0o700)

    async def keep(self, folder: str, at_least_ms: int) -> None:
        """Call this before writing to a folder, so that no crash leaves a blob that never expires."""
        await self._script.ask("keep_folder", bool, folder=folder, keep=at_least_ms)

    def discard(self, folder: str) -> None:
        """Have a folder that nothing refers to expire now."""
        self._script.tell("discard_folder", folder=folder)

    async def is_kept(self, folder: str) -> bool:
        return await self._script.ask("folder_is_kept", bool, folder=folder)

    async def write(self, path: str, content: bytes | AsyncIterator[bytes]) -> None:
        """Returns once the blob is durable. An error raised by `content` passes through, and no blob is made."""
        with _translated():
            if isinstance(content, bytes):
                await obstore.put_async(self._store, path, content)
            else:
                writer = obstore.open_writer_async(self._store, path, buffer_size=PART_BYTES, max_concurrency=2)
                async for chunk in content:
                    await writer.write(chunk)
                await writer.close()
            if self._root:
                await asyncio.to_thread(_sync_to_disk, self._root, path)

    async def read(self, path: str) -> bytes:
        with _translated():
            return bytes(await (await obstore.get_async(self._store, path)).bytes_async())

    async def size(self, path: str) -> int:
        with _translated():
            return (await obstore.head_async(self._store, path))["size"]

    async def stream(self, path: str, start: int = 0) -> AsyncIterator[bytes]:
        """Ranged reads, so that a slow reader holds no request open for the store to time out."""
        size, step = await self.size(path), READ_CHUNK_BYTES
        while start < size:
            with _translated():
                chunk = await obstore.get_range_async(self._store, path, start=start, end=min(size, start + step))
            start, step = start + len(chunk), min(step * 2, 2 << 20)
            yield bytes(chunk)

    async def lines(self, path: str, start: int = 0) -> AsyncIterator[bytes]:
        rest = b""
        async for chunk in self.stream(path, start):
            *complete, rest = (rest + chunk).split(b"\n")
            for line in complete:
                yield line

    async def delete_expired(self) -> int:
        folders = await self._script.ask("expired_folders", list[str], count=100)
        for folder in folders:
            if self._root:  # this also takes the half-written files, which a listing hides
                await asyncio.to_thread(shutil.rmtree, self._root / folder, ignore_errors=True)
            else:
                async for found in obstore.list(self._store, folder):
                    await obstore.delete_async(self._store, [blob["path"] for blob in found])
            self._script.tell("forget_folder", folder=folder)
        return len(folders)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ReachError("not_found", "the stored data is gone; every node must use the same REACH_BLOB_URL") from None
    except (BaseError, OSError) as error:
        log.error("the blob store failed", error=str(error))
        raise ReachError("unavailable", "the blob store failed; the broker's log says why") from None


def _sync_to_disk(root: Path, path: str) -> None:
    """obstore does not sync what it writes to a folder."""
    for each in (Path(path), *Path(path).parents):
        descriptor = os.open(root / each, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

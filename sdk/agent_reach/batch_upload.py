"""Streaming a batch's items to the broker."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable
from typing import Any

import msgspec

from agent_reach.api import Api
from agent_reach.handles import BatchHandle
from agent_reach.wire import BatchOptions, BatchView, to_raw

UPLOAD_CHUNK_BYTES = 256 * 1024


async def start_batch(api: Api, options: BatchOptions, items: Iterable[Any] | AsyncIterable[Any]) -> BatchHandle:
    """Stream `items` to the broker. If iterating over them raises, no batch is made."""
    query = msgspec.to_builtins(options)
    batch = await api.request("POST", "/v1/batches", BatchView, query=query, json_lines=_lines(items), timeout=None)
    return BatchHandle(api, batch.batch_id)


async def _lines(items: Iterable[Any] | AsyncIterable[Any]) -> AsyncIterator[bytes]:
    chunk = bytearray()
    async for item in items if isinstance(items, AsyncIterable) else _each(items):
        chunk += bytes(to_raw(item)).replace(b"\n", b" ") + b"\n"
        if len(chunk) >= UPLOAD_CHUNK_BYTES:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)


async def _each(items: Iterable[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item

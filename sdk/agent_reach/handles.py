"""Handles on work that outlives a request: a submitted call, and a batch."""

import asyncio
from collections.abc import AsyncIterator, Generator
from typing import Any
from urllib.parse import quote

import msgspec

from agent_reach.api import Api
from agent_reach.backoff import persistently
from agent_reach.http_transport import LONG_POLL_SECONDS, fetch_call
from agent_reach.response import ToolResponse, to_response
from agent_reach.wire import TERMINAL_STATES, BatchItem, BatchView, Reply


class CallHandle:
    """A submitted call. Await it for the outcome; `state` and `progress` are the latest heard."""

    def __init__(self, api: Api, call_id: str) -> None:
        self.call_id = call_id
        self.state: str | None = None
        self.progress: float | None = None
        self._api = api
        self._outcome: asyncio.Future[ToolResponse] = asyncio.get_running_loop().create_future()

    def __await__(self) -> Generator[Any, None, ToolResponse]:
        return self.result().__await__()

    async def result(self, timeout: float | None = None) -> ToolResponse:
        """The outcome. Running out of time raises `TimeoutError`; like cancelling, it ends only this wait."""
        return await asyncio.wait_for(asyncio.shield(self._outcome), timeout)

    async def poll(self) -> ToolResponse:
        """The call as it stands now."""
        return await self._fetch("GET")

    async def cancel(self) -> ToolResponse:
        """Ask for the call to be cancelled, and return it as it then stands. A write that has started goes on."""
        return await self._fetch("DELETE")

    async def _fetch(self, method: str) -> ToolResponse:
        call = await fetch_call(self._api, self.call_id, method)
        return await to_response(self._api, Reply.of(call), call.trace_id)


class BatchHandle:
    """A batch. Await it for its final counts."""

    def __init__(self, api: Api, batch_id: str) -> None:
        self.batch_id = batch_id
        self._api = api
        self._path = f"/v1/batches/{quote(batch_id, safe='')}"

    def __await__(self) -> Generator[Any, None, BatchView]:
        return self.result().__await__()

    async def result(self, timeout: float | None = None) -> BatchView:
        """Wait, through outages, for the batch to end. Running out of time raises `TimeoutError`."""
        async with asyncio.timeout(timeout):
            while (batch := await persistently(lambda: self.poll(LONG_POLL_SECONDS))).state not in TERMINAL_STATES:
                pass
        return batch

    async def poll(self, wait: float | None = None) -> BatchView:
        """The counts now, or once the batch ends or `wait` seconds have passed."""
        return await self._api.request("GET", self._path, BatchView, query={"wait": wait}, timeout=(wait or 0) + 60)

    async def cancel(self) -> BatchView:
        """Start no more items. Those that have started end first."""
        return await self._api.request("POST", f"{self._path}/cancel", BatchView)

    async def retry(self) -> BatchView:
        """Run the failed and cancelled items again, never the `unknown` ones."""
        return await self._api.request("POST", f"{self._path}/retry", BatchView)

    async def raw_items(self, offset: int = 0) -> AsyncIterator[BatchItem]:
        """The outcomes saved so far, in input order, with results as raw JSON or references."""
        decode = msgspec.json.Decoder(BatchItem).decode
        async for line in self._api.lines(f"{self._path}/items", {"offset": offset}):
            yield decode(line)

    async def items(self, offset: int = 0) -> AsyncIterator[ToolResponse]:
        """The outcomes saved so far, in input order."""
        async for item in self.raw_items(offset):
            reply = Reply(None, item.call_id, item.state, None, item.result, item.result_ref, None, item.error)
            yield await to_response(self._api, reply, None)

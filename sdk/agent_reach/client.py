"""The blocking face of the SDK: an `AgentConnection` running on a thread of its own."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any, Self, TypeVar, overload

from agent_reach.connection import AgentConnection, Observer
from agent_reach.handles import BatchHandle, CallHandle
from agent_reach.log import reach_logger
from agent_reach.provider import Handler
from agent_reach.response import ToolResponse
from agent_reach.wire import BatchView
from agent_reach.wire_providers import Match

T = TypeVar("T")
ITEMS_PER_HOP = 256


class _LoopThread:
    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="agent-reach", daemon=True)
        self._thread.start()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # Ctrl-C ends the wait on the other thread too

    def stop(self) -> None:
        self.run(self._wind_down())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _wind_down(self) -> None:
        """Release the threads that still wait here, which would otherwise block for good."""
        others = asyncio.all_tasks() - {asyncio.current_task()}
        if others:
            _, stuck = await asyncio.wait(others, timeout=0.1)
            for task in stuck:
                task.cancel()
            await asyncio.gather(*stuck, return_exceptions=True)
        await self._loop.shutdown_asyncgens()


class BlockingCallHandle:
    """A `CallHandle` whose methods block."""

    def __init__(self, thread: _LoopThread, handle: CallHandle) -> None:
        self._run, self._handle = thread.run, handle
        self.call_id = handle.call_id

    @property
    def state(self) -> str | None:
        return self._handle.state

    @property
    def progress(self) -> float | None:
        return self._handle.progress

    def result(self, timeout: float | None = None) -> ToolResponse:
        return self._run(self._handle.result(timeout))

    def poll(self) -> ToolResponse:
        return self._run(self._handle.poll())

    def cancel(self) -> ToolResponse:
        return self._run(self._handle.cancel())


class BlockingBatchHandle:
    """A `BatchHandle` whose methods block."""

    def __init__(self, thread: _LoopThread, handle: BatchHandle) -> None:
        self._run, self._handle = thread.run, handle
        self.batch_id = handle.batch_id

    def result(self, timeout: float | None = None) -> BatchView:
        return self._run(self._handle.result(timeout))

    def poll(self, wait: float | None = None) -> BatchView:
        return self._run(self._handle.poll(wait))

    def cancel(self) -> BatchView:
        return self._run(self._handle.cancel())

    def retry(self) -> BatchView:
        return self._run(self._handle.retry())

    def items(self, offset: int = 0) -> Iterator[ToolResponse]:
        source = self._handle.items(offset)
        while some := self._run(_take(source)):
            yield from some


class AgentReachClient:
    """`AgentConnection` for programs without asyncio; its methods mean the same. Safe to share among threads."""

    def __init__(self, agent_id: str, broker_url: str | Sequence[str], api_key: str | None = None, **options: Any):
        self.agent_id = agent_id
        self._connection = AgentConnection(agent_id, broker_url, api_key, **options)
        self._thread: _LoopThread | None = None
        self._connecting = threading.Lock()
        # Observers run apart from the loop, so that they may block or make calls of their own.
        self._observer_thread = ThreadPoolExecutor(1, "agent-reach-observers")

    def __enter__(self) -> Self:
        self.connect()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def connect(self) -> None:
        with self._connecting:
            if self._thread:
                return
            thread = _LoopThread()
            try:
                thread.run(self._connection.connect())
            except BaseException:
                thread.stop()
                raise
            self._thread = thread

    def start_loop(self) -> None:
        """Have heartbeats and responses handled in the background, connecting first if need be. Returns at once."""
        self.connect()

    def close(self) -> None:
        with self._connecting:
            thread, self._thread = self._thread, None
            if thread:
                thread.run(self._connection.close())
                thread.stop()

    def on_tool_response(self, observer: Observer) -> Observer:
        """Decorate a function that sees every outcome, one at a time."""
        self._connection.on_tool_response(lambda response: self._observer_thread.submit(_observe, observer, response))
        return observer

    def register(self, tags: Sequence[str] | None = None) -> dict[str, Any]:
        return self._connected().run(self._connection.register(tags))

    def list_tools(self) -> list[dict[str, Any]]:
        return self._connected().run(self._connection.list_tools())

    def callback_secret(self) -> str:
        return self._connected().run(self._connection.callback_secret())

    def call_tool(
        self,
        tool_name: str,
        params: Any = None,
        timeout: float | None = None,
        request_id: str | None = None,
        **options: Any,
    ) -> ToolResponse:
        return self._connected().run(self._connection.call_tool(tool_name, params, timeout, request_id, **options))

    def submit(self, tool_name: str, *arguments: Any, **options: Any) -> BlockingCallHandle:
        thread = self._connected()
        return BlockingCallHandle(thread, thread.run(self._connection.submit(tool_name, *arguments, **options)))

    def attach(self, call_id: str) -> BlockingCallHandle:
        async def attach() -> CallHandle:
            return self._connection.attach(call_id)

        thread = self._connected()
        return BlockingCallHandle(thread, thread.run(attach()))

    def batch(self, tool_name: str, items: Iterable[Any], **options: Any) -> BlockingBatchHandle:
        thread = self._connected()
        return BlockingBatchHandle(thread, thread.run(self._connection.batch(tool_name, _offload(items), **options)))

    def attach_batch(self, batch_id: str) -> BlockingBatchHandle:
        return BlockingBatchHandle(self._connected(), self._connection.attach_batch(batch_id))

    def publish(self, type: str, *arguments: Any, **options: Any) -> str:
        return self._connected().run(self._connection.publish(type, *arguments, **options))

    def subscribe(self, *arguments: Any, **options: Any) -> str:
        return self._connected().run(self._connection.subscribe(*arguments, **options))

    def unsubscribe(self, name: str) -> None:
        self._connected().run(self._connection.unsubscribe(name))

    @overload
    def on_invoke(self, handler: Handler, capability: str | None = None) -> Handler: ...
    @overload
    def on_invoke(self, *, capability: str | None = None) -> Callable[[Handler], Handler]: ...
    def on_invoke(self, handler: Any = None, capability: str | None = None) -> Any:
        return self._connection.on_invoke(handler, capability)

    def discover(self, *arguments: Any, **options: Any) -> list[Match]:
        return self._connected().run(self._connection.discover(*arguments, **options))

    def invoke(self, target_agent_id: str | None, *arguments: Any, **options: Any) -> ToolResponse:
        return self._connected().run(self._connection.invoke(target_agent_id, *arguments, **options))

    def _connected(self) -> _LoopThread:
        if not self._thread:
            raise RuntimeError("not connected: call connect() first, or use the client as a context manager")
        return self._thread


def _observe(observer: Callable[[ToolResponse], object], response: ToolResponse) -> None:
    try:
        observer(response)
    except Exception:
        reach_logger.exception("an on_tool_response function failed")


async def _take(source: AsyncIterator[T]) -> list[T]:
    taken = []
    async for item in source:
        taken.append(item)
        if len(taken) == ITEMS_PER_HOP:
            break
    return taken


async def _offload(items: Iterable[T]) -> AsyncIterator[T]:
    """Iterate off the loop: the caller's iterable may block, or call this client."""
    source = iter(items)
    while some := await asyncio.to_thread(lambda: list(islice(source, ITEMS_PER_HOP))):
        for item in some:
            yield item

"""Handling a subscription's events: each key's in order, keys side by side, acknowledged in batches."""

import asyncio
import json
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from agent_reach.handlers import chain, run_handler
from agent_reach.log import reach_logger
from agent_reach.wire_events import Acks

SendAcks = Callable[[Acks], Awaitable[object]]


@dataclass(slots=True)
class Event:
    """A CloudEvent. `source` and `id` together tell a repeated delivery, and `attempt` counts from 1."""

    id: str
    type: str
    source: str
    time: str
    key: str | None
    data: Any
    trace_id: str | None
    hops: int
    attempt: int

    def __getitem__(self, field: str) -> Any:
        """Let `event["data"]` work as it does on the wire."""
        return getattr(self, field)


@dataclass(slots=True)
class _Line:
    """The events of one key that wait for the handler. They all came in one message."""

    waiting: deque[tuple[str, Event]]
    send_acks: SendAcks
    socket: object


class Subscriber:
    def __init__(self, name: str, handler: Callable[[Event], Any], concurrency: int) -> None:
        self.name = name
        self.idle = asyncio.Event()
        self._handler = handler
        self._concurrency = concurrency
        self._by_key: dict[str, _Line] = {}
        self._ready: deque[str] = deque()
        self._workers = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._unsent: dict[SendAcks, Acks] = {}

    def take(self, deliveries: list[dict[str, Any]], send_acks: SendAcks, socket: object = None) -> None:
        lines: dict[str, deque[tuple[str, Event]]] = defaultdict(deque)
        for delivery in deliveries:
            e = delivery["event"]
            key = e.get("partitionkey")
            event = Event(
                e["id"],
                e["type"],
                e["source"],
                e["time"],
                key,
                e.get("data"),
                e.get("traceid"),
                e.get("hops", 0),
                delivery["attempt"],
            )
            lines[delivery["ack_id"] if key is None else f"key {key}"].append((delivery["ack_id"], event))
        for name, waiting in lines.items():
            if name not in self._by_key:
                self._ready.append(name)
            # A key is out once at a time, so the broker has taken back whatever of it still waits here.
            self._by_key[name] = _Line(waiting, send_acks, socket)
        self.idle.clear()
        for _ in range(min(len(self._ready), self._concurrency - self._workers)):
            self._workers += 1
            self._spawn(self._work())

    def forget_waiting(self, socket: object = None) -> None:
        """Those of a socket that is gone, or all. The broker delivers them again."""
        for line in self._by_key.values():
            if socket in (None, line.socket):
                line.waiting.clear()

    async def close(self, patience: float = 2) -> None:
        """Let running handlers end and be acknowledged, within reason."""
        self.forget_waiting()
        give_up = asyncio.get_running_loop().time() + patience
        while others := self._tasks - {asyncio.current_task()}:
            if (left := give_up - asyncio.get_running_loop().time()) <= 0:
                for task in others:
                    task.cancel()
                return
            await asyncio.wait(others, timeout=left)

    def _spawn(self, work: Any) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _work(self) -> None:
        try:
            while self._ready:
                name = self._ready.popleft()
                if self._by_key[name].waiting:
                    await self._handle(self._by_key[name])
                if self._by_key[name].waiting:
                    self._ready.append(name)
                else:
                    del self._by_key[name]
        finally:
            self._workers -= 1
            if not self._workers:
                self.idle.set()

    async def _handle(self, line: _Line) -> None:
        ack_id, event = line.waiting.popleft()
        chain.set((event.trace_id, event.hops + 1))
        try:
            await run_handler(self._handler, event)
        except (Exception, asyncio.CancelledError):
            if (task := asyncio.current_task()) and task.cancelling():  # else the handler awaited something cancelled
                raise
            reach_logger.exception("the handler of %s failed on event %s, which will come again", self.name, event.id)
            self._acks(line.send_acks).failed_ids.append(ack_id)
            line.waiting.clear()  # they come again behind it
        else:
            self._acks(line.send_acks).ack_ids.append(ack_id)

    def _acks(self, send_acks: SendAcks) -> Acks:
        if send_acks not in self._unsent:
            self._unsent[send_acks] = Acks([], [], self.name)
            self._spawn(self._flush(send_acks))
        return self._unsent[send_acks]

    async def _flush(self, send_acks: SendAcks) -> None:
        await send_acks(self._unsent.pop(send_acks))


def read_deliveries(data: bytes) -> tuple[str, list[dict[str, Any]]]:
    """The subscription's name, and its deliveries."""
    deliveries = json.loads(data)
    return deliveries["subscription"], deliveries["events"]

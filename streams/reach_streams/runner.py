"""The keyed runner: a queue per lane within a partition, with the lanes side by side."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field

from reach_core.logs import log
from reach_core.tasks import Tasks
from reach_streams.frontier import Frontier


@dataclass(slots=True)
class Work:
    lane: Hashable
    width: int
    """It starts once fewer than this many of its lane are running, and never before one that came earlier."""
    run: Callable[[], Awaitable[asyncio.Future[None] | None]]
    """Frees the lane by returning. If it returns a future, the offset is held until that is done."""
    offset: int = 0
    size: int = 0


@dataclass(slots=True)
class _Lane:
    waiting: deque[Work] = field(default_factory=deque)
    running: int = 0


class PartitionRunner:
    """One ownership of one partition. A later one gets a new runner, so stale work cannot touch its frontier."""

    def __init__(self, metadata: str | None) -> None:
        self.frontier = Frontier(metadata)
        self.bytes = 0
        self._lanes: dict[Hashable, _Lane] = {}
        self._tasks = Tasks()
        self._held: dict[asyncio.Future[None], list[tuple[int, int]]] = {}

    def add(self, work: Work) -> None:
        """Queue work whose offset the frontier has begun."""
        self.bytes += work.size
        lane = self._lanes.get(work.lane)
        if lane is None:
            lane = self._lanes[work.lane] = _Lane()
        lane.waiting.append(work)
        self._start(lane)

    async def release(self, timeout: float) -> None:
        """Start nothing more, and give what is running some time. The rest is left to the next owner."""
        for lane in self._lanes.values():
            lane.waiting.clear()
        await self._tasks.finish(timeout)
        if self._held:
            await asyncio.wait(self._held, timeout=1)

    def _start(self, lane: _Lane) -> None:
        while lane.waiting and lane.running < lane.waiting[0].width:
            lane.running += 1
            self._tasks.spawn(self._run(lane, lane.waiting.popleft()))

    async def _run(self, lane: _Lane, work: Work) -> None:
        safe = None
        try:
            safe = await work.run()
        except Exception:  # one bad record must not pin the frontier
            log.exception("a record could not be processed", offset=work.offset)
        finally:
            lane.running -= 1
            self._start(lane)
            if not lane.running:
                del self._lanes[work.lane]
        if safe is None:
            self._finish(work.offset, work.size)
            return
        if safe not in self._held:
            self._held[safe] = []
            safe.add_done_callback(self._on_safe)
        self._held[safe].append((work.offset, work.size))

    def _on_safe(self, safe: asyncio.Future[None]) -> None:
        for offset, size in self._held.pop(safe):
            self._finish(offset, size)

    def _finish(self, offset: int, size: int) -> None:
        self.bytes -= size
        self.frontier.finish(offset)

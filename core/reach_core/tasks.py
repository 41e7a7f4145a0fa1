"""Background work that is neither forgotten nor silent when it fails."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from reach_core.logs import log

PAUSE_AFTER_FAILURE = 1.0


class Tasks:
    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._running)

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._reap)
        return task

    def repeat(self, step: Callable[[], Awaitable[float | None]]) -> None:
        """Run `step` until stopped, resting for as many seconds as it returns. A failure is logged, not fatal."""
        self.spawn(_repeat(step))

    async def finish(self, timeout: float | None) -> None:
        """Give the work time to end by itself, then cancel what is left."""
        if self._running:
            await asyncio.wait(self._running, timeout=timeout)
        await self.cancel()

    async def cancel(self) -> None:
        while self._running:
            for task in self._running:
                task.cancel()
            # Again if need be: on Python 3.11, wait_for swallows a cancellation that coincides with its result.
            await asyncio.wait(self._running, timeout=0.5)

    def _reap(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("background work failed", exc_info=error)


async def _repeat(step: Callable[[], Awaitable[float | None]]) -> None:
    last_failure = None
    while True:
        try:
            rest = await step()
            last_failure = None
        except Exception as error:
            if repr(error) != last_failure:  # an outage is reported once, not every second
                log.warning("a background step failed and will be repeated", step=step.__qualname__, exc_info=error)
            rest, last_failure = PAUSE_AFTER_FAILURE, repr(error)
        await asyncio.sleep(rest or 0)

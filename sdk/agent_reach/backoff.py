"""Trying the broker again."""

import asyncio
import itertools
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from agent_reach.errors import ReachError
from agent_reach.log import reach_logger

T = TypeVar("T")
LONGEST_PAUSE = 60.0


def is_passing(error: ReachError) -> bool:
    """Whether the same request may be welcome later."""
    return error.code in ("unavailable", "busy")


def pause_after(failures: int, error: ReachError | None = None) -> float:
    """1, 2, 4 ... 60 s with jitter, plus what a busy broker asked for."""
    asked = (error.retry_after_ms or 0) / 1000 if error and error.code == "busy" else 0.0
    return asked + min(LONGEST_PAUSE, 2.0 ** min(failures, 6)) * random.uniform(0.5, 1.0)


async def persistently(request: Callable[[], Awaitable[T]]) -> T:
    """Repeat a harmless request through outages, until it is answered or the task is cancelled."""
    for failures in itertools.count():
        try:
            return await request()
        except ReachError as error:
            if not is_passing(error):
                raise
            reach_logger.warning("%s; trying again", error)
            await asyncio.sleep(pause_after(failures, error))
    raise AssertionError

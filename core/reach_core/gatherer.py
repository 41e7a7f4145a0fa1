"""Doing in batches, and in order, what is asked for one at a time."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Gatherer(Generic[T]):
    """Call `step` repeatedly. If `handle` raises, the next step gives it the same items again."""

    def __init__(self, handle: Callable[[list[T]], Awaitable[None]], rest_seconds: float = 0) -> None:
        self._handle = handle
        self._rest_seconds = rest_seconds
        self._any = asyncio.Event()
        self._gathering: list[T] = []
        self._gathered = asyncio.get_running_loop().create_future()
        self._handling: list[T] = []
        self._handled = self._gathered

    def add(self, item: T) -> asyncio.Future[None]:
        """The future, which many items share, says when it has been handled."""
        self._gathering.append(item)
        self._any.set()
        return self._gathered

    async def step(self) -> float:
        if not self._handling:
            await self._any.wait()
            self._any.clear()
            self._handling, self._handled = self._gathering, self._gathered
            self._gathering, self._gathered = [], asyncio.get_running_loop().create_future()
        await self._handle(self._handling)
        self._handling = []
        self._handled.set_result(None)
        return self._rest_seconds

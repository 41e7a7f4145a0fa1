"""Running the application's handlers: coroutines on the loop, plain functions on threads, so that they may block."""

import asyncio
import contextvars
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_THREADS = ThreadPoolExecutor(64, "agent-reach-handler")

chain: contextvars.ContextVar[tuple[str | None, int]] = contextvars.ContextVar("chain", default=(None, 0))
"""The trace id and hop count that calls and events made inside a handler carry on."""


async def run_handler(handler: Callable[[Any], Any], argument: Any) -> Any:
    if inspect.iscoroutinefunction(handler):
        return await handler(argument)
    result = await asyncio.get_running_loop().run_in_executor(
        _THREADS, contextvars.copy_context().run, handler, argument
    )
    return await result if inspect.isawaitable(result) else result

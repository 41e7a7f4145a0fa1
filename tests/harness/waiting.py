"""Waiting on conditions."""

import asyncio
import inspect
import time


async def until(condition, timeout=15.0, interval=0.02):
    """Return the condition's first true value. It may be a plain or an async function."""
    give_up = time.monotonic() + timeout
    while True:
        value = condition()
        value = await value if inspect.isawaitable(value) else value
        if value:
            return value
        assert time.monotonic() < give_up, f"not within {timeout} s: {inspect.getsource(condition).strip()}"
        await asyncio.sleep(interval)

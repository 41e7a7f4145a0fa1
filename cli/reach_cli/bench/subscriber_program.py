"""The subscriber's side of an event load: a process that takes its orders on stdin and reports on stdout."""

import asyncio
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager

import msgspec
import uvloop

from reach_cli.bench.measurement import old_objects_frozen
from reach_cli.bench.tally import Tally

REPORT_SECONDS = 0.01

Subscribe = Callable[[Mapping[str, str], Mapping[str, Tally]], AbstractAsyncContextManager[None]]
"""Given how to connect, keeps a subscription for each name, and tallies and acknowledges its deliveries."""


class Orders(msgspec.Struct):
    connection: Mapping[str, str]
    subscriptions: list[str]


def run_subscriber(subscribe: Subscribe) -> None:
    """Print the tallies, a line at a time, from when every subscription is ready until stdin closes."""
    orders = msgspec.json.decode(sys.stdin.readline(), type=Orders)
    tallies = {name: Tally() for name in orders.subscriptions}

    async def report() -> None:
        async with subscribe(orders.connection, tallies):
            dismissed = asyncio.create_task(asyncio.to_thread(sys.stdin.read))
            while not dismissed.done():
                print(msgspec.json.encode(list(tallies.values())).decode(), flush=True)
                await asyncio.sleep(REPORT_SECONDS)

    with old_objects_frozen():
        uvloop.run(report())

"""The load generator's hold on a subscriber program."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec

from reach_cli.bench.closed_loop import DRAIN_SECONDS
from reach_cli.bench.errors import BenchmarkError
from reach_cli.bench.subscriber_program import Orders
from reach_cli.bench.tally import Tally
from reach_cli.embedded.server import Command


class Reports:
    """What each subscription has taken, as last reported."""

    def __init__(self, lines: asyncio.StreamReader) -> None:
        self.tallies: list[Tally] = []
        self._slowest = 0
        self._ended = False
        self._changed = asyncio.Event()
        self.reading = asyncio.create_task(self._read(lines))

    def deliveries(self) -> int:
        return sum(tally.count for tally in self.tallies)

    async def reach(self, count: int) -> None:
        """Wait until every subscription is ready and has taken `count` events."""
        while not self.tallies or self._slowest < count:
            if self._ended:
                raise BenchmarkError("The subscriber ended early.")
            await self._changed.wait()

    async def _read(self, lines: asyncio.StreamReader) -> None:
        try:
            async for line in lines:
                self.tallies = msgspec.json.decode(line, type=list[Tally])
                self._slowest = min(tally.count for tally in self.tallies)
                self._changed.set()
                self._changed.clear()
        finally:
            self._ended = True
            self._changed.set()


@asynccontextmanager
async def subscriber_process(command: Command, orders: Orders) -> AsyncIterator[Reports]:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe, start_new_session=True)
    assert process.stdin is not None and process.stdout is not None
    reports = Reports(process.stdout)
    try:
        process.stdin.write(msgspec.json.encode(orders) + b"\n")
        yield reports
    finally:
        process.stdin.close()
        with suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), DRAIN_SECONDS)
        if process.returncode is None:
            process.kill()
        await reports.reading
    if await process.wait():
        raise BenchmarkError(f"The subscriber exited with status {process.returncode}.")

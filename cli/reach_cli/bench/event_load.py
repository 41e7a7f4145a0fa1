"""The event load, for any system: one publisher here, and one subscriber process that holds every subscription."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace

from reach_cli.bench.closed_loop import DRAIN_SECONDS, run_closed_loop
from reach_cli.bench.errors import BenchmarkError
from reach_cli.bench.measurement import Measurement, Plan
from reach_cli.bench.payloads import Payload
from reach_cli.bench.subscriber_process import Reports, subscriber_process
from reach_cli.bench.subscriber_program import Orders
from reach_cli.bench.tally import Tally
from reach_cli.embedded.server import Command

IN_FLIGHT = 256
KEYS = 1024
# The publisher pauses this far ahead of the slowest subscription. The rate is then one that could be kept up, and
# the backlog is small enough to be drained and checked.
MAX_BACKLOG = 4096

Publish = Callable[[str, Payload], Awaitable[object]]
"""Publishes a payload under a key, and returns once the system has confirmed it."""


async def run_event_load(
    publish: Publish, subscriber: Command, connection: Mapping[str, str], subscriptions: int, plan: Plan
) -> Measurement:
    """Count deliveries. Raises BenchmarkError unless each subscription gets each event once, unchanged."""
    published = Tally()
    names = [f"bench-{secrets.token_hex(4)}" for _ in range(subscriptions)]

    async with subscriber_process(subscriber, Orders(connection, names)) as reports:

        async def call(payload: Payload) -> object:
            published.add(payload)
            number = published.count
            await publish(str(number % KEYS), payload)
            await reports.reach(number - MAX_BACKLOG)
            return payload

        await _check(reports, published)  # the first report says that the subscriptions exist
        measurement = await run_closed_loop([call] * IN_FLIGHT, plan, count=reports.deliveries)
        await _check(reports, published)
    # The loop timed publications, which say nothing of how long a delivery takes.
    return replace(measurement, p50_ms=None, p99_ms=None)


async def _check(reports: Reports, published: Tally) -> None:
    try:
        await asyncio.wait_for(reports.reach(published.count), DRAIN_SECONDS)
    except TimeoutError:
        raise BenchmarkError(f"Published {published}, but {DRAIN_SECONDS} s later had {reports.tallies}.") from None
    if any(tally != published for tally in reports.tallies):
        raise BenchmarkError(f"Published {published}, but the subscriptions got {reports.tallies}.")

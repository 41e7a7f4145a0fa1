"""The subscriber program for NATS: a durable pull consumer for each subscription, acknowledging every message."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

import msgspec
import nats
from nats.js import JetStreamContext
from nats.js.api import AckPolicy, ConsumerConfig

from reach_cli.bench.subscriber_program import run_subscriber
from reach_cli.bench.tally import Tally

STREAM = "bench"
FETCH_SIZE = 256
# Room for several fetches, so that none waits for the server to record the acknowledgements of the last.
MAX_ACK_PENDING = 8 * FETCH_SIZE
FETCH_SECONDS = 0.5  # also how long the last, partial fetch takes


@asynccontextmanager
async def subscribe(connection: Mapping[str, str], tallies: Mapping[str, Tally]) -> AsyncIterator[None]:
    async with await nats.connect(connection["url"]) as client, asyncio.TaskGroup() as group:
        pulls = []
        for name, tally in tallies.items():
            config = ConsumerConfig(ack_policy=AckPolicy.EXPLICIT, max_ack_pending=MAX_ACK_PENDING)
            consumer = await client.jetstream().pull_subscribe("", name, STREAM, config)
            pulls.append(group.create_task(_pull(consumer, tally)))
        yield
        for pull in pulls:
            pull.cancel()


async def _pull(consumer: JetStreamContext.PullSubscription, tally: Tally) -> None:
    while True:
        with suppress(TimeoutError):
            for message in await consumer.fetch(FETCH_SIZE, FETCH_SECONDS):
                tally.add(msgspec.json.decode(message.data))
                await message.ack()


if __name__ == "__main__":
    run_subscriber(subscribe)

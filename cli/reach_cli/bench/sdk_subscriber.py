"""The subscriber program for our own broker."""

from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

from agent_reach.subscriber import Event
from reach_cli.bench.fleet import EVENT_TYPE, Agent
from reach_cli.bench.subscriber_program import run_subscriber
from reach_cli.bench.tally import Tally


@asynccontextmanager
async def subscribe(agent: Mapping[str, str], tallies: Mapping[str, Tally]) -> AsyncIterator[None]:
    async with Agent(**agent).connection() as connection, AsyncExitStack() as subscriptions:
        for name, tally in tallies.items():
            await connection.subscribe(EVENT_TYPE, partial(_take, tally), name=name)
            subscriptions.push_async_callback(connection.unsubscribe, name)
        yield


async def _take(tally: Tally, event: Event) -> None:
    tally.add(event.data)


if __name__ == "__main__":
    run_subscriber(subscribe)

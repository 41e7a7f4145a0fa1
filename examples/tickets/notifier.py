"""Announces each new ticket, including those opened while it was not running."""

import asyncio
import os

from agent_reach import AgentConnection, Event


def announce(event: Event) -> None:
    print(f"new ticket {event.data['id']}: {event.data['title']}", flush=True)


async def main() -> None:
    async with AgentConnection("notifier", os.environ.get("REACH_URL", "http://127.0.0.1:7443")) as connection:
        await connection.subscribe(name="new-tickets", handler=announce)
        await asyncio.Event().wait()


asyncio.run(main())

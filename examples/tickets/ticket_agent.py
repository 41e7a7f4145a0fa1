"""Serves `ticket.create` over its own outbound connection."""

import asyncio
import itertools
import os

from agent_reach import AgentConnection, capability

ids = itertools.count(1)


@capability("ticket.create")
async def create_ticket(title: str) -> dict[str, int | str]:
    """Opens a support ticket"""
    return {"id": next(ids), "title": title}


async def main() -> None:
    url = os.environ.get("REACH_URL", "http://127.0.0.1:7443")
    async with AgentConnection("ticket_agent", url, capabilities=[create_ticket]):
        print("serving ticket.create", flush=True)
        await asyncio.Event().wait()


asyncio.run(main())

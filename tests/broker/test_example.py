"""The programs in examples/ run as their README says."""

import asyncio
import sys
from pathlib import Path

from tests.harness.cluster import clean_env

TICKETS = Path(__file__).parents[2] / "examples" / "tickets"


async def test_a_ticket_wakes_a_notifier_that_was_offline(scene):
    applied = await scene.reach("apply", "-f", TICKETS / "reach.yaml")
    assert applied.code == 0, applied.err

    async def stop(process):
        if process.returncode is None:
            process.kill()
        await process.wait()

    async def first_line(agent_id, edge, *arguments):
        settings = {"REACH_URL": scene.cluster.edges[edge].url, "REACH_KEY": await scene.key("agent", agent_id)}
        process = await asyncio.create_subprocess_exec(
            sys.executable, TICKETS / f"{agent_id}.py", *arguments, env=clean_env() | settings, stdout=-1
        )
        scene.exits.push_async_callback(stop, process)
        return (await asyncio.wait_for(process.stdout.readline(), 20)).decode().strip()

    assert await first_line("ticket_agent", 1) == "serving ticket.create"
    assert await first_line("support", 0, "Parcel is late") == "ticket_agent opened ticket 1"
    assert await first_line("notifier", 1) == "new ticket 1: Parcel is late"

"""An interactive workload: one waiting read at a time, while the same agent's batch runs on the same tool."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from reach_cli.bench.batches import wait_for_end
from reach_cli.bench.callers import socket_caller
from reach_cli.bench.closed_loop import run_closed_loop
from reach_cli.bench.errors import BenchmarkError
from reach_cli.bench.fleet import READ_TOOL, Agent
from reach_cli.bench.http_client import broker_client, send
from reach_cli.bench.measurement import Measurement, Plan
from reach_cli.bench.payloads import unique_payloads

# One batch must outlast the measurement, since a pause between two would flatter the percentiles.
ITEMS_PER_SECOND = 25_000
MAX_SECONDS = 10  # keeps the upload small


async def run_beside_batch(agents: Sequence[Agent], plan: Plan) -> Measurement:
    agent = agents[0]
    plan = replace(plan, seconds=min(plan.seconds, MAX_SECONDS))
    items = islice(unique_payloads(), round(ITEMS_PER_SECOND * (plan.warm_up_seconds + plan.seconds)))
    async with (
        agent.connection() as connection,
        broker_client(agent.broker_url, agent.key) as client,
        socket_caller(agent, READ_TOOL) as call,
    ):
        path = f"/v1/batches/{(await connection.batch(READ_TOOL, items)).batch_id}"
        try:
            measurement = await run_closed_loop([call], plan)
            status = await (await send(client.get(path))).json()
        finally:
            await wait_for_end(client, await (await send(client.post(f"{path}/cancel"))).json())
    if status["state"] != "running" or status["failed"] or not status["succeeded"]:
        raise BenchmarkError(f"The batch was not at work, without failures, for the whole measurement: {status}")
    return measurement

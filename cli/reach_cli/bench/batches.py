"""The batch workload: one agent runs batches of reads, each as soon as the last is complete."""

import asyncio
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

import msgspec
from pyreqwest.client import Client

from reach_cli.bench.errors import BenchmarkError
from reach_cli.bench.fleet import READ_TOOL, Agent
from reach_cli.bench.http_client import broker_client, send
from reach_cli.bench.measurement import Measurement, Plan, Stopwatch, old_objects_frozen
from reach_cli.bench.payloads import Payload, unique_payloads

BATCH_ITEMS = 10_000  # about 2 MB, which fits in one request
WARM_UP_ITEMS = 2_000
CONCURRENCY = 256
BATCH_TIMEOUT_SECONDS = 120


class Batch(NamedTuple):
    batch_id: str
    items: list[Payload]


class ItemOutcome(msgspec.Struct):
    index: int
    state: str
    result: Any = None
    error: Any = None


async def run_batches(agents: Sequence[Agent], plan: Plan) -> Measurement:
    """Time whole batches, upload included, until the plan's time is up. Results are checked off the clock."""
    payloads = unique_payloads()
    async with broker_client(agents[0].broker_url, agents[0].key) as client:
        warm_up = await _complete(client, list(islice(payloads, WARM_UP_ITEMS)))
        timed: list[Batch] = []
        with old_objects_frozen():
            stopwatch = Stopwatch(plan)
            while not timed or stopwatch.elapsed() < plan.seconds:
                timed.append(await _complete(client, list(islice(payloads, BATCH_ITEMS))))
            measurement = stopwatch.stop(len(timed) * BATCH_ITEMS)
        for batch in (warm_up, *timed):
            await _check(client, batch)
    return measurement


async def _complete(client: Client, items: list[Payload]) -> Batch:
    body = {"tool_name": READ_TOOL, "items": items, "concurrency": CONCURRENCY}
    status = await (await send(client.post("/v1/batches").body_json(body))).json()
    await wait_for_end(client, status)
    return Batch(status["batch_id"], items)


async def wait_for_end(client: Client, status: dict[str, Any]) -> None:
    batch_id = status["batch_id"]
    try:
        async with asyncio.timeout(BATCH_TIMEOUT_SECONDS):
            while status["state"] == "running":
                status = await (await send(client.get(f"/v1/batches/{batch_id}?wait=30"))).json()
    except TimeoutError:
        raise BenchmarkError(f"A batch was not complete after {BATCH_TIMEOUT_SECONDS} s: {status}") from None


async def _check(client: Client, batch: Batch) -> None:
    response = await send(client.get(f"/v1/batches/{batch.batch_id}/items"))
    outcomes = msgspec.json.Decoder(ItemOutcome).decode_lines(await response.bytes())
    if sorted(outcome.index for outcome in outcomes) != list(range(len(batch.items))):
        raise BenchmarkError(f"Batch {batch.batch_id} does not list each of its {len(batch.items)} items exactly once.")
    for outcome in outcomes:
        if outcome.state != "succeeded" or outcome.result != batch.items[outcome.index]:
            raise BenchmarkError(f"Sent {batch.items[outcome.index]} in a batch, but got {outcome}.")

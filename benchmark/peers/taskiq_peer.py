"""Taskiq on Redis streams, over a Valkey that syncs every write as ours does."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import IO

from taskiq import AsyncBroker
from taskiq.kicker import AsyncKicker

from benchmark.peers import PeerLoad
from benchmark.peers.python_program import python_program
from benchmark.peers.taskiq_app import MAX_IN_FLIGHT, READY_FILE, TASK_NAME, build_broker
from reach_cli.bench.closed_loop import run_closed_loop
from reach_cli.bench.measurement import Measurement, Plan
from reach_cli.bench.payloads import Payload
from reach_cli.embedded.server import Command, EmbeddedServer
from reach_cli.embedded.valkey import EmbeddedValkey


class TaskiqWorker(EmbeddedServer):
    name = "Taskiq's worker"
    port_ranges = ()

    def __init__(self, folder: Path, redis_url: str, tool_url: str) -> None:
        super().__init__(folder)
        self._environment = {"REDIS_URL": redis_url, "TOOL_URL": tool_url}

    def env(self) -> dict[str, str]:
        return {}

    def _prepare(self, lock: IO[bytes]) -> Command:
        options = f"--workers 1 --max-async-tasks {MAX_IN_FLIGHT} --ack-type when_saved --no-parse --log-level WARNING"
        return python_program(
            "taskiq", "worker", *options.split(), "benchmark.peers.taskiq_app:worker_broker", **self._environment
        )

    def _serves(self) -> bool:
        return (self.folder / READY_FILE).exists()


@asynccontextmanager
async def taskiq_peer(folder: Path, tool_url: str) -> AsyncIterator[PeerLoad]:
    with EmbeddedValkey(folder / "valkey") as valkey:
        redis_url = valkey.env()["REACH_REDIS_URL"]
        broker = build_broker(redis_url)
        await broker.startup()
        try:
            with TaskiqWorker(folder / "worker", redis_url, tool_url):
                yield partial(_load, broker)
        finally:
            await broker.shutdown()


async def _load(broker: AsyncBroker, in_flight: int, plan: Plan) -> Measurement:
    # Taskiq polls for a result, every 200 ms by default. A lone call is fastest with no pause between polls, while
    # a crowd waits in the queue for longer than this anyway, and needs the CPU for its tasks.
    poll_seconds = 0 if in_flight == 1 else 0.1

    async def call(payload: Payload) -> object:
        task = await AsyncKicker(TASK_NAME, broker, labels={}).with_task_id(payload["id"]).kiq(payload)
        outcome = await task.wait_result(check_interval=poll_seconds)
        return outcome.raise_for_error().return_value

    return await run_closed_loop([call] * in_flight, plan)

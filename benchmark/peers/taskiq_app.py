"""The Taskiq application, which its worker and its client both build."""

import os
from pathlib import Path

from taskiq import TaskiqEvents, TaskiqState
from taskiq.serializers import ORJSONSerializer
from taskiq_redis import RedisAsyncResultBackend, RedisStreamBroker

from benchmark.peers.worker_tuning import relax_garbage_collector
from reach_cli.bench.fleet import AGENT_COUNT
from reach_cli.bench.http_client import client_builder, send
from reach_cli.bench.payloads import Payload

TASK_NAME = "call_tool"
READY_FILE = "ready"
MAX_IN_FLIGHT = AGENT_COUNT


def build_broker(redis_url: str) -> RedisStreamBroker:
    # No call waits for a connection, and no command pays for a timer.
    pool = {"max_connection_pool_size": 2 * MAX_IN_FLIGHT, "socket_timeout": None}
    results = RedisAsyncResultBackend(redis_url, serializer=ORJSONSerializer(), **pool)
    broker = RedisStreamBroker(redis_url, xread_count=MAX_IN_FLIGHT, **pool)
    return broker.with_result_backend(results).with_serializer(ORJSONSerializer())


def worker_broker() -> RedisStreamBroker:
    broker = build_broker(os.environ["REDIS_URL"])
    tool_url = os.environ["TOOL_URL"]
    http = client_builder().build()

    @broker.task(TASK_NAME)
    async def call_tool(payload: Payload) -> Payload:
        return await (await send(http.post(tool_url).body_json(payload))).json()

    @broker.on_event(TaskiqEvents.WORKER_STARTUP)
    def announce(state: TaskiqState) -> None:
        relax_garbage_collector()
        Path(READY_FILE).touch()

    return broker

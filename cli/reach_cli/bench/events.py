"""The event workload: one agent publishes and another subscribes, both through the SDK."""

import sys
from collections.abc import Awaitable, Sequence
from dataclasses import asdict

from reach_cli.bench import sdk_subscriber
from reach_cli.bench.event_load import run_event_load
from reach_cli.bench.fleet import EVENT_TYPE, Agent
from reach_cli.bench.measurement import Measurement, Plan
from reach_cli.bench.payloads import Payload


async def run_events(agents: Sequence[Agent], plan: Plan, subscriptions: int) -> Measurement:
    publisher, subscriber = agents[:2]
    async with publisher.connection() as connection:

        def publish(key: str, payload: Payload) -> Awaitable[object]:
            return connection.publish(EVENT_TYPE, payload, key)

        command = [sys.executable, "-m", sdk_subscriber.__name__]
        return await run_event_load(publish, command, asdict(subscriber), subscriptions, plan)

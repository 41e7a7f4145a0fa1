"""The agent-to-agent workload: a ring of connected agents, each invoking a capability of the next."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from typing import Literal

from agent_reach import AgentConnection, Capability
from reach_cli.bench.closed_loop import run_closed_loop
from reach_cli.bench.fleet import CAPABILITIES, Agent
from reach_cli.bench.measurement import Measurement, Plan
from reach_cli.bench.payloads import PAYLOAD_SCHEMA, Payload

RING_SIZE = 50
ENVELOPES_PER_CALL = 4  # the call and its answer, each into the broker and out of it


async def run_invocations(
    agents: Sequence[Agent], plan: Plan, effect: Literal["read", "write"], in_flight: int = RING_SIZE
) -> Measurement:
    """The whole ring is connected and serving, and `in_flight` of its agents each keep one call going."""
    ring = agents[:RING_SIZE]
    echo = Capability(
        CAPABILITIES[effect], "Answers with its input", PAYLOAD_SCHEMA, PAYLOAD_SCHEMA, effect, handler=_echo
    )

    async def invoke(connection: AgentConnection, target: Agent, payload: Payload) -> object:
        response = await connection.invoke(target.agent_id, payload, capability=echo.name, request_id=payload["id"])
        return response.raise_for_status().data

    async with AsyncExitStack() as stack:
        callers = [
            partial(invoke, await stack.enter_async_context(agent.connection(echo)), target)
            for agent, target in zip(ring, [*ring[1:], ring[0]], strict=True)
        ]
        return await run_closed_loop(callers[:in_flight], plan)


async def _echo(payload: Payload) -> Payload:
    return payload

"""The table of loads that a broker is measured under."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass
from functools import partial

from reach_cli.bench.batches import run_batches
from reach_cli.bench.beside_batch import run_beside_batch
from reach_cli.bench.callers import sdk_caller, socket_caller
from reach_cli.bench.closed_loop import Caller, run_closed_loop
from reach_cli.bench.events import run_events
from reach_cli.bench.fleet import AGENT_COUNT, READ_TOOL, WRITE_TOOL, Agent
from reach_cli.bench.invocations import RING_SIZE, run_invocations
from reach_cli.bench.measurement import Measurement, Plan

Load = Callable[[Sequence[Agent], Plan], Awaitable[Measurement]]
Connect = Callable[[Agent], AbstractAsyncContextManager[Caller]]


@dataclass(frozen=True)
class Workload:
    title: str
    run: Load


def _calls(connect: Connect, in_flight: int = AGENT_COUNT) -> Load:
    """Make a load in which `in_flight` agents each keep one call going."""

    async def run(agents: Sequence[Agent], plan: Plan) -> Measurement:
        async with AsyncExitStack() as connections:
            callers = [await connections.enter_async_context(connect(agent)) for agent in agents[:in_flight]]
            return await run_closed_loop(callers, plan)

    return run


_read = partial(socket_caller, tool_name=READ_TOOL)
_write = partial(socket_caller, tool_name=WRITE_TOOL)
_invoke_read = partial(run_invocations, effect="read")
_invoke_write = partial(run_invocations, effect="write")

WORKLOADS = {
    "read": Workload(f"Waiting read through Kafka, {AGENT_COUNT} agents", _calls(_read)),
    "write": Workload(f"Write on the bypass, {AGENT_COUNT} agents", _calls(_write)),
    "submit": Workload(
        f"Submitted read, outcome on the socket, {AGENT_COUNT} agents", _calls(partial(_read, mode="submit"))
    ),
    "batch": Workload("Batch of reads", run_batches),
    "one-write": Workload("One write in flight", _calls(_write, in_flight=1)),
    "one-read": Workload("One read in flight", _calls(_read, in_flight=1)),
    "sdk-read": Workload(
        f"Waiting read through the SDK, {AGENT_COUNT} agents", _calls(partial(sdk_caller, tool_name=READ_TOOL))
    ),
    "sdk-write": Workload(
        f"Write through the SDK, {AGENT_COUNT} agents", _calls(partial(sdk_caller, tool_name=WRITE_TOOL))
    ),
    "beside-batch": Workload("One read in flight beside a batch", run_beside_batch),
    "events-1": Workload("Events to 1 subscription", partial(run_events, subscriptions=1)),
    "events-10": Workload("Events to 10 subscriptions", partial(run_events, subscriptions=10)),
    "agents-read": Workload(f"{RING_SIZE} agents invoking each other's read", _invoke_read),
    "agents-write": Workload(f"{RING_SIZE} agents invoking each other's write", _invoke_write),
    "agents-one-read": Workload(f"One read in flight among {RING_SIZE} agents", partial(_invoke_read, in_flight=1)),
    "agents-one-write": Workload(f"One write in flight among {RING_SIZE} agents", partial(_invoke_write, in_flight=1)),
}

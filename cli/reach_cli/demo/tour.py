"""The tour. Each stop does something for real, and says what came back."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

from standardwebhooks import Webhook

from agent_reach import AgentConnection, Capability, Event, ToolResponse
from reach_cli.demo.tools import SampleTools

Lines = AsyncIterator[str]


@dataclass
class Stage:
    agent: AgentConnection
    tools: SampleTools
    callback_secret: str
    desk: Callable[..., AgentConnection]
    """Makes a connection of a second agent."""


def _said(response: ToolResponse) -> str:
    if error := response.error:
        return f"{error.code} (already_started: {str(error.already_started).lower()}): {error.message}"
    return str(response.data)


async def read(stage: Stage) -> Lines:
    """A read goes through Kafka"""
    response = (await stage.agent.call_tool("weather.query", {"city": "上海"})).raise_for_status()
    yield f"weather.query -> {_said(response)}"
    yield f"its trace id: {response.trace_id}"


async def write(stage: Stage) -> Lines:
    """A write takes the bypass"""
    response = await stage.agent.call_tool("order.refund", {"order_id": 41, "amount": 12})
    yield f"order.refund -> {_said(response.raise_for_status())}"


async def retried_write(stage: Stage) -> Lines:
    """A retried write runs once"""
    params = {"order_id": 42, "amount": 30}
    tries = await asyncio.gather(*(stage.agent.call_tool("order.refund", params, request_id="r-42") for _ in range(5)))
    yield f"sent {len(tries)} times with one request_id -> {', '.join({_said(each) for each in tries})}"
    yield f"refunds of order 42 in the tool's own ledger: {stage.tools.refunds.count(params)}"


async def refusals(stage: Stage) -> Lines:
    """What is not allowed never reaches a tool"""
    yield _said(await stage.agent.call_tool("payroll.refund", {"amount": 1_000_000}))
    yield _said(await stage.agent.call_tool("weather.query", {"city": 7}))


async def timeout(stage: Stage) -> Lines:
    """A write that times out is unknown, and is not sent again"""
    yield _said(await stage.agent.call_tool("order.ship", {"order_id": 42}))


async def job(stage: Stage) -> Lines:
    """A long-running tool reports progress, and its outcome arrives by socket and by callback"""
    handle = await stage.agent.submit("order.export", callback_url=f"{stage.tools.url}/callback")
    yield f"accepted as {handle.call_id}"
    outcome, shown = asyncio.ensure_future(handle.result(timeout=20)), None
    while not outcome.done():
        await asyncio.wait([outcome], timeout=0.05)
        if handle.progress != shown:
            yield f"progress {(shown := handle.progress):.0%}"
    yield f"on the socket: {_said(outcome.result().raise_for_status())}"
    body, headers = await asyncio.wait_for(stage.tools.callbacks.get(), 20)
    yield f"by callback, signature verified: {Webhook(stage.callback_secret).verify(body, headers)['data']['result']}"


async def batch(stage: Stage) -> Lines:
    """In a batch, a bad item fails alone"""
    began = time.monotonic()
    handle = await stage.agent.batch("weather.query", ({"city": f"town {n}" if n != 7 else n} for n in range(2000)))
    counts = await handle.result(timeout=30)
    yield f"{counts.succeeded} succeeded and {counts.failed} failed in {time.monotonic() - began:.1f} s"
    for failure in [item async for item in handle.items() if item.error]:
        yield _said(failure)


async def large_result(stage: Stage) -> Lines:
    """A large result is stored, and the SDK fetches it"""
    response = (await stage.agent.call_tool("order.archive")).raise_for_status()
    assert response.result_ref
    yield f"{len(response.data):,} orders, {response.result_ref.size:,} bytes, by reference"


async def agents(stage: Stage) -> Lines:
    """An agent discovers another, and invokes it"""
    offer = Capability("ticket.create", "Opens a support ticket", {"title": "string"}, {"id": "integer"})
    async with stage.desk(capabilities=[offer]) as desk:
        desk.on_invoke(lambda payload: {"id": 7} | payload)
        [match] = await stage.agent.discover(query="open a ticket", max_results=1)
        yield f'"open a ticket" finds {match.capability_name} of {match.agent_id}, trust {match.trust_score}'
        response = await stage.agent.invoke(match.agent_id, {"title": "Parcel is late"})
        yield f"{match.agent_id} -> {_said(response.raise_for_status())}"


async def events(stage: Stage) -> Lines:
    """An event wakes a subscriber that was offline"""
    async with stage.desk() as desk:
        name = await desk.subscribe("ticket.*")
    await stage.agent.publish("ticket.escalated", {"id": 7})
    yield "ticket.escalated is published while desk is away"
    inbox: asyncio.Queue[Event] = asyncio.Queue()
    async with stage.desk() as desk:
        await desk.subscribe(name=name, handler=inbox.put)
        event = await asyncio.wait_for(inbox.get(), 20)
    yield f"desk comes back to {event.type} {event.data}"


STOPS = (read, write, retried_write, refusals, timeout, job, batch, large_result, agents, events)

"""Callbacks that were given up."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from agent_reach.errors import ReachError
from reach_core.broker.records import owner_filter
from reach_core.store.messages import Message
from reach_edge.routing import OWNERS, Ask, Routes

routes = Routes()
REDRIVES_AT_A_TIME = 500


class DeadLetterFilter(Struct, forbid_unknown_fields=True):
    agent_id: str | None = None
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 100


class DeadLetter(Struct):
    call_id: str
    agent_id: str
    tool_name: str
    callback_url: str | None
    time: int
    attempts: int
    reason: str


class Redrive(Struct, forbid_unknown_fields=True):
    """Without `call_id`: all of them."""

    call_id: str | None = None
    agent_id: str | None = None


@routes.add("GET", "/v1/dlq", OWNERS, query=DeadLetterFilter, answer=dict[Literal["dead_letters"], list[DeadLetter]])
async def list_dead_letters(ask: Ask) -> Any:
    """The callbacks that were given up, oldest first for each agent."""
    agent_id = owner_filter(ask.identity) or ask.query.agent_id
    letters = []
    for dead in await ask.edge.node.soon(ask.edge.deliveries.dead_callbacks(agent_id, ask.query.limit)):
        call = Message(call=dead.call).read_call()
        about = (call.call_id, call.agent_id, call.tool_name, call.callback_url)
        letters.append(DeadLetter(*about, dead.time, dead.attempts, dead.reason))
    return {"dead_letters": letters}


@routes.add("POST", "/v1/dlq/redrive", OWNERS, body=Redrive, answer=dict[Literal["redriven"], int])
async def redrive(ask: Ask) -> Any:
    """Try dead callbacks again, with the same ids and a fresh set of attempts."""
    edge, call_id = ask.edge, ask.body.call_id
    agent_id = owner_filter(ask.identity) or ask.body.agent_id
    detail = f"redrive callbacks of {call_id or agent_id or 'all agents'}"
    audit, before, total = edge.broker.trail.record("admin", ask.identity, detail=detail), None, 0
    while True:
        page = await edge.node.soon(edge.deliveries.redrive(agent_id, call_id, before, REDRIVES_AT_A_TIME, audit))
        before, total = page.before, total + page.count
        if call_id or not page.count:
            break
    if call_id and not total:
        raise ReachError("not_found", f"{call_id} has no dead callback; `reach dlq ls` lists those that do")
    return {"redriven": total}

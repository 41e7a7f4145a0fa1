"""Calls, their results, and the tools that an agent may call."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from starlette.responses import Response, StreamingResponse

from agent_reach.errors import ReachError
from agent_reach.wire import TERMINAL_STATES, CallRequest, CallView, Name, TraceId
from reach_core.model.callback_secret import callback_secret
from reach_core.model.changes import find
from reach_core.model.definitions import Tool
from reach_core.model.policy import authorise, callable_tools, standing
from reach_edge.routing import OWNERS, Ask, Routes, error_response, json_response

routes = Routes()
LONGEST_POLL_SECONDS = 300


class Wait(Struct):
    wait: Annotated[float, Meta(ge=0, description=f"Seconds to wait for the end, cut to {LONGEST_POLL_SECONDS}")] = 0

    @property
    def seconds(self) -> float:
        return min(self.wait, LONGEST_POLL_SECONDS)


class CallFilter(Struct, forbid_unknown_fields=True):
    state: Literal["queued", "running", "succeeded", "failed", "cancelled", "unknown"]
    agent_id: str | None = None
    tool_name: str | None = None
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 100


class NoteRequest(Struct, forbid_unknown_fields=True):
    text: Annotated[str, Meta(min_length=1, max_length=4000)]


@routes.add("POST", "/v1/calls", ("agent",), body=CallRequest, answer=CallView, without_redis=True)
async def make_call(ask: Ask) -> Response:
    """Call a tool. 200 with the outcome, or 202 once a submitted call is accepted."""
    request: CallRequest = ask.body
    request.request_id = request.request_id or _header(ask, "idempotency-key", Name)
    request.trace_id = request.trace_id or _header(ask, "reach-trace-id", TraceId)
    request.traceparent = request.traceparent or ask.request.headers.get("traceparent")
    call = await ask.edge.broker.answer(ask.identity, request)
    return error_response(call) if call.error else json_response(call, 200 if call.state in TERMINAL_STATES else 202)


@routes.add("GET", "/v1/calls", OWNERS, query=CallFilter, answer=dict[Literal["calls"], list[CallView]])
async def list_calls(ask: Ask) -> Any:
    """The latest calls in a state, without their results."""
    query: CallFilter = ask.query
    return {
        "calls": await ask.edge.records.in_state(
            ask.identity, query.state, query.agent_id, query.tool_name, query.limit
        )
    }


@routes.add("GET", "/v1/calls/{call_id}", OWNERS, query=Wait, answer=CallView)
async def get_call(ask: Ask) -> CallView:
    """A call, with `error` inside when it failed."""
    return await ask.edge.records.get(ask.identity, ask["call_id"], ask.query.seconds)


@routes.add("DELETE", "/v1/calls/{call_id}", OWNERS, answer=CallView)
async def cancel_call(ask: Ask) -> CallView:
    """Cancel a call, and get it as it then stands. A write that the tool is working on goes on."""
    return await ask.edge.records.cancel(ask.identity, ask["call_id"])


@routes.add("POST", "/v1/calls/{call_id}/notes", OWNERS, body=NoteRequest, answer=CallView)
async def add_note(ask: Ask) -> CallView:
    """Say how a call that ended `unknown` was settled."""
    return await ask.edge.records.add_note(ask.identity, ask["call_id"], ask.body.text)


@routes.add("GET", "/v1/results/{name}", ("agent",))
async def get_result(ask: Ask) -> Response:
    """The content behind one of the agent's own `result_ref`s."""
    size, content = await ask.edge.broker.executor.tools.results.open(ask.identity.agent_id, ask["name"])
    # Never the tool's own type, which a browser might run as a page of ours.
    media_type = "application/json" if ask["name"].endswith(".json") else "application/octet-stream"
    return StreamingResponse(
        content, 200, {"content-length": str(size), "x-content-type-options": "nosniff"}, media_type
    )


@routes.add("GET", "/v1/tools", OWNERS, answer=dict[Literal["tools"], list[dict[str, Any]]])
async def list_tools(ask: Ask) -> Any:
    """The tools that the agent may call; for an operator, all."""
    registry = ask.edge.node.registry.current
    if ask.identity.role == "agent":
        return {"tools": [tool.listing() for tool in callable_tools(registry, ask.identity)]}
    return {"tools": [tool.listing() for _, tool in sorted(registry.tools.items())]}


@routes.add("GET", "/v1/tools/{name}", OWNERS, answer=dict[str, Any])
async def get_tool(ask: Ask) -> Any:
    """One tool, as the list shows it."""
    registry, name = ask.edge.node.registry.current, ask["name"]
    tool = authorise(registry, ask.identity, name) if ask.identity.role == "agent" else find(registry, "tool", name)
    assert isinstance(tool, Tool)
    return tool.listing()


@routes.add("GET", "/v1/callback-secret", ("agent",), answer=dict[Literal["secret"], str])
async def get_callback_secret(ask: Ask) -> Any:
    """The Standard Webhooks secret that the agent's callbacks are signed with."""
    agent = standing(ask.edge.node.registry.current, ask.identity)
    return {"secret": callback_secret(ask.edge.settings.signing_secret, agent)}


def _header(ask: Ask, name: str, kind: Any) -> str | None:
    value = ask.request.headers.get(name)
    try:
        return None if value is None else str(msgspec.convert(value.strip('"'), kind))
    except msgspec.ValidationError as error:
        raise ReachError("bad_request", f"the header {name} is malformed: {error}") from None

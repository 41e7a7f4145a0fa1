"""What a call gives back to the program."""

import json
from dataclasses import dataclass
from typing import Any, Literal, Self

from agent_reach.api import Api
from agent_reach.errors import ErrorInfo, ReachError
from agent_reach.wire import Reply, ResultRef, body_as_json


@dataclass(slots=True)
class ToolResponse:
    """The state of a call. `status` is "pending" only when a call that is still going was polled."""

    data: Any = None
    error: ErrorInfo | None = None
    state: str | None = None
    call_id: str | None = None
    request_id: str | None = None
    tool_name: str | None = None
    trace_id: str | None = None
    progress: float | None = None
    result_ref: ResultRef | None = None

    @property
    def status(self) -> Literal["success", "error", "pending"]:
        return "error" if self.error else "success" if self.state == "succeeded" else "pending"

    def raise_for_status(self) -> Self:
        if self.error:
            raise ReachError.of(self.error, self.call_id)
        return self


async def to_response(api: Api, reply: Reply, trace_id: str | None) -> ToolResponse:
    """Decode a reply, fetching its result if that was stored."""
    data, error = None, reply.error
    try:
        body = bytes(reply.data or b"null")
        if ref := reply.result_ref:
            body = body_as_json(b"".join([chunk async for chunk in api.download(ref)]), ref.content_type)
        data = json.loads(body)
    except (ReachError, ValueError, RecursionError) as failure:  # Python limits the digits of an integer, and nesting
        code = failure.code if isinstance(failure, ReachError) else "too_large"
        error = ErrorInfo(code, f"the call succeeded, but its result could not be read: {failure}", True)
    return ToolResponse(
        data,
        error,
        reply.state,
        reply.call_id,
        reply.request_id,
        reply.tool_name,
        trace_id,
        reply.progress,
        reply.result_ref,
    )

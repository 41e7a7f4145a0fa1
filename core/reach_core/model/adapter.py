"""The contract between the executor and the code that speaks a tool's protocol."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any, Protocol

import msgspec
from msgspec import Struct

from agent_reach.errors import ErrorInfo
from agent_reach.wire import ResultRef, body_as_json
from reach_core.model.call import Call
from reach_core.model.credential import Credential
from reach_core.model.definitions import Tool

MAX_DETAIL_BYTES = 16 << 10

Collect = Callable[[Call, bytes | AsyncIterator[bytes], str], Awaitable[bytes | ResultRef]]
"""Takes a result and its content type, and gives JSON or, for a large one, a reference."""


class Invocation(Struct, gc=False):
    call: Call
    tool: Tool
    endpoint: str
    credential: Credential
    """Whatever the tool answers must pass through its mask."""
    collect: Collect
    seq: int | None = None
    report_url: str | None = None
    on_progress: Callable[[float], object] | None = None


class Done(Struct):
    result: bytes | ResultRef


class Pending(Struct):
    """The tool took the job. It reports by itself, or can be polled at `location`."""

    location: str | None = None
    poll_after_ms: int | None = None
    progress: float | None = None


class NotSent(Struct):
    """The request provably never reached the tool."""

    reason: str


class Failed(Struct):
    """The tool, or the adapter on its behalf, said no."""

    error: ErrorInfo
    tool_at_fault: bool = False
    """The tool broke, rather than refused: it counts against the endpoint, and another attempt may work."""
    outage: bool = False
    """The tool is down for everyone, so waiting helps."""
    throttled: bool = False
    """The tool asked for a pause of `error.retry_after_ms`."""


class Unknown(Struct):
    """The request may have reached the tool, and no verdict came back."""

    reason: str
    timed_out: bool = False


Attempt = Done | Pending | NotSent | Failed | Unknown


class Adapter(Protocol):
    """Makes exactly one attempt, and never retries. The executor keeps the time, and cancels when it is up.

    A `ReachError` raised with `already_started` false means that nothing was sent.
    """

    async def invoke(self, invocation: Invocation) -> Attempt: ...

    async def poll(self, invocation: Invocation, location: str) -> Attempt: ...

    async def cancel(self, invocation: Invocation, location: str) -> None:
        """Tell the tool, if it listens, that a pending job is no longer wanted."""

    async def close(self) -> None: ...


def details_of(body: bytes, content_type: str) -> Any:
    """What a tool said when it failed, as a value that fits in an error: JSON if it is short, else its first text."""
    if len(body) <= MAX_DETAIL_BYTES:
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(body_as_json(body, content_type))
    return body[:MAX_DETAIL_BYTES].decode(errors="replace")

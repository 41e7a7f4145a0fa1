"""What both transports share: the requests that have no answer yet, and what may be said about each."""

import asyncio
import itertools
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

import msgspec

from agent_reach.api import Api
from agent_reach.errors import ErrorInfo, ReachError
from agent_reach.wire import DEFAULT_WAIT_MS, VERSION, CallRequest, Envelope, Reply

# The broker's own verdict on a timeout is more exact than ours, so it gets this long to arrive.
VERDICT_GRACE = 2.0

Answer = tuple[Reply, str | None]
"""A reply and its trace id."""

decode_envelope = msgspec.json.Decoder(Envelope).decode
decode_reply = msgspec.json.Decoder(Reply).decode


@dataclass(slots=True)
class Push:
    """An envelope for a provider or a subscriber. `answer` replies on the socket that it came on."""

    type: str
    message_id: str
    in_reply_to: str | None
    trace_id: str | None
    reply: Reply
    answer: Callable[[str, Any], Coroutine[Any, Any, bool]]
    """Takes a type and a payload. False when the envelope is too large to send."""
    grant_key: str = ""
    """What the broker named as its key when that socket opened."""
    socket: object = None
    """Which one it came on: a draining edge's socket closes after its replacement has opened."""


class Request:
    """An envelope that is sent until it is answered."""

    __slots__ = ("answer", "deadline", "message_id", "payload", "sends", "type")

    def __init__(self, message_id: str, type: str, payload: Any, deadline: float) -> None:
        self.message_id = message_id
        self.type = type
        self.payload = payload
        self.deadline = deadline
        self.sends = 0
        self.answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()

    def resolve(self, reply: Reply, trace_id: str | None) -> None:
        if reply.error and reply.call_id is None and self.sends > 1:
            # This copy was refused, but an earlier one may have got through.
            reply.error.already_started = True
        if not self.answer.done():
            self.answer.set_result((reply, trace_id))

    def fail(self, code: str, message: str) -> None:
        reply = Reply(error=ErrorInfo(code, message, already_started=self.sends > 0))
        if isinstance(self.payload, CallRequest):
            reply.request_id, reply.tool_name = self.payload.request_id, self.payload.tool_name
        self.resolve(reply, None)


class Transport(ABC):
    """Carries envelopes for one agent. Whatever the broker says about a submitted call goes to `on_update`."""

    def __init__(self, agent_id: str, api: Api, on_update: Callable[[Reply, str | None], None]) -> None:
        self._agent_id = agent_id
        self._api = api
        self._on_update = on_update
        self._unanswered: dict[str, Request] = {}
        self._closed: ReachError | None = None
        self._id_prefix = os.urandom(12).hex()
        self._ids = itertools.count(1)
        self.tags: list[str] | None = None
        self.standing: dict[str, tuple[str, Any]] = {}
        """The envelopes that restore the session after a reconnection, by what they are for."""
        self.on_push: dict[str, Callable[[Push], None]] = {}
        """By the envelope's type; "disconnected" is the transport's own."""

    def new_id(self) -> str:
        return f"{self._id_prefix}-{next(self._ids)}"

    async def ask(self, type: str, payload: Any, wait: float = DEFAULT_WAIT_MS / 1000) -> Answer:
        """Send an envelope and return its first reply. Failures come back as replies; cancelling stops resends."""
        loop = asyncio.get_running_loop()
        request = Request(self.new_id(), type, payload, loop.time() + wait)
        if self._closed:
            request.fail(self._closed.code, self._closed.message)
            return request.answer.result()
        self._unanswered[request.message_id] = request
        timer = loop.call_later(
            wait + VERDICT_GRACE, request.fail, "timeout", "the broker did not answer in time; check that it is up"
        )
        try:
            await self._send(request)
            return await request.answer
        finally:
            timer.cancel()
            del self._unanswered[request.message_id]

    def _encode(self, message_id: str, type: str, payload: Any, in_reply_to: str | None = None) -> bytes:
        envelope = Envelope(
            message_id=message_id,
            in_reply_to=in_reply_to,
            type=type,
            version=VERSION,
            agent_id=self._agent_id,
            timestamp=int(time.time() * 1000),
            payload=payload,
        )
        return msgspec.json.encode(envelope)

    def _encode_request(self, request: Request) -> bytes:
        if isinstance(request.payload, CallRequest) and request.payload.mode == "wait":
            left = request.deadline - asyncio.get_running_loop().time()
            request.payload.timeout_ms = max(1, round(left * 1000))
        return self._encode(request.message_id, request.type, request.payload)

    def _shut(self, reason: ReachError) -> None:
        self._closed = reason
        for request in self._unanswered.values():
            request.fail(reason.code, reason.message)

    @abstractmethod
    async def open(self) -> None:
        """Reach the broker and prove the key, or raise `ReachError`."""

    @abstractmethod
    async def close(self) -> None:
        """Fail what is unanswered, and stop."""

    @abstractmethod
    def follow(self, call_id: str) -> None:
        """See to it that this call's outcome reaches `on_update`, whatever happens to the connection."""

    @abstractmethod
    async def _send(self, request: Request) -> None: ...


def is_draining(reply: Reply) -> bool:
    """Whether an edge that is shutting down turned a request away, for another edge to take."""
    return bool(reply.error and reply.error.details and reply.error.details.get("draining"))


CLOSED = ReachError("unavailable", "the connection was closed")

"""One agent's WebSocket: a session, and a bounded queue of what it has yet to be sent."""

import asyncio
import time
from collections import deque
from contextlib import suppress

import msgspec
from starlette.types import Receive, Send

from agent_reach.wire import TERMINAL_STATES, Envelope, Reply
from reach_core.model.policy import Identity
from reach_edge.edge import Edge
from reach_edge.session import Session

POLICY_VIOLATION, RESTARTING = 1008, 1012
LAST_WORDS_SECONDS = 1.0
ENVELOPES_PER_TURN = 32

_encode = msgspec.json.Encoder().encode


class AgentSocket:
    def __init__(self, edge: Edge, identity: Identity, receive: Receive, send: Send) -> None:
        self.session = Session(edge, identity, self._queue, push="asker")
        self.last_heard = time.monotonic()
        self.closing: tuple[int, str] | None = None
        self._edge = edge
        self._receive, self._send = receive, send
        self._outgoing: deque[tuple[bytes, str | None]] = deque()
        self._outgoing_bytes = 0
        self._wake = asyncio.Event()
        self._submitted: set[str | None] = {None}
        self._limit: asyncio.Timeout | None = None

    async def serve(self) -> None:
        """Until either side closes."""
        writer = asyncio.create_task(self._write())
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(None) as self._limit:
                    await self._read()
        finally:
            self.closing = self.closing or (0, "")
            self.session.close()
            writer.cancel()

    def close(self, code: int, reason: str, patience: float = LAST_WORDS_SECONDS) -> None:
        """Send what is queued, if the agent takes it within `patience` seconds, and then close."""
        if not self.closing and self._limit:
            self.closing = code, reason
            self.session.close()
            self._wake.set()
            self._limit.reschedule(asyncio.get_running_loop().time() + patience)

    async def _read(self) -> None:
        node = self._edge.node
        turn = 0
        while (message := await self._receive())["type"] == "websocket.receive":
            self.last_heard = time.monotonic()
            if (turn := turn + 1) % ENVELOPES_PER_TURN == 0:  # a pipelining agent must not starve the others
                await asyncio.sleep(0)
            if not node.registry.fresh:  # a busy moment must not become a refusal
                await node.catch_up()
            if not self.closing:
                self.session.receive(message.get("text") or message.get("bytes") or "")

    def _queue(self, envelope: Envelope, reply: Reply) -> None:
        # The outcome of a submitted call also waits in the agent's inbox, until some socket has been sent it.
        in_inbox = None
        if reply.state in TERMINAL_STATES:
            if envelope.in_reply_to in self._submitted:
                in_inbox = reply.call_id
                self._submitted -= {envelope.in_reply_to} - {None}
        elif reply.call_id and not reply.error:
            self._submitted.add(envelope.in_reply_to)
        data = _encode(envelope)
        self._outgoing.append((data, in_inbox))
        self._outgoing_bytes += len(data)
        self._wake.set()
        if self._outgoing_bytes > self._edge.settings.max_backlog_bytes:
            self._outgoing.clear()
            self.close(POLICY_VIOLATION, "the agent does not read its socket")

    async def _write(self) -> None:
        agent_id = self.session.identity.agent_id
        with suppress(OSError, RuntimeError):  # uvicorn's ways of saying that the socket is gone
            while True:
                await self._wake.wait()
                self._wake.clear()
                while self._outgoing:
                    data, in_inbox = self._outgoing.popleft()
                    self._outgoing_bytes -= len(data)
                    await self._send({"type": "websocket.send", "text": data.decode()})
                    if in_inbox:
                        self._edge.deliveries.ack_outcome(agent_id, in_inbox)
                if self.closing:
                    await self._send({"type": "websocket.close", "code": self.closing[0], "reason": self.closing[1]})
                    return

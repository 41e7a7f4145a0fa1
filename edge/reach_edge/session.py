"""An exchange of envelopes with one agent, the same over a socket and over one HTTP request."""

import itertools
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Literal

import msgspec

from agent_reach.errors import ReachError
from agent_reach.wire import (
    TERMINAL_STATES,
    VERSION,
    CallReference,
    CallRequest,
    CallView,
    Envelope,
    Registration,
    Reply,
    new_trace_id,
)
from agent_reach.wire_events import Acks, Deliveries, Listen, Publications
from reach_core.broker.tickets import Ticket
from reach_core.model.capabilities import Capability
from reach_core.model.changes import parse
from reach_core.model.policy import Identity, narrow, standing
from reach_edge.decoding import decode, too_large
from reach_edge.edge import Edge
from reach_edge.listening import Listening
from reach_edge.providing import Providing

IDS_REMEMBERED = 1024
HEARTBEAT_SECONDS = 20
_TEXT_FIELD = r'"{}"\s*:\s*"([^"\\]{{1,256}})"'
_MESSAGE_ID, _REQUEST_ID = (re.compile(_TEXT_FIELD.format(name)) for name in ("message_id", "request_id"))
_encode = msgspec.json.Encoder().encode
_reply_numbers = itertools.count(1)

Send = Callable[[Envelope, Reply], None]


class Session:
    """Every request that is not a repeat gets an answer, and a bad one harms no other."""

    def __init__(self, edge: Edge, identity: Identity, send: Send, push: Literal["asker", "any"]) -> None:
        self.identity = identity
        self._edge = edge
        self._send = send
        self._push = push
        self._depth = edge.settings.max_json_depth
        self._tickets: dict[str, Ticket | None] = {}
        self._recent_ids: set[str] = set()
        self._older_ids: set[str] = set()
        self._closed = False
        self._providing = Providing(edge, self._push_invocation)
        self._listening = Listening(edge, self._push_events, self._push_failure)

    @property
    def owes_an_answer(self) -> bool:
        waiting = (ticket is None or ticket.on_first_answer for ticket in self._tickets.values())
        return self._providing.busy or any(waiting)

    def close(self) -> None:
        """Calls go on; a waiting one keeps its ticket, which still has to withdraw it if it never starts."""
        self._closed = True
        self._listening.close()
        self._providing.close()
        for ticket in self._tickets.values():
            if ticket:
                ticket.follows = False
                if not ticket.on_first_answer:
                    ticket.close()
        self._tickets.clear()

    def receive(self, data: str | bytes) -> str | None:
        """Act on an envelope, without blocking. Gives the id that its answer will name, if it has one."""
        envelope = None
        try:
            limit = self._edge.settings.max_envelope_bytes
            if len(data) * 4 > limit and len(data.encode() if isinstance(data, str) else data) > limit:
                raise too_large("the envelope", limit)
            envelope = decode(data, Envelope, "the envelope", self._depth)
            if not self._is_repeat(envelope.message_id):
                self._act_on(envelope)
            return envelope.message_id
        except ReachError as error:
            return self._refuse(data, envelope, error)

    def tell(self, in_reply_to: str | None, call: CallView, type: str = "tool.accepted") -> None:
        """Send a call as it stands; `type` is for one that has not ended."""
        type = "tool.error" if call.error else "tool.response" if call.state in TERMINAL_STATES else type
        self._reply(type, in_reply_to, call.trace_id, Reply.of(call))

    def _is_repeat(self, message_id: str) -> bool:
        if message_id in self._recent_ids or message_id in self._older_ids or message_id in self._tickets:
            return True
        if len(self._recent_ids) >= IDS_REMEMBERED:
            self._older_ids, self._recent_ids = self._recent_ids, set()
        self._recent_ids.add(message_id)
        return False

    def _act_on(self, envelope: Envelope) -> None:
        if envelope.version not in (VERSION, None) and not envelope.version.startswith("1."):
            raise ReachError("bad_request", f"this broker speaks version {VERSION} of the envelope")
        if envelope.agent_id not in (self.identity.agent_id, None):
            raise ReachError("forbidden", f"agent_id must be {self.identity.agent_id}, which the key belongs to")
        match envelope.type:
            case "tool.call":
                self._call(envelope)
            case "heartbeat":
                self._reply("heartbeat", envelope.message_id, envelope.trace_id, _as_data({}))
            case "register":
                self._register(envelope)
            case "tool.watch":
                reference = decode(envelope.payload, CallReference, "the payload", self._depth)
                self._expect_answer(envelope.message_id)
                self._edge.node.tasks.spawn(self._watch(envelope.message_id, reference.call_id))
            case "event.publish":
                events = decode(envelope.payload, Publications, "the payload", self._depth).events
                self._answer_later(envelope, "event.accepted", self._edge.publisher.publish(self.identity, events))
            case "event.subscribe" if self._push == "asker":
                listen = decode(envelope.payload, Listen, "the payload", self._depth)
                self._answer_later(envelope, "event.subscribe", self._listening.start(self.identity, listen))
            case "event.ack" if self._push == "asker":
                self._listening.settle(decode(envelope.payload, Acks, "the payload", self._depth))
            case "tool.response" | "tool.error" | "tool.progress" if envelope.in_reply_to and self._push == "asker":
                self._providing.answer(envelope)
            case _:
                known = "register, heartbeat, tool.call, tool.watch or event.publish; the rest need a socket"
                raise ReachError("bad_request", f"an agent cannot send type {envelope.type!r}; use {known}")

    def _call(self, envelope: Envelope) -> None:
        request = decode(envelope.payload, CallRequest, "the payload", self._depth)
        request.trace_id = envelope.trace_id or request.trace_id
        request.traceparent = envelope.traceparent or request.traceparent
        request.on_behalf_of = envelope.on_behalf_of or request.on_behalf_of
        request.seq = request.seq if envelope.seq is None else envelope.seq
        answer = partial(self._on_call, envelope.message_id)
        self._expect_answer(envelope.message_id)
        if ticket := self._edge.broker.call(self.identity, request, answer, self._push):
            self._tickets[envelope.message_id] = ticket

    def _expect_answer(self, message_id: str) -> None:
        if len(self._tickets) >= (most := self._edge.settings.max_node_calls):
            raise ReachError(
                "backlog_full", f"this socket follows {most} calls, which is the limit", already_started=True
            )
        self._tickets[message_id] = None

    def _on_call(self, message_id: str, call: CallView) -> None:
        if call.error or call.state in TERMINAL_STATES or self._push == "any":
            self._tickets.pop(message_id, None)
        self.tell(message_id, call, "tool.accepted" if call.progress is None else "tool.progress")

    async def _watch(self, message_id: str, call_id: str) -> None:
        answer = partial(self._on_call, message_id)
        try:
            ticket = await self._edge.records.follow(self.identity, call_id, answer)
        except ReachError as error:
            error.already_started = True  # nothing is known of the call
            answer(CallView(call_id, error=error.info))
            return
        if message_id in self._tickets:
            self._tickets[message_id] = ticket
        else:
            ticket.close()

    def _register(self, envelope: Envelope) -> None:
        asked = decode(envelope.payload, Registration, "the payload", self._depth)
        offers = None if asked.capabilities is None else [parse(Capability, each) for each in asked.capabilities]
        if offers and self._push != "asker":
            raise ReachError("bad_request", "capabilities are served over a WebSocket")
        registry, trail = self._edge.node.registry.current, self._edge.broker.trail
        self.identity = narrow(registry, self.identity, asked.tags)
        in_force = standing(registry, self.identity).tags if self.identity.tags is None else self.identity.tags
        envelope.trace_id = envelope.trace_id or new_trace_id(self.identity.agent_id)
        detail = f"tags: {', '.join(in_force)}"
        trail.keep(trail.record("register", self.identity, trace_id=envelope.trace_id, detail=detail))
        data = {"agent_id": self.identity.agent_id, "tags": in_force, "heartbeat_interval": HEARTBEAT_SECONDS}
        if offers is None:
            self._reply("register", envelope.message_id, envelope.trace_id, _as_data(data))
        else:
            self._answer_later(envelope, "register", self._providing.offer(self.identity, offers, data))

    def _answer_later(self, envelope: Envelope, type: str, work: Awaitable[object]) -> None:
        async def answer() -> None:
            try:
                reply = _as_data(await work)
            except ReachError as error:
                reply = Reply(error=error.info)
                if not error.retry_after_ms:
                    trail = self._edge.broker.trail
                    trail.keep(trail.record("refusal", self.identity, outcome=error.code, detail=envelope.type))
            self._tickets.pop(envelope.message_id, None)
            self._reply("tool.error" if reply.error else type, envelope.message_id, envelope.trace_id, reply)

        self._tickets[envelope.message_id] = None
        self._edge.node.tasks.spawn(answer())

    def _push_invocation(self, type: str, id: str, trace_id: str | None, reply: Reply) -> None:
        invoking = type == "tool.invoke"
        self._reply(type, None if invoking else id, trace_id, reply, message_id=id if invoking else None)

    def _push_events(self, deliveries: Deliveries) -> None:
        self._reply("event", None, None, _as_data(deliveries))

    def _push_failure(self, subscription: str, error: ReachError) -> None:
        error.details = {"subscription": subscription}
        self._reply("event", None, None, Reply(error=error.info))

    def _refuse(self, data: str | bytes, envelope: Envelope | None, error: ReachError) -> str | None:
        """Name the message even when it could not be parsed, so that its sender does not wait in vain."""
        ends = (data[:2048], data[-2048:])
        text = " ".join(end if isinstance(end, str) else end.decode(errors="replace") for end in ends)
        found_id, found_request = _MESSAGE_ID.search(text), _REQUEST_ID.search(text)
        message_id = envelope.message_id if envelope else found_id[1] if found_id else None
        trace_id = (envelope and envelope.trace_id) or new_trace_id(self.identity.agent_id)
        kind = {"tool.call": "call", "register": "register"}.get(envelope.type if envelope else "", "refusal")
        trail = self._edge.broker.trail
        trail.keep(trail.record(kind, self.identity, outcome=error.code, trace_id=trace_id))
        self._reply(
            "tool.error", message_id, trace_id, Reply(found_request[1] if found_request else None, error=error.info)
        )
        return message_id

    def _reply(
        self, type: str, in_reply_to: str | None, trace_id: str | None, reply: Reply, message_id: str | None = None
    ) -> None:
        if not self._closed:
            node = self._edge.node
            envelope = Envelope(
                message_id=message_id or f"{node.id}-{next(_reply_numbers)}",
                type=type,
                version=VERSION,
                in_reply_to=in_reply_to,
                trace_id=trace_id,
                agent_id=self.identity.agent_id,
                timestamp=node.now(),
                payload=reply,  # type: ignore[arg-type]  # encoded in one go with the envelope
            )
            self._send(envelope, reply)


def _as_data(value: object) -> Reply:
    return Reply(data=msgspec.Raw(_encode(value)))

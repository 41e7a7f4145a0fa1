"""Putting reads on `reach.calls`, each key's in the order accepted."""

import asyncio
from collections import deque
from functools import partial

from msgspec import Struct
from msgspec.structs import asdict

from agent_reach.errors import ErrorInfo, ReachError
from reach_avro import CALL
from reach_core.broker.ledger import Ledger
from reach_core.broker.node import Node
from reach_core.broker.tickets import Ticket
from reach_core.broker.trail import Trail
from reach_core.model.audit import audit_call
from reach_core.model.call import Call, failed
from reach_core.store.blobs import folder_of
from reach_core.store.messages import Message
from reach_core.store.producer import Producer

LARGEST_INLINE_PARAMS = 900_000  # under Kafka's limit for a record, whatever the setting says
PARAMS_OUTLIVE_DEADLINE_MS = 3_600_000


class _Parcel(Struct):
    """A read that is not yet in the producer's hands."""

    ticket: Ticket
    key: str
    params: bytes
    ready: bool = False
    wanted: bool = True


class Forwarder:
    def __init__(self, node: Node, ledger: Ledger, trail: Trail) -> None:
        self.producer = Producer(node.settings, linger_ms=0)
        self._node = node
        self._ledger = ledger
        self._trail = trail
        self._inline = min(node.settings.max_inline_bytes, LARGEST_INLINE_PARAMS)
        self._lines: dict[str, deque[_Parcel]] = {}

    def reserve_blob(self, call: Call) -> None:
        """Decide, before the call is recorded, whether its parameters go by reference."""
        if len(call.params) > self._inline:
            call.params_blob = f"{folder_of(call.agent_id, call.call_id)}/params"

    def forward(self, ticket: Ticket, key: str) -> None:
        # Recording and storing take time, in which a later call of the lane must not overtake this one.
        parcel = _Parcel(ticket, key, ticket.call.params)
        self._lines.setdefault(key, deque()).append(parcel)
        if ticket.admitted:
            ticket.admitted.add_done_callback(partial(self._on_admitted, parcel))
        else:
            self._prepare(parcel)

    def _on_admitted(self, parcel: _Parcel, admitted: asyncio.Future[Message]) -> None:
        # A repeat produces a logged call again, since its first edge may have died before it could.
        parcel.wanted = not admitted.exception() and admitted.result().phase == "logged"
        self._prepare(parcel)

    def _prepare(self, parcel: _Parcel) -> None:
        if parcel.wanted and parcel.ticket.call.params_blob:
            self._node.tasks.spawn(self._put_aside(parcel))
        else:
            self._release(parcel)

    async def _put_aside(self, parcel: _Parcel) -> None:
        call, blobs = parcel.ticket.call, self._node.blobs
        try:
            lifetime = call.deadline - self._node.now() + PARAMS_OUTLIVE_DEADLINE_MS
            await blobs.keep(folder_of(call.agent_id, call.call_id), lifetime)
            await blobs.write(call.params_blob or "", parcel.params)
        except ReachError as error:
            parcel.wanted = False
            self._fail(parcel.ticket, error, may_be_queued=False)
        finally:
            parcel.params = b""
            self._release(parcel)

    def _release(self, parcel: _Parcel) -> None:
        parcel.ready = True
        line = self._lines[parcel.key]
        while line and line[0].ready:
            if (first := line.popleft()).wanted:
                self._send(first)
        if not line:
            del self._lines[parcel.key]

    def _send(self, parcel: _Parcel) -> None:
        call = parcel.ticket.call
        call.params = parcel.params
        record = "calls", parcel.key, CALL.encode(asdict(call))
        call.params = b""  # the ticket may live for days
        self.producer.send(record, partial(self._on_delivery, parcel.ticket), awaited=call.recorded)

    def _on_delivery(self, ticket: Ticket, error: object, _: object) -> None:
        if error:
            self._fail(ticket, error, may_be_queued=True)
        else:
            ticket.accept("queued")

    def _fail(self, ticket: Ticket, cause: object, may_be_queued: bool) -> None:
        call = ticket.call
        if call.recorded:
            self._node.tasks.spawn(self._withdraw(ticket, cause))
            return
        outcome = failed(_not_queued(cause, may_be_queued))
        self._trail.keep(audit_call(call, outcome, self._node.now()))
        self._trail.ended(call, outcome)
        self._ledger.reply(call, outcome)

    async def _withdraw(self, ticket: Ticket, cause: object) -> None:
        # A failed produce can hide a success, so "not started" is said only once the record is fenced off.
        if not await self._ledger.end(ticket.call, "", failed(_not_queued(cause, may_be_queued=False))):
            ticket.accept(ticket.state)


def _not_queued(cause: object, may_be_queued: bool) -> ErrorInfo:
    return ErrorInfo("unavailable", f"the read could not be queued: {cause}", may_be_queued, retry_after_ms=1000)

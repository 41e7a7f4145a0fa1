"""Putting reads on `reach.calls`, each key's in the order accepted."""

import asyncio
from collections.abc import Awaitable
from functools import partial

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
from reach_core.store.producer import ProduceFailed, Producer

LARGEST_INLINE_PARAMS = 900_000  # under Kafka's limit for a record, whatever the setting says
PARAMS_OUTLIVE_DEADLINE_MS = 3_600_000


class Forwarder:
    def __init__(self, node: Node, ledger: Ledger, trail: Trail) -> None:
        self.producer = Producer(node.settings, linger_ms=0)
        self._node = node
        self._ledger = ledger
        self._trail = trail
        self._inline = min(node.settings.max_inline_bytes, LARGEST_INLINE_PARAMS)
        self._last_in_line: dict[str, asyncio.Future[None]] = {}

    def reserve_blob(self, call: Call) -> None:
        """Decide, before the call is recorded, whether its parameters go by reference."""
        if len(call.params) > self._inline:
            call.params_blob = f"{folder_of(call.agent_id, call.call_id)}/params"

    def forward(self, ticket: Ticket, key: str, recorded: Awaitable[Message] | None = None) -> None:
        ahead = self._last_in_line.get(key)
        if not (ahead or recorded or ticket.call.params_blob):
            self._send_waiting_read(ticket.call, key)
            return
        # Recording and storing take time, in which a later call of the lane must not overtake this one.
        sent = self._last_in_line[key] = asyncio.get_running_loop().create_future()
        self._node.tasks.spawn(self._forward_in_turn(ticket, key, recorded, ahead, sent))

    async def _forward_in_turn(
        self,
        ticket: Ticket,
        key: str,
        recorded: Awaitable[Message] | None,
        ahead: asyncio.Future[None] | None,
        sent: asyncio.Future[None],
    ) -> None:
        params = ticket.call.params
        try:
            try:
                # A repeat produces a logged call again, since its first edge may have died before it could.
                if recorded and (await recorded).phase != "logged":
                    return
                call = ticket.call
                call.params = await self._put_aside(call, params)
            finally:
                if ahead:
                    await ahead
                sent.set_result(None)  # the next in line resumes only after the lines below
                if self._last_in_line.get(key) is sent:
                    del self._last_in_line[key]
            if not call.recorded:
                self._send_waiting_read(call, key)
                return
            await self.producer.send_all([self._record(call, key)])
            ticket.accept("queued")
        except (ProduceFailed, ReachError) as error:
            await self._withdraw(ticket, error)

    async def _put_aside(self, call: Call, params: bytes) -> bytes:
        """What of the parameters goes into the Kafka record."""
        if not call.params_blob:
            return params
        lifetime = call.deadline - self._node.now() + PARAMS_OUTLIVE_DEADLINE_MS
        await self._node.blobs.keep(folder_of(call.agent_id, call.call_id), lifetime)
        await self._node.blobs.write(call.params_blob, params)
        return b""

    def _record(self, call: Call, key: str) -> tuple[str, str, bytes]:
        value = CALL.encode(asdict(call))
        call.params = b""  # the ticket may live for days
        return "calls", key, value

    def _send_waiting_read(self, call: Call, key: str) -> None:
        self.producer.send(self._record(call, key), partial(self._on_delivery, call))

    def _on_delivery(self, call: Call, error: object, _: object) -> None:
        if error:
            self._give_up_on(call, _not_queued(error, may_be_queued=True))

    def _give_up_on(self, waiting_read: Call, error: ErrorInfo) -> None:
        outcome = failed(error)
        self._trail.keep(audit_call(waiting_read, outcome, self._node.now()))
        self._trail.ended(waiting_read, outcome)
        self._ledger.reply(waiting_read, outcome)

    async def _withdraw(self, ticket: Ticket, cause: Exception) -> None:
        error = _not_queued(cause, may_be_queued=False)
        if not ticket.call.recorded:
            self._give_up_on(ticket.call, error)
            return
        # A failed produce can hide a success, so "not started" is said only once the record is fenced off.
        if not await self._ledger.end(ticket.call, "", failed(error)):
            ticket.accept(ticket.state)


def _not_queued(cause: object, may_be_queued: bool) -> ErrorInfo:
    return ErrorInfo("unavailable", f"the read could not be queued: {cause}", may_be_queued, retry_after_ms=1000)

"""The operations on the inboxes; `lua/deliveries.lua` says what each does."""

import asyncio
from collections.abc import Mapping

from msgspec import Struct

from reach_core.model.audit import AuditRecord
from reach_core.model.call import Call
from reach_core.store.messages import Message, as_text
from reach_core.store.script import Script

LEASE_BYTES = 4 << 20


class DeadCallback(Struct):
    call: str
    time: int
    attempts: int
    reason: str


class Redriven(Struct):
    count: int
    before: int


class DeliveryStore:
    def __init__(self, script: Script) -> None:
        self._script = script

    def lease_outcomes(self, count: int, each: int, lease_ms: int) -> asyncio.Future[list[Message]]:
        return self._script.ask(
            "lease_outcomes", list[Message], count=count, each=each, lease=lease_ms, bytes=LEASE_BYTES
        )

    def ack_outcome(self, agent_id: str, call_id: str) -> None:
        self._script.tell("ack_outcome", agent=agent_id, id=call_id)

    def lease_callbacks(
        self, count: int, each: int, busy: Mapping[str, int], lease_ms: int
    ) -> asyncio.Future[list[Message]]:
        """At most `count`, and at most `each` per agent, counting the `busy` ones in flight."""
        limits = {"count": count, "each": each, "busy": busy, "bytes": LEASE_BYTES}
        return self._script.ask("lease_callbacks", list[Message], lease=lease_ms, **limits)

    def callback_tried(self, call: Call, failure: str | None, wait_ms: int | None, now: int) -> asyncio.Future[bool]:
        """Delivered when there is no `failure`; dead when there is one, and no wait before another attempt."""
        dead = {"id": call.call_id, "time": now, "kind": "callback", "reason": failure, "agent_id": call.agent_id}
        result = {"failure": failure, "wait": wait_ms, "dead_letter": as_text(dead) if failure else None}
        return self._script.ask("callback_tried", bool, id=call.call_id, agent=call.agent_id, **result)

    def dead_callbacks(self, agent_id: str | None, count: int) -> asyncio.Future[list[DeadCallback]]:
        return self._script.ask("dead_letters", list[DeadCallback], agent=agent_id, count=count)

    def redrive(
        self, agent_id: str | None, call_id: str | None, before: int | None, count: int, audit: AuditRecord
    ) -> asyncio.Future[Redriven]:
        """Pass one page's `before` to the next, so that a callback which dies again at once is not taken twice."""
        return self._script.ask(
            "redrive", Redriven, agent=agent_id, id=call_id, before=before, count=count, audit=as_text(audit)
        )

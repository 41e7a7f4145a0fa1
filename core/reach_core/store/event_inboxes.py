"""The operations on subscriptions' inboxes; `lua/event_inbox.lua` and `lua/event_leases.lua` say what each does."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from agent_reach.durations import parse_duration
from reach_core.model.audit import AuditRecord
from reach_core.model.subscriptions import LiveSubscription
from reach_core.store.messages import as_text
from reach_core.store.script import Script

DEFAULT_ATTEMPTS, NO_LIMIT_OF_ITS_OWN = 10, 999
PUSH_LEASE_MS = 120_000
Stretch = tuple[int, int, int]
"""A partition, and the offsets from which and up to which it is to be read."""


class Lease(Struct):
    lease: str = ""
    entries: list[str] = []
    wait: int | None = None


class Verdict(Struct, omit_defaults=True):
    """On events that were not taken. Without a reason, no attempt is used up; without a wait, it grows by itself."""

    reason: str | None = None
    wait: int | None = None
    final: bool = False


class Behind(Struct):
    id: str
    room: int
    stretches: list[Stretch]


class InboxState(Struct):
    lag: int
    in_flight: int
    dead: int


class DeadEvent(Struct):
    entry: str
    time: int
    reason: str


def inbox_settings(subscription: LiveSubscription) -> dict[str, Any]:
    attempts = NO_LIMIT_OF_ITS_OWN if subscription.pushed else DEFAULT_ATTEMPTS
    return {
        "agent": subscription.agent_id,
        "since": subscription.since,
        "pushed": subscription.pushed,
        "attempts": subscription.max_attempts or attempts,
        "lease": PUSH_LEASE_MS if subscription.pushed else parse_duration(subscription.ack_timeout),
    }


class EventInboxes:
    def __init__(self, script: Script) -> None:
        self._ask = script.ask
        self._tell = script.tell

    def fan_out(
        self, partition: int, offsets: list[int], entries: list[str], targets: Mapping[str, list[int]], full: bool
    ) -> asyncio.Future[bool]:
        """`targets` has each inbox's entries by their places, counted from 1."""
        return self._ask(
            "fan_out", bool, partition=partition, offsets=offsets, entries=entries, targets=targets, full=full
        )

    def behind(self, count: int, lease_ms: int) -> asyncio.Future[list[Behind]]:
        return self._ask("inboxes_behind", list[Behind], count=count, lease=lease_ms)

    def catch_up(self, inbox: str, stretch: Stretch, offsets: list[int], entries: list[str]) -> asyncio.Future[bool]:
        bounds = dict(zip(("partition", "from", "to"), stretch, strict=True))
        return self._ask("catch_up", bool, id=inbox, offsets=offsets, entries=entries, **bounds)

    def replay(self, inbox: str, stretches: list[Stretch], audit: AuditRecord) -> asyncio.Future[bool]:
        return self._ask("replay", bool, id=inbox, stretches=stretches, audit=as_text(audit))

    def states(self, inboxes: list[str]) -> asyncio.Future[list[InboxState]]:
        return self._ask("inbox_states", list[InboxState], ids=inboxes)

    def lease(self, inbox: str, reader: str, count: int, attached: bool, one_per_key: bool) -> asyncio.Future[Lease]:
        return self._ask(
            "lease_events", Lease, id=inbox, reader=reader, count=count, attached=attached, one_per_key=one_per_key
        )

    def settle(self, inbox: str, acked: Sequence[str], failed: Sequence[str], verdict: Verdict) -> asyncio.Future[int]:
        """An id that names no current lease is ignored: its event has been settled, or has gone out again."""
        leases: dict[str, dict[str, list[int]]] = defaultdict(lambda: {"acked": [], "failed": []})
        for said, ack_ids in (("acked", acked), ("failed", failed)):
            for ack_id in ack_ids:
                lease, _, place = ack_id.rpartition(".")
                if place.isdecimal() and len(place) < 6:
                    leases[lease][said].append(int(place))
        return self._ask("settle_events", int, id=inbox, leases=leases, verdict=verdict)

    def leave(self, inbox: str, reader: str) -> None:
        self._tell("leave_inbox", id=inbox, reader=reader)

    def due(self, count: int) -> asyncio.Future[list[str]]:
        return self._ask("inboxes_due", list[str], count=count)

    def dead(self, inbox: str, count: int) -> asyncio.Future[list[DeadEvent]]:
        return self._ask("dead_events", list[DeadEvent], id=inbox, count=count)

    def redrive(self, inbox: str, audit: AuditRecord) -> asyncio.Future[int]:
        return self._ask("redrive_events", int, id=inbox, audit=as_text(audit))

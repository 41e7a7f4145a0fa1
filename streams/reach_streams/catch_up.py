"""Refilling from the Kafka log the inboxes that were full, or that are being replayed."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import msgspec

from reach_avro import EVENT, UndecodableRecord
from reach_core.broker.broker import Broker
from reach_core.model.events import GAP_TYPE, Event, new_event
from reach_core.model.policy import may_receive
from reach_core.model.subscriptions import LiveSubscription, data_of, subscription_key
from reach_core.store.event_inboxes import Stretch
from reach_core.store.event_log import EventLog

INBOXES_PER_LOOK, LEASE_MS = 4, 10_000
FEWEST_READ, MOST_READ = 200, 2000
EVENTS_PER_TURN = 200
IDLE_SECONDS = 0.05


class CatchUp:
    def __init__(self, broker: Broker) -> None:
        self._node = broker.node
        self._store = broker.readers.store
        self._thread = ThreadPoolExecutor(1, "catch-up")
        self._log: EventLog | None = None

    async def close(self) -> None:
        if self._log:
            await asyncio.wrap_future(self._thread.submit(self._log.close))
        self._thread.shutdown(wait=False)

    async def look(self) -> float:
        behind = [] if self._node.full else await self._store.behind(INBOXES_PER_LOOK, LEASE_MS)
        if behind:
            await self._node.registry.sync()
        for inbox in behind:
            subscription = self._node.registry.current.subscriptions.get(subscription_key(inbox.id))
            most = min(MOST_READ, max(FEWEST_READ, inbox.room // max(1, len(inbox.stretches))))
            for stretch in inbox.stretches:
                if subscription and subscription.inbox == inbox.id:
                    await self._refill(subscription, stretch, most)
        return 0 if behind else IDLE_SECONDS

    async def _refill(self, subscription: LiveSubscription, stretch: Stretch, most: int) -> None:
        partition, start, _ = stretch
        log = self._log = self._log or EventLog(self._node.settings)
        records = await asyncio.wrap_future(self._thread.submit(log.read, stretch, most))
        found: dict[int, Event] = {}
        reached = start + len(records)
        if not records:
            reached = max(start, (await asyncio.wrap_future(self._thread.submit(log.bounds, partition)))[0])
            if reached > start:
                found[start] = self._gap(subscription, partition, start, reached)
        for offset, value in records:
            if offset % EVENTS_PER_TURN == 0:
                await asyncio.sleep(0)
            with suppress(UndecodableRecord):  # the fan-out has dead-lettered it
                if self._wants(subscription, event := Event(**EVENT.decode(value))):
                    found[offset] = event
        entries = [event.entry for event in found.values()]
        await self._store.catch_up(subscription.inbox, (partition, start, reached), list(found), entries)

    def _wants(self, subscription: LiveSubscription, event: Event) -> bool:
        return (
            subscription.matches_type(event.type)
            and may_receive(self._node.registry.current, subscription.agent_id, event.type)
            and (not subscription.filter or subscription.passes(data_of(event.body)))
        )

    def _gap(self, subscription: LiveSubscription, partition: int, start: int, end: int) -> Event:
        """Says that events expired from the log before the subscription had taken them."""
        data = msgspec.Raw(msgspec.json.encode({"subscription": subscription.name, "missed_at_most": end - start}))
        return new_event(
            "/reach", f"gap-{subscription.since}-{partition}-{start}", GAP_TYPE, data, None, self._node.now()
        )

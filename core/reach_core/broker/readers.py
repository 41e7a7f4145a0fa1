"""Reading a subscription's inbox. Sockets, streams, pulls, webhooks and tool calls are all readers of this kind."""

import asyncio
import os
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import msgspec

from agent_reach.errors import ReachError
from agent_reach.wire_events import Delivery
from reach_core.broker.node import Node
from reach_core.metrics import EVENTS_DELIVERED
from reach_core.model.events import read_entry
from reach_core.model.policy import Identity, check_subscription, standing
from reach_core.model.subscriptions import LiveSubscription
from reach_core.store.event_inboxes import EventInboxes, Verdict
from reach_core.store.messages import Message

LONGEST_SLEEP = 5.0
REFUSED_BY_SUBSCRIBER = Verdict("the subscriber reported a failure")


class Readers:
    """The readers on this node, and the bell that tells them of news."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.store = EventInboxes(node.script)
        self._bells: dict[str, list[asyncio.Event]] = {}
        node.on_mail["events"] = self._ring
        node.registry.on_change.append(self._ring_stale)
        self._open: set[Reader] = set()

    @contextmanager
    def open(self, identity: Identity, subscription: LiveSubscription, attached: bool) -> Iterator["Reader"]:
        """What an `attached` reader has not settled goes back, at no cost in attempts, when it or its node is gone."""
        reader = Reader(self, identity, subscription, attached)
        bells = self._bells.setdefault(subscription.inbox, [])
        bells.append(reader.bell)
        self._open.add(reader)
        try:
            yield reader
        finally:
            self._open.remove(reader)
            bells.remove(reader.bell)
            if not bells:
                del self._bells[subscription.inbox]
            if attached:
                self.store.leave(subscription.inbox, reader.id)

    def settle(self, inbox: str, acked: Sequence[str], failed: Sequence[str]) -> asyncio.Future[int]:
        return self.store.settle(inbox, acked, failed, REFUSED_BY_SUBSCRIBER)

    def _ring(self, message: Message) -> None:
        bells = self._bells.get(message.id, [])
        for bell in random.sample(bells, len(bells)):  # whoever wakes first gets the events
            bell.set()

    def _ring_stale(self) -> None:
        for reader in self._open:
            try:
                reader.check()
            except ReachError:
                reader.bell.set()


class Reader:
    def __init__(self, readers: Readers, identity: Identity, subscription: LiveSubscription, attached: bool) -> None:
        self.id = os.urandom(8).hex()
        self.bell = asyncio.Event()
        self.subscription = subscription
        self._readers = readers
        self._identity = identity
        self._attached = attached

    def check(self) -> None:
        """Raises once the subscription is gone or delivers another way, or its agent may no longer have it."""
        registry, known = self._readers.node.registry.current, self.subscription
        current = registry.subscriptions.get(known.key)
        if current is None or current.inbox != known.inbox or current.pushed != known.pushed:
            raise ReachError(
                "not_found", f"the subscription {known.name} has been deleted, or now delivers another way"
            )
        check_subscription(standing(registry, self._identity), current)
        self.subscription = current

    async def next(self, window: int, wait: float) -> list[Delivery]:
        """Events as soon as there are any, so that at most `window` are unsettled; none after `wait` seconds."""
        loop, node = asyncio.get_running_loop(), self._readers.node
        give_up = loop.time() + wait
        while True:
            if not node.registry.fresh:
                await node.registry.sync()
            self.check()
            self.bell.clear()
            inbox, pushed = self.subscription.inbox, self.subscription.pushed
            lease = await self._readers.store.lease(inbox, self.id, window, self._attached, one_per_key=pushed)
            if lease.entries:
                EVENTS_DELIVERED.inc(len(lease.entries))
                return [
                    Delivery(f"{lease.lease}.{place}", failures + 1, msgspec.Raw(body))
                    for place, (failures, body) in enumerate(map(read_entry, lease.entries), 1)
                ]
            if (left := give_up - loop.time()) <= 0:
                return []
            with suppress(TimeoutError):
                async with asyncio.timeout(min(left, LONGEST_SLEEP, (lease.wait or float("inf")) / 1000)):
                    await self.bell.wait()

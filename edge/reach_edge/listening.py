"""Reading subscriptions on a socket."""

import asyncio
from collections.abc import Callable

from agent_reach.errors import ReachError
from agent_reach.wire_events import Acks, Deliveries, Listen
from reach_core.model.policy import Identity
from reach_core.model.subscriptions import LiveSubscription
from reach_edge.edge import Edge

MOST_SUBSCRIPTIONS = 1000


class Listening:
    """The subscriptions that one socket reads."""

    def __init__(self, edge: Edge, deliver: Callable[[Deliveries], None], fail: Callable[[str, ReachError], None]):
        self._edge = edge
        self._deliver, self._fail = deliver, fail
        self._reading: dict[str, tuple[str, asyncio.Task[None]]] = {}
        self._closed = False

    async def start(self, identity: Identity, asked: Listen) -> None:
        subscription = await self._edge.subscriptions.find_readable(identity, asked.subscription)
        self.stop(subscription.name)
        if len(self._reading) >= MOST_SUBSCRIPTIONS:
            raise ReachError("too_large", f"one socket may read {MOST_SUBSCRIPTIONS} subscriptions")
        if not self._closed:
            task = self._edge.node.tasks.spawn(self._read(identity, subscription, asked.max_in_flight))
            self._reading[subscription.name] = subscription.inbox, task

    def settle(self, acks: Acks) -> None:
        if reading := self._reading.get(acks.subscription or ""):
            self._edge.broker.readers.settle(reading[0], acks.ack_ids, acks.failed_ids)

    def stop(self, name: str) -> None:
        if reading := self._reading.pop(name, None):
            reading[1].cancel()

    def close(self) -> None:
        self._closed = True
        for name in list(self._reading):
            self.stop(name)

    async def _read(self, identity: Identity, subscription: LiveSubscription, window: int) -> None:
        with self._edge.broker.readers.open(identity, subscription, attached=True) as reader:
            try:
                while True:
                    self._deliver(Deliveries(subscription.name, await reader.next(window, float("inf"))))
            except ReachError as error:
                del self._reading[subscription.name]
                self._fail(subscription.name, error)

"""The fan-out: puts each event of `reach.events` in the inboxes of the subscriptions that it matches."""

import asyncio
from collections import defaultdict
from functools import partial

from reach_avro import EVENT, UndecodableRecord
from reach_core.broker.broker import Broker
from reach_core.gatherer import Gatherer
from reach_core.model.events import Event
from reach_core.model.policy import may_receive
from reach_core.model.registry import Registry
from reach_core.model.subscriptions import SubscriptionIndex
from reach_streams.consumer import Record
from reach_streams.journal import Journal
from reach_streams.runner import Work

EVENTS_PER_OPERATION, BYTES_PER_OPERATION = 500, 2 << 20
AT_ONCE = 1_000_000  # the work only joins a batch, so nothing need wait for it

_Logged = tuple[int, int, Event]


class _Load:
    """What one operation takes to Redis: each event once, and for each inbox which of them it gets."""

    def __init__(self) -> None:
        self.offsets: list[int] = []
        self.entries: list[str] = []
        self.targets: dict[str, list[int]] = defaultdict(list)
        self._bytes = 0

    def add(self, offset: int, event: Event, inboxes: list[str]) -> None:
        if self.offsets and offset <= self.offsets[-1]:  # the partition was taken away and given back meanwhile
            return
        self.offsets.append(offset)
        self.entries.append(event.entry)
        self._bytes += len(event.body) * len(inboxes)
        for inbox in inboxes:
            self.targets[inbox].append(len(self.entries))

    @property
    def is_full(self) -> bool:
        return len(self.entries) >= EVENTS_PER_OPERATION or self._bytes >= BYTES_PER_OPERATION


class Fanout:
    def __init__(self, broker: Broker, journal: Journal) -> None:
        self.gatherer = Gatherer(self._fan_out)
        self._node = broker.node
        self._store = broker.readers.store
        self._journal = journal
        self._indexed = Registry()
        self._index = SubscriptionIndex((), lambda agent_id, type: False)

    def plan(self, record: Record, owned_since: int) -> Work:
        try:
            event = Event(**EVENT.decode(record.value))
        except UndecodableRecord as error:
            return Work(None, AT_ONCE, partial(self._journal.dead_letter, "events", record, str(error)))
        return Work(None, AT_ONCE, partial(self._add, (record.partition, record.offset, event)))

    async def _add(self, logged: _Logged) -> asyncio.Future[None]:
        return self.gatherer.add(logged)

    async def _fan_out(self, logged: list[_Logged]) -> None:
        if max(event.registry_version for _, _, event in logged) > self._node.registry.current.version:
            await self._node.registry.sync()
        self._refresh_index()
        loads: dict[int, _Load] = {}
        for partition, offset, event in logged:
            matches = self._index.match(event.type, event.body)
            if inboxes := [each.inbox for each in matches if each.since <= event.registry_version]:
                load = loads.get(partition) or loads.setdefault(partition, _Load())
                load.add(offset, event, inboxes)
                if load.is_full:
                    await self._put(partition, loads.pop(partition))
        await asyncio.gather(*(self._put(partition, load) for partition, load in loads.items()))

    def _put(self, partition: int, load: _Load) -> asyncio.Future[bool]:
        return self._store.fan_out(partition, load.offsets, load.entries, load.targets, bool(self._node.full))

    def _refresh_index(self) -> None:
        registry, indexed = self._node.registry.current, self._indexed
        if registry.subscriptions is not indexed.subscriptions or registry.agents is not indexed.agents:
            self._indexed, self._index = (
                registry,
                SubscriptionIndex(registry.subscriptions.values(), partial(may_receive, registry)),
            )

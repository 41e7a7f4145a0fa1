"""Accepting events from agents."""

import asyncio
import os
from collections.abc import Sequence
from functools import partial

import msgspec

from agent_reach.errors import ErrorInfo, ReachError
from agent_reach.wire_events import Publication, Receipt
from reach_core.broker.broker import Broker
from reach_core.broker.node import redis_is_down
from reach_core.broker.refusals import DRAINING, closed
from reach_core.gatherer import Gatherer
from reach_core.metrics import EVENTS_PUBLISHED
from reach_core.model.events import Event, check_hops, new_event
from reach_core.model.params import Params
from reach_core.model.policy import Identity, check_publish
from reach_core.store.event_log import event_record

_decode = msgspec.json.Decoder(Publication).decode
_Batch = tuple[list[Event], list[Receipt], asyncio.Future[list[Receipt]]]


class Publisher:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._node = broker.node
        self._settings = broker.node.settings
        self._gatherer = Gatherer(self._send)
        self._events = self._bytes = 0
        broker.node.tasks.repeat(self._gatherer.step)

    def publish(self, identity: Identity, publications: Sequence[bytes | msgspec.Raw]) -> asyncio.Future[list[Receipt]]:
        """Take their places in order now. The future has a receipt for each once Kafka has those that were accepted."""
        if self._broker.draining:
            raise ReachError.of(DRAINING)
        if not self._node.ready:
            raise redis_is_down()
        if not self._broker.forwarder.producer.reachable:
            raise ReachError("unavailable", "the broker cannot reach Kafka, so it takes no events", retry_after_ms=1000)
        if self._events >= self._settings.max_node_calls or self._bytes >= self._settings.max_node_bytes:
            raise ReachError.of(closed("this edge"))
        events, receipts = [], []
        for publication in publications:
            try:
                id, event = self._check(identity, publication)
            except ReachError as error:
                self._broker.trail.keep(
                    self._broker.trail.record("refusal", identity, outcome=error.code, detail="publish")
                )
                receipts.append(Receipt(error=error.info))
            else:
                events.append(event)
                receipts.append(Receipt(id))
        done: asyncio.Future[list[Receipt]] = asyncio.get_running_loop().create_future()
        self._count(events, +1)
        self._gatherer.add((events, receipts, done))
        return done

    def _check(self, identity: Identity, text: bytes | msgspec.Raw) -> tuple[str, Event]:
        if len(text) > (limit := self._settings.max_event_bytes):
            raise ReachError("too_large", f"the event is over the limit of {limit} bytes")
        Params(bytes(text), self._settings.max_json_depth + 1, "the event")
        try:
            asked = _decode(text)
        except msgspec.DecodeError as error:
            raise ReachError("bad_request", f"the event is malformed: {error}") from None
        check_publish(self._node.registry.current, identity, asked.type)
        check_hops(asked.hops, self._settings.max_hops)
        id, key = asked.id or f"evt_{os.urandom(12).hex()}", None if asked.key is None else str(asked.key)
        source = f"/agents/{identity.agent_id}"
        return id, new_event(source, id, asked.type, asked.data, key, self._node.now(), asked.trace_id, asked.hops)

    async def _send(self, batches: list[_Batch]) -> None:
        # With the very latest version, an event reaches every subscription that was answered before it, on any edge.
        await self._node.registry.sync()
        version = self._node.registry.current.version
        for batch in batches:
            for event in batch[0]:
                event.registry_version = version
            sent = self._broker.forwarder.producer.send_all(map(event_record, batch[0]))
            sent.add_done_callback(partial(self._answer, *batch))

    def _answer(
        self,
        events: list[Event],
        receipts: list[Receipt],
        done: asyncio.Future[list[Receipt]],
        sent: asyncio.Future[None],
    ) -> None:
        self._count(events, -1)
        if failure := sent.exception():
            error = ErrorInfo("unavailable", f"Kafka did not confirm the event, but may have it: {failure}", True, 1000)
            receipts = [Receipt(each.id, each.error or error) for each in receipts]
        else:
            EVENTS_PUBLISHED.inc(len(events))
        if not done.done():
            done.set_result(receipts)

    def _count(self, events: list[Event], sign: int) -> None:
        self._events += sign * len(events)
        self._bytes += sign * sum(len(event.body) for event in events)

"""Moving the outbox from Redis to Kafka. A crash in between repeats records, which readers merge by id."""

import asyncio

import msgspec
from msgspec.structs import replace

from reach_avro import DEAD_LETTER, REGISTRY_CHANGE
from reach_core.broker.node import Node
from reach_core.model.audit import AuditRecord
from reach_core.model.events import Event
from reach_core.store.event_log import event_record
from reach_core.store.outbox import Outbox
from reach_core.store.producer import Producer, Record
from reach_streams.journal import GATHER_SECONDS, audit_record

ENTRIES_PER_MOVE = 200
RECORDS_PER_TURN = 100

_decode_audit = msgspec.json.Decoder(AuditRecord).decode


class OutboxMover:
    def __init__(self, node: Node, producer: Producer) -> None:
        self._outbox = Outbox(node.settings, node.script)
        self._producer = producer

    async def close(self) -> None:
        await self._outbox.close()

    async def move(self) -> float:
        if not (self._producer.reachable and await self._outbox.is_my_duty()):
            return 0.25
        entries, position = await self._outbox.oldest(ENTRIES_PER_MOVE)
        if not entries:
            return 0
        records: list[Record] = []
        for start in range(0, len(entries), RECORDS_PER_TURN):
            records += [_to_kafka(*entry) for entry in entries[start : start + RECORDS_PER_TURN]]
            await asyncio.sleep(0)  # calls must not wait behind a backlog of audit
        await self._producer.send_all(records)
        await self._outbox.moved(position)
        return 0 if len(entries) >= ENTRIES_PER_MOVE else GATHER_SECONDS


def _to_kafka(topic: str, text: str) -> Record:
    if topic == "audit":
        return audit_record(_decode_audit(text))
    if topic == "events":
        version, _, text = text.partition(" ")
        return event_record(replace(msgspec.json.decode(text, type=Event), registry_version=int(version)))
    record = msgspec.json.decode(text)
    if topic == "registry":
        return topic, record["entry"], REGISTRY_CHANGE.encode(record)
    return topic, record["id"], DEAD_LETTER.encode(record | {"value": record.get("value", "").encode()})

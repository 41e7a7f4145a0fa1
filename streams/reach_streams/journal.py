"""Getting records into Kafka for certain, in batches."""

import asyncio

from msgspec.structs import asdict

from reach_avro import AUDIT, DEAD_LETTER
from reach_core.broker.node import Node
from reach_core.gatherer import Gatherer
from reach_core.logs import log
from reach_core.metrics import POISON
from reach_core.model.audit import AuditRecord
from reach_core.store.kafka import topic_name
from reach_core.store.producer import Producer, Record
from reach_streams import consumer

GATHER_SECONDS = 0.05
RECORDS_PER_SEND = 2000


def audit_record(record: AuditRecord) -> Record:
    return "audit", record.agent_id, AUDIT.encode(asdict(record))


class Journal(Gatherer[Record]):
    """What is added is sent again and again until Kafka has it."""

    def __init__(self, node: Node) -> None:
        super().__init__(self._send, GATHER_SECONDS)
        self.producer = Producer(node.settings, linger_ms=5)
        self._node = node

    async def dead_letter(self, topic: str, record: consumer.Record, reason: str) -> asyncio.Future[None]:
        where = f"{topic_name(self._node.settings, topic)}:{record.partition}:{record.offset}"
        log.error("an undecodable record goes to the dead-letter topic", record=where, reason=reason)
        POISON.inc()
        letter = {"id": where, "time": self._node.now(), "kind": "poison", "reason": reason}
        return self.add(("dlq", where, DEAD_LETTER.encode(letter | {"value": record.value[: 4 << 20]})))

    async def _send(self, records: list[Record]) -> None:
        while records:
            await self.producer.send_all(records[:RECORDS_PER_SEND])
            del records[:RECORDS_PER_SEND]

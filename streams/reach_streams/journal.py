"""Getting records into Kafka for certain, in batches."""

import asyncio

from msgspec.structs import asdict

from reach_avro import AUDIT
from reach_core.model.audit import AuditRecord
from reach_core.settings import Settings
from reach_core.store.producer import Producer, Record

GATHER_SECONDS = 0.05
RECORDS_PER_SEND = 2000


def audit_record(record: AuditRecord) -> Record:
    return "audit", record.agent_id, AUDIT.encode(asdict(record))


class Journal:
    """What is added is sent again and again until Kafka has it."""

    def __init__(self, settings: Settings) -> None:
        self.producer = Producer(settings, linger_ms=5)
        self._gathering: list[Record] = []
        self._gathered = asyncio.get_running_loop().create_future()
        self._sending: list[Record] = []
        self._sent = self._gathered

    def add(self, record: Record) -> asyncio.Future[None]:
        """The future, which many records share, says when it is safe."""
        self._gathering.append(record)
        return self._gathered

    async def flush(self) -> float:
        if not self._sending:
            if not self._gathering:
                return GATHER_SECONDS
            self._sending, self._sent = self._gathering, self._gathered
            self._gathering, self._gathered = [], asyncio.get_running_loop().create_future()
        while self._sending:
            await self.producer.send_all(self._sending[:RECORDS_PER_SEND])
            del self._sending[:RECORDS_PER_SEND]
        self._sent.set_result(None)
        return GATHER_SECONDS

"""A batch's record and the operations on it; `lua/batches.lua` says what each does."""

import asyncio
from collections.abc import AsyncIterator, Collection

import msgspec
from msgspec import Struct

from reach_core.model.audit import AuditRecord
from reach_core.store.blobs import Blobs
from reach_core.store.messages import as_text
from reach_core.store.script import Script


class BatchSpec(Struct):
    """What each item's call is made from."""

    tool_name: str
    concurrency: int
    trace_id: str
    key_id: str
    tags: list[str] | None
    on_behalf_of: str | None
    request_id: str | None = None


class Batch(Struct, omit_defaults=True):
    id: str
    agent: str
    folder: str
    spec: str
    fingerprint: str
    total: int
    deadline: int
    round: int
    """How many times its failures have been retried."""
    request: str | None = None
    state: str = ""
    token: str | None = None
    cursor: int = 0
    """How many outcomes of this round are in saved parts."""
    saved: str = "{}"
    """Their number by state."""
    counts: str = "{}"
    """The same for every item that has ended."""
    resumed: bool = False
    """An earlier runner may have made calls beyond the cursor."""
    cancelling: bool = False
    paused: bool = False

    def read_spec(self) -> BatchSpec:
        return msgspec.json.decode(self.spec, type=BatchSpec)

    @property
    def input_path(self) -> str:
        return f"{self.folder}/input"


class Checkpoint(Struct, omit_defaults=True):
    counts: str
    paused: bool
    part: str | None = None
    cursor: int | None = None
    saved: str | None = None
    forget: list[str] | None = None
    any_failed: bool = False
    state: str | None = None
    audit: str | None = None


class BatchAnswer(Struct):
    batch: Batch | None = None
    refusal: str | None = None


def part_name(first_index: int, token: str) -> str:
    """The token keeps a superseded runner from overwriting its successor's part."""
    return f"{first_index}-{token}"


def part_path(batch: Batch, round: int, part: str) -> str:
    return f"{batch.folder}/round{round}-{part}"


class BatchStore:
    def __init__(self, script: Script, blobs: Blobs) -> None:
        self._ask = script.ask
        self._blobs = blobs

    def create(self, batch: Batch, most: int, audit: AuditRecord) -> asyncio.Future[BatchAnswer]:
        return self._ask("batch_create", BatchAnswer, batch=batch, most=most, audit=as_text(audit))

    def get(self, batch_id: str, agent_id: str | None) -> asyncio.Future[BatchAnswer]:
        return self._ask("batch_get", BatchAnswer, id=batch_id, agent=agent_id)

    def cancel(self, batch_id: str, agent_id: str | None, audit: AuditRecord) -> asyncio.Future[BatchAnswer]:
        return self._ask("batch_cancel", BatchAnswer, id=batch_id, agent=agent_id, audit=as_text(audit))

    def retry(
        self, batch: Batch, spec: BatchSpec, deadline: int, most: int, audit: AuditRecord
    ) -> asyncio.Future[BatchAnswer]:
        anew = {"spec": as_text(spec), "deadline": deadline, "most": most, "audit": as_text(audit)}
        return self._ask("batch_retry", BatchAnswer, id=batch.id, **anew)

    def take(self, running: Collection[str]) -> asyncio.Future[BatchAnswer]:
        return self._ask("batch_take", BatchAnswer, running=dict.fromkeys(running, True))

    def save(self, batch: Batch, checkpoint: Checkpoint, keep_ms: int) -> asyncio.Future[BatchAnswer]:
        fields = msgspec.structs.asdict(checkpoint)
        return self._ask("batch_save", BatchAnswer, id=batch.id, token=batch.token, keep=keep_ms, **fields)

    async def outcomes(self, batch: Batch, round: int, offset: int) -> AsyncIterator[bytes]:
        """The saved lines of a round, from item `offset` on."""
        parts = await self._ask("batch_parts", list[str], id=batch.id, round=round)
        starts = [int(part.partition("-")[0]) for part in parts]
        for part, index, next_start in zip(parts, starts, [*starts[1:], batch.total], strict=False):
            if next_start > offset:
                async for line in self._blobs.lines(part_path(batch, round, part)):
                    if index >= offset:
                        yield line
                    index += 1

"""Starting, inspecting, cancelling and retrying batches. A stream processor runs them."""

import asyncio
import hashlib
import os
from collections.abc import AsyncIterator

import msgspec

from agent_reach.durations import format_duration
from agent_reach.errors import ReachError
from agent_reach.wire import BatchItem, BatchOptions, BatchView, new_trace_id
from reach_core.broker.broker import Broker
from reach_core.broker.records import owner_filter
from reach_core.broker.refusals import closed
from reach_core.broker.views import absolute
from reach_core.model.audit import AuditRecord
from reach_core.model.params import canonical, digest
from reach_core.model.policy import Identity, authorise, narrow, require_role
from reach_core.store.batches import Batch, BatchAnswer, BatchSpec, BatchStore
from reach_core.store.blobs import folder_of
from reach_core.store.messages import as_text

READS_AT_ONCE, WRITES_AT_ONCE = 32, 1
UPLOAD_KEPT_MS = 3_600_000 * 6
POLL_SECONDS = 0.05
CHUNK_BYTES = 256 << 10


class Batches:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._node = broker.node
        self._settings = broker.node.settings
        self._store = BatchStore(broker.node.script, broker.node.blobs)

    async def start(self, identity: Identity, options: BatchOptions, items: AsyncIterator[list[bytes]]) -> BatchView:
        """`items` gives one-line JSON texts, some at a time. They are checked one by one, when their turn comes."""
        registry = self._node.registry.current
        require_role(identity, "agent")
        identity = narrow(
            registry, identity, None if options.tags is None else list(filter(None, options.tags.split(",")))
        )
        tool = authorise(registry, identity, options.tool_name)
        if (options.timeout_ms or 0) > self._settings.max_deadline:
            raise ReachError(
                "too_large", f"timeout_ms is over the limit of {format_duration(self._settings.max_deadline)}"
            )
        if self._node.full:
            error = closed(self._node.full)
            error.already_started = options.request_id is not None  # it may be the repeat of a batch that runs
            raise ReachError.of(error)
        concurrency = options.concurrency or (READS_AT_ONCE if tool.effect == "read" else WRITES_AT_ONCE)
        trace_id = new_trace_id(identity.agent_id)
        spec = BatchSpec(
            tool.name, concurrency, trace_id, identity.key_id, identity.tags, options.on_behalf_of, options.request_id
        )
        batch_id = f"batch_{os.urandom(12).hex()}"
        batch = Batch(batch_id, identity.agent_id, folder_of(identity.agent_id, batch_id), as_text(spec), "", 0, 0, 0)
        if options.request_id:
            batch.request = digest(canonical((identity.agent_id, options.request_id)))
        await self._upload(batch, self._measured(batch, spec, items))
        batch.deadline = self._node.now() + (options.timeout_ms or self._settings.max_deadline)
        audit = self._audit(identity, batch, f"start with {batch.total} items")
        answer = await self._opening(self._store.create(batch, self._settings.max_open_batches, audit))
        if not (answer.batch and answer.batch.id == batch.id):
            self._node.blobs.discard(batch.folder)
        return _view(self._found(answer))

    async def get(self, identity: Identity, batch_id: str, wait: float = 0) -> BatchView:
        loop = asyncio.get_running_loop()
        began = loop.time()
        while (batch := await self._fetch(identity, batch_id)).state == "running":
            waited = loop.time() - began
            if waited >= wait or self._broker.draining:
                break
            await asyncio.sleep(min(wait - waited, max(POLL_SECONDS, waited / 50)))
        return _view(batch)

    async def cancel(self, identity: Identity, batch_id: str) -> BatchView:
        batch = await self._fetch(identity, batch_id)
        await self._node.soon(self._store.cancel(batch_id, batch.agent, self._audit(identity, batch, "cancel")))
        return await self.get(identity, batch_id, wait=2)

    async def retry(self, identity: Identity, batch_id: str) -> BatchView:
        batch = await self._fetch(identity, batch_id)
        spec = batch.read_spec()
        spec.key_id = identity.key_id  # the first key may have been rotated out since
        deadline, audit = self._node.now() + self._settings.max_deadline, self._audit(identity, batch, "retry")
        answer = await self._opening(self._store.retry(batch, spec, deadline, self._settings.max_open_batches, audit))
        return _view(self._found(answer))

    async def items(self, identity: Identity, batch_id: str, offset: int) -> AsyncIterator[bytes]:
        """JSON Lines, in input order. Whether the batch exists is known before the first chunk is asked for."""
        return self._chunks(await self._fetch(identity, batch_id), offset)

    async def _chunks(self, batch: Batch, offset: int) -> AsyncIterator[bytes]:
        chunk = bytearray()
        async for line in self._store.outcomes(batch, batch.round, offset):
            if b'"result_ref":' in line:
                item = msgspec.json.decode(line, type=BatchItem)
                item.result_ref = absolute(self._settings.base_url, item.result_ref)
                line = msgspec.json.encode(item)
            chunk += line + b"\n"
            if len(chunk) >= CHUNK_BYTES:
                yield bytes(chunk)
                chunk.clear()
        yield bytes(chunk)

    async def _upload(self, batch: Batch, content: AsyncIterator[bytes]) -> None:
        blobs = self._node.blobs
        try:
            await self._node.soon(blobs.keep(batch.folder, UPLOAD_KEPT_MS))
            await blobs.write(batch.input_path, content)
        except ReachError as error:
            blobs.discard(batch.folder)
            error.already_started = error.code == "unavailable" and batch.request is not None  # it may be a repeat
            raise

    async def _opening(self, asked: asyncio.Future[BatchAnswer]) -> BatchAnswer:
        """An operation that Redis did not answer in time may still take effect."""
        try:
            return await self._node.soon(asked)
        except ReachError:
            message = "Redis did not answer, so the batch may start when it is back; ask again with the same id"
            raise ReachError("unavailable", message, already_started=True, retry_after_ms=1000) from None

    async def _measured(self, batch: Batch, spec: BatchSpec, items: AsyncIterator[list[bytes]]) -> AsyncIterator[bytes]:
        """Pass the items on, filling in the batch's total and fingerprint."""
        settings, size = self._settings, 0
        fingerprint = hashlib.blake2b(canonical((spec.tool_name, spec.on_behalf_of)), digest_size=16)
        async for some in items:
            chunk = b"".join(line + b"\n" for line in some)
            batch.total, size = batch.total + len(some), size + len(chunk)
            if batch.total > settings.max_batch_items or size > settings.max_batch_bytes:
                limit = f"{settings.max_batch_items} items or {settings.max_batch_bytes} bytes"
                raise ReachError("too_large", f"the batch is over the limit of {limit}; split it")
            if max(map(len, some), default=0) > settings.max_envelope_bytes:
                raise ReachError("too_large", f"an item is over the limit of {settings.max_envelope_bytes} bytes")
            fingerprint.update(chunk)
            yield chunk
        batch.fingerprint = fingerprint.hexdigest()

    def _audit(self, identity: Identity, batch: Batch, detail: str) -> AuditRecord:
        spec = batch.read_spec()
        about = {"batch_id": batch.id, "tool_name": spec.tool_name, "trace_id": spec.trace_id}
        return self._broker.trail.record("batch", identity, detail=detail, **about)

    async def _fetch(self, identity: Identity, batch_id: str) -> Batch:
        return self._found(await self._node.soon(self._store.get(batch_id, owner_filter(identity))))

    def _found(self, answer: BatchAnswer) -> Batch:
        if answer.batch:
            return answer.batch
        most = self._settings.max_open_batches
        raise {
            "not_found": ReachError("not_found", "there is no such batch of yours; a batch expires as calls do"),
            "conflict": ReachError("conflict", "request_id names a batch with another tool or other items"),
            "running": ReachError("conflict", "the batch is still running; wait for it, or cancel it"),
            "backlog_full": ReachError("backlog_full", f"the agent has {most} batches running, which is the limit"),
        }[answer.refusal or ""]


def _view(batch: Batch) -> BatchView:
    spec, counts = batch.read_spec(), msgspec.json.decode(batch.counts, type=dict[str, int])
    return BatchView(
        batch_id=batch.id,
        tool_name=spec.tool_name,
        state=batch.state,
        total=batch.total,
        succeeded=counts.get("succeeded", 0),
        failed=counts.get("failed", 0) + counts.get("unknown", 0),
        unknown=counts.get("unknown", 0),
        cancelled=counts.get("cancelled", 0),
        paused=batch.paused,
        request_id=spec.request_id,
        trace_id=spec.trace_id,
    )

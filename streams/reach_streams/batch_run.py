"""Running one batch: a window of ordinary calls moves over its input, and their outcomes are saved behind it.

An item's call id comes from its place, so after a crash the items beyond the cursor join the calls already made.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

import msgspec

from agent_reach.errors import ErrorInfo, ReachError
from agent_reach.wire import BatchItem, CallRequest
from reach_core.broker.broker import Broker
from reach_core.broker.records import Records
from reach_core.broker.refusals import refusal_error
from reach_core.model.call import Call, Outcome, failed
from reach_core.model.policy import Identity
from reach_core.store.batches import Batch, BatchStore, Checkpoint, part_name, part_path
from reach_core.store.messages import Message, as_text
from reach_streams.batch_output import MOST_UNSAVED_ITEMS, BatchOutput

REPORT_SECONDS, SAVE_SECONDS = 0.25, 2.0
ITEMS_PER_TURN = 32
CONSIDERATE_FOR_SECONDS, CONSIDERATE_PAUSE_SECONDS = 1.0, 0.002
LONGEST_PAUSE_MS = 10_000
MOST_OPEN_BYTES = 32 << 20
_CANCELLED = ErrorInfo("cancelled", "the batch was cancelled before this item started", False)
_TOO_LATE = ErrorInfo("timeout", "the batch reached its deadline before this item started", False)


class Superseded(Exception):
    """Another stream processor has taken the batch over."""


class BatchRun:
    def __init__(self, broker: Broker, store: BatchStore, batch: Batch) -> None:
        self._broker = broker
        self._node = broker.node
        self._ledger = broker.ledger
        self._store = store
        self._batch = batch
        self._spec = spec = batch.read_spec()
        self._identity = Identity("agent", batch.agent, spec.key_id, spec.tags)
        self._output = BatchOutput(batch.cursor, msgspec.json.decode(batch.saved))
        self._maybe_made_below = batch.cursor + MOST_UNSAVED_ITEMS if batch.resumed else 0
        self._open: dict[int, partial[None]] = {}
        self._joined: dict[int, str] = {}
        """The earlier calls that items repeat, by the tool's idempotency_key."""
        tool = self._node.registry.current.tools.get(spec.tool_name)
        self._keyed = bool(tool and tool.idempotency_key)
        """Such records outlive the batch's need of them, so that later calls can be told to be repeats."""
        self._sizes: dict[int, int] = {}
        self._open_bytes = 0
        self._window = 1
        self._cancelling = batch.cancelling
        self._fed_all = False
        self._paused = False
        self._outages = 0
        self._held_until = 0
        self._moved = asyncio.Event()
        self._save_now = asyncio.Event()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(self._feed())
                group.create_task(self._keep_saving())
        finally:
            for index, listener in self._open.items():
                self._ledger.unlisten(self._joined.get(index) or self._call_id(index), listener)
            self._open.clear()

    def _call_id(self, index: int) -> str:
        return f"{self._batch.id}_{self._batch.round}_{index}"

    async def _inputs(self) -> AsyncIterator[tuple[int, bytes, BatchItem | None]]:
        """Each item beyond the cursor, with its outcome in the round before."""
        batch, index = self._batch, 0
        earlier = self._store.outcomes(batch, batch.round - 1, batch.cursor) if batch.round else None
        async for line in self._node.blobs.lines(batch.input_path):
            if index >= batch.cursor:
                yield index, line, msgspec.json.decode(await anext(earlier), type=BatchItem) if earlier else None
            index += 1

    async def _feed(self) -> None:
        loop, executor = asyncio.get_running_loop(), self._broker.executor
        async for index, params, earlier in self._inputs():
            # A batch to a quick tool would fill the loop, and every step of a waiting call would queue behind it.
            if loop.time() - executor.last_waiting_call < CONSIDERATE_FOR_SECONDS:
                await asyncio.sleep(CONSIDERATE_PAUSE_SECONDS)
            elif index % ITEMS_PER_TURN == 0:
                await asyncio.sleep(0)
            settled = earlier if earlier and earlier.state in ("succeeded", "unknown") else None
            while not (self._output.has_room_for(index) and (settled or self._cancelling or self._may_start())):
                self._moved.clear()
                await self._moved.wait()
            if settled:
                self._add(settled)
            elif (refusal := self._start(index, params)) and not await self._adopt(index):
                not_retried = earlier if refusal is _CANCELLED or refusal is _TOO_LATE else None
                self._add(not_retried or _item(index, None, failed(refusal)))
        self._fed_all = True
        self._save_now.set()

    def _may_start(self) -> bool:
        has_room = len(self._open) < self._window and self._open_bytes < MOST_OPEN_BYTES
        is_held = self._outages and self._node.now() < self._held_until
        return has_room and not is_held and self._node.ready and not self._node.full

    def _hold_back(self) -> None:
        """An item that met an outage and could not be sent again is spent, so the next go one to a growing pause."""
        if self._outages:
            self._held_until = self._node.now() + min(LONGEST_PAUSE_MS, 100 << min(self._outages, 10))

    def _start(self, index: int, params: bytes) -> ErrorInfo | None:
        """Admit an item, or say why not."""
        spec, left = self._spec, self._batch.deadline - self._node.now()
        if self._cancelling or left <= 0:
            return _CANCELLED if self._cancelling else _TOO_LATE
        call_id = self._call_id(index)
        timeout = min(left, self._node.settings.max_deadline)
        request = CallRequest(spec.tool_name, msgspec.Raw(params), None, "submit", timeout, trace_id=spec.trace_id)
        request.on_behalf_of = spec.on_behalf_of
        try:
            admitted = self._broker.admission.check(self._identity, request, self._batch.id)
        except ReachError as error:
            self._broker.trail.refused(self._identity, request, error.info, self._batch.id)
            return error.info
        call, tool, terms = admitted.call, admitted.tool, admitted.terms
        call.call_id, terms.batch_token = call_id, self._batch.token
        call.request_id = call.request_id if terms.derived else call_id
        self._keyed = self._keyed or terms.derived
        terms.keep_ms += left  # the record must outlast any outage, until a saved part speaks for it
        # One place of max_in_flight is left to callers who wait.
        self._window = min(spec.concurrency, max(1, (tool.max_in_flight or spec.concurrency + 1) - 1))
        if not tool.order_by:  # else items share their key's lane with every other call
            call.lane, terms.width = self._batch.id, self._window
            if tool.effect == "read" and not tool.long_running:
                self._window *= 2  # a line at the lane, so that each finish starts the next in the same round trip
        self._open[index], self._sizes[index] = partial(self._on_update, index), len(params)
        self._open_bytes += len(params)
        self._hold_back()
        self._ledger.admit(call, terms).add_done_callback(partial(self._on_admitted, index, call))
        return None

    async def _adopt(self, index: int) -> bool:
        """Follow the call that an earlier runner made for an item, if there is one."""
        if index >= self._maybe_made_below:
            return False
        record = await self._ledger.store.get(self._call_id(index), watch=True)
        if not record.refusal:
            self._open[index] = partial(self._on_update, index)
            self._follow(index, record)
        return not record.refusal

    def _on_admitted(self, index: int, call: Call, admitted: asyncio.Future[Message]) -> None:
        record = admitted.result()
        if index not in self._open or record.refusal == "superseded":  # the next save finds that out too
            return
        if record.refusal:
            self._on_update(index, "failed", failed(refusal_error(self._node.settings, call, record)), None)
        else:
            self._follow(index, record)

    def _follow(self, index: int, record: Message) -> None:
        if record.id != self._call_id(index):
            self._joined[index] = record.id
        if record.phase:
            self._ledger.listen(record.id, self._open[index])
        else:
            self._on_update(index, record.state, record.read_outcome(), None)

    def _on_update(self, index: int, state: str, outcome: Outcome | None, progress: float | None) -> None:
        if outcome is None:
            self._paused = self._paused or state == "queued"  # it went back to its lane, to wait for the tool
            return
        del self._open[index]
        self._open_bytes -= self._sizes.pop(index, 0)
        self._outages = self._outages + 1 if _met_an_outage(outcome) else 0
        self._hold_back()
        self._paused = self._outages > 0
        self._add(_item(index, self._joined.pop(index, None) or self._call_id(index), outcome))

    def _add(self, item: BatchItem) -> None:
        self._output.add(item)
        self._moved.set()
        if self._output.wants_saving or (self._fed_all and not self._open):
            self._save_now.set()

    async def _keep_saving(self) -> None:
        loop = asyncio.get_running_loop()
        saved_at = loop.time()
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._save_now.wait(), REPORT_SECONDS)
            self._save_now.clear()
            last = self._fed_all and not self._open
            with_part = last or self._output.wants_saving or loop.time() - saved_at > SAVE_SECONDS
            await self._save(with_part, last)
            if last:
                return
            saved_at = loop.time() if with_part else saved_at
            if self._cancelling:
                await self._cancel_open_items()
            self._moved.set()

    async def _save(self, with_part: bool, last: bool) -> None:
        batch, output = self._batch, self._output
        checkpoint = Checkpoint(as_text(output.counts), self._paused)
        if part := output.next_part() if with_part else []:
            checkpoint.part = part_name(output.cursor, batch.token or "")
            lines = b"".join(line for line, _, _ in part)
            await self._node.blobs.write(part_path(batch, batch.round, checkpoint.part), lines)
            checkpoint.cursor = output.cursor + len(part)
            checkpoint.saved = as_text(output.saved + Counter(state for _, state, _ in part))
            checkpoint.forget = [call_id for _, _, call_id in part if call_id and not self._keyed]
            checkpoint.any_failed = output.counts["failed"] > output.saved["failed"]
        if last:
            all_well = output.counts["succeeded"] == batch.total
            checkpoint.state = "succeeded" if all_well else "cancelled" if self._cancelling else "failed"
            about = {"batch_id": batch.id, "tool_name": self._spec.tool_name, "trace_id": self._spec.trace_id}
            said = {"state": checkpoint.state, "detail": f"end with {checkpoint.counts}"}
            checkpoint.audit = as_text(self._broker.trail.record("batch", self._identity, **about, **said))
        saved = await self._store.save(batch, checkpoint, self._node.settings.call_retention)
        if saved.batch is None:
            raise Superseded
        self._cancelling = saved.batch.cancelling
        output.part_saved(part)

    async def _cancel_open_items(self) -> None:
        records, by = Records(self._broker), Identity("operator", self._batch.agent, self._spec.key_id)
        cancellations = [records.cancel(by, self._call_id(index)) for index in self._open]
        await asyncio.gather(*cancellations, return_exceptions=True)  # those missed are tried at the next save


def _met_an_outage(outcome: Outcome) -> bool:
    error = outcome.error
    if error is None or not error.already_started:
        return False
    return error.code in ("outcome_unknown", "timeout") or (error.details or {}).get("status") in (429, 503)


def _item(index: int, call_id: str | None, outcome: Outcome) -> BatchItem:
    return BatchItem(index, outcome.state, call_id, outcome.result, outcome.result_ref, outcome.error)

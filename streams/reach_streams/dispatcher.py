"""The dispatcher: runs the waiting reads of `reach.calls`, and hands the submitted ones to their lanes in Redis."""

import asyncio
from functools import partial

from agent_reach.errors import ErrorInfo
from reach_avro import CALL, UndecodableRecord
from reach_core.broker.admission import terms_of_waiting_read
from reach_core.broker.broker import Broker
from reach_core.broker.refusals import refusal_error
from reach_core.model.audit import audit_call
from reach_core.model.call import Call, Outcome, cut_short, failed, never_reached_its_turn
from reach_core.model.lanes import WAITING_READS_AT_ONCE, is_apart
from reach_streams.consumer import Record
from reach_streams.journal import Journal, audit_record
from reach_streams.runner import Work

HANDOVERS_AT_ONCE = 256
_LEFT_BY_EARLIER_OWNER = ErrorInfo("outcome_unknown", "an earlier dispatcher may have run this read", True)


class Dispatcher:
    def __init__(self, broker: Broker, journal: Journal) -> None:
        self._broker = broker
        self._node = broker.node
        self._ledger = broker.ledger
        self._journal = journal

    def plan(self, record: Record, owned_since: int) -> Work:
        try:
            call = Call(**CALL.decode(record.value))
        except UndecodableRecord as error:
            return Work(None, HANDOVERS_AT_ONCE, partial(self._journal.dead_letter, "calls", record, str(error)))
        if call.recorded:
            # Its wait may last days, and is spent in Redis: here it would fill memory and pin the offset.
            return Work(call.lane, HANDOVERS_AT_ONCE, partial(self._hand_over, call))
        tool = self._node.registry.current.tools.get(call.tool_name)
        width = WAITING_READS_AT_ONCE if is_apart(call.lane) else (tool and tool.concurrency) or 1
        return Work(call.lane, width, partial(self._run_waiting_read, call, call.accepted_at < owned_since))

    async def _hand_over(self, call: Call) -> None:
        await self._ledger.store.enqueue(call)

    async def _run_waiting_read(self, call: Call, inherited: bool) -> asyncio.Future[None] | None:
        if call.registry_version > self._node.registry.current.version:
            await self._node.registry.sync()
        audited = False
        if self._node.now() >= call.deadline:
            expired = cut_short(call, "timeout", never_reached_its_turn(call), may_have_run=False)
            outcome = Outcome("unknown", error=_LEFT_BY_EARLIER_OWNER) if inherited else expired
        elif self._broker.executor.needs_a_gate(call):
            outcome, audited = await self._run_through_gates(call)
        else:
            outcome = await self._broker.executor.run_unrecorded(call)
        if inherited and outcome.error:
            outcome.error.already_started = True
        now = self._node.now()
        if now < call.deadline:
            self._ledger.reply(call, outcome)
        if audited:
            return None
        self._broker.trail.ended(call, outcome)
        return self._journal.add(audit_record(audit_call(call, outcome, now)))

    async def _run_through_gates(self, call: Call) -> tuple[Outcome, bool]:
        """The outcome, and whether the outbox has its audit record."""
        admitted = await self._ledger.admit(call, terms_of_waiting_read(call))
        if admitted.refusal:
            return failed(refusal_error(self._node.settings, call, admitted)), False
        ended: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()

        def listener(state: str, outcome: Outcome | None, progress: float | None) -> None:
            if outcome and not ended.done():
                ended.set_result(outcome)

        self._ledger.listen(call.call_id, listener)
        try:
            return await asyncio.wait_for(ended, 2 * self._node.settings.max_wait / 1000), True
        finally:
            self._ledger.unlisten(call.call_id, listener)

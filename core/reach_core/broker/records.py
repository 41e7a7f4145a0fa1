"""Calls that were made earlier: reading, awaiting, following, cancelling, listing and annotating them."""

import asyncio
from contextlib import suppress

from agent_reach.errors import ErrorInfo, ReachError
from agent_reach.wire import TERMINAL_STATES, CallView, Note
from reach_core.broker.broker import Broker
from reach_core.broker.tickets import Answer, Ticket
from reach_core.broker.views import view_of_record
from reach_core.model.call import Outcome, cut_short, failed
from reach_core.model.policy import Identity, require_role, standing
from reach_core.store.messages import Message
from reach_core.store.script import MAX_NOTES

SCAN_STEP = 500
LONGEST_SCAN = 200_000


def owner_filter(identity: Identity) -> str | None:
    """An agent sees its own things, and an operator everyone's."""
    require_role(identity, "agent", "operator")
    return identity.agent_id if identity.role == "agent" else None


class Records:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._node = broker.node
        self._ledger = broker.ledger
        self._base_url = broker.node.settings.base_url

    async def get(self, identity: Identity, call_id: str, wait: float = 0) -> CallView:
        """The call now, or as soon as it ends within `wait` seconds."""
        if wait:
            ended = asyncio.Event()

            def listener(state: str, outcome: Outcome | None, progress: float | None) -> None:
                if outcome:
                    ended.set()

            self._ledger.listen(call_id, listener)
            try:
                if (record := await self._fetch(identity, call_id, watch=True)).phase is None:
                    return view_of_record(self._base_url, record)
                with suppress(TimeoutError):
                    async with asyncio.timeout(wait):
                        await self._broker.until(ended)
            finally:
                self._ledger.unlisten(call_id, listener)
        return view_of_record(self._base_url, await self._fetch(identity, call_id))

    async def follow(self, identity: Identity, call_id: str, answer: Answer) -> Ticket:
        """Have `answer` hear the call's state now, then its progress and outcome."""
        record = await self._fetch(identity, call_id, watch=True)
        ticket = Ticket(self._ledger, self._base_url, record.read_call(), answer, follows=True)
        if record.phase:
            answer(view_of_record(self._base_url, record))
            ticket.listen()
        else:
            ticket.end(view_of_record(self._base_url, record))
        return ticket

    async def cancel(self, identity: Identity, call_id: str) -> CallView:
        """A write that an HTTP tool is working on cannot be called back, and is returned as it stands."""
        cancelled_here = False
        while (record := await self._fetch(identity, call_id)).phase:
            call = record.read_call()
            tool = self._node.registry.current.tools.get(call.tool_name)
            is_job = record.phase == "parked" or (record.phase == "running" and bool(tool and tool.long_running))
            if is_job or (record.phase == "running" and tool and tool.protocol == "agent"):
                outcome = failed(ErrorInfo("cancelled", "the call was cancelled after the tool had started it", True))
            elif record.phase == "running" and call.effect == "write":
                break
            else:
                outcome = cut_short(call, "cancelled", "the call was cancelled", record.ran)
            cancelled_here = await self._node.soon(self._ledger.end(call, record.token, outcome, abort=not is_job))
        if cancelled_here:
            self._broker.executor.jobs.withdraw(record.read_call(), record.job)
        return view_of_record(self._base_url, record)

    async def in_state(
        self, identity: Identity, state: str, agent_id: str | None, tool_name: str | None, limit: int
    ) -> list[CallView]:
        """The latest calls in a state, without their results."""
        agent_id = owner_filter(identity) or agent_id
        found: dict[str, CallView] = {}
        for offset in range(0, LONGEST_SCAN, SCAN_STEP):
            page = await self._node.soon(
                self._ledger.store.page(state, state in TERMINAL_STATES, agent_id, tool_name, offset, SCAN_STEP)
            )
            found |= {record.id: view_of_record(self._base_url, record) for record in page.calls}
            if len(found) >= limit or not page.more:
                break
        return list(found.values())[:limit]

    async def add_note(self, identity: Identity, call_id: str, text: str) -> CallView:
        """Say how an `unknown` call was settled."""
        call = (await self._fetch(identity, call_id)).read_call()
        note = Note(self._node.now(), f"{identity.role} {identity.agent_id}", text)
        about = {"call_id": call_id, "tool_name": call.tool_name, "trace_id": call.trace_id}
        audit = self._broker.trail.record("note", identity, detail=text, **about)
        if not await self._node.soon(self._ledger.store.add_note(call_id, note, audit)):
            raise ReachError("conflict", f"only a call that ended unknown takes notes, and at most {MAX_NOTES}")
        return await self.get(identity, call_id)

    async def _fetch(self, identity: Identity, call_id: str, watch: bool = False) -> Message:
        if owner := owner_filter(identity):
            standing(self._node.registry.current, identity)  # it may have been revoked during a long poll
        record = await self._node.soon(self._ledger.store.get(call_id, owner, watch=watch))
        if record.refusal:
            raise ReachError(
                "not_found", "there is no such call of yours; calls expire, and waiting reads are not kept"
            )
        return record

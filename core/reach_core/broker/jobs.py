"""Long-running calls: parked once the tool has taken them, and resumed by a report or a timer."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Annotated

import msgspec
from msgspec import Meta, Raw, Struct

from agent_reach.durations import parse_duration
from agent_reach.errors import ErrorInfo, ReachError
from agent_reach.wire import ABSENT, Note
from reach_core.broker.ledger import Ledger
from reach_core.broker.node import Node
from reach_core.broker.tools import Tools
from reach_core.broker.views import absolute
from reach_core.model.adapter import Attempt, Done, Failed, Invocation, Pending, details_of
from reach_core.model.audit import AuditRecord
from reach_core.model.call import Call, Outcome, cut_short, failed, succeeded
from reach_core.model.credential import NO_CREDENTIAL, Credential
from reach_core.model.definitions import Tool
from reach_core.model.keys import hash_key
from reach_core.store.messages import Message
from reach_core.store.script import MAX_NOTES

REPORTS_PATH = "/v1/reports/"
BAD_POLLS_BORNE = 3
SHORTEST_POLL_MS = 100


class Report(Struct, omit_defaults=True):
    """What a long-running tool posts to its `Reach-Report-Url`. Any report is a heartbeat, even `{}`."""

    progress: Annotated[float, Meta(ge=0, le=1)] | None = None
    result: Raw = ABSENT
    error: Raw = ABSENT

    # Many serialisers write every field, with null for those not set.
    @property
    def has_error(self) -> bool:
        return bool(self.error) and bytes(self.error) != b"null"

    @property
    def has_result(self) -> bool:
        under_way = self.progress is not None and self.progress < 1
        return bool(self.result) and not (under_way and bytes(self.result) == b"null")


class _Job(Struct):
    endpoint: str
    location: str | None
    bad_polls: int = 0


class Jobs:
    def __init__(self, node: Node, ledger: Ledger, tools: Tools) -> None:
        self._node = node
        self._ledger = ledger
        self._tools = tools
        self._born = time.monotonic()

    def new_report_url(self, call: Call) -> tuple[str, str]:
        """The URL, which is good for this call alone, and the hash of its secret, which is all that is stored."""
        secret = secrets.token_urlsafe(24)
        return f"{self._node.settings.base_url}{REPORTS_PATH}{call.call_id}/{secret}", hash_key(secret)

    async def park(self, invocation: Invocation, token: str, pending: Pending) -> None:
        call, job = invocation.call, _Job(invocation.endpoint, pending.location)
        if not await self._park(call, invocation.tool, token, job, self._node.now(), pending):
            record = await self._ledger.store.get(call.call_id)
            if record.state == "cancelled":  # while the tool was still answering
                await self._cancel_at_tool(call, job)

    async def tend(self, due: Message) -> None:
        """A parked call's timer has run out: end the call if its time has too, else poll it and park it again."""
        call, job = due.read_call(), msgspec.json.decode(due.job or "", type=_Job)
        if call.registry_version > self._node.registry.current.version:
            await self._node.registry.sync()
        tool = self._node.registry.current.tools.get(call.tool_name)
        attempt = await self._poll(call, tool, job) if tool and job.location else None
        now = self._node.now()
        # While the broker was down no report could arrive, so silence counts from this process's start at the earliest.
        started = now - int((time.monotonic() - self._born) * 1000)
        heard = now if isinstance(attempt, Pending) else max(due.heard, started)
        outcome = _verdict(call, job, attempt)
        if outcome is None:
            if tool is None:
                reason = f"{call.tool_name} was removed while the job ran"
            elif now >= call.deadline:
                reason = "the job did not end by its deadline; raise timeout_ms, or the tool's deadline"
            elif tool.heartbeat_timeout and now >= heard + parse_duration(tool.heartbeat_timeout):
                reason = f"{tool.name} was silent about the job for its heartbeat_timeout of {tool.heartbeat_timeout}"
            else:
                await self._park(call, tool, due.token, job, heard, attempt)
                return
            if await self._ledger.end(call, due.token, cut_short(call, "timeout", reason, True)):
                await self._cancel_at_tool(call, job)
        else:
            await self._ledger.end(call, due.token, outcome)

    def withdraw(self, call: Call, job: str | None) -> None:
        """Tell the tool that a parked call was cancelled. One that reports learns it from its next report."""
        if job:
            self._node.tasks.spawn(self._cancel_at_tool(call, msgspec.json.decode(job, type=_Job)))

    async def find(self, call_id: str, secret: str) -> Message:
        record = await self._node.soon(self._ledger.store.get(call_id, report=hash_key(secret)))
        if record.refusal:
            raise ReachError("not_found", "this report URL is unknown, or its call has expired")
        return record

    async def report(self, record: Message, report: Report) -> None:
        """Raises `cancelled` or `conflict` when the job is no longer wanted."""
        call = record.read_call()
        mask = self._credential(call).mask
        outcome = None
        if report.has_error:
            details = {"error": details_of(mask(bytes(report.error)), "application/json")}
            outcome = failed(ErrorInfo("tool_failed", f"{call.tool_name} reported a failure", True, details=details))
        elif report.has_result:
            outcome = await self._success(call, record, mask(bytes(report.result)), "application/json")
        await self._take_report(call, record, outcome, report.progress)

    async def report_stream(self, record: Message, chunks: AsyncIterator[bytes], content_type: str) -> None:
        call = record.read_call()
        outcome = await self._success(call, record, self._credential(call).mask_stream(chunks), content_type)
        await self._take_report(call, record, outcome, None)

    async def note_late_outcome(self, call: Call, outcome: Outcome) -> None:
        """Attach a verdict that came after the call had ended `unknown`. For any other state, this does nothing."""
        if outcome.state == "unknown":
            return
        text = f"answered late: {outcome.error.message if outcome.error else 'it succeeded'}"
        ref = absolute(self._node.settings.base_url, outcome.result_ref)
        result = Raw(msgspec.json.encode({"result_ref": ref})) if ref else outcome.result
        now = self._node.now()
        audit = AuditRecord(f"{call.call_id}.late", now, "note", outcome.code, call.agent_id, detail="answered late")
        audit.call_id, audit.tool_name, audit.trace_id = call.call_id, call.tool_name, call.trace_id
        await self._ledger.store.add_note(call.call_id, Note(now, f"tool {call.tool_name}", text, result), audit)

    async def _success(
        self, call: Call, record: Message, result: bytes | AsyncIterator[bytes], content_type: str
    ) -> Outcome:
        """The result is stored only where it can become the outcome or a note."""
        wanted = record.phase or (record.state == "unknown" and len(record.notes or ()) < MAX_NOTES)
        return succeeded(await self._tools.results.collect(call, result, content_type) if wanted else b"null")

    async def _take_report(self, call: Call, record: Message, outcome: Outcome | None, progress: float | None) -> None:
        store, soon = self._ledger.store, self._node.soon
        if record.state == "running" and await soon(
            self._ledger.end(call, record.token, outcome)
            if outcome
            else store.progress(record.id, record.token, progress)
        ):
            return
        record = await soon(store.get(record.id))
        if outcome and record.state == "unknown":
            await soon(self.note_late_outcome(call, outcome))
        elif not (outcome and record.state == outcome.state):  # else the tool repeats a report that did arrive
            code = "cancelled" if record.state == "cancelled" else "conflict"
            raise ReachError(code, f"the call is {record.state}; stop the job", already_started=True)

    def _credential(self, call: Call) -> Credential:
        tool = self._node.registry.current.tools.get(call.tool_name)
        return self._tools.credentials.get(tool.auth) if tool else NO_CREDENTIAL

    async def _park(self, call: Call, tool: Tool, token: str, job: _Job, heard: int, attempt: Attempt | None) -> bool:
        now = self._node.now()
        pending = attempt if isinstance(attempt, Pending) else None
        wakes = [call.deadline]
        if tool.heartbeat_timeout:
            wakes.append(heard + parse_duration(tool.heartbeat_timeout))
        if job.location:
            asked = attempt.error.retry_after_ms if isinstance(attempt, Failed) else pending and pending.poll_after_ms
            wakes.append(now + max(SHORTEST_POLL_MS, asked or parse_duration(tool.poll_interval)))
        progress = pending.progress if pending else None
        return await self._ledger.store.park(
            call.call_id, token, job, max(1, min(wakes) - now), bool(pending), progress
        )

    async def _poll(self, call: Call, tool: Tool, job: _Job) -> Attempt | None:
        """None when the tool could not be asked, which says nothing about the job."""
        try:
            async with asyncio.timeout(tool.attempt_ms / 1000):
                invocation = self._tools.invocation(call, tool, job.endpoint)
                return await self._tools.adapter(tool).poll(invocation, job.location or "")
        except TimeoutError:
            return None
        except ReachError as error:
            return Failed(error.info) if error.code == "too_large" else None

    async def _cancel_at_tool(self, call: Call, job: _Job) -> None:
        if job.location and (tool := self._node.registry.current.tools.get(call.tool_name)):
            with suppress(TimeoutError, ReachError):
                async with asyncio.timeout(tool.attempt_ms / 1000):
                    await self._tools.adapter(tool).cancel(
                        self._tools.invocation(call, tool, job.endpoint), job.location
                    )


def _verdict(call: Call, job: _Job, attempt: Attempt | None) -> Outcome | None:
    """What a poll says about the job's end. An outage of the tool says nothing, and one odd answer too little."""
    if isinstance(attempt, Done):
        return succeeded(attempt.result)
    if isinstance(attempt, Pending):
        job.location, job.bad_polls = attempt.location or job.location, 0
    elif isinstance(attempt, Failed) and not (attempt.outage or attempt.throttled):
        if not attempt.tool_at_fault:
            return failed(attempt.error)
        job.bad_polls += 1
        if job.bad_polls >= BAD_POLLS_BORNE:
            outcome = cut_short(call, "tool_failed", f"the job cannot be polled: {attempt.error.message}", True)
            assert outcome.error
            outcome.error.details = attempt.error.details
            return outcome
    return None

"""The operations on call records; `lua/calls.lua` says what each does."""

import asyncio
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from agent_reach.wire import Note
from reach_core.model.audit import AuditRecord
from reach_core.model.call import Call, Outcome
from reach_core.model.events import Event
from reach_core.store.blobs import folder_of
from reach_core.store.messages import Message, as_text
from reach_core.store.script import Script

Route = Literal["here", "kafka", "stored"]
"""Who runs the call: a node that holds its parameters, or a stream processor, after Kafka or at once."""


class Terms(Struct, gc=False):
    """How a call is to be admitted."""

    route: Route
    fingerprint: str
    start_by: int
    keep_ms: int
    """How long the record outlives the call; 0 for a waiting read that only needs its place at a gate."""
    width: int | None = None
    """Of the lane, where that is not the tool's `concurrency`."""
    derived: bool = False
    rerunnable: bool = False
    redelivered: bool = False
    push: Literal["asker", "any"] | None = None
    closed: str | None = None
    """Why no new call can be taken. A repeat is still answered."""
    batch_token: str | None = None


class Due(Struct):
    calls: list[Message]
    wait: int | None = None


class Page(Struct):
    calls: list[Message]
    more: bool


class CallStore:
    def __init__(self, script: Script) -> None:
        self._ask = script.ask
        self._tell = script.tell

    def admit(self, call: Call, terms: Terms) -> asyncio.Future[Message]:
        return self._ask(
            "admit",
            Message,
            id=call.call_id,
            call=as_text(replace(call, params=b"")),
            agent=call.agent_id,
            tool=call.tool_name,
            lane=call.lane,
            size=len(call.params),
            write=call.effect == "write" or None,
            batch=call.batch_id,
            callback=bool(call.callback_url) or None,
            request=call.idempotency_key if call.recorded and (terms.derived or not call.batch_id) else None,
            params=call.params.decode() if terms.route == "stored" or terms.rerunnable else None,
            route=terms.route,
            fingerprint=terms.fingerprint,
            deadline=terms.start_by,
            keep=terms.keep_ms,
            width=terms.width,
            derived=terms.derived,
            redelivered=terms.redelivered or None,
            push=terms.push,
            closed=terms.closed,
            batch_token=terms.batch_token,
        )

    def may_have_run(self, request_key: str) -> asyncio.Future[bool]:
        return self._ask("may_have_run", bool, request=request_key)

    def charge(self, call: Call) -> asyncio.Future[Message]:
        return self._ask("charge", Message, agent=call.agent_id, tool=call.tool_name)

    def enqueue(self, call: Call) -> asyncio.Future[bool]:
        return self._ask("enqueue", bool, id=call.call_id, params=call.params.decode())

    def claim(self, call_id: str) -> None:
        self._tell("claim", id=call_id)

    def renew(self, call_id: str, token: str, report: str | None) -> asyncio.Future[bool]:
        return self._ask("renew", bool, id=call_id, token=token, report=report)

    def requeue(
        self, call_id: str, token: str, *, wait: int, ran: bool, in_doubt: bool, setbacks: int, deadline: int = 0
    ) -> asyncio.Future[bool]:
        history = {"ran": ran, "in_doubt": in_doubt, "setbacks": setbacks}
        return self._ask("requeue", bool, id=call_id, token=token, wait=wait, deadline=deadline, **history)

    def park(
        self, call_id: str, token: str, job: Any, wait: int, heard: bool, progress: float | None
    ) -> asyncio.Future[bool]:
        return self._ask(
            "park", bool, id=call_id, token=token, job=as_text(job), wait=wait, heard=heard, progress=progress
        )

    def progress(self, call_id: str, token: str, progress: float | None) -> asyncio.Future[bool]:
        return self._ask("progress", bool, id=call_id, token=token, progress=progress)

    def finish(
        self,
        call: Call,
        token: str,
        outcome: Outcome,
        audit: AuditRecord,
        waiter: str | None,
        abort: bool,
        event: Event | None = None,
    ) -> asyncio.Future[bool]:
        has_blobs = (outcome.result_ref or call.params_blob) and not call.batch_id
        return self._ask(
            "finish",
            bool,
            id=call.call_id,
            token=token,
            waiter=waiter,
            abort=abort,
            event=event and as_text(event),
            state=outcome.state,
            ran=outcome.already_started,
            outcome=as_text(outcome),
            audit=as_text(audit),
            folder=folder_of(call.agent_id, call.call_id) if has_blobs else None,
        )

    def get(
        self, call_id: str, agent_id: str | None = None, *, watch: bool = False, report: str | None = None
    ) -> asyncio.Future[Message]:
        return self._ask("get", Message, id=call_id, agent=agent_id, watch=watch, report=report)

    def add_note(self, call_id: str, note: Note, audit: AuditRecord) -> asyncio.Future[bool]:
        return self._ask("add_note", bool, id=call_id, note=as_text(note), audit=as_text(audit))

    def page(
        self, state: str, ended: bool, agent: str | None, tool: str | None, offset: int, count: int
    ) -> asyncio.Future[Page]:
        return self._ask("list", Page, state=state, ended=ended, agent=agent, tool=tool, offset=offset, count=count)

    def due(self, count: int) -> asyncio.Future[Due]:
        return self._ask("due", Due, count=count)

    def tidy(self, keep_ms: int, listed: int) -> asyncio.Future[bool]:
        return self._ask("tidy", bool, keep=keep_ms, listed=listed)

    def pause(self, tool_name: str, wait_ms: int) -> None:
        self._tell("pause", tool=tool_name, wait=wait_ms)

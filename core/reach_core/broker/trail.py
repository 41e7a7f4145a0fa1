"""The trace that things leave: audit records that no Redis operation carries, metrics and logs."""

import os
from typing import Any

from agent_reach.errors import ErrorInfo
from agent_reach.wire import CallRequest
from reach_core.broker.node import Node
from reach_core.logs import log
from reach_core.metrics import AUDIT_LOST, CALL_SECONDS, CALLS, labelled
from reach_core.model.audit import AuditRecord
from reach_core.model.call import Call, Outcome
from reach_core.model.policy import Identity
from reach_core.store.messages import as_text

BUFFERED_RECORDS = 100_000
RECORDS_PER_FLUSH = 2000
FLUSH_SECONDS = 0.1
_TOOL_TROUBLE = ("tool_failed", "outcome_unknown", "timeout", "unavailable")


class Trail:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._buffer: list[AuditRecord] = []
        self._verbose = node.settings.log_level == "debug"

    def record(self, kind: str, identity: Identity | None, **fields: Any) -> AuditRecord:
        """A record of something done now, for the caller to store."""
        if identity:
            fields = {"agent_id": identity.agent_id, "key_id": identity.key_id} | fields
        return AuditRecord(os.urandom(16).hex(), self._node.now(), kind, **fields)

    def keep(self, record: AuditRecord) -> None:
        """Send a record to the outbox shortly. If the buffer is full, it is counted as lost."""
        if len(self._buffer) < BUFFERED_RECORDS:
            self._buffer.append(record)
        else:
            AUDIT_LOST.inc()

    def refused(self, identity: Identity, request: CallRequest, error: ErrorInfo, batch_id: str | None = None) -> None:
        known = request.tool_name in self._node.registry.current.tools
        labelled(CALLS, request.tool_name if known else "", error.code).inc()
        asked = {field: getattr(request, field) for field in ("tool_name", "request_id", "trace_id", "on_behalf_of")}
        said = {"outcome": error.code, "already_started": error.already_started}
        self.keep(self.record("call", identity, mode=request.mode, batch_id=batch_id, **asked, **said))
        if self._verbose:
            log.debug("call refused", agent_id=identity.agent_id, **asked, **said)

    def ended(self, call: Call, outcome: Outcome) -> None:
        code = outcome.code
        labelled(CALLS, call.tool_name, code).inc()
        labelled(CALL_SECONDS, call.tool_name).observe(max(0, self._node.now() - call.accepted_at) / 1000)
        if self._verbose or code in _TOOL_TROUBLE:
            (log.warning if code in _TOOL_TROUBLE else log.debug)(
                "call ended",
                outcome=code,
                tool_name=call.tool_name,
                agent_id=call.agent_id,
                call_id=call.call_id,
                trace_id=call.trace_id,
                attempts=outcome.attempts,
            )

    async def flush(self) -> float:
        while self._buffer and not self._node.full:
            records, self._buffer = self._buffer[:RECORDS_PER_FLUSH], self._buffer[RECORDS_PER_FLUSH:]
            await self._node.script.ask("emit", bool, topic="audit", records=[as_text(record) for record in records])
        return FLUSH_SECONDS

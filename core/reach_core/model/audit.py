"""Audit records; `audit.v1.avsc` is their published form."""

from msgspec import Struct

from reach_core.model.call import Call, Outcome


class AuditRecord(Struct, omit_defaults=True, gc=False):
    id: str
    time: int
    kind: str
    outcome: str = "succeeded"
    agent_id: str | None = None
    key_id: str | None = None
    on_behalf_of: str | None = None
    tool_name: str | None = None
    call_id: str | None = None
    request_id: str | None = None
    trace_id: str | None = None
    batch_id: str | None = None
    client_seq: int | None = None
    effect: str | None = None
    mode: str | None = None
    path: str | None = None
    state: str | None = None
    already_started: bool | None = None
    endpoint: str | None = None
    attempts: int = 0
    duration_ms: int = 0
    detail: str | None = None


def audit_call(call: Call, outcome: Outcome, now: int) -> AuditRecord:
    """Parameters, results and error messages are left out: they may hold what only the agent should see."""
    return AuditRecord(
        id=call.call_id,
        time=now,
        kind="call",
        outcome=outcome.code,
        agent_id=call.agent_id,
        key_id=call.key_id,
        on_behalf_of=call.on_behalf_of,
        tool_name=call.tool_name,
        call_id=call.call_id,
        request_id=call.request_id,
        trace_id=call.trace_id,
        batch_id=call.batch_id,
        client_seq=call.client_seq,
        effect=call.effect,
        mode=call.mode,
        path=call.path,
        state=outcome.state,
        already_started=outcome.already_started,
        endpoint=outcome.endpoint and outcome.endpoint.partition("?")[0],
        attempts=outcome.attempts,
        duration_ms=max(0, now - call.accepted_at),
    )

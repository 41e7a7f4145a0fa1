"""A call, its states, and how it can end."""

from msgspec import Raw, Struct

from agent_reach.errors import ErrorInfo
from agent_reach.wire import ABSENT, ResultRef
from reach_core.model.params import digest

TRANSITIONS = {
    "queued": ("running", "failed", "cancelled", "unknown"),
    # Back to queued only for another attempt that is known to be harmless.
    "running": ("queued", "succeeded", "failed", "cancelled", "unknown"),
    "succeeded": (),
    "failed": (),
    "cancelled": (),
    "unknown": (),
}
"""The Redis script enforces this table, so the first terminal state written is the only one."""


class Call(Struct, array_like=True, omit_defaults=True, gc=False):
    """What was admitted; `call.v1.avsc` explains the fields. Stored by position, so new ones go last."""

    call_id: str
    agent_id: str
    tool_name: str
    request_id: str
    trace_id: str
    key_id: str
    effect: str
    mode: str
    path: str
    recorded: bool
    lane: str
    accepted_at: int
    deadline: int
    registry_version: int
    reply_to: str
    params: bytes = b""
    params_blob: str | None = None
    tags: list[str] | None = None
    traceparent: str | None = None
    on_behalf_of: str | None = None
    client_seq: int | None = None
    callback_url: str | None = None
    batch_id: str | None = None
    provider: str | None = None
    max_cost: str | None = None
    hops: int = 0

    @property
    def idempotency_key(self) -> str:
        return request_key(self.agent_id, self.request_id)


def request_key(agent_id: str, request_id: str) -> str:
    return digest(f"{agent_id}\n{request_id}".encode())


class Outcome(Struct, omit_defaults=True, gc=False):
    """How a call ended. The URL of `result_ref` is relative until it is shown."""

    state: str
    result: Raw = ABSENT
    result_ref: ResultRef | None = None
    error: ErrorInfo | None = None
    endpoint: str | None = None
    attempts: int = 0

    @property
    def code(self) -> str:
        return self.error.code if self.error else "succeeded"

    @property
    def already_started(self) -> bool:
        return self.error.already_started if self.error else True


def succeeded(result: bytes | ResultRef) -> Outcome:
    if isinstance(result, ResultRef):
        return Outcome("succeeded", result_ref=result)
    return Outcome("succeeded", Raw(result))


def failed(error: ErrorInfo) -> Outcome:
    return Outcome("cancelled" if error.code == "cancelled" else "failed", error=error)


def cut_short(call: Call, code: str, reason: str, may_have_run: bool) -> Outcome:
    """The end of a call to which the tool gave no verdict. For a write that may have run, that is `unknown`."""
    if may_have_run and call.effect == "write":
        message = f"{reason}; the write may have taken effect, so check with {call.tool_name} before sending it anew"
        return Outcome("unknown", error=ErrorInfo("outcome_unknown", message, True))
    return failed(ErrorInfo(code, reason, may_have_run))


def never_reached_its_turn(call: Call) -> str:
    return (
        f"time ran out while the call waited for its turn at {call.tool_name}; raise timeout_ms, or have the "
        "operator let more calls run side by side with the tool's concurrency, order_by, order_scope or max_in_flight"
    )

"""The script's refusals, in words that say what to change."""

from agent_reach.errors import ErrorInfo
from reach_core.model.call import Call
from reach_core.settings import Settings
from reach_core.store.messages import Message

KAFKA_IS_DOWN = "kafka"
DRAINING = ErrorInfo(
    "unavailable", "this edge is shutting down; send that again, to another", False, 100, {"draining": True}
)
_LIMITS = {
    "tool": "{agent} is over the rate_limit of {tool}",
    "total": "all agents together are over the total_rate_limit of {tool}",
    "agent": "{agent} is over its own rate_limit",
    "pause": "{tool} has asked for a pause",
}


def refusal_error(settings: Settings, call: Call, refusal: Message) -> ErrorInfo:
    match refusal.refusal:
        case "rate_limited":
            cause = _LIMITS[refusal.cause or ""].format(agent=call.agent_id, tool=call.tool_name)
            return ErrorInfo("rate_limited", f"{cause}; try again in {refusal.wait} ms", False, refusal.wait)
        case "conflict":
            message = f"request_id {call.request_id!r} names a call with another tool or other parameters; use a new id"
            return ErrorInfo("conflict", message, False, details={"first_call_id": refusal.id})
        case "backlog_full":
            return backlog_full(settings, call.agent_id)
        case "late":
            return ErrorInfo("timeout", "time ran out before the call could be admitted; raise timeout_ms", False)
        case _:
            return closed(refusal.cause or "")


def closed(cause: str) -> ErrorInfo:
    if cause == KAFKA_IS_DOWN:
        message = "the broker cannot reach Kafka, so reads are refused unless the tool has path: direct"
        return ErrorInfo("unavailable", message, False, 1000)
    return ErrorInfo("busy", f"{cause} is nearly full, so the broker takes no new calls for now", False, 1000)


def backlog_full(settings: Settings, agent_id: str) -> ErrorInfo:
    limit = f"{settings.max_backlog_calls} calls or {settings.max_backlog_bytes} bytes"
    return ErrorInfo("backlog_full", f"{agent_id} has reached its backlog limit of {limit}; let some end", False, 1000)

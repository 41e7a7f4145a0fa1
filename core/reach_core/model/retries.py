"""What follows an attempt that did not succeed."""

from collections.abc import Collection

from agent_reach.errors import ErrorInfo
from reach_core.model.adapter import Failed, NotSent, Unknown
from reach_core.model.call import Call, Outcome, cut_short, failed
from reach_core.model.definitions import Tool
from reach_core.model.routing import Router

Setback = NotSent | Failed | Unknown
SETBACKS_BORNE = 7
"""How often a call that nobody waits for goes back to its lane during an outage: about 20 s in all."""
LONGEST_PAUSE_MS = 5000


def retry_pause(tool: Tool, setback: Setback, router: Router, tried: Collection[str], now: float) -> float | None:
    """Seconds until the next attempt, or None when there must be none. `tried` has an endpoint per attempt made."""
    elsewhere = router.has_untried(tried)
    if isinstance(setback, NotSent):
        if elsewhere:
            return 0.0  # adds no load, so it needs no budget
    elif not tool.repeatable:
        return None
    elif isinstance(setback, Failed):
        if not setback.tool_at_fault or (setback.throttled and not elsewhere):
            return None
    elif setback.timed_out and tool.effect == "read" and not elsewhere:
        return None  # the same slow endpoint would only double the caller's wait
    # A provider that went away takes all its calls with it, and running them elsewhere adds no load.
    went_away = tool.protocol == "agent" and isinstance(setback, Unknown) and not setback.timed_out
    if len(tried) > tool.retries or not (went_away or router.spend_retry(now)):
        return None
    return 0.0 if elsewhere else 0.025 * 2 ** len(tried)


def requeue_pause_ms(call: Call, tool: Tool, setback: Setback, setbacks: int, others_succeed: bool) -> int | None:
    """For a call that nobody waits for: how long it rests in its lane before another run, or None when it ends."""
    if not (tool.repeatable or isinstance(setback, NotSent)):
        return None
    if isinstance(setback, Failed):
        if setback.throttled:
            return 0  # the pause that the tool asked for holds every call back
        if not setback.outage:
            return None
    elif isinstance(setback, Unknown) and setback.timed_out:
        return None
    # A batch waits out any outage. But when other calls succeed, it is this one that the tool cannot take.
    if setbacks >= SETBACKS_BORNE and (call.batch_id is None or others_succeed):
        return None
    return int(min(LONGEST_PAUSE_MS, 250 * 2 ** min(setbacks, 10)))


def final_outcome(call: Call, setback: Setback, reached_earlier: bool, in_doubt: bool) -> Outcome:
    """`in_doubt`: an earlier attempt ended without a verdict, which a later failure does not supply."""
    if isinstance(setback, Unknown):
        return cut_short(call, "timeout" if setback.timed_out else "tool_failed", setback.reason, True)
    error = setback.error if isinstance(setback, Failed) else ErrorInfo("unavailable", setback.reason, False)
    if in_doubt and call.effect == "write":
        return cut_short(call, error.code, f"one attempt got no answer, and then {error.message}", True)
    error.already_started = error.already_started or reached_earlier
    return failed(error)

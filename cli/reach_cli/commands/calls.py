"""`reach calls`."""

from typing import Any, Literal

from cyclopts import App

from agent_reach.wire import CallView
from reach_cli.client import ActAs, request, segment
from reach_cli.output import AsJson, as_time, print_json, print_rows

app = App(name="calls", help="List, show, cancel and annotate calls. Waiting reads are not kept.")
State = Literal["queued", "running", "succeeded", "failed", "cancelled", "unknown"]
NEED_ATTENTION: tuple[State, ...] = ("running", "queued", "unknown", "failed")


@app.command
def ls(
    *,
    state: list[State] | None = None,
    agent: str | None = None,
    tool: str | None = None,
    limit: int = 100,
    act_as: ActAs = None,
    as_json: AsJson = False,
) -> None:
    """List the latest calls.

    Parameters
    ----------
    state
        May be repeated. By default: running, queued, unknown and failed.
    agent
        Only this agent's.
    tool
        Only those to this tool.
    limit
        At most this many in each state.
    """
    calls = []
    for each in state or NEED_ATTENTION:
        query = {"state": each, "agent_id": agent, "tool_name": tool, "limit": limit}
        calls += request("GET", "/v1/calls", dict[str, list[dict[str, Any]]], query=query, act_as=act_as)["calls"]
    columns = ("call_id", "state", "accepted", "agent_id", "tool_name", "error", "note")
    print_rows(calls if as_json else list(map(_row, calls)), columns, as_json, "No such calls.")


@app.command
def show(call_id: str, /, *, wait: float = 0, act_as: ActAs = None, as_json: AsJson = True) -> None:
    """Print a call as JSON, with its result or error.

    Parameters
    ----------
    wait
        Seconds to wait for its end.
    """
    path = f"/v1/calls/{segment(call_id)}"
    print_json(request("GET", path, CallView, query={"wait": wait}, timeout=wait + 30, act_as=act_as))


@app.command
def cancel(call_id: str, /, *, act_as: ActAs = None, as_json: AsJson = False) -> None:
    """Cancel a call. A write that the tool is working on goes on."""
    _report(request("DELETE", f"/v1/calls/{segment(call_id)}", CallView, act_as=act_as), as_json)


@app.command
def note(call_id: str, text: str, /, *, act_as: ActAs = None, as_json: AsJson = False) -> None:
    """Say how a call that ended unknown was settled. The note is audited, and the state stays."""
    _report(
        request("POST", f"/v1/calls/{segment(call_id)}/notes", CallView, json={"text": text}, act_as=act_as), as_json
    )


def _report(call: CallView, as_json: bool) -> None:
    if as_json:
        print_json(call)
    else:
        print(f"{call.call_id} is {call.state}")


def _row(call: dict[str, Any]) -> dict[str, Any]:
    return call | {
        "accepted": as_time(call["accepted_at"]),
        "error": call.get("error", {}).get("code"),
        "note": call["notes"][-1]["text"] if call.get("notes") else None,
    }

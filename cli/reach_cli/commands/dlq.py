"""`reach dlq`."""

from typing import Annotated, Any

from cyclopts import App, Parameter

from reach_cli.client import ActAs, request
from reach_cli.errors import CommandError
from reach_cli.output import AsJson, as_time, print_json, print_rows

app = App(name="dlq", help="List and redrive callbacks that were never delivered.")


@app.command
def ls(*, agent: str | None = None, limit: int = 100, act_as: ActAs = None, as_json: AsJson = False) -> None:
    """List the callbacks that were given up. They are kept for 7 days."""
    query = {"agent_id": agent, "limit": limit}
    letters = request("GET", "/v1/dlq", dict[str, list[dict[str, Any]]], query=query, act_as=act_as)["dead_letters"]
    rows = letters if as_json else [letter | {"time": as_time(letter["time"])} for letter in letters]
    print_rows(rows, ("call_id", "time", "agent_id", "callback_url", "attempts", "reason"), as_json, "No dead letters.")


@app.command
def redrive(
    call_id: str | None = None,
    /,
    *,
    agent: str | None = None,
    everything: Annotated[bool, Parameter(name="--all", negative=())] = False,
    act_as: ActAs = None,
    as_json: AsJson = False,
) -> None:
    """Try dead callbacks again: one call's, one agent's, or all."""
    if not (call_id or agent or everything):
        raise CommandError("name a call id, --agent ID or --all")
    answer = request(
        "POST", "/v1/dlq/redrive", dict[str, int], json={"call_id": call_id, "agent_id": agent}, act_as=act_as
    )
    if as_json:
        print_json(answer)
    else:
        print(f"Callbacks being tried again: {answer['redriven']}")

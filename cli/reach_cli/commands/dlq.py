"""`reach dlq`."""

from typing import Annotated, Any

from cyclopts import App, Parameter

from agent_reach.subscriptions import subscription_path
from reach_cli.client import ActAs, request
from reach_cli.errors import CommandError
from reach_cli.output import AsJson, as_time, print_json, print_rows

app = App(name="dlq", help="List and redrive callbacks and events that were never delivered.")
Letters = dict[str, list[dict[str, Any]]]
Subscription = Annotated[str | None, Parameter(help="Its dead events, instead of callbacks. An operator adds --agent.")]


@app.command
def ls(
    *,
    agent: str | None = None,
    subscription: Subscription = None,
    limit: int = 100,
    act_as: ActAs = None,
    as_json: AsJson = False,
) -> None:
    """List the callbacks, or a subscription's events, that were given up."""
    path = f"{subscription_path(subscription)}/dead" if subscription else "/v1/dlq"
    letters = request("GET", path, Letters, query={"agent_id": agent, "limit": limit}, act_as=act_as)["dead_letters"]
    rows = [letter | letter.get("event", {}) | {"time": as_time(letter["time"])} for letter in letters]
    about = ("id", "type") if subscription else ("call_id", "agent_id", "callback_url")
    print_rows(letters if as_json else rows, (*about, "time", "attempts", "reason"), as_json, "No dead letters.")


@app.command
def redrive(
    call_id: str | None = None,
    /,
    *,
    agent: str | None = None,
    subscription: Subscription = None,
    everything: Annotated[bool, Parameter(name="--all", negative=())] = False,
    act_as: ActAs = None,
    as_json: AsJson = False,
) -> None:
    """Try dead letters again: one call's callback, one agent's, all callbacks, or a subscription's events."""
    if subscription:
        path = f"{subscription_path(subscription)}/redrive"
        answer = request("POST", path, dict[str, int], query={"agent_id": agent}, act_as=act_as)
    elif call_id or agent or everything:
        body = {"call_id": call_id, "agent_id": agent}
        answer = request("POST", "/v1/dlq/redrive", dict[str, int], json=body, act_as=act_as)
    else:
        raise CommandError("name a call id, --agent ID, --subscription NAME or --all")
    if as_json:
        print_json(answer)
    else:
        print(f"{'Events' if subscription else 'Callbacks'} being tried again: {answer['redriven']}")

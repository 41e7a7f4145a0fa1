"""`reach subscription`."""

from datetime import datetime, timedelta
from typing import Annotated, Any

from cyclopts import App, Parameter

from agent_reach.durations import parse_duration
from agent_reach.subscriptions import subscription_path
from reach_cli.client import ActAs, request
from reach_cli.errors import CommandError
from reach_cli.output import AsJson, print_rows

app = App(name="subscription", help="List, replay and remove subscriptions.")
Since = Annotated[
    str, Parameter(help="A while ago, such as 2h, or a time such as 2027-01-31T09:00, local unless it says.")
]
Owner = Annotated[str | None, Parameter(help="With an operator key: whose subscription it is.")]


@app.command
def ls(*, act_as: ActAs = None, as_json: AsJson = False) -> None:
    """List the subscriptions. Lag is how many events are not yet acknowledged; an upper bound while catching up."""
    found = request("GET", "/v1/subscriptions", dict[str, list[dict[str, Any]]], act_as=act_as)["subscriptions"]
    rows = [each | {"to": each.get("webhook_url") or each.get("tool") or "agent"} for each in found]
    columns = ("agent_id", "name", "pattern", "to", "lag", "in_flight", "dead")
    print_rows(found if as_json else rows, columns, as_json, "No subscriptions.")


@app.command
def replay(name: str, /, *, since: Since, agent: Owner = None, act_as: ActAs = None) -> None:
    """Deliver again all that matches from a time on."""
    path, body = f"{subscription_path(name)}/replay", replay_request(since)
    request("POST", path, dict[str, Any], json=body, query={"agent_id": agent}, act_as=act_as)
    print(f"Replaying {name} from {body['since']:%Y-%m-%d %H:%M:%S %Z}")


@app.command
def rm(name: str, /, *, agent: Owner = None, act_as: ActAs = None) -> None:
    """Delete a subscription, with what it has not delivered."""
    request("DELETE", subscription_path(name), dict[str, Any], query={"agent_id": agent}, act_as=act_as)
    print(f"Deleted subscription {name}")


def replay_request(since: str) -> dict[str, datetime]:
    try:
        time = (
            datetime.now() - timedelta(milliseconds=parse_duration(since))
            if "-" not in since
            else datetime.fromisoformat(since)
        )
    except (ValueError, OverflowError) as error:
        raise CommandError(f"--since: {error}") from None
    return {"since": time.astimezone()}

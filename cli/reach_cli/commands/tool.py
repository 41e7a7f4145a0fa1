"""`reach tool`."""

from typing import Any

from cyclopts import App

from agent_reach.errors import ReachError
from reach_cli.client import ActAs, request, segment
from reach_cli.output import AsJson, print_json, print_rows

app = App(name="tool", help="List, show and remove tools.")


@app.command
def ls(*, act_as: ActAs = None, as_json: AsJson = False) -> None:
    """List the tools; with an agent's key or --as, those that the agent may call."""
    tools = request("GET", "/v1/tools", dict[str, list[dict[str, Any]]], act_as=act_as)["tools"]
    print_rows(
        tools, ("name", "effect", "version", "description"), as_json, "No tools. `reach apply -f FILE` adds some."
    )


@app.command
def show(name: str, /, *, act_as: ActAs = None, as_json: AsJson = True) -> None:
    """Print a tool as JSON: its definition for an operator, its schema for an agent."""
    try:
        print_json(request("GET", f"/v1/admin/tools/{segment(name)}", dict[str, Any], act_as=act_as))
    except ReachError as error:
        if error.code != "forbidden":
            raise
        print_json(request("GET", f"/v1/tools/{segment(name)}", dict[str, Any], act_as=act_as))


@app.command
def rm(name: str, /) -> None:
    """Delete a tool. Its queued calls fail."""
    request("DELETE", f"/v1/admin/tools/{segment(name)}", dict[str, Any])
    print(f"Deleted tool {name}")

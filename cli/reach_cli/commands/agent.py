"""`reach agent`."""

from typing import Any

from cyclopts import App

from reach_cli.client import request, segment
from reach_cli.commands.key import add as issue_key
from reach_cli.output import AsJson, print_json, print_rows

app = App(name="agent", help="List agents, issue their keys and revoke them.")


@app.command
def ls(*, as_json: AsJson = False) -> None:
    """List the agents, with their keys and open sockets."""
    agents = request("GET", "/v1/admin/agents", dict[str, list[dict[str, Any]]])["agents"]
    columns = ("agent_id", "revoked", "keys", "sockets", "tags", "allow")
    print_rows(agents, columns, as_json, "No agents. `reach apply -f FILE` adds some.")


@app.command
def key(agent_id: str, /, *, as_json: AsJson = False) -> None:
    """Issue a key and print only it. Earlier keys stay valid until `reach key revoke`."""
    issue_key("agent", agent_id, as_json=as_json)


@app.command
def secret(agent_id: str, /, *, as_json: AsJson = False) -> None:
    """Print the secret that the agent's callbacks are signed with."""
    answer = request("GET", "/v1/callback-secret", dict[str, str], act_as=agent_id)
    if as_json:
        print_json(answer)
    else:
        print(answer["secret"])


@app.command
def revoke(agent_id: str, /) -> None:
    """Delete the agent's keys, close its sockets and fail its queued calls. Applying a file does not undo this."""
    request("POST", f"/v1/admin/agents/{segment(agent_id)}/revoke", dict[str, Any])
    print(f"Revoked agent {agent_id}")


@app.command
def restore(agent_id: str, /) -> None:
    """Lift a revocation. The agent needs a new key."""
    request("POST", f"/v1/admin/agents/{segment(agent_id)}/restore", dict[str, Any])
    print(f"Restored agent {agent_id}; `reach agent key {agent_id}` issues a new key")


@app.command
def rm(agent_id: str, /) -> None:
    """Delete an agent and its keys."""
    request("DELETE", f"/v1/admin/agents/{segment(agent_id)}", dict[str, Any])
    print(f"Deleted agent {agent_id}")

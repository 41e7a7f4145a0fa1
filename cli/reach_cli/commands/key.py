"""`reach key`."""

from typing import Any, Literal

from cyclopts import App

from reach_cli.client import request, segment
from reach_cli.output import AsJson, as_time, print_json, print_rows

app = App(name="key", help="List, issue and revoke API keys.")


@app.command
def ls(*, as_json: AsJson = False) -> None:
    """List the keys by id. The keys themselves are not stored."""
    keys = request("GET", "/v1/admin/keys", dict[str, list[dict[str, Any]]])["keys"]
    rows = keys if as_json else [key | {"created": as_time(key["created_at"])} for key in keys]
    print_rows(rows, ("key_id", "role", "name", "created"), as_json, "No keys.")


@app.command
def add(role: Literal["agent", "operator", "auditor"], name: str, /, *, as_json: AsJson = False) -> None:
    """Issue a key and print only it.

    Parameters
    ----------
    name
        The agent's id, or who will hold the key.
    """
    issued = request("POST", "/v1/admin/keys", dict[str, str], json={"role": role, "name": name})
    if as_json:
        print_json(issued)
    else:
        print(issued["key"])


@app.command
def revoke(key_id: str, /) -> None:
    """Revoke one key, with the sockets and queued calls that used it."""
    request("DELETE", f"/v1/admin/keys/{segment(key_id)}", dict[str, Any])
    print(f"Revoked key {key_id}")

"""`reach call`."""

import asyncio
import sys
from decimal import Decimal
from typing import Annotated

import msgspec
from cyclopts import Parameter

from agent_reach.api import Api
from agent_reach.errors import ReachError
from agent_reach.wire import DEFAULT_WAIT_MS, TERMINAL_STATES, CallRequest, CallView
from reach_cli.client import ActAs, connect, read_json_argument
from reach_cli.errors import CommandError
from reach_cli.output import AsJson, print_json, printable


def call(
    tool: str,
    params: Annotated[str, Parameter(allow_leading_hyphen=True)] = "{}",
    /,
    *,
    act_as: ActAs = None,
    request_id: str | None = None,
    timeout: float | None = None,
    submit: bool = False,
    callback_url: str | None = None,
    provider: str | None = None,
    max_cost: Decimal | None = None,
    as_json: AsJson = False,
) -> None:
    """Call a tool and print its result; with --json, the whole call. Exits with 1 when the call fails.

    Parameters
    ----------
    tool
        The tool's name.
    params
        The parameters as JSON, or - to read them from standard input.
    request_id
        Makes the call safe to repeat: a write runs once per id.
    timeout
        Seconds to wait (60); with --submit, the call's deadline.
    submit
        Print the call's id instead of waiting.
    callback_url
        Where to send the outcome; implies --submit.
    provider
        For a capability: the one agent that may serve it.
    max_cost
        For a capability: the highest price that you accept.
    """
    raw = read_json_argument(params)
    mode = "submit" if submit or callback_url else "wait"
    request = CallRequest(tool, raw, request_id, mode, round(timeout * 1000) if timeout else None, callback_url)  # type: ignore[arg-type]
    request.provider, request.max_cost = provider, max_cost
    asyncio.run(_call(request, act_as, as_json))


async def _call(request: CallRequest, act_as: str | None, as_json: bool) -> None:
    patience = (request.timeout_ms or DEFAULT_WAIT_MS) / 1000 + 10
    async with connect(act_as) as api:
        try:
            view = await api.request("POST", "/v1/calls", CallView, json=request, timeout=patience)
        except ReachError as error:
            view = CallView(error.call_id, error=error.info)
        await print_call(api, view, as_json)


async def print_call(api: Api, view: CallView, as_json: bool) -> None:
    """The result on standard output, or the error as a failure."""
    if as_json:
        print_json(view)
    elif view.result_ref:
        async for chunk in api.download(view.result_ref):
            sys.stdout.buffer.write(chunk)
    elif view.result:
        print_json(view.result)
    elif not view.error and view.state not in TERMINAL_STATES:
        print(view.call_id)
    if error := view.error:
        facts = {"call_id": view.call_id, "already_started": error.already_started, "details": error.details}
        lines = [f"{name}: {msgspec.json.encode(value).decode()}" for name, value in facts.items() if value is not None]
        raise CommandError("\n  ".join(map(printable, [f"{error.code}: {error.message}", *lines])))

"""`reach event`."""

import asyncio
import os
import signal
import sys
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

import msgspec
from cyclopts import App, Parameter

from agent_reach.api import Api
from agent_reach.backoff import persistently
from agent_reach.subscriptions import subscription_path
from agent_reach.wire_events import Acks, Deliveries, Publication, Pull, Receipt
from reach_cli.client import ActAs, connect, read_json_argument, request
from reach_cli.commands.subscription import Since, replay_request
from reach_cli.output import AsJson, print_json

app = App(name="event", help="Publish events, and watch them.")


@app.command
def publish(
    type: str,
    data: Annotated[str, Parameter(allow_leading_hyphen=True)] = "{}",
    /,
    *,
    key: str | None = None,
    id: str | None = None,
    act_as: ActAs = None,
    as_json: AsJson = False,
) -> None:
    """Publish an event, and print its id.

    Parameters
    ----------
    data
        JSON, or - to read it from standard input.
    key
        Events with one key are delivered in order.
    """
    receipt = request(
        "POST", "/v1/events", Receipt, json=Publication(type, read_json_argument(data), key, id), act_as=act_as
    )
    if as_json:
        print_json(receipt)
    else:
        print(receipt.id)


@app.command
def tail(
    pattern: str,
    /,
    *,
    since: Since | None = None,
    count: int | None = None,
    act_as: ActAs = None,
    as_json: AsJson = True,
) -> None:
    """Print matching events as JSON Lines, through a subscription that lasts as long as this command.

    Parameters
    ----------
    count
        Stop after this many.
    """
    path, replay = subscription_path(f"tail-{os.urandom(4).hex()}"), since and replay_request(since)

    async def watch() -> None:
        async with connect(act_as) as api:
            await api.request("PUT", path, dict[str, Any], json={"pattern": pattern})
            print(f"Watching {pattern}", file=sys.stderr, flush=True)
            if replay:
                await api.request("POST", f"{path}/replay", dict[str, Any], json=replay)
            await _print_events(api, path, count or sys.maxsize)

    for each in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(each, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            asyncio.run(watch())
    finally:
        with suppress(Exception):  # it may never have been made
            request("DELETE", path, dict[str, Any], act_as=act_as)


async def _print_events(api: Api, path: str, count: int) -> None:
    while count > 0:
        asked = Pull(min(count, 500), wait=20)
        pulled = await persistently(partial(api.request, "POST", f"{path}/pull", Deliveries, json=asked))
        sys.stdout.buffer.writelines(msgspec.json.encode(each.event) + b"\n" for each in pulled.events)
        sys.stdout.flush()
        await api.request("POST", f"{path}/ack", dict[str, Any], json=Acks([each.ack_id for each in pulled.events]))
        count -= len(pulled.events)

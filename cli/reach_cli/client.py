"""How client commands find the broker."""

import asyncio
import os
import sys
from typing import Annotated, Any, TypeVar
from urllib.parse import quote

import msgspec
from cyclopts import Parameter

from agent_reach.api import Api
from reach_cli.errors import CommandError
from reach_cli.local import data_dir, read_local_broker, require_local_broker

T = TypeVar("T")
ActAs = Annotated[str | None, Parameter(name="--as", help="With an operator key: the agent to act as.")]


def connect(act_as: str | None = None) -> Api:
    """The broker named by REACH_URL and REACH_KEY, or else the local one."""
    url, key = os.environ.get("REACH_URL"), os.environ.get("REACH_KEY")
    if not url:
        local = require_local_broker()
        url, key = local.url, key or local.operator_key
    elif not key:
        # The local operator key goes to no other address than its own broker's.
        same = read_local_broker(data_dir())
        if not same or same.url != url.rstrip("/"):
            raise CommandError("REACH_URL is set, so set REACH_KEY too")
        key = same.operator_key
    try:
        return Api(url, key.strip(), act_as=act_as)
    except ValueError as error:
        raise CommandError(f"check REACH_URL, REACH_KEY and --as: {error}") from None


def request(method: str, path: str, answer: type[T], *, act_as: str | None = None, **options: Any) -> T:
    """One request to the broker; `options` are those of `Api.open`."""

    async def send() -> T:
        async with connect(act_as) as api:
            return await api.request(method, path, answer, **options)

    return asyncio.run(send())


def segment(name: str) -> str:
    return quote(name, safe="")


def read_json_argument(text: str) -> msgspec.Raw:
    """JSON from the command line, or from standard input for `-`."""
    try:
        return msgspec.json.decode(sys.stdin.buffer.read() if text == "-" else text, type=msgspec.Raw)
    except msgspec.DecodeError as error:
        raise CommandError(f"""the argument must be JSON, such as '{{"city": "Oslo"}}': {error}""") from None

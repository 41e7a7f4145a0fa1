"""The subscriptions that one connection reads: pushed on its socket, or pulled over HTTP."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote

from agent_reach.api import Api
from agent_reach.backoff import persistently
from agent_reach.errors import ReachError
from agent_reach.http_transport import LONG_POLL_SECONDS, HttpTransport
from agent_reach.log import reach_logger
from agent_reach.subscriber import Subscriber, read_deliveries
from agent_reach.transport import Push, Transport
from agent_reach.wire_events import Acks, Listen, Pull


def subscription_path(name: str) -> str:
    return f"/v1/subscriptions/{quote(name, safe='')}"


class Subscriptions:
    def __init__(self, api: Api, transport: Transport) -> None:
        self._api = api
        self._transport = transport
        self._subscribers: dict[str, Subscriber] = {}
        self._pulls: dict[str, asyncio.Task[None]] = {}

    async def listen(self, subscriber: Subscriber, max_in_flight: int) -> None:
        name = subscriber.name
        if name in self._subscribers:
            raise ValueError(f"this connection reads {name} already; give the other subscription a name of its own")
        self._subscribers[name] = subscriber
        if isinstance(self._transport, HttpTransport):
            self._pulls[name] = asyncio.create_task(self._pull(subscriber, max_in_flight))
            return
        listen = Listen(name, max_in_flight)
        self._transport.standing[f"subscribe {name}"] = "event.subscribe", listen
        reply, _ = await self._transport.ask("event.subscribe", listen)
        if reply.error:
            await self.stop(name)
            raise ReachError.of(reply.error)

    async def stop(self, name: str) -> None:
        self._transport.standing.pop(f"subscribe {name}", None)
        if pull := self._pulls.pop(name, None):
            pull.cancel()
        if subscriber := self._subscribers.pop(name, None):
            await subscriber.close()

    async def close(self) -> None:
        await asyncio.gather(*map(self.stop, list(self._subscribers)))

    def on_push(self, push: Push) -> None:
        if push.type == "disconnected":
            for each in self._subscribers.values():
                each.forget_waiting(push.socket)
        elif push.reply.error:
            reach_logger.error("a subscription has stopped: %s", push.reply.error.message)
        else:
            name, deliveries = read_deliveries(bytes(push.reply.data))
            if subscriber := self._subscribers.get(name):
                subscriber.take(deliveries, partial(push.answer, "event.ack"), push.socket)

    async def _pull(self, subscriber: Subscriber, most: int) -> None:
        path, asked = subscription_path(subscriber.name), Pull(most, LONG_POLL_SECONDS)

        async def send_acks(acks: Acks) -> None:
            with suppress(ReachError):  # the events come again
                await self._api.request("POST", f"{path}/ack", dict[str, Any], json=acks)

        try:
            while True:
                pulled = await persistently(
                    lambda: self._api.request("POST", f"{path}/pull", dict[str, Any], json=asked)
                )
                if pulled["events"]:
                    subscriber.take(pulled["events"], send_acks)
                    await subscriber.idle.wait()
        except ReachError as error:
            reach_logger.error("the subscription %s has stopped: %s", subscriber.name, error)

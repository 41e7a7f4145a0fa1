"""Building a process from its roles, and taking it down in order."""

import asyncio
import gc
import resource
import signal
import socket
from collections.abc import AsyncIterator, Coroutine, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import uvloop

from reach_adapters.agent import AgentAdapter
from reach_adapters.http import HttpAdapter
from reach_adapters.webhook import WebhookSender
from reach_cli.errors import CommandError
from reach_core.broker.broker import Broker
from reach_core.broker.node import NewerFormat, Node
from reach_core.broker.providers import Providers
from reach_core.logs import log
from reach_core.model.destinations import Destinations
from reach_core.settings import Settings
from reach_edge.edge import Edge
from reach_edge.server import Server
from reach_streams.streams import Streams


@dataclass
class Running:
    edge: Edge
    streams: Streams | None

    def announce(self) -> None:
        """Report ready."""
        # What exists now lives as long as the process, and most of what a call allocates has no cycles.
        gc.collect()
        gc.freeze()
        gc.set_threshold(50_000, 20, 100)
        self.edge.started = True


@asynccontextmanager
async def running(
    settings: Settings, roles: Sequence[str], listener: socket.socket | None, instance_id: str | None = None
) -> AsyncIterator[Running]:
    """Start the roles, and on the way out drain them. Cancelling the drain stops the process at once."""
    async with AsyncExitStack() as stack:
        try:
            node = Node(settings, roles)
            providers = Providers(node)
            broker = Broker(node, providers, {"http": HttpAdapter(), "agent": AgentAdapter(node, providers)})
            stack.push_async_callback(broker.stop)
            edge = Edge(broker)
            server = Server(edge, listener, takes_calls="edge" in roles) if listener else None
            if server:
                stack.push_async_callback(server.stop)
                await server.start()
            await broker.start()
        except (NewerFormat, OSError, ValueError) as error:
            raise CommandError(f"cannot start: {error}") from None
        streams = None
        if "streams" in roles:
            streams = Streams(broker, WebhookSender(Destinations(settings.callback_hosts)), instance_id)
            stack.push_async_callback(streams.stop)
            streams.start()
        yield Running(edge, streams)
        log.info("draining", waiting=broker.waiting)
        with suppress(TimeoutError):
            async with asyncio.timeout(settings.drain_timeout / 1000):
                if "edge" in roles and server:  # its callers may need this process's dispatcher to the last
                    await broker.drain()
                    await server.drain()
                if streams:
                    await asyncio.gather(streams.drain(), broker.drain())


def first_signal() -> asyncio.Future[None]:
    """Done at the first SIGINT or SIGTERM. A second one cancels the calling task."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task
    signalled = loop.create_future()
    for each in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(each, lambda: task.cancel() if signalled.done() else signalled.set_result(None))
    return signalled


def run(main: Coroutine[Any, Any, None]) -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # every socket and every call in flight is a file
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with suppress(asyncio.CancelledError):
        uvloop.run(main)

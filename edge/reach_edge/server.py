"""Serving an edge on a socket, and draining it."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from reach_core.tasks import Tasks
from reach_edge.app import build_app
from reach_edge.edge import Edge
from reach_edge.sockets import Sockets

# A frame is read up to this multiple of the envelope limit, so that it can be refused without closing the socket.
OVERSIZE_TOLERATED = 8


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the process has more to stop than this server, and in its own order


class Server:
    def __init__(self, edge: Edge, listener: socket.socket, takes_calls: bool) -> None:
        settings = edge.settings
        self._listener = listener
        self._sockets = Sockets(edge) if takes_calls else None
        self._tasks = Tasks()
        self._serving: asyncio.Task[None] | None = None
        config = uvicorn.Config(
            build_app(edge, self._sockets),
            interface="asgi3",
            lifespan="off",
            http="httptools",
            ws="websockets-sansio",
            ws_max_size=settings.max_envelope_bytes * OVERSIZE_TOLERATED,
            ws_per_message_deflate=False,
            ws_ping_interval=None,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=4096,
            timeout_keep_alive=75,  # longer than load balancers keep an idle connection
            timeout_graceful_shutdown=2,
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
        )
        config.load()
        self._uvicorn = _Uvicorn(config)

    async def start(self) -> None:
        self._listener.listen(self._uvicorn.config.backlog)
        self._serving = asyncio.create_task(self._uvicorn.serve([self._listener]))
        if self._sockets is not None:
            self._tasks.repeat(self._sockets.sweep)
            self._tasks.repeat(self._sockets.push_outcomes)

    async def drain(self) -> None:
        """While the broker drains: wait for the sockets to have had their answers. Bound it with a timeout."""
        while self._sockets:  # noqa: ASYNC110 (they close one by one, on a sweep)
            await asyncio.sleep(0.02)

    async def stop(self) -> None:
        self._uvicorn.should_exit = True
        if self._serving:
            await self._serving
        await self._tasks.cancel()

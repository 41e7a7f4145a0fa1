"""An HTTP server that stands in for a tool or a callback receiver, and keeps its own ledger."""

import asyncio
import json
import time
from dataclasses import dataclass
from functools import cached_property

from aiohttp import web

from tests.harness.cluster import free_port


@dataclass
class Visit:
    request: web.BaseRequest
    body: bytes
    started: float
    ended: float | None = None

    @cached_property
    def params(self):
        return json.loads(self.body) if self.body else None

    @property
    def headers(self):
        return self.request.headers


async def echo(visit):
    return web.Response(body=visit.body, content_type="application/json")


class FakeTool:
    """`handler` takes a `Visit` and returns a response or a JSON value. Clear `gate` to hold every request."""

    def __init__(self, handler=echo):
        self.handler = handler
        self.name = None
        self.ledger = []
        self.gate = asyncio.Event()
        self.gate.set()
        self.in_flight = self.most_in_flight = 0
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/"
        self._runner = None

    def seen(self, field):
        return [visit.params[field] for visit in self.ledger]

    async def start(self):
        self._runner = web.ServerRunner(web.Server(self._serve, access_log=None), shutdown_timeout=0.5)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=2048).start()
        return self

    async def stop(self):
        if runner := self._runner:
            self._runner = None
            await runner.cleanup()

    async def _serve(self, request):
        visit = Visit(request, await request.content.read(), time.monotonic())
        self.ledger.append(visit)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            await self.gate.wait()
            answer = await self.handler(visit)
            return answer if isinstance(answer, web.StreamResponse) else web.json_response(answer)
        finally:
            self.in_flight -= 1
            visit.ended = time.monotonic()

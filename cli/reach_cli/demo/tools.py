"""Sample tools: plain HTTP services that know nothing of the broker."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import ClientSession, web

from reach_core.tasks import Tasks

EXPORT_STEPS = 4


class SampleTools:
    def __init__(self) -> None:
        self.url = ""
        self.refunds: list[dict[str, Any]] = []
        self.callbacks: asyncio.Queue[tuple[bytes, dict[str, str]]] = asyncio.Queue()
        self._jobs = Tasks()

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        app = web.Application()
        for handler in (self.weather, self.refund, self.ship, self.export, self.archive, self.callback):
            app.router.add_post(f"/{handler.__name__}", handler)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.5)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
            yield
        finally:
            await self._jobs.cancel()
            await runner.cleanup()

    def manifest(self) -> dict[str, Any]:
        city = {"type": "object", "required": ["city"], "properties": {"city": {"type": "string"}}}
        tools = [
            {"name": "weather.query", "endpoint": f"{self.url}/weather", "effect": "read", "params_schema": city},
            {"name": "order.refund", "endpoint": f"{self.url}/refund"},
            {"name": "order.ship", "endpoint": f"{self.url}/ship", "timeout": "300ms"},
            {"name": "order.export", "endpoint": f"{self.url}/export", "effect": "read", "long_running": True},
            {"name": "order.archive", "endpoint": f"{self.url}/archive", "effect": "read"},
            {"name": "payroll.refund", "endpoint": f"{self.url}/refund"},
        ]
        agents = [
            {"agent_id": "support", "allow": ["weather.*", "order.*", "ticket.*"], "publish": ["ticket.*"]},
            {"agent_id": "desk", "provide": ["ticket.*"], "subscribe": ["ticket.*"]},
        ]
        return {"tools": tools, "agents": agents}

    async def weather(self, request: web.Request) -> web.Response:
        city = (await request.json())["city"]
        return web.json_response({"city": city, "celsius": 10 + len(city)})

    async def refund(self, request: web.Request) -> web.Response:
        self.refunds.append(await request.json())
        return web.json_response({"refund_id": len(self.refunds)})

    async def ship(self, request: web.Request) -> web.Response:
        await asyncio.sleep(0.8)
        return web.json_response({"shipped": True})

    async def export(self, request: web.Request) -> web.Response:
        self._jobs.spawn(self._export(request.headers["Reach-Report-Url"]))
        return web.Response(status=202)

    async def archive(self, request: web.Request) -> web.Response:
        return web.json_response([{"order_id": number} for number in range(100_000)])

    async def callback(self, request: web.Request) -> web.Response:
        self.callbacks.put_nowait((await request.read(), dict(request.headers)))
        return web.Response(status=204)

    async def _export(self, report_url: str) -> None:
        reports = [{"progress": step / EXPORT_STEPS} for step in range(1, EXPORT_STEPS)]
        async with ClientSession() as session:
            for report in [*reports, {"result": {"rows": 1200}}]:
                await asyncio.sleep(0.3)
                await session.post(report_url, json=report, raise_for_status=True)

"""The ASGI application: every face on one port."""

from functools import cache
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Router, WebSocketRoute
from starlette.routing import Route as StarletteRoute
from starlette.types import ASGIApp, Receive, Scope, Send

from agent_reach.errors import ErrorInfo
from agent_reach.wire import CallView
from reach_core.logs import log
from reach_edge.edge import Edge
from reach_edge.openapi import describe
from reach_edge.routes import admin, batches, calls, dead_letters, discovery, envelopes, events, operations, reports
from reach_edge.routing import Ask, Route, Routes, error_response, json_response
from reach_edge.sockets import Sockets

ROUTES = Routes(
    route
    for module in (calls, envelopes, events, discovery, batches, reports, dead_letters, admin, operations)
    for route in module.routes
)


@ROUTES.add("GET", "/openapi.json", ("agent", "operator", "auditor"), without_redis=True)
async def openapi(ask: Ask) -> Any:
    """This description."""
    return _description()


@cache
def _description() -> dict[str, Any]:
    return describe(ROUTES)


class _Path:
    """The routes of one path, as an ASGI application."""

    def __init__(self, edge: Edge) -> None:
        self.by_method: dict[str, Route] = {}
        self._edge = edge

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (await self._respond(Request(scope, receive)))(scope, receive, send)

    async def _respond(self, request: Request) -> Response:
        route = self.by_method.get(request.method)
        if route is None:
            allowed = ", ".join(self.by_method)
            error = ErrorInfo("bad_request", f"this path takes {allowed}", False)
            return json_response(CallView(error=error), 405, {"allow": allowed})
        try:
            return await route.serve(self._edge, request)
        except Exception:
            log.exception("a request hit a fault in the broker", method=route.method, route=route.path)
            error = ErrorInfo("unavailable", "the broker hit a fault; its log says which", True)
            return json_response(CallView(error=error), 500)


def build_app(edge: Edge, sockets: Sockets | None) -> ASGIApp:
    """Without `sockets`, only the operations routes: a stream processor takes no calls from agents."""
    paths: dict[str, _Path] = {}
    for route in operations.routes if sockets is None else ROUTES:
        paths.setdefault(route.path, _Path(edge)).by_method[route.method] = route
    routes: list[BaseRoute] = [StarletteRoute(path, application) for path, application in paths.items()]
    if sockets is not None:
        routes.append(WebSocketRoute("/connect", sockets))
    not_found = error_response(CallView(error=ErrorInfo("not_found", "no such path; /openapi.json lists them", False)))
    return Router(routes, redirect_slashes=False, default=not_found)

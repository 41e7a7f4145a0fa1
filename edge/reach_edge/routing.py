"""HTTP routes as data: one declaration gives a route its roles, its decoding, its errors and its OpenAPI entry."""

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import msgspec
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from agent_reach.errors import HTTP_STATUS, ReachError
from agent_reach.wire import CallView
from reach_core.broker.node import redis_is_down
from reach_core.model.keys import Role
from reach_core.model.policy import Identity, require_role
from reach_edge.decoding import decode, too_large
from reach_edge.edge import Edge
from reach_edge.identity import identify

Roles = tuple[Role, ...]
ANYONE: Roles = ()
OWNERS: Roles = ("agent", "operator")
OPERATOR: Roles = ("operator",)
STAFF: Roles = ("operator", "auditor")
NOBODY = Identity("agent", "", "")
_AUDITED = ("unauthenticated", "forbidden")


@dataclass(slots=True)
class Ask:
    """A request that has passed its route's checks."""

    edge: Edge
    request: Request
    identity: Identity = NOBODY
    body: Any = None
    query: Any = None

    def __getitem__(self, path_parameter: str) -> str:
        return str(self.request.path_params[path_parameter])

    async def read(self, limit: int) -> bytes:
        if int(self.request.headers.get("content-length", 0)) > limit:
            raise too_large("the body", limit)
        chunks, size = [], 0
        async for chunk in self.chunks():
            chunks.append(chunk)
            if (size := size + len(chunk)) > limit:
                raise too_large("the body", limit)
        return b"".join(chunks)

    async def chunks(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self.request.stream():
                yield chunk
        except ClientDisconnect:
            raise ReachError("bad_request", "the body broke off") from None

    def parse_query(self, kind: Any) -> Any:
        try:
            return msgspec.convert(dict(self.request.query_params), kind, strict=False)
        except msgspec.ValidationError as error:
            raise ReachError("bad_request", f"the query is malformed: {error}") from None


Handler = Callable[[Ask], Awaitable[Any]]


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    handler: Handler
    roles: tuple[Role, ...]
    body: Any = None
    query: Any = None
    answer: Any = None
    reads_own_input: bool = False
    """`body` and `query` only document what the handler reads itself."""
    large_body: bool = False
    without_redis: bool = False
    """The handler has its own answer for when the registry cannot be confirmed."""

    async def serve(self, edge: Edge, request: Request) -> Response:
        ask = Ask(edge, request)
        try:
            await self._check(ask)
            answer = await self.handler(ask)
        except ReachError as error:
            if error.code in _AUDITED or (self.path == "/v1/calls" and self.method == "POST"):
                self._audit_refusal(ask, error)
            return error_response(CallView(error.call_id, error=error.info))
        return answer if isinstance(answer, Response) else json_response(answer)

    async def _check(self, ask: Ask) -> None:
        settings = ask.edge.settings
        if self.roles:
            ask.identity = await identify(ask.edge.node, ask.request.headers)
            require_role(ask.identity, *self.roles)
            if not (self.without_redis or ask.edge.node.registry.fresh):
                raise redis_is_down()
        if self.query and not self.reads_own_input:
            ask.query = ask.parse_query(self.query)
        if self.body and not self.reads_own_input:
            data = await ask.read(settings.max_document_bytes if self.large_body else settings.max_envelope_bytes)
            ask.body = decode(data or b"{}", self.body, "the body", settings.max_json_depth)

    def _audit_refusal(self, ask: Ask, error: ReachError) -> None:
        trail, identity = ask.edge.broker.trail, None if ask.identity is NOBODY else ask.identity
        kind = "call" if (self.method, self.path) == ("POST", "/v1/calls") else "refusal"
        trail.keep(trail.record(kind, identity, outcome=error.code, detail=f"{self.method} {self.path}"))


class Routes(list[Route]):
    def add(self, method: str, path: str, roles: tuple[Role, ...], **options: Any) -> Callable[[Handler], Handler]:
        """Decorate a handler; its docstring describes the route."""

        def declare(handler: Handler) -> Handler:
            self.append(Route(method, path, handler, roles, **options))
            return handler

        return declare


def json_response(value: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(msgspec.json.encode(value), status, headers, "application/json")


def error_response(call: CallView, body: Any = None) -> Response:
    assert call.error
    headers = {"www-authenticate": "Bearer"} if call.error.code == "unauthenticated" else {}
    if call.error.retry_after_ms:
        headers["retry-after"] = str(math.ceil(call.error.retry_after_ms / 1000))
    return json_response(body or call, HTTP_STATUS[call.error.code], headers)

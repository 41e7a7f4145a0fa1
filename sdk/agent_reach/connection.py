"""An agent's connection to the broker, for asyncio."""

import asyncio
import os
import re
from collections.abc import AsyncIterable, Callable, Coroutine, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import partial
from typing import Any, Literal, Self, TypeVar, overload

import msgspec

from agent_reach.api import Api
from agent_reach.batch_upload import start_batch
from agent_reach.capabilities import Capability
from agent_reach.errors import ReachError
from agent_reach.handlers import chain
from agent_reach.handles import BatchHandle, CallHandle
from agent_reach.http_transport import HttpTransport
from agent_reach.log import reach_logger
from agent_reach.provider import Handler, Provider
from agent_reach.publisher import Publisher
from agent_reach.response import ToolResponse, to_response
from agent_reach.socket_transport import SocketTransport
from agent_reach.subscriber import Event, Subscriber
from agent_reach.subscriptions import Subscriptions, subscription_path
from agent_reach.targets import Targets
from agent_reach.transport import Transport
from agent_reach.wire import (
    DEFAULT_WAIT_MS,
    GENERATED_ID_PREFIX,
    TERMINAL_STATES,
    BatchOptions,
    CallRequest,
    Registration,
    Reply,
    to_raw,
)
from agent_reach.wire_events import Publication
from agent_reach.wire_providers import Match, Search

Observer = TypeVar("Observer", bound=Callable[[ToolResponse], object])
Price = float | Decimal | str
DEFAULT_WAIT = DEFAULT_WAIT_MS / 1000
WITHDRAW_SECONDS = 1.0


class AgentConnection:
    """Calls tools as one agent. It reconnects by itself, and resends what was not answered, in order.

    `relay_url` is the broker's URL, or a list of edges to try in turn. `api_key` defaults to `REACH_KEY`.
    `broker_key` pins the key that a provider checks grants with; else it is the one that the broker names.
    """

    def __init__(
        self,
        agent_id: str,
        relay_url: str | Sequence[str],
        api_key: str | None = None,
        *,
        transport: Literal["websocket", "http"] = "websocket",
        heartbeat_interval: float = 20,
        capabilities: Sequence[Capability] = (),
        broker_key: str | None = None,
    ) -> None:
        key = api_key or os.environ.get("REACH_KEY")
        if not key:
            raise ValueError(f"pass api_key or set REACH_KEY; `reach agent key {agent_id}` issues one")
        if transport not in ("websocket", "http"):
            raise ValueError(f'transport must be "websocket" or "http", not {transport!r}')
        if capabilities and transport != "websocket":
            raise ValueError("capabilities are served over the WebSocket transport")
        self.agent_id = agent_id
        self._provider = Provider(agent_id, capabilities, broker_key)
        self._urls, self._key = relay_url, key
        self._transport_name = transport
        self._heartbeat_interval = heartbeat_interval
        self._open: tuple[Api, Transport] | None = None
        self._handles: dict[str, CallHandle] = {}
        self._observers: list[Callable[[ToolResponse], object]] = []
        self._completions: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        await self.connect()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def connect(self) -> None:
        """Raises `ReachError` when the broker cannot be reached or refuses the key."""
        if self._open:
            return
        api = Api(self._urls, self._key)
        transport = (
            SocketTransport(self.agent_id, api, self._update, self._heartbeat_interval)
            if self._transport_name == "websocket"
            else HttpTransport(self.agent_id, api, self._update)
        )
        edges_left = 1 if isinstance(self._urls, str) else len(self._urls)
        while not self._open:
            try:
                await transport.open()
                self._open = api, transport
            except ReachError as error:
                edges_left -= 1
                if error.code != "unavailable" or not edges_left:
                    await api.close()
                    raise
        self._publisher, self._subscriptions = Publisher(transport), Subscriptions(api, transport)
        self._targets = Targets(self.discover)
        transport.on_push |= dict.fromkeys(("tool.invoke", "tool.cancel"), self._provider.on_push)
        transport.on_push |= dict.fromkeys(("event", "disconnected"), self._subscriptions.on_push)
        if self._provider.capabilities:
            try:
                await self.register()
            except BaseException:
                await self.close()
                raise

    async def close(self) -> None:
        """Calls still waiting get an `unavailable` error. Submitted ones go on in the broker."""
        if self._open:
            api, transport = self._open
            await self._subscriptions.close()
            if self._provider.capabilities and "register" in transport.standing:
                del transport.standing["register"]
                with suppress(TimeoutError):  # once this is answered, no invocation is on its way here
                    await asyncio.wait_for(transport.ask("register", Registration(capabilities=[])), WITHDRAW_SECONDS)
            await self._provider.close()
            await transport.close()
            await asyncio.gather(*self._completions)
            self._open = None
            await api.close()

    def on_tool_response(self, observer: Observer) -> Observer:
        """Decorate a quick function that sees every outcome, also of calls that a departed replica submitted."""
        self._observers.append(observer)
        return observer

    async def register(self, tags: Sequence[str] | None = None) -> dict[str, Any]:
        """Optionally narrow the tags, which lasts through reconnections. `connect()` has offered the capabilities."""
        _, transport = self._connected()
        registration = Registration(
            transport.tags if tags is None else list(tags), self._provider.declarations() or None
        )
        reply, _ = await transport.ask("register", registration)
        if reply.error:
            raise ReachError.of(reply.error)
        transport.tags = registration.tags
        transport.standing["register"] = "register", registration
        return msgspec.json.decode(reply.data, type=dict[str, Any])

    async def list_tools(self) -> list[dict[str, Any]]:
        """The tools that this agent may call, with their schemas."""
        api, transport = self._connected()
        listing = await api.request("GET", "/v1/tools", dict[str, list[dict[str, Any]]])
        tags = transport.tags
        return [tool for tool in listing["tools"] if tags is None or set(tool["required_tags"]) <= set(tags)]

    async def callback_secret(self) -> str:
        """The Standard Webhooks secret that this agent's callbacks are signed with."""
        api, _ = self._connected()
        return (await api.request("GET", "/v1/callback-secret", dict[str, str]))["secret"]

    async def call_tool(
        self,
        tool_name: str,
        params: Any = None,
        timeout: float | None = None,
        request_id: str | None = None,
        *,
        on_behalf_of: str | None = None,
        trace_id: str | None = None,
        provider: str | None = None,
        max_cost: Price | None = None,
    ) -> ToolResponse:
        """Call a tool and wait up to `timeout` seconds (60) for the outcome, which may be an error.

        Cancelling ends only the wait. To learn the outcome of a write, call again with the same `request_id`.
        """
        api, transport = self._connected()
        request = _call_request(transport, tool_name, params, request_id, on_behalf_of, trace_id, provider, max_cost)
        answer = await transport.ask("tool.call", request, DEFAULT_WAIT if timeout is None else timeout)
        return self._observed(await to_response(api, *answer))

    async def submit(
        self,
        tool_name: str,
        params: Any = None,
        timeout: float | None = None,
        request_id: str | None = None,
        *,
        callback_url: str | None = None,
        on_behalf_of: str | None = None,
        trace_id: str | None = None,
        provider: str | None = None,
        max_cost: Price | None = None,
    ) -> CallHandle:
        """Hand a call to the broker, which has `timeout` seconds (24 h) to see it through.

        Returns once the call is accepted, and raises `ReachError` when it is not.
        """
        api, transport = self._connected()
        request = _call_request(transport, tool_name, params, request_id, on_behalf_of, trace_id, provider, max_cost)
        request.mode, request.callback_url = "submit", callback_url
        request.timeout_ms = None if timeout is None else max(1, round(timeout * 1000))
        reply, trace_id = await transport.ask("tool.call", request, min(timeout or DEFAULT_WAIT, DEFAULT_WAIT))
        if reply.error and reply.state not in TERMINAL_STATES:
            raise ReachError.of(reply.error, reply.call_id)
        assert reply.call_id
        handle = self._handles.get(reply.call_id) or CallHandle(api, reply.call_id)
        self._handles[reply.call_id] = handle
        if reply.state in TERMINAL_STATES:
            self._update(reply, trace_id)
        elif handle.state not in TERMINAL_STATES:
            handle.state = handle.state or reply.state
            transport.follow(reply.call_id)
        return handle

    def attach(self, call_id: str) -> CallHandle:
        """A handle on a call that this agent made earlier, in any process."""
        api, transport = self._connected()
        handle = self._handles.setdefault(call_id, CallHandle(api, call_id))
        transport.follow(call_id)
        return handle

    async def batch(
        self,
        tool_name: str,
        items: Iterable[Any] | AsyncIterable[Any],
        *,
        concurrency: int | None = None,
        request_id: str | None = None,
        timeout: float | None = None,
        on_behalf_of: str | None = None,
    ) -> BatchHandle:
        """Call one tool with each of `items`, which are streamed. A repeated `request_id` joins the first batch."""
        api, transport = self._connected()
        options = BatchOptions(
            tool_name=tool_name,
            concurrency=concurrency,
            request_id=request_id,
            timeout_ms=None if timeout is None else round(timeout * 1000),
            on_behalf_of=on_behalf_of,
            tags=None if transport.tags is None else ",".join(transport.tags),
        )
        return await start_batch(api, options, items)

    def attach_batch(self, batch_id: str) -> BatchHandle:
        return BatchHandle(self._connected()[0], batch_id)

    async def publish(self, type: str, data: Any = None, key: str | int | None = None, id: str | None = None) -> str:
        """Publish an event, and return its id once it is durable. Events with one `key` are delivered in order."""
        _, transport = self._connected()
        return await self._publisher.publish(
            Publication(type, to_raw(data), key, id or transport.new_id(), *chain.get())
        )

    async def subscribe(
        self,
        pattern: str | None = None,
        handler: Callable[[Event], Any] | None = None,
        *,
        name: str | None = None,
        concurrency: int = 16,
        max_in_flight: int = 256,
        **definition: Any,
    ) -> str:
        """Make sure that a durable subscription exists, have `handler` take its events, and return its name.

        Without `pattern`, the subscription `name` must exist already. `definition` takes its other fields, such as
        `filter` or `webhook_url`. An event is acknowledged when the handler returns, and comes again if it raises.
        """
        api, _ = self._connected()
        if not (name := name or (pattern and re.sub(r"[^\w.-]", "_", pattern.replace("*", "all")))):
            raise ValueError("give a pattern, or the name of a subscription")
        if pattern:
            await api.request("PUT", subscription_path(name), dict[str, Any], json={"pattern": pattern} | definition)
        if handler:
            await self._subscriptions.listen(Subscriber(name, handler, concurrency), max_in_flight)
        return name

    async def unsubscribe(self, name: str) -> None:
        """Delete a subscription, for every replica. Closing the connection keeps it, and its events."""
        api, _ = self._connected()
        await self._subscriptions.stop(name)
        await api.request("DELETE", subscription_path(name), dict[str, Any])

    @overload
    def on_invoke(self, handler: Handler, capability: str | None = None) -> Handler: ...
    @overload
    def on_invoke(self, *, capability: str | None = None) -> Callable[[Handler], Handler]: ...
    def on_invoke(self, handler: Any = None, capability: str | None = None) -> Any:
        """Serve one capability, or all that have no handler of their own. It takes the payload and returns the output.

        Call it or decorate with it, before or after `connect()`.
        """
        serve = partial(self._provider.set_handler, capability=capability)
        return serve if handler is None else serve(handler)

    async def discover(
        self,
        capability_name: str | None = None,
        max_results: int = 10,
        *,
        agent_id: str | None = None,
        input_schema: dict[str, Any] | None = None,
        query: str | None = None,
    ) -> list[Match]:
        """The capabilities that this agent may use, best first. `input_schema` names the fields that it can give."""
        api, transport = self._connected()
        search = Search(agent_id, capability_name, input_schema, query, max_results, transport.tags)
        return (await api.request("POST", "/v1/discover", dict[str, list[Match]], json=search))["matches"]

    async def invoke(
        self,
        target_agent_id: str | None,
        payload: Any = None,
        timeout: float | None = None,
        capability: str | None = None,
        max_cost: Price | None = None,
        **options: Any,
    ) -> ToolResponse:
        """`call_tool` for a capability: of one agent, or with None, of whichever provider is best.

        `capability` may be left out where the agent has one. `submit(capability, payload, provider=...)` does not wait.
        """
        self._connected()
        try:
            name = await self._targets.resolve(target_agent_id, capability, timeout or DEFAULT_WAIT)
        except ReachError as error:
            error.already_started = bool(options.get("request_id"))  # it may be a repeat of a call that ran
            return self._observed(ToolResponse(error=error.info))
        response = await self.call_tool(name, payload, timeout, provider=target_agent_id, max_cost=max_cost, **options)
        if response.error and (response.error.code == "not_found" or not capability):
            self._targets.forget(target_agent_id, capability)
        return response

    def _keep(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._completions.add(task)
        task.add_done_callback(self._completions.discard)

    def _connected(self) -> tuple[Api, Transport]:
        if not self._open:
            raise RuntimeError("not connected: call connect() first, or use the connection as a context manager")
        return self._open

    def _update(self, reply: Reply, trace_id: str | None) -> None:
        assert reply.call_id
        api, _ = self._connected()
        ended = reply.error is not None or reply.state in TERMINAL_STATES
        handle = self._handles.get(reply.call_id)
        if not handle and not ended:
            # The outcome can arrive before submit() resumes, and must find the handle.
            handle = self._handles[reply.call_id] = CallHandle(api, reply.call_id)
        if handle:
            handle.state = reply.state or handle.state
            handle.progress = handle.progress if reply.progress is None else reply.progress
        if ended:
            self._keep(self._complete(api, reply, trace_id))

    async def _complete(self, api: Api, reply: Reply, trace_id: str | None) -> None:
        response = self._observed(await to_response(api, reply, trace_id))
        if handle := self._handles.pop(reply.call_id or "", None):
            handle._outcome.set_result(response)

    def _observed(self, response: ToolResponse) -> ToolResponse:
        for observer in self._observers:
            try:
                observer(response)
            except Exception:
                reach_logger.exception("an on_tool_response function failed")
        return response


def _call_request(
    transport: Transport,
    tool_name: str,
    params: Any,
    request_id: str | None,
    on_behalf_of: str | None,
    trace_id: str | None,
    provider: str | None,
    max_cost: Price | None,
) -> CallRequest:
    inherited_trace_id, hops = chain.get()
    return CallRequest(
        tool_name,
        to_raw({} if params is None else params),
        request_id or GENERATED_ID_PREFIX + transport.new_id(),
        on_behalf_of=on_behalf_of,
        trace_id=trace_id or inherited_trace_id,
        provider=provider,
        max_cost=None if max_cost is None else Decimal(str(max_cost)),
        hops=hops,
    )

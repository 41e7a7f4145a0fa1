"""The adapter for capabilities: it relays a call to an edge on which the provider has a socket."""

import asyncio
import itertools
import time
from dataclasses import dataclass

import msgspec

from agent_reach.errors import ErrorInfo, ReachError
from agent_reach.wire_providers import GrantClaims, InvocationOrder, ProviderReply, params_digest
from reach_core.broker.node import Node
from reach_core.broker.providers import Providers
from reach_core.model.adapter import Attempt, Done, Failed, Invocation, NotSent, Unknown
from reach_core.model.grants import sign_grant
from reach_core.model.params import Params
from reach_core.store.messages import Message, as_text

LIVENESS_SECONDS = 0.5
GRANT_LEEWAY_MS = 300_000  # for the provider's clock
MAX_MESSAGE, MAX_ERROR_BYTES = 1000, 16_384
_decode_reply = msgspec.json.Decoder(ProviderReply).decode


@dataclass(slots=True)
class _Relayed:
    invocation: Invocation
    node_id: str
    answer: asyncio.Future[Message]


class AgentAdapter:
    def __init__(self, node: Node, providers: Providers) -> None:
        self._node = node
        self._providers = providers
        self._relayed: dict[str, _Relayed] = {}
        self._numbers = itertools.count(1)
        node.on_mail["invoked"] = self._on_answer
        node.tasks.repeat(self._notice_dead_edges)

    async def invoke(self, invocation: Invocation) -> Attempt:
        offer, began = invocation.endpoint, time.monotonic()
        if not self._providers.nodes_of(offer):  # it may have connected a moment ago
            await self._providers.refresh()
        tried: list[str] = []
        while node_id := self._providers.pick_node(offer, tried):
            if attempt := await self._relay(invocation, node_id):
                refused = isinstance(attempt, Failed) and not attempt.tool_at_fault
                self._providers.trust.observe(offer, refused or isinstance(attempt, Done), time.monotonic() - began)
                return attempt
            tried.append(node_id)
            await self._providers.refresh()  # it may have moved
        return NotSent(f"{offer.partition('/')[2]}, which provides {invocation.tool.name}, is not connected")

    async def poll(self, invocation: Invocation, location: str) -> Attempt:
        return Unknown(f"{invocation.tool.name} became a capability while its job ran")

    async def cancel(self, invocation: Invocation, location: str) -> None:
        """A provider never parks a job; its invocation is withdrawn by cancelling `invoke`."""

    async def close(self) -> None:
        """Holds no connection of its own."""

    async def _relay(self, invocation: Invocation, node_id: str) -> Attempt | None:
        """None when that edge says that it did not hand the call on."""
        offer, provider = invocation.endpoint, invocation.endpoint.partition("/")[2]
        id, began = f"{self._node.id}-i{next(self._numbers)}", time.monotonic()
        relayed = _Relayed(invocation, node_id, asyncio.get_running_loop().create_future())
        order = as_text(self._order(invocation, provider))
        self._relayed[id] = relayed
        self._node.send(
            relayed.node_id,
            Message("invoke", id, offer=offer, sender=self._node.id, body=order, trace_id=invocation.call.trace_id),
        )
        try:
            answer = await relayed.answer
        except asyncio.CancelledError:
            self._node.send(relayed.node_id, Message("withdraw", id))
            if (seconds := time.monotonic() - began) >= invocation.tool.attempt_ms / 1000 * 0.9:  # it timed out
                self._providers.trust.observe(offer, False, seconds)
            raise
        finally:
            del self._relayed[id]
        if answer.body is None:
            return None if answer.state == "unsent" else Unknown(f"{provider} went away before it answered")
        return await self._read(invocation, provider, _decode_reply(answer.body))

    def _order(self, invocation: Invocation, provider: str) -> InvocationOrder:
        call, timeout = invocation.call, invocation.tool.attempt_ms
        expires = self._node.now() + timeout + GRANT_LEEWAY_MS
        about = (call.tool_name, call.call_id, params_digest(call.params), expires, call.on_behalf_of)
        grant, signature = sign_grant(self._node.settings.signing_secret, GrantClaims(call.agent_id, provider, *about))
        return InvocationOrder(grant, signature, call.params.decode(), timeout, call.hops, invocation.seq)

    async def _read(self, invocation: Invocation, provider: str, reply: ProviderReply) -> Attempt:
        name = invocation.tool.name
        if error := reply.error:
            broke = error.code in ("tool_failed", "unavailable", "timeout")
            message = error.message[:MAX_MESSAGE]
            if len(msgspec.json.encode(error)) > MAX_ERROR_BYTES:  # an error is kept whole in the call's record
                error = ErrorInfo(error.code[:MAX_MESSAGE], message, True)
            details = {"provider": provider, "error": error}
            return Failed(ErrorInfo("tool_failed", f"{name}: {message}", True, None, details), broke)
        result = bytes(reply.data or b"null")
        declared = self._node.registry.current.providers.get(name, {}).get(provider)
        try:
            Params(result, self._node.settings.max_json_depth, "output").validate(
                declared.output_validator if declared else None
            )
        except ReachError as mismatch:
            message = f"{provider} answered with an output that {name} does not declare: {mismatch.message}"
            return Failed(ErrorInfo("tool_failed", message, True, None, mismatch.details), tool_at_fault=True)
        return Done(await invocation.collect(invocation.call, result, "application/json"))

    def _on_answer(self, message: Message) -> None:
        if (relayed := self._relayed.get(message.id)) is None or relayed.answer.done():
            return
        if message.progress is None:
            relayed.answer.set_result(message)
        elif relayed.invocation.on_progress:
            relayed.invocation.on_progress(message.progress)

    async def _notice_dead_edges(self) -> float:
        for id, relayed in self._relayed.items():
            if relayed.node_id not in self._providers.live_nodes and relayed.node_id != self._node.id:
                self._on_answer(Message("invoked", id, "lost"))
        return LIVENESS_SECONDS

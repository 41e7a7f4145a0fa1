"""Serving capabilities: checking each invocation's grant, running its handler, and answering."""

import asyncio
import contextvars
import fnmatch
import json
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from agent_reach.capabilities import Capability
from agent_reach.errors import ErrorInfo, ReachError
from agent_reach.handlers import chain, run_handler
from agent_reach.log import reach_logger
from agent_reach.transport import Push
from agent_reach.wire import to_raw
from agent_reach.wire_providers import GrantClaims, InvocationOrder, ProviderReply, params_digest

Handler = TypeVar("Handler", bound=Callable[[Any], Any])
WRITES_REMEMBERED, ANSWER_BYTES_REMEMBERED = 10_000, 16 << 20
HANDLER_PATIENCE = FINISH_PATIENCE = 5.0
_current: contextvars.ContextVar["Invocation"] = contextvars.ContextVar("invocation")


@dataclass
class Invocation:
    """What a handler may want to know and do besides its payload."""

    caller: str
    capability: str
    call_id: str
    on_behalf_of: str | None
    trace_id: str | None
    report_progress: Callable[[float], None]
    """Takes a number from 0 to 1, on any thread."""
    cancelled: threading.Event = field(default_factory=threading.Event)
    """For a plain function to check. A coroutine is cancelled instead."""


def current_invocation() -> Invocation:
    """The invocation that the calling handler serves."""
    return _current.get()


class Provider:
    def __init__(self, agent_id: str, capabilities: Sequence[Capability], broker_key: str | None) -> None:
        self.capabilities = {each.name: each for each in capabilities}
        self.handlers: dict[str | None, Callable[[Any], Any]] = {
            each.name: each.handler for each in capabilities if each.handler
        }
        self._pinned_key = broker_key
        self._agent_id = agent_id
        self._running: dict[str, asyncio.Task[None]] = {}
        self._writes: OrderedDict[str, asyncio.Future[ProviderReply]] = OrderedDict()
        self._answer_sizes: OrderedDict[str, int] = OrderedDict()
        self._answer_bytes = 0

    def declarations(self) -> list[dict[str, Any]]:
        return [each.to_json_ld() for each in self.capabilities.values()]

    def set_handler(self, handler: Handler, capability: str | None) -> Handler:
        """Safe on any thread."""
        if not self.capabilities or capability not in (None, *self.capabilities):
            raise ValueError(f"pass {capability or 'a Capability'} in `capabilities` first")
        self.handlers[capability] = handler
        return handler

    def on_push(self, push: Push) -> None:
        if push.type == "tool.invoke":
            task = self._running[push.message_id] = asyncio.create_task(self._serve(push))
            task.add_done_callback(lambda _: self._running.pop(push.message_id))
        elif running := self._running.get(push.in_reply_to or ""):
            running.cancel()

    async def close(self) -> None:
        """Give what is running a moment to answer, since a write that is cut short ends unknown."""
        if running := set(self._running.values()) - {asyncio.current_task()}:
            await asyncio.wait(running, timeout=FINISH_PATIENCE)
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)

    async def _serve(self, push: Push) -> None:
        order = msgspec.json.decode(push.reply.data, type=InvocationOrder)
        try:
            claims = self._verified(order, self._pinned_key or push.grant_key)
        except ReachError as error:
            reach_logger.warning("refused an invocation: %s", error)
            reply = ProviderReply(error=error.info)
        else:
            reply = await self._run_once(push, order, claims)
        if not await push.answer("tool.error" if reply.error else "tool.response", reply):
            await push.answer("tool.error", _failure("too_large", "the output is over the broker's envelope limit"))

    def _verified(self, order: InvocationOrder, broker_key: str) -> GrantClaims:
        from cryptography.exceptions import InvalidSignature  # slow to import, and only providers need it
        from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

        try:
            key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(broker_key))
            key.verify(bytes.fromhex(order.signature), order.grant.encode())
        except (InvalidSignature, ValueError):
            raise ReachError("forbidden", "the grant is not signed with the broker's key") from None
        claims = msgspec.json.decode(order.grant, type=GrantClaims)
        offered = self.capabilities.get(claims.capability)
        if (
            offered is None
            or claims.provider != self._agent_id
            or claims.params_sha256 != params_digest(order.params.encode())
        ):
            raise ReachError("forbidden", "the grant is for another provider, capability or payload")
        if claims.expires < time.time() * 1000:
            raise ReachError("forbidden", "the grant has expired; check this machine's clock")
        allowed = offered.allowed_callers
        if allowed is not None and not any(fnmatch.fnmatchcase(claims.caller, each) for each in allowed):
            raise ReachError("forbidden", f"{claims.caller} is not among the allowed_callers")
        return claims

    async def _run_once(self, push: Push, order: InvocationOrder, claims: GrantClaims) -> ProviderReply:
        """A write that is delivered again gets the answer of its first delivery."""
        offered = self.capabilities[claims.capability]
        if offered.effect == "read":
            return await self._run(push, order, claims)
        if first := self._writes.get(claims.call_id):
            return await asyncio.shield(first)
        first = self._writes[claims.call_id] = asyncio.get_running_loop().create_future()
        if len(self._writes) > WRITES_REMEMBERED:
            self._writes.popitem(last=False)
        reply = _failure("cancelled", "the first delivery of this call was cancelled")
        try:
            reply = await self._run(push, order, claims)
        finally:
            first.set_result(reply)
            if reply.error and offered.idempotent:  # for which another attempt is the point
                self._writes.pop(claims.call_id, None)
            else:
                self._count_answer(claims.call_id, len(reply.data or b""))
        return reply

    def _count_answer(self, call_id: str, size: int) -> None:
        """Beyond a budget the oldest answers are dropped, though not the fact that their writes ran."""
        self._answer_sizes[call_id] = size
        self._answer_bytes += size
        while self._answer_bytes > ANSWER_BYTES_REMEMBERED or len(self._answer_sizes) > WRITES_REMEMBERED:
            oldest, size = self._answer_sizes.popitem(last=False)
            self._answer_bytes -= size
            if oldest in self._writes:
                self._writes[oldest] = dropped = asyncio.get_running_loop().create_future()
                dropped.set_result(_failure("conflict", "this call has run already, and its answer is no longer kept"))

    async def _handler_of(self, capability: str, timeout_ms: int) -> Callable[[Any], Any]:
        """A program may set its handler just after connecting, when a call can already be here."""
        give_up = time.monotonic() + min(HANDLER_PATIENCE, timeout_ms / 2000)
        while not (handler := self.handlers.get(capability) or self.handlers.get(None)):
            if time.monotonic() > give_up:
                raise ReachError("not_found", f"{self._agent_id} has set no handler for {capability}")
            await asyncio.sleep(0.01)
        return handler

    async def _run(self, push: Push, order: InvocationOrder, claims: GrantClaims) -> ProviderReply:
        loop = asyncio.get_running_loop()

        def report_progress(progress: float) -> None:
            if not 0 <= progress <= 1:
                raise ValueError("progress is a number from 0 to 1")
            asyncio.run_coroutine_threadsafe(push.answer("tool.progress", ProviderReply(progress=progress)), loop)

        about = (claims.caller, claims.capability, claims.call_id, claims.on_behalf_of, push.trace_id)
        _current.set(invocation := Invocation(*about, report_progress))
        chain.set((push.trace_id, order.hops + 1))
        try:
            handler = await self._handler_of(claims.capability, order.timeout_ms)
            return ProviderReply(to_raw(await run_handler(handler, json.loads(order.params))))
        except asyncio.CancelledError:
            invocation.cancelled.set()
            raise
        except Exception as error:
            # With a call_id, it is the outcome of a call of the provider's own, which the caller may not see.
            if isinstance(error, ReachError) and not error.call_id:
                return ProviderReply(error=error.info)
            reach_logger.exception("the handler of %s failed", claims.capability)
            # Only the type: the text of an exception is not meant for another agent.
            return _failure("tool_failed", f"the provider's handler raised {type(error).__name__}")


def _failure(code: str, message: str) -> ProviderReply:
    return ProviderReply(error=ErrorInfo(code, message, True))

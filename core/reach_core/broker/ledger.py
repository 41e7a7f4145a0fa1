"""This node's side of the call records: what it holds to run, who listens to which call, and ending a call."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from agent_reach.errors import ReachError
from reach_core.broker.node import Node
from reach_core.broker.results import path_of
from reach_core.broker.trail import Trail
from reach_core.model.audit import audit_call
from reach_core.model.call import Call, Outcome
from reach_core.model.definitions import Emits
from reach_core.model.events import Event, emitted_event
from reach_core.store.calls import CallStore, Terms
from reach_core.store.messages import Message, as_text

LARGEST_RESULT_READ_FOR_AN_EVENT = 16 << 20

Listener = Callable[[str, Outcome | None, float | None], None]
"""Hears a call's state, with its outcome or progress. It is dropped after the outcome."""


class Ledger:
    def __init__(self, node: Node, trail: Trail) -> None:
        self.store = CallStore(node.script)
        self.held: dict[str, Call] = {}
        """Queued calls that this node runs if their turn comes to it."""
        self._node = node
        self._trail = trail
        self._listeners: dict[str, dict[Listener, None]] = {}
        node.on_mail["update"] = self.hear
        node.on_mail["turn"] = lambda message: self.store.claim(message.id) if message.id in self.held else None

    def admit(self, call: Call, terms: Terms) -> asyncio.Future[Message]:
        """Record a call, or join the one that it repeats. Listen in a callback of the future, or right after it."""
        terms.closed = terms.closed or self._node.full

        def hold(admitted: asyncio.Future[Message]) -> None:
            if not admitted.cancelled() and not admitted.exception() and (answer := admitted.result()).held:
                first = call if answer.call is None else answer.read_call()
                first.params = call.params
                self.held[answer.id] = first

        admitted = self.store.admit(call, terms)
        if terms.route == "here":
            admitted.add_done_callback(hold)
        return admitted

    async def end(
        self, call: Call, token: str, outcome: Outcome, *, waiter: str | None = None, abort: bool = False
    ) -> bool:
        """False when the call has moved on since `token` was current; whoever moved it has told the listeners."""
        tool = self._node.registry.current.tools.get(call.tool_name)
        event = await self._emitted(tool.emits, call, outcome) if tool and tool.emits and not outcome.error else None
        audit = audit_call(call, outcome, self._node.now())
        # A future of its own, since the script tells every node but this one: a cancelled caller must not silence that.
        told = asyncio.get_running_loop().create_future()

        def announce(ended: asyncio.Future[bool]) -> None:
            if not told.done():
                told.set_result(None)
            if not ended.exception() and ended.result():
                self._trail.ended(call, outcome)
                self.publish(call.call_id, outcome.state, outcome)

        ended = self.store.finish(call, token, outcome, audit, waiter, abort, event)
        ended.add_done_callback(announce)
        await told
        return ended.result()

    async def _emitted(self, emits: Emits, call: Call, outcome: Outcome) -> Event:
        result = bytes(outcome.result or b"")
        if (ref := outcome.result_ref) and ref.size <= LARGEST_RESULT_READ_FOR_AN_EVENT:
            with suppress(ReachError):
                result = await self._node.blobs.read(path_of(call.agent_id, ref))
        return emitted_event(emits, call, result, self._node.settings.max_event_bytes, self._node.now())

    def reply(self, call: Call, outcome: Outcome) -> None:
        """Send the outcome of a waiting read to the node on which its caller waits."""
        if call.reply_to == self._node.id:
            self.publish(call.call_id, outcome.state, outcome)
        else:
            self._node.send(call.reply_to, Message("update", call.call_id, outcome.state, outcome=as_text(outcome)))

    def listen(self, call_id: str, listener: Listener) -> None:
        self._listeners.setdefault(call_id, {})[listener] = None

    def unlisten(self, call_id: str, listener: Listener) -> None:
        listeners = self._listeners.get(call_id, {})
        if listener in listeners:
            del listeners[listener]
            if not listeners:
                del self._listeners[call_id]

    def hear(self, message: Message) -> None:
        self.publish(message.id, message.state, message.read_outcome(), message.progress)

    def publish(self, call_id: str, state: str, outcome: Outcome | None = None, progress: float | None = None) -> None:
        if state != "queued":
            self.held.pop(call_id, None)
        for listener in self._listeners.pop(call_id, ()) if outcome else tuple(self._listeners.get(call_id, ())):
            listener(state, outcome, progress)

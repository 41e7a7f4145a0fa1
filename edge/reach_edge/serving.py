"""The providers connected to this edge: handing them invocations, and relaying what they answer."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from agent_reach.errors import ReachError
from agent_reach.wire import Reply
from agent_reach.wire_providers import ProviderReply
from reach_core.broker.broker import Broker
from reach_core.gatherer import Gatherer
from reach_core.store.messages import Message, as_text

PROGRESS_SECONDS = 0.02
Push = Callable[[str, str, str | None, Reply], None]
"""Sends an envelope: its type, the invocation's id, a trace id and the payload."""


@dataclass(eq=False)
class Provider:
    """One session that serves."""

    push: Push
    offers: set[str] = field(default_factory=set)
    open: dict[str, str] = field(default_factory=dict)
    """The node that waits for each invocation."""


class Serving:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._node = broker.node
        self._by_offer: dict[str, list[Provider]] = {}
        self._by_invocation: dict[str, Provider] = {}
        self._progress: dict[str, float] = {}
        self._announcements: Gatherer[None] = Gatherer(lambda _: broker.providers.announce(self._by_offer))
        self._node.on_mail |= {"invoke": self._invoke, "withdraw": self._withdraw}
        self._node.tasks.repeat(self._announcements.step)

    def serve(self, provider: Provider, offers: set[str]) -> asyncio.Future[None]:
        """Replace what a session serves. The future, which must not be cancelled, says when other nodes can know."""
        for offer in provider.offers:
            self._by_offer[offer].remove(provider)
            if not self._by_offer[offer]:
                del self._by_offer[offer]
        provider.offers = offers
        for offer in offers:
            self._by_offer.setdefault(offer, []).append(provider)
        return self._announcements.add(None)

    def leave(self, provider: Provider) -> None:
        if provider.offers:
            self.serve(provider, set())
        for id in list(provider.open):
            self._close(provider, Message("invoked", id, "lost"))

    def answer(self, provider: Provider, id: str, reply: ProviderReply, final: bool) -> None:
        """An answer to anything but one of this session's open invocations is dropped."""
        if id not in provider.open:
            return
        if final:
            try:
                body = as_text(reply)
            except UnicodeError:
                raise ReachError("bad_request", "payload.data is not UTF-8") from None
            self._close(provider, Message("invoked", id, body=body))
        elif reply.progress is not None:
            if id not in self._progress:  # only the latest goes on, so that a tight loop cannot flood Redis
                asyncio.get_running_loop().call_later(PROGRESS_SECONDS, self._relay_progress, id)
            self._progress[id] = reply.progress

    def _relay_progress(self, id: str) -> None:
        progress, provider = self._progress.pop(id, None), self._by_invocation.get(id)
        if provider and progress is not None:
            self._node.send(provider.open[id], Message("invoked", id, progress=progress))

    def _invoke(self, message: Message) -> None:
        providers = None if self._broker.draining else self._by_offer.get(message.offer)
        if not providers:
            self._node.send(message.sender, Message("invoked", message.id, "unsent"))
            return
        provider = min(providers, key=lambda each: len(each.open))
        providers.append(providers.pop(providers.index(provider)))  # equally idle replicas take turns
        provider.open[message.id], self._by_invocation[message.id] = message.sender, provider
        provider.push("tool.invoke", message.id, message.trace_id, Reply(data=msgspec.Raw(message.body or "")))

    def _withdraw(self, message: Message) -> None:
        if provider := self._by_invocation.pop(message.id, None):
            del provider.open[message.id]
            provider.push("tool.cancel", message.id, None, Reply())

    def _close(self, provider: Provider, answer: Message) -> None:
        self._relay_progress(answer.id)
        del self._by_invocation[answer.id]
        self._node.send(provider.open.pop(answer.id), answer)

"""The part of a session in which its agent provides: declaring capabilities, and answering their invocations."""

import asyncio
from typing import Any

from agent_reach.errors import ReachError
from agent_reach.wire import Envelope
from agent_reach.wire_providers import ProviderReply
from reach_core.model.capabilities import Capability
from reach_core.model.grants import grant_key
from reach_core.model.own_changes import plan_provide
from reach_core.model.policy import Identity
from reach_edge.decoding import decode
from reach_edge.edge import Edge
from reach_edge.serving import Provider, Push


class Providing:
    def __init__(self, edge: Edge, push: Push) -> None:
        self._edge = edge
        self._provider = Provider(push)
        self._closed = False

    @property
    def busy(self) -> bool:
        return bool(self._provider.open)

    def close(self) -> None:
        self._closed = True
        self._edge.serving.leave(self._provider)

    async def offer(self, identity: Identity, offers: list[Capability], answer: dict[str, Any]) -> dict[str, Any]:
        """Declare these, and serve them alone. Completes the answer to `register` once every node can know."""
        edge, settings = self._edge, self._edge.settings
        answer["capabilities"] = [offer.name for offer in offers]
        if offers:
            answer["grant_key"] = grant_key(settings.signing_secret)
            limits = (settings.max_tools, settings.max_schema_bytes)
            await edge.admin.change(identity, lambda now: plan_provide(now, identity, offers, *limits))
        if not self._closed:
            served = {f"{offer.name}/{identity.agent_id}" for offer in offers}
            await asyncio.shield(edge.serving.serve(self._provider, served))
        return answer

    def answer(self, envelope: Envelope) -> None:
        assert envelope.in_reply_to
        reply = decode(envelope.payload, ProviderReply, "the payload", self._edge.settings.max_json_depth)
        if envelope.type == "tool.error" and not reply.error:
            raise ReachError("bad_request", "tool.error needs payload.error")
        self._edge.serving.answer(self._provider, envelope.in_reply_to, reply, envelope.type != "tool.progress")

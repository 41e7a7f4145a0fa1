"""Where the providers are connected, and choosing among them."""

import asyncio
import random
from collections.abc import Collection, Iterable
from functools import lru_cache

from reach_core.broker.node import TICK_SECONDS, Node
from reach_core.broker.trust import MeasuredTrust, Trust
from reach_core.model.call import Call
from reach_core.model.definitions import Endpoint, Tool
from reach_core.model.policy import chosen_providers
from reach_core.model.routing import Router

REFRESH_SECONDS = 1.0
WEIGHT_STEPS = 20
LATE_MS = TICK_SECONDS * 1200


class Providers:
    def __init__(self, node: Node) -> None:
        self.trust: Trust = MeasuredTrust(node)
        self.live_nodes: set[str] = set()
        self._late_nodes: set[str] = set()
        self._node = node
        self._nodes_by_offer: dict[str, list[str]] = {}
        self._stale = asyncio.Event()
        node.on_mail["serving"] = lambda _: self._stale.set()
        node.tasks.repeat(self._keep_fresh)

    def nodes_of(self, offer: str) -> list[str]:
        """The nodes with a socket that serves `CAPABILITY/AGENT`."""
        return self._nodes_by_offer.get(offer, [])

    def pick_node(self, offer: str, tried: Collection[str]) -> str | None:
        """A node that has missed a tick comes last: it may be dead, and a write sent there would end unknown."""
        nodes = [node_id for node_id in self.nodes_of(offer) if node_id not in tried]
        return random.choice([each for each in nodes if each not in self._late_nodes] or nodes) if nodes else None

    def standing_of(self, capability: str, agent_id: str) -> tuple[float, bool]:
        offer = f"{capability}/{agent_id}"
        return self.trust.score(offer), bool(self.nodes_of(offer))

    async def announce(self, offers: Iterable[str]) -> None:
        """Say what this node's sockets serve, in place of what it said before."""
        await self._node.script.ask("set_serving", bool, offers=list(offers))
        await self.refresh()

    async def refresh(self) -> None:
        serving = await self._node.script.ask("serving", list[tuple[str, int, list[str]]])
        self.live_nodes = {node_id for node_id, _, _ in serving}
        self._late_nodes = {node_id for node_id, silent_ms, _ in serving if silent_ms > LATE_MS}
        self._nodes_by_offer = {}
        for node_id, _, offers in serving:
            for offer in offers:
                self._nodes_by_offer.setdefault(offer, []).append(node_id)

    def router(self, call: Call, tool: Tool) -> Router:
        """Over the providers that the call may have, the online ones if there are any, weighted by their trust."""
        chosen = chosen_providers(self._node.registry.current, call, tool, call.provider, call.max_cost)
        offers = [f"{tool.name}/{agent_id}" for agent_id in chosen]
        offers = [offer for offer in offers if self.nodes_of(offer)] or offers
        return _router(tuple((offer, max(1, round(self.trust.score(offer) ** 2 * WEIGHT_STEPS))) for offer in offers))

    async def _keep_fresh(self) -> float:
        self._stale.clear()
        if self._node.registry.current.providers:
            await self.refresh()
        try:
            async with asyncio.timeout(REFRESH_SECONDS):
                await self._stale.wait()
        except TimeoutError:
            return 0
        return 0.01  # many providers often connect at once


@lru_cache(maxsize=4096)
def _router(weighted: tuple[tuple[str, int], ...]) -> Router:
    return Router([Endpoint.model_construct(url=offer, weight=weight) for offer, weight in weighted])

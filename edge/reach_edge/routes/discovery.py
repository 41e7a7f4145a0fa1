"""Discovery."""

from typing import Any, Literal

from agent_reach.wire_providers import Match, Search
from reach_core.model.discovery import discover
from reach_core.model.policy import narrow
from reach_edge.routing import Ask, Routes

routes = Routes()


@routes.add("POST", "/v1/discover", ("agent",), body=Search, answer=dict[Literal["matches"], list[Match]])
async def find_capabilities(ask: Ask) -> Any:
    """The capabilities that the agent may use, by provider, by name and input shape, or by words."""
    node, broker = ask.edge.node, ask.edge.broker
    await node.catch_up()  # a provider that has just registered on another edge is found
    await node.soon(broker.providers.refresh())
    registry = node.registry.current
    matches = discover(registry, narrow(registry, ask.identity, ask.body.tags), ask.body, broker.providers.standing_of)
    broker.trail.keep(broker.trail.record("discovery", ask.identity, detail=f"matches: {len(matches)}"))
    return {"matches": matches}

"""Who sent a request."""

from starlette.datastructures import Headers

from agent_reach.api import ACT_AS_HEADER
from agent_reach.errors import ReachError
from reach_core.broker.node import Node, redis_is_down
from reach_core.model.policy import Identity, authenticate


async def identify(node: Node, headers: Headers) -> Identity:
    scheme, _, key = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not (key := key.strip()):
        raise ReachError("unauthenticated", "send the header Authorization: Bearer KEY")
    act_as = headers.get(ACT_AS_HEADER)
    if node.registry.fresh:
        try:
            return authenticate(node.registry.current, key, act_as)
        except ReachError:
            pass  # the key or the agent may have been made on another node a moment ago
    await node.catch_up()
    try:
        return authenticate(node.registry.current, key, act_as)
    except ReachError:
        if node.registry.fresh:
            raise
        raise redis_is_down() from None

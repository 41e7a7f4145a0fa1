"""Planning the registry changes that agents make for themselves: subscriptions and capabilities."""

from collections.abc import Sequence

import msgspec

from agent_reach.errors import ReachError
from reach_core.model.capabilities import Capability
from reach_core.model.changes import Plan, delete_all, put, put_subscription
from reach_core.model.policy import Identity, authorise, check_subscription, standing
from reach_core.model.registry import Registry
from reach_core.model.subscriptions import LiveSubscription, Subscription

SHARE_OF_TOOLS, LARGEST_SCHEMAS_EACH = 10, 16
"""One provider may fill a tenth of the registry, with as many bytes as 16 schemas of the largest size."""


def find_subscription(registry: Registry, agent_id: str, name: str) -> LiveSubscription:
    if found := registry.subscriptions.get(f"{agent_id}/{name}"):
        return found
    raise ReachError("not_found", f"{agent_id} has no subscription {name}; PUT /v1/subscriptions/{name} makes one")


def plan_subscribe(registry: Registry, identity: Identity, wanted: Subscription, most_each: int) -> Plan:
    check_subscription(standing(registry, identity), wanted)
    if wanted.tool:
        authorise(registry, identity, wanted.tool)
    current = registry.subscriptions.get(wanted.key)
    if current and current.declared and current.document() != wanted.document():
        raise ReachError("conflict", f"an operator's file declares {wanted.name}; change it there, or use another name")
    if not current and sum(each.agent_id == wanted.agent_id for each in registry.subscriptions.values()) >= most_each:
        raise ReachError("too_large", f"{wanted.agent_id} has {most_each} subscriptions, which is the limit")
    plan = Plan()
    put_subscription(plan, registry, wanted, declared=bool(current and current.declared))
    return plan


def plan_unsubscribe(registry: Registry, by: Identity, agent_id: str, name: str) -> Plan:
    found = find_subscription(registry, agent_id, name)
    if found.declared and by.role == "agent":
        raise ReachError("forbidden", f"an operator's file declares {name}, so only an operator can delete it")
    plan = Plan()
    delete_all(plan, registry, "subscription", [found.key])
    return plan


def plan_provide(
    registry: Registry, identity: Identity, offers: Sequence[Capability], max_tools: int, max_schema_bytes: int
) -> Plan:
    agent, plan = standing(registry, identity), Plan()
    if len({offer.name for offer in offers}) < len(offers):
        raise ReachError("bad_request", "capabilities names one capability twice")
    _check_share(registry, agent.agent_id, offers, max(1, max_tools // SHARE_OF_TOOLS), max_schema_bytes)
    if len(registry.tools.keys() | {offer.name for offer in offers}) > max(max_tools, len(registry.tools)):
        raise ReachError("too_large", f"the registry is at its limit of {max_tools} tools (REACH_MAX_TOOLS)")
    for offer in offers:
        if not agent.may_provide(offer.name):
            raise ReachError(
                "forbidden", f"{agent.agent_id} may not provide {offer.name}; an operator can add it to provide"
            )
        if (declared := registry.declared_tools.get(offer.name)) and declared.protocol != "agent":
            raise ReachError("forbidden", f"{offer.name} is an operator's tool; choose another name")
        if (
            max(len(msgspec.json.encode(each, enc_hook=float)) for each in (offer.input, offer.output))
            > max_schema_bytes
        ):
            raise ReachError("too_large", f"a schema of {offer.name} is over the limit of {max_schema_bytes} bytes")
        providers = registry.providers.get(offer.name, {})
        differing = [id for id, other in providers.items() if id != agent.agent_id and other.contract != offer.contract]
        if any(id not in registry.revoked and registry.agents[id].may_provide(offer.name) for id in differing):
            message = f"another agent provides {offer.name} with another input, output or effect; use another name"
            raise ReachError("conflict", message)
        delete_all(plan, registry, "capability", [f"{offer.name}/{id}" for id in differing])  # they lost their say
        put(plan, "capability", f"{offer.name}/{agent.agent_id}", providers.get(agent.agent_id), offer)
    return plan


def _check_share(registry: Registry, agent_id: str, offers: Sequence[Capability], most: int, schema_bytes: int) -> None:
    """Declarations outlive connections, so without this one agent could fill the registry for all."""
    own = {name: providers[agent_id] for name, providers in registry.providers.items() if agent_id in providers}
    own |= {offer.name: offer for offer in offers}
    most_bytes = schema_bytes * LARGEST_SCHEMAS_EACH
    if len(own) > most or sum(each.size for each in own.values()) > most_bytes:
        limit = f"{most} capabilities and {most_bytes} bytes of declarations"
        raise ReachError("too_large", f"an agent may have {limit}; an operator can delete those no longer served")

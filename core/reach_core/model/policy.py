"""Who may do what: pure functions over the registry."""

import hmac
from collections.abc import Sequence
from decimal import Decimal
from typing import Protocol

from msgspec import Struct

from agent_reach.errors import ReachError
from reach_core.model.capabilities import Capability
from reach_core.model.definitions import Agent, Tool
from reach_core.model.keys import Role, hash_key, key_id_of
from reach_core.model.registry import Registry
from reach_core.model.subscriptions import Subscription

SUBSCRIPTION_KEY_ID = "subscription"
"""Stands in for a key where the broker acts for an agent's subscription."""


class Identity(Struct, frozen=True, gc=False):
    """Who is asking. An operator who acts as an agent has that agent's role and id, and their own key."""

    role: Role
    agent_id: str
    """For an operator or auditor, the key's label."""
    key_id: str
    tags: list[str] | None = None
    """Set once the session has narrowed the agent's tags."""


class Caller(Protocol):
    """An identity, or a call that remembers one."""

    @property
    def agent_id(self) -> str: ...
    @property
    def key_id(self) -> str: ...
    @property
    def tags(self) -> list[str] | None: ...


def authenticate(registry: Registry, key_text: str, act_as: str | None = None) -> Identity:
    key = registry.keys.get(key_id_of(key_text))
    if key is None or not hmac.compare_digest(key.sha256, hash_key(key_text)):
        raise ReachError("unauthenticated", "the key is unknown or revoked; an operator can issue a new one")
    if act_as is None or (key.role == "agent" and act_as == key.name):
        return Identity(key.role, key.name, key.key_id)
    if key.role != "operator":
        raise ReachError("forbidden", "only an operator key may act as another agent")
    if act_as not in registry.agents:
        raise ReachError("not_found", f"there is no agent {act_as!r} to act as")
    identity = Identity("agent", act_as, key.key_id)
    standing(registry, identity)
    return identity


def require_role(identity: Identity, *roles: Role) -> None:
    if identity.role not in roles:
        hint = "; an operator can act as an agent with --as" if "agent" in roles else ""
        raise ReachError("forbidden", f"this needs an {' or '.join(roles)} key, not an {identity.role} key{hint}")


def standing(registry: Registry, caller: Caller) -> Agent:
    """The caller's agent, provided that neither it nor the key has been revoked since."""
    agent = registry.agents.get(caller.agent_id)
    has_key = caller.key_id in registry.keys or caller.key_id == SUBSCRIPTION_KEY_ID
    if agent is None or caller.agent_id in registry.revoked or not has_key:
        raise ReachError("unauthenticated", f"agent {caller.agent_id} or its key has been revoked")
    return agent


def authorise(registry: Registry, caller: Caller, tool_name: str) -> Tool:
    """The tool, if the caller may call it. Whether a tool exists is told only to an agent that it would match."""
    agent = standing(registry, caller)
    if not agent.allows(tool_name):
        raise ReachError("forbidden", f"{agent.agent_id} may not call {tool_name}; an operator can add it to allow")
    tool = registry.tools.get(tool_name)
    if tool is None:
        raise ReachError("not_found", f"there is no tool {tool_name}; GET /v1/tools lists yours")
    if tool.required_tags and (missing := _missing_tags(agent, caller, tool.required_tags)):
        raise ReachError("forbidden", f"{tool_name} requires tags that {agent.agent_id} lacks: {', '.join(missing)}")
    return tool


def callable_tools(registry: Registry, caller: Caller) -> list[Tool]:
    agent = standing(registry, caller)
    return [
        tool
        for name, tool in sorted(registry.tools.items())
        if agent.allows(name)
        and not _missing_tags(agent, caller, tool.required_tags)
        and (name not in registry.providers or willing_providers(registry, caller, tool))
    ]


def willing_providers(registry: Registry, caller: Caller, tool: Tool) -> dict[str, Capability]:
    """The providers of a capability that may still provide it, and that take this caller."""
    agent = standing(registry, caller)
    return {
        agent_id: offer
        for agent_id, offer in (registry.providers.get(tool.name, {}) if tool.protocol == "agent" else {}).items()
        if (provider := registry.agents.get(agent_id))
        and agent_id not in registry.revoked
        and provider.may_provide(tool.name)
        and offer.takes_caller(caller.agent_id)
        and not _missing_tags(agent, caller, offer.auth.scope)
    }


def chosen_providers(
    registry: Registry, caller: Caller, tool: Tool, provider: str | None, max_cost: str | None
) -> list[str]:
    """Those that a call may go to, which is at least one."""
    declared = registry.providers.get(tool.name, {}) if tool.protocol == "agent" else {}
    if not (provider in declared if provider else declared):
        raise ReachError(
            "not_found", f"{provider or 'no agent'} {'does not provide' if provider else 'provides'} {tool.name}"
        )
    willing = {id: offer for id, offer in willing_providers(registry, caller, tool).items() if provider in (None, id)}
    if not willing:
        raise ReachError(
            "forbidden", f"{tool.name} is not offered to {caller.agent_id}: see allowed_callers and auth.scope"
        )
    prices = {id: Decimal(offer.cost or 0) for id, offer in willing.items()}
    if affordable := [id for id, price in prices.items() if price <= Decimal(max_cost or 0)]:
        return affordable
    price = str(min(prices.values()))
    message = f"{tool.name} costs {price} a call; accept that with max_cost"
    raise ReachError("price_not_accepted", message, details={"cost_per_call": price})


def check_publish(registry: Registry, identity: Identity, type: str) -> None:
    if type.startswith("reach."):
        raise ReachError("forbidden", "event types that start with reach. are the broker's own")
    if not standing(registry, identity).may_publish(type):
        raise ReachError("forbidden", f"{identity.agent_id} may not publish {type}; an operator can add it to publish")


def check_subscription(agent: Agent, subscription: Subscription) -> None:
    # Taken as a name, a pattern's own star can be matched only by a star, so this holds for all that it matches.
    if not agent.may_subscribe(subscription.pattern):
        message = f"{agent.agent_id} may not subscribe to {subscription.pattern}; an operator can add it to subscribe"
        raise ReachError("forbidden", message)


def may_receive(registry: Registry, agent_id: str, type: str) -> bool:
    return agent_id in registry.agents and registry.agents[agent_id].may_subscribe(type)


def narrow(registry: Registry, identity: Identity, tags: Sequence[str] | None) -> Identity:
    """`register` may give up tags, never gain any."""
    agent = standing(registry, identity)
    if tags is None:
        return identity
    if extra := sorted(set(tags) - set(agent.tags)):
        message = f"register can only narrow tags, and {agent.agent_id} was not granted: {', '.join(extra[:10])}"
        raise ReachError("forbidden", message)
    return Identity(identity.role, identity.agent_id, identity.key_id, sorted(set(tags)))


def _missing_tags(agent: Agent, caller: Caller, required: list[str]) -> list[str]:
    narrowed = caller.tags
    return [tag for tag in required if tag not in agent.tags or not (narrowed is None or tag in narrowed)]

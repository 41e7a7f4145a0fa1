"""Who may do what: pure functions over the registry."""

import hmac
from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from agent_reach.errors import ReachError
from reach_core.model.definitions import Agent, Tool
from reach_core.model.keys import Role, hash_key, key_id_of
from reach_core.model.registry import Registry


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
    if agent is None or caller.agent_id in registry.revoked or caller.key_id not in registry.keys:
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
    if tool.required_tags and (missing := _missing_tags(agent, caller, tool)):
        raise ReachError("forbidden", f"{tool_name} requires tags that {agent.agent_id} lacks: {', '.join(missing)}")
    return tool


def callable_tools(registry: Registry, caller: Caller) -> list[Tool]:
    agent = standing(registry, caller)
    tools = registry.tools.items()
    return [tool for name, tool in sorted(tools) if agent.allows(name) and not _missing_tags(agent, caller, tool)]


def narrow(registry: Registry, identity: Identity, tags: Sequence[str] | None) -> Identity:
    """`register` may give up tags, never gain any."""
    agent = standing(registry, identity)
    if tags is None:
        return identity
    if extra := sorted(set(tags) - set(agent.tags)):
        message = f"register can only narrow tags, and {agent.agent_id} was not granted: {', '.join(extra[:10])}"
        raise ReachError("forbidden", message)
    return Identity(identity.role, identity.agent_id, identity.key_id, sorted(set(tags)))


def _missing_tags(agent: Agent, caller: Caller, tool: Tool) -> list[str]:
    narrowed = caller.tags
    return [tag for tag in tool.required_tags if tag not in agent.tags or not (narrowed is None or tag in narrowed)]

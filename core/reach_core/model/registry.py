"""The registry as one immutable value."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from reach_core.model.capabilities import Capability, served_tool
from reach_core.model.definitions import Agent, Tool
from reach_core.model.keys import Key
from reach_core.model.subscriptions import LiveSubscription

Entries = Mapping[str, str | None]
"""Changes by entry, which is `KIND:NAME`: JSON, or None to delete."""

_KINDS: dict[str, tuple[str, Any]] = {
    "tool": ("declared_tools", Tool.model_validate_json),
    "agent": ("agents", Agent.model_validate_json),
    "key": ("keys", msgspec.json.Decoder(Key).decode),
    "revoked": ("revoked", int),
    "subscription": ("subscriptions", LiveSubscription.model_validate_json),
    "capability": ("providers", Capability.model_validate_json),
}


@dataclass(frozen=True, slots=True)
class Registry:
    version: int = 0
    tools: Mapping[str, Tool] = field(default_factory=dict)
    """All that can be called: the declared tools, and the capabilities."""
    declared_tools: Mapping[str, Tool] = field(default_factory=dict)
    providers: Mapping[str, Mapping[str, Capability]] = field(default_factory=dict)
    """By capability, then by agent. The entry is `capability:NAME/AGENT`."""
    agents: Mapping[str, Agent] = field(default_factory=dict)
    keys: Mapping[str, Key] = field(default_factory=dict)
    revoked: Mapping[str, int] = field(default_factory=dict)
    """When each agent was revoked. Kept apart from the definitions, so that no file can undo it."""
    subscriptions: Mapping[str, LiveSubscription] = field(default_factory=dict)
    """By `AGENT/NAME`."""

    def changed(self, version: int, entries: Entries) -> "Registry":
        tables: dict[str, Any] = {}

        def table(name: str) -> Any:
            return tables[name] if name in tables else tables.setdefault(name, dict(getattr(self, name)))

        for entry, text in entries.items():
            kind, _, name = entry.partition(":")
            table_name, parse = _KINDS[kind]
            value = None if text is None else parse(text)
            if kind == "capability":
                name, _, agent_id = name.partition("/")
                value = _with(dict(table("providers").get(name, {})), agent_id, value) or None
            _with(table(table_name), name, value)
        for name in filter(None, map(tool_named_by, entries)):
            declared, providers = (
                tables.get("declared_tools", self.declared_tools),
                tables.get("providers", self.providers),
            )
            _with(table("tools"), name, served_tool(declared.get(name), providers.get(name, {})))
        return replace(self, version=version, **tables)


def tool_named_by(entry: str) -> str | None:
    kind, _, name = entry.partition(":")
    return name.partition("/")[0] if kind in ("tool", "capability") else None


def _with(table: dict[str, Any], name: str, value: Any) -> dict[str, Any]:
    if value is None:
        table.pop(name, None)
    else:
        table[name] = value
    return table

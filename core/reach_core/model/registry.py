"""The registry as one immutable value."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from reach_core.model.definitions import Agent, Tool
from reach_core.model.keys import Key

Entries = Mapping[str, str | None]
"""Changes by entry name (`tool:NAME`, `agent:ID`, `key:ID`, `revoked:ID`): JSON, or None to delete."""

_KINDS: dict[str, tuple[str, Any]] = {
    "tool": ("tools", Tool.model_validate_json),
    "agent": ("agents", Agent.model_validate_json),
    "key": ("keys", msgspec.json.Decoder(Key).decode),
    "revoked": ("revoked", int),
}


@dataclass(frozen=True, slots=True)
class Registry:
    version: int = 0
    tools: Mapping[str, Tool] = field(default_factory=dict)
    agents: Mapping[str, Agent] = field(default_factory=dict)
    keys: Mapping[str, Key] = field(default_factory=dict)
    revoked: Mapping[str, int] = field(default_factory=dict)
    """When each agent was revoked. Kept apart from the definitions, so that no file can undo it."""

    def changed(self, version: int, entries: Entries) -> "Registry":
        tables: dict[str, Any] = {}
        for entry, value in entries.items():
            kind, _, name = entry.partition(":")
            table, parse = _KINDS[kind]
            if table not in tables:
                tables[table] = dict(getattr(self, table))
            if value is None:
                tables[table].pop(name, None)
            else:
                tables[table][name] = parse(value)
        return replace(self, version=version, **tables)

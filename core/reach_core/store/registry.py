"""This node's copy of the registry, and changing the one in Redis."""

import asyncio
import time
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from reach_core.metrics import REGISTRY_VERSION
from reach_core.model.audit import AuditRecord
from reach_core.model.definitions import RateLimit, Tool
from reach_core.model.registry import Entries, Registry, tool_named_by
from reach_core.store.event_inboxes import inbox_settings
from reach_core.store.messages import as_text
from reach_core.store.script import Script

TRUSTED_FOR = 2.0


class _News(Struct):
    version: int
    whole: bool
    entries: list[tuple[str, str]]


class LiveRegistry:
    def __init__(self, script: Script) -> None:
        self.current = Registry()
        self.on_change: list[Callable[[], None]] = []
        self._script = script
        self._confirmed_at = float("-inf")
        self._syncing = asyncio.Lock()

    @property
    def fresh(self) -> bool:
        """A copy that is not fresh may lack a revocation, so nothing may be admitted or started on it."""
        return time.monotonic() - self._confirmed_at < TRUSTED_FOR

    async def sync(self) -> None:
        """Returns once the copy has every change made before this call. Concurrent callers share a request."""
        called_at = time.monotonic()
        async with self._syncing:
            if self._confirmed_at > called_at:
                return
            asked_at = time.monotonic()
            news = await self._script.ask_first("registry_since", _News, version=self.current.version)
            if news.version != self.current.version:
                base = Registry() if news.whole else self.current
                self.current = base.changed(news.version, {name: value or None for name, value in news.entries})
                REGISTRY_VERSION.set(news.version)
                for listener in self.on_change:
                    listener()
            self._confirmed_at = asked_at

    async def change(self, base: Registry, entries: Entries, audit: list[AuditRecord]) -> bool:
        """Compare and set: False, with nothing changed, when `base` is no longer the latest version."""
        version = base.version + 1
        after = base.changed(version, entries)
        changes = [
            {
                "entry": entry,
                "value": value,
                "record": as_text({"entry": entry, "version": version, "value": value}),
            }
            | _consequences(base, after, entry)
            for entry, value in entries.items()
        ]
        records = [as_text(record) for record in audit]
        changed = await self._script.ask("registry_change", bool, version=base.version, changes=changes, audit=records)
        await self.sync()
        return changed


def _consequences(before: Registry, after: Registry, entry: str) -> dict[str, Any]:
    """What the script must know of a change: the limits that it enforces, and the inboxes that it keeps."""
    kind, _, name = entry.partition(":")
    if tool_name := tool_named_by(entry):
        tool = after.tools.get(tool_name)
        return {"limited": f"tool:{tool_name}", "limits": tool and _limits(tool)}
    if kind == "agent":
        rate = _bucket(agent.rate_limit) if (agent := after.agents.get(name)) else None
        return {"limited": entry, "limits": rate and {"rate": rate}}
    if kind == "subscription":
        wanted = after.subscriptions.get(name)
        return {
            "inbox": (wanted or before.subscriptions[name]).inbox,
            "inbox_settings": wanted and inbox_settings(wanted),
        }
    return {}


def _limits(tool: Tool) -> dict[str, Any]:
    return {
        "rate": _bucket(tool.rate_limit),
        "total_rate": _bucket(tool.total_rate_limit),
        "max_in_flight": tool.max_in_flight,
        "concurrency": tool.concurrency,
        "attempt": tool.attempt_ms,
    }


def _bucket(limit: RateLimit | None) -> dict[str, float] | None:
    return {"qps": limit.qps, "burst": limit.capacity} if limit else None

"""Changing the registry on an operator's behalf."""

import asyncio
from collections.abc import Callable

from agent_reach.errors import ReachError
from reach_core.broker.node import Node
from reach_core.broker.trail import Trail
from reach_core.model.changes import Plan, plan_issue_key
from reach_core.model.keys import Key, Role, new_key
from reach_core.model.policy import Identity
from reach_core.model.registry import Registry

MOST_RACES = 50


class Admin:
    def __init__(self, node: Node, trail: Trail) -> None:
        self._node = node
        self._trail = trail
        self._one_at_a_time = asyncio.Lock()

    async def change(self, by: Identity | None, make_plan: Callable[[Registry], Plan], dry_run: bool = False) -> Plan:
        """Apply a plan to the latest registry, planning anew if another node got in first. In force here on return."""
        registry = self._node.registry
        async with self._one_at_a_time:
            await self._node.soon(registry.sync())
            for _ in range(MOST_RACES):
                base = registry.current
                plan = make_plan(base)
                audit = [self._trail.record("admin", by, detail=line) for line in plan.audit]
                if dry_run or not plan.entries or await self._node.soon(registry.change(base, plan.entries, audit)):
                    return plan
        raise ReachError("busy", "the registry keeps changing; try again", retry_after_ms=1000)

    async def issue_key(self, by: Identity | None, role: Role, name: str, text: str | None = None) -> tuple[str, Key]:
        text, key = new_key(role, name, self._node.now(), text)
        await self.change(by, lambda registry: plan_issue_key(registry, key))
        return text, key

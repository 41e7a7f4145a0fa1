"""Working out which capability an `invoke` means, without changing the order of the calls."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress

from agent_reach.errors import ReachError
from agent_reach.wire_providers import Match

CATCH_UP_SECONDS = 2.0


class Targets:
    def __init__(self, discover: Callable[..., Awaitable[list[Match]]]) -> None:
        self._discover = discover
        self._names: dict[tuple[str | None, str | None], str] = {}
        self._turns: defaultdict[str | None, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def resolve(self, agent_id: str | None, capability: str | None, timeout: float) -> str:
        """Raises `ReachError`. Those who ask about one agent are answered in the order that they asked."""
        try:
            async with asyncio.timeout(timeout), self._turns[agent_id]:
                if (agent_id, capability) not in self._names:
                    self._names[agent_id, capability] = await self._look_up(agent_id, capability)
                return self._names[agent_id, capability]
        except TimeoutError:
            raise ReachError("timeout", "the broker did not answer in time; check that it is up") from None

    def forget(self, agent_id: str | None, capability: str | None) -> None:
        self._names.pop((agent_id, capability), None)

    async def _look_up(self, agent_id: str | None, capability: str | None) -> str:
        if capability:
            # Discovery brings the edge up to date, so that it knows a provider that has only just connected to another.
            with suppress(ReachError, TimeoutError):
                await asyncio.wait_for(self._discover(capability, 1, agent_id=agent_id), CATCH_UP_SECONDS)
            return capability
        if not agent_id:
            raise ReachError("bad_request", "name an agent, a capability or both")
        offered = await self._discover(max_results=2, agent_id=agent_id)
        if not offered:
            raise ReachError("not_found", f"{agent_id} provides nothing that this agent may use")
        if len(offered) > 1 and offered[0].online == offered[1].online:  # one that it has given up is offline
            raise ReachError("bad_request", f"{agent_id} provides several capabilities; name one with capability=")
        return offered[0].capability_name

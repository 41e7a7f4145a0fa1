"""One broker process as a member of the cluster: its link to Redis, its clock, and whether it may take calls."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from msgspec import Struct
from redis.exceptions import RedisError

from agent_reach.errors import ReachError
from reach_core.logs import log
from reach_core.metrics import OUTBOX
from reach_core.settings import Settings
from reach_core.store.blobs import Blobs
from reach_core.store.mailbox import Mailbox
from reach_core.store.messages import Message
from reach_core.store.redis import connect_redis
from reach_core.store.registry import LiveRegistry
from reach_core.store.script import FORMAT, Script
from reach_core.tasks import Tasks

T = TypeVar("T")
TICK_SECONDS = 0.5
PATIENCE_SECONDS = 10.0
FULL_AT = 0.8
"""The share of Redis's maxmemory at which admission stops, leaving the rest for what has started."""


class NewerFormat(Exception):
    """Redis holds data that this version must not touch."""


class _Tick(Struct):
    now: int
    outbox: int
    format: int


def redis_is_down() -> ReachError:
    return ReachError("unavailable", "the broker cannot reach Redis, so no call starts; try again", retry_after_ms=1000)


class Node:
    def __init__(self, settings: Settings, roles: Sequence[str]) -> None:
        self.id = os.urandom(6).hex()
        self.settings = settings
        self.roles = roles
        self.script = Script(settings, self.id, self._deliver)
        self.registry = LiveRegistry(self.script)
        self.blobs = Blobs(settings, self.script)
        self.tasks = Tasks()
        self.on_mail: dict[str, Callable[[Message], object]] = {
            "registry": lambda _: self.tasks.spawn(self.registry.sync())
        }
        self.full: str | None = None
        """What has no room for more calls."""
        self._mailbox = Mailbox(settings, self.id, self.script.receive)
        self._redis = connect_redis(settings)
        self._clock_offset: float | None = None
        self._memory_is_short = False

    async def start(self) -> None:
        """Returns once the registry is loaded."""
        self.tasks.spawn(self.script.serve())
        await self._tick()
        self.tasks.repeat(self._mailbox.read)
        self.tasks.repeat(self._tick)
        self.tasks.repeat(self._watch_memory)

    async def stop(self) -> None:
        with suppress(TimeoutError):  # let what is queued reach Redis
            await asyncio.wait_for(self.live_nodes(), 2)
        await self.tasks.cancel()
        await self._mailbox.close()
        await self._redis.aclose()

    def now(self) -> int:
        """Unix milliseconds on Redis's clock, which all nodes share, whatever their own clocks say."""
        return int(time.monotonic() * 1000 + (self._clock_offset or 0))

    @property
    def ready(self) -> bool:
        return self.registry.fresh and self.script.reachable

    async def catch_up(self) -> None:
        """Try briefly to learn of the latest registry changes."""
        if self.script.reachable:
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.shield(self.tasks.spawn(self.registry.sync())), 2)

    async def soon(self, work: Awaitable[T]) -> T:
        """Await something that needs Redis on behalf of a client, who must not hang through an outage."""
        try:
            async with asyncio.timeout(PATIENCE_SECONDS if self.script.reachable else 0.5):
                return await work
        except TimeoutError:
            raise redis_is_down() from None

    def send(self, node_id: str, message: Message) -> None:
        """Mail that changes nothing in Redis. To this node, it does not go there at all."""
        if node_id == self.id:
            self._deliver([message])
        else:
            self.script.tell("post", to=node_id, message=message)

    async def live_nodes(self) -> dict[str, str]:
        """Roles by node id."""
        return dict(await self.script.ask("nodes", list[tuple[str, str]]))

    async def _tick(self) -> float:
        asked = time.monotonic()
        tick = await self.script.ask_first(
            "tick", _Tick, roles=" ".join(self.roles), unread=self._mailbox.read_up_to.decode()
        )
        answered = time.monotonic()
        if tick.format > FORMAT:
            raise NewerFormat(f"Redis holds format {tick.format}, and this version knows {FORMAT}; upgrade Agent-Reach")
        if self._clock_offset is None or answered - asked < 0.05:  # a slow answer says little about the time
            self._clock_offset = tick.now - answered * 1000
        OUTBOX.set(tick.outbox)
        outbox_is_full = tick.outbox >= self.settings.max_outbox_entries
        self.full = "Redis's memory" if self._memory_is_short else "the audit outbox" if outbox_is_full else None
        await self.registry.sync()
        return TICK_SECONDS

    async def _watch_memory(self) -> float:
        with suppress(RedisError):  # the script reports the outage
            memory = await self._redis.info("memory")
            self._memory_is_short = 0 < memory["maxmemory"] * FULL_AT < memory["used_memory"]
        return TICK_SECONDS

    def _deliver(self, mail: list[Message]) -> None:
        for message in mail:
            try:
                if handle := self.on_mail.get(message.kind):
                    handle(message)
            except Exception:
                log.exception("a message could not be handled", kind=message.kind, call_id=message.id)

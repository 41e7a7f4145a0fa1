"""Mail from other nodes: outcomes for callers who wait here, turns in a lane, registry changes."""

import asyncio
from collections.abc import Callable

from redis.exceptions import RedisError

from reach_core.settings import Settings
from reach_core.store.messages import Message, read_mail
from reach_core.store.redis import StreamReader
from reach_core.store.script import RETRY_PAUSE


class Mailbox:
    """A Redis stream per node, so that nothing is lost while the connection is down."""

    def __init__(self, settings: Settings, node_id: str, deliver: Callable[[list[Message]], None]) -> None:
        self._reader = StreamReader(settings, f"mail:{node_id}")
        self._deliver = deliver
        self.read_up_to = b"0-0"

    async def read(self) -> None:
        try:
            entries = await self._reader.after(self.read_up_to, 256)
        except RedisError:
            await asyncio.sleep(RETRY_PAUSE)  # the script reports the outage
            return
        for self.read_up_to, packed in entries:
            self._deliver(read_mail(packed))

    async def close(self) -> None:
        await self._reader.close()

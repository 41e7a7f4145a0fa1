"""Reading the outbox, and marking how far it has reached Kafka."""

import msgspec

from reach_core.settings import Settings
from reach_core.store.redis import StreamReader
from reach_core.store.script import Script

_decode = msgspec.msgpack.Decoder(list[tuple[str, str]]).decode


class Outbox:
    def __init__(self, settings: Settings, script: Script) -> None:
        self._reader = StreamReader(settings, "outbox")
        self._script = script

    async def is_my_duty(self) -> bool:
        return await self._script.ask("take_duty", bool, duty="outbox")

    async def oldest(self, entries: int) -> tuple[list[tuple[str, str]], int]:
        """Topics and JSON records, and the position after them. Waits up to a second for some."""
        found = await self._reader.after(b"0-0", entries)
        position = int(found[-1][0].partition(b"-")[0]) if found else 0
        return [record for _, packed in found for record in _decode(packed)], position

    async def moved(self, position: int) -> None:
        await self._script.ask("outbox_moved", bool, count=position)

    async def close(self) -> None:
        await self._reader.close()

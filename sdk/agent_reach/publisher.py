"""Publishing. Events published in one turn of the loop share an envelope."""

import asyncio

import msgspec

from agent_reach.errors import ReachError
from agent_reach.transport import Transport
from agent_reach.wire_events import MOST_AT_ONCE, Publication, Publications, Receipt

ENVELOPE_BYTES = 512 << 10
_decode_receipts = msgspec.json.Decoder(list[Receipt]).decode


class Publisher:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._gathering: tuple[list[msgspec.Raw], asyncio.Task[list[Receipt]]] | None = None
        self._bytes = 0

    async def publish(self, publication: Publication) -> str:
        text = msgspec.json.encode(publication)
        if not self._gathering or len(self._gathering[0]) == MOST_AT_ONCE or self._bytes + len(text) > ENVELOPE_BYTES:
            events: list[msgspec.Raw] = []
            self._gathering, self._bytes = (events, asyncio.create_task(self._send(events))), 0
        events, sent = self._gathering
        place = len(events)
        events.append(msgspec.Raw(text))
        self._bytes += len(text)
        receipt = (await asyncio.shield(sent))[place]
        if receipt.error:
            raise ReachError.of(receipt.error)
        return receipt.id or ""

    async def _send(self, events: list[msgspec.Raw]) -> list[Receipt]:
        if self._gathering and self._gathering[0] is events:
            self._gathering = None
        reply, _ = await self._transport.ask("event.publish", Publications(events))
        return [Receipt(error=reply.error)] * len(events) if reply.error else _decode_receipts(reply.data)

"""Batches."""

import codecs
from collections.abc import AsyncIterator
from typing import Annotated

from msgspec import Meta, Struct
from starlette.responses import Response, StreamingResponse

from agent_reach.api import JSON_LINES
from agent_reach.wire import BatchOptions, BatchRequest, BatchView
from reach_edge.decoding import decode, too_large
from reach_edge.routes.calls import Wait
from reach_edge.routing import OWNERS, Ask, Routes, json_response

routes = Routes()
ITEMS_AT_A_TIME = 1000


class Offset(Struct):
    offset: Annotated[int, Meta(ge=0)] = 0


@routes.add(
    "POST", "/v1/batches", ("agent",), body=BatchRequest, query=BatchOptions, answer=BatchView, reads_own_input=True
)
async def start_batch(ask: Ask) -> Response:
    """Start a batch, from a JSON body, or from JSON Lines of parameters with `tool_name` and the rest in the query."""
    settings = ask.edge.settings
    if "tool_name" in ask.request.query_params:
        options, items = ask.parse_query(BatchOptions), _streamed(ask)
    else:
        body = await ask.read(settings.max_document_bytes)
        options = decode(body, BatchRequest, "the body (JSON Lines need ?tool_name=)", settings.max_json_depth)
        items = _listed(options)
    return json_response(await ask.edge.batches.start(ask.identity, options, items), 202)


@routes.add("GET", "/v1/batches/{batch_id}", OWNERS, query=Wait, answer=BatchView)
async def get_batch(ask: Ask) -> BatchView:
    """A batch's state and counts."""
    return await ask.edge.batches.get(ask.identity, ask["batch_id"], ask.query.seconds)


@routes.add("GET", "/v1/batches/{batch_id}/items", OWNERS, query=Offset)
async def get_items(ask: Ask) -> Response:
    """The outcomes saved so far, as JSON Lines in input order."""
    items = await ask.edge.batches.items(ask.identity, ask["batch_id"], ask.query.offset)
    return StreamingResponse(items, media_type=JSON_LINES)


@routes.add("POST", "/v1/batches/{batch_id}/cancel", OWNERS, answer=BatchView)
async def cancel_batch(ask: Ask) -> BatchView:
    """Start no more items. Writes that have started end first."""
    return await ask.edge.batches.cancel(ask.identity, ask["batch_id"])


@routes.add("POST", "/v1/batches/{batch_id}/retry", OWNERS, answer=BatchView)
async def retry_batch(ask: Ask) -> BatchView:
    """Run the failed and cancelled items of an ended batch again, never the `unknown` ones."""
    return await ask.edge.batches.retry(ask.identity, ask["batch_id"])


async def _listed(request: BatchRequest) -> AsyncIterator[list[bytes]]:
    for start in range(0, len(request.items), ITEMS_AT_A_TIME):
        yield [bytes(item).replace(b"\n", b" ") for item in request.items[start : start + ITEMS_AT_A_TIME]]


async def _streamed(ask: Ask) -> AsyncIterator[list[bytes]]:
    limit, unread = ask.edge.settings.max_envelope_bytes, bytearray()
    async for chunk in ask.chunks():
        complete, newline, rest = chunk.rpartition(b"\n")
        if newline:  # a long line that trickles in is not searched again for each piece
            yield _items_in(bytes(unread) + complete)
            unread.clear()
        unread += rest
        if len(unread) > limit:
            raise too_large("an item", limit)
    yield _items_in(bytes(unread))


def _items_in(text: bytes) -> list[bytes]:
    return [item for line in text.split(b"\n") if (item := line.removeprefix(codecs.BOM_UTF8).strip())]

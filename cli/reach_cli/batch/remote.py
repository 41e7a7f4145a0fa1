"""Starting a batch, following it and fetching its outcomes, through any outage of the broker."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

import msgspec

from agent_reach.api import Api, BrokerUnreachable
from agent_reach.backoff import is_passing, persistently
from agent_reach.errors import ReachError
from agent_reach.handles import BatchHandle
from agent_reach.wire import TERMINAL_STATES, BatchItem, BatchOptions, BatchView, body_as_json
from reach_cli.batch.outcomes import Outcomes
from reach_cli.batch.prepare import Prepared
from reach_cli.batch.progress import showing_progress
from reach_cli.batch.report import tell

T = TypeVar("T")
POLL_SECONDS = 0.5


async def start(api: Api, options: BatchOptions, prepared: Prepared) -> BatchView:
    """The batch as the broker answered, which has ended already only if an earlier request made it."""

    async def body() -> AsyncIterator[bytes]:
        for chunk in prepared.items.chunks():
            yield chunk

    query = msgspec.to_builtins(options)
    return await _through_outages(
        lambda: api.request("POST", "/v1/batches", BatchView, query=query, json_lines=body(), timeout=None)
    )


async def watch(api: Api, batch: BatchView) -> BatchView:
    """Wait for a batch to end. Cancelling ends only the wait."""
    if batch.state not in TERMINAL_STATES:
        handle = BatchHandle(api, batch.batch_id)
        with showing_progress(batch) as show:
            while batch.state not in TERMINAL_STATES:
                batch = await _through_outages(lambda: handle.poll(POLL_SECONDS))
                show(batch)
    return batch


async def fetch_outcomes(api: Api, batch: BatchView) -> Outcomes:
    handle = BatchHandle(api, batch.batch_id)
    outcomes = Outcomes(missing_state="cancelled" if batch.state == "cancelled" else "pending")

    async def fetch_the_rest() -> None:
        async for item in handle.raw_items(offset=len(outcomes)):
            outcomes.add(await _with_stored_result(api, item))

    await _through_outages(fetch_the_rest)
    outcomes.pad_to(batch.total)
    return outcomes


async def _with_stored_result(api: Api, item: BatchItem) -> BatchItem:
    if ref := item.result_ref:
        try:
            body = b"".join([chunk async for chunk in api.download(ref)])
            item.result = msgspec.Raw(body_as_json(body, ref.content_type))
        except BrokerUnreachable:
            raise
        except ReachError as error:
            error.message = f"the call succeeded, but its stored result was not read: {error.message}"
            item.error = error.info
    return item


async def _through_outages(request: Callable[[], Awaitable[T]]) -> T:
    async def attempt() -> T:
        try:
            return await request()
        except ReachError as error:
            if is_passing(error):
                tell(f"{error.message}; trying again")
            raise

    return await persistently(attempt)

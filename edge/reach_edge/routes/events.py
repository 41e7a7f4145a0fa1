"""Publishing, subscriptions, and reading them by pull or as server-sent events."""

from collections.abc import AsyncIterator
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from starlette.responses import Response, StreamingResponse

from agent_reach.errors import ReachError
from agent_reach.wire_events import MOST_AT_ONCE, Acks, Deliveries, Publication, Pull, Receipt
from reach_core.broker.records import owner_filter
from reach_core.model.subscriptions import LiveSubscription
from reach_edge.routes.calls import LONGEST_POLL_SECONDS
from reach_edge.routing import OWNERS, Ask, Routes, json_response

routes = Routes()
ONE = "/v1/subscriptions/{name}"
KEEP_ALIVE_SECONDS = 15
Document = dict[str, Any]


class Whose(Struct, forbid_unknown_fields=True):
    agent_id: Annotated[str, Meta(description="For an operator: whose subscription")] | None = None


class Listing(Whose):
    limit: Annotated[int, Meta(ge=1, le=1000)] = 100


class Streaming(Struct, forbid_unknown_fields=True):
    max_in_flight: Annotated[int, Meta(ge=1, le=MOST_AT_ONCE)] = 256
    auto_ack: Annotated[bool, Meta(description="Acknowledge on sending; a broken connection can lose events")] = False


class Replay(Struct, forbid_unknown_fields=True):
    since: Annotated[datetime, Meta(tz=True)]


@routes.add("POST", "/v1/events", ("agent",), body=Publication, answer=Receipt, reads_own_input=True)
async def publish(ask: Ask) -> Response:
    """Publish an event. 202 once it is durable."""
    body = await ask.read(ask.edge.settings.max_event_bytes)
    [receipt] = await ask.edge.node.soon(ask.edge.publisher.publish(ask.identity, [body]))
    if receipt.error:
        raise ReachError.of(receipt.error)
    return json_response(receipt, 202)


@routes.add("GET", "/v1/subscriptions", OWNERS, answer=dict[Literal["subscriptions"], list[Document]])
async def list_subscriptions(ask: Ask) -> Any:
    """The agent's subscriptions, or for an operator all, with their lag."""
    subscriptions = ask.edge.subscriptions
    return {"subscriptions": await subscriptions.describe(subscriptions.visible_to(ask.identity))}


@routes.add("PUT", ONE, ("agent",), body=Document, answer=Document)
async def put_subscription(ask: Ask) -> Any:
    """Make or change a subscription: the body is a Subscription, without its name and agent."""
    return await ask.edge.subscriptions.put(ask.identity, ask["name"], ask.body)


@routes.add("GET", ONE, OWNERS, query=Whose, answer=Document)
async def get_subscription(ask: Ask) -> Any:
    """One subscription, with its lag."""
    return (await ask.edge.subscriptions.describe([await _named(ask)]))[0]


@routes.add("DELETE", ONE, OWNERS, query=Whose)
async def delete_subscription(ask: Ask) -> Any:
    """Delete a subscription, with what it has not delivered."""
    await ask.edge.subscriptions.delete(ask.identity, (await _named(ask)).agent_id, ask["name"])
    return {}


@routes.add("POST", ONE + "/pull", ("agent",), body=Pull, answer=Deliveries)
async def pull(ask: Ask) -> Deliveries:
    """Lease events, as soon as there is one within `wait` seconds. Those not acknowledged in time come again."""
    edge, left = ask.edge, min(ask.body.wait, LONGEST_POLL_SECONDS)
    subscription = await edge.subscriptions.find_readable(ask.identity, ask["name"])
    with edge.broker.readers.open(ask.identity, subscription, attached=False) as reader:
        while not (events := await edge.node.soon(reader.next(min(ask.body.max, MOST_AT_ONCE), min(left, 0.4)))):
            left -= 0.4
            if left <= 0 or edge.broker.draining or await ask.request.is_disconnected():
                break
    return Deliveries(subscription.name, events)


@routes.add("POST", ONE + "/ack", ("agent",), body=Acks, answer=dict[Literal["settled"], int])
async def ack(ask: Ask) -> Any:
    """Acknowledge events, or report that they failed."""
    inbox = (await ask.edge.subscriptions.find_readable(ask.identity, ask["name"])).inbox
    return {
        "settled": await ask.edge.node.soon(
            ask.edge.broker.readers.settle(inbox, ask.body.ack_ids, ask.body.failed_ids)
        )
    }


@routes.add("GET", ONE + "/stream", ("agent",), query=Streaming)
async def stream(ask: Ask) -> Response:
    """Server-sent events: `id` is the ack id, and `data` the CloudEvent."""
    subscription = await ask.edge.subscriptions.find_readable(ask.identity, ask["name"])
    headers = {"cache-control": "no-store", "x-accel-buffering": "no"}
    return StreamingResponse(_server_sent(ask, subscription), 200, headers, "text/event-stream")


@routes.add("POST", ONE + "/replay", OWNERS, body=Replay, query=Whose)
async def replay(ask: Ask) -> Any:
    """Deliver again all that matches from a time on."""
    await ask.edge.subscriptions.replay(ask.identity, await _named(ask), max(0, int(ask.body.since.timestamp() * 1000)))
    return {}


@routes.add("GET", ONE + "/dead", OWNERS, query=Listing, answer=dict[Literal["dead_letters"], list[Document]])
async def list_dead_events(ask: Ask) -> Any:
    """The events that ran out of attempts, oldest first."""
    return {"dead_letters": await ask.edge.subscriptions.dead_letters(await _named(ask), ask.query.limit)}


@routes.add("POST", ONE + "/redrive", OWNERS, query=Whose, answer=dict[Literal["redriven"], int])
async def redrive_events(ask: Ask) -> Any:
    """Put the dead events back in the subscription."""
    return {"redriven": await ask.edge.subscriptions.redrive(ask.identity, await _named(ask))}


async def _named(ask: Ask) -> LiveSubscription:
    agent_id = owner_filter(ask.identity) or ask.query.agent_id
    if agent_id is None:
        raise ReachError("bad_request", "say whose subscription, with ?agent_id= or --as")
    return await ask.edge.subscriptions.find(agent_id, ask["name"])


async def _server_sent(ask: Ask, subscription: LiveSubscription) -> AsyncIterator[bytes]:
    broker, quiet = ask.edge.broker, KEEP_ALIVE_SECONDS
    with broker.readers.open(ask.identity, subscription, attached=True) as reader:
        try:
            while not broker.draining:
                if quiet >= KEEP_ALIVE_SECONDS:
                    yield b":\n\n"
                    quiet = 0
                events = await reader.next(ask.query.max_in_flight, 1)
                quiet += 1
                if events:
                    yield b"".join(b"id: %b\ndata: %b\n\n" % (each.ack_id.encode(), each.event) for each in events)
                if events and ask.query.auto_ack:
                    broker.readers.settle(subscription.inbox, [each.ack_id for each in events], [])
        except ReachError as error:
            yield b"event: error\ndata: %b\n\n" % msgspec.json.encode({"error": error.info})

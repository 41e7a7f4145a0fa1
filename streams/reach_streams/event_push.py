"""Delivering events to webhooks, and as tool calls."""

import time

import msgspec

from agent_reach.errors import ReachError
from agent_reach.wire import CallRequest
from agent_reach.wire_events import CloudEvent, Delivery
from reach_core.broker.broker import Broker
from reach_core.model.events import GAP_TYPE
from reach_core.model.params import canonical, digest
from reach_core.model.policy import SUBSCRIPTION_KEY_ID, Identity
from reach_core.model.subscriptions import LiveSubscription, subscription_key
from reach_core.model.webhook import Undelivered
from reach_core.store.event_inboxes import Verdict
from reach_core.tasks import Tasks
from reach_streams.webhooks import Webhooks

SUBSCRIPTIONS_AT_ONCE, EVENTS_AT_ONCE = 256, 32
IDLE_SECONDS, LINGER_SECONDS, TURN_SECONDS = 0.05, 0.5, 10
_decode = msgspec.json.Decoder(CloudEvent).decode


class EventPush:
    def __init__(self, broker: Broker, webhooks: Webhooks, tasks: Tasks) -> None:
        self._broker = broker
        self._node = broker.node
        self._store = broker.readers.store
        self._webhooks = webhooks
        self._tasks = tasks
        self._served: set[str] = set()

    async def look(self) -> float:
        room = SUBSCRIPTIONS_AT_ONCE - len(self._served)
        if due := set(await self._store.due(room) if room > 0 else ()) - self._served:
            await self._node.registry.sync()
        for inbox in due:
            subscription = self._node.registry.current.subscriptions.get(subscription_key(inbox))
            if subscription and subscription.inbox == inbox and subscription.pushed:
                self._served.add(inbox)
                self._tasks.spawn(self._serve(subscription))
        return IDLE_SECONDS

    async def _serve(self, subscription: LiveSubscription) -> None:
        """Until the inbox has had nothing to deliver for a moment, or has had its turn while others may be waiting."""
        turn_ends = time.monotonic() + TURN_SECONDS
        identity, deliveries = Identity("agent", subscription.agent_id, SUBSCRIPTION_KEY_ID), Tasks()
        try:
            with self._broker.readers.open(identity, subscription, attached=True) as reader:
                try:
                    while (events := await reader.next(EVENTS_AT_ONCE, LINGER_SECONDS)) or deliveries:
                        for delivery in events:
                            deliveries.spawn(self._deliver(identity, reader.subscription, delivery))
                        crowded = len(self._served) >= SUBSCRIPTIONS_AT_ONCE
                        if self._broker.draining or (crowded and time.monotonic() > turn_ends):
                            await deliveries.finish(None)
                            return
                except ReachError:  # deleted, or no longer allowed: the events stay for when it is again
                    await deliveries.finish(None)
                finally:
                    await deliveries.cancel()
        finally:
            self._served.discard(subscription.inbox)

    async def _deliver(self, identity: Identity, subscription: LiveSubscription, delivery: Delivery) -> None:
        event = _decode(delivery.event)
        id = digest(canonical((subscription.inbox, event.source, event.id)))
        if subscription.webhook_url:
            failure = await self._webhooks.send(
                identity.agent_id, subscription.webhook_url, f"msg_{id}", bytes(delivery.event)
            )
            verdict = self._verdict(subscription, delivery, failure) if failure else None
        else:
            verdict = await self._call(identity, subscription, delivery, event, f"event-{id}")
        ids = [delivery.ack_id]
        await self._store.settle(
            subscription.inbox, [] if verdict else ids, ids if verdict else [], verdict or Verdict()
        )

    async def _call(
        self, identity: Identity, subscription: LiveSubscription, delivery: Delivery, event: CloudEvent, request_id: str
    ) -> Verdict | None:
        if event.type == GAP_TYPE:
            return Verdict("events expired before they were delivered", final=True)
        request = CallRequest(
            subscription.tool or "", event.data or msgspec.Raw(b"{}"), request_id, trace_id=event.traceid
        )
        request.hops = event.hops + 1
        call = await self._broker.answer(identity, request)
        if (error := call.error) is None:
            return None
        still_going = error.code == "timeout" and call.state in ("queued", "running")
        if still_going or (call.call_id is None and error.retry_after_ms):  # no fault of the event's
            return Verdict(wait=error.retry_after_ms or 0)
        # A call that reached a write's tool keeps its outcome, so another attempt would only join it.
        tool = self._node.registry.current.tools.get(request.tool_name)
        spent = error.already_started and not (tool and tool.effect == "read")
        final = spent or error.code in ("invalid_params", "bad_request", "too_large", "conflict")
        return self._verdict(subscription, delivery, Undelivered(f"{error.code}: {error.message}", final))

    def _verdict(self, subscription: LiveSubscription, delivery: Delivery, failure: Undelivered) -> Verdict:
        wait = self._webhooks.pause_after(delivery.attempt, failure, subscription.max_attempts)
        return Verdict(failure.reason, wait, final=wait is None)

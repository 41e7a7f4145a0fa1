"""Managing subscriptions: making, listing, replaying and deleting them, and their dead letters."""

import asyncio
from contextlib import closing
from typing import Any

import msgspec
from confluent_kafka import KafkaException

from agent_reach.errors import ReachError
from reach_core.broker.admin import Admin
from reach_core.broker.broker import Broker
from reach_core.broker.records import owner_filter
from reach_core.model.callback_secret import callback_secret
from reach_core.model.changes import parse
from reach_core.model.destinations import Destinations
from reach_core.model.events import read_entry
from reach_core.model.own_changes import find_subscription, plan_subscribe, plan_unsubscribe
from reach_core.model.policy import Identity, standing
from reach_core.model.subscriptions import LiveSubscription, Subscription
from reach_core.store.event_inboxes import Stretch
from reach_core.store.event_log import EventLog

STATES_AT_A_TIME = 200
FAN_OUT_PATIENCE = 3.0


class Subscriptions:
    def __init__(self, broker: Broker, admin: Admin) -> None:
        self._trail = broker.trail
        self._node = broker.node
        self._store = broker.readers.store
        self._admin = admin
        self._destinations = Destinations(broker.node.settings.callback_hosts)

    async def find(self, agent_id: str, name: str) -> LiveSubscription:
        if f"{agent_id}/{name}" not in self._node.registry.current.subscriptions:
            await self._node.catch_up()  # it may have been made on another edge a moment ago
        return find_subscription(self._node.registry.current, agent_id, name)

    async def find_readable(self, identity: Identity, name: str) -> LiveSubscription:
        found = await self.find(identity.agent_id, name)
        if found.pushed:
            raise ReachError("conflict", f"{name} delivers to a webhook or a tool; make another to read from")
        return found

    def check_destination(self, subscription: Subscription) -> None:
        if subscription.webhook_url is not None:
            self._destinations.check_url(subscription.webhook_url, "webhook_url")

    async def put(self, identity: Identity, name: str, fields: dict[str, Any]) -> dict[str, Any]:
        wanted, settings = (
            parse(Subscription, fields | {"name": name, "agent_id": identity.agent_id}),
            self._node.settings,
        )
        self.check_destination(wanted)
        if wanted.webhook_url:
            callback_secret(settings.signing_secret, standing(self._node.registry.current, identity))
        await self._admin.change(
            identity, lambda now: plan_subscribe(now, identity, wanted, settings.max_subscriptions)
        )
        return wanted.document()

    async def delete(self, identity: Identity, agent_id: str, name: str) -> None:
        await self._admin.change(identity, lambda now: plan_unsubscribe(now, identity, agent_id, name))

    async def describe(self, subscriptions: list[LiveSubscription]) -> list[dict[str, Any]]:
        found = []
        for start in range(0, len(subscriptions), STATES_AT_A_TIME):
            some = subscriptions[start : start + STATES_AT_A_TIME]
            states = await self._node.soon(self._store.states([each.inbox for each in some]))
            found += [each.document() | msgspec.structs.asdict(state) for each, state in zip(some, states, strict=True)]
        return found

    def visible_to(self, identity: Identity) -> list[LiveSubscription]:
        owner, everything = owner_filter(identity), self._node.registry.current.subscriptions
        return [each for _, each in sorted(everything.items()) if owner in (None, each.agent_id)]

    async def replay(self, identity: Identity, subscription: LiveSubscription, since_ms: int) -> None:
        """Deliver again all that matches from a time on, also from before the subscription was made."""

        def stretches() -> list[Stretch]:
            with closing(EventLog(self._node.settings)) as log:
                found = log.since(since_ms)
                # A replay moves the inbox's place in the log, and must not move it past events still on their way.
                if not log.wait_for_fan_out(found, FAN_OUT_PATIENCE):
                    message = "earlier events are still being fanned out; is `reach streams` running?"
                    raise ReachError("unavailable", message, retry_after_ms=1000)
                return found

        try:
            found = await asyncio.to_thread(stretches)
        except KafkaException:
            raise ReachError("unavailable", "the broker cannot reach Kafka, which holds the events") from None
        audit = self._trail.record("admin", identity, detail=f"replay subscription {subscription.key} from {since_ms}")
        await self._node.soon(self._store.replay(subscription.inbox, found, audit))

    async def dead_letters(self, subscription: LiveSubscription, limit: int) -> list[dict[str, Any]]:
        return [
            {"time": dead.time, "reason": dead.reason, "attempts": attempts, "event": msgspec.Raw(body)}
            for dead in await self._node.soon(self._store.dead(subscription.inbox, limit))
            for attempts, body in [read_entry(dead.entry)]
        ]

    async def redrive(self, identity: Identity, subscription: LiveSubscription) -> int:
        audit = self._trail.record("admin", identity, detail=f"redrive subscription {subscription.key}")
        return await self._node.soon(self._store.redrive(subscription.inbox, audit))

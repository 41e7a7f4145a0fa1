"""Delivering outcomes to `callback_url`, until they are taken or given up as dead letters."""

from collections import Counter
from datetime import UTC, datetime

import msgspec

from reach_core.broker.node import Node
from reach_core.broker.views import view_of_record
from reach_core.logs import log
from reach_core.metrics import CALLBACKS, labelled
from reach_core.model.call import Call
from reach_core.model.webhook import TIMEOUT_SECONDS, Undelivered
from reach_core.store.deliveries import DeliveryStore
from reach_core.store.messages import Message
from reach_core.tasks import Tasks
from reach_streams.webhooks import Webhooks

AT_ONCE, AT_ONCE_PER_AGENT = 512, 64
LEASE_MS = (TIMEOUT_SECONDS + 5) * 1000
BUSY_SECONDS, IDLE_SECONDS = 0.005, 0.05


class Callbacks:
    def __init__(self, node: Node, webhooks: Webhooks, tasks: Tasks) -> None:
        self._node = node
        self._webhooks = webhooks
        self._tasks = tasks
        self._store = DeliveryStore(node.script)
        self._in_flight: Counter[str] = Counter()

    async def look(self) -> float:
        if not self._node.registry.fresh:
            return IDLE_SECONDS
        room = AT_ONCE - self._in_flight.total()
        due = await self._store.lease_callbacks(room, AT_ONCE_PER_AGENT, +self._in_flight, LEASE_MS)
        for record in due:
            call = record.read_call()
            self._in_flight[call.agent_id] += 1
            self._tasks.spawn(self._deliver(call, record))
        return BUSY_SECONDS if due else IDLE_SECONDS

    async def _deliver(self, call: Call, record: Message) -> None:
        try:
            failure = await self._send(call, record)
        finally:
            self._in_flight[call.agent_id] -= 1
        wait = self._webhooks.pause_after(record.setbacks + 1, failure) if failure else None
        await self._store.callback_tried(call, failure.reason if failure else None, wait, self._node.now())
        labelled(CALLBACKS, "delivered" if failure is None else "retried" if wait else "dead").inc()
        if failure and not wait:
            log.warning("a callback was given up", call_id=call.call_id, trace_id=call.trace_id, reason=failure.reason)

    async def _send(self, call: Call, record: Message) -> Undelivered | None:
        data = view_of_record(self._node.settings.base_url, record)
        body = msgspec.json.encode({"type": f"call.{record.state}", "timestamp": datetime.now(UTC), "data": data})
        return await self._webhooks.send(call.agent_id, call.callback_url or "", f"msg_{call.call_id}", body)

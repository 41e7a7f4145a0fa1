"""The stream processors of one process, started and stopped together."""

import asyncio

from reach_core.broker.broker import Broker
from reach_core.model.webhook import Sender
from reach_core.store.event_log import FAN_OUT_GROUP
from reach_core.tasks import Tasks
from reach_streams.batches import BatchRunner
from reach_streams.callbacks import Callbacks
from reach_streams.catch_up import CatchUp
from reach_streams.consumer import KeyedConsumer
from reach_streams.dispatcher import Dispatcher
from reach_streams.event_push import EventPush
from reach_streams.fanout import Fanout
from reach_streams.journal import Journal
from reach_streams.outbox import OutboxMover
from reach_streams.scheduler import Scheduler
from reach_streams.webhooks import Webhooks

FINISH_SECONDS = 3.0


class Streams:
    def __init__(self, broker: Broker, sender: Sender, instance_id: str | None = None) -> None:
        node = broker.node
        self._broker = broker
        self._sender = sender
        self._journal = Journal(node)
        self._mover = OutboxMover(node, self._journal.producer)
        self._fanout = Fanout(broker, self._journal)
        self._catch_up = CatchUp(broker)
        self._consumers = [
            KeyedConsumer(
                node.settings, "calls", "dispatcher", Dispatcher(broker, self._journal).plan, node.now, instance_id
            ),
            KeyedConsumer(node.settings, "events", FAN_OUT_GROUP, self._fanout.plan, node.now, instance_id),
        ]
        self._takers = Tasks()
        self._taken = Tasks()
        self._movers = Tasks()

    def start(self) -> None:
        broker, taken = self._broker, self._taken
        webhooks, scheduler = Webhooks(broker.node, self._sender), Scheduler(broker, taken)
        for step in (
            scheduler.look,
            scheduler.tidy,
            Callbacks(broker.node, webhooks, taken).look,
            EventPush(broker, webhooks, taken).look,
            BatchRunner(broker, self._takers).look,
            self._catch_up.look,
        ):
            self._takers.repeat(step)
        for step in (self._journal.step, self._fanout.gatherer.step, self._mover.move):
            self._movers.repeat(step)
        for consumer in self._consumers:
            self._movers.repeat(consumer.checkpoint)
            consumer.start()

    async def assigned(self) -> None:
        """Returns once this process has joined its consumer groups."""
        for consumer in self._consumers:
            await consumer.assigned.wait()

    async def drain(self) -> None:
        """Take no more work. Whatever is left unfinished, another stream processor finds in Kafka or Redis."""
        await self._takers.cancel()
        await asyncio.gather(*(consumer.stop() for consumer in self._consumers))
        await self._taken.finish(FINISH_SECONDS)

    async def stop(self) -> None:
        for tasks in (self._takers, self._taken, self._movers):
            await tasks.cancel()
        await self._catch_up.close()
        await self._mover.close()
        await self._journal.producer.close()
        await self._sender.close()

"""The stream processors of one process, started and stopped together."""

from reach_core.broker.broker import Broker
from reach_core.model.webhook import Sender
from reach_core.tasks import Tasks
from reach_streams.batches import BatchRunner
from reach_streams.callbacks import Callbacks
from reach_streams.consumer import KeyedConsumer
from reach_streams.dispatcher import Dispatcher
from reach_streams.journal import Journal
from reach_streams.outbox import OutboxMover
from reach_streams.scheduler import Scheduler

FINISH_SECONDS = 3.0


class Streams:
    def __init__(self, broker: Broker, sender: Sender, instance_id: str | None = None) -> None:
        node = broker.node
        self._broker = broker
        self._sender = sender
        self._journal = Journal(node.settings)
        self._mover = OutboxMover(node, self._journal.producer)
        plan = Dispatcher(broker, self._journal).plan
        self.consumer = KeyedConsumer(node.settings, "calls", "dispatcher", plan, node.now, instance_id)
        self._takers = Tasks()
        self._taken = Tasks()
        self._movers = Tasks()

    def start(self) -> None:
        scheduler = Scheduler(self._broker, self._taken)
        callbacks = Callbacks(self._broker.node, self._sender, self._taken)
        for step in (scheduler.look, scheduler.tidy, callbacks.look, BatchRunner(self._broker, self._takers).look):
            self._takers.repeat(step)
        for step in (self._journal.flush, self._mover.move, self.consumer.checkpoint):
            self._movers.repeat(step)
        self.consumer.start()

    async def drain(self) -> None:
        """Take no more work. Whatever is left unfinished, another stream processor finds in Kafka or Redis."""
        await self._takers.cancel()
        await self.consumer.stop()
        await self._taken.finish(FINISH_SECONDS)

    async def stop(self) -> None:
        for tasks in (self._takers, self._taken, self._movers):
            await tasks.cancel()
        await self._mover.close()
        await self._journal.producer.close()
        await self._sender.close()

"""Taking on the batches that no live stream processor runs."""

import asyncio

from reach_core.broker.broker import Broker
from reach_core.logs import log
from reach_core.store.batches import Batch, BatchStore
from reach_core.tasks import Tasks
from reach_streams.batch_run import BatchRun, Superseded

AT_ONCE = 200
IDLE_SECONDS = 0.1
PAUSE_AFTER_FAILURE = 5.0


class BatchRunner:
    def __init__(self, broker: Broker, tasks: Tasks) -> None:
        self._broker = broker
        self._tasks = tasks
        self._store = BatchStore(broker.node.script, broker.node.blobs)
        self._running: set[str] = set()

    async def look(self) -> float:
        if len(self._running) < AT_ONCE and (batch := (await self._store.take(self._running)).batch):
            self._running.add(batch.id)
            self._tasks.spawn(self._run(batch))
            return 0
        return IDLE_SECONDS

    async def _run(self, batch: Batch) -> None:
        try:
            await BatchRun(self._broker, self._store, batch).run()
        except* Superseded:
            log.info("another stream processor has taken over a batch", batch_id=batch.id)
        except* Exception:
            log.exception("a batch was interrupted and will be resumed", batch_id=batch.id)
            await asyncio.sleep(PAUSE_AFTER_FAILURE)
        finally:
            self._running.discard(batch.id)

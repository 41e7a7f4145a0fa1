"""The scheduler: acts on the timers that the Redis script cannot settle alone, and clears away what has expired."""

from reach_core.broker.broker import Broker
from reach_core.model.call import cut_short, never_reached_its_turn
from reach_core.store.messages import Message
from reach_core.tasks import Tasks

TIMERS_PER_LOOK = 200
MOST_AT_ONCE = 2000
IDLE_SECONDS = 0.05
TIDY_SECONDS = 5.0
SUCCESSES_LISTED = 10_000
RERUN_OF_WRITE_WITHIN_MS = 600_000


class Scheduler:
    def __init__(self, broker: Broker, tasks: Tasks) -> None:
        self._broker = broker
        self._ledger = broker.ledger
        self._tasks = tasks

    async def look(self) -> float:
        if len(self._tasks) > MOST_AT_ONCE:
            return IDLE_SECONDS
        due = await self._ledger.store.due(TIMERS_PER_LOOK)
        for timer in due.calls:
            self._tasks.spawn(self._act_on(timer))
        return IDLE_SECONDS if due.wait is None else min(IDLE_SECONDS, due.wait / 1000)

    async def tidy(self) -> float:
        node = self._broker.node
        await self._ledger.store.tidy(node.settings.call_retention, SUCCESSES_LISTED)
        return 0 if await node.blobs.delete_expired() else TIDY_SECONDS

    async def _act_on(self, timer: Message) -> None:
        if timer.cause == "job":
            await self._broker.executor.jobs.tend(timer)
            return
        call = timer.read_call()
        tool = self._broker.node.registry.current.tools.get(call.tool_name)
        # Having its parameters is not enough: Redis holds those of every batch write.
        if timer.cause == "lost" and timer.rerunnable and (call.effect == "read" or (tool and tool.idempotent)):
            deadline = call.deadline + (RERUN_OF_WRITE_WITHIN_MS if call.effect == "write" else 0)
            await self._ledger.store.requeue(
                call.call_id, timer.token, wait=0, ran=True, in_doubt=True, setbacks=timer.setbacks, deadline=deadline
            )
            return
        code, reason = {
            "deadline": ("timeout", never_reached_its_turn(call)),
            "abandoned": ("unavailable", "the edge that held the queued call stopped, and it was not sent again"),
            "lost": ("outcome_unknown", "the process that ran the call stopped before it had the tool's answer"),
        }[timer.cause or ""]
        await self._ledger.end(call, timer.token, cut_short(call, code, reason, timer.ran))

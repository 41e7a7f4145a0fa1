"""Running a call: authorise, route, invoke, retry, finish. Every path comes through here."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from functools import partial

from agent_reach.errors import ReachError
from reach_core.broker.jobs import Jobs
from reach_core.broker.ledger import Ledger
from reach_core.broker.node import Node
from reach_core.broker.providers import Providers
from reach_core.broker.refusals import refusal_error
from reach_core.broker.tools import Tools
from reach_core.logs import log
from reach_core.metrics import RETRIES, RUNNING, labelled
from reach_core.model.adapter import Adapter, Attempt, Done, Failed, Invocation, NotSent, Pending, Unknown
from reach_core.model.call import Call, Outcome, cut_short, failed, succeeded
from reach_core.model.definitions import Tool
from reach_core.model.policy import authorise
from reach_core.model.retries import Setback, final_outcome, requeue_pause_ms, retry_pause
from reach_core.model.routing import Router
from reach_core.store.messages import Message
from reach_core.tasks import Tasks

FRESH_GRANT_SECONDS = 1.0
LISTEN_FOR_LATE_RESULT_SECONDS = 60.0
OTHERS_SUCCEED_WITHIN = 5.0


class _Run:
    """One node's turn at a call, and what is known so far of the tool's part in it."""

    __slots__ = ("call", "grant", "in_doubt", "reached", "tried")

    def __init__(self, call: Call, grant: Message | None) -> None:
        self.call = call
        self.grant = grant
        self.reached = bool(grant and grant.ran)
        self.in_doubt = bool(grant and grant.in_doubt)
        self.tried: list[str] = []

    def stamp(self, outcome: Outcome) -> Outcome:
        outcome.endpoint, outcome.attempts = self.tried[-1] if self.tried else None, len(self.tried)
        return outcome


class Executor:
    def __init__(self, node: Node, ledger: Ledger, providers: Providers, adapters: Mapping[str, Adapter]) -> None:
        self.tools = Tools(node, ledger, providers, adapters)
        self.jobs = Jobs(node, ledger, self.tools)
        self.draining = False
        self.last_waiting_call = float("-inf")
        """When, by the loop's clock, a call whose caller waits was last run here."""
        self._node = node
        self._ledger = ledger
        self._loop = asyncio.get_running_loop()
        self._tasks = Tasks()
        self._granted: dict[str, asyncio.Task[None]] = {}
        self._in_flight: Counter[str] = Counter()
        node.on_mail["run"] = self._on_grant
        node.on_mail["abort"] = lambda message: (task := self._granted.get(message.id)) and task.cancel()
        if "streams" in node.roles:
            node.script.room = self._room
        RUNNING.set_function(self._in_flight.total)

    @property
    def busy(self) -> bool:
        return bool(self._granted)

    async def stop(self) -> None:
        await self._tasks.cancel()
        await self.tools.close()

    def needs_a_gate(self, call: Call) -> bool:
        """Whether a waiting read from Kafka must hold a place that other nodes can see."""
        tool = self._node.registry.current.tools.get(call.tool_name)
        return bool(tool and (tool.max_in_flight or tool.concurrency))

    async def run_unrecorded(self, call: Call) -> Outcome:
        """Run a waiting read that needs no gate. It touches Redis only where a rate limit applies."""
        if self.tools.is_limited(call) and (charged := await self._ledger.store.charge(call)).refusal:
            return failed(refusal_error(self._node.settings, call, charged))
        outcome = await self._execute(_Run(call, None))
        assert outcome
        return outcome

    def _room(self) -> int:
        return 0 if self.draining else self._node.settings.max_running_calls // 2 - len(self._granted)

    def _on_grant(self, grant: Message) -> None:
        call = self._ledger.held.pop(grant.id) if grant.call is None else grant.read_call()
        self._ledger.publish(call.call_id, "running")
        self._granted[call.call_id] = self._tasks.spawn(self._run_granted(_Run(call, grant), grant.token))

    async def _run_granted(self, run: _Run, token: str) -> None:
        try:
            outcome = await self._execute(run)
            if outcome and not await self._ledger.end(run.call, token, outcome):
                await self.jobs.note_late_outcome(run.call, outcome)
        finally:
            self._release(run.call.call_id, asyncio.current_task())

    def _release(self, call_id: str, task: object) -> None:
        if self._granted.get(call_id) is task:  # the call may have been granted to this node again
            del self._granted[call_id]

    async def _execute(self, run: _Run) -> Outcome | None:
        """The outcome, or None when the call is not this node's to end: parked, requeued or taken away."""
        if run.call.mode == "wait":
            self.last_waiting_call = self._loop.time()
        outcome: Outcome | None
        try:
            outcome = await self._attempt_until_settled(run)
        except ReachError as error:
            if error.already_started:  # the tool answered, and its result could not be kept
                outcome = cut_short(run.call, error.code, error.message, True)
            else:
                outcome = final_outcome(run.call, Failed(error.info), run.reached, run.in_doubt)
        except Exception:
            log.exception("a call hit a fault in the broker", call_id=run.call.call_id, trace_id=run.call.trace_id)
            outcome = cut_short(run.call, "unavailable", "the broker hit a fault; its log says which", True)
        return outcome and run.stamp(outcome)

    async def _attempt_until_settled(self, run: _Run) -> Outcome | None:
        call, grant = run.call, run.grant
        if call.params_blob:
            call.params = await self._node.blobs.read(call.params_blob)
        while True:
            if not self._node.registry.fresh or call.registry_version > self._node.registry.current.version:
                await self._node.registry.sync()
            tool = self._authorise(call)
            report_url = report_hash = None
            if tool.long_running and call.recorded:
                report_url, report_hash = self.jobs.new_report_url(call)
            if grant is None:
                if self._node.now() >= call.deadline:
                    return cut_short(call, "timeout", "the caller had stopped waiting", run.reached)
            # A claim that is not brand new may have been cancelled, or have lapsed while this process stood still.
            elif run.tried or report_hash or self._loop.time() - grant.asked_at > FRESH_GRANT_SECONDS:
                if not await self._ledger.store.renew(call.call_id, grant.token, report_hash):
                    return None
                tool = self._authorise(call)

            router = self.tools.router(call, tool)
            endpoint = router.pick(self._loop.time(), run.tried)
            if endpoint is None:
                return await self._requeue_or_end(
                    run, tool, router, NotSent(f"every endpoint of {tool.name} has weight 0")
                )
            invocation = self.tools.invocation(call, tool, endpoint, grant.seq if grant else None, report_url)
            if grant and tool.protocol == "agent":
                invocation.on_progress = partial(self._ledger.store.progress, call.call_id, grant.token)
            run.tried.append(endpoint)
            attempt = await self._invoke(run, invocation, router)
            self.tools.learn(tool, router, endpoint, attempt)

            if isinstance(attempt, Done):
                return succeeded(attempt.result)
            if isinstance(attempt, Pending):
                assert grant
                await self.jobs.park(invocation, grant.token, attempt)
                return None
            pause = retry_pause(tool, attempt, router, run.tried, self._loop.time())
            if pause is None:
                return await self._requeue_or_end(run, tool, router, attempt)
            _remember(run, attempt)
            labelled(RETRIES, tool.name).inc()
            await asyncio.sleep(pause)

    def _authorise(self, call: Call) -> Tool:
        """Again, since the registry may have changed while the call was queued."""
        tool = authorise(self._node.registry.current, call, call.tool_name)
        if tool.effect == "write" and call.effect == "read":
            raise ReachError("conflict", f"{tool.name} became a write while this read was queued; call it again")
        if self._in_flight[tool.name] >= (most := self._node.settings.max_running_calls):
            message = f"{most} calls to {tool.name} are in flight already; with max_in_flight set, more would queue"
            raise ReachError("busy", message, retry_after_ms=1000)
        return tool

    async def _invoke(self, run: _Run, invocation: Invocation, router: Router) -> Attempt:
        tool = invocation.tool
        seconds = tool.attempt_ms / 1000
        timer = None
        if run.grant and not tool.repeatable:
            # The call ends on time, but the request stays open: a late answer is worth a note.
            timer = self._loop.call_later(
                seconds, self._end_unanswered_write, run, tool, router, asyncio.current_task()
            )
            seconds += LISTEN_FOR_LATE_RESULT_SECONDS
        self._in_flight[tool.name] += 1
        try:
            async with asyncio.timeout(seconds):
                return await self.tools.adapter(tool).invoke(invocation)
        except TimeoutError:
            return _timed_out(tool)
        finally:
            self._in_flight[tool.name] -= 1
            if timer:
                timer.cancel()

    def _end_unanswered_write(self, run: _Run, tool: Tool, router: Router, task: object) -> None:
        async def end(token: str) -> None:
            await self._ledger.end(run.call, token, run.stamp(final_outcome(run.call, _timed_out(tool), True, True)))
            self._release(run.call.call_id, task)

        assert run.grant
        self.tools.learn(tool, router, run.tried[-1], _timed_out(tool))
        self._tasks.spawn(end(run.grant.token))

    async def _requeue_or_end(self, run: _Run, tool: Tool, router: Router, setback: Setback) -> Outcome | None:
        call, grant = run.call, run.grant
        if grant and grant.call is not None:  # only a stored call can be run again by anyone
            others_succeed = self._loop.time() - router.last_success < OTHERS_SUCCEED_WITHIN
            pause = requeue_pause_ms(call, tool, setback, grant.setbacks, others_succeed)
            if pause is not None and self._node.now() + pause < call.deadline:
                _remember(run, setback)
                setbacks = grant.setbacks + (pause > 0)
                await self._ledger.store.requeue(
                    call.call_id, grant.token, wait=pause, ran=run.reached, in_doubt=run.in_doubt, setbacks=setbacks
                )
                return None
        return final_outcome(call, setback, run.reached, run.in_doubt)


def _remember(run: _Run, setback: Setback) -> None:
    run.reached = run.reached or not isinstance(setback, NotSent)
    run.in_doubt = run.in_doubt or isinstance(setback, Unknown)


def _timed_out(tool: Tool) -> Unknown:
    return Unknown(f"{tool.name} did not answer within its timeout of {tool.attempt_ms} ms", timed_out=True)

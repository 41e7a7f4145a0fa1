"""The broker that every face translates to: call, watch, cancel."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Literal

from msgspec.structs import replace

from agent_reach.errors import ErrorInfo, ReachError
from agent_reach.wire import GENERATED_ID_PREFIX, CallRequest, CallView
from reach_core.broker.admission import Admission, Admitted
from reach_core.broker.executor import Executor
from reach_core.broker.forwarder import Forwarder
from reach_core.broker.ledger import Ledger
from reach_core.broker.node import Node, redis_is_down
from reach_core.broker.providers import Providers
from reach_core.broker.readers import Readers
from reach_core.broker.refusals import DRAINING, KAFKA_IS_DOWN, backlog_full, closed, refusal_error
from reach_core.broker.tickets import Answer, Ticket
from reach_core.broker.trail import Trail
from reach_core.metrics import WAITING
from reach_core.model.adapter import Adapter
from reach_core.model.call import cut_short, never_reached_its_turn, request_key
from reach_core.model.lanes import partition_key
from reach_core.model.policy import Identity
from reach_core.store.messages import Message

FENCE_SECONDS = 1.0


class Broker:
    def __init__(self, node: Node, providers: Providers, adapters: Mapping[str, Adapter]) -> None:
        self.node = node
        self.providers = providers
        self.readers = Readers(node)
        self.trail = Trail(node)
        self.ledger = Ledger(node, self.trail)
        self.admission = Admission(node)
        self.executor = Executor(node, self.ledger, providers, adapters)
        self.forwarder = Forwarder(node, self.ledger, self.trail)
        self.draining = False
        self.waiting = 0
        self._waiting_bytes = 0
        self._reads: Counter[str] = Counter()
        self._read_bytes: Counter[str] = Counter()
        self._base_url = node.settings.base_url
        self._loop = asyncio.get_running_loop()
        WAITING.set_function(lambda: self.waiting)

    async def start(self) -> None:
        await self.node.start()
        self.node.tasks.repeat(self.trail.flush)

    async def drain(self) -> None:
        """Take nothing new, and wait until nobody waits and nothing runs here. Bound it with a timeout."""
        self.draining = self.executor.draining = True
        while self.waiting or self.executor.busy:  # noqa: ASYNC110 (polling keeps this off the path of a call)
            await asyncio.sleep(0.02)

    async def until(self, event: asyncio.Event) -> None:
        """Wait for an event, but not through a drain: the client should ask another edge."""
        while not (event.is_set() or self.draining):
            with suppress(TimeoutError):
                await asyncio.wait_for(event.wait(), 1)

    async def stop(self) -> None:
        await self.executor.stop()
        with suppress(TimeoutError):
            await asyncio.wait_for(self.trail.flush(), 2)
        await self.forwarder.producer.close()
        await self.node.stop()

    def call(
        self, identity: Identity, request: CallRequest, answer: Answer, push: Literal["asker", "any"] = "any"
    ) -> Ticket | None:
        """Admit a call without blocking; calls take their places in the order of these invocations.

        `answer` gets a refusal at once or later, or else what the ticket says. With `push="asker"` the ticket
        follows a submitted call to its outcome.
        """
        try:
            admitted = self.admission.check(identity, request)
        except ReachError as error:
            self._refuse_possible_repeat(identity, request, error.info, answer)
            return None
        if no_room := self._lack_of_room(admitted, request):
            self._refuse(identity, request, no_room, answer)
            return None
        call, terms = admitted.call, admitted.terms
        ticket = Ticket(self.ledger, self._base_url, call, answer, follows=push == "asker" and call.mode == "submit")
        self._start_waiting(ticket, admitted)
        through_kafka = call.path == "kafka"
        if through_kafka:
            self.forwarder.reserve_blob(call)
        if through_kafka and not call.recorded:
            ticket.listen()
        else:
            terms.push = push if call.mode == "submit" else None
            terms.closed = KAFKA_IS_DOWN if through_kafka and not self.forwarder.producer.reachable else None
            ticket.admitted = self.ledger.admit(call, terms)
            ticket.admitted.add_done_callback(partial(self._on_admitted, ticket, identity, request))
        if through_kafka:
            self.forwarder.forward(ticket, partition_key(admitted.tool, call.agent_id))
        return ticket

    async def answer(self, identity: Identity, request: CallRequest) -> CallView:
        """The first answer to a call. Cancelling ends only the wait."""
        first: asyncio.Future[CallView] = self._loop.create_future()
        self.call(identity, request, lambda view: None if first.done() else first.set_result(view))
        return await first

    def _lack_of_room(self, admitted: Admitted, request: CallRequest) -> ErrorInfo | None:
        call, settings = admitted.call, self.node.settings
        if self.draining:
            error = replace(DRAINING)
        elif not self.node.ready:
            error = redis_is_down().info
        elif self.waiting >= settings.max_node_calls or self._waiting_bytes >= settings.max_node_bytes:
            error = closed("this edge")
        elif call.recorded:
            return None  # Redis checks the rest, once it knows that this is no repeat
        elif call.path == "kafka" and not self.forwarder.producer.reachable:
            error = closed(KAFKA_IS_DOWN)
        elif (
            self._reads[call.agent_id] >= settings.max_backlog_calls
            or self._read_bytes[call.agent_id] + len(call.params) > settings.max_backlog_bytes
        ):
            error = backlog_full(settings, call.agent_id)
        else:
            return None
        # Nothing was looked up, so this may be the repeat of a call that ran.
        error.already_started = call.recorded and (request.request_id is not None or admitted.terms.derived)
        return error

    def _refuse_possible_repeat(
        self, identity: Identity, request: CallRequest, error: ErrorInfo, answer: Answer
    ) -> None:
        """The rules may have changed since a first copy ran, and then "not started" would be untrue of its id."""

        async def look_up(request_id: str) -> None:
            try:
                key = request_key(identity.agent_id, request_id)
                error.already_started = await self.node.soon(self.ledger.store.may_have_run(key))
            except ReachError:
                error.already_started = True
            self.waiting -= 1
            self._refuse(identity, request, error, answer)

        # A client that makes up its own ids knows which of its calls are resends.
        if request.request_id is None or request.request_id.startswith(GENERATED_ID_PREFIX):
            self._refuse(identity, request, error, answer)
        elif self.waiting >= self.node.settings.max_node_calls:
            self._refuse(identity, request, replace(error, already_started=True), answer)
        else:
            self.waiting += 1
            self.node.tasks.spawn(look_up(request.request_id))

    def _refuse(self, identity: Identity, request: CallRequest, error: ErrorInfo, answer: Answer) -> None:
        self.trail.refused(identity, request, error)
        asked = CallView(tool_name=request.tool_name, request_id=request.request_id, trace_id=request.trace_id)
        asked.error = error
        answer(asked)

    def _start_waiting(self, ticket: Ticket, admitted: Admitted) -> None:
        call = admitted.call
        count = partial(self._count, None if call.recorded else call.agent_id, len(call.params))
        count(1)
        ticket.on_first_answer = partial(count, -1)
        ticket.timer = self._loop.call_later(admitted.wait_ms / 1000, self._time_is_up, ticket, call.call_id)

    def _count(self, reader: str | None, size: int, sign: int) -> None:
        self.waiting += sign
        self._waiting_bytes += sign * size
        if reader:
            self._reads[reader] += sign
            self._read_bytes[reader] += sign * size

    def _on_admitted(
        self, ticket: Ticket, identity: Identity, request: CallRequest, admitted: asyncio.Future[Message]
    ) -> None:
        if admitted.exception():
            ticket.fail(ErrorInfo("unavailable", "the broker could not record the call; its log says why", True))
            return
        record = admitted.result()
        if record.refusal:
            self._refuse(identity, request, refusal_error(self.node.settings, ticket.call, record), ticket.end)
            return
        if record.call is not None:
            ticket.call = record.read_call()
        if record.phase is None:
            ticket.waits = ticket.waits or not ticket.follows  # an ended call is its own acceptance
            ticket.update(record.state, record.read_outcome())
            return
        ticket.listen()
        ticket.update(record.state, None, record.progress)
        if not record.held and record.phase != "logged":
            ticket.accept(record.state)

    def _time_is_up(self, ticket: Ticket, waiter: str) -> None:
        self.node.tasks.spawn(self._give_up(ticket, waiter))

    async def _give_up(self, ticket: Ticket, waiter: str) -> None:
        """Fence off a call that has not started and that nobody else waits for; otherwise just end the wait."""
        if ticket.admitted:
            with suppress(TimeoutError):
                async with asyncio.timeout(FENCE_SECONDS):
                    await asyncio.wait([ticket.admitted])
                    call = ticket.call
                    if call.call_id in self.ledger.held:
                        outcome = cut_short(call, "timeout", never_reached_its_turn(call), may_have_run=False)
                        if not await self.ledger.end(call, "", outcome, waiter=waiter):
                            record = await self.ledger.store.get(call.call_id)
                            if record.outcome:
                                self.ledger.hear(record)
        if ticket.on_first_answer:
            ticket.fail(ErrorInfo("timeout", _wait_ran_out(ticket), already_started=True))


def _wait_ran_out(ticket: Ticket) -> str:
    call = ticket.call
    if call.recorded:
        return f"the wait ran out, but the call goes on; GET /v1/calls/{call.call_id} gives its outcome"
    return (
        f"no answer from {call.tool_name} in time; raise timeout_ms, or if calls queue up in its lane, "
        "have the operator look at the tool's concurrency, order_by, order_scope and max_in_flight"
    )

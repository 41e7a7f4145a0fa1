"""The plain HTTP transport, for short-lived agents: one request per envelope, and long polls for outcomes."""

import asyncio
import itertools
from collections.abc import Callable
from urllib.parse import quote

import msgspec

from agent_reach.api import Api, BrokerUnreachable
from agent_reach.backoff import pause_after, persistently
from agent_reach.errors import ErrorInfo, ReachError
from agent_reach.transport import CLOSED, Request, Transport, decode_reply, is_draining
from agent_reach.wire import TERMINAL_STATES, CallView, Envelope, Registration, Reply

LONG_POLL_SECONDS = 30


async def fetch_call(api: Api, call_id: str, method: str = "GET", wait: float | None = None) -> CallView:
    return await api.request(method, f"/v1/calls/{quote(call_id, safe='')}", CallView, query={"wait": wait})


class HttpTransport(Transport):
    def __init__(self, agent_id: str, api: Api, on_update: Callable[[Reply, str | None], None]) -> None:
        super().__init__(agent_id, api, on_update)
        self._tasks: dict[str, asyncio.Task[None]] = {}

    async def open(self) -> None:
        reply, _ = await self._post(self._encode(self.new_id(), "heartbeat", {}))
        if reply.error:
            raise ReachError.of(reply.error)

    async def close(self) -> None:
        self._shut(CLOSED)
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    def follow(self, call_id: str) -> None:
        if call_id not in self._tasks:
            self._keep(call_id, asyncio.create_task(self._poll(call_id)))

    async def _send(self, request: Request) -> None:
        task = asyncio.create_task(self._deliver(request))
        request.answer.add_done_callback(lambda _: task.cancel())
        self._keep(request.message_id, task)

    def _keep(self, name: str, task: asyncio.Task[None]) -> None:
        self._tasks[name] = task
        task.add_done_callback(lambda _: self._tasks.pop(name))

    async def _post(self, message: bytes) -> tuple[Reply, str | None]:
        # A session lasts one request, so narrowed tags are registered anew in each.
        before = [] if self.tags is None else [self._encode(self.new_id(), "register", Registration(self.tags))]
        envelopes = [msgspec.Raw(each) for each in (*before, message)]
        replies = await self._api.request("POST", "/v1/envelopes", list[Envelope], json=envelopes, timeout=None)
        return decode_reply(replies[-1].payload), replies[-1].trace_id

    async def _deliver(self, request: Request) -> None:
        for failures in itertools.count():
            request.sends += 1
            url = self._api.url
            try:
                reply, trace_id = await self._post(self._encode_request(request))
            except BrokerUnreachable as error:
                request.sends -= not error.already_started
            except ReachError as error:
                request.resolve(Reply(error=error.info), None)
                return
            else:
                if not is_draining(reply):
                    request.resolve(reply, trace_id)
                    return
                self._api.move_on(url)
            await asyncio.sleep(pause_after(failures))
            if request.deadline <= asyncio.get_running_loop().time():
                return

    async def _poll(self, call_id: str) -> None:
        reason = CLOSED
        try:
            while not self._closed:
                call = await persistently(lambda: fetch_call(self._api, call_id, wait=LONG_POLL_SECONDS))
                self._on_update(Reply.of(call), call.trace_id)
                if call.state in TERMINAL_STATES:
                    return
        except ReachError as error:
            reason = error
        except asyncio.CancelledError:
            pass
        self._on_update(Reply(call_id=call_id, error=ErrorInfo(reason.code, reason.message, True)), None)

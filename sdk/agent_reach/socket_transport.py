"""The WebSocket transport: heartbeats, reconnection, and resending in order."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidHandshake, InvalidStatus

from agent_reach.api import Api, BrokerUnreachable, refusal
from agent_reach.backoff import pause_after, persistently
from agent_reach.errors import ReachError
from agent_reach.log import reach_logger
from agent_reach.transport import CLOSED, Push, Request, Transport, decode_envelope, decode_reply, is_draining
from agent_reach.wire import GRANT_KEY_HEADER, MAX_ENVELOPE_HEADER, TERMINAL_STATES, CallReference, Envelope, Reply


class SocketTransport(Transport):
    def __init__(
        self, agent_id: str, api: Api, on_update: Callable[[Reply, str | None], None], heartbeat_interval: float
    ) -> None:
        super().__init__(agent_id, api, on_update)
        self._heartbeat_interval = heartbeat_interval
        self._socket: ClientConnection | None = None  # set only while new requests may go straight out
        self._max_envelope = 0
        self._grant_key = ""
        self._followed: set[str] = set()
        self._tasks: set[asyncio.Task[None]] = set()

    async def open(self) -> None:
        self._spawn(self._stay_connected(await self._dial()))

    async def close(self) -> None:
        self._shut(CLOSED)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def follow(self, call_id: str) -> None:
        if self._closed:
            self._on_update(Reply(call_id=call_id, error=_lost_track(self._closed).info), None)
        elif call_id not in self._followed:
            self._followed.add(call_id)
            if self._socket:
                self._spawn(self._watch(self._socket, call_id))

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _shut(self, reason: ReachError) -> None:
        super()._shut(reason)
        while self._followed:
            self.follow(self._followed.pop())

    async def _send(self, request: Request) -> None:
        if self._socket:
            await self._write(self._socket, request)

    async def _write(self, socket: ClientConnection, request: Request) -> None:
        message = self._encode_request(request)
        if len(message) > self._max_envelope:
            request.fail("too_large", f"the envelope has {len(message)} bytes; the limit is {self._max_envelope}")
            return
        request.sends += 1
        try:
            await socket.send(message, text=True)
        except ConnectionClosed:
            reach_logger.debug("%s waits for the next connection", request.message_id)

    async def _tell(self, socket: ClientConnection, type: str, payload: Any, in_reply_to: str | None = None) -> bool:
        message = self._encode(self.new_id(), type, payload, in_reply_to)
        if fits := len(message) <= self._max_envelope:
            with suppress(ConnectionClosed):
                await socket.send(message, text=True)
        return fits

    async def _watch(self, socket: ClientConnection, call_id: str) -> None:
        await self._tell(socket, "tool.watch", CallReference(call_id))

    async def _dial(self) -> ClientConnection:
        url = self._api.url
        try:
            socket = await connect(
                f"ws{url.removeprefix('http')}/connect",
                additional_headers=self._api.headers,
                compression=None,
                max_size=None,
                close_timeout=2,
            )
        except InvalidStatus as error:
            self._api.move_on(url)
            raise refusal(url, error.response.status_code, bytes(error.response.body)) from None
        except (OSError, InvalidHandshake) as error:
            self._api.move_on(url)
            raise BrokerUnreachable("unavailable", f"cannot connect to the broker at {url}: {error}") from None
        assert socket.response
        self._max_envelope = int(socket.response.headers[MAX_ENVELOPE_HEADER])
        self._grant_key = socket.response.headers.get(GRANT_KEY_HEADER, "")
        return socket

    async def _stay_connected(self, socket: ClientConnection) -> None:
        while True:
            url = self._api.url
            retired = asyncio.Event()
            self._spawn(self._read(socket, retired))
            await self._catch_up(socket)
            self._socket = socket
            while not retired.is_set():
                try:
                    await asyncio.wait_for(retired.wait(), self._heartbeat_interval)
                except TimeoutError:
                    await self._tell(socket, "heartbeat", {})
            self._socket = None
            self._api.move_on(url)
            reach_logger.warning("lost the broker at %s; reconnecting", url)
            await asyncio.sleep(pause_after(0))
            try:
                socket = await persistently(self._dial)
            except ReachError as error:
                reach_logger.error("the broker refuses this agent: %s", error)
                self._shut(error)
                return

    async def _catch_up(self, socket: ClientConnection) -> None:
        """Restore the session, then send what is unanswered, oldest first, including what is asked meanwhile."""
        for type, payload in list(self.standing.values()):
            await self._tell(socket, type, payload)
        sent: set[str] = set()
        watched: set[str] = set()
        while True:
            requests = [request for id, request in self._unanswered.items() if id not in sent]
            calls = self._followed - watched
            if not requests and not calls:
                return
            for request in requests:
                sent.add(request.message_id)
                if not request.answer.done() and request.deadline > asyncio.get_running_loop().time():
                    await self._write(socket, request)
            watched |= calls
            for call_id in calls:
                await self._watch(socket, call_id)

    async def _read(self, socket: ClientConnection, retired: asyncio.Event) -> None:
        """Read until the socket closes, which on a draining edge is after its replacement has opened."""
        try:
            with suppress(ConnectionClosed):
                while True:
                    envelope = decode_envelope(await socket.recv(decode=False))
                    reply = decode_reply(envelope.payload)
                    if is_draining(reply):
                        retired.set()
                        continue
                    if (
                        reply.error
                        and reply.error.retry_after_ms
                        and not reply.state
                        and envelope.in_reply_to not in self._unanswered
                    ):
                        break  # part of the session could not be restored just now, so start over
                    self._push(socket, envelope, reply)
                    self._receive(envelope.in_reply_to, reply, envelope.trace_id)
        finally:
            self._push(socket, Envelope(message_id="", type="disconnected"), Reply())
            retired.set()
            await socket.close()

    def _push(self, socket: ClientConnection, envelope: Envelope, reply: Reply) -> None:
        if take := self.on_push.get(envelope.type):
            answer = partial(self._tell, socket, in_reply_to=envelope.message_id)
            take(
                Push(
                    envelope.type,
                    envelope.message_id,
                    envelope.in_reply_to,
                    envelope.trace_id,
                    reply,
                    answer,
                    self._grant_key,
                    socket,
                )
            )
        elif reply.error and not reply.call_id and envelope.in_reply_to not in self._unanswered:
            reach_logger.warning("the broker says: %s", reply.error.message)

    def _receive(self, in_reply_to: str | None, reply: Reply, trace_id: str | None) -> None:
        request = self._unanswered.get(in_reply_to or "")
        if request and not request.answer.done():
            if reply.call_id and not reply.error and reply.state not in TERMINAL_STATES:
                self._followed.add(reply.call_id)  # this socket follows what was submitted on it
                self._on_update(reply, trace_id)
            request.resolve(reply, trace_id)
        elif reply.call_id and (reply.call_id in self._followed or in_reply_to is None):
            if reply.error or reply.state in TERMINAL_STATES:
                self._followed.discard(reply.call_id)
            self._on_update(reply, trace_id)


def _lost_track(reason: ReachError) -> ReachError:
    message = f"{reason.message}; the call goes on, and attach() finds it by its id"
    return ReachError(reason.code, message, already_started=True)

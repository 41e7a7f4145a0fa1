"""The one way in which Redis is changed: a Lua script that runs whatever operations gathered since its last run.

One run is in flight at a time, so operations take effect in the order asked, and a busy node pays one round trip
and one disk sync for many calls. A run is sent again until it is answered, and takes effect once.
"""

import asyncio
import hashlib
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any, TypeVar

import msgspec
from redis.asyncio.connection import AbstractConnection
from redis.exceptions import NoScriptError, RedisError

from reach_core.logs import log
from reach_core.model.call import TRANSITIONS
from reach_core.settings import Settings
from reach_core.store.messages import Message, read_mail
from reach_core.store.redis import connect_redis, key_root

T = TypeVar("T")
FORMAT = 1
NODE_LEASE_MS = 3000
LEASE_MARGIN_MS = 3000
MAX_NOTES = 20
MAX_OPERATIONS_PER_RUN = 500
MAX_BYTES_PER_RUN = 8 << 20
RUN_TIMEOUT = 15.0
RETRY_PAUSE = 0.2
_PARTS = """base outbox nodes event_inbox event_leases providers registry
limiter gates inbox calls timers deliveries blobs batches main"""

_encode = msgspec.msgpack.Encoder().encode
_decode_reply = msgspec.msgpack.Decoder(tuple[list[msgspec.Raw], msgspec.Raw, list[tuple[int, str]]]).decode


class ScriptFault(Exception):
    """An operation raised an error inside Redis or gave an unreadable answer, which is a bug or damaged data."""


def script_source(settings: Settings) -> str:
    moves = (f"{state}={{{','.join(f'{to}=1' for to in allowed)}}}" for state, allowed in TRANSITIONS.items())
    constants = {
        "FORMAT": FORMAT,
        "TRANSITIONS": f"{{{','.join(moves)}}}",
        "NODE_LEASE": NODE_LEASE_MS,  # a node that is silent for this long counts as dead
        "NODE_MEMORY": 3_600_000,  # and this long after, its keys are gone
        "LEASE_MARGIN": LEASE_MARGIN_MS,  # a claim outlasts the tool's timeout by this much
        "ORPHAN_PATIENCE": 15_000,  # for a client to resend a queued write whose edge died
        "SEQUENCE_MEMORY": 7 * 86_400_000,  # an idle lane remembers its Reach-Seq
        "CALLBACK_MEMORY": 7 * 86_400_000,  # a call outlives its retention while its callback is due or dead
        "ASKER_PRIORITY": 3000,  # before an outcome goes to a sibling of the socket that asked
        "BATCH_SPARE": 0.5,  # of a rate limit's burst, which batches leave to other calls
        "INBOX_EVENTS": 5000,  # beyond these, a subscription's events wait in Kafka
        "INBOX_BYTES": 8 << 20,
        "DEAD_EVENTS": 1000,  # kept for redriving, per subscription
        "MAX_NOTES": MAX_NOTES,
        "MAX_BACKLOG_CALLS": settings.max_backlog_calls,
        "MAX_BACKLOG_BYTES": settings.max_backlog_bytes,
    }
    # allow-oom: admission stops well before Redis is full, and what has started must still be able to end.
    lines = ["#!lua flags=allow-oom", *(f"local {name} = {value}" for name, value in constants.items())]
    folder = files("reach_core.store") / "lua"
    return "\n".join([*lines, *((folder / f"{part}.lua").read_text("utf-8") for part in _PARTS.split())])


@cache
def _decoder(answer: Any) -> Callable[[Any], Any]:
    return msgspec.msgpack.Decoder(answer).decode


class Script:
    def __init__(self, settings: Settings, node_id: str, on_mail: Callable[[list[Message]], None]) -> None:
        self.reachable = True
        self.broken = False
        self.room: Callable[[], int] = lambda: 0
        """How many more stored calls this node would run."""
        self._redis = connect_redis(settings, socket_timeout=None)
        self._source = script_source(settings)
        digest = hashlib.sha1(self._source.encode(), usedforsecurity=False).hexdigest()
        self._command = ("EVALSHA", digest, 1, key_root(settings), node_id)
        self._on_mail = on_mail
        self._waiting: deque[tuple[bytes, Any, asyncio.Future[Any] | None]] = deque()
        self._wake = asyncio.Event()
        self._runs = 0
        self._in_flight = False
        self._held_mail: list[Message] = []

    def ask(self, operation: str, answer: type[T], **arguments: Any) -> asyncio.Future[T]:
        """Queue an operation. It waits out an outage; cancelling withdraws it only if it has not been sent."""
        future = asyncio.get_running_loop().create_future()
        self._queue(operation, arguments, answer, future)
        return future

    def ask_first(self, operation: str, answer: type[T], **arguments: Any) -> asyncio.Future[T]:
        """As `ask`, but ahead of the queue: a node must not look dead just because it is busy."""
        future = self.ask(operation, answer, **arguments)
        self._waiting.rotate()
        return future

    def tell(self, operation: str, **arguments: Any) -> None:
        """Queue an operation whose answer nobody needs."""
        self._queue(operation, arguments, None, None)

    def receive(self, mail: list[Message]) -> None:
        """Mail from other nodes can overtake the reply that explains it, so it waits for the run in flight."""
        if self._in_flight:
            self._held_mail += mail
        else:
            asyncio.get_running_loop().call_soon(self._on_mail, mail)

    async def serve(self) -> None:
        connection = self._redis.connection_pool.make_connection()  # type: ignore[no-untyped-call]
        try:
            while True:
                await self._wake.wait()
                self._wake.clear()
                while self._waiting:
                    await self._run(connection)
        finally:
            self.reachable, self.broken = False, True
            await connection.disconnect(nowait=True)

    def _queue(self, operation: str, arguments: dict[str, Any], answer: Any, future: Any) -> None:
        self._waiting.append((_encode((operation, arguments)), answer, future))
        self._wake.set()

    async def _run(self, connection: AbstractConnection) -> None:
        loop = asyncio.get_running_loop()
        requests: list[msgspec.Raw] = []
        askers = []
        size = 0
        while self._waiting and len(requests) < MAX_OPERATIONS_PER_RUN and size < MAX_BYTES_PER_RUN:
            request, answer, future = self._waiting.popleft()
            if future is None or not future.cancelled():
                requests.append(msgspec.Raw(request))
                askers.append((answer, future))
                size += len(request)
        self._runs += 1
        self._in_flight = True
        asked_at = loop.time()
        results, packed_mail, faults = _decode_reply(await self._send(connection, self.room(), _encode(requests)))
        self._in_flight = False
        for index, text in faults:
            log.error("a Redis operation failed", error=text)
            if (future := askers[index][1]) and not future.done():
                future.set_exception(ScriptFault(text))
        for result, (answer, future) in zip(results, askers, strict=True):
            if future is not None and not future.done():
                try:
                    future.set_result(_decoder(answer)(result))
                except msgspec.DecodeError as error:  # one odd record must not take the node's only link down
                    future.set_exception(ScriptFault(str(error)))
        mail = read_mail(packed_mail)
        for message in mail:
            message.asked_at = asked_at
        mail, self._held_mail = mail + self._held_mail, []
        if mail:
            loop.call_soon(self._on_mail, mail)  # after the callbacks of the futures above

    async def _send(self, connection: AbstractConnection, *arguments: Any) -> bytes:
        while True:
            try:
                async with asyncio.timeout(RUN_TIMEOUT):
                    reply = await self._evaluate(connection, *arguments)
            except (RedisError, OSError) as error:
                if self.reachable:
                    log.error("Redis does not answer; no call starts until it does", error=repr(error))
                self.reachable = False
                with suppress(RedisError, OSError):
                    await connection.disconnect(nowait=True)
                await asyncio.sleep(RETRY_PAUSE)
            else:
                if not self.reachable:
                    log.info("Redis answers again")
                self.reachable = True
                return reply

    async def _evaluate(self, connection: AbstractConnection, *arguments: Any) -> bytes:
        while True:
            await connection.send_command(*self._command, self._runs, *arguments)
            try:
                return await connection.read_response()  # type: ignore[no-any-return]
            except NoScriptError:
                await connection.send_command("SCRIPT", "LOAD", self._source)
                await connection.read_response()

"""Connections to Redis, and the names of our keys."""

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from reach_core.settings import Settings

SOCKET_TIMEOUT = 5.0


def connect_redis(settings: Settings, socket_timeout: float | None = SOCKET_TIMEOUT) -> Redis:
    # Retries are ours to make: the library's would repeat a command without knowing whether that is safe.
    return Redis.from_url(
        settings.redis_url.get_secret_value(),
        protocol=2,
        retry=Retry(NoBackoff(), 0),
        socket_timeout=socket_timeout,
        socket_connect_timeout=2,
    )


def key_root(settings: Settings) -> str:
    """The braces keep one broker's keys in one cluster slot, as its script requires."""
    return f"{{{settings.prefix}}}:"


class StreamReader:
    """Blocking reads of one stream whose entries have a single field."""

    def __init__(self, settings: Settings, name: str) -> None:
        self._key = key_root(settings) + name
        self._connection = connect_redis(settings).connection_pool.make_connection()  # type: ignore[no-untyped-call]

    async def after(self, last_id: bytes, count: int) -> list[tuple[bytes, bytes]]:
        """Ids and values; empty when nothing came for a second."""
        await self._connection.send_command("XREAD", "COUNT", count, "BLOCK", 1000, "STREAMS", self._key, last_id)
        streams = await self._connection.read_response()
        return [(id, fields[1]) for id, fields in streams[0][1]] if streams else []

    async def close(self) -> None:
        await self._connection.disconnect(nowait=True)

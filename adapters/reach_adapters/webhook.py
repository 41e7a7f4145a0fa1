"""Sending Standard Webhooks to URLs that agents chose, and to nowhere that they may not choose."""

import socket
from contextlib import suppress
from datetime import UTC, datetime

import aiohttp
from aiohttp.abc import AbstractResolver
from standardwebhooks import Webhook
from yarl import URL

from reach_adapters.retry_after import retry_after_ms
from reach_core.model.destinations import ADVICE, Destinations
from reach_core.model.webhook import TIMEOUT_SECONDS, Undelivered

LONGEST_PAUSE_MS = 86_400_000


class _Forbidden(OSError):
    pass


class WebhookSender:
    def __init__(self, destinations: Destinations, resolver: AbstractResolver | None = None) -> None:
        self._destinations = destinations
        self._listed = _session(aiohttp.TCPConnector(resolver=resolver, limit=0))
        # The check sits where a socket is made for an address, so neither DNS nor an odd spelling gets around it.
        self._guarded = _session(aiohttp.TCPConnector(resolver=resolver, limit=0, socket_factory=self._checked_socket))

    async def close(self) -> None:
        await self._listed.close()
        await self._guarded.close()

    async def send(self, url: str, message_id: str, body: bytes, secret: str) -> Undelivered | None:
        now = datetime.now(UTC)
        headers = {
            "content-type": "application/json",
            "webhook-id": message_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": Webhook(secret).sign(message_id, now, body),
        }
        try:
            target = URL(url)
            session = self._listed if self._destinations.lists(target.host or "", target.port) else self._guarded
            async with session.post(target, data=body, headers=headers, allow_redirects=False) as response:
                with suppress(aiohttp.ClientError, TimeoutError):  # the status is the verdict
                    await response.content.read(4096)  # a short answer read to its end keeps the connection usable
                if 200 <= response.status < 300:
                    return None
                pause = retry_after_ms(response.headers.get("retry-after"), LONGEST_PAUSE_MS)
                return Undelivered(f"the receiver answered {response.status}", response.status == 410, pause)
        except aiohttp.ClientConnectorError as error:
            forbidden = isinstance(error.os_error, _Forbidden)
            return Undelivered(str(error.os_error) if forbidden else f"cannot connect: {error.os_error}", forbidden)
        except TimeoutError:
            return Undelivered(f"no answer within {TIMEOUT_SECONDS} s")
        except (aiohttp.ClientError, ValueError) as error:
            return Undelivered(f"the request failed: {type(error).__name__}", isinstance(error, aiohttp.InvalidURL))

    def _checked_socket(self, address: aiohttp.AddrInfoType) -> socket.socket:
        family, kind, protocol, _, (host, *_) = address
        if not self._destinations.allows_address(str(host)):
            raise _Forbidden(f"the host does not resolve to a public address; {ADVICE}")
        return socket.socket(family, kind, protocol)


def _session(connector: aiohttp.TCPConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(TIMEOUT_SECONDS),
        headers={"user-agent": "agent-reach"},
        auto_decompress=False,
    )

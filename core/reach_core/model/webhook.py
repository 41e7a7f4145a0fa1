"""The contract between callback delivery and the code that sends a webhook."""

from typing import Protocol

from msgspec import Struct

TIMEOUT_SECONDS = 15


class Undelivered(Struct):
    reason: str
    final: bool = False
    """Another attempt would fare no better."""
    retry_after_ms: int | None = None


class Sender(Protocol):
    async def send(self, url: str, message_id: str, body: bytes, secret: str) -> Undelivered | None:
        """One attempt; None when the receiver took it."""

    async def close(self) -> None: ...

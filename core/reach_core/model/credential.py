"""A tool's secret, and keeping it out of what the tool says."""

import base64
import re
from collections.abc import AsyncIterator

MASK = b"***"
SHORTEST_MASKED = 4
LONGEST_SPELLING = 12  # of one character, in bytes


class Credential:
    def __init__(self, secret: str = "", basic: bool = False) -> None:
        self.secret = secret
        parts = [secret, base64.b64encode(secret.encode()).decode()]
        if basic:
            parts.append(secret.partition(":")[2])
        forms = sorted({part for part in parts if len(part) >= SHORTEST_MASKED}, key=len, reverse=True)
        self._longest = LONGEST_SPELLING * max(map(len, forms), default=0)
        self._pattern = re.compile(b"|".join(b"".join(map(_any_spelling, form)) for form in forms)) if forms else None

    def __repr__(self) -> str:
        return "Credential(***)"

    def mask(self, data: bytes) -> bytes:
        return self._pattern.sub(MASK, data) if self._pattern else data

    async def mask_stream(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        tail = b""
        async for chunk in chunks:
            data = tail + chunk
            # Hold back what could be the start of a secret that ends in the next chunk.
            cut = max(0, len(data) - self._longest)
            for match in self._pattern.finditer(data) if self._pattern else ():
                if match.start() < cut < match.end():
                    cut = match.start()
            tail = data[cut:]
            yield self.mask(data[:cut])
        yield self.mask(tail)


def _any_spelling(character: str) -> bytes:
    """A pattern for a character as it is, and as JSON encoders and URLs escape it: each has habits of its own."""
    if character.isascii() and character.isalnum():
        return character.encode()
    units = character.encode("utf-16-be")
    escapes = {
        "".join(f"\\u{units[at : at + 2].hex()}" for at in range(0, len(units), 2)),
        "".join(f"%{byte:02x}" for byte in character.encode()),
        "+" if character == " " else f"\\{character}",
    }
    escaped = b"|".join(re.escape(each.encode()) for each in sorted(escapes))
    return b"(?:(?i:%b)|%b)" % (escaped, re.escape(character.encode()))


NO_CREDENTIAL = Credential()

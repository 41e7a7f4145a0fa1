"""A tool's secret, and keeping it out of what the tool says."""

import base64
import json
import re
from collections.abc import AsyncIterator
from urllib.parse import quote, quote_plus

MASK = b"***"
SHORTEST_MASKED = 4


class Credential:
    def __init__(self, secret: str = "", basic: bool = False) -> None:
        self.secret = secret
        parts = [secret, base64.b64encode(secret.encode()).decode()]
        if basic:
            parts.append(secret.partition(":")[2])
        forms = {form.encode() for part in parts if len(part) >= SHORTEST_MASKED for form in _spellings(part)}
        self._longest = max(map(len, forms), default=0)
        self._pattern = re.compile(b"|".join(map(re.escape, sorted(forms, key=len, reverse=True)))) if forms else None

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


def _spellings(text: str) -> set[str]:
    """As it is, and as JSON encoders and URLs would write it."""
    escaped = {json.dumps(text, ensure_ascii=ascii_only)[1:-1] for ascii_only in (True, False)}
    return {text, quote(text, safe=""), quote_plus(text), *escaped, *(each.replace("/", "\\/") for each in escaped)}


NO_CREDENTIAL = Credential()

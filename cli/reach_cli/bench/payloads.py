"""The messages that every load sends."""

import itertools
import secrets
from collections.abc import Iterator

import msgspec

PAYLOAD_BYTES = 200
PAYLOAD_SCHEMA = {
    "type": "object",
    "required": ["id", "text"],
    "additionalProperties": False,
    "properties": {"id": {"type": "string", "maxLength": 64}, "text": {"type": "string", "maxLength": PAYLOAD_BYTES}},
}

Payload = dict[str, str]


def unique_payloads() -> Iterator[Payload]:
    """Yield payloads of PAYLOAD_BYTES as JSON. No `id` comes twice, even across runs, so it serves as a request id."""
    id_format = secrets.token_hex(8) + "-%010d"
    padding = PAYLOAD_BYTES - len(msgspec.json.encode({"id": id_format % 0, "text": ""}))
    text = secrets.token_urlsafe(padding)[:padding]
    for number in itertools.count():
        yield {"id": id_format % number, "text": text}

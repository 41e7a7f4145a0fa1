"""Making events."""

from contextlib import suppress
from datetime import UTC, datetime

import msgspec
from msgspec import Raw, Struct

from agent_reach.errors import ReachError
from agent_reach.wire import ABSENT
from agent_reach.wire_events import CloudEvent
from reach_core.model.call import Call
from reach_core.model.definitions import Emits
from reach_core.model.params import Params, as_text, decode_params, digest
from reach_core.model.subscriptions import field_of

GAP_TYPE = "reach.gap"
ENTRY_HEAD = 19
DEEPEST_EMITTED = 64  # a result has no depth limit, and subscribers' parsers do


class Event(Struct, gc=False):
    """As `event.v1.avsc` describes it."""

    type: str
    key: str
    body: str
    registry_version: int = 0

    @property
    def entry(self) -> str:
        """As an inbox holds it: the digest of its key, the count of failed attempts, and the body."""
        return f"{digest(self.key.encode())[:16]}000{self.body}"


def read_entry(entry: str) -> tuple[int, str]:
    """The failed attempts, and the body."""
    return int(entry[16:ENTRY_HEAD]), entry[ENTRY_HEAD:]


def new_event(
    source: str, id: str, type: str, data: Raw, key: str | None, now: int, trace_id: str | None = None, hops: int = 0
) -> Event:
    body = CloudEvent(
        specversion="1.0",
        id=id,
        source=source,
        type=type,
        time=datetime.fromtimestamp(now / 1000, UTC).isoformat(timespec="milliseconds"),
        datacontenttype="application/json",
        partitionkey=key,
        traceid=trace_id,
        hops=hops,
        data=data,
    )
    # A line break in valid JSON is white space, and in a stream of server-sent events would end the field.
    text = msgspec.json.encode(body).decode().replace("\n", " ").replace("\r", " ")
    return Event(type, f"{source} {id}" if key is None else key, text)


def emitted_event(emits: Emits, call: Call, result: bytes | None, max_bytes: int, now: int) -> Event:
    """The event of a call's success; without data if the result cannot be read, or its fields are too large."""
    key, data = None, ABSENT
    with suppress(msgspec.DecodeError, RecursionError, ReachError):
        fields = decode_params(result or b"")
        if emits.key and (found := field_of(fields, emits.key)) is not None:
            key = as_text(found)[:256]
        picked = {name: value for name in emits.fields if (value := field_of(fields, name)) is not None}
        if len(text := msgspec.json.encode(picked)) <= max_bytes:
            data = Raw(Params(text, DEEPEST_EMITTED).raw)
    return new_event(f"/tools/{call.tool_name}", call.call_id, emits.type, data, key, now, call.trace_id, call.hops)


def check_hops(hops: int, most: int) -> None:
    if hops > most:
        raise ReachError("too_large", f"a chain of events and calls has passed the hop limit of {most}; is it a loop?")

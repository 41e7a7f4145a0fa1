"""The messages of publishing and subscribing."""

from typing import Annotated

from msgspec import Meta, Raw, Struct

from agent_reach.errors import ErrorInfo
from agent_reach.wire import ABSENT, Hops, Name, TraceId

EventType = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.:-]{0,127}$(?!\n)")]
MOST_AT_ONCE = 1000


class Publication(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """The body of `POST /v1/events`."""

    type: EventType
    data: Raw = ABSENT
    key: Name | int | None = None
    id: Name | None = None
    trace_id: TraceId | None = None
    hops: Hops = 0


class Publications(Struct, forbid_unknown_fields=True):
    """The payload of `event.publish`. Each is checked, accepted or refused by itself."""

    events: Annotated[list[Raw], Meta(max_length=MOST_AT_ONCE)]


class Receipt(Struct, omit_defaults=True, gc=False):
    id: str | None = None
    error: ErrorInfo | None = None


class CloudEvent(Struct, kw_only=True, omit_defaults=True, gc=False):
    specversion: str
    id: str
    source: str
    type: str
    time: str
    datacontenttype: str
    partitionkey: str | None = None
    traceid: str | None = None
    hops: int = 0
    data: Raw = ABSENT


class Delivery(Struct, gc=False):
    ack_id: str
    attempt: int
    event: Raw


class Deliveries(Struct):
    """The answer to a pull, and the data of an `event` envelope."""

    subscription: str
    events: list[Delivery]


class Pull(Struct, forbid_unknown_fields=True):
    max: Annotated[int, Meta(ge=1)] = 100
    wait: Annotated[float, Meta(ge=0)] = 0


class Listen(Struct, forbid_unknown_fields=True):
    """The payload of `event.subscribe`."""

    subscription: Name
    max_in_flight: Annotated[int, Meta(ge=1, le=MOST_AT_ONCE)] = 256


class Acks(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A failed event comes again after a pause, and so do the later ones of its key that came with it."""

    ack_ids: list[str] = []
    failed_ids: list[str] = []
    subscription: Name | None = None
    """Only in an `event.ack` envelope."""

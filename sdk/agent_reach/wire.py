"""The messages that agents and the broker exchange. Parameters and results stay raw JSON, so they pass unchanged."""

import base64
import json
import random
import re
import time
from decimal import Decimal
from email.message import Message
from functools import partial
from typing import Annotated, Any, Literal, cast

import msgspec
from msgspec import Meta, Raw, Struct

from agent_reach.errors import ErrorInfo

VERSION = "1.0"
DEFAULT_WAIT_MS = 60_000
TERMINAL_STATES = frozenset({"succeeded", "failed", "cancelled", "unknown"})
ABSENT = cast(Raw, msgspec.UNSET)
"""For a raw field that is not there: false, and left out when encoded. JSON's null is a value."""
_empty_object = partial(Raw, b"{}")
MAX_ENVELOPE_HEADER = "reach-max-envelope"
GRANT_KEY_HEADER = "reach-grant-key"
GENERATED_ID_PREFIX = "auto-"
"""Marks a request id that a client made up for its own resends. A tool's `idempotency_key` outranks it."""

Name = Annotated[str, Meta(min_length=1, max_length=256)]
# These travel on in HTTP headers. The lookahead is there because `$` lets a final newline through.
TraceId = Annotated[str, Meta(pattern=r"^[!-~]{1,256}$(?!\n)")]
Sequence = Annotated[int, Meta(ge=0, le=2**53)]
Hops = Annotated[int, Meta(ge=0, le=1_000_000)]
Milliseconds = Annotated[int, Meta(ge=1, le=2**53)]


class Envelope(Struct, kw_only=True, omit_defaults=True, gc=False):
    """One message, on any transport. `message_id` comes first so that even an unreadable envelope can be answered."""

    message_id: Name
    type: Name
    version: str | None = None
    in_reply_to: str | None = None
    trace_id: TraceId | None = None
    traceparent: str | None = None
    agent_id: str | None = None
    timestamp: float | int | None = None
    seq: Sequence | None = None
    on_behalf_of: Name | None = None
    payload: Raw = msgspec.field(default_factory=_empty_object)


class CallRequest(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """The body of `POST /v1/calls` and the payload of `tool.call`."""

    tool_name: Name
    params: Raw = msgspec.field(default_factory=_empty_object)
    request_id: Name | None = None
    mode: Literal["wait", "submit"] = "wait"
    timeout_ms: Milliseconds | None = None
    callback_url: Annotated[str, Meta(max_length=2048)] | None = None
    trace_id: TraceId | None = None
    traceparent: str | None = None
    seq: Sequence | None = None
    on_behalf_of: Name | None = None
    provider: Name | None = None
    max_cost: Decimal | None = None
    hops: Hops = 0


class Registration(Struct, omit_defaults=True):
    """The payload of `register`. Without `tags`, nothing is narrowed; without `capabilities`, none is changed."""

    tags: list[Name] | None = None
    capabilities: Annotated[list[dict[str, Any]], Meta(max_length=1000)] | None = None


class CallReference(Struct):
    """The payload of `tool.watch`."""

    call_id: Name


class ResultRef(Struct):
    """Where a result too large to travel inline can be read by its owner."""

    url: str
    size: int
    sha256: str
    content_type: str


class Note(Struct, omit_defaults=True):
    """What was learned about a call after it ended `unknown`. The state stays."""

    time: int
    author: str
    text: str
    result: Raw = ABSENT


class CallView(Struct, omit_defaults=True, gc=False):
    """A call as its owner sees it. A refusal has only `error`."""

    call_id: str | None = None
    state: str | None = None
    tool_name: str | None = None
    agent_id: str | None = None
    request_id: str | None = None
    trace_id: str | None = None
    accepted_at: int | None = None
    result: Raw = ABSENT
    result_ref: ResultRef | None = None
    progress: float | None = None
    error: ErrorInfo | None = None
    notes: list[Note] | None = None


class Reply(Struct, omit_defaults=True, gc=False):
    """The payload of whatever the broker sends in an envelope."""

    request_id: str | None = None
    call_id: str | None = None
    state: str | None = None
    tool_name: str | None = None
    data: Raw = ABSENT
    result_ref: ResultRef | None = None
    progress: float | None = None
    error: ErrorInfo | None = None

    @classmethod
    def of(cls, call: CallView) -> "Reply":
        return cls(
            call.request_id,
            call.call_id,
            call.state,
            call.tool_name,
            call.result,
            call.result_ref,
            call.progress,
            call.error,
        )


class BatchOptions(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """What describes a batch besides its items: the query string, when the items are streamed."""

    tool_name: Name
    concurrency: Annotated[int, Meta(ge=1, le=1024)] | None = None
    request_id: Name | None = None
    timeout_ms: Milliseconds | None = None
    on_behalf_of: Name | None = None
    tags: Annotated[str, Meta(description="Comma-separated; narrows the agent's tags as `register` does")] | None = None


class BatchRequest(BatchOptions, kw_only=True):
    """The JSON body of `POST /v1/batches`."""

    items: list[Raw]


class BatchView(Struct, kw_only=True):
    """A batch ends `succeeded` when every item did. `failed` counts the `unknown` items too."""

    batch_id: str
    tool_name: str
    state: str
    total: int
    succeeded: int = 0
    failed: int = 0
    unknown: int = 0
    cancelled: int = 0
    paused: bool = False
    request_id: str | None = None
    trace_id: str


class BatchItem(Struct, omit_defaults=True, gc=False):
    """One line of `GET /v1/batches/{id}/items`."""

    index: int
    state: str
    call_id: str | None = None
    result: Raw = ABSENT
    result_ref: ResultRef | None = None
    error: ErrorInfo | None = None


_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]").search
_ESCAPE = re.compile(rb"\\\\|\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f]..)", re.IGNORECASE)

# Unlike msgspec, the standard encoder refuses NaN instead of turning it into null.
_encode_value = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=msgspec.to_builtins
).encode


def to_raw(value: Any) -> Raw:
    """A caller's value as JSON. A `msgspec.Raw` is JSON already."""
    return value if isinstance(value, Raw) else Raw(_encode_value(value).encode())


def body_as_json(body: bytes, content_type: str) -> bytes:
    """A tool's answer as a JSON value: JSON unchanged, text as a string, anything else in base64."""
    if not body:
        return b"null"
    try:
        body.decode()
        # Half a surrogate pair, as JavaScript writes for a cut emoji, is no character, and strict readers refuse it.
        mended = _ESCAPE.sub(lambda found: rb"\ufffd" if found[1] else found[0], body) if _SURROGATE(body) else body
        msgspec.json.decode(mended, type=Raw)
    except (ValueError, msgspec.DecodeError, RecursionError):
        header = Message()
        header["content-type"] = content_type
        try:
            return msgspec.json.encode(body.decode(header.get_content_charset("utf-8")))
        except (ValueError, LookupError):
            return msgspec.json.encode({"content_type": content_type, "base64": base64.b64encode(body).decode()})
    return mended


def new_trace_id(agent_id: str) -> str:
    return f"trace_{int(time.time())}_{agent_id}_{random.getrandbits(48):012x}"

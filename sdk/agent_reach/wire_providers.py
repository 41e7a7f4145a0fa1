"""The messages of serving and discovering capabilities, and the grant that comes with an invocation."""

import hashlib
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct

from agent_reach.errors import ErrorInfo
from agent_reach.wire import ABSENT, Name


class GrantClaims(Struct):
    """What the broker vouches for: this caller may have this provider run this capability on these parameters."""

    caller: str
    provider: str
    capability: str
    call_id: str
    params_sha256: str
    expires: int
    on_behalf_of: str | None = None


class InvocationOrder(Struct):
    """The data of `tool.invoke`. `grant` is the claims' JSON text, and `signature` its Ed25519 signature in hex."""

    grant: str
    signature: str
    params: str
    """JSON text, so that its digest can be checked byte for byte."""
    timeout_ms: int
    hops: int
    seq: int | None = None


class ProviderReply(Struct, omit_defaults=True):
    """The payload of a provider's `tool.response`, `tool.error` or `tool.progress`."""

    data: Raw = ABSENT
    error: ErrorInfo | None = None
    progress: Annotated[float, Meta(ge=0, le=1)] | None = None


class Search(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """The body of `POST /v1/discover`. Every field that is set must match."""

    agent_id: Name | None = None
    capability_name: Name | None = None
    input: dict[str, Any] | None = None
    """The fields that the caller has, as a JSON Schema or in the short form."""
    query: Annotated[str, Meta(max_length=1000)] | None = None
    max_results: Annotated[int, Meta(ge=1, le=1000)] = 10
    tags: list[Name] | None = None
    """Narrows the caller's tags, as `register` does."""


class Match(Struct):
    """A capability of one provider; or, in a search by words, an operator's tool, which has no `agent_id`."""

    agent_id: str | None
    capability_name: str
    description: str
    trust_score: float
    online: bool
    effect: str
    input_schema: Any
    output_schema: Any = None
    cost_per_call: str | None = None
    estimated_latency_ms: int | None = None


def params_digest(params: bytes) -> str:
    return hashlib.sha256(params).hexdigest()

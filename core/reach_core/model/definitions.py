"""Tools and agents as operators declare them."""

import re
from collections.abc import Callable
from functools import cached_property
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from agent_reach.durations import format_duration, parse_duration
from reach_core.model.durations import Milliseconds
from reach_core.model.params import ParamsValidator, compile_schema
from reach_core.model.patterns import matcher

TIMEOUT_TIERS = {"fast": 1000, "standard": 3000, "slow": 10_000}
DEFAULT_TIMEOUT_MS = 30_000
DEFAULT_DEADLINE_MS = 86_400_000
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_OWN_HEADERS = re.compile(r"reach-.*|idempotency-key|traceparent|content-length|transfer-encoding|connection", re.I)


class SpelledFloat(float):
    """A number that remembers how it was written, so that `version: 1.10` stays "1.10"."""

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling


def _as_text(value: object) -> object:
    return value.spelling if isinstance(value, SpelledFloat) else str(value) if type(value) is int else value


def _name(pattern: str, rule: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"{value!r} is not allowed: use {rule}")
        return value

    return AfterValidator(check)


def _check_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or re.search(r"[\s#]", url):
        raise ValueError("expected an http:// or https:// URL, without spaces or a fragment")
    if parts.username or parts.password:
        raise ValueError("a URL must hold no password, since it is stored; use auth: {mode: basic, credential_id: ...}")
    if "{" in parts.netloc + parts.query:
        raise ValueError("only the path of a URL may hold a {parameter}; set the query under http.query")
    return url


def _check_header(name: str) -> str:
    if not _HEADER_NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not a header name")
    if _OWN_HEADERS.fullmatch(name):
        raise ValueError(f"the broker sets {name} itself")
    return name


def _check_duration(text: str) -> str:
    if not 1 <= (ms := parse_duration(text)) <= parse_duration("365d"):
        raise ValueError("a duration must be between 1ms and 365d")
    return format_duration(ms)


Text = Annotated[str, BeforeValidator(_as_text)]
ToolName = Annotated[Text, _name(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}", "up to 128 letters, digits, and . _ -")]
AgentId = Annotated[Text, _name(r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,127}", "up to 128 letters, digits, and . _ @ -")]
CredentialId = Annotated[Text, _name(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}", "letters, digits, and . _ -")]
Tag = Annotated[Text, _name(r"[^,\s]([^,\n]{0,126}[^,\s])?", "up to 128 characters, without commas")]
Url = Annotated[str, AfterValidator(_check_url)]
HeaderName = Annotated[str, AfterValidator(_check_header)]
DurationText = Annotated[Text, AfterValidator(_check_duration)]
Timeout = Annotated[Text, AfterValidator(lambda text: text if text in TIMEOUT_TIERS else _check_duration(text))]
ParameterNames = Annotated[list[Text], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
Pattern = Annotated[Text, Field(min_length=1, max_length=256)]
Count = Annotated[int, Field(ge=1, le=1_000_000_000)]


class Definition(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_unset(cls, data: object) -> object:
        return {name: value for name, value in data.items() if value is not None} if isinstance(data, dict) else data

    def document(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


class RateLimit(Definition):
    qps: float = Field(ge=1e-6, le=1e9)
    burst: Count | None = None

    @property
    def capacity(self) -> int:
        return self.burst or max(1, round(self.qps))


class Endpoint(Definition):
    url: Url
    weight: int = Field(default=1, ge=0, le=1_000_000)


class Auth(Definition):
    mode: Literal["none", "bearer", "header", "basic"] = "none"
    credential_id: CredentialId | None = None
    header: HeaderName = "X-API-Key"

    @model_validator(mode="after")
    def _credential_fits_mode(self) -> Self:
        if (self.mode == "none") != (self.credential_id is None):
            raise ValueError("set both mode (bearer, header or basic) and credential_id, or neither")
        return self


class HttpMapping(Definition):
    """How parameters become a request. `{name}` stands for a parameter."""

    method: Annotated[
        Literal["GET", "POST", "PUT", "PATCH", "DELETE"],
        BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value),
    ] = "POST"
    path: Annotated[str, _name(r"(/[^\s?#]*)?", "a path that starts with /, and set the query under query")] = ""
    query: dict[str, Text] = {}
    headers: dict[HeaderName, Annotated[Text, _name(r"[^\x00-\x1f\x7f]*", "one line of text")]] = {}
    body: Text | None = None

    @model_validator(mode="after")
    def _holds_no_credential(self) -> Self:
        if any(name.lower() == "authorization" and "{" not in value for name, value in self.headers.items()):
            raise ValueError("a credential under headers would be stored; use auth with a credential_id")
        return self


class Emits(Definition):
    """The event that a tool's success publishes. `key` and `fields` are dotted paths into the result."""

    type: ToolName
    key: Text | None = None
    fields: list[Text] = []


class Tool(Definition):
    name: ToolName
    description: Text = ""
    version: Text | None = None
    owner_team: Text | None = None
    protocol: Literal["http", "agent"] = "http"
    endpoint: Url | None = None
    endpoints: list[Endpoint] = Field([], max_length=256)
    http: HttpMapping = HttpMapping()
    auth: Auth = Auth()
    effect: Literal["read", "write"] = "write"
    idempotent: bool = False
    path: Literal["kafka", "direct"] = "kafka"
    timeout_ms: Milliseconds | None = None
    timeout: Timeout | None = None
    retries: int = Field(2, ge=0, le=10)
    rate_limit: RateLimit | None = None
    total_rate_limit: RateLimit | None = None
    max_in_flight: Count | None = None
    concurrency: Annotated[int, Field(ge=1, le=10_000)] | None = None
    order_by: ParameterNames = []
    order_scope: Literal["agent", "tool"] = "agent"
    idempotency_key: ParameterNames = []
    required_tags: list[Tag] = []
    params_schema: Any = None
    emits: Emits | None = None
    long_running: bool = False
    deadline: DurationText | None = None
    heartbeat_timeout: DurationText | None = None
    poll_interval: DurationText = "2s"

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        if self.protocol == "agent":
            if self.endpoint or self.endpoints or self.long_running or self.auth.credential_id:
                raise ValueError("agents provide this tool, so it takes no endpoint, auth or long_running")
        elif bool(self.endpoint) == bool(self.endpoints):
            raise ValueError("set either endpoint or endpoints")
        if len({endpoint.url for endpoint in self.endpoints}) < len(self.endpoints):
            raise ValueError("endpoints names one URL twice")
        if self.timeout and self.timeout_ms:
            raise ValueError("set either timeout or timeout_ms")
        if self.heartbeat_timeout and not self.long_running:
            raise ValueError("heartbeat_timeout needs long_running: true")
        return self

    @cached_property
    def targets(self) -> list[Endpoint]:
        return [Endpoint(url=self.endpoint)] if self.endpoint else self.endpoints

    @cached_property
    def attempt_ms(self) -> int:
        """How long the tool gets to answer one request."""
        if self.timeout:
            return TIMEOUT_TIERS.get(self.timeout) or parse_duration(self.timeout)
        return self.timeout_ms or DEFAULT_TIMEOUT_MS

    @cached_property
    def deadline_ms(self) -> int:
        """How long a call that nobody waits for may take in all."""
        return parse_duration(self.deadline) if self.deadline else max(DEFAULT_DEADLINE_MS, self.attempt_ms)

    @cached_property
    def repeatable(self) -> bool:
        return self.effect == "read" or self.idempotent

    @cached_property
    def validator(self) -> ParamsValidator | None:
        return None if self.params_schema is None else compile_schema(self.params_schema)

    def listing(self) -> dict[str, Any]:
        """What an agent may know: nothing of where the tool runs, or with which credential."""
        shown = ("name", "description", "version", "owner_team", "effect", "idempotent", "long_running")
        return {field: getattr(self, field) for field in shown} | {
            "required_tags": self.required_tags,
            "timeout_ms": self.attempt_ms,
            "params_schema": self.params_schema,
        }


class Agent(Definition):
    agent_id: AgentId
    description: Text = ""
    tags: list[Tag] = []
    allow: list[Pattern] = []
    publish: list[Pattern] = []
    subscribe: list[Pattern] = []
    provide: list[Pattern] = []
    rate_limit: RateLimit | None = None
    replicas: Count = 1
    callback_secret_version: Count = 1

    @cached_property
    def allows(self) -> Callable[[str], bool]:
        return matcher(self.allow)

    @cached_property
    def may_publish(self) -> Callable[[str], bool]:
        return matcher(self.publish)

    @cached_property
    def may_subscribe(self) -> Callable[[str], bool]:
        return matcher(self.subscribe)

    @cached_property
    def may_provide(self) -> Callable[[str], bool]:
        return matcher(self.provide)

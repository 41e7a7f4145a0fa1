"""Subscriptions, and finding those that an event goes to."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Annotated, Any, Self

import msgspec
from pydantic import BeforeValidator, Field, model_validator

from reach_core.model.definitions import AgentId, Definition, DurationText, Pattern, ToolName
from reach_core.model.patterns import matcher

Scalar = str | bool | int | float
Alternatives = Annotated[
    list[Scalar], BeforeValidator(lambda v: v if isinstance(v, list) else [v]), Field(min_length=1)
]
TYPES_REMEMBERED = 4096


class Subscription(Definition):
    name: ToolName
    agent_id: AgentId
    pattern: Pattern
    filter: dict[str, Alternatives] = Field({}, max_length=16)
    """Each field of the data, by its dotted path, must equal one of its values."""
    webhook_url: Annotated[str, Field(max_length=2048)] | None = None
    tool: ToolName | None = None
    ack_timeout: DurationText = "30s"
    max_attempts: Annotated[int, Field(ge=1, le=999)] | None = None

    @model_validator(mode="after")
    def _has_one_destination(self) -> Self:
        if self.webhook_url and self.tool:
            raise ValueError("set either webhook_url or tool")
        return self

    @property
    def key(self) -> str:
        return f"{self.agent_id}/{self.name}"

    @property
    def pushed(self) -> bool:
        """Whether the broker delivers it, rather than the agent's own readers."""
        return bool(self.webhook_url or self.tool)


class LiveSubscription(Subscription):
    since: int
    """The registry version that made it."""
    declared: bool = False
    """Made by a manifest, and so subject to pruning."""

    @cached_property
    def inbox(self) -> str:
        """A subscription that is deleted and made again starts afresh."""
        return f"{self.key}/{self.since}"

    @cached_property
    def matches_type(self) -> Callable[[str], bool]:
        return matcher([self.pattern])

    @cached_property
    def wanted(self) -> dict[str, set[object]]:
        return {path: set(map(_comparable, values)) for path, values in self.filter.items()}

    def passes(self, data: Any) -> bool:
        return all(_comparable(field_of(data, path)) in values for path, values in self.wanted.items())

    def document(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True, exclude={"since", "declared"})


def subscription_key(inbox: str) -> str:
    return inbox.rpartition("/")[0]


def field_of(data: Any, path: str) -> Any:
    for name in path.split("."):
        data = data.get(name) if isinstance(data, dict) else None
    return data


def _comparable(value: Any) -> object:
    """Python holds true equal to 1, and JSON does not."""
    return (type(value) is bool, value) if isinstance(value, Scalar) else None


def data_of(body: str) -> Any:
    return _decode(body).get("data")


_decode = msgspec.json.Decoder(dict[str, Any], float_hook=float).decode


class _Audience:
    """The subscriptions of one event type. Those with a filter are indexed by the values of its first field."""

    def __init__(self, subscriptions: Iterable[LiveSubscription]) -> None:
        self.unfiltered = []
        self.by_value: dict[str, dict[object, list[LiveSubscription]]] = {}
        for subscription in subscriptions:
            if not subscription.filter:
                self.unfiltered.append(subscription)
                continue
            path, values = next(iter(subscription.wanted.items()))
            for value in values:
                self.by_value.setdefault(path, {}).setdefault(value, []).append(subscription)


class SubscriptionIndex:
    """Matching costs what the matches cost, however many subscriptions there are that do not match."""

    def __init__(self, subscriptions: Iterable[LiveSubscription], may_have: Callable[[str, str], bool]) -> None:
        """`may_have` takes an agent and an event type."""
        self._may_have = may_have
        self._by_start: dict[str, list[LiveSubscription]] = defaultdict(list)
        self._by_end: dict[str, list[LiveSubscription]] = defaultdict(list)
        for subscription in subscriptions:
            parts = subscription.pattern.split("*")
            by_end = len(parts[-1]) > len(parts[0])
            (self._by_end[parts[-1]] if by_end else self._by_start[parts[0]]).append(subscription)
        self._audience = lru_cache(TYPES_REMEMBERED)(lambda type: _Audience(self._of_type(type)))

    def match(self, type: str, body: str) -> list[LiveSubscription]:
        audience = self._audience(type)
        if not audience.by_value:
            return audience.unfiltered
        data = data_of(body)
        return audience.unfiltered + [
            subscription
            for path, by_value in audience.by_value.items()
            for subscription in by_value.get(_comparable(field_of(data, path)), ())
            if subscription.passes(data)
        ]

    def _of_type(self, type: str) -> Iterator[LiveSubscription]:
        for cut in range(len(type) + 1):
            for each in (*self._by_start.get(type[:cut], ()), *self._by_end.get(type[cut:], ())):
                if each.matches_type(type) and self._may_have(each.agent_id, type):
                    yield each

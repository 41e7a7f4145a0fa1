"""Subscriptions, and finding those that an event goes to."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from typing import Annotated, Any, Self

import msgspec
from pydantic import BeforeValidator, Field, field_validator, model_validator

from agent_reach.durations import parse_duration
from reach_core.model.definitions import AgentId, Definition, DurationText, Pattern, ToolName
from reach_core.model.patterns import matcher

Scalar = str | bool | int | float
Alternatives = Annotated[
    list[Scalar], BeforeValidator(lambda v: v if isinstance(v, list) else [v]), Field(min_length=1, max_length=1000)
]
FieldPath = Annotated[str, Field(min_length=1, max_length=256)]
TYPES_REMEMBERED = 4096


class Subscription(Definition):
    name: ToolName
    agent_id: AgentId
    pattern: Pattern
    filter: dict[FieldPath, Alternatives] = Field({}, max_length=16)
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

    @field_validator("ack_timeout")
    @classmethod
    def _is_in_range(cls, text: str) -> str:
        if not 100 <= parse_duration(text) <= 86_400_000:
            raise ValueError("must be from 100ms to 1d")
        return text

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
    """None if it cannot be read: such an event passes no filter, and must not stop those behind it."""
    try:
        return _decode(body).get("data")
    except (msgspec.DecodeError, RecursionError):
        return None


_decode = msgspec.json.Decoder(dict[str, Any], float_hook=float).decode


class _Field:
    """A place in the data: the subscriptions that want each value there, and the places inside it."""

    def __init__(self) -> None:
        self.by_value: dict[object, list[LiveSubscription]] = defaultdict(list)
        self.inner: dict[str, _Field] = defaultdict(_Field)

    def candidates(self, data: Any) -> Iterator[LiveSubscription]:
        if isinstance(data, dict):
            for name in self.inner.keys() & data.keys():  # costs as much as the smaller of the two
                yield from self.inner[name].candidates(data[name])
        else:
            yield from self.by_value.get(_comparable(data), ())


class _Audience:
    """The subscriptions of one pattern. One with a filter is indexed by the field that it shares with the fewest."""

    def __init__(self, subscriptions: list[LiveSubscription]) -> None:
        self.matches_type = subscriptions[0].matches_type
        self.unfiltered = [each for each in subscriptions if not each.filter]
        self.fields = _Field()
        sharers = Counter(
            (path, value) for each in subscriptions for path in each.wanted for value in each.wanted[path]
        )
        for each in subscriptions:
            if each.filter:
                _, path = min((max(sharers[path, v] for v in values), path) for path, values in each.wanted.items())
                field = self.fields
                for name in path.split("."):
                    field = field.inner[name]
                for value in each.wanted[path]:
                    field.by_value[value].append(each)


class SubscriptionIndex:
    """Matching costs what the matches cost, however many subscriptions there are that do not match."""

    def __init__(self, subscriptions: Iterable[LiveSubscription], may_have: Callable[[str, str], bool]) -> None:
        """`may_have` takes an agent and an event type."""
        self._may_have = may_have
        by_pattern = defaultdict(list)
        for subscription in subscriptions:
            by_pattern[subscription.pattern].append(subscription)
        self._by_ends: dict[str, dict[str, list[_Audience]]] = {}
        for pattern, alike in by_pattern.items():
            parts = pattern.split("*")
            self._by_ends.setdefault(parts[0], {}).setdefault(parts[-1], []).append(_Audience(alike))
        self._audiences = lru_cache(TYPES_REMEMBERED)(lambda type: list(self._of_type(type)))

    def match(self, type: str, body: str) -> list[LiveSubscription]:
        audiences = self._audiences(type)
        found = [each for audience in audiences for each in audience.unfiltered]
        if filtered := [audience.fields for audience in audiences if audience.fields.inner]:
            data = data_of(body)
            found += [each for fields in filtered for each in fields.candidates(data) if each.passes(data)]
        return [each for each in found if self._may_have(each.agent_id, type)]

    def _of_type(self, type: str) -> Iterator[_Audience]:
        cuts = range(len(type) + 1)
        for by_end in filter(None, (self._by_ends.get(type[:cut]) for cut in cuts)):
            for cut in cuts:
                yield from (each for each in by_end.get(type[cut:], ()) if each.matches_type(type))

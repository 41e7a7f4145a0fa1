"""What agents offer each other. A capability is a tool whose endpoints are its providers."""

from collections.abc import Callable, Mapping
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from reach_core.model.definitions import Definition, Pattern, Tag, Text, Tool, ToolName
from reach_core.model.durations import Duration
from reach_core.model.params import ParamsValidator, canonical, compile_schema
from reach_core.model.patterns import matcher

_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "list": "array", "dict": "object"}
_TYPES |= {name: name for name in _TYPES.values()}


def as_schema(declared: Any, required: bool) -> Any:
    """Expand the short form, `{"city": "string"}`. A JSON Schema is returned as it is."""
    if not isinstance(declared, dict) or declared.get("type") == "object":
        return declared
    if not declared or not all(isinstance(kind, str) for kind in declared.values()) or any("$" in n for n in declared):
        return declared
    if unknown := [f"{name}: {kind}" for name, kind in declared.items() if kind not in _TYPES]:
        raise ValueError(f"{unknown[0]} names no type; use string, integer, number, boolean, array or object")
    properties = {name: {"type": _TYPES[kind]} for name, kind in declared.items()}
    return {"type": "object", "properties": properties} | ({"required": list(declared)} if required else {})


def _usable(schema: Any) -> Any:
    if schema is not None:
        compile_schema(schema)
    return schema


def _price(given: object) -> str:
    text = str(given)[:101]
    try:
        if (price := Decimal(text)).is_finite() and price >= 0 and len(text) <= 100:
            return str(price)
    except InvalidOperation:
        pass
    raise ValueError(f"{text!r} is not a price; give a number that is not negative")


class CapabilityAuth(Definition):
    model_config = ConfigDict(extra="ignore")
    scope: Annotated[list[Tag], BeforeValidator(lambda value: value.split() if isinstance(value, str) else value)] = []


class Capability(Definition):
    """One provider's declaration, in JSON-LD. Its `@` keywords are accepted and mean nothing here."""

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)
    name: ToolName
    description: Annotated[Text, Field(max_length=4000)] = ""
    input: Annotated[Any, BeforeValidator(lambda v: as_schema(v, required=True)), AfterValidator(_usable)] = None
    output: Annotated[Any, BeforeValidator(lambda v: as_schema(v, required=False)), AfterValidator(_usable)] = None
    effect: Literal["read", "write"] = "write"
    idempotent: bool = False
    timeout_ms: Duration | None = Field(None, alias="timeout")
    cost: Annotated[str, BeforeValidator(_price)] | None = Field(None, alias="costPerCall")
    latency_ms: Duration | None = Field(None, alias="estimatedLatency")
    auth: CapabilityAuth = CapabilityAuth()
    allowed_callers: list[Pattern] | None = Field(None, alias="allowedCallers")

    @model_validator(mode="before")
    @classmethod
    def _without_keywords(cls, data: object) -> object:
        return {name: value for name, value in data.items() if name[:1] != "@"} if isinstance(data, dict) else data

    @cached_property
    def contract(self) -> bytes:
        """What all providers of one name must agree on, since a call may go to any of them."""
        return canonical((self.input, self.output, self.effect, self.idempotent))

    @cached_property
    def size(self) -> int:
        return len(canonical(self.document()))

    @cached_property
    def takes_caller(self) -> Callable[[str], bool]:
        return matcher(["*"] if self.allowed_callers is None else self.allowed_callers)

    @cached_property
    def output_validator(self) -> ParamsValidator | None:
        return None if self.output is None else compile_schema(self.output)


def served_tool(declared: Tool | None, providers: Mapping[str, Capability]) -> Tool | None:
    """The tool that callers see. What an operator has declared under the name outranks what the providers say."""
    if not providers or (declared and declared.protocol != "agent"):
        return declared
    first = providers[min(providers)]  # the same on every node, in whatever order it learnt of them
    from_providers = {
        "name": first.name,
        "protocol": "agent",
        "description": first.description,
        "params_schema": first.input,
        "timeout_ms": max((each.timeout_ms for each in providers.values() if each.timeout_ms), default=None),
    }
    if declared is None:
        return Tool.model_validate(from_providers | {"effect": first.effect, "idempotent": first.idempotent})
    if declared.timeout:
        del from_providers["timeout_ms"]
    return Tool.model_validate(from_providers | declared.document())

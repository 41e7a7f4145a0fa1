"""Declaring what an agent offers."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from decimal import Decimal
from typing import Any, Literal, get_type_hints

import msgspec

from agent_reach.errors import ReachError


@dataclass
class Capability:
    """A schema is a JSON Schema or the short form, `{"city": "string"}`. Times are in seconds."""

    name: str
    description: str = ""
    input_schema: Any = None
    output_schema: Any = None
    effect: Literal["read", "write"] = "write"
    cost_per_call: float | Decimal | str | None = None
    timeout: float | None = None
    _: KW_ONLY
    idempotent: bool = False
    estimated_latency: float | None = None
    allowed_callers: Sequence[str] | None = None
    scope: Sequence[str] = ()
    """Tags that a caller must have."""
    handler: Callable[[Any], Any] | None = None

    def to_json_ld(self) -> dict[str, Any]:
        declaration = {
            "@context": {"@vocab": "urn:agent-reach:"},
            "@type": "Capability",
            "name": self.name,
            "description": self.description,
            "input": self.input_schema,
            "output": self.output_schema,
            "effect": self.effect,
            "idempotent": self.idempotent,
            "timeout": self.timeout and max(1, round(self.timeout * 1000)),
            "costPerCall": None if self.cost_per_call is None else str(self.cost_per_call),
            "estimatedLatency": self.estimated_latency and max(1, round(self.estimated_latency * 1000)),
            "auth": {"scope": self.scope},
            "allowedCallers": self.allowed_callers,
        }
        return {field: value for field, value in declaration.items() if value is not None}


def capability(name: str | None = None, **options: Any) -> Callable[[Callable[..., Any]], Capability]:
    """Decorate a typed function: its parameters become the input, and its docstring the description."""

    def declare(function: Callable[..., Any]) -> Capability:
        hints = get_type_hints(function, include_extras=True)
        fields: list[Any] = [
            (each.name, hints.get(each.name, Any), *([] if each.default is each.empty else [each.default]))
            for each in inspect.signature(function).parameters.values()
        ]
        arguments = msgspec.defstruct("Input", fields, kw_only=True)

        def call(payload: Any) -> Any:
            try:
                given = msgspec.convert(payload, arguments)
            except msgspec.ValidationError as error:
                raise ReachError("invalid_params", str(error)) from None
            return function(**msgspec.structs.asdict(given))

        async def call_async(payload: Any) -> Any:
            return msgspec.to_builtins(await call(payload))

        handler = call_async if inspect.iscoroutinefunction(function) else lambda p: msgspec.to_builtins(call(p))
        output = _schema_of(hints["return"]) if "return" in hints else None
        description = inspect.getdoc(function) or ""
        return Capability(
            name or function.__name__, description, _schema_of(arguments), output, handler=handler, **options
        )

    return declare


def _schema_of(kind: Any) -> dict[str, Any]:
    """With the type's own definition at the top, where discovery and models look for its fields."""
    schema = msgspec.json.schema(kind)
    definitions = schema.pop("$defs", {})
    if name := schema.get("$ref", "").rpartition("/")[2]:
        recursive = f'/{name}"'.encode() in msgspec.json.encode(definitions)
        schema = definitions[name] if recursive else definitions.pop(name)
    return schema | {"$defs": definitions}  # also tells {"type": "string"} from the short form

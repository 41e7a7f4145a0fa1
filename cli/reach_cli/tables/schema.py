"""What a tool's JSON Schema says about each top-level parameter. Checking values against it is the broker's job."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

_TYPE_OF_VALUE = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}


@dataclass(frozen=True)
class Expected:
    """The JSON types that a parameter takes, none when the schema does not say, and its `format`."""

    types: frozenset[str] = frozenset()
    format: str | None = None

    def __str__(self) -> str:
        return " or ".join(sorted(self.types)) or "any type"


class ParamsSchema:
    """`declared` and `required` name parameters; `others` is what any further one takes."""

    def __init__(self, schema: Any) -> None:
        self._root = schema
        properties: dict[str, list[Any]] = {}
        for part in self._parts([schema]):
            for name, definition in part.get("properties", {}).items():
                properties.setdefault(name, []).append(definition)
        certain = list(self._parts([schema], branches=("allOf",)))
        self.required = list(dict.fromkeys(name for part in certain for name in part.get("required", ())))
        others = [
            part[key] for part in certain for key in ("additionalProperties", "unevaluatedProperties") if key in part
        ]
        self.others = self._expected(others)
        self.declared = {name: self._expected(definitions) for name, definitions in properties.items()}
        self.declared |= {name: self.others for name in self.required if name not in properties}
        self.forbids_others = False in others
        self.invites_others = not self.forbids_others and (bool(others) or not properties)

    def _expected(self, definitions: list[Any]) -> Expected:
        types: set[str] = set()
        formats: set[str | None] = set()
        for part in self._parts(definitions):
            values = part.get("enum", [part["const"]] if "const" in part else [])
            stated = part.get("type") or [_TYPE_OF_VALUE[type(value)] for value in values]
            stated = [stated] if isinstance(stated, str) else stated
            types.update(stated)
            if "string" in stated:
                formats.add(part.get("format"))
        return Expected(frozenset(types), formats.pop() if len(formats) == 1 else None)

    def _parts(
        self, schemas: list[Any], branches: tuple[str, ...] = ("allOf", "anyOf", "oneOf")
    ) -> Iterator[dict[str, Any]]:
        """The schemas, with all that they refer to or combine."""
        queue, seen = list(schemas), set()
        for part in queue:
            if isinstance(part, dict) and id(part) not in seen:
                seen.add(id(part))
                yield part
                queue.append(self._resolve(part.get("$ref", "")))
                queue.extend(branch for keyword in branches for branch in part.get(keyword, ()))

    def _resolve(self, reference: str) -> Any:
        start, *steps = unquote(reference).split("/")
        target = self._root if start == "#" else None
        try:
            for step in steps:
                target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]  # type: ignore[index]
        except (LookupError, TypeError, ValueError):
            return None
        return target

"""Turning one cell into the type that its parameter takes."""

import re

from msgspec import Raw

from reach_cli.tables.json_rows import compact_json
from reach_cli.tables.model import BadRow, Cell, Dialect, excerpt
from reach_cli.tables.numbers import read_number
from reach_cli.tables.schema import Expected

NULL = Raw(b"null")
_BOOLEANS = dict.fromkeys(("true", "yes", "1"), Raw(b"true")) | dict.fromkeys(("false", "no", "0"), Raw(b"false"))
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_EXAMPLES = {
    "integer": "an integer",
    "number": "a number",
    "boolean": "true or false",
    "array": 'a JSON array such as ["a", "b"]',
    "object": "a JSON object",
    "null": "null",
}


def convert(cell: Cell, expected: Expected, dialect: Dialect) -> Cell | None:
    """The value to send, or None to leave the parameter out."""
    types = expected.types
    if not types:
        return cell
    if isinstance(cell, Raw):
        return _from_json(cell, types)
    if "string" not in types:
        return _from_text(text, types, dialect) if (text := cell.strip()) else None
    # Spreadsheets respell dates, and a tool could read 01/02/2024 either way.
    if expected.format in ("date", "date-time") and not _ISO_DATE.match(cell):
        raise BadRow(f"{excerpt(cell)} is not a {expected.format} that starts with year-month-day, as 2024-01-31 does")
    return cell


def _from_json(value: Raw, types: frozenset[str]) -> Cell | None:
    if value == NULL:
        return value if "null" in types else None
    if "string" in types and types.isdisjoint(("integer", "number")) and memoryview(value)[0] in b"-0123456789":
        return bytes(value).decode()
    return value


def _from_text(text: str, types: frozenset[str], dialect: Dialect) -> Raw:
    if ("integer" in types or "number" in types) and (
        number := read_number(text, dialect, whole="number" not in types)
    ):
        return Raw(number)
    if "boolean" in types and text.lower() in _BOOLEANS:
        return _BOOLEANS[text.lower()]
    if ("array" in types and text[0] == "[") or ("object" in types and text[0] == "{"):
        return Raw(compact_json(text))
    if "null" in types and text.lower() == "null":
        return NULL
    raise BadRow(f"{excerpt(text)} is not {' or '.join(words for kind, words in _EXAMPLES.items() if kind in types)}")

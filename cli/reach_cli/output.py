"""Printing data, for people or with --json for programs."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Annotated, Any

import msgspec
from cyclopts import Parameter

AsJson = Annotated[bool, Parameter(name="--json", negative=(), help="Print JSON.")]
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def print_json(value: Any) -> None:
    print(msgspec.json.format(msgspec.json.encode(value)).decode())


def printable(value: Any) -> str:
    """One line of text that cannot steer the terminal."""
    text = ", ".join(map(str, value)) if isinstance(value, list) else "" if value is None else str(value)
    return _CONTROL_CHARACTERS.sub(" ", text)


def print_rows(rows: Sequence[Mapping[str, Any]], columns: Sequence[str], as_json: bool, when_empty: str) -> None:
    """An aligned table that is never wrapped or cut, so that ids can be copied and lines filtered."""
    if as_json:
        print_json(rows)
    elif not rows:
        print(when_empty)
    else:
        table = [[column.upper() for column in columns], *([printable(row.get(c)) for c in columns] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        for line in table:
            print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def as_time(unix_ms: int) -> str:
    return datetime.fromtimestamp(unix_ms / 1000).astimezone().isoformat(timespec="seconds")

"""What readers and writers of every format share."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from reach_cli.errors import CommandError

Cell = str | msgspec.Raw
"""Text, or JSON as it was spelled, so that numbers keep their digits."""
DecimalMark = Literal["point", "comma"]
Format = Literal["csv", "tsv", "json", "jsonl"]

_FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".txt": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
}


class TableError(Exception):
    """A fault that puts the whole file in doubt, so that no row of it should run."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class BadRow(Exception):
    """A fault that fails one row."""


class Row(msgspec.Struct, gc=False):
    """`line` is where the row starts. With a `problem`, `cells` holds only what could be made out."""

    line: int
    cells: dict[str, Cell]
    problem: str | None = None


@dataclass
class Dialect:
    """The habits of the spreadsheet that saved a file, which will also open the output."""

    delimiter: str = ","
    decimal: DecimalMark | None = None
    byte_order_mark: bool = False


@dataclass
class Table:
    """`rows` can be read once. JSON has no header, so its `columns` are empty and its rows name their own."""

    rows: Iterator[Row]
    columns: list[str] = field(default_factory=list)
    dialect: Dialect = field(default_factory=Dialect)
    title_lines: list[int] = field(default_factory=list)


def format_of(path: Path) -> Format:
    try:
        return _FORMATS[path.suffix.lower()]
    except KeyError:
        raise CommandError(f"{path}: the name must end in .csv, .tsv, .json or .jsonl, to tell its format") from None


def excerpt(text: str) -> str:
    return repr(text if len(text) <= 200 else text[:200] + "...")

"""Finding the delimiter and the header among the first lines of a file."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from reach_cli.tables.model import TableError
from reach_cli.tables.names import folded
from reach_cli.tables.records import Record, split_records

DELIMITERS = ",;\t|"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)


@dataclass
class Header:
    delimiter: str
    line: int
    cells: list[str]
    title_lines: list[int]
    known_names: int

    @property
    def spaced(self) -> bool:
        """Whether the file is typed as `a, b, c`."""
        return len(self.cells) > 1 and all(cell.startswith(" ") for cell in self.cells[1:])


def find_header(lines: Sequence[str], usual_delimiter: str, expected_names: Collection[str]) -> Header:
    """The row that has the most of `expected_names`, under whichever delimiter shows the most."""
    delimiters = usual_delimiter + DELIMITERS.replace(usual_delimiter, "")
    if lines and (hint := _EXCEL_HINT.fullmatch(lines[0])) and hint[1] in DELIMITERS:
        delimiters, lines = hint[1], ["\n", *lines[1:]]
    expected = set(map(folded, expected_names))
    headers = [header for delimiter in delimiters if (header := _header_under(delimiter, lines, expected))]
    if not headers:
        raise TableError("the file has no header row")
    return max(headers, key=lambda header: (header.known_names, _filled(header.cells) > 1, -header.line))


def _header_under(delimiter: str, lines: Sequence[str], expected: set[str]) -> Header | None:
    records = [record for record in split_records(lines, delimiter) if record.cells]
    if not records:
        return None

    def known_names(record: Record) -> int:
        return len(expected.intersection(folded(cell).strip('"') for cell in record.cells))

    header = max(records, key=lambda record: (known_names(record), _filled(record.cells)))
    if not known_names(header):
        header = _first_below_titles(records)
    titles = [record.line for record in records if record.line < header.line]
    return Header(delimiter, header.line, header.cells, titles, known_names(header))


def _first_below_titles(records: Sequence[Record]) -> Record:
    """With no names to go by, a title is a lone cell above rows that mostly have one width."""
    for position, record in enumerate(records):
        if _filled(record.cells) > 1:
            below = records[position + 1 :]
            if 2 * sum(len(other.cells) == len(record.cells) for other in below) > len(below):
                return record
            break
    return records[0]


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)

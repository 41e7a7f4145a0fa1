"""Reading CSV and TSV as spreadsheets save them."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, dropwhile, islice

from reach_cli.tables.formulas import unguard
from reach_cli.tables.header import find_header
from reach_cli.tables.model import Cell, Dialect, Row, Table, TableError, excerpt
from reach_cli.tables.names import UniqueNames, folded
from reach_cli.tables.records import Record, split_records

HEADER_SEARCH_LINES = 50
_TOTAL = re.compile(r"\s*((grand |sub)?totals?|sum)\s*:?\s*", re.IGNORECASE)


def read_delimited(lines: Iterator[str], usual_delimiter: str, expected_names: Collection[str]) -> Table:
    first_lines = list(islice(lines, HEADER_SEARCH_LINES))
    header = find_header(first_lines, usual_delimiter, expected_names)
    records = split_records(chain(first_lines, lines), header.delimiter, spaced=header.spaced)
    records = dropwhile(lambda record: record.line < header.line, records)
    heading = next(records, None)
    if not heading or heading.problem:
        raise TableError("a quoted name in the header does not end properly", header.line)
    columns = _column_names(heading, expected_names)
    named = max(position for position, cell in enumerate(heading.cells, 1) if cell.strip())
    rows = _fail_totals(_rows(records, heading, columns, named, header.delimiter))
    return Table(rows, columns[:named], Dialect(header.delimiter), header.title_lines)


def _column_names(heading: Record, expected_names: Collection[str]) -> list[str]:
    names = [unguard(cell).strip() for cell in heading.cells]
    expected = set(map(folded, expected_names))
    unique = UniqueNames(names)
    columns: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        if name in columns and folded(name) in expected:
            raise TableError(f"two columns are named {name!r}; rename the one that is not meant", heading.line)
        columns[name if name and name not in columns else unique.claim(name or f"column_{position}")] = None
    return list(columns)


def _rows(
    records: Iterator[Record], heading: Record, columns: Sequence[str], named: int, delimiter: str
) -> Iterator[Row]:
    """Columns past the first `named` come from a delimiter at the end of the header, and count only where filled."""
    for line, values, problem in records:
        cells: dict[str, Cell] = dict(zip(columns, map(unguard, values), strict=False))
        for column in columns[named : len(values)]:
            if not cells[column]:
                del cells[column]
        if not problem and not named <= len(values) <= len(columns):
            problem = f"the header has {named} cells and this row {len(values)}: {excerpt(delimiter.join(values))}"
        elif named > 1 and values == heading.cells:
            problem = "this row repeats the header"
        yield Row(line, cells, problem)


def _fail_totals(rows: Iterator[Row]) -> Iterator[Row]:
    """A sum under the table can pass for one more order, and a large one."""
    if not (last := next(rows, None)):
        return
    for row in rows:
        yield last
        last = row
    filled = [cell for cell in last.cells.values() if cell]
    if 1 < len(filled) < len(last.cells) and _TOTAL.fullmatch(str(filled[0])):
        last.problem = "this looks like a row of totals; delete it, or move it up if it is data"
    yield last

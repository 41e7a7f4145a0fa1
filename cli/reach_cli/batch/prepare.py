"""Reading a whole file into a batch's items before anything starts."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import msgspec
from cyclopts import Parameter
from msgspec import Raw, Struct

from reach_cli.batch.spool import Spool
from reach_cli.tables.mapping import RowMapper, parse_choices
from reach_cli.tables.model import BadRow, DecimalMark, Dialect, Row, TableError, format_of
from reach_cli.tables.names import STATE_COLUMN, is_own_column
from reach_cli.tables.reading import open_table
from reach_cli.tables.schema import Expected, ParamsSchema


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read the input.

    Parameters
    ----------
    map
        PARAMETER=COLUMN, for a column that is not named after its parameter. May be repeated.
    decimal
        Whether the file writes 1,234.5 (point) or 1.234,5 (comma).
    trim
        Remove the spaces around text.
    """

    map: Annotated[tuple[str, ...], Parameter(negative=(), show_default=False)] = ()
    decimal: DecimalMark | None = None
    trim: Annotated[bool, Parameter(negative=())] = False


class Tool(Struct):
    name: str
    effect: str
    params_schema: Any = None


class InputRow(Struct, array_like=True, gc=False):
    """A row as the output repeats it. Those without a `problem` are the batch's items, in order."""

    line: int
    cells: dict[str, Raw]
    retyped: dict[str, Raw]
    problem: str | None


@dataclass
class Prepared:
    """A copy of the input, so that the output is right even if the file is edited while the batch runs."""

    path: Path
    tool: Tool
    dialect: Dialect
    columns: dict[str, None]
    links: dict[tuple[str, str], Expected]
    rows: Spool[InputRow] = field(default_factory=lambda: Spool(InputRow))
    items: Spool[Raw] = field(default_factory=lambda: Spool(Raw))
    notes: dict[str, str] = field(default_factory=dict)

    def request_id(self, again: str | None = None) -> str:
        """The same for the same calls, so that the broker joins a repeat to the first batch."""
        digest = hashlib.sha256(msgspec.json.encode(self.tool.name))
        for chunk in self.items.chunks():
            digest.update(chunk)
        return f"file-{digest.hexdigest()[:32]}" + (f"-{again}" if again else "")


def prepare(path: Path, tool: Tool, reading: Reading) -> Prepared:
    schema = ParamsSchema(tool.params_schema)
    choices = parse_choices(reading.map)
    from_json = format_of(path) in ("json", "jsonl")
    with open_table(path, [*schema.declared, *choices.values()]) as table:
        table.dialect.decimal = reading.decimal
        mapper = RowMapper(schema, choices, table.dialect, from_json=from_json)
        prepared = Prepared(path, tool, table.dialect, dict.fromkeys(table.columns), mapper.links)
        if table.title_lines:
            prepared.notes["titles"] = f"skipped as titles: line {', '.join(map(str, table.title_lines))}"
        for row in table.rows:
            if reading.trim:
                row.cells = {name: cell.strip() if isinstance(cell, str) else cell for name, cell in row.cells.items()}
            _add(prepared, mapper, row)
        if not prepared.rows:
            raise TableError("the file has no rows")
        if prepared.columns:
            mapper.check_coverage(prepared.columns)
    sent = {column for _, column in prepared.links}
    if unsent := [column for column in prepared.columns if column not in sent and not is_own_column(column)]:
        prepared.notes["unsent"] = f"columns that match no parameter and are not sent: {', '.join(unsent)}"
    if schema.declared and (extra := [name for name, _ in prepared.links if name not in schema.declared]):
        prepared.notes["extra"] = f"sent although the tool does not declare them: {', '.join(extra)}"
    return prepared


def _add(prepared: Prepared, mapper: RowMapper, row: Row) -> None:
    if not row.cells.keys() <= prepared.columns.keys():
        prepared.columns |= dict.fromkeys(row.cells)
    try:
        params, retyped = mapper.params(row)
    except BadRow as error:
        prepared.rows.append((row.line, row.cells, {}, f"not sent: {error}"))
        return
    prepared.rows.append((row.line, row.cells, retyped, None))
    prepared.items.append(params)
    if row.cells.get(STATE_COLUMN, "succeeded") != "succeeded":
        note = f"rows that did not succeed in an earlier batch are sent like the others, the first on line {row.line}"
        prepared.notes.setdefault("earlier", note)
    for name, value in params.items():
        if isinstance(value, str) and value != value.strip():
            note = f"spaces around text are sent too, first in {name} on line {row.line}; --trim removes them"
            prepared.notes.setdefault("spaces", note)

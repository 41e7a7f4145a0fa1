"""The output: each row of the input beside its outcome."""

from collections.abc import Iterator
from typing import BinaryIO

import msgspec
from msgspec import Raw

from reach_cli.batch.outcomes import Outcome, Outcomes
from reach_cli.batch.prepare import Prepared
from reach_cli.batch.report import Tally
from reach_cli.tables.model import Dialect, Format
from reach_cli.tables.names import ERROR_COLUMN, ITEM_COLUMN, STATE_COLUMN, UniqueNames, is_own_column
from reach_cli.tables.writing import JsonRow, write_table


def write_output(file: BinaryIO, file_format: Format, prepared: Prepared | None, outcomes: Outcomes) -> Tally:
    """Without the input, rows are known only by their number in the batch."""
    input_columns = list(prepared.columns) if prepared else [ITEM_COLUMN]
    names = UniqueNames(input_columns)
    state_column, error_column = names.claim(STATE_COLUMN), names.claim(ERROR_COLUMN)
    result_columns = {
        field: names.claim(f"result.{field}" if field in names or is_own_column(field) else field)
        for field in outcomes.field_names
    }
    tally = Tally()

    def rows() -> Iterator[JsonRow]:
        typed = file_format in ("json", "jsonl")
        for place, row, outcome in _beside_input(prepared, outcomes, typed) if prepared else _numbered(outcomes):
            error = outcome.error and f"{place}: {outcome.error}"
            tally.count(outcome.state, error)
            for field, value in outcomes.fields_of(outcome).items():
                row[result_columns[field]] = value
            row[state_column], row[error_column] = _json(outcome.state), _json(error)
            yield row

    columns = [*input_columns, *result_columns.values(), state_column, error_column]
    write_table(file, file_format, columns, rows(), prepared.dialect if prepared else Dialect())
    return tally


def _beside_input(prepared: Prepared, outcomes: Outcomes, typed: bool) -> Iterator[tuple[str, dict[str, Raw], Outcome]]:
    sent = iter(outcomes)
    for row in prepared.rows:
        outcome = Outcome("failed", row.problem) if row.problem else next(sent)
        yield f"line {row.line}", (row.cells | row.retyped) if typed else row.cells, outcome


def _numbered(outcomes: Outcomes) -> Iterator[tuple[str, dict[str, Raw], Outcome]]:
    for index, outcome in enumerate(outcomes):
        yield f"item {index}", {ITEM_COLUMN: _json(index)}, outcome


def _json(value: object) -> Raw:
    return Raw(msgspec.json.encode(value))

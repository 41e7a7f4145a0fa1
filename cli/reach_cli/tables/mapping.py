"""Which column feeds which parameter, and so what each row sends."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

from reach_cli.errors import CommandError
from reach_cli.tables.cells import NULL, convert
from reach_cli.tables.model import BadRow, Cell, Dialect, Row, TableError
from reach_cli.tables.names import folded, is_own_column
from reach_cli.tables.schema import Expected, ParamsSchema


def parse_choices(pairs: Sequence[str]) -> dict[str, str]:
    """The column that each `--map PARAMETER=COLUMN` chooses for its parameter."""
    choices: dict[str, str] = {}
    for pair in pairs:
        parameter, _, column = (part.strip() for part in pair.partition("="))
        if not parameter or not column or parameter in choices:
            raise CommandError(f"--map {pair}: expected PARAMETER=COLUMN, once for each parameter")
        choices[parameter] = column
    return choices


class RowMapper:
    """Maps the rows of one file. `links` gathers every (parameter, column) pair that it has used."""

    def __init__(self, schema: ParamsSchema, choices: Mapping[str, str], dialect: Dialect, *, from_json: bool) -> None:
        self.links: dict[tuple[str, str], Expected] = {}
        self._schema, self._dialect, self._from_json = schema, dialect, from_json
        self._choices = {_find(name, schema.declared) or name: column for name, column in choices.items()}
        # A key in JSON was put there for the tool; a spreadsheet's extra columns are mostly notes for people.
        self._sends_others = not schema.forbids_others if from_json else schema.invites_others
        self._plan_for = lru_cache(maxsize=1024)(self._plan)

    def params(self, row: Row) -> tuple[dict[str, Cell], dict[str, Cell]]:
        """A row's parameters, and by column the cells that changed type. Raises `BadRow` for a row not to be sent."""
        if row.problem:
            raise BadRow(row.problem)
        params: dict[str, Cell] = {}
        retyped: dict[str, Cell] = {}
        for parameter, column, expected in self._plan_for(tuple(row.cells)):
            cell = row.cells[column]
            try:
                value = convert(cell, expected, self._dialect) if self._from_json or cell else None
            except BadRow as error:
                raise BadRow(f"{column}: {error}") from None
            except TableError as error:
                raise TableError(f"{column}: {error}", row.line) from None
            if value is not None:
                params[parameter] = value
                if value is not cell and not self._from_json:
                    retyped[column] = value
        for parameter in self._schema.required:
            if parameter not in params:
                if "null" not in self._schema.declared[parameter].types:
                    raise BadRow(f"{parameter} has no value, and the tool requires one")
                params[parameter] = NULL
        if not params and row.cells and all(is_own_column(column) for column, cell in row.cells.items() if cell):
            raise BadRow("the row holds nothing but the outcome of an earlier batch")
        return params, retyped

    def check_coverage(self, columns: Collection[str]) -> None:
        """Once every row is mapped: refuse a file whose columns do not fit the tool."""
        if not self._from_json:
            self._plan_for(tuple(columns))
        declared = self._schema.declared
        linked = {parameter for parameter, _ in self.links}
        listing = f"(columns: {', '.join(columns)}; parameters: {', '.join(declared) or 'any'})"
        for parameter, column in self._choices.items():
            if parameter not in linked:
                raise TableError(f"--map takes PARAMETER=COLUMN, and there is no column {column!r} {listing}")
            if parameter not in declared and self._schema.forbids_others:
                raise TableError(f"--map takes PARAMETER=COLUMN, and there is no parameter {parameter!r} {listing}")
        if missing := [parameter for parameter in self._schema.required if parameter not in linked]:
            raise TableError(f"no column for {', '.join(missing)}; name one with --map {missing[0]}=COLUMN {listing}")
        if declared and not linked:
            raise TableError(f"no column matches a parameter; name one with --map PARAMETER=COLUMN {listing}")

    def _plan(self, columns: tuple[str, ...]) -> list[tuple[str, str, Expected]]:
        declared = self._schema.declared
        sources = {parameter: _find(column, columns) for parameter, column in self._choices.items()}
        # A column that spells one parameter exactly is not also a loose match for another.
        loose = [column for column in columns if column not in declared]
        for parameter in declared:
            if parameter not in sources:
                sources[parameter] = parameter if parameter in columns else _find(parameter, loose)
        if self._sends_others:
            used = {*sources, *sources.values()}
            sources |= {column: column for column in columns if column not in used and not is_own_column(column)}
        plan = [
            (name, column, declared.get(name, self._schema.others))
            for name, column in sources.items()
            if column is not None
        ]
        position = {column: index for index, column in enumerate(columns)}
        plan.sort(key=lambda link: position[link[1]])
        self.links |= {(parameter, column): expected for parameter, column, expected in plan}
        return plan


def _find(name: str, candidates: Collection[str]) -> str | None:
    if name in candidates:
        return name
    matches = [candidate for candidate in candidates if folded(candidate) == folded(name)]
    if len(matches) > 1:
        raise TableError(f"{name!r} could mean {matches[0]!r} or {matches[1]!r}; choose with --map PARAMETER=COLUMN")
    return matches[0] if matches else None

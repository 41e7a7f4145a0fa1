"""Opening a file of rows."""

import codecs
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from reach_cli.errors import CommandError
from reach_cli.output import printable
from reach_cli.tables.delimited import read_delimited
from reach_cli.tables.json_rows import read_json_array, read_json_lines
from reach_cli.tables.model import Table, TableError, format_of

CHUNK_CHARACTERS = 1 << 16


@contextmanager
def open_table(path: Path, expected_names: Collection[str]) -> Iterator[Table]:
    """Stream a file's rows. A `TableError`, also one from the block, becomes a `CommandError` that names the file.

    `expected_names` help to tell the header from the titles above it.
    """
    file_format = format_of(path)
    try:
        file = path.open(encoding="utf-8-sig", newline="")
    except OSError as error:
        raise CommandError(f"cannot read {path}: {error.strerror}") from None
    try:
        with file:
            if file_format == "json":
                yield Table(read_json_array(_pieces(lambda: file.readline(CHUNK_CHARACTERS))))
            elif file_format == "jsonl":
                yield Table(read_json_lines(_pieces(file.readline)))
            else:
                marked = file.buffer.peek().startswith(codecs.BOM_UTF8)  # type: ignore[attr-defined]
                table = read_delimited(_pieces(file.readline), "\t" if file_format == "tsv" else ",", expected_names)
                table.dialect.byte_order_mark = marked
                yield table
    except TableError as error:
        raise CommandError(printable(f"{path}:{error.line}: {error}" if error.line else f"{path}: {error}")) from None


def _pieces(read_line: Callable[[], str]) -> Iterator[str]:
    line = 1
    try:
        while piece := read_line():
            yield piece
            line += piece[-1] in "\r\n"
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        raise TableError('this is not UTF-8; save the file as UTF-8 ("CSV UTF-8" in a spreadsheet)', line) from None

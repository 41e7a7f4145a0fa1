"""Writing rows in any of the formats, to a file that appears whole or not at all."""

import csv
import io
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import msgspec

from reach_cli.errors import CommandError
from reach_cli.tables.formulas import guard
from reach_cli.tables.model import Dialect, Format, format_of

JsonRow = Mapping[str, msgspec.Raw]
_decode_text = msgspec.json.Decoder(str).decode


def check_destination(path: Path, source: Path | None) -> None:
    """Find out before a batch starts that its output could not be written."""
    format_of(path)
    if source and source.exists() and path.exists() and path.samefile(source):
        raise CommandError(f"{path} is the input; give the output another name")
    if path.is_dir() or not os.access(path.resolve().parent, os.W_OK | os.X_OK):
        raise CommandError(f"cannot write {path}: name a file in a folder that exists and is writable")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    target = path.resolve()
    draft = target.with_name(f".reach-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise CommandError(f"cannot write {path}: {error.strerror}") from None
    finally:
        draft.unlink(missing_ok=True)


def write_table(
    file: BinaryIO, file_format: Format, columns: Sequence[str], rows: Iterable[JsonRow], dialect: Dialect
) -> None:
    if file_format == "jsonl":
        file.writelines(msgspec.json.encode(row) + b"\n" for row in rows)
    elif file_format == "json":
        file.write(b"[")
        file.writelines((b",\n" if index else b"\n") + msgspec.json.encode(row) for index, row in enumerate(rows))
        file.write(b"\n]\n")
    else:
        delimiter = "\t" if file_format == "tsv" else ";" if dialect.delimiter == ";" else ","
        decimal_mark = "," if dialect.decimal == "comma" else "."
        text = io.TextIOWrapper(file, "utf-8-sig" if dialect.byte_order_mark else "utf-8", newline="")
        try:
            writer = csv.writer(text, delimiter=delimiter)
            writer.writerow(map(guard, columns))
            writer.writerows([_cell(row.get(column), decimal_mark) for column in columns] for row in rows)
        finally:
            text.detach()


def _cell(value: msgspec.Raw | None, decimal_mark: str) -> str:
    if value is None or (spelling := bytes(value)) == b"null":
        return ""
    if spelling.startswith(b'"'):
        try:
            return guard(_decode_text(spelling))
        except msgspec.DecodeError:
            return spelling.decode()  # Half a surrogate pair can be written only as its escape.
    return spelling.decode() if spelling[0] in b"[{" else spelling.decode().replace(".", decimal_mark)

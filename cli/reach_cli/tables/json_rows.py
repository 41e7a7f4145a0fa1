"""Reading JSON Lines, and a JSON array one element at a time."""

import json
import re
from collections.abc import Iterator
from typing import Any, NoReturn

import msgspec

from reach_cli.tables.model import BadRow, Cell, Row, TableError, excerpt

_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_ARRAY_OF_ROWS = re.compile(r"\s*\[\s*(\{|$)")
_READ_AHEAD = 1 << 16


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        keys = [key for key, _ in pairs]
        raise BadRow(f"the key {next(key for key in fields if keys.count(key) > 1)!r} is given twice")
    return fields


def _refuse_constant(name: str) -> NoReturn:
    raise BadRow(f"{name} is not a number that JSON has")


_decode_strictly = json.JSONDecoder(
    object_pairs_hook=_unique_keys, parse_int=msgspec.Raw, parse_float=msgspec.Raw, parse_constant=_refuse_constant
).decode
_skip_value = json.JSONDecoder(parse_int=str, strict=False).raw_decode
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def compact_json(text: str) -> bytes:
    """JSON text on one line, with its numbers as they were spelled. Raises `BadRow` for anything doubtful."""
    try:
        return msgspec.json.encode(_decode_strictly(text))
    except json.JSONDecodeError as error:
        raise BadRow(f"not valid JSON ({error.msg}, at character {error.pos + 1}): {excerpt(text)}") from None
    except UnicodeEncodeError:
        raise BadRow("a \\u escape is half of a surrogate pair") from None
    except RecursionError:
        raise BadRow("the JSON is nested too deeply") from None


def as_cell(value: msgspec.Raw) -> Cell:
    return msgspec.json.decode(value, type=str) if memoryview(value)[0] == ord('"') else value


def _row(line: int, text: str) -> Row:
    try:
        row = compact_json(text)
        if not row.startswith(b"{"):
            raise BadRow(f'expected an object such as {{"name": "value"}}: {excerpt(text)}')
        return Row(line, {key: as_cell(value) for key, value in _decode_fields(row).items()})
    except BadRow as error:
        return Row(line, {}, str(error))


def read_json_lines(lines: Iterator[str]) -> Iterator[Row]:
    for line, text in enumerate(lines, 1):
        if line == 1 and _ARRAY_OF_ROWS.match(text):
            raise TableError("this is a JSON array, not one object a line; give the file a name ending in .json", line)
        if text := text.strip():
            yield _row(line, text)


def read_json_array(pieces: Iterator[str]) -> Iterator[Row]:
    """A syntax error stops the whole file, since nothing tells where the next element starts."""
    window = _Window(pieces)
    if not (first := window.peek()):
        return
    if not window.take("["):
        hint = "; for one object a line, end the file's name in .jsonl" if first == "{" else ""
        raise TableError(f"expected an array of objects, but the file starts with {first!r}{hint}", window.line)
    more = not window.take("]")
    while more:
        window.peek()
        yield _row(window.line, window.take_value())
        more = not window.take("]")
        if more and not window.take(","):
            raise TableError("not valid JSON: expected a comma or the closing ]", window.line)
    if window.peek():
        raise TableError("not valid JSON: there is more after the closing ]", window.line)


class _Window:
    """The part of a long text that is being parsed."""

    def __init__(self, pieces: Iterator[str]) -> None:
        self.line = 1
        self._pieces = pieces
        self._text = ""
        self._start = 0

    def peek(self) -> str:
        """Move to the next character that is not space, and return it, or nothing at the end."""
        while not (match := _NOT_SPACE.search(self._text, self._start)):
            if not self._read_more():
                return ""
        self._advance(match.start())
        return match[0]

    def take(self, character: str) -> bool:
        if found := self.peek() == character:
            self._start += 1
        return found

    def take_value(self) -> str:
        while True:
            try:
                _, end = _skip_value(self._text, self._start)
            except json.JSONDecodeError as error:
                if self._read_more():
                    continue
                self._advance(error.pos)
                raise TableError(f"not valid JSON: {error.msg}", self.line) from None
            except RecursionError:
                raise TableError("the JSON is nested too deeply", self.line) from None
            # A number near the window's end may go on beyond it, as `1e` does in `1e+5`.
            if end + 2 < len(self._text) or not self._read_more():
                return self._advance(end)

    def _advance(self, end: int) -> str:
        passed, self._start = self._text[self._start : end], end
        self.line += passed.count("\n") + passed.count("\r") - passed.count("\r\n")
        return passed

    def _read_more(self) -> bool:
        """Doubling the window keeps a large element from being parsed over and over."""
        parts = [self._text[self._start :]]
        wanted = max(_READ_AHEAD, len(parts[0]))
        while wanted > 0 and (piece := next(self._pieces, "")):
            parts.append(piece)
            wanted -= len(piece)
        if len(parts) > 1:
            self._text, self._start = "".join(parts), 0
        return len(parts) > 1

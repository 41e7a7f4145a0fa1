"""Splitting delimited text into records, so that a stray quote spoils only its own line."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from reach_cli.tables.model import excerpt

MAX_CELL_CHARACTERS = 1 << 24


class Record(NamedTuple):
    line: int
    cells: list[str]
    problem: str | None = None


def split_records(lines: Iterable[str], delimiter: str, *, spaced: bool = False) -> Iterator[Record]:
    """The records that are not empty. With `spaced`, spaces after a delimiter belong to it."""
    csv.field_size_limit(MAX_CELL_CHARACTERS)
    unread = iter(lines)
    put_back: deque[str] = deque()
    taken: list[str] = []

    def feed() -> Iterator[str]:
        while text := put_back.popleft() if put_back else next(unread, ""):
            taken.append(text)
            yield text

    line = 1
    while True:
        try:
            for cells in csv.reader(feed(), delimiter=delimiter, skipinitialspace=spaced, strict=True):
                if any(map(str.strip, cells)):
                    yield Record(line, cells)
                line += len(taken)
                taken.clear()
            return
        except csv.Error as error:
            text = excerpt(taken[0].rstrip("\r\n"))
            yield Record(line, [], f'a quoted cell does not end properly ({error}); write a " inside as "": {text}')
            line += 1
            put_back.extendleft(reversed(taken[1:]))
            taken.clear()

"""How far a partition may be committed while its records finish out of order."""

import json
from bisect import bisect_right
from contextlib import suppress
from itertools import islice

MOST_RUNS_LISTED = 120  # Kafka allows 4 KB of metadata with a commit
MOST_OFFSETS_SCANNED = 5000


class Frontier:
    """A commit names the first unfinished offset, and its metadata says which later ones are finished.

    So one slow record does not make the next owner repeat all that came after it.
    """

    def __init__(self, metadata: str | None = None) -> None:
        self._unfinished: dict[int, None] = {}
        self._next: int | None = None
        # Alternately the start and end of a run of unfinished offsets; the last run has no end.
        self._inherited = [0]
        with suppress(ValueError, TypeError):  # other tools commit with other metadata
            self._inherited = [int(bound) for bound in json.loads(metadata or "")] or [0]

    def __len__(self) -> int:
        return len(self._unfinished)

    def begin(self, offset: int) -> bool:
        """Offsets come in rising order. False when an earlier owner has finished this one."""
        self._next = offset + 1
        if offset >= self._inherited[0] and bisect_right(self._inherited, offset) % 2 == 0:
            return False
        self._unfinished[offset] = None
        return True

    def finish(self, offset: int) -> None:
        self._unfinished.pop(offset, None)

    def checkpoint(self) -> tuple[int, str] | None:
        """The offset and metadata to commit; None before the first record."""
        if self._next is None:
            return None
        bounds: list[int] = []
        listed = 0
        for offset in islice(self._unfinished, MOST_OFFSETS_SCANNED):
            if bounds and bounds[-1] == offset:
                bounds[-1] += 1
            elif len(bounds) < 2 * MOST_RUNS_LISTED:
                bounds += [offset, offset + 1]
            else:
                break
            listed += 1
        if listed < len(self._unfinished):
            bounds.pop()  # whatever follows counts as unfinished
        else:
            bounds.append(self._next)
        return bounds[0], json.dumps(bounds, separators=(",", ":"))

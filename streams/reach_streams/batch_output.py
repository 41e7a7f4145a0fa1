"""A batch's outcomes between their end, in any order, and their saving, in input order."""

from collections import Counter

import msgspec

from agent_reach.wire import BatchItem

PART_ITEMS, PART_BYTES = 1000, 4 << 20
MOST_UNSAVED_ITEMS, MOST_UNSAVED_BYTES = 5000, 32 << 20
NEEDS_NO_RECORD = ("succeeded", "failed")
"""An unknown item takes notes, and the tool of a cancelled one may still report."""

Entry = tuple[bytes, str, str | None]
"""An item's line, its state, and the call whose record the line makes needless."""


class BatchOutput:
    def __init__(self, cursor: int, saved: dict[str, int]) -> None:
        self.cursor = cursor
        """The first index that is in no saved part."""
        self.saved = Counter(saved)
        self.counts = Counter(saved)
        self._in_order: list[Entry] = []
        self._early: dict[int, Entry] = {}
        self._bytes = 0

    def add(self, item: BatchItem) -> None:
        # A newline in valid JSON is white space, and here would end the line.
        line = msgspec.json.encode(item).replace(b"\n", b" ") + b"\n"
        self._early[item.index] = line, item.state, item.call_id if item.state in NEEDS_NO_RECORD else None
        self._bytes += len(line)
        self.counts[item.state] += 1
        while entry := self._early.pop(self.cursor + len(self._in_order), None):
            self._in_order.append(entry)

    def has_room_for(self, index: int) -> bool:
        return index < self.cursor + MOST_UNSAVED_ITEMS and self._bytes < MOST_UNSAVED_BYTES

    @property
    def wants_saving(self) -> bool:
        return len(self._in_order) >= PART_ITEMS or (bool(self._in_order) and self._bytes >= PART_BYTES)

    def next_part(self) -> list[Entry]:
        return list(self._in_order)

    def part_saved(self, part: list[Entry]) -> None:
        del self._in_order[: len(part)]
        self.cursor += len(part)
        self._bytes -= sum(len(line) for line, _, _ in part)
        self.saved.update(state for _, state, _ in part)

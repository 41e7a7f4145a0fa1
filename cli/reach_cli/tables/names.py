"""Comparing and choosing column names."""

import re
import unicodedata
from collections.abc import Iterable

STATE_COLUMN = "reach_state"
ERROR_COLUMN = "reach_error"
ITEM_COLUMN = "reach_item"
_OWN_COLUMN = re.compile(rf"({STATE_COLUMN}|{ERROR_COLUMN}|{ITEM_COLUMN})(_[0-9]+)?")
_WORD_BREAKS = re.compile(r"[\s_-]+")


def folded(name: str) -> str:
    """The form in which `Order ID`, `order_id` and `orderId` are the same name."""
    return _WORD_BREAKS.sub("", unicodedata.normalize("NFKC", name).casefold())


def is_own_column(name: str) -> bool:
    """Whether an earlier batch added this column to say how a row went."""
    return bool(_OWN_COLUMN.fullmatch(name))


class UniqueNames:
    """Hands out names that differ from all before them, however they are folded."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(map(folded, taken))

    def __contains__(self, name: str) -> bool:
        return folded(name) in self._taken

    def claim(self, wish: str) -> str:
        name, number = wish, 1
        while name in self:
            number += 1
            name = f"{wish}_{number}"
        self._taken.add(folded(name))
        return name

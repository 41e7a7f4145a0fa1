"""How each item of a batch ended, kept on disk until all the columns of the output are known."""

from collections.abc import Iterator

import msgspec
from msgspec import Raw, Struct

from agent_reach.errors import ErrorInfo
from agent_reach.wire import BatchItem
from reach_cli.batch.spool import Spool

WHOLE_RESULT = "result"
MAX_RESULT_COLUMNS = 1000
MAX_DETAILS_CHARACTERS = 500
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode


class Outcome(Struct, array_like=True, gc=False):
    state: str
    error: str | None = None
    result: Raw = Raw(b"null")


class Outcomes:
    """One outcome for each item, in order. Items that the broker has none for get `missing_state`."""

    def __init__(self, missing_state: str) -> None:
        self._missing = Outcome(missing_state)
        self._spool = Spool(Outcome)
        self._field_names: dict[str, None] = {}

    def __len__(self) -> int:
        return len(self._spool)

    def __iter__(self) -> Iterator[Outcome]:
        return iter(self._spool)

    def add(self, item: BatchItem) -> None:
        self.pad_to(item.index)
        outcome = Outcome(item.state, _describe(item.error) if item.error else None)
        if item.result:
            outcome.result = Raw(msgspec.json.format(item.result, indent=-1))
            if not self._too_wide:
                self._field_names |= dict.fromkeys(_fields(outcome.result))
        self._spool.append(outcome)

    def pad_to(self, length: int) -> None:
        while len(self) < length:
            self._spool.append(self._missing)

    @property
    def field_names(self) -> list[str]:
        return [WHOLE_RESULT] if self._too_wide else list(self._field_names)

    def fields_of(self, outcome: Outcome) -> dict[str, Raw]:
        return {WHOLE_RESULT: outcome.result} if self._too_wide else _fields(outcome.result)

    @property
    def _too_wide(self) -> bool:
        """Results keyed by their data, such as by id, would make a column for every row."""
        return len(self._field_names) > MAX_RESULT_COLUMNS


def _fields(result: Raw) -> dict[str, Raw]:
    try:
        return _decode_fields(result)
    except msgspec.DecodeError:
        return {} if bytes(result) == b"null" else {WHOLE_RESULT: result}


def _describe(error: ErrorInfo) -> str:
    details = f" {msgspec.json.encode(error.details).decode()[:MAX_DETAILS_CHARACTERS]}" if error.details else ""
    return f"{error.code}: {error.message}{details}"

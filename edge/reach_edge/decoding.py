"""Reading JSON from clients, with errors from the catalogue."""

from functools import cache
from typing import Any, TypeVar

import msgspec

from agent_reach.errors import ReachError
from reach_core.model.params import too_deep

T = TypeVar("T")


@cache
def _decoder(kind: Any) -> Any:
    return msgspec.json.Decoder(kind).decode


def decode(data: bytes | str | msgspec.Raw, kind: type[T], what: str, max_depth: int) -> T:
    try:
        value: T = _decoder(kind)(data)  # type: ignore[arg-type]
    except RecursionError:
        raise too_deep(max_depth) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise ReachError("bad_request", f"{what} is malformed: {str(error)[:300]}") from None
    return value


def too_large(what: str, limit: int) -> ReachError:
    return ReachError("too_large", f"{what} is over the limit of {limit} bytes")

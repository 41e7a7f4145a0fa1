"""The error catalogue, shared by the broker, the SDK and the CLI."""

from typing import Any, Self

import msgspec

HTTP_STATUS = {
    "bad_request": 400,
    "unauthenticated": 401,
    "price_not_accepted": 402,
    "over_budget": 402,
    "forbidden": 403,
    "not_found": 404,
    "conflict": 409,
    "cancelled": 409,
    "too_large": 413,
    "invalid_params": 422,
    "rate_limited": 429,
    "backlog_full": 429,
    "busy": 429,
    "tool_failed": 502,
    "outcome_unknown": 502,
    "unavailable": 503,
    "timeout": 504,
}


class ErrorInfo(msgspec.Struct, omit_defaults=True):
    """What went wrong. `already_started: false` guarantees that the tool did not run and never will for this call."""

    code: str
    message: str
    already_started: bool
    retry_after_ms: int | None = None
    details: dict[str, Any] | None = None

    def __getitem__(self, field: str) -> Any:
        """Let `error["code"]` work as it does on the wire."""
        if field not in self.__struct_fields__:
            raise KeyError(field)
        return getattr(self, field)

    def get(self, field: str, default: Any = None) -> Any:
        return self[field] if field in self.__struct_fields__ else default


class ReachError(Exception):
    """A catalogue error as an exception."""

    def __init__(
        self,
        code: str,
        message: str,
        *,
        already_started: bool = False,
        retry_after_ms: int | None = None,
        details: dict[str, Any] | None = None,
        call_id: str | None = None,
    ) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.already_started = already_started
        self.retry_after_ms = retry_after_ms
        self.details = details
        self.call_id = call_id

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"

    @classmethod
    def of(cls, error: ErrorInfo, call_id: str | None = None) -> Self:
        return cls(**msgspec.structs.asdict(error), call_id=call_id)

    @property
    def info(self) -> ErrorInfo:
        return ErrorInfo(self.code, self.message, self.already_started, self.retry_after_ms, self.details)

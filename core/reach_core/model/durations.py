"""Durations as fields of definitions and settings."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from agent_reach.durations import UNITS, parse_duration

Milliseconds = Annotated[int, Field(ge=1, le=365 * UNITS["d"])]
Duration = Annotated[Milliseconds, BeforeValidator(lambda v: parse_duration(v) if isinstance(v, str) else v)]
"""Text with a unit, or milliseconds where a program sets it."""

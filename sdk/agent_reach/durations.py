"""Durations as people write them: 500ms, 10m, 2d."""

import re

UNITS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_DURATION = re.compile(r"(\d+(?:\.\d+)?) ?(ms|[smhd])")


def parse_duration(text: str) -> int:
    """Milliseconds."""
    if not (match := _DURATION.fullmatch(text.strip())):
        raise ValueError(f"{text!r} is not a duration; write it like 500ms, 30s, 10m, 4h or 2d")
    return round(float(match[1]) * UNITS[match[2]])


def format_duration(ms: int) -> str:
    return next(f"{ms // size}{unit}" for unit, size in UNITS.items() if ms % size == 0)

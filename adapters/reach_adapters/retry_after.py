"""The Retry-After header."""

import time
from email.utils import parsedate_to_datetime


def retry_after_ms(header: str | None, longest_ms: int) -> int | None:
    """Seconds or a date; None when it is neither."""
    if not header:
        return None
    try:
        seconds = float(header) if header[0].isdigit() else parsedate_to_datetime(header).timestamp() - time.time()
    except ValueError:
        return None
    return int(min(longest_ms, max(1, seconds * 1000)))

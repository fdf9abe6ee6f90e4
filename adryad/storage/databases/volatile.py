"""Detection of values that differ on every run, and so cannot identify a write that is repeated."""

import re
import time
from contextlib import suppress
from datetime import datetime
from uuid import UUID

_RECENT_SECONDS = 24 * 3600  # Enough for a time that names no zone.
_UUID = re.compile(r"[0-9a-f]{8}-?[0-9a-f]{4}-?[147][0-9a-f]{3}-?[89ab][0-9a-f]{3}-?[0-9a-f]{12}")


def is_volatile(value: object) -> bool:
    """Whether a value is a random or time-based UUID, or about the present time."""
    if type(value) is str and 16 <= len(value) <= 36:
        if _UUID.fullmatch(value):
            return True
        with suppress(ValueError):
            value = datetime.fromisoformat(value)
    if isinstance(value, datetime):
        with suppress(ValueError, OverflowError, OSError):
            value = value.timestamp()
    if type(value) is int or type(value) is float:
        return time.time() - _RECENT_SECONDS < value < time.time() + _RECENT_SECONDS
    return isinstance(value, UUID) and value.version in (1, 4, 7)

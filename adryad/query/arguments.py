"""Checks of what users give to operators."""

from typing import Any

from adryad.errors import UsageError
from adryad.records.capture import Captured
from adryad.records.functions import refuse_async
from adryad.settings import whole_number


def captured(function: Any, taker: str) -> Captured:
    if not callable(function):
        raise UsageError(f"{taker} takes a function, not {type(function).__name__}: {function!r:.60}")
    refuse_async(function)
    return Captured(function)


def result_type(function: Any) -> type | None:
    """What the function says that it returns. Nothing that affects an answer may rest on this."""
    said = function if isinstance(function, type) else getattr(function, "__annotations__", {}).get("return")
    said = getattr(said, "__origin__", said)
    return said if isinstance(said, type) else None


def partition_count(n: int | None) -> int | None:
    return None if n is None else whole_number(n, "the number of partitions")

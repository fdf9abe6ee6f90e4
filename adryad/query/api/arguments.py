"""Checks of what users give to operators."""

from collections.abc import Iterable
from types import UnionType
from typing import Any

from adryad.errors import UsageError
from adryad.introspection import refuse_async
from adryad.records.pickling.annotations import annotations_of
from adryad.settings import whole_number
from adryad.udf.capture import Captured


def captured(function: Any, taker: str, *, may_await: bool = False) -> Captured:
    if not callable(function):
        raise UsageError(f"{taker} takes a function, not {type(function).__name__}: {function!r:.60}")
    if not may_await:
        refuse_async(function)
    return Captured(function, role="function")


def result_type(function: Any) -> type | None:
    """What the function says that it returns. Nothing that affects an answer may rest on this."""
    said = function if isinstance(function, type) else annotations_of(function).get("return")
    said = getattr(said, "__origin__", said)
    return said if isinstance(said, type) and said is not UnionType else None


def partition_count(n: int | None) -> int | None:
    return None if n is None else whole_number(n, "the number of partitions")


def field_names(names: Any, taker: str) -> tuple[Any, ...]:
    found = (names,) if isinstance(names, str) else tuple(names) if isinstance(names, Iterable) else ()
    if not found or not all(isinstance(name, str) for name in found) or len(set(found)) < len(found):
        raise UsageError(f"{taker} takes a field's name or a list of different ones, not {names!r}")
    return found


def one_character(delimiter: Any) -> str:
    if not isinstance(delimiter, str) or len(delimiter) != 1 or delimiter in '"\r\n':
        raise UsageError(f"the delimiter must be one character, such as ',' or '\\t', not {delimiter!r}")
    return delimiter

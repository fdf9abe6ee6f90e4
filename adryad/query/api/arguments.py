"""Checks of the arguments that users give to `Dataset`'s methods and to readers."""

from collections.abc import Iterable
from types import UnionType
from typing import Any

from adryad.errors import UsageError
from adryad.operators.aggregators.base import Aggregator, Folds
from adryad.records.pickling.annotations import annotations_of
from adryad.settings import whole_number
from adryad.udf.selectors import Selector


def aggregation(
    aggregator: Aggregator[Any] | None, named: dict[str, Aggregator[Any]], value: Selector
) -> tuple[str, Folds]:
    """The name of a call of `aggregate`, and its aggregators, which pick from what `value` picks."""
    if (aggregator is None) == (not named):
        raise UsageError("`aggregate` takes one aggregator, or several by name: aggregate(n=ad.Count(), ...)")
    chosen = [aggregator] if aggregator is not None else list(named.values())
    for each in chosen:
        if not isinstance(each, Aggregator):
            raise UsageError(
                f"expected an aggregator such as `ad.Count()` or `ad.Sum('price')`, not {each!r}"
            )
    name = f"aggregate({', '.join(map(repr, chosen))})"
    return name, tuple(each.picking(each.selector.after(value)) for each in chosen)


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

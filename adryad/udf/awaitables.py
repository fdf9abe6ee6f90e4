"""The check that refuses an awaitable which nobody will await, lest it be taken as true or as a record."""

import functools
from collections.abc import Callable, Iterator, Sequence
from types import CoroutineType
from typing import Any, NoReturn

from adryad.errors import UsageError


def is_awaitable(value: Any) -> bool:
    return hasattr(type(value), "__await__")


def refuse(result: Any, name: str) -> NoReturn:
    if type(result) is CoroutineType:
        result.close()
    raise UsageError(
        f"{name} returned a {type(result).__name__}, which must be awaited. Await it in an `async def`, and "
        "give that to `map`, `flat_map`, `filter` or `map_batches`"
    )


def refuse_among(records: Sequence[Any], name: str) -> None:
    if any(hasattr(kind, "__await__") for kind in set(map(type, records))):
        refuse(next(filter(is_awaitable, records)), name)


def refusing(function: Callable[..., Any], name: str, *, among_items: bool) -> Callable[..., Any]:
    plain: set[type] = set()

    def checked(result: Any) -> Any:
        if type(result) not in plain:
            if is_awaitable(result):
                refuse(result, name)
            plain.add(type(result))
        return result

    def call(*arguments: Any) -> Any:
        return result if type(result := function(*arguments)) in plain else checked(result)

    def call_for_items(*arguments: Any) -> Any:
        if isinstance(result := call(*arguments), list | tuple):
            refuse_among(result, name)
        return map(checked, result) if isinstance(result, Iterator) else result

    return functools.wraps(function, updated=())(call_for_items if among_items else call)

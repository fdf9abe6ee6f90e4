"""The error for several keys given as separate arguments, where one tuple is meant."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, cast

from adryad.errors import UsageError
from adryad.introspection import describe

_KEYS = ("key", "value")


def one_key[F: Callable[..., Any]](function: F) -> F:
    """Decorator for what takes a `key` or a `value`. It explains positional arguments past the last."""
    most = function.__code__.co_argcount

    @wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        if len(arguments) > most:
            raise _too_many(function, arguments)
        return function(*arguments, **keywords)

    return cast("F", checked)


def refuse_as_count(taker: str, key: Any, n: Any) -> None:
    """Refuse a second key in the place of a number of partitions."""
    if isinstance(n, (str, tuple)) or callable(n):
        raise UsageError(
            f"`{taker}` takes one key, and then a whole number of partitions. For several keys, give a "
            f"tuple: {taker}(({_shown([key, n])}))"
        )


def _shown(arguments: Sequence[Any]) -> str:
    return ", ".join(describe(each) if inspect.isroutine(each) else f"{each!r:.60}" for each in arguments)


def _too_many(function: Callable[..., Any], arguments: Sequence[Any]) -> UsageError:
    code = function.__code__
    names = code.co_varnames[: code.co_argcount]
    keywords = code.co_varnames[len(names) :][: code.co_kwonlyargcount]
    taker = type(arguments[0]).__name__ if function.__name__ == "__init__" else function.__name__
    first = next(place for place, name in enumerate(names) if name in _KEYS)
    before = "".join(f"{name}, " for name in names[:first] if name != "self")
    keys, extra = arguments[first:], arguments[len(names) :]
    if "other_key" in names:
        several = f"for each side. For several, give a tuple: {taker}({before}('day', 'page'))"
    else:
        several = f"by position. For several, give a tuple: {taker}({before}({_shown(keys)}))"
    message = f"`{taker}` takes one {names[first]} {several}"
    if keywords:
        named = "".join(f", {name}={_shown([each])}" for name, each in zip(keywords, extra, strict=False))
        message += f". Its options go by keyword: {taker}({before}{_shown(keys[: -len(extra)])}{named})"
    return UsageError(message)

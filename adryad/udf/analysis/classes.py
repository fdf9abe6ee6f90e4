"""The user's classes. A record's class is not known, but it is built in, a library's, or one of these."""

import sys
from collections.abc import Iterator
from functools import lru_cache
from types import FunctionType
from typing import Any

from adryad.introspection import captured_classes, is_user_file, is_user_module

_WRAP_USERS_CODE = ("adryad.map_reduce", "adryad.query.api.dataset")


def is_followed(function: Any) -> bool:
    """Whether the analysis reads it. Libraries are large, and keep caches that would pass for state."""
    path = function.__code__.co_filename if isinstance(function, FunctionType) else None
    return path is not None and (
        is_user_file(path) or function.__globals__.get("__name__") in _WRAP_USERS_CODE
    )


def is_generated(function: Any) -> bool:
    """Whether it is a method that `dataclasses`, `namedtuple` or attrs wrote."""
    code = function.__code__ if isinstance(function, FunctionType) else None
    return (
        code is not None
        and code.co_filename.startswith(("<string>", "<attrs"))
        and (code.co_qualname != function.__qualname__ or code.co_filename != "<string>")
    )


def is_own_module(name: str) -> bool:
    return name == "__main__" or is_user_module(name)


def is_own(cls: type) -> bool:
    return cls in captured_classes or is_own_module(cls.__module__)


def member(cls: type, name: str, default: Any = None) -> Any:
    return next((vars(each)[name] for each in cls.__mro__ if name in vars(each)), default)


@lru_cache(maxsize=1)
def _user_modules(_count: int) -> list[str]:
    return [name for name in list(sys.modules) if is_user_module(name)]


def own_classes() -> Iterator[type]:
    yield from list(captured_classes)
    for name in _user_modules(len(sys.modules)):
        for value in list(getattr(sys.modules.get(name), "__dict__", {}).values()):
            if issubclass(type(value), type) and value.__module__ == name:
                yield value

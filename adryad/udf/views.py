"""Class views: which of the user's classes a function may use through its records, without naming them."""

import inspect
from collections.abc import Collection
from types import FunctionType

from adryad.introspection import is_user_file, is_user_module, travels_by_name
from adryad.udf.analysis.classes import is_generated

# With one of these, a function may use any member.
_BY_ANY_NAME = frozenset({"getattr", "hasattr", "attrgetter", "methodcaller", "eval"})
_MAKES_THE_RECORD = frozenset(
    {"__init__", "__new__", "__post_init__", "__init_subclass__", "__annotate_func__"}
)


def _members(cls: type) -> dict[str, object]:
    bases = [each for each in cls.__mro__ if is_user_module(each.__module__) or not travels_by_name(each)]
    return {
        name: member
        for base in reversed(bases)
        for name, member in vars(base).items()
        if not (inspect.ismemberdescriptor(member) or type(member).__name__ == "_tuplegetter")
    }


def is_named(cls: type, names: Collection[str], pickled: bytes) -> bool:
    """Whether one of its members is mentioned in code, or among the values that the code uses."""
    members = [name for name in _members(cls) if not name.startswith("__")]
    return any(name in names or name.encode() in pickled for name in members)


def is_implied(cls: type, names: Collection[str]) -> bool:
    """Whether its code may run with no mention of it, as `__str__` does."""
    return not _BY_ANY_NAME.isdisjoint(names) or any(
        name.startswith("__")
        and name not in _MAKES_THE_RECORD
        and isinstance(member, FunctionType)
        and _is_written_by_user(inspect.unwrap(member))
        for name, member in _members(cls).items()
    )


def _is_written_by_user(method: FunctionType) -> bool:
    return is_user_file(method.__code__.co_filename) and not is_generated(method)

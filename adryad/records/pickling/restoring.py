"""Unpickling records without running their own code, which might change their fields a second time."""

import copyreg
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import msgspec
from msgspec.structs import astuple, force_setattr

from adryad.records.pickling.classes import cached_by_type

_HOOKS = ("__reduce__", "__reduce_ex__", "__getnewargs_ex__", "__getstate__", "__setstate__")


@cached_by_type
def is_needed(kind: Any) -> bool:
    """Whether plain pickle would lose a Struct's `__dict__`, or run the class's own code.

    A Struct's `__post_init__`, a named tuple's own `__new__`, or the `__setattr__` of a dataclass with slots.
    """
    base: type
    if issubclass(kind, msgspec.Struct):
        base, is_changed = msgspec.Struct, hasattr(kind, "__post_init__") or bool(kind.__dictoffset__)
    elif issubclass(kind, tuple) and hasattr(kind, "_fields"):
        generated = getattr(getattr(kind, "__getnewargs__", None), "__module__", None) == "collections"
        nearest = next(each for each in kind.__mro__ if "__new__" in vars(each))
        base, is_changed = tuple, generated and "_fields" not in vars(nearest)
    elif hasattr(kind, "__dataclass_fields__") and hasattr(kind, "__slots__"):
        base, is_changed = object, type(kind.__setattr__) is FunctionType and kind.__eq__ is not object.__eq__
    else:
        return False
    is_default = all(getattr(kind, name, None) is getattr(base, name, None) for name in _HOOKS)
    return is_changed and is_default and kind not in copyreg.dispatch_table


def with_attributes(record: Any) -> list[Any] | None:
    """For a digest: all of a Struct that holds more than its fields, as its own pickle has only those."""
    if issubclass(kind := type(record), msgspec.Struct) and kind.__dictoffset__ and vars(record):
        return [kind, astuple(record), vars(record)]
    return None


def reduce(record: Any) -> Any:
    """Reduce a record to a call of a function below. Checkpoints hold those functions' names."""
    kind = type(record)
    attributes = vars(record) if kind.__dictoffset__ else None
    if isinstance(record, tuple):
        return _named_tuple, (kind, tuple(tuple.__iter__(record))), attributes or None
    if isinstance(record, msgspec.Struct):
        return _blank_struct, (kind,), (astuple(record), attributes), None, None, _fill_struct
    return *record.__reduce_ex__(5), set_attributes


def set_attributes(record: Any, state: Any) -> None:
    """Set the usual state as pickle does, but without the class's `__setattr__`."""
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    if attributes:
        vars(record).update(attributes)
    for name, value in slots.items():
        object.__setattr__(record, name, value)


def _named_tuple(kind: Any, values: tuple[Any, ...]) -> Any:
    return tuple.__new__(kind, values)


@cache
def _allocator() -> Callable[[type, int], Any]:
    """A way to allocate a Struct: msgspec always runs `__post_init__`, and refuses `object.__new__`."""
    import ctypes

    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_ssize_t)
    return signature(("PyType_GenericAlloc", ctypes.pythonapi))


def _blank_struct(kind: type) -> Any:
    return _allocator()(kind, 0)


def _fill_struct(record: Any, state: tuple[tuple[Any, ...], dict[str, Any] | None]) -> None:
    values, attributes = state
    for name, value in zip(record.__struct_fields__, values, strict=True):
        force_setattr(record, name, value)
    if attributes:
        vars(record).update(attributes)

"""The pickler for functions and classes: cloudpickle, and what it cannot copy."""

import ast
import itertools
import marshal
import sys
from collections.abc import Callable
from enum import Enum
from functools import cached_property
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import msgspec

from adryad.introspection import (
    CACHED_FUNCTION,
    LAZY_IMPORTS,
    reduce_decorated,
    resolve_imports,
    travels_by_name,
)
from adryad.records.pickling import annotations, identities, models, restoring, structs

_HOOK = "__init_subclass__"
DEFINITIONS = (type, FunctionType, ModuleType, CACHED_FUNCTION, cached_property)
SPECIAL = frozenset(
    {*DEFINITIONS, CodeType, itertools.count, msgspec.Meta, *annotations.TYPING_OBJECTS, *LAZY_IMPORTS}
)


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler for code. Anything but a class, a module or one of `SPECIAL` is pickled as usual."""

    @cached_property
    def _typing(self) -> annotations.TypingReducer:
        return annotations.TypingReducer()

    @cached_property
    def _looked_for(self) -> set[type]:
        return set()

    def reduce_identity(self, obj: Any, *, naming: bool) -> Any:
        """Reduce an instance of a type that `identities.may_be_named`."""
        if (kind := type(obj)) not in self._looked_for:
            self._looked_for.add(kind)
            identities.look_in_modules(kind)
        return identities.reduce(obj, naming=naming) if naming or identities.name_of(obj) else NotImplemented

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is CodeType:
            # cloudpickle may drop the file's name, which tracebacks need. Only marshal's version 2 gives
            # repeatable bytes, and that cannot write a slice, so the constants are left to pickle.
            bare = obj.replace(co_consts=(None,) * len(obj.co_consts))
            return _make_code, (marshal.dumps(bare, 2), obj.co_consts)
        if kind is msgspec.Meta:
            return structs.reduce_constraints(obj)
        if kind is itertools.count:
            return reduce_count(obj)
        if kind in LAZY_IMPORTS:
            return _same, (obj.resolve(),)
        if kind in annotations.TYPING_OBJECTS:
            return NotImplemented if _is_importable(obj) else self._typing.reduce(obj)
        if annotations.is_annotate(obj):
            return _same, (annotations.Evaluated(obj),)
        if (reduced := reduce_decorated(obj)) is not NotImplemented:
            return reduced
        if issubclass(kind, type):
            models.complete(obj)
        if kind is FunctionType and not travels_by_name(obj):
            resolve_imports(obj)
            twin = annotations.with_evaluated_annotations(obj) if obj.__annotate__ else obj
            if (reduced := super().reducer_override(twin)) is not NotImplemented:
                _, attributes = reduced[2]
                attributes |= annotations.late_attributes(obj, twin.__annotations__)
            return reduced
        reduced = super().reducer_override(obj)
        return (
            _reduce_class(obj, *reduced)
            if issubclass(kind, type) and reduced is not NotImplemented
            else reduced
        )


def reducer_for(kind: type) -> Callable[[Any], Any] | None:
    """The reducer for a class whose instances pickle would copy wrongly, or not at all."""
    if restoring.is_needed(kind):
        return restoring.reduce
    return (
        models.reduce_validated
        if kind.__name__ == "ValidateCallWrapper" and models.is_pydantics(kind)
        else None
    )


def _is_importable(typing_object: Any) -> bool:
    module, name = (getattr(typing_object, each, None) or "" for each in ("__module__", "__name__"))
    is_copied = module == "__main__" or module in cloudpickle.list_registry_pickle_by_value()
    return not is_copied and getattr(sys.modules.get(module), name, None) is typing_object


def _reduce_class(cls: type, make: Any, arguments: tuple[Any, ...], state: Any = None, *rest: Any) -> Any:
    if state is None:  # A built-in that has no public name.
        return make, arguments
    members = state[0]
    for name in (*annotations.OF_A_CLASS, "__msgspec_cache__", "__slotnames__"):
        members.pop(name, None)
    models.compile_later(members)
    if found := structs.decodable_annotations(cls):
        members["__annotations__"] = found
        if annotate := cls.__annotate__:
            members["__annotate__"] = annotations.Evaluated(annotate, found)
    if structs.is_struct_class(cls):
        if "__match_args__" in members:  # It cannot be set afterwards.
            arguments[3]["__match_args__"] = members.pop("__match_args__")
        arguments = structs.metaclass_for(cls), *arguments[1:]
    elif "__slots__" in vars(cls) and not issubclass(cls, (tuple, Enum)):
        # Without them a copy's instances have a `__dict__`, which the script's class cannot take back.
        arguments[3]["__slots__"] = members.pop("__slots__", vars(cls)["__slots__"])
    if bases := [each for each in cls.__mro__[1:] if _HOOK in vars(each) and not travels_by_name(each)]:
        make, arguments = _make_unhooked, (bases, make, arguments)
    return make, arguments, state, *rest


def reduce_count(counter: itertools.count[Any]) -> Any:
    """Reduce an `itertools.count`. Only its `repr` tells where it stands."""
    return itertools.count, ast.literal_eval(repr(counter).removeprefix("count").replace(")", ",)"))


def _same(value: Any) -> Any:
    return value


def _make_code(bare: bytes, constants: tuple[Any, ...]) -> Any:
    return marshal.loads(bare).replace(co_consts=constants)


def _make_unhooked(bases: list[type], make: Callable[..., type], arguments: tuple[Any, ...]) -> type:
    """Make a class without its bases' hooks, whose work was captured too, and which would meet it empty."""
    hooks = {base: vars(base)[_HOOK] for base in bases if _HOOK in vars(base)}
    for base in hooks:
        delattr(base, _HOOK)
    try:
        return make(*arguments)
    finally:
        for base, hook in hooks.items():
            setattr(base, _HOOK, hook)

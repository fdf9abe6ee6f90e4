"""Pickling `msgspec.Struct` classes, whose fields and options are fixed as the class is made."""

import sys
from functools import partial
from types import BuiltinFunctionType, ModuleType
from typing import Any

import msgspec

from adryad.records.pickling.annotations import annotations_of, type_parameters, with_texts_evaluated

_OPTIONS = [name for name in dir(msgspec.structs.StructConfig) if not name.startswith("_")]


def is_struct_class(cls: Any) -> bool:
    return isinstance(cls, msgspec.StructMeta)


def decodable_annotations(cls: type) -> dict[str, Any]:
    """A class's annotations, with no text left in them if msgspec may decode to it.

    msgspec would look the names up in the class's module, which a worker does not have.
    """
    found = annotations_of(cls)
    scope = dict(getattr(sys.modules.get(cls.__module__), "__dict__", {})) if found else {}
    if not (is_struct_class(cls) or any(map(_is_from_msgspec, scope.values()))):
        return found
    return with_texts_evaluated(found, {**vars(cls), **scope, **type_parameters(cls)})


def _is_from_msgspec(value: Any) -> bool:
    if (kind := type(value)) is ModuleType or kind is BuiltinFunctionType:
        module = vars(value).get("__name__") if kind is ModuleType else value.__module__
        return str(module).partition(".")[0] == "msgspec"
    return issubclass(kind, msgspec.StructMeta)


def declaration(cls: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The keywords of its `class` statement, and how that declares each field."""
    names = cls.__struct_fields__
    defaults = dict(zip(reversed(names), reversed(cls.__struct_defaults__), strict=False))
    encoded = dict(zip(names, cls.__struct_encode_fields__, strict=True))
    fields = {}
    for name in [each for each in annotations_of(cls) if each in encoded]:
        fields[name] = {"name": encoded[name]}
        if type(default := defaults.get(name, msgspec.NODEFAULT)) is msgspec._core.Factory:
            fields[name]["default_factory"] = default.factory
        elif default is not msgspec.NODEFAULT:
            fields[name]["default"] = default
    options = {name: getattr(cls.__struct_config__, name) for name in _OPTIONS}
    options["tag"] = False if options["tag"] is None else options["tag"]
    return options | {"kw_only": not set(fields) <= set(cls.__match_args__)}, fields


def reduce_constraints(meta: msgspec.Meta) -> Any:
    given = {name: value for name, value, *_ in meta.__rich_repr__()}
    return partial(msgspec.Meta, **given), ()


def metaclass_for(cls: Any) -> Any:
    """What makes the class with its fields. Its methods and its fields' types are set afterwards."""
    return partial(_make, type(cls), *declaration(cls), hasattr(cls, "__post_init__"))


def _make(
    metaclass: Any,
    options: dict[str, Any],
    fields: dict[str, Any],
    has_post_init: bool,
    name: str,
    bases: tuple[type, ...],
    members: dict[str, Any],
) -> Any:
    members |= {field: msgspec.field(**declared) for field, declared in fields.items()}
    members["__annotations__"] = dict.fromkeys(fields, Any)
    if has_post_init:  # msgspec keeps the one that it finds now.
        members["__post_init__"] = lambda self: self.__post_init__()
    cls = metaclass(name, bases, members, **options)
    if has_post_init:
        del cls.__post_init__
    return cls

"""Type annotations, as in `schema=` and dataclasses, read as data types."""

import dataclasses
import types
import typing
from contextlib import suppress
from functools import reduce
from typing import Any

from adryad.expressions.datatypes import SAMPLES, DataType, Many, Opaque, Row, Scalar, common


def _bare(annotation: Any) -> Any:
    if typing.get_origin(annotation) is typing.Annotated:
        return _bare(typing.get_args(annotation)[0])
    if isinstance(annotation, typing.TypeAliasType):
        return _bare(annotation.__value__)
    return _bare(annotation.__supertype__) if isinstance(annotation, typing.NewType) else annotation


def without_none(annotation: Any) -> tuple[Any, bool]:
    """An annotation with no alias round it and, if it is `X | None`, as X; and whether it allows None."""
    annotation = _bare(annotation)
    options = typing.get_args(annotation) if isinstance(annotation, types.UnionType) else ()
    others = [each for each in options if each is not types.NoneType]
    return _bare(others[0]) if len(others) == 1 else annotation, len(others) < len(options)


def annotated_fields(dataclass: type) -> list[tuple[dataclasses.Field[Any], Any]]:
    """The fields that a dataclass is made from, each with its annotation. May raise NameError."""
    hints = typing.get_type_hints(dataclass)
    return [(each, hints[each.name]) for each in dataclasses.fields(dataclass) if each.init]


def of_annotation(given: Any, above: tuple[Any, ...] = ()) -> DataType:
    """The type that an annotation declares. It lies inside those `above`, and is opaque where it recurs."""
    annotation, optional = without_none(given)
    if annotation is Any or annotation is object:
        return None
    if any(annotation is each for each in above):
        return Opaque(annotation)
    if isinstance(annotation, type) and annotation in SAMPLES:
        return Scalar(annotation)

    def inner(part: Any) -> DataType:
        return of_annotation(part, (*above, annotation))

    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        with suppress(NameError):
            fields = tuple((field.name, inner(hint)) for field, hint in annotated_fields(annotation))
            return Row("object", fields, optional, annotation)
    origin, args = typing.get_origin(annotation), typing.get_args(annotation)
    if (origin in (list, set) and args) or (origin is tuple and args[1:] == (...,)):
        return Many(origin, inner(args[0]))
    if origin is tuple and args:
        return Row("tuple", tuple(enumerate(map(inner, args))), optional)
    if origin is types.UnionType:
        options = [inner(each) for each in args if each is not types.NoneType]
        if all(isinstance(each, Scalar) for each in options):
            return reduce(common, options)
    return Opaque(origin if origin in (list, dict) else annotation)

"""`schema=`: a dataclass or a dict of types, which names a file's fields and says what they hold."""

import dataclasses
import inspect
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from adryad.errors import DataError, UsageError
from adryad.expressions.annotations import annotated_fields, of_annotation, without_none
from adryad.expressions.datatypes import DataType, Many, Opaque, Row
from adryad.records.batches import Records
from adryad.udf.capture import Captured

SchemaLike = type | Mapping[str, Any]


class Field(NamedTuple):
    """One field of a schema."""

    annotation: Any  # Without its `| None`.
    optional: bool
    has_default: bool

    @property
    def dtype(self) -> DataType:
        dtype = of_annotation(self.annotation)
        return dataclasses.replace(dtype, optional=self.optional) if isinstance(dtype, Row) else dtype


class Schema(NamedTuple):
    """A checked `schema=`. Its records are dicts, unless it has a dataclass."""

    fields: dict[str, Field]
    record_class: type | None

    def records(self, rows: list[dict[str, Any]]) -> Records:
        return [self.record_class(**row) for row in rows] if self.record_class else rows

    def dtype(self) -> DataType:
        """The type of the records that a reader makes with it."""
        fields = tuple((name, field.dtype) for name, field in self.fields.items())
        return _as_read(Row("object" if self.record_class else "dict", fields, cls=self.record_class))

    @property
    def _is_plain(self) -> bool:
        return not self.record_class or _has_plain_fields(self.record_class)

    def narrowed(self, names: Sequence[str]) -> Schema:
        """A schema whose records have at least these fields, and may be dicts."""
        if not set(names) <= self.fields.keys() or not self._is_plain:
            return self
        kept = {name: self.fields[name] for name in self.fields if name in (names or list(self.fields)[:1])}
        return self if any(each.has_default for each in kept.values()) else Schema(kept, None)

    def of_fields(self, names: Collection[str]) -> Schema | None:
        """A schema for dicts of those of these fields that it has. None unless they reach records as read."""
        kept = {name: field for name, field in self.fields.items() if name in names}
        return Schema(kept, None) if kept and self._is_plain else None

    def refuse_others(self, names: Iterable[Any]) -> None:
        if others := [name for name in names if name not in self.fields]:
            raise DataError(
                f"a record has the field {others[0]!r}, which is not in the schema; add it, or drop it"
            )


def field_of(annotation: Any, has_default: bool = False) -> Field:
    return Field(*without_none(annotation), has_default)


def _has_plain_fields(made: Any) -> bool:
    """Whether a dataclass's fields give back just what it was made from."""
    # A frozen dataclass has a `__setattr__` of its own, which its `__init__` goes round.
    access = ("__getattribute__",) + ("__setattr__",) * (not made.__dataclass_params__.frozen)
    hooked = any(hasattr(made, name) for name in ("__post_init__", "__getattr__", "keys"))
    hooked |= any(inspect.isfunction(getattr(made, name)) for name in access)
    held = (inspect.getattr_static(made, x.name, None) for x in dataclasses.fields(made) if x.init)
    hooked |= any(inspect.isdatadescriptor(x) and not inspect.ismemberdescriptor(x) for x in held)
    return not hooked and getattr(getattr(made.__init__, "__code__", None), "co_filename", "") == "<string>"


def _as_read(declared: DataType) -> DataType:
    """The part of a declared type that a reader vouches for: none that the user's own code could change."""
    if isinstance(declared, Many):
        return Many(declared.type, _as_read(declared.of))
    if not isinstance(declared, Row):
        return None if isinstance(declared, Opaque) else declared
    if declared.cls and not _has_plain_fields(declared.cls):
        return None
    return dataclasses.replace(declared, fields=tuple((name, _as_read(x)) for name, x in declared.fields))


def schema_of(given: Any) -> Schema:
    """Check what the user gave as `schema=`."""
    if isinstance(given, Mapping) and given and all(isinstance(name, str) for name in given):
        for name, annotation in given.items():
            if annotation is None or isinstance(annotation, str):
                raise UsageError(f"`schema` must give {name!r} a type, such as int, not {annotation!r}")
        return Schema({name: field_of(annotation) for name, annotation in given.items()}, None)
    if not (isinstance(given, type) and dataclasses.is_dataclass(given)):
        raise UsageError(f"`schema` must be a dataclass, or a dict from field names to types, not {given!r}")
    try:
        declared = annotated_fields(given)
    except NameError as error:
        raise UsageError(
            f"the types of {given.__name__} cannot be found ({error}); import them at the top"
        ) from None
    missing = dataclasses.MISSING
    fields = {
        each.name: field_of(hint, each.default is not missing or each.default_factory is not missing)
        for each, hint in declared
    }
    return Schema(fields, given)


def captured_schema(given: SchemaLike | None) -> Captured | None:
    return None if given is None else Captured(schema_of(given), "the schema")


@dataclasses.dataclass(frozen=True)
class Declared:
    """A reader's schema: as the script holds it to plan with, and captured for the workers."""

    schema: Schema | None
    captured: Captured

    @classmethod
    def of(cls, given: SchemaLike | None) -> Declared | None:
        return None if given is None else cls(schema := schema_of(given), Captured(schema, "the schema"))

    def __reduce__(self) -> tuple[Any, ...]:
        return Declared, (None, self.captured)

    def __hash__(self) -> int:
        return hash(self.captured)

    def as_fingerprinted(self) -> object:
        return self.captured

    def load(self, vertex: int) -> Schema:
        loaded: Schema = self.captured.load(vertex)
        return loaded


def as_dicts(records: Records) -> list[dict[Any, Any]]:
    """Each record's named fields as a dict, for formats that have columns."""
    return records if set(map(type, records)) == {dict} else list(map(_as_dict, records))


def _as_dict(record: Any) -> dict[Any, Any]:
    if isinstance(record, Mapping):
        return dict(record)
    if dataclasses.is_dataclass(record):
        return {each.name: getattr(record, each.name) for each in dataclasses.fields(record)}
    if isinstance(record, tuple) and hasattr(record, "_fields"):
        return dict(zip(record._fields, record, strict=True))
    raise DataError(
        f"the record {record!r:.60} has no named fields. Make it a dict, a dataclass or a named tuple, "
        "as with `select(word=0, count=1)`, or name a tuple's parts with `schema=`"
    )


def _name_parts(schema: Schema, record: Any) -> dict[str, Any]:
    if len(record) != len(schema.fields):
        raise DataError(f"the record {record!r:.60} does not have the schema's {len(schema.fields)} fields")
    return dict(zip(schema.fields, record, strict=True))


def named_by(schema: Schema | None, records: Records) -> list[dict[Any, Any]]:
    """Like `as_dicts`, but a schema names the parts of plain tuples, and any field outside it is refused."""
    if schema and set(map(type, records)) & {tuple, list}:
        records = [_name_parts(schema, each) if type(each) in (tuple, list) else each for each in records]
    rows = as_dicts(records)
    if schema:
        schema.refuse_others(set().union(*rows))
    return rows

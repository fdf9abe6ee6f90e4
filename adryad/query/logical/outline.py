"""`Outline`: a dataset's Arrow schema as far as it is known, and how each kind of step changes it."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa

from adryad.errors import AdryadError
from adryad.expressions.datatypes import DataType, Row, of_value
from adryad.expressions.terms import Term
from adryad.records.arrow_datatypes import to_arrow
from adryad.records.arrow_types import NULL, parts_of
from adryad.storage.formats.parquet import footers
from adryad.storage.formats.schemas import schema_of
from adryad.storage.paths import Location

Fields = dict[str, Any]


class Outline(NamedTuple):
    """The Arrow fields that are known of some records. Through it, no node need import pyarrow."""

    fields: Fields
    is_whole: bool = False  # Whether the records have just these fields.

    @property
    def schema(self) -> Any:
        return pa.schema(self.fields.values())

    def partial(self) -> Outline:
        """After a step that may make any records at all."""
        return Outline(self.fields)

    def picking(self, terms: Mapping[Any, Term | None]) -> Outline:
        """After a step that makes a dict of these expressions."""
        return Outline(_picked(terms, self.fields), True)

    def adding(self, terms: Mapping[Any, Term | None]) -> Outline:
        return Outline(self.fields | _picked(terms, self.fields))

    def typed(self, dtype: DataType) -> Outline:
        """For records of this data type. Fields that have no type from their source get the usual one."""
        if not isinstance(dtype, Row) or dtype.form != "dict":
            return self.partial()
        typed = {name: each for name, each in self.fields.items() if each.type != NULL}
        return Outline(
            {str(x): typed.get(x) or pa.field(str(x), to_arrow(each)) for x, each in dtype.fields}, True
        )

    def filled_in(self, infer: Callable[[], DataType]) -> Outline:
        """The same fields. Those with no type get one from `infer`, which is called only for their sake."""
        if not (self.is_whole and any(each.type == NULL for each in self.fields.values())):
            return self
        known = self.typed(infer()).fields
        return Outline({name: known.get(name, each) for name, each in self.fields.items()}, True)

    def as_declared(self, result_type: type | None) -> Outline:
        """After a function whose result has this annotation."""
        if dataclasses.is_dataclass(result_type):
            with suppress(AdryadError):
                usual = _usual_fields(schema_of(result_type).fields)
                return Outline({name: self.fields.get(name, each) for name, each in usual.items()}, True)
        return self.partial()

    @staticmethod
    def of_all(inputs: Sequence[Outline]) -> Outline:
        return Outline(_merged([x.fields.values() for x in inputs]), all(x.is_whole for x in inputs))

    @staticmethod
    def of_schema(schema: Any) -> Outline:
        return Outline(parts_of(schema), True)

    @staticmethod
    def of_files(location: Location, format: Any, is_whole: bool, infer: Callable[[], DataType]) -> Outline:
        stored = {}
        if format.name == "read_parquet":
            storage = location.storage.fresh()
            listed = location.files(storage)
            folders = {
                x: of_value(y) for file in listed for x, y in file.notes.fields.items() if y is not None
            }
            stored = _merged([each.schema for each in footers.of(storage, listed)])
            stored |= {
                name: pa.field(name, to_arrow(dtype)) for name, dtype in folders.items() if name not in stored
            }
            if not format.schema:
                names = format.columns or stored
                return Outline({x: stored.get(x) or pa.field(x, NULL) for x in names}, is_whole)
        if not (declared := getattr(format, "schema", None)):
            return Outline({}).typed(infer() if format.name == "read_csv" else None)
        fields = {
            name: stored[name] if name in stored and _is_like(stored[name].type, x.type) else x
            for name, x in _usual_fields(declared.schema.fields).items()
        }
        return Outline(fields, is_whole)


def _usual_fields(declared: Mapping[str, Any]) -> Fields:
    return {name: pa.field(name, to_arrow(each.dtype)) for name, each in declared.items()}


def _picked(terms: Mapping[Any, Term | None], fields: Fields) -> Fields:
    def field(name: str, term: Term | None) -> Any:
        found: Any = None
        known = fields
        for part in (term and term.path) or ():
            if isinstance(part, str) or found is not None:  # A position at the start picks a side of a join.
                found = known.get(str(part))
                known = parts_of(found.type) if found and pa.types.is_struct(found.type) else {}
        return pa.field(name, NULL) if found is None else found.with_name(name)

    return {str(name): field(str(name), term) for name, term in terms.items()}


def _is_like(stored: Any, usual: Any) -> bool:
    """Whether a schema leaves the values of such a column as they are."""
    families = pa.types.is_integer, pa.types.is_floating, pa.types.is_temporal, pa.types.is_nested
    return usual == NULL or any(is_one(stored) and is_one(usual) for is_one in families)


def _merged(schemas: list[Any]) -> Fields:
    """Where two types clash, the first stands."""
    merged: Fields = {}
    for field in (field for schema in schemas for field in schema):
        if (known := merged.setdefault(field.name, field)) != field:
            with suppress(pa.ArrowException):
                both = [pa.schema([known]), pa.schema([field])]
                merged[field.name] = pa.unify_schemas(both, promote_options="permissive").field(0)
    return merged

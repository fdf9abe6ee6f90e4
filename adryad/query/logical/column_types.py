"""The Arrow types that a plan's fields had at their source, for a writer to keep where the values still fit.

Records do not carry types, so a field is followed by its name, and through what `select` renames. The writer
checks every value, so a wrong guess here changes none.
"""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

import pyarrow as pa

from adryad.errors import AdryadError
from adryad.expressions.datatypes import DataType, Many, Row, Scalar, of_value
from adryad.expressions.terms import Term
from adryad.query.logical import deferred, files, joins, keyed, recordwise, sources
from adryad.query.logical.plan import Node, fold
from adryad.query.logical.record_kinds import PASSING, RecordTypes
from adryad.records.arrow_types import DIGITS, NULL, parts_of
from adryad.storage.formats.parquet import footers
from adryad.storage.formats.parquet.writing import usual_type
from adryad.storage.formats.schemas import schema_of

Fields = dict[str, Any]


class Outline(NamedTuple):
    fields: Fields
    is_whole: bool = False  # Whether the records have just these fields.

    @property
    def schema(self) -> Any:
        return pa.schema(self.fields.values())


def outline_of(plan: Node) -> Outline:
    dtypes = RecordTypes()

    def visit(current: Node, inputs: list[Outline]) -> Outline:
        with suppress(AdryadError, OSError):  # For the job to report, unless it has no need of that source.
            return _outline(current, inputs, dtypes)
        return Outline({})

    return fold([plan], visit)[0]


def _outline(current: Node, inputs: list[Outline], dtypes: RecordTypes) -> Outline:
    operation, given = current.operation, current.arguments
    if operation is sources.from_iterable:
        return Outline(parts_of(schema), True) if (schema := current["packed"].columns) else Outline({})
    if operation is files.read:
        return _read(current, dtypes)
    if not inputs:
        return _known(dtypes.of(current), {})
    fields = _merged([each.fields.values() for each in inputs])
    is_whole = all(each.is_whole for each in inputs)
    if operation in PASSING or operation is deferred.persist:
        return Outline(fields, is_whole)
    if operation is joins.join and given["how"] in ("semi", "anti"):
        return inputs[0]
    if operation is recordwise.select:
        return Outline(
            _picked(dict(zip(given["names"], (x.term for x in given["values"].part), strict=True)), fields),
            True,
        )
    if operation is keyed.aggregate and (shape := given["shape"]).names:
        results = [each.selector.term if each.returns_a_value else None for each in given["folds"]]
        fields |= _picked(dict(zip(shape.names, results, strict=True)), fields)
        return _known(dtypes.of(current), fields)
    if not (run := given.get("run") or ((given["step"],) if "step" in given else ())):
        return Outline(fields)
    outline = Outline(fields, is_whole)
    for step in run:
        outline = _step(step, outline)
    if not (outline.is_whole and any(each.type == NULL for each in outline.fields.values())):
        return outline
    known = _known(dtypes.of(current), outline.fields).fields
    return Outline({name: known.get(name, each) for name, each in outline.fields.items()}, True)


def _step(step: recordwise.Step, before: Outline) -> Outline:
    if step.kind == "filter":
        return before
    if step.kind == "map" and step.term and step.term.op == "dict":
        return Outline(_picked(step.term.parts, before.fields), True)
    if dataclasses.is_dataclass(step.result_type):
        with suppress(AdryadError):
            declared = schema_of(step.result_type).fields
            return Outline(
                {
                    x: before.fields.get(x) or pa.field(x, usual_type(y.annotation))
                    for x, y in declared.items()
                },
                True,
            )
    return Outline(before.fields)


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


def _type_of(dtype: DataType) -> Any:
    if isinstance(dtype, Many):
        return pa.list_(_type_of(dtype.of))
    if not isinstance(dtype, Scalar):
        return NULL
    return (
        pa.decimal128(DIGITS, dtype.scale)
        if dtype.type is Decimal and dtype.scale in range(DIGITS)
        else usual_type(dtype.type)
    )


def _known(dtype: DataType, fields: Fields) -> Outline:
    """Fields that have no type from their source get the usual one for their data type."""
    if not isinstance(dtype, Row) or dtype.form != "dict":
        return Outline(fields)
    typed = {name: each for name, each in fields.items() if each.type != NULL}
    return Outline(
        {str(x): typed.get(x) or pa.field(str(x), _type_of(each)) for x, each in dtype.fields}, True
    )


def _read(current: Node, dtypes: RecordTypes) -> Outline:
    format, stored = current["format"], {}
    if format.name == "read_parquet":
        storage = current["location"].storage.fresh()
        listed = current["location"].files(storage)
        folders = {x: of_value(y) for file in listed for x, y in file.notes.fields.items() if y is not None}
        stored = _merged([each.schema for each in footers.of(storage, listed)])
        stored |= {
            name: pa.field(name, _type_of(dtype)) for name, dtype in folders.items() if name not in stored
        }
        if not format.schema:
            names = format.columns or stored
            return Outline({x: stored.get(x) or pa.field(x, NULL) for x in names}, not current["with_path"])
    if not (declared := getattr(format, "schema", None)):
        return _known(dtypes.of(current), {}) if format.name == "read_csv" else Outline({})
    usual = {
        name: pa.field(name, usual_type(each.annotation)) for name, each in declared.schema.fields.items()
    }
    fields = {
        name: stored[name] if name in stored and _is_like(stored[name].type, x.type) else x
        for name, x in usual.items()
    }
    return Outline(fields, not current["with_path"])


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

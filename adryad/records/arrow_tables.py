"""Conversion of Python columns to Arrow tables, in the types that they had or were given."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from adryad.errors import DataError
from adryad.records.arrow_arrays import UNFIT, column_of
from adryad.records.arrow_casts import as_field
from adryad.records.arrow_types import parts_of, stored_fields
from adryad.records.batches import Records


def unfit(name: Any, why: object, what: str) -> DataError:
    return DataError(f"the field {name!r} does not fit one {what} column: {why}. Convert it first")


def as_found(columns: Mapping[Any, Records], like: Any, what: str) -> Any:
    """A table whose types say what the values need. `like` is a schema."""
    known, made = parts_of(like), []
    for name, values in columns.items():
        try:
            made.append(column_of(str(name), values, known.get(str(name))))
        except UNFIT as error:
            raise unfit(name, error, what) from None
    return pa.table([array for _, array in made], schema=pa.schema([field for field, _ in made]))


def table_of(columns: Mapping[Any, Records], like: Any = ()) -> Any:
    table = as_found(columns, like, "Arrow")
    known = parts_of(stored_fields([x for x in table.schema if x.name in parts_of(like)], like, False))
    return in_schema(table, pa.schema([known.get(x.name, x) for x in table.schema]), len(table), "Arrow")


def in_schema(table: Any, schema: Any, length: int, what: str) -> Any:
    """Cast a table to a schema, with nulls for the columns that it lacks. `what` names the format."""
    if table.schema == schema:
        return table
    names, columns = set(table.column_names), []
    for field in schema:
        chunks = table[field.name].chunks if field.name in names else [pa.nulls(length)]
        try:
            columns.append(pa.chunked_array([as_field(each, field) for each in chunks], field.type))
        except UNFIT as error:
            raise unfit(field.name, error, what) from None
    return pa.table(columns, schema=schema)

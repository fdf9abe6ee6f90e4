"""Writing Parquet, through pyarrow."""

import dataclasses
import datetime
import typing
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import chain
from typing import Any, BinaryIO, Self

import pyarrow as pa
import pyarrow.parquet as pq

from adryad.errors import DataError, UsageError
from adryad.records.batches import Records
from adryad.records.tabular import dict_columns
from adryad.storage.formats import OutputFormat, PartWriter
from adryad.storage.schemas import as_dicts, field_of, named_by, schema_of
from adryad.vertex.attempt import current

ROW_GROUP_BYTES = 32 << 20
_TYPES = {
    str: pa.string(),
    int: pa.int64(),
    float: pa.float64(),
    bool: pa.bool_(),
    bytes: pa.binary(),
    datetime.date: pa.date32(),
    datetime.time: pa.time64("us"),
    datetime.timedelta: pa.duration("us"),
    # The values say which time zone, or how many digits.
    **dict.fromkeys([datetime.datetime, Decimal, list, dict, Any, object], pa.null()),
}
_PLAIN: dict[type, Any] = {kind: _TYPES[kind] for kind in (str, int, float, bool)}
_is = pa.types
_WIDENINGS = {
    _is.is_integer: (_is.is_integer, _is.is_floating, _is.is_decimal),
    _is.is_string: (_is.is_large_string, _is.is_dictionary),
    _is.is_binary: (_is.is_large_binary, _is.is_fixed_size_binary),
    **{
        same: (same,)
        for same in (_is.is_floating, _is.is_decimal, _is.is_timestamp, _is.is_time, _is.is_duration)
    },
}


def arrow_type(kind: Any) -> Any:
    kind = field_of(kind).kind
    if isinstance(kind, pa.DataType):
        return kind
    if typing.get_origin(kind) is list:
        return pa.list_(arrow_type(typing.get_args(kind)[0]))
    if dataclasses.is_dataclass(kind):
        return pa.struct({name: arrow_type(field.kind) for name, field in schema_of(kind).fields.items()})
    if (typing.get_origin(kind) or kind) not in _TYPES:
        raise UsageError(f"Parquet has no type for {kind!r}; give a pyarrow type for that field")
    return _TYPES[typing.get_origin(kind) or kind]


@dataclass(frozen=True)
class ParquetOutput(OutputFormat):
    compression: str
    schema: Any

    name = "write_parquet"
    suffix = ".parquet"
    rewrites = True

    def load(self, vertex: int) -> Self:
        return replace(self, schema=self.schema and self.schema.load(vertex))

    def first_schema(self, omitted: Sequence[str]) -> Any:
        fields = self.schema.fields if self.schema else {}
        return pa.schema(
            {name: arrow_type(field.kind) for name, field in fields.items() if name not in omitted}
        )

    def prepare(self, records: Records, schema: Any) -> tuple[Any, Any]:
        rows = named_by(self.schema, records)
        if not any(rows) and not schema:
            raise DataError("a record with no fields cannot be a row of Parquet; give it one")
        arrays = {}
        for name, values in dict_columns(rows).items():
            declared = arrow_type(self.schema.fields[name].kind) if self.schema else pa.null()
            arrays[str(name)] = _array(name, values, declared)
        table = pa.table(arrays)
        if table.schema == schema:
            return table, schema
        wider = self.unify([schema, table.schema])
        return _in_schema(table, wider, len(rows)), wider

    def unify(self, schemas: Sequence[Any]) -> Any:
        try:
            wider = pa.unify_schemas(schemas, promote_options="permissive")
            for field in chain.from_iterable(set(schemas)):
                _check_widens(field.type, wider.field(field.name).type, field.name)
            return wider
        except (pa.ArrowException, TypeError) as error:
            raise DataError(
                f"a column must hold one type ({error}); convert it, or use `write_table`"
            ) from None

    @contextmanager
    def part(self, file: BinaryIO, schema: Any) -> Iterator[PartWriter]:
        held: list[Any] = []
        held_bytes, room = 0, min(ROW_GROUP_BYTES, current().memory // 4)

        def write(table: Any) -> None:
            nonlocal held_bytes
            held.append(table)
            if (held_bytes := held_bytes + table.nbytes) >= room:
                flush()

        def flush() -> None:
            nonlocal held_bytes
            if held:
                writer.write_table(pa.concat_tables(held))
            held.clear()
            held_bytes = 0

        with pq.ParquetWriter(file, schema, compression=self.compression) as writer:
            yield write
            flush()

    def reread(self, file: BinaryIO, schema: Any, wider: Any) -> Iterator[Any]:
        for batch in pq.ParquetFile(file).iter_batches(use_threads=False):
            yield _in_schema(pa.Table.from_batches([batch]), wider, len(batch))


def _unpacked(value: Any) -> Any:
    if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
        value = as_dicts([value])[0]
    if isinstance(value, Mapping):
        return {name: _unpacked(each) for name, each in value.items()}
    return list(map(_unpacked, value)) if isinstance(value, (list, tuple)) else value


def _array(name: Any, values: Records, declared: Any) -> Any:
    kinds = set(map(type, values)) - {type(None)}
    try:
        # pyarrow would bend some of these to fit the first value, such as a datetime to a date.
        if (
            {datetime.date, datetime.datetime} <= kinds
            or {str, bytes} <= kinds
            or (bool in kinds and len(kinds) > 1)
        ):
            raise TypeError(f"it mixes {' and '.join(sorted(kind.__name__ for kind in kinds))}")
        if (
            datetime.datetime in kinds
            and len({getattr(each, "tzinfo", 0) is None for each in values if each}) > 1
        ):
            raise TypeError("it mixes times with and without a time zone")
        if len(kinds) == 1 and (plain := _PLAIN.get(next(iter(kinds)))) and declared in (plain, pa.null()):
            return pa.array(values, plain)  # Naming the type saves a pass.
        array = pa.array(values if kinds <= _TYPES.keys() - {list, dict} else list(map(_unpacked, values)))
        if declared == pa.null() or array.type == declared:
            return array
        _check_widens(array.type, declared, name)
        return array if ": null" in str(declared) else array.cast(declared)  # `unify` fills in open types.
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise DataError(
            f"the field {name!r} does not fit one Parquet column: {error}. Convert it first"
        ) from None


def _check_widens(kind: Any, wider: Any, name: str) -> None:
    """pyarrow would also cast text to numbers and times to dates, and drop fields."""
    if pa.types.is_null(kind) or pa.types.is_null(wider) or kind == wider:
        return
    if pa.types.is_struct(kind) and pa.types.is_struct(wider):
        for field in kind:
            if wider.get_field_index(field.name) < 0:
                raise TypeError(f"{name}.{field.name} is not in the schema")
            _check_widens(field.type, wider.field(field.name).type, f"{name}.{field.name}")
    elif hasattr(kind, "value_type") and hasattr(wider, "value_type"):
        _check_widens(kind.value_type, wider.value_type, name)
    elif not any(is_one(kind) and any(is_a(wider) for is_a in to) for is_one, to in _WIDENINGS.items()):
        raise TypeError(f"{name} is both {kind} and {wider}")


def _in_schema(table: Any, schema: Any, length: int) -> Any:
    try:
        columns = [
            table[f.name].cast(f.type) if f.name in table.column_names else pa.nulls(length, f.type)
            for f in schema
        ]
    except pa.ArrowException as error:
        raise DataError(f"a column's values do not fit one type ({error}); convert them first") from None
    return pa.table(columns, schema=schema)

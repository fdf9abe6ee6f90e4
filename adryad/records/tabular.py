"""Conversion of record lists to and from NumPy arrays, pandas frames and Arrow tables."""

import importlib
import sys
from collections.abc import Mapping
from datetime import time, timedelta
from numbers import Number
from typing import Any

from adryad import nanoseconds
from adryad.errors import UsageError
from adryad.records.batches import Records
from adryad.records.fields import columns_of

_PACKAGES = {"numpy": "numpy", "pandas": "pandas", "arrow": "pyarrow"}


def library(format: str) -> Any:
    """Import the package behind a batch format."""
    if format not in _PACKAGES:
        raise UsageError(f"format must be 'list', 'numpy', 'pandas' or 'arrow', not {format!r}")
    try:
        return importlib.import_module(_PACKAGES[format])
    except ImportError:
        raise UsageError(
            f"this needs {_PACKAGES[format]}: install it, or adryad's extra [{format}]"
        ) from None


def to_table(records: Records, format: str, like: Any = ()) -> Any:
    """Records in a batch format. `like` has Arrow fields whose types to keep, where the values fit them."""
    if format == "list":
        return records
    module, columns = library(format), columns_of(records)
    if format == "numpy":
        if columns is None or isinstance(records[0], tuple):
            return _array(module, records)
        return {name: _array(module, values) for name, values in columns.items()}
    if columns is None and isinstance(records[0], (tuple, list)):
        width = max(map(len, records))
        columns = {
            place: [each[place] if place < len(each) else None for each in records] for place in range(width)
        }
    columns = {"value": records} if columns is None else columns
    if format == "pandas":
        columns = {name: _for_pandas(module, values) for name, values in columns.items()}
        # pandas would turn whole numbers into floats, and None into NaN, in just the batches with a None.
        with_none = {name for name, values in columns.items() if any(value is None for value in values)}
        return module.DataFrame(
            {k: module.Series(v, dtype=object) if k in with_none else v for k, v in columns.items()}
        )
    from adryad.records.arrow_tables import table_of

    return table_of(columns, like)


def _for_pandas(pandas: Any, values: Records) -> Records:
    """The values with pandas' own types for times with nanoseconds, which it would otherwise drop."""

    def own(value: Any) -> Any:
        if type(value) not in (nanoseconds.NanoDatetime, nanoseconds.NanoTimedelta):
            return value
        plain, rest = nanoseconds.split(value)
        cls = pandas.Timedelta if type(value) is nanoseconds.NanoTimedelta else pandas.Timestamp
        return cls(plain) + pandas.Timedelta(rest)

    return values if set(map(type, values)).isdisjoint(nanoseconds.TYPES) else list(map(own, values))


def _array(numpy: Any, values: Records) -> Any:
    try:
        array = numpy.asarray(values)
    except ValueError:  # Of uneven lengths.
        return numpy.fromiter(values, dtype=object)
    # NumPy would turn the numbers in ("a", 1) into text.
    is_text = array.dtype.kind in "US" and not all(isinstance(value, (str, bytes)) for value in values)
    return numpy.asarray(values, dtype=object) if is_text else array


def from_table(table: Any) -> Any:
    """An iterable of the records in whatever a batch function returned."""
    if isinstance(table, Mapping):
        return [
            dict(zip(table, row, strict=True)) for row in zip(*map(from_table, table.values()), strict=True)
        ]
    if hasattr(table, "to_pylist"):
        _refuse_repeated(getattr(table, "column_names", []))
        if not is_table(table):
            return table.to_pylist()
        from adryad.records.arrow_values import records_of

        return records_of(table)
    if _is_a(table, "polars", "DataFrame", "LazyFrame"):
        return from_table(table.lazy().collect().to_dict())
    if _is_a(table, "polars", "Series"):
        return _polars_values(table)
    if _is_a(table, "pandas", "DataFrame"):
        frame = table.reset_index() if any(table.index.names) else table
        names, columns = frame.columns.tolist(), [_pandas_values(column) for _, column in frame.items()]
        _refuse_repeated(names)
        return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
    if _is_a(table, "pandas", "Series"):
        return _pandas_values(table)
    return table.tolist() if getattr(table, "ndim", None) == 1 else table


def is_table(value: object) -> bool:
    """Whether a value is a frame or a column, whose iterator would not give plain records."""
    return (
        _is_a(value, "pandas", "DataFrame", "Series")
        or _is_a(value, "polars", "DataFrame", "LazyFrame", "Series")
        or _is_a(value, "pyarrow", "Table", "RecordBatch", "Array", "ChunkedArray")
    )


def arrow_schema(value: Any) -> Any:
    return value.schema.remove_metadata() if _is_a(value, "pyarrow", "Table", "RecordBatch") else None


def _is_a(value: object, package: str, *classes: str) -> bool:
    module = sys.modules.get(package)
    return isinstance(value, tuple(getattr(module, name, ()) for name in classes))


def _refuse_repeated(names: Records) -> None:
    if len(set(names)) < len(names):
        raise UsageError(f"a column's name is repeated in {names!r:.200}; rename one")


def _polars_values(column: Any) -> Records:
    """Polars drops nanoseconds, so they are put back from the counts that it stores."""

    def exact(value: Any, count: Any, dtype: Any) -> Any:
        if isinstance(value, list):
            return [exact(*pair, dtype.inner) for pair in zip(value, count, strict=True)]
        if isinstance(value, dict):
            return {x.name: exact(value[x.name], count[x.name], x.dtype) for x in dtype.fields}
        if value is None or not (isinstance(value, time) or getattr(dtype, "time_unit", None) == "ns"):
            return value
        plain = timedelta(microseconds=count // 1000) if isinstance(value, timedelta) else value
        return nanoseconds.joined(plain, count % 1000)

    values: Records = column.to_list()
    if not any(mark in str(column.dtype) for mark in ("time_unit='ns'", "Time")):
        return values
    return [exact(*pair, column.dtype) for pair in zip(values, column.to_physical().to_list(), strict=True)]


def _pandas_values(column: Any) -> Records:
    """A pandas column's values, with None where missing. NaN is a value among numbers, but not among text."""
    numpy = library("numpy")
    values: Records = column.tolist()
    keeps_nan = column.dtype.kind in "fc"
    if column.dtype == object:
        values = [
            each.item() if isinstance(each, numpy.generic) and each.dtype.kind in "biuf" else each
            for each in values
        ]
        keeps_nan = not any(isinstance(each, str) for each in values)
    for place in numpy.flatnonzero(column.isna()).tolist():
        if not (keeps_nan and isinstance(values[place], Number)):
            values[place] = None
    return values

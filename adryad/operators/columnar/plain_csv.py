"""Parses CSV into columns with Arrow, where that surely reads it as `read_csv` does."""

import datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from adryad.expressions.datatypes import Row
from adryad.records.arrow_datatypes import ARROW_TYPES
from adryad.storage.formats.csv.layout import Layout
from adryad.storage.formats.csv.records import Converter

_FIRST_DAY = (datetime.date.min - datetime.date(1970, 1, 1)).days


def parsed(passage: str, layout: Layout, converter: Converter, dtype: Row) -> list[Any] | None:
    """A column for each field. None, or Arrow's error, where there is any doubt."""
    columns = converter.plain_columns()
    if (
        columns is None
        or converter.may_unguard(passage)
        or layout.dialect.may_swallow_rows(passage)
        or [(name, each.annotation) for name, (_, each) in columns.items()]
        != [(name, getattr(each, "type", None)) for name, each in dtype.fields]
    ):
        return None
    data, types = passage.encode(), {each.annotation for _, each in columns.values()}
    # Arrow would read hexadecimal numbers, and drop a mark that is not at the top of the file.
    if (
        passage[0] == "\ufeff"
        or "\0" in passage
        or (int in types and any(x in data and b"0" + x in data for x in (b"x", b"X")))
    ):
        return None
    quote = layout.dialect.quote
    table = pyarrow.csv.read_csv(
        pa.py_buffer(data),
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(data) + 1, column_names=list(map(str, range(len(layout.names))))
        ),
        pyarrow.csv.ParseOptions(
            delimiter=layout.dialect.delimiter,
            quote_char=quote or False,
            newlines_in_values=bool(quote and quote in passage),
        ),
        pyarrow.csv.ConvertOptions(
            check_utf8=False,
            null_values=[""],
            include_columns=[str(place) for place, _ in columns.values()],
            column_types={str(place): ARROW_TYPES[each.annotation] for place, each in columns.values()},
        ),
    )
    if not len(table) or (converter.keeps_blank_rows and len(layout.names) == 1):
        return None
    arrays, fields = table.columns, [each for _, each in columns.values()]
    if any(each.null_count and not field.optional for each, field in zip(arrays, fields, strict=True)):
        return None
    if not any(field.annotation is not str and not field.optional for field in fields) and _may_be_blank(
        arrays
    ):
        return None
    if any(
        field.annotation is float and not _are_finite(each)
        for each, field in zip(arrays, fields, strict=True)
    ):
        return None
    if any(
        field.annotation is datetime.date and _too_early(each)
        for each, field in zip(arrays, fields, strict=True)
    ):
        return None
    return [
        _none_if_empty(each) if field.annotation is str and field.optional else each
        for each, field in zip(arrays, fields, strict=True)
    ]


def _may_be_blank(arrays: list[Any]) -> bool:
    """Whether a row may be all spaces and delimiters, which is no record."""
    blank = None
    for array in arrays:
        if array.type == pa.string():
            found = pc.or_(pc.utf8_is_space(array), pc.invert(pc.binary_length(array).cast(pa.bool_())))
        else:
            found = array.is_null()
        blank = found if blank is None else pc.and_(blank, found)
        if not pc.any(blank).as_py():
            return False
    return True


def _are_finite(array: Any) -> bool:
    return pc.all(pc.is_finite(array)).as_py() is not False


def _too_early(array: Any) -> bool:
    return bool((pc.min(array.cast(pa.int32())).as_py() or 0) < _FIRST_DAY)


def _none_if_empty(array: Any) -> Any:
    return pc.if_else(pc.binary_length(array).cast(pa.bool_()), array, pa.nulls(len(array), pa.string()))

"""Transposes records that have named fields into a list for each field."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain
from operator import itemgetter
from typing import Any

from adryad.records.batches import Records


def dict_columns(rows: Records) -> dict[Any, Records]:
    """A list for each key that any row has, with None where a row lacks it."""
    if set(map(type, rows)) == {dict} and len(set(map(len, rows))) == 1:
        with suppress(KeyError):  # As many keys, and none missing, are the same keys.
            return {name: list(map(itemgetter(name), rows)) for name in rows[0]}
    return {name: [row.get(name) for row in rows] for name in dict.fromkeys(chain.from_iterable(rows))}


def columns_of(records: Records) -> dict[Any, Records] | None:
    """A list for each field that any record has, if the records have named fields."""
    first = records[0] if records else {}
    if isinstance(first, Mapping):
        return dict_columns(records)
    if dataclasses.is_dataclass(first):
        names = [field.name for field in dataclasses.fields(first)]
    elif isinstance(first, tuple) and hasattr(first, "_fields"):
        names = list(first._fields)
    else:
        return None
    return {name: [getattr(each, name) for each in records] for name in names}

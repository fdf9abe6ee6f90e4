"""Schema merging: the columns of a read's Parquet files, from their footers, before a job starts."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import repeat
from typing import Any, NamedTuple

from adryad.errors import DataError
from adryad.expressions.datatypes import DataType
from adryad.records.arrow_datatypes import from_arrow
from adryad.storage.filesystems.access import Storage
from adryad.storage.filesystems.urls import is_url
from adryad.storage.formats.parquet.files import ParquetFile, opened
from adryad.storage.paths import File

AT_ONCE = 16
MOST_REMEMBERED = 100_000


class Footer(NamedTuple):
    schema: Any
    dtypes: dict[str, DataType]


# Checking a query, planning it and typing its output each ask. Files with the same columns share one answer.
_by_version: dict[tuple[str, int, str], Footer] = {}
_by_columns: dict[bytes, Footer] = {}


def of(storage: Storage, files: Sequence[File]) -> list[Footer]:
    """The distinct footers of the files, in order. A bad file is for the job to report."""
    groups = written_together(files)
    with ThreadPoolExecutor(AT_ONCE) as pool:
        found = (pool.map if is_url(files[0].path) else map)(_first, repeat(storage), groups)
        return list({id(each): each for each in found if each}.values())


def written_together(files: Sequence[File]) -> list[list[File]]:
    """The files in groups that share their columns, as the parts of one of adryad's outputs do."""
    groups: dict[str, list[File]] = {}
    for file in files:
        groups.setdefault(file.notes.output or file.path, []).append(file)
    return list(groups.values())


def _first(storage: Storage, alike: list[File]) -> Footer | None:
    for file in alike:
        if known := _by_version.get(version := (file.path, file.size, repr(file.version))):
            return known
        with suppress(DataError, FileNotFoundError, PermissionError), opened(storage, file) as parquet:
            if max(len(_by_version), 100 * len(_by_columns)) >= MOST_REMEMBERED:
                _by_version.clear()
                _by_columns.clear()
            footer = Footer(parquet.schema, dtypes_in(parquet))
            footer = _by_columns.setdefault(
                footer.schema.serialize().to_pybytes() + repr(footer.dtypes).encode(), footer
            )
            if file.version is not None:
                _by_version[version] = footer
            return footer
    return None


def dtypes_in(parquet: ParquetFile) -> dict[str, DataType]:
    return {x.name: None if parquet.is_int96(x.name) else from_arrow(x.type) for x in parquet.schema}

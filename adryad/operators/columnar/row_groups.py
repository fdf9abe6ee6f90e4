"""Parquet row groups as batches that hold no data: a query names them, and DuckDB reads them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from adryad.expressions.datatypes import DataType
from adryad.records.batches import Records, TypedBatch


@dataclass
class RowGroup(TypedBatch):
    """Rows of a Parquet file, which DuckDB reads for itself, several times sooner than through Arrow."""

    select: str
    rows: range
    nbytes: int
    dtype: DataType
    read: Iterator[Records] = field(compare=False)

    def __len__(self) -> int:
        return len(self.rows)

    def records(self) -> Iterator[Records]:
        return self.read


def selects(groups: list[RowGroup]) -> Iterator[str]:
    """A SELECT for each run of adjacent groups."""
    start = groups[0].rows.start
    for group, following in zip(groups, [*groups[1:], None], strict=True):
        if not following or (following.select, following.rows.start) != (group.select, group.rows.stop):
            yield f"{group.select} WHERE file_row_number >= {start} AND file_row_number < {group.rows.stop}"
            start = following.rows.start if following else 0

"""Rows of Parquet that a query names, and does not hold."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from adryad.expressions.datatypes import DataType
from adryad.records.batches import Block, Records


@dataclass
class RowGroup(Block):
    """Rows of a Parquet file, which DuckDB reads for itself, several times sooner than through Arrow."""

    select: str
    rows: range
    nbytes: int
    read: Iterator[Records] = field(compare=False)

    def __len__(self) -> int:
        return len(self.rows)

    def records(self, dtype: DataType) -> Iterator[Records]:
        return self.read


def selects(groups: list[RowGroup]) -> Iterator[str]:
    start = groups[0].rows.start
    for group, following in zip(groups, [*groups[1:], None], strict=True):
        if not following or (following.select, following.rows.start) != (group.select, group.rows.stop):
            yield f"{group.select} WHERE file_row_number >= {start} AND file_row_number < {group.rows.stop}"
            start = following.rows.start if following else 0

"""Files as blocks. What is not plain goes through the format's own reader, which decides its meaning."""

import csv
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import pyarrow as pa

from adryad.columnar.blocks import TYPES, Columns, block_of, in_order
from adryad.errors import DataError
from adryad.expressions import sql
from adryad.expressions.kinds import Kind, Row, Scalar
from adryad.records.batches import Block, Records
from adryad.storage import reading
from adryad.storage.places import Storage, is_url
from adryad.storage.splits import Piece
from adryad.vertex.attempt import current

CELL_BYTES = 16
LEAST_ROWS_TO_SCAN = 4096  # Below this, a file costs more in a query than in pyarrow.


@dataclass
class RowGroup(Block):
    """Rows of a Parquet file, which DuckDB reads for itself, several times sooner than through Arrow."""

    select: str
    rows: range
    nbytes: int
    read: Iterator[Records] = field(compare=False)

    def __len__(self) -> int:
        return len(self.rows)

    def records(self, kind: Kind) -> Iterator[Records]:
        return self.read


def selects(groups: list[RowGroup]) -> Iterator[str]:
    start = groups[0].rows.start
    for group, following in zip(groups, [*groups[1:], None], strict=True):
        if not following or (following.select, following.rows.start) != (group.select, group.rows.stop):
            yield f"{group.select} WHERE file_row_number >= {start} AND file_row_number < {group.rows.stop}"
            start = following.rows.start if following else 0


async def blocks(
    kind: Kind, *, storage: Storage, format: Any, item: list[Piece], **_: Any
) -> AsyncIterator[Block]:
    scan: Any = {"read_text": _text, "read_csv": _csv, "read_parquet": _parquet}[format.name]
    async for pieces in reading.own_share(item, format):
        for piece in pieces:
            try:
                for block in reading.unpacked(
                    storage, format, lambda on, each: scan(on, format, each, kind), piece
                ):
                    current().records_read += len(block)
                    if block:
                        yield block
            except ValueError, OSError, DataError, csv.Error:
                for _batch in reading.batches(storage, format, [piece]):  # This says where, and what to do.
                    pass
                raise


def _text(storage: Storage, format: Any, piece: Piece, kind: Kind) -> Iterator[Block]:
    import pyarrow.compute as pc  # A scan of Parquet does without it.

    for passage in format.read_passages(storage, piece):
        try:
            data = passage.encode()
        except UnicodeError:
            yield block_of(passage.removesuffix("\n").split("\n"), kind)
            continue
        ends = (0).to_bytes(4, "little") + (len(data) - data.endswith(b"\n")).to_bytes(4, "little")
        whole = pa.Array.from_buffers(pa.string(), 1, [None, pa.py_buffer(ends), pa.py_buffer(data)])
        yield in_order([pc.split_pattern(whole, "\n").values])


def _csv(storage: Storage, format: Any, piece: Piece, kind: Row) -> Iterator[Block]:
    from adryad.columnar.plain_csv import parsed

    for passage, layout, converter in format.read_passages(storage, piece):
        arrays = None
        with suppress(pa.ArrowException, UnicodeError):
            arrays = parsed(passage, layout, converter, kind)
        yield in_order(arrays) if arrays else block_of(converter.of_text(passage), kind)


def _parquet(storage: Storage, format: Any, piece: Piece, kind: Row) -> Iterator[Block]:
    from adryad.storage.parquet import opened

    with opened(storage, piece.file) as parquet:
        schema, metadata = parquet.schema_arrow, parquet.metadata
        numbers, stored = format.row_groups(parquet, piece), schema.names
        folders = _from_folders(piece, stored, kind)
        wanted = [name for name, _ in kind.fields if name in stored]
        is_alike = folders is not None and _is_like(format.kind_in(parquet, piece.file), kind, folders)
        is_alike = is_alike and all(stored.count(name) == 1 for name in wanted)
        ends = list(accumulate(metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)))
        can_scan = is_alike and metadata.num_rows >= LEAST_ROWS_TO_SCAN
        # DuckDB reads the widest decimals as floats.
        can_scan = can_scan and all(
            getattr(schema.field(x).type, "precision", 0) <= sql.DIGITS for x in wanted
        )
        select = _select(piece, stored, kind) if can_scan else None
        for number in numbers:
            group = metadata.row_group(number)
            if select:
                rows = range(ends[number] - group.num_rows, ends[number])
                size = len(kind.fields) * (CELL_BYTES * len(rows) + group.total_byte_size // len(stored))
                yield RowGroup(select, rows, size, format.read(storage, piece, [number]))
            elif is_alike and folders is not None:
                for batch in parquet.iter_batches(1 << 16, [number], wanted, use_threads=False):
                    yield _block(batch, folders, kind)
            else:
                yield from (block_of(each, kind) for each in format.read(storage, piece, [number]))


def _from_folders(piece: Piece, stored: list[str], kind: Row) -> dict[str, Any] | None:
    """The fields that the file's folders give, as Arrow scalars. None unless columns can hold them."""
    found = {}
    for name, each in kind.fields:
        if name in piece.file.notes.fields and name not in stored:
            block = block_of([piece.file.notes.fields[name]], each)
            if not isinstance(block, Columns):
                return None
            found[name] = block.table.column(0)[0]
    return found


def _is_like(own: Row, kind: Row, folders: dict[str, Any]) -> bool:
    """A folder's None has no type of its own, and fits any."""
    planned = dict(kind.fields)
    return (
        tuple((name, planned[name] if name in folders else each) for name, each in own.fields) == kind.fields
    )


def _block(batch: Any, folders: dict[str, Any], kind: Row) -> Block:
    try:
        return in_order(
            [
                pa.repeat(folders[name], len(batch)) if name in folders else batch[name].cast(_type_for(each))
                for name, each in kind.fields
            ]
        )
    except pa.ArrowException:  # Such as an unsigned integer past 63 bits.
        given = {name: value.as_py() for name, value in folders.items()}
        rows = [given | row for row in batch.to_pylist()]
        return block_of([{name: row[name] for name, _ in kind.fields} for row in rows], kind)


def _type_for(kind: Kind) -> Any:
    assert isinstance(kind, Scalar)
    return TYPES.get(kind.type) or pa.decimal128(sql.DIGITS, kind.scale)


def _cast_to(kind: Kind) -> str:
    """Decimals are left as narrow as they are stored."""
    return "" if getattr(kind, "scale", None) is not None else f"::{sql.type_name(kind)}"


def _select(piece: Piece, stored: list[str], kind: Row) -> str | None:
    """None where DuckDB would take the path for a pattern, or two names for one."""
    path, names = piece.file.path, [*stored, "file_row_number"]
    if is_url(path) or set(path) & set("*?[\\") or len(set(map(str.casefold, names))) < len(names):
        return None
    if not all(name.isprintable() and name for name in names):
        return None
    try:
        cells = [
            '"' + name.replace('"', '""') + '"'
            if name in stored
            else sql.literal(piece.file.notes.fields[name])
            for name, _ in kind.fields
        ]
        file = sql.literal(os.path.abspath(path))
    except sql.Inexact:
        return None
    columns = ", ".join(
        f"{cell}{_cast_to(each)} AS c{place}"
        for place, (cell, (_, each)) in enumerate(zip(cells, kind.fields, strict=True))
    )
    # Statistics leave NaNs out, so DuckDB would otherwise skip rows that hold them, or take them for others.
    options = "file_row_number = true, hive_partitioning = false, can_have_nan = true"
    return f"SELECT {columns} FROM read_parquet({file}, {options})"

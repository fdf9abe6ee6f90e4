"""Runs a fragment as one query on DuckDB, and as Python's operators once SQL cannot give their answer.

A query's rows are held back until it has ended, so Python can always start from the rows that it was given.
"""

from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import duckdb
import pyarrow as pa

from adryad.expressions import sql
from adryad.expressions.datatypes import DataType
from adryad.operators.columnar import row_groups, scanning
from adryad.operators.columnar.batches import (
    COLUMN_BATCH_BYTES,
    COLUMN_BATCH_ROWS,
    ColumnBatch,
    RowBatch,
    batch_of,
)
from adryad.operators.columnar.connection import connected
from adryad.operators.columnar.fragment import Fragment
from adryad.operators.io import file_reading
from adryad.operators.spilling import Spill
from adryad.records.batches import Records, TypedBatch
from adryad.runtime.attempt import current, local
from adryad.runtime.channels import cut_iterators
from adryad.runtime.context import context
from adryad.runtime.diagnostics.culprits import Clues
from adryad.runtime.inputs import Inputs
from adryad.storage.filesystems import disk_files
from adryad.storage.filesystems.urls import is_url
from adryad.storage.splits import Piece

FETCH_ROWS = 1 << 13
LARGEST_CHUNK = 1 << 30


@dataclass
class _Input:
    """One input of a fragment, and the part of it that has been read but not yet answered for."""

    rest: AsyncIterator[TypedBatch]
    dtype: DataType
    held: list[TypedBatch]
    ended: bool = False

    async def fill(self, room: int) -> bool:
        """Reads up to `room` bytes into `held`. False if it meets a batch of rows, which SQL cannot read."""
        async for batch in self.rest:
            self.held.append(batch)
            if isinstance(batch, RowBatch):
                return False
            if (room := room - batch.nbytes) < 0:  # type: ignore[attr-defined]
                return True
        self.ended = True
        return True

    async def records(self) -> AsyncIterator[Records]:
        self.held.reverse()
        while batch := self.held.pop() if self.held else await anext(self.rest, None):
            for records in batch.records():
                yield records


async def run_sql(inputs: Inputs, *, fragment: Fragment) -> AsyncIterator[Records]:
    async for batches in _run(fragment, [aiter(side) for side in inputs.sides()]):
        yield batches


async def scan_and_run(inputs: Inputs, *, fragment: Fragment, **source: Any) -> AsyncIterator[Records]:
    """The fragment's first input is files. `source` is what `read_pieces` takes."""
    others = [aiter(side) for side in inputs.sides()]
    if local(Clues).are_wanted:  # Python's reader can name the line.
        records = file_reading.read_pieces(inputs, **source)
        rest = [
            _Input(each, dtype, []).records() for each, dtype in zip(others, fragment.inputs[1:], strict=True)
        ]
        made = _in_python(fragment, [records, *rest])
    else:
        scanned = scanning.scan_files(fragment.inputs[0], fragment.output, **source)
        made = _run(fragment, [scanned, *others], source["item"])
    async for batches in made:
        yield batches


async def _run(
    fragment: Fragment, streams: list[AsyncIterator[TypedBatch]], pieces: Sequence[Piece] = ()
) -> AsyncIterator[Records]:
    feeds = [_Input(each, dtype, []) for each, dtype in zip(streams, fragment.inputs, strict=True)]
    main, room = feeds[0], min(current().memory // 8, LARGEST_CHUNK)
    chunk, why = min(room // 8 if fragment.gathers_values else room, fragment.chunk_bytes), ""
    while not (why or main.ended):
        for feed in feeds[::-1]:
            if not why and not await feed.fill(chunk if feed is main else room):
                why = "values that columns cannot hold"
            elif not feed.ended and (feed is not main or fragment.needs_all):
                why = why or "more rows than fit"
        try:
            results = [] if why or not (main.held or fragment.needs_all) else _query(fragment, feeds, room)
        except (duckdb.Error, pa.ArrowException, OSError) as error:
            why = sql.FOR_PYTHON if sql.FOR_PYTHON in str(error) else str(error).partition(":")[0][:60]
        if not why:
            # DuckDB opened these itself.
            if any(isinstance(batch, row_groups.RowGroup) for batch in main.held):
                for file in (piece.file for piece in pieces if not is_url(piece.file.path)):
                    disk_files.check(file)
            main.held = []
            for batch in results:
                yield [batch]
    if why:
        context().counter(f"SQL left to Python: {why}").add(1)
        async for batches in _in_python(fragment, [feed.records() for feed in feeds]):
            yield batches


def _query(fragment: Fragment, feeds: Sequence[_Input], room: int) -> list[TypedBatch] | Spill:
    results: list[TypedBatch] = []
    spill = None
    in_arrow: dict[str, Any] = {}
    tables = [" UNION ALL ".join(_selects(feed, in_arrow)) for feed in feeds]
    with connected(max(current().memory * 3 // 4, 1 << 20), **in_arrow) as connection:
        fetched = connection.sql(fragment.sql(tables)).to_arrow_reader(FETCH_ROWS)
        for batch in _gathered(fetched, fragment.output):
            results.append(batch)
            if (room := room - batch.nbytes) < 0:
                spill = Spill() if spill is None else spill
                spill.add(results)
                results = []
    return results if spill is None else spill


def _gathered(fetched: Iterator[Any], dtype: DataType) -> Iterator[ColumnBatch]:
    """DuckDB's record batches, joined into batches of many rows unless these are wide."""
    held: list[Any] = []
    rows = size = 0
    for batch in fetched:
        held.append(batch)
        rows, size = rows + len(batch), size + batch.get_total_buffer_size()
        if rows >= COLUMN_BATCH_ROWS or size >= COLUMN_BATCH_BYTES:
            yield ColumnBatch(pa.Table.from_batches(held), dtype)
            held, rows, size = [], 0, 0
    if rows:
        yield ColumnBatch(pa.Table.from_batches(held), dtype)


def _selects(feed: _Input, in_arrow: dict[str, Any]) -> Iterator[str]:
    """Adds the tables that they name to `in_arrow`."""
    if not feed.held:
        leaves = sql.in_columns(feed.dtype, sql.column_names()).leaves()
        nulls = [f"NULL::{sql.type_name(each.dtype)} AS c{place}" for place, each in enumerate(leaves)]
        yield f"SELECT {', '.join(nulls)} LIMIT 0"
    for form, group in groupby(feed.held, type):
        batches: list[Any] = list(group)
        if form is ColumnBatch:
            name = f"arrow{len(in_arrow)}"
            in_arrow[name] = pa.concat_tables([each.table for each in batches], promote_options="permissive")
            yield f"SELECT * FROM {name}"
        else:
            yield from row_groups.selects(batches)


async def _in_python(fragment: Fragment, inputs: list[AsyncIterator[Any]]) -> AsyncIterator[Records]:
    async for records in cut_iterators(fragment.run_in_python(inputs)):
        if records:
            yield [batch_of(records, fragment.output)]

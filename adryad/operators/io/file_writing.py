"""The operators that write part files, as drafts that a commit then puts in place."""

import os
from collections.abc import AsyncIterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import groupby
from operator import itemgetter
from typing import Any

from adryad.errors import DataError
from adryad.operators.interpreted.sorting import sorted_batches
from adryad.records.batches import Records
from adryad.runtime import process
from adryad.runtime.attempt import local
from adryad.runtime.context import context
from adryad.runtime.inputs import Inputs
from adryad.runtime.memory import holds_records
from adryad.runtime.side_outputs import SideOutputs
from adryad.storage import hive
from adryad.storage.commit.drafts import Draft
from adryad.storage.filesystems.access import Storage
from adryad.storage.formats.interface import OutputFormat, PartWriter
from adryad.storage.formats.schemas import as_dicts
from adryad.udf.ordering import Order
from adryad.udf.selectors import Selector


@dataclass(frozen=True)
class Destination:
    storage: Storage
    drafts: str
    format: OutputFormat

    def load(self, vertex: int) -> Destination:
        return Destination(self.storage, process.replays_in or self.drafts, self.format.load(vertex))

    def as_fingerprinted(self) -> object:
        return self.format

    def start(self, stack: ExitStack, draft: Draft) -> PartWriter:
        draft.name = f"{os.urandom(8).hex()}{self.format.suffix}"
        if (drafts := local(SideOutputs).drafts) is not None:
            drafts.append(draft.name)
        file = stack.enter_context(self.storage.writing(f"{self.drafts}/{draft.name}"))
        return stack.enter_context(self.format.part(file, draft.schema))


async def _by_folder(
    inputs: Inputs, names: tuple[str, ...], format: OutputFormat, types: set[tuple[str, str]]
) -> AsyncIterator[tuple[str, Records]]:
    """Batches with their partition folder, sorted so that one file is open at a time."""

    async def labelled() -> AsyncIterator[Records]:
        async for batch in inputs.batches():
            columns = zip(*Selector.of(names)(batch), strict=True)
            levels = [
                hive.folders_for(name, values, types) for name, values in zip(names, columns, strict=False)
            ]
            records = [_without(record, names) for record in as_dicts(batch)] if format.has_fields else batch
            # A table of no columns has no rows either.
            if format.has_fields and format.name != "write_jsonl" and not all(records):
                raise DataError(
                    f"`partition_by` takes every field of a record, {list(names)}, and leaves none for its "
                    "file; partition by fewer, or add a field"
                )
            yield list(zip(map("/".join, zip(*levels, strict=True)), records, strict=True))

    if not names:
        async for batch in inputs.batches():
            yield "", batch
        return
    async for batch in sorted_batches(labelled(), Order(Selector(0))):
        for folder, pairs in groupby(batch, itemgetter(0)):
            yield folder, list(map(itemgetter(1), pairs))


def _without(record: dict[Any, Any], names: tuple[str, ...]) -> dict[Any, Any]:
    return {name: value for name, value in record.items() if name not in names}


@holds_records
async def write_parts(
    inputs: Inputs, *, to: Destination, partition_by: tuple[str, ...]
) -> AsyncIterator[Records]:
    """Writes a partition's records as drafts, and yields those."""
    where, format = context(), to.format
    drafts: list[Draft] = []
    types: set[tuple[str, str]] = set()
    schema = format.first_schema(partition_by)
    with ExitStack() as stack:
        async for folder, records in _by_folder(inputs, partition_by, format, types):
            rows, schema = format.prepare(records, schema)
            if not drafts or (drafts[-1].folder, drafts[-1].schema) != (folder, schema):
                stack.close()
                again = bool(drafts) and drafts[-1].folder == folder
                drafts.append(Draft("", folder, f"_{len(drafts):06}" if again else "", schema, 0, 0, types))
                write = to.start(stack, drafts[-1])
            drafts[-1].records += len(records)
            drafts[-1].guarded += write(rows) or 0
        if not drafts and not (partition_by and where.index):  # No records still make output that reads.
            drafts.append(Draft("", "", "", schema))
            to.start(stack, drafts[-1])
    writer = os.urandom(8)
    yield [replace(draft, writer=writer) for draft in drafts]


async def unify_schemas(inputs: Inputs, *, to: Destination) -> AsyncIterator[Records]:
    if schemas := [draft.schema async for draft in inputs]:
        yield [to.format.unify(schemas)]


async def conform(inputs: Inputs, *, to: Destination) -> AsyncIterator[Records]:
    """Rewrites those of its own partition's drafts that lack the schema of all."""
    own, unified = inputs.sides()
    schemas = [schema async for schema in unified]
    async for draft in own:
        if draft.schema != schemas[0]:
            with ExitStack() as stack:
                written = stack.enter_context(to.storage.reading(f"{to.drafts}/{draft.name}"))
                rows = to.format.reread(written, draft.schema, schemas[0])
                draft.schema = schemas[0]
                write = to.start(stack, draft)
                draft.guarded = sum(write(each) or 0 for each in rows)
        yield [draft]

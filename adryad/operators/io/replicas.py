"""Tables whose partitions stay on the daemons' own disks. Their folder holds only the manifest."""

import os
from collections.abc import AsyncIterator
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

from adryad import platform
from adryad.errors import DataError, DiskFault
from adryad.operators.io.file_writing import Destination
from adryad.records.batches import Records
from adryad.runtime import process
from adryad.runtime.attempt import local
from adryad.runtime.context import context
from adryad.runtime.inputs import Inputs
from adryad.runtime.side_outputs import SideOutputs
from adryad.storage.commit.drafts import Draft
from adryad.storage.filesystems import disks
from adryad.storage.filesystems.access import Storage
from adryad.storage.formats.table import TableFormat, TableOutput
from adryad.storage.paths import File, Notes
from adryad.storage.splits import Piece


class Replica(NamedTuple):
    disk: str
    host: str
    file: str
    size: int


class Stored(NamedTuple):
    partition: int
    replica: Replica
    records: int
    classes: Any


async def write_replica(inputs: Inputs, *, storage: Storage, table: str) -> AsyncIterator[Records]:
    format, where = TableOutput(), context()
    local(SideOutputs).drafts = None
    data = process.replays_in or process.data
    draft = Draft("", "", "", format.first_schema(()))

    def remove_if_unfinished(kind: object, *_: object) -> None:
        """The job's own tidying may have come and gone before this attempt began."""
        if kind and draft.name:
            with suppress(OSError):
                os.remove(f"{data}/{table}/{draft.name}")

    with ExitStack() as tidying, ExitStack() as stack:
        tidying.push(remove_if_unfinished)
        write = _on_own_disk(
            lambda: Destination(storage, disks.folder_for(data, table), format).start(stack, draft)
        )
        async for batch in inputs.batches():
            draft.records += len(batch)
            _on_own_disk(lambda: write(batch))  # noqa: B023
        _on_own_disk(stack.close)
    for each in (path := f"{data}/{table}/{draft.name}", f"{data}/{table}", data):
        _on_own_disk(partial(platform.sync_path, each))
    size = os.path.getsize(path)
    replica = Replica(disks.name_of(data), where.host, draft.name, size)
    yield [Stored(where.index, replica, draft.records, draft.schema)]


def _on_own_disk(write: Any) -> Any:
    try:
        return write()
    except OSError as error:
        raise DiskFault(
            f"cannot write in {process.data}: {error.strerror}; give the daemon another --data"
        ) from None


async def read_replica(
    inputs: Inputs, *, storage: Storage, format: TableFormat, table: str, item: list[Replica]
) -> AsyncIterator[Records]:
    disk = disks.name_of(process.data)
    own = [(f"{process.data}/{table}/{each.file}", each.size) for each in item if each.disk == disk]
    path, size = max(own, key=lambda each: os.path.exists(each[0]))
    try:
        for batch in format.read(storage, Piece(File(path, size, Notes({}, None)), 0, None)):
            yield batch
    except OSError as error:
        raise DiskFault(
            f"cannot read the table's part {path}: {error.strerror}. Restore it from a copy"
        ) from None
    except DataError as error:
        raise DiskFault(str(error)) from None

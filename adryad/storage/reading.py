"""The operator that reads files."""

from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import accumulate, repeat

from adryad.errors import DataError
from adryad.records.batches import BATCH_RECORDS, Records
from adryad.storage import splits
from adryad.storage.formats import InputFormat
from adryad.storage.manifest import edition
from adryad.storage.places import Storage, reason, without_secrets
from adryad.storage.splits import Piece
from adryad.vertex import shares
from adryad.vertex.inputs import Inputs

SMALL_FILE_BYTES = 1 << 14


async def read_pieces(
    inputs: Inputs, *, storage: Storage, format: InputFormat, with_path: bool, item: list[Piece]
) -> AsyncIterator[Records]:
    ends = list(accumulate(piece.size + splits.OPEN_COST_BYTES for piece in item))
    async for span in shares.steps(ends[-1] if ends else 0):
        for records in _read(storage, format, with_path, splits.within(item, ends, span, format.can_split)):
            yield records


def _read(storage: Storage, format: InputFormat, with_path: bool, item: Iterable[Piece]) -> Iterator[Records]:
    held: Records = []  # A batch for each small file would cost more in overhead than in work.
    held_bytes = 0
    for piece in item:
        try:
            for records in format.read(storage, piece):
                held += zip(repeat(piece.file.path), records) if with_path else records
                held_bytes += min(piece.file.size, 8 * SMALL_FILE_BYTES)
                if held_bytes > 4 * SMALL_FILE_BYTES or len(held) >= BATCH_RECORDS:
                    yield held
                    held, held_bytes = [], 0
        except (FileNotFoundError, PermissionError) as error:
            why = error.strerror or reason(error, piece.file.path)
            raise DataError(f"cannot read {without_secrets(piece.file.path)}: {why}") from None
        if (output := piece.file.notes.output) and edition(output[0]) != output[1]:
            raise DataError(f"{output[0]} was overwritten while this job read it; run the job again")
    yield held

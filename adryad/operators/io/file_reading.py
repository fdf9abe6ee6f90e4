"""The operator that reads files."""

import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from functools import cache, partial
from itertools import accumulate, repeat

from adryad.errors import DataError
from adryad.operators.calls.policy import DeadLetterQueue
from adryad.records.batches import BATCH_RECORDS, Records, weigh_batch
from adryad.runtime import provenance, shares
from adryad.runtime.attempt import current, local
from adryad.runtime.diagnostics.culprits import Clues
from adryad.runtime.inputs import Inputs
from adryad.runtime.provenance import Origin
from adryad.storage import splits
from adryad.storage.filesystems.access import Storage
from adryad.storage.filesystems.urls import is_url, is_web, links, reason_without_secrets, without_secrets
from adryad.storage.formats.interface import InputFormat, unpacked
from adryad.storage.paths import File
from adryad.storage.splits import Piece

SMALL_FILE_BYTES = 1 << 14
LARGE_BATCH_BYTES = 1 << 16  # Few of these are kept for the sake of a failure's message.
_WEB_VALIDATORS = ("ETag", "Last-Modified", "Content-MD5", "Digest")


async def read_pieces(
    inputs: Inputs,
    *,
    storage: Storage,
    format: InputFormat,
    with_path: bool,
    item: list[Piece],
    title: str = "",
    dead_letter_queue: DeadLetterQueue | None = None,
    provenance_depth: int | None = None,
) -> AsyncIterator[Records]:
    attempt, clues = current(), local(Clues)
    # Only a vertex that has failed keeps track of lines, so that its next failure can name one.
    origins: list[Origin] | None = [] if clues.are_wanted and provenance_depth is None else None

    def read(storage: Storage, piece: Piece) -> Iterator[Records]:
        if dead_letter_queue is None and provenance_depth is None and origins is None:
            found = format.read(storage, piece)
        else:
            found = _traced(storage, format, piece, title, dead_letter_queue, leave)
        return (list(zip(repeat(piece.file.path), each)) for each in found) if with_path else found

    def leave(found: Iterable[Origin]) -> None:
        if provenance_depth is not None:
            provenance.leave(provenance_depth, found)
        elif origins is not None:
            origins.extend(found)

    async for pieces in own_share(item, format):
        for records in _read(partial(unpacked, storage, format, read), pieces):
            attempt.metrics.records_read += len(records)
            if origins:
                is_large = weigh_batch(records) > LARGE_BATCH_BYTES
                while is_large and len(clues.last_read) > 1:
                    clues.last_read.popleft()
                clues.last_read.append((records, records.copy(), origins))
                origins = []
            yield records


async def own_share(item: list[Piece], format: InputFormat) -> AsyncIterator[Iterable[Piece]]:
    ends = list(accumulate(piece.size + splits.OPEN_COST_BYTES for piece in item))
    async for span in shares.steps(ends[-1] if ends else 0):
        yield splits.within(item, ends, span, format.can_split)


def batches(storage: Storage, format: InputFormat, pieces: Iterable[Piece]) -> Iterator[Records]:
    return _read(partial(unpacked, storage, format, format.read), pieces)


def unreadable(file: File, error: OSError) -> DataError:
    why = error.strerror or reason_without_secrets(error, file.path)
    return DataError(f"cannot read {without_secrets(file.path)}: {why}")


def input_stamps(*, storage: Storage, item: list[Piece], **others: object) -> dict[str, object]:
    """A checkpoint's stamp for each file: something that changes whenever the file does."""

    def stamp(file: File) -> object:
        if is_url(file.path):
            from adryad.storage.filesystems.server_faults import fetch_with_retries

            return fetch_with_retries(file.path, partial(_remote_stamp, storage, file.path))
        # A checkpoint links to adryad's own output, and that counts as a change of its status.
        return (status := os.stat(file.path)).st_mtime_ns, None if file.notes.output else status.st_ctime_ns

    try:
        return {piece.file.path: stamp(piece.file) for piece in item}
    except OSError:
        return {"": os.urandom(8)}  # Reading it will say what is wrong.


read_pieces.input_stamps = input_stamps  # type: ignore[attr-defined]


def _remote_stamp(storage: Storage, url: str) -> object:
    if is_web(url):  # Here fsspec's `ukey` depends only on the address.
        info = storage.filesystem(url).info(links(url)[1])
        return [info[name] for name in _WEB_VALIDATORS if name in info] or os.urandom(8)
    return storage.filesystem(url).ukey(url)


def _traced(
    storage: Storage,
    format: InputFormat,
    piece: Piece,
    title: str,
    dead_letter_queue: DeadLetterQueue | None,
    leave: Callable[[Iterable[Origin]], None],
) -> Iterator[Records]:
    from adryad.operators.calls import dead_letters

    path, before = without_secrets(piece.file.path), cache(partial(format.lines_before, storage, piece))

    def reject(record: object, error: Exception, line: int) -> None:
        assert dead_letter_queue
        dead_letters.add(dead_letter_queue, title, record, error, Origin(path, line, before))

    for records, lines in format.numbered(storage, piece, reject if dead_letter_queue else None):
        if not storage.stays_open:
            before()
        leave(map(Origin, repeat(path), lines, repeat(before)))
        yield records


def _read(read: Callable[[Piece], Iterator[Records]], item: Iterable[Piece]) -> Iterator[Records]:
    held: Records = []  # A batch for each small file would cost more in overhead than in work.
    held_bytes = 0
    for piece in item:
        try:
            for records in read(piece):
                held += records
                held_bytes += min(piece.file.size, 8 * SMALL_FILE_BYTES)
                if held_bytes > 4 * SMALL_FILE_BYTES or len(held) >= BATCH_RECORDS:
                    yield held
                    held, held_bytes = [], 0
        except (FileNotFoundError, PermissionError) as error:
            raise unreadable(piece.file, error) from None
    yield held

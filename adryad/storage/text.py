"""Text files: a record for each line, which ends with LF, CRLF or CR."""

import codecs
import io
import re
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import repeat
from operator import itemgetter
from typing import BinaryIO

from adryad.errors import DataError, UsageError
from adryad.records.batches import Records
from adryad.storage import archives
from adryad.storage.commit import draft_part
from adryad.storage.paths import File
from adryad.storage.splits import Piece
from adryad.vertex.inputs import Inputs

CHUNK_BYTES = 1 << 16
_LINE_END = re.compile(rb"\r\n?|\n")
# In these, the bytes of a line end mean nothing else, and a line can be decoded without those before it.
_SPLITTABLE = re.compile(r"utf-8(-sig)?|ascii|iso8859-\d+|cp125\d|cp437|cp850|koi8-.|mac-roman")


@dataclass(frozen=True)
class TextFormat:
    encoding: str
    errors: str

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding).decode(self.encoding)
            codecs.lookup_error(self.errors)
        except (LookupError, TypeError) as error:
            raise UsageError(f"{error}; `encoding=` and `errors=` take the same names as in open()") from None

    def can_split(self, path: str) -> bool:
        return not archives.is_compressed(path) and bool(
            _SPLITTABLE.fullmatch(codecs.lookup(self.encoding).name)
        )

    def typical_line_bytes(self, files: Sequence[File]) -> int:
        """A guess, from the start of the largest file."""
        with suppress(OSError, DataError), archives.open_to_read(max(files, key=itemgetter(1)).path) as file:
            head = file.read(CHUNK_BYTES)
            return max(1, len(head) // max(1, head.count(b"\n"), head.count(b"\r")))
        return 100

    def read(self, piece: Piece) -> Iterator[Records]:
        with archives.open_to_read(piece.path) as file:
            start = _line_start(file, piece.start, piece.stop)
            if piece.stop is None or start < piece.stop:
                stop = None if piece.stop is None else _line_start(file, piece.stop, None)
                yield from self._read_range(file, piece.path, start, stop)

    def _read_range(self, file: BinaryIO, path: str, start: int, stop: int | None) -> Iterator[Records]:
        if start or stop:
            file.seek(start)
        lines = 0
        try:
            for batch in self._lines(_chunks(file, None if stop is None else stop - start), start == 0):
                lines += len(batch)
                yield batch
        except UnicodeError as error:
            if start:  # This also finds an earlier bad line, so that the first is always the one named.
                lines += sum(map(len, self._read_range(file, path, 0, start)))
            raise self._bad_bytes(error, path, lines) from None

    def _lines(self, chunks: Iterable[bytes], at_start: bool) -> Iterator[Records]:
        # Only a file's own first character can be a byte-order mark.
        encoding = "utf-8" if codecs.lookup(self.encoding).name == "utf-8-sig" else self.encoding
        characters = codecs.getincrementaldecoder(encoding)(self.errors)
        line_ends = io.IncrementalNewlineDecoder(None, translate=True)
        unfinished: list[str] = []
        for chunk in chunks:
            try:
                text = line_ends.decode(characters.decode(chunk, not chunk), not chunk)
            except UnicodeDecodeError as error:
                before = error.object[: error.start].decode(error.encoding, "replace")
                vars(error)["lines_in_chunk"] = line_ends.decode(before, True).count("\n")
                raise
            if at_start and text:
                text, at_start = text.removeprefix("\ufeff"), False
            lines = text.split("\n")
            if len(lines) > 1:
                lines[0] = "".join([*unfinished, lines[0]])
                unfinished = [lines.pop()]
                yield lines
            else:
                unfinished.append(text)
        if last := "".join(unfinished):
            yield [last]

    def _bad_bytes(self, error: UnicodeError, path: str, lines_before: int) -> DataError:
        line = lines_before + getattr(error, "lines_in_chunk", 0) + 1
        what = str(error)
        if isinstance(error, UnicodeDecodeError):
            what = f"{error.reason}: {bytes(error.object[error.start : error.end])!r}"
        return DataError(
            f"{path}, line {line}, is not {self.encoding} text ({what}). Give the file's encoding, such as "
            'encoding="cp1252" or encoding="utf-16", or pass errors="replace" to read past such bytes'
        )


def _line_start(file: BinaryIO, offset: int, give_up_at: int | None) -> int:
    """The first offset at or after this one where a line starts, or else the end of the file."""
    if not offset:
        return 0
    position = offset - 1
    while give_up_at is None or position < give_up_at:
        file.seek(position)
        window = file.read(4097)
        found = _LINE_END.search(window)
        if len(window) < 4097 or (found and found.start() < 4096):  # A last CR may be half of a CRLF.
            end = position + (found.end() if found else len(window))
            file.seek(end)
            return end
        position += 4096
    return position


def _chunks(file: BinaryIO, size: int | None) -> Iterator[bytes]:
    """Ends with an empty chunk."""
    while chunk := file.read(CHUNK_BYTES if size is None else min(size, CHUNK_BYTES)):
        size = size and size - len(chunk)
        yield chunk
    yield b""


async def read_lines(
    inputs: Inputs, *, text: TextFormat, with_path: bool, item: list[Piece]
) -> AsyncIterator[Records]:
    # Small files give small batches, which would cost more in overhead than in work.
    held: Records = []
    size = 0
    for piece in item:
        for lines in text.read(piece):
            held += zip(repeat(piece.path), lines) if with_path else lines
            size += len(lines) * (len(lines[0]) + len(lines[-1]) + 64)
            if size >= CHUNK_BYTES:
                yield held
                held, size = [], 0
    yield held


async def write_lines(
    inputs: Inputs, *, drafts: str, text: TextFormat, suffix: str
) -> AsyncIterator[Records]:
    """Yields the name of the file that it wrote."""
    encoder = codecs.getincrementalencoder(text.encoding)(text.errors)
    with draft_part(drafts, suffix) as (name, file):
        async for batch in inputs.batches():
            try:
                lines = "\n".join(batch)
            except TypeError:
                lines = "\n".join([str(record) for record in batch])
            file.write(encoder.encode(lines))
            file.write(encoder.encode("\n"))
    yield [name]

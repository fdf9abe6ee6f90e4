"""Reading and writing text files: a record for each line, which ends with LF, CRLF or CR."""

import codecs
import io
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, BinaryIO

from adryad.errors import DataError, UsageError
from adryad.expressions.datatypes import STR, DataType
from adryad.records.batches import Records
from adryad.runtime.attempt import current
from adryad.storage.filesystems import compression
from adryad.storage.filesystems.access import Storage
from adryad.storage.filesystems.urls import is_url, without_secrets
from adryad.storage.formats.interface import InputFormat, Numbered, OutputFormat, PartWriter, Reject
from adryad.storage.formats.signatures import why_not_text
from adryad.storage.formats.values.cells import as_texts
from adryad.storage.paths import File
from adryad.storage.splits import Piece

CHUNK_BYTES = 1 << 16
PASSAGE_BYTES = 1 << 21
LONGEST_RECORD = 512 << 20
TOO_LONG = f"is longer than the limit of {LONGEST_RECORD >> 20} MiB"
_ENDLESS_LINE = f"a line {TOO_LONG}. Divide it; or if it is a JSON array, use `ad.read_json`"
_UNDECODED = re.compile("[\udc80-\udcff]")
_LINE_END = re.compile(rb"\r\n?|\n")
# In these, the bytes of a line end mean nothing else, and a line can be decoded without those before it.
_SPLITTABLE = re.compile(r"utf-8(-sig)?|ascii|iso8859-\d+|cp125\d|cp437|cp850|koi8-.|mac-roman")


class Unreadable(ValueError):
    """A fault of a whole file, found where its name is not known."""

    def __init__(self, why: str, line: int | None = None) -> None:
        super().__init__(why)
        self._where = f", line {line}" if line else ""

    def of(self, file: File) -> DataError:
        return DataError(f"{without_secrets(file.path)}{self._where}: {self}")


@dataclass(frozen=True)
class TextFormat(InputFormat):
    encoding: str
    errors: str

    name = "read_text"
    record_type = str
    samples_cheaply = True
    unpacks = True

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding).decode(self.encoding)
            codecs.lookup_error(self.errors)
        except (LookupError, TypeError) as error:
            raise UsageError(f"{error}; `encoding=` and `errors=` take the same names as in open()") from None

    @cached_property
    def _codec(self) -> codecs.CodecInfo:
        # Only a file's own first character can be a byte-order mark.
        codec = codecs.lookup(self.encoding)
        return codecs.lookup("utf-8") if codec.name == "utf-8-sig" else codec

    def __reduce__(self) -> tuple[Any, ...]:
        return TextFormat, (self.encoding, self.errors)

    def dtype(self, storage: Storage, file: File) -> DataType:
        return STR

    def can_split(self, path: str) -> bool:
        packed = compression.is_compressed(path) or compression.is_archive(path)
        streamed = packed or path.startswith(("http:", "https:"))
        return not streamed and bool(_SPLITTABLE.fullmatch(self._codec.name))

    def survey(self, storage: Storage, file: File) -> tuple[float, int]:
        with suppress(OSError, DataError), storage.reading(file) as opened:
            head = opened.read(CHUNK_BYTES)
            return max(1, len(head) / max(1, head.count(b"\n"), head.count(b"\r"))), file.size
        return 100, file.size

    def read(self, storage: Storage, piece: Piece) -> Iterator[Records]:
        if not piece.start and piece.stop is None and (lines := self._small_and_plain(storage, piece.file)):
            return iter((lines,))
        return self._read_piece(storage, piece)

    def lenient(self) -> TextFormat:
        """A format that lets bad bytes through for `has_bad_bytes`, if they cannot hide a line's end."""
        can_go_on = self.errors == "strict" and _SPLITTABLE.fullmatch(self._codec.name)
        return replace(self, errors="surrogateescape") if can_go_on else self

    def with_any_bytes(self) -> TextFormat:
        """A format for a look ahead, which leaves bad bytes for the real read to report."""
        return replace(self, errors="replace")

    def has_bad_bytes(self, texts: Iterable[str]) -> bool:
        """Whether text that `lenient` has read had undecodable bytes."""
        joined = "".join(texts)
        return self.errors == "strict" and not joined.isascii() and bool(_UNDECODED.search(joined))

    def with_bytes_shown(self, text: str) -> str:
        return text.encode(self._codec.name, "surrogateescape").decode(self._codec.name, "backslashreplace")

    def not_text(self) -> UnicodeError:
        return UnicodeError(f"the line is not {self.encoding} text")

    def numbered(self, storage: Storage, piece: Piece, reject: Reject | None) -> Numbered:
        first = 1
        for lines in (self.lenient() if reject else self).read(storage, piece):
            yield from self.without_bad_bytes(lines, range(first, first := first + len(lines)), reject)

    def without_bad_bytes(self, lines: list[str], numbers: Sequence[int], reject: Reject | None) -> Numbered:
        start = 0
        if reject and self.has_bad_bytes(lines):
            for place, line in enumerate(lines):
                if self.has_bad_bytes([line]):
                    yield lines[start:place], numbers[start:place]  # Their own faults come first.
                    reject(self.with_bytes_shown(line), self.not_text(), numbers[place])
                    start = place + 1
        yield lines[start:] if start else lines, numbers[start:]

    def lines_before(self, storage: Storage, piece: Piece) -> int:
        """The lines above a piece. A worker remembers how far it has counted in each file."""
        if not piece.start:
            return 0
        known, _ = current().job_cache.setdefault(("lines", piece.file.path), ({0: 0}, 0))
        start = max(offset for offset in known if offset <= piece.start)
        between = self.with_any_bytes().read(storage, Piece(piece.file, start, piece.start))
        count: int = known.setdefault(piece.start, known[start] + sum(map(len, between)))
        return count

    def _small_and_plain(self, storage: Storage, file: File) -> Records | None:
        """All the lines of a small, plain file, which is read sooner than a stream is set up."""
        if file.size > CHUNK_BYTES or is_url(file.path) or compression.is_compressed(file.path):
            return None
        try:
            with storage.seeking(file) as opened:
                text = opened.read().decode(self._codec.name, self.errors)
        except UnicodeError:
            return None
        is_plain = text.endswith("\n") and "\r" not in text and text[0] != "\ufeff"
        return text[:-1].split("\n") if is_plain and "\0" not in text else None

    def _read_piece(self, storage: Storage, piece: Piece) -> Iterator[Records]:
        try:
            for file, start, stop in _lines_of(storage, piece):
                yield from self._read_range(file, piece.file.path, start, stop)
        except Unreadable as error:
            raise error.of(piece.file) from None

    def whole(self, storage: Storage, file: File) -> Generator[str]:
        """A file's text, in chunks that take no heed of lines."""
        lines = 0
        with storage.reading(file) as opened:
            try:
                for text in self._texts(_chunks(opened, None), True, keep_ends=False, by_line=False):
                    lines += text.count("\n")
                    yield text
            except UnicodeError as error:
                raise self._bad_bytes(error, file.path, lines) from None

    def read_passages(self, storage: Storage, piece: Piece) -> Iterator[str]:
        for file, start, stop in _lines_of(storage, piece):
            yield from self.passages(file, start, stop, keep_ends=False)

    def passages(self, file: BinaryIO, start: int, stop: int | None, *, keep_ends: bool) -> Iterator[str]:
        """Runs of whole lines, from a file that stands at `start`."""
        unfinished: list[str] = []
        for text in self._texts(_chunks(file, stop and stop - start, PASSAGE_BYTES), not start, keep_ends):
            if end := 1 + max(last := text.rfind("\n"), text.rfind("\r", last + 1)):
                yield "".join([*unfinished, text[:end]])
                unfinished = []
            unfinished.append(text[end:])
        if last_line := "".join(unfinished):
            yield last_line

    def encoder(self) -> Callable[[str], bytes]:
        """A function that encodes one file's text, in order."""
        encoder = codecs.getincrementalencoder(self.encoding)(self.errors)

        def encode(text: str) -> bytes:
            try:
                return encoder.encode(text)
            except UnicodeEncodeError as error:
                near = error.object[max(0, error.start - 20) : error.start + 20]
                raise DataError(
                    f"{self.encoding} has no form for {error.object[error.start]!r}, in {near!r}. "
                    'Pass another `encoding=`, or errors="replace"'
                ) from None

        return encode

    def mark_bytes(self, file: BinaryIO) -> int:
        """The length of the byte-order mark of a file that can be split."""
        return 3 * (self._codec.name == "utf-8" and file.read(3) == codecs.BOM_UTF8)

    def lines_with_ends(
        self, file: BinaryIO, start: int, stop: int | None, check: Callable[[Records], Records] | None = None
    ) -> Iterator[str]:
        """The lines of a file that stands at `start`. Each run of them goes through `check`."""
        chunks = _chunks(file, None if stop is None else stop - start)
        runs = self._lines(chunks, start == 0, keep_ends=True)
        return chain.from_iterable(map(check, runs) if check else runs)

    def _read_range(self, file: BinaryIO, path: str, start: int, stop: int | None) -> Iterator[Records]:
        lines = 0
        try:
            for batch in self._lines(_chunks(file, None if stop is None else stop - start), start == 0):
                lines += len(batch)
                yield batch
        except UnicodeError as error:
            if start:  # This also finds an earlier bad line, so that the first is always the one named.
                file.seek(0)
                lines += sum(map(len, self._read_range(file, path, 0, start)))
            raise self._bad_bytes(error, path, lines) from None

    def _texts(
        self, chunks: Iterable[bytes], at_start: bool, keep_ends: bool, by_line: bool = True
    ) -> Iterator[str]:
        characters = self._codec.incrementaldecoder(self.errors)
        line_ends = io.IncrementalNewlineDecoder(None, translate=not keep_ends)
        unended = 0  # Bytes, in chunks without a line's end.
        for chunk in chunks:
            if at_start and (why := why_not_text(chunk, self.errors == "strict")):
                raise Unreadable(why)
            try:
                text = line_ends.decode(characters.decode(chunk, not chunk), not chunk)
            except UnicodeDecodeError as error:
                before = error.object[: error.start].decode(error.encoding, "replace")
                vars(error)["lines_in_chunk"] = line_ends.decode(before, True).count("\n")
                raise
            if at_start and text:
                text, at_start = text.removeprefix("\ufeff"), False
            unended = 0 if "\n" in text or "\r" in text else unended + len(chunk)
            if by_line and unended > LONGEST_RECORD:
                raise Unreadable(_ENDLESS_LINE)
            yield text

    def _lines(self, chunks: Iterable[bytes], at_start: bool, keep_ends: bool = False) -> Iterator[Records]:
        unfinished: list[str] = []
        for text in self._texts(chunks, at_start, keep_ends):
            lines = _split_keeping_ends(text) if keep_ends else text.split("\n")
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
            f"{without_secrets(path)}, line {line}, is not {self.encoding} text ({what}). "
            "Give the file's encoding, such as "
            'encoding="cp1252" or encoding="utf-16", or pass errors="replace" to read past such bytes'
        )


def _lines_of(storage: Storage, piece: Piece) -> Iterator[tuple[BinaryIO, int, int | None]]:
    """The file, standing at the piece's first line, and where its lines start and stop; if it has any."""
    with storage.reading(piece.file) as file:
        start = line_start(file, piece.start, piece.stop)
        if piece.stop is None or start < piece.stop:
            stop = None if piece.stop is None else line_start(file, piece.stop, None)
            if start or stop:
                file.seek(start)
            yield file, start, stop


def line_start(file: BinaryIO, offset: int, give_up_at: int | None) -> int:
    """The first offset at or after this one where a line starts, or else the end of the file."""
    if not offset:
        return 0
    position, step = offset - 1, 4096
    while give_up_at is None or position < give_up_at:
        file.seek(position)
        window = file.read(step + 1)
        found = _LINE_END.search(window) if b"\n" in window or b"\r" in window else None  # Which is faster.
        if len(window) <= step or (found and found.start() < step):  # A last CR may be half of a CRLF.
            end = position + (found.end() if found else len(window))
            file.seek(end)
            return end
        position, step = position + step, min(2 * step, PASSAGE_BYTES)
        if position - offset > LONGEST_RECORD + 3:  # A byte-order mark is no part of the line.
            raise Unreadable(_ENDLESS_LINE)
    return position


def _chunks(file: BinaryIO, size: int | None, most: int = CHUNK_BYTES) -> Iterator[bytes]:
    """The next `size` bytes in chunks, and then an empty chunk."""
    while chunk := file.read(most if size is None else min(size, most)):
        size = size and size - len(chunk)
        yield chunk
    yield b""


def _split_keeping_ends(text: str) -> list[str]:
    """Lines with their ends. As with `split`, the last is what follows the last line end."""
    lines = io.StringIO(text, newline="").readlines()
    return [*lines, ""] if text.endswith(("\n", "\r")) else lines


@dataclass(frozen=True)
class TextOutput(OutputFormat):
    suffix: str
    text: TextFormat

    name = "write_text"
    has_fields = False

    @contextmanager
    def part(self, file: BinaryIO, schema: Any) -> Iterator[PartWriter]:
        encode = self.text.encoder()

        def write(records: Records) -> None:
            try:
                lines = "\n".join(records)
            except TypeError:
                lines = "\n".join(as_texts(records, "None"))
            file.write(encode(lines))
            file.write(encode("\n"))

        yield write

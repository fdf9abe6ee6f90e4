"""Reading JSON files: the items of an array, one at a time, or else the whole document.

Python's own `json` parses them. ijson changes lone surrogates without a word, and takes neither NaN nor,
beside floats, integers past 64 bits.
"""

import json
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

from adryad.records.batches import Pacer
from adryad.storage.filesystems.access import Storage
from adryad.storage.formats.interface import Numbered, Reject
from adryad.storage.formats.jsonl import JsonLines, scan
from adryad.storage.formats.text import LONGEST_RECORD, TOO_LONG, Unreadable
from adryad.storage.paths import File
from adryad.storage.splits import Piece

_NOT_BLANK = re.compile(r"[^ \t\n]")
_TOKEN = 16  # A fault this near the end of the text at hand may be only a token that is cut in two.


@dataclass(frozen=True)
class JsonDocuments(JsonLines):
    name = "read_json"
    samples_cheaply = False
    unit = "record"

    def can_split(self, path: str) -> bool:
        return False

    def survey(self, storage: Storage, file: File) -> tuple[float, int]:
        return 100, 1

    def _texts(self, storage: Storage, piece: Piece, reject: Reject | None) -> Numbered:
        with closing((self.text.lenient() if reject else self.text).whole(storage, piece.file)) as chunks:
            try:
                for batch in Pacer().batches(_Document(chunks).records()):
                    texts, lines = zip(*batch, strict=True)
                    yield from self.text.without_bad_bytes(list(texts), lines, reject)
            except Unreadable as error:
                raise error.of(piece.file) from None


class _Document:
    """A JSON document that is parsed as it streams. It holds the text of only the current value."""

    def __init__(self, chunks: Iterator[str]) -> None:
        self._chunks = chunks
        self._text, self._place = "", 0
        self._line, self._counted = 1, 0  # A line's number, and a place in it.

    def records(self) -> Iterator[tuple[str, int]]:
        """The text of each record, and the line where it starts."""
        if self._next() != "[":
            yield self._value()
        else:
            self._place += 1
            if self._next() != "]":
                yield self._value()
                while self._next() == ",":
                    self._place += 1
                    yield self._value()
                if self._next() != "]":
                    raise self._invalid("Expecting ',' or ']'", self._place)
            self._place += 1
        if self._next():
            raise Unreadable(
                "more follows the JSON document. If each line has a value, use `ad.read_jsonl`",
                self._line_at(self._place),
            )

    def _next(self) -> str:
        """Moves to the next character that is not blank. There is none at the end of the file."""
        while not (found := _NOT_BLANK.search(self._text, self._place)):
            self._place = len(self._text)
            if not self._read_more():
                return ""
        self._place = found.start()
        return found[0]

    def _value(self) -> tuple[str, int]:
        self._next()
        while True:
            try:
                end = scan(self._text, self._place)[1]
            except json.JSONDecodeError as error:
                why, ahead = error.msg, error.pos - self._place
            except RecursionError:
                raise Unreadable("its JSON is nested too deeply", self._line_at(self._place)) from None
            else:
                why, ahead = "", end - self._place
            may_go_on = why.startswith("Unterminated") or self._place + ahead + _TOKEN > len(self._text)
            if not (may_go_on and self._read_more()):
                break
        if why:
            raise self._invalid(why, self._place + ahead)
        start, self._place = self._place, self._place + ahead
        return self._text[start : self._place], self._line_at(start)

    def _read_more(self) -> bool:
        """Reads several times what is held, so that a long value is scanned only a few times."""
        held = size = len(self._text) - self._place
        if held > LONGEST_RECORD + _TOKEN:
            raise Unreadable(
                f"a record {TOO_LONG}. Only an array that is the whole document is read an item at a time",
                self._line_at(self._place),
            )
        more = []
        for chunk in self._chunks:
            more.append(chunk)
            if (size := size + len(chunk)) > min(8 * held, LONGEST_RECORD + _TOKEN):
                break
        if size > held:
            self._line_at(self._place)
            self._text, self._place, self._counted = "".join([self._text[self._place :], *more]), 0, 0
        return size > held

    def _line_at(self, place: int) -> int:
        self._line += self._text.count("\n", self._counted, place)
        self._counted = place
        return self._line

    def _invalid(self, why: str, place: int) -> Unreadable:
        near = self._text[place : place + 40]
        where = f"at {near!r}" if near else "where the file ends"
        return Unreadable(
            f"not valid JSON {where} ({why.removesuffix(' at')}); correct it, or fetch it again",
            self._line_at(place),
        )

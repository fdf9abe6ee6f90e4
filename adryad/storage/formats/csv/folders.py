"""Compares the files of one CSV read, to find READMEs, other tables and pieces without a header."""

import re
from collections.abc import Collection
from typing import NamedTuple

from adryad.storage.filesystems.urls import own_name, parent_and_name
from adryad.storage.formats.csv.layout import Layout, Row, folded, heads_numbers
from adryad.storage.formats.values.conventions import has_decimal_comma
from adryad.storage.paths import File

_NOTE = re.compile(r"(read[ _-]?me([ _.-].*)?|licen[cs]e|copying)(\.txt|\.rst)?|.*\.md", re.IGNORECASE)


def is_note(file: File) -> bool:
    name = parent_and_name(own_name(file.path))[1]
    return bool(_NOTE.fullmatch(name)) and not re.search(r"\.[ct]sv\b", name, re.IGNORECASE)


def shows_decimal_commas(layout: Layout, fields: Collection[str]) -> bool:
    wanted = set(map(folded, fields))
    places = [place for place, name in enumerate(layout.names) if folded(str(name)) in wanted]
    return any(has_decimal_comma(row.cells[at]) for row in layout.top for at in places if at < len(row.cells))


class FirstTable(NamedTuple):
    """The first table of a read, which the other files are compared with."""

    file: str  # As messages show it.
    names: tuple[str, ...]
    delimiter: str
    numbers: tuple[int, ...]  # The columns that hold numbers, under headings that are not numbers.

    @classmethod
    def of(cls, file: str, layout: Layout) -> FirstTable:
        names = tuple(map(str, layout.names))
        numbers = set.intersection(*[row.numbers for row in layout.top[:5]] or [set()])
        is_header = not Row(list(names), 0, 0).numbers
        return cls(file, names, layout.dialect.delimiter, tuple(sorted(numbers)) * is_header)

    def shares_a_name(self, layout: Layout) -> bool:
        return bool({folded(str(name)) for name in layout.names} & set(map(folded, self.names)) - {""})

    def goes_on_in(self, layout: Layout) -> bool:
        """Whether a file, read with these names, starts with a record of this table."""
        if not (self.numbers and layout.top and layout.dialect.delimiter == self.delimiter):
            return False
        first, *below = layout.top
        is_like = first.fits(len(self.names)) and first.numbers >= set(self.numbers)
        return is_like and not (below and heads_numbers(first, below))

    def stranger(self, layout: Layout) -> ValueError:
        return ValueError(
            f"line {layout.lines_above}: its header, {list(layout.names)!r:.150}, has none of the columns of "
            f"{self.file}, {list(self.names)!r:.150}. Leave out other files with a pattern such as "
            "*.csv, read files with no header with header=[names], or list the files by name to mix tables"
        )

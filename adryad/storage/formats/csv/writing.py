"""Writing CSV and TSV files."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from operator import is_not
from typing import Any, BinaryIO, Self

from adryad.records.batches import Pacer, Records
from adryad.records.fields import dict_columns
from adryad.storage.formats.csv import formulas
from adryad.storage.formats.interface import OutputFormat, PartWriter
from adryad.storage.formats.schemas import named_by
from adryad.storage.formats.text import TextFormat
from adryad.storage.formats.values.cells import as_texts

Names = tuple[Any, ...]
Columns = list[Records]


@dataclass(frozen=True)
class CsvOutput(OutputFormat):
    """The output format of `write_csv`. A part's schema is its columns' names."""

    suffix: str
    text: TextFormat
    delimiter: str
    header: bool
    guard_formulas: bool
    schema: Any
    rewrites: bool

    name = "write_csv"

    def load(self, vertex: int) -> Self:
        return replace(self, schema=self.schema and self.schema.load(vertex))

    def first_schema(self, omitted: Sequence[str]) -> Names:
        return tuple(name for name in (self.schema.fields if self.schema else ()) if name not in omitted)

    def prepare(self, records: Records, schema: Names) -> tuple[Columns, Names]:
        found = dict_columns(named_by(self.schema, records))
        names = tuple(dict.fromkeys([*schema, *found]))
        return [found.get(name) or [None] * len(records) for name in names] or [[None] * len(records)], names

    def _cells(self, values: Records, alone: bool) -> tuple[list[str], int]:
        """A column as it is written, and how many of its cells were guarded.

        Most columns need no quotes, which one look at all their text shows. The csv module would look at
        each character, at three times the cost.
        """
        cells, guarded = values, 0
        if set(map(type, values)) != {str}:
            cells = as_texts(values, "")
        text = "".join(cells)
        if self.guard_formulas and formulas.may_hold_formulas(text):
            plain, cells = cells, list(map(formulas.guard, cells))
            guarded = sum(map(is_not, plain, cells))
        if alone or any(mark in text for mark in (self.delimiter, *'"\r\n')):
            special = re.compile(f'[{re.escape(self.delimiter)}"\r\n]{"|^$" * alone}').search
            cells = ['"' + each.replace('"', '""') + '"' if special(each) else each for each in cells]
        return cells, guarded

    @contextmanager
    def part(self, file: BinaryIO, schema: Names) -> Iterator[PartWriter]:
        encode = self.text.encoder()
        uncounted = 0

        def write(columns: Columns) -> int:
            nonlocal uncounted
            cells, guarded = zip(*[self._cells(each, len(columns) == 1) for each in columns], strict=True)
            if schema:
                file.write(encode("\n".join(map(self.delimiter.join, zip(*cells, strict=True))) + "\n"))
            else:  # Records without fields.
                file.write(encode("\n" * len(columns[0])))
            count, uncounted = uncounted + sum(guarded), 0
            return count

        if self.header and schema:
            uncounted = write([[name] for name in schema])
        yield write

    def unify(self, schemas: Sequence[Names]) -> Names:
        return tuple(dict.fromkeys(chain.from_iterable(schemas)))

    def reread(self, file: BinaryIO, schema: Names, wider: Names) -> Iterator[Columns]:
        csv.field_size_limit(1 << 30)
        reader = csv.reader(self.text.lines_with_ends(file, 0, None), delimiter=self.delimiter)
        if self.header and schema:
            next(reader)
        plain = formulas.unguard if self.guard_formulas else str
        for rows in Pacer().batches(reader):
            yield self.prepare([dict(zip(schema, map(plain, row), strict=True)) for row in rows], wider)[0]

    def notes(self, schemas: Sequence[Names]) -> dict[str, Any]:
        columns = {} if self.header else {"columns": list(map(str, self.unify(schemas)))}
        return {"delimiter": self.delimiter, "guarded": self.guard_formulas, **columns}

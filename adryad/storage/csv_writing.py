"""Writing CSV and TSV files."""

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from operator import is_not
from typing import Any, BinaryIO, Self

from adryad.records.batches import Pacer, Records
from adryad.storage import formulas
from adryad.storage.formats import OutputFormat, PartWriter
from adryad.storage.schemas import named_by
from adryad.storage.text import TextFormat

Names = tuple[Any, ...]


@dataclass(frozen=True)
class CsvOutput(OutputFormat):
    """Its schema is the columns' names."""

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

    def prepare(self, records: Records, schema: Names) -> tuple[Records, Names]:
        rows = named_by(self.schema, records)
        keys = list(chain.from_iterable(rows))
        names = schema or tuple(rows[0])
        if keys == list(names) * len(rows):
            return list(map(dict.values, rows)), names
        names = tuple(dict.fromkeys([*names, *keys]))
        return [list(map(row.get, names)) for row in rows], names

    def _as_text(self, rows: Records) -> str:
        text = io.StringIO()
        csv.writer(text, delimiter=self.delimiter, lineterminator="\n").writerows(rows)
        if "\r" in text.getvalue():  # A cell's CR is sure to be quoted only if it is part of the line end.
            csv.writer(text := io.StringIO(), delimiter=self.delimiter).writerows(rows)
        return text.getvalue()

    @contextmanager
    def part(self, file: BinaryIO, schema: Names) -> Iterator[PartWriter]:
        encode = self.text.encoder()
        uncounted = 0

        def write(rows: Records) -> int:
            nonlocal uncounted
            text, count, uncounted = self._as_text(rows), uncounted, 0
            if self.guard_formulas and formulas.may_hold_formulas(text):
                safe = [list(map(formulas.guard, row)) for row in rows]
                count += sum(map(is_not, chain.from_iterable(rows), chain.from_iterable(safe)))
                text = self._as_text(safe)
            file.write(encode(text))
            return count

        if self.header and schema:
            uncounted = write([schema])
        yield write

    def unify(self, schemas: Sequence[Names]) -> Names:
        return tuple(dict.fromkeys(chain.from_iterable(schemas)))

    def reread(self, file: BinaryIO, schema: Names, wider: Names) -> Iterator[Records]:
        csv.field_size_limit(1 << 30)
        reader = csv.reader(self.text.lines_with_ends(file, 0, None), delimiter=self.delimiter)
        if self.header and schema:
            next(reader)
        plain = formulas.unguard if self.guard_formulas else str
        for rows in Pacer().batches(reader):
            records = (dict(zip(schema, map(plain, row), strict=True)) for row in rows)
            yield [list(map(record.get, wider)) for record in records]

    def notes(self, schemas: Sequence[Names]) -> dict[str, Any]:
        columns = {} if self.header else {"columns": list(map(str, self.unify(schemas)))}
        return {"delimiter": self.delimiter, "guarded": self.guard_formulas, **columns}
